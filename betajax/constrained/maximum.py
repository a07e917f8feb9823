"""Maximum likelihood under linear constraints: the usual ascent, with each Newton step an exact quadratic programme."""

from typing import Any, NamedTuple

import jax
import numpy as np

from betajax.core import matrices
from betajax.core.families import Family
from betajax.core.likelihood import Evaluation, Likelihood
from betajax.core.packing import PackedRows
from betajax.core.rows import Rows
from betajax.fitting.finish import with_factor_along
from betajax.fitting.objective import Evaluator, evaluator, objective_of
from betajax.fitting.ranking import is_maximum, without_plateaus
from betajax.runtime.backend import stacked
from betajax.runtime.compilation import Program
from betajax.solvers import quadratic
from betajax.solvers.base import Estimate, Objective, Policy, Status
from betajax.solvers.bounded import maximize_in_box
from betajax.solvers.multistart import Starts, search_by_newton
from betajax.solvers.quadratic import Constraints, null_space

_ON_THE_EDGE = 1e-9  # in whitened coordinates
_STIFFNESSES = (1.0, 1e3)
_RIDGE = 1e-9
_FLATTEST = 1e-13  # the least ratio of the curvatures along two free directions


def _best_feasible(
    factor: np.ndarray, gradient: np.ndarray, point: np.ndarray, constraints: Constraints
) -> quadratic.Solution:
    """The end of the best feasible step under a quadratic model."""
    return quadratic.solve(factor.T, matrices.solve_lower(factor, gradient) + point @ factor, constraints)


class _Restricted(NamedTuple):
    """A likelihood, seen from within the feasible set."""

    likelihood: Evaluator
    constraints: Constraints  # with rows of unit length

    def _model(self, point: np.ndarray, observed: Any) -> tuple[Evaluation, quadratic.Solution | None]:
        """The quadratic model at a feasible point, and its feasible maximum if it is concave."""
        found = self.likelihood(point, observed)
        if not all(np.isfinite(part).all() for part in found):
            return found, None
        matrix, bound, equal = self.constraints
        held = matrix[equal | (np.abs(matrix @ point - bound) < _ON_THE_EDGE)]
        typical = np.abs(found.curvature.diagonal()).mean()
        ridge = _RIDGE * typical * np.eye(len(point)) if observed == 0 else 0.0
        # Stiffening the directions that are held moves no maximum, and can make the curvature definite.
        for stiffness in _STIFFNESSES:
            curvature = found.curvature + ridge + stiffness * typical * held.T @ held
            factor = matrices.cholesky(curvature)
            if np.isfinite(factor).all():
                solution = _best_feasible(factor, found.gradient, point, self.constraints)
                return found._replace(curvature=curvature), solution
        return found, None

    def evaluate(self, point: np.ndarray, observed: Any) -> Evaluation:
        """The gradient is that of the Lagrangian, so that Newton's step is the best feasible one."""
        found, solution = self._model(point, observed)
        return found if solution is None else found._replace(gradient=found.curvature @ (solution.point - point))

    def nearest_feasible(self, point: np.ndarray) -> np.ndarray:
        """Distance is measured with the information, if that can be had."""
        if not np.isfinite(point).all():
            return point
        identity = np.eye(len(point))
        curvature = self.likelihood(point, 0.0).curvature
        metric = curvature + 1e-6 * curvature.diagonal().mean() * identity if np.isfinite(curvature).all() else identity
        return _best_feasible(np.linalg.cholesky(metric), 0 * point, point, self.constraints).point

    def on_its_face(self, estimate: Estimate) -> tuple[Estimate, np.ndarray]:
        """The estimate with its free directions and their curvature, and which constraints are active there."""
        size = len(estimate.point)
        solution = self._model(estimate.point, 1.0)[1] if is_maximum(estimate) else None
        if solution is None:
            return estimate._replace(free=np.eye(size)), self.constraints.equal
        free = null_space(self.constraints.matrix[solution.active]) if solution.active.any() else np.eye(size)
        value, _, curvature = self.likelihood(solution.point, 1.0)
        spectrum = np.linalg.eigvalsh(free.T @ curvature @ free)
        is_strict = (spectrum > _FLATTEST * spectrum.max(initial=0)).all()
        estimate = estimate._replace(
            point=solution.point,
            value=value,
            status=np.int32(Status.CONVERGED if is_strict else Status.NOT_A_MAXIMUM),
            free=np.pad(free, ((0, 0), (0, size - free.shape[1]))),
        )
        return (with_factor_along(estimate, curvature) if is_strict else estimate), solution.active


def maximize_constrained(
    family: Family, data: PackedRows, points: np.ndarray, anchor: np.ndarray, constraints: Constraints
) -> tuple[Estimate, list[np.ndarray]]:
    """Where each start ended, and which constraints are active there. Raises `Infeasible` if they conflict."""
    restricted = _Restricted(evaluator(family, data), constraints.normalised()[0])
    feasible = np.array([restricted.nearest_feasible(point) for point in points])
    starts = Starts(feasible, len(feasible), restricted.nearest_feasible(anchor))
    ends = search_by_newton(Objective(restricted.evaluate), starts, Policy())
    ends = without_plateaus(family, ends, data.rows.sizes)
    estimates, active = zip(*(restricted.on_its_face(ends.at(start)) for start in range(len(points))), strict=True)
    return stacked(list(estimates)), list(active)


@Program
def search_box(family: Family, rows: Rows, to_whitened: Any, starts: Any, lower: Any, upper: Any) -> jax.Array:
    """Where L-BFGS-B ends from each start, within simple bounds."""
    objective = objective_of(Likelihood.of(family, rows))

    def in_box_coordinates(point: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, gradient = objective.value_and_gradient(to_whitened @ point)
        return value, gradient @ to_whitened

    return jax.lax.map(lambda start: maximize_in_box(in_box_coordinates, start, lower, upper), starts)
