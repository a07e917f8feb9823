"""Paths of L1-budgeted fits, each warm-started from its neighbours, and their refits without a budget.

A path is one problem under rising budgets. Arrays here are (steps, paths, ...).
"""

import numpy as np

from betajax.selection.fitter import Fitter, L1Problems, Progress, no_progress
from betajax.solvers.projected import Maxima, some_models

_STRIDE = 5  # steps between the knots, which are the budgets that are solved one after another
_KNOT_ERROR = 0.5  # in standard errors; knots only provide starts
_CLEARLY_HIGHER = 1e-9
_USUAL_EVALUATIONS = 4  # from a start that is interpolated between two knots


def _unsolved(fitter: Fitter, budgets: np.ndarray) -> Maxima:
    shape = budgets.shape[:2]
    return Maxima(np.tile(fitter.flat_start, (*shape, 1)), np.full(shape, -np.inf), np.zeros(shape, int))


def walk_up(
    fitter: Fitter,
    problems: L1Problems,
    budgets: np.ndarray,
    most_terms: np.ndarray | float = np.inf,
    progress: Progress = no_progress,
) -> Maxima:
    """Solve each step from the one before. A path stops once it uses more than `most_terms` penalised terms.

    With many terms, a budget that has no maximum is followed by no other, so the path stops there too.
    """
    path = _unsolved(fitter, budgets)
    going = np.ones(budgets.shape[1], bool)
    for step, budget in enumerate(budgets):
        path.point[step] = path.point[max(step - 1, 0)]
        found = fitter.solve(some_models(problems, going), budget[going], path.point[step, going], progress)
        progress(int(np.sum(~going)))
        for field, values in zip(path, found, strict=True):
            field[step, going] = values
        terms = np.count_nonzero(path.point[step] * problems.penalties, axis=1)
        going &= (terms <= most_terms) & (fitter.has_few_terms | (path.value[step] > -np.inf))
    return path


def _improve(
    fitter: Fitter,
    problems: L1Problems,
    budgets: np.ndarray,
    path: Maxima,
    cells: tuple[np.ndarray, np.ndarray],
    starts: np.ndarray,
    progress: Progress = no_progress,
) -> None:
    """Solve some (step, path) cells from these starts, and keep in `path` the fits that are higher than it has."""
    steps, paths = cells
    found = fitter.solve(some_models(problems, paths), budgets[cells], starts, progress)
    higher = found.value > path.value[cells] + _CLEARLY_HIGHER
    for field, values in zip(path, found, strict=True):
        field[steps[higher], paths[higher]] = values[higher]


def _interpolated(lower: np.ndarray, upper: np.ndarray, penalties: np.ndarray, budgets: np.ndarray) -> np.ndarray:
    """The points between `lower` and `upper` that spend these budgets, or the nearer of the two."""
    spent_below = (np.abs(lower) * penalties).sum(axis=1)
    spent_above = (np.abs(upper) * penalties).sum(axis=1)
    gaps = spent_above - spent_below
    fractions = np.clip(budgets - spent_below, 0, np.abs(gaps)) / np.where(gaps > 0, gaps, np.inf)
    return lower + fractions[:, None] * (upper - lower)


def _may_jump(fitter: Fitter) -> bool:
    """Whether the likelihood can have several maxima, between which a path may jump."""
    return not (fitter.family.has_one_maximum and fitter.data.rows.has_constant_spread)


def _trace_knots(fitter: Fitter, problems: L1Problems, budgets: np.ndarray) -> Maxima:
    """A rough path. If it may jump, it is traced from both ends."""
    problems = fitter.roughly(problems, _KNOT_ERROR)
    path = walk_up(fitter, problems, budgets)
    if _may_jump(fitter):
        for step in reversed(range(len(budgets) - 1)):
            paths = np.flatnonzero(path.value[step + 1] > -np.inf)
            _improve(fitter, problems, budgets, path, (np.full(len(paths), step), paths), path.point[step + 1, paths])
    return path


def trace_paths(fitter: Fitter, problems: L1Problems, budgets: np.ndarray, progress: Progress) -> Maxima:
    """Each path's fit at every step. Only the first submodel's budget may change along a path.

    A few steps, the knots, are solved in turn. Then all steps are solved at once, from between the nearest knots.
    """
    count = len(budgets)
    knot_steps = np.unique([*range(0, count, _STRIDE), count - 1])
    knots = _trace_knots(fitter, problems, budgets[knot_steps])
    below = np.searchsorted(knot_steps, np.arange(count), side="right") - 1
    above = np.searchsorted(knot_steps, np.arange(count))

    worth_solving = fitter.has_few_terms | (knots.value[below] > -np.inf)
    progress(int(np.sum(~worth_solving)))
    steps, paths = np.nonzero(worth_solving)
    lower = knots.point[below[steps], paths]
    upper = knots.point[above[steps], paths]
    starts = _interpolated(lower, upper, problems.penalties[paths] * fitter.data.members[0], budgets[steps, paths, 0])
    path = _unsolved(fitter, budgets)
    _improve(fitter, problems, budgets, path, (steps, paths), starts, progress)

    if _may_jump(fitter):
        # A slow or failed ascent hints that its start lay between two maxima.
        slow = path.evaluations[steps, paths] > _USUAL_EVALUATIONS
        doubtful = (slow | (path.value[steps, paths] == -np.inf)) & (below != above)[steps]
        for ends in (lower, upper):
            _improve(fitter, problems, budgets, path, (steps[doubtful], paths[doubtful]), ends[doubtful])
    return path


def without_budget(problems: L1Problems, points: np.ndarray) -> L1Problems:
    """The problems of fitting the terms that each point uses, with no penalty."""
    in_use = (points != 0) | (problems.penalties == 0)
    return problems._replace(penalties=np.zeros(points.shape), free=problems.free & in_use)


def refit_paths(fitter: Fitter, problems: L1Problems, path: Maxima, progress: Progress) -> Maxima:
    """Fit each step's terms again without the budget. Steps with the same terms and training rows share one fit."""
    steps, paths = np.nonzero(path.value > -np.inf)
    refits = without_budget(some_models(problems, paths), path.point[steps, paths])
    keys = list(zip(refits.training_set.tolist(), map(bytes, np.packbits(refits.free, axis=1)), strict=True))
    # Of the fits with the same terms, the highest is the nearest to the refit.
    highest = {keys[fit]: fit for fit in np.argsort(path.value[steps, paths], kind="stable")}
    distinct, shared = np.unique(np.array([highest[key] for key in keys], int), return_inverse=True)
    progress(path.value.size - len(distinct))

    budgets = np.full((len(distinct), len(fitter.data.members)), np.inf)
    found = fitter.solve(some_models(refits, distinct), budgets, path.point[steps[distinct], paths[distinct]], progress)
    refitted = Maxima(*[field.copy() for field in path])
    for field, values in zip(refitted, found, strict=True):
        field[steps, paths] = values[shared]
    return refitted
