"""The fits behind a selection: every combination of budgets, on each fold's training rows and on all rows."""

from typing import NamedTuple

import numpy as np

from betajax.messages import limits
from betajax.messages.progress import progress_bar
from betajax.selection.budgets import Grid
from betajax.selection.fitter import Fitter
from betajax.selection.path import refit_paths, trace_paths
from betajax.selection.pilots import pilot_budgets, pilot_sizes, with_adaptive_weights
from betajax.selection.scoring import Scores, score_fits
from betajax.selection.standardised import Standardised
from betajax.solvers.projected import Maxima, some_models


class CrossValidation(NamedTuple):
    """Each array has a leading axis of combinations of budgets. The fits are to all rows."""

    budgets: np.ndarray
    budgeted: Maxima
    scored: Maxima  # the refits, if they were asked for, or else the budgeted fits again
    scores: Scores


def _by_training_set(path: Maxima, sets: int) -> Maxima:
    """From (steps, paths) to (training sets, combinations)."""
    return Maxima(*[field.swapaxes(0, 1).reshape(sets, -1, *field.shape[2:]) for field in path])


def cross_validate(data: Standardised, folds: np.ndarray, grid: Grid, adaptive: bool, refit: bool) -> CrossValidation:
    """`folds` holds each row's fold."""
    sets = folds.max() + 2
    fits = grid.size * sets
    limits.require_within(limits.PATH_FITS, fits, "Budgets × folds", "Use fewer of either.")
    limits.require_within(limits.DRAW_CELLS / 4, fits * len(data.columns), "Budgets × folds × terms", "Use fewer.")
    # No row belongs to the last set's fold, so that set trains on all rows.
    fitter = Fitter(data, [data.rows.weights * (folds != fold) for fold in range(sets)])
    problems = fitter.plain_problems()

    pilot_sets = sets if adaptive else int(any(grid.is_relative))
    total = pilot_sets * len(pilot_budgets(fitter)) + (2 * fits if refit else fits)
    with progress_bar("Selecting terms", total, None) as progress:
        if pilot_sets:
            pilots = pilot_sizes(fitter, some_models(problems, slice(-pilot_sets, None)), progress)
            if adaptive:
                problems = with_adaptive_weights(problems, pilots)
            grid = grid.scaled(data.per_submodel(pilots[-1] * problems.penalties[-1]))

        # Each training set has one path for each combination of the other submodels' budgets.
        budgets = grid.combinations()
        paths_of_a_set = budgets.reshape(-1, len(grid.values[0]), budgets.shape[1]).swapaxes(0, 1)
        problems = some_models(problems, np.repeat(np.arange(sets), paths_of_a_set.shape[1]))
        path = trace_paths(fitter, problems, np.tile(paths_of_a_set, (1, sets, 1)), progress)
        scored = _by_training_set(refit_paths(fitter, problems, path, progress) if refit else path, sets)
        scores = score_fits(data, folds, scored)
    return CrossValidation(budgets, some_models(_by_training_set(path, sets), -1), some_models(scored, -1), scores)
