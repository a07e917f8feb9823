"""What `Model.fit(l1_budget=...)` and `Model.select` do: join standardised data to L1 paths and a result."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from betajax.data.dataset import Dataset
from betajax.data.folds import assign_folds
from betajax.errors import DataError
from betajax.fitting.fitted import Estimator
from betajax.fitting.search import starting_points
from betajax.messages.progress import progress_bar
from betajax.messages.wording import require_choice
from betajax.results.fit import Fit
from betajax.runtime.threads import blas_threads_for
from betajax.selection.budgets import read_budget, read_grid
from betajax.selection.cross_validation import cross_validate
from betajax.selection.fit import selected_fit
from betajax.selection.fitter import Fitter, no_maximum
from betajax.selection.path import walk_up
from betajax.selection.result import Selected
from betajax.selection.standardised import Standardised, standardise
from betajax.selection.tables import path_tables
from betajax.solvers.projected import Maxima, some_models

_WALK = np.array([0.0, 0.25, 0.5, 1.0])  # shares of the budget
_SAME_VALUE = 1e-8
_USUAL_FITS_AT_ONCE = 100


def _suitable_blas_threads(dataset: Dataset) -> AbstractContextManager[None]:
    """Matrices here have a side for the parameters in use, or for the fits of a group."""
    most_in_use = min(sum(dataset.schema.sizes), dataset.schema.counts.used)
    return blas_threads_for(max(most_in_use, _USUAL_FITS_AT_ONCE))


def _maxima_within(data: Standardised, budget: np.ndarray, starts: int | np.ndarray | None, seed: int) -> Maxima:
    """Unless the starts are given, one walks up from a budget of zero, and least squares adds more if it can."""
    dataset = data.dataset
    fitter = Fitter(data, [data.rows.weights])
    problem = fitter.plain_problems()
    size, rows = data.columns.shape
    are_given = isinstance(starts, np.ndarray)
    points = np.zeros((0, size))
    if are_given or rows > 2 * size:
        points = data.from_user(starting_points(fitter.family, dataset.packed, starts, seed) @ dataset.basis.T)

    total = len(points) if are_given else len(points) + len(_WALK) + 1
    with progress_bar("Fitting within the budget", total, None) as progress:
        if not are_given:
            budgets = np.tile(budget, (len(_WALK), 1, 1))
            budgets[..., budget < np.inf] *= _WALK[:, None, None]
            walk = walk_up(fitter, problem, budgets, progress=progress)
            points = np.concatenate([walk.point[-1, walk.value[-1] > -np.inf], points])
        problems = some_models(problem, np.zeros(len(points), int))
        return fitter.solve(problems, np.tile(budget, (len(points), 1)), points, progress)


def fit_within_budget(dataset: Dataset, exempt: Any, budget: Any, starts: int | np.ndarray | None, seed: int) -> Fit:
    dataset.require_no_effects("An L1 budget")
    data = standardise(dataset, exempt)
    submodels = list(dataset.schema.columns)
    budgets = read_budget(budget, submodels)
    maxima = _maxima_within(data, budgets, starts, seed)

    optima: list[tuple[np.ndarray, float]] = []
    for index in np.argsort(-maxima.value):
        value = float(maxima.value[index])
        if value > -np.inf and (not optima or optima[-1][1] - value >= _SAME_VALUE):
            optima.append((data.to_user(maxima.point[index]), value))
    if not optima:
        raise no_maximum()
    spending = data.per_submodel(np.abs(maxima.point[maxima.value.argmax()]) * data.is_penalised)
    used = [
        f"{submodel} {spent:.4g} of {allowed:g}"
        for submodel, spent, allowed in zip(submodels, spending, budgets, strict=True)
        if allowed < np.inf
    ]
    return selected_fit(dataset, optima, Estimator.WITHIN_BUDGET, f"Budget used: {', '.join(used)}.")


def _describe_procedure(folds: int, rule: str, adaptive: bool, refit: bool) -> str:
    parts = [f"{folds} folds", f"{rule} rule"]
    if adaptive:
        parts.append("adaptive weights")
    if refit:
        parts.append("refit")
    return ", ".join(parts)


def select(
    dataset: Dataset,
    exempt: Any,
    folds: Any,
    groups: Any,
    budgets: Any,
    rule: str,
    adaptive: bool,
    refit: bool,
    seed: int,
) -> Selected:
    require_choice("rule", rule, ("one-se", "best"))
    dataset.require_no_effects("An L1 budget")
    with _suitable_blas_threads(dataset):
        data = standardise(dataset, exempt)
        if not data.has_budget.any():
            raise DataError("There is nothing to select: every term is an intercept or exempt.")
        row_folds = assign_folds(dataset, folds, groups, seed).codes
        found = cross_validate(data, row_folds, read_grid(budgets, data), adaptive, refit)

    terms = np.count_nonzero(found.budgeted.point * data.is_penalised, axis=1)
    chosen = found.scores.best if rule == "best" else found.scores.simplest_near_best(terms, refit)
    optimum = (data.to_user(found.scored.point[chosen]), float(found.scored.value[chosen]))
    procedure = _describe_procedure(row_folds.max() + 1, rule, adaptive, refit)
    estimator = Estimator.SELECTED if refit else Estimator.WITHIN_BUDGET
    fit = selected_fit(dataset, [optimum], estimator, f"Selected by cross-validation: {procedure}.")
    return Selected(fit, *path_tables(data, found), found.scores.best, chosen, procedure)
