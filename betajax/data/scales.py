"""The natural size of each linear predictor, and of each column of a design."""

from typing import NamedTuple

import numpy as np

from betajax.core.families import Role, Support
from betajax.data.dataset import Dataset

_ROUNDING = 1e-11  # a column that deviates by less than this share of its mean is constant
_TYPICAL_PRECISION = 1e3


class ColumnMoments(NamedTuple):
    means: np.ndarray
    deviations: np.ndarray  # standard deviations, with the total weight as divisor
    varies: np.ndarray
    is_intercept: np.ndarray  # true for the first column that is constant and not zero, if there is one


def column_moments(design: np.ndarray, weights: np.ndarray | None = None) -> ColumnMoments:
    """Describe the columns of a (rows, terms) matrix. Without weights, all rows count alike."""
    shares = np.full(len(design), 1 / len(design)) if weights is None else weights / weights.sum()
    means = np.einsum("r,rp->p", shares, design)
    centred = design - means
    deviations = np.sqrt(np.einsum("r,rp,rp->p", shares, centred, centred))
    varies = deviations > _ROUNDING * np.abs(means)
    constant = ~varies & (means != 0)
    return ColumnMoments(means, deviations, varies, constant & (np.cumsum(constant) == 1))


def natural_scale(dataset: Dataset, index: int) -> tuple[float, float]:
    """Where a submodel's predictor is expected to lie, and what counts as one unit of it."""
    family = dataset.schema.family
    response = dataset.response
    in_own_units = family.support is Support.REAL_LINE
    if index == 0 and family.link == "identity":
        return response.mean(), response.std()
    is_spread = index == family.place_of(Role.SPREAD)
    if is_spread and family.precision_link != "log":
        typical = _TYPICAL_PRECISION if family.precision_power > 0 else 1.0
        if in_own_units:
            typical = response.std()
        return 0.0, typical**family.spread_link.power
    if is_spread and in_own_units:
        return np.log(response.std()), 1.0
    return 0.0, 1.0
