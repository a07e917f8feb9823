"""Pilot estimates, which set the adaptive weights and the largest budgets worth trying."""

import numpy as np

from betajax.data.scales import natural_scale
from betajax.selection.fitter import FOLD_ERROR, Fitter, L1Problems, Progress, no_maximum
from betajax.selection.path import walk_up
from betajax.solvers.projected import some_models

_FIRST_BUDGET = 0.03  # in a predictor's natural units
_ROWS_FOR_MAXIMUM_LIKELIHOOD = 3  # per parameter
_ROWS_PER_PILOT_TERM = 5  # when there are too few for maximum likelihood


def _allows_maximum_likelihood(fitter: Fitter) -> bool:
    size, rows = fitter.data.columns.shape
    return rows > _ROWS_FOR_MAXIMUM_LIKELIHOOD * size


def pilot_budgets(fitter: Fitter) -> np.ndarray:
    """Rising budgets, as (steps, submodels). Those after the first submodel's stay small enough to have a maximum."""
    data = fitter.data
    units = np.ones(len(data.members))
    units[0] = natural_scale(data.dataset, 0)[1]
    if fitter.family.precision_link != "log":
        units[1] = abs(data.per_submodel(fitter.flat_start)[1]) or 1.0
    growth = np.geomspace(1, 3e4, 8) if _allows_maximum_likelihood(fitter) else np.sqrt(2) ** np.arange(30)
    ceilings = np.maximum(3, 0.4 * data.per_submodel(data.is_penalised))
    ceilings[0] = np.inf
    return units * np.minimum(_FIRST_BUDGET * growth[:, None], ceilings)


def pilot_sizes(fitter: Fitter, problems: L1Problems, progress: Progress) -> np.ndarray:
    """The absolute penalised coefficients of each problem's least restricted fit.

    That is maximum likelihood or, with many terms, the first fit to use more than one term per five rows.
    """
    problems = fitter.roughly(problems, FOLD_ERROR)
    count = len(problems.training_set)
    budgets = np.repeat(pilot_budgets(fitter)[:, None], count, axis=1)
    most_terms = np.count_nonzero(fitter.shares, axis=1)[problems.training_set] / _ROWS_PER_PILOT_TERM
    points = np.tile(fitter.flat_start, (count, 1))
    missing = np.ones(count, bool)
    if _allows_maximum_likelihood(fitter):
        # The largest budget usually has a maximum, and the smaller ones are then not needed.
        points, values, _ = fitter.solve(problems, budgets[-1], points)
        missing = values == -np.inf
        most_terms[:] = np.inf
        progress(len(budgets) * int(np.sum(~missing)))
    if missing.any():
        path = walk_up(fitter, some_models(problems, missing), budgets[:, missing], most_terms[missing], progress)
        if not (path.value > -np.inf).any(axis=0).all():
            raise no_maximum()
        points[missing] = path.point[-1]  # a step without a maximum keeps the point before it
    return np.abs(points) * fitter.data.is_penalised


def with_adaptive_weights(problems: L1Problems, pilots: np.ndarray) -> L1Problems:
    """Each term's penalty becomes 1 over its pilot. A term that the pilot left out stays out."""
    penalties = np.divide(1, pilots, out=problems.penalties.copy(), where=pilots > 0)
    return problems._replace(penalties=penalties, free=problems.free & ((pilots > 0) | (problems.penalties == 0)))
