"""Many L1-budgeted fits to one data set, which differ in their training rows, penalties, budgets and starts."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from betajax.core.design import Constant
from betajax.core.likelihood import split
from betajax.core.packing import gram_matrix
from betajax.core.rows import HostRows
from betajax.data.scales import column_moments
from betajax.errors import FitError
from betajax.fitting.starts import flat_start
from betajax.runtime.threads import map_on_cores
from betajax.selection.objective import ColumnProducts, LikelihoodExpansion, on_columns
from betajax.selection.standardised import Standardised
from betajax.solvers.projected import Balls, Maxima, ascend, some_models
from betajax.solvers.projected_gradient import PROJECTED_GRADIENT
from betajax.solvers.projected_newton import PROJECTED_NEWTON

_PRECISE = 1e-17  # a squared distance from the maximum, in units of the curvature per unit of weight
FOLD_ERROR = 0.01  # about how far from its maximum a fold's fit or a pilot may end, in standard errors

_ALWAYS_NEWTON = 100  # parameters
_MOST_FOR_NEWTON = 250  # parameters in use
_CORRELATED = 0.08  # the least eigenvalue of the columns' correlations
_LEAST_DEVIATION = 1e-5  # a standardised column that varies less on a fold's training rows is left out there
# The fits of a group are solved together. A group should stay in cache, but it shares the reading of the design.
_CACHED_CELLS = 800_000  # fits × rows × parameters in use
_USUAL_PARAMETERS = 50  # in use
_LEAST_GROUP = 8
_MOST_GROUP_ROWS = 1_000_000  # fits × rows; with many rows, this overrides the least size

Progress = Callable[[int], None]  # takes the number of fits that have just been done


def no_progress(fits: int) -> None:
    """Stands in for a progress bar, for fits that were not counted in its total."""


def no_maximum() -> FitError:
    return FitError(
        "No maximum was found within the budget. With many terms, a large budget lets the mean fit the rows exactly, "
        "and the precision then has no limit. Use a smaller budget, and give the precision terms one too."
    )


class L1Problems(NamedTuple):
    """What defines some fits, apart from their budgets. Each array has a leading axis of fits."""

    training_set: np.ndarray  # an index into the fitter's sets of row weights
    penalties: np.ndarray  # each parameter's weight in its submodel's budget; 0 is exempt
    free: np.ndarray  # false for a parameter that is held at zero
    tolerance: np.ndarray


class Fitter:
    """Solves `L1Problems`. Points are coefficients of the columns as standardised on all rows.

    Standardising them again on a fold's training rows would only move the intercepts, which no budget counts, and
    rescale the slopes. So each fold has its own standard deviations as penalties instead, and all share one design.
    """

    def __init__(self, data: Standardised, training_weights: Sequence[np.ndarray]) -> None:
        self.data = data
        self.family = data.dataset.schema.family
        self.shares = np.array([weights / weights.sum() for weights in training_weights])
        # The model with no slopes needs only the intercepts, which spares a solve with every column.
        intercepts_only = data.rows._replace(designs=tuple(Constant() for _ in data.members))
        self.flat_start = flat_start(self.family, HostRows([intercepts_only])) @ data.members * data.is_intercept
        size, rows = data.columns.shape
        self._products = ColumnProducts.of(data)
        self.has_few_terms = size <= rows / 2
        self._prefers_newton = size <= _ALWAYS_NEWTON or (min(size, rows) <= _MOST_FOR_NEWTON and self._is_hard())

    def _is_hard(self) -> bool:
        """Whether gradient steps would be many, as they are with correlated columns, or would each cost much."""
        if self.family.is_costly or not self.has_few_terms:
            return True
        designs = split(self.data.columns.T, self.data.rows.sizes)
        return min(np.linalg.eigvalsh(gram_matrix(design) / len(design))[0] for design in designs) < _CORRELATED

    def _tolerance_of(self, standard_errors: float) -> float:
        return standard_errors**2 / self.data.columns.shape[1]

    def roughly(self, problems: L1Problems, standard_errors: float) -> L1Problems:
        """The same problems, to be solved to within about this many standard errors."""
        return problems._replace(tolerance=np.full(len(problems.tolerance), self._tolerance_of(standard_errors)))

    def plain_problems(self) -> L1Problems:
        """One for each training set, with a budget per standard deviation. The last set is solved precisely."""
        deviations = np.array([column_moments(self.data.columns.T, shares).deviations for shares in self.shares])
        varies = deviations > _LEAST_DEVIATION
        tolerances = np.full(len(self.shares), self._tolerance_of(FOLD_ERROR))
        tolerances[-1] = _PRECISE
        return L1Problems(
            training_set=np.arange(len(self.shares)),
            penalties=np.where(varies, deviations, 1.0) * self.data.is_penalised,
            free=varies | self.data.is_intercept,
            tolerance=tolerances,
        )

    def solve(
        self, problems: L1Problems, budgets: np.ndarray, starts: np.ndarray, progress: Progress = no_progress
    ) -> Maxima:
        """Each problem's maximum within its budgets, which are (fits, submodels). Neighbours should be alike."""
        count = len(starts)
        maxima = Maxima(np.zeros(starts.shape), np.empty(count), np.empty(count, int))

        def solve_group(group: slice) -> None:
            with np.errstate(all="ignore"):
                found = self._solve_together(some_models(problems, group), budgets[group], starts[group])
            for field, values in zip(maxima, found, strict=True):
                field[group] = values
            progress(len(found.value))

        map_on_cores(solve_group, self._groups(count))
        return maxima

    def _groups(self, count: int) -> list[slice]:
        """Runs of about equally many fits. They do not depend on the cores, so neither does the answer."""
        size, rows = self.data.columns.shape
        cached = _CACHED_CELLS // (rows * min(size, _USUAL_PARAMETERS) + size)
        most = max(cached, min(_LEAST_GROUP, _MOST_GROUP_ROWS // rows), 1)
        edges = np.linspace(0, count, math.ceil(count / most) + 1).astype(int)
        return [slice(first, last) for first, last in itertools.pairwise(edges)]

    def _solve_together(self, problems: L1Problems, budgets: np.ndarray, starts: np.ndarray) -> Maxima:
        balls = Balls.of(problems.penalties[:, None] * self.data.members, budgets, problems.free)
        columns: np.ndarray = np.any(balls.free, axis=0)
        rows = on_columns(self.data.rows, columns)
        products = None if self._products is None else self._products.on_columns(columns)

        def objective(models: np.ndarray, points: np.ndarray, observed: np.ndarray) -> LikelihoodExpansion:
            weighted = rows._replace(weights=self.shares[problems.training_set[models]])
            return LikelihoodExpansion(self.family, weighted, products, points, observed)

        by_newton = self._prefers_newton or columns.sum() <= _ALWAYS_NEWTON
        solver = PROJECTED_NEWTON if by_newton else PROJECTED_GRADIENT
        found = ascend(solver, objective, starts[:, columns], balls.on_columns(columns), problems.tolerance)
        points = np.zeros(starts.shape)
        points[:, columns] = found.point
        return found._replace(point=points)
