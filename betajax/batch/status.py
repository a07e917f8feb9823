"""Why a model in a batch has no estimates, and the screening that finds most such cases before any fitting."""

import enum

import numpy as np

from betajax.core.families import Family, Support


class Verdict(enum.IntEnum):
    """The values are stored in checkpoints."""

    OK = 0
    EMPTY = 1
    OUT_OF_RANGE = 2
    CONSTANT = 3
    ON_BOUND = 4
    TOO_FEW_ROWS = 5
    COLLINEAR = 6
    BAD_DESIGN = 7
    NO_MAXIMUM = 8
    ONLY_BOUNDS = 9


def screen(family: Family, unit: np.ndarray, bounds_given: bool) -> np.ndarray:
    """A verdict for each row of responses on the unit scale, where NaN marks a value that is not used."""
    lowest = np.fmin.reduce(unit, axis=1, initial=np.inf)
    highest = np.fmax.reduce(unit, axis=1, initial=-np.inf)
    bounded = bounds_given or family.support is not Support.REAL_LINE
    reasons = {
        Verdict.EMPTY: lowest > highest,
        Verdict.OUT_OF_RANGE: (lowest < 0) | (highest > 1) if bounded else np.isinf(lowest) | np.isinf(highest),
        Verdict.CONSTANT: lowest == highest,
        Verdict.ON_BOUND: ((lowest == 0) | (highest == 1)) & (family.support is Support.OPEN_INTERVAL),
    }
    if family.support is Support.CLOSED_INTERVAL:
        reasons[Verdict.ONLY_BOUNDS] = ~family.is_density_at(unit).any(axis=1)
    return np.select(list(reasons.values()), [int(verdict) for verdict in reasons], int(Verdict.OK))
