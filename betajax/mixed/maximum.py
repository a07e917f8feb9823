"""The maximum of the marginal likelihood, with variances that the data does not support held at zero."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from betajax.mixed.curvature import approximate_curvature, exact_curvature
from betajax.mixed.laplace import Evaluation, evaluate
from betajax.mixed.marginal import Marginal
from betajax.mixed.row_effects import NODE_COUNTS
from betajax.solvers.quasi_newton import Ascent, ascend, positive_definite

_FIRST_SD = 0.4
_FALLBACK_SD = 0.04
_MOST_ROUNDS = 4

# These are Newton decrements.
_ROUGH = 1e-3
_PRECISE = 1e-11
_POLISHED = 1e-13
_ACCEPTABLE = 1e-5

_QUADRATURE_TOLERANCE = 2e-8  # This is the error allowed in the log-likelihood for each hundred rows.
_NEGLIGIBLE_SD = 1e-4
_NEGLIGIBLE_MOVE = 1e-6
_FLAT_CURVATURE = 1e-3  # With less curvature, a standard error is over 30 units.
_LEAST_SHARE_OF_RIDGE = 1e-3
_SAME_LOGLIK = 1e-5

Progress = Callable[[int], None]  # This advances a progress bar.


class Maximum(NamedTuple):
    """Where the search for the maximum ended."""

    marginal: Marginal  # Its quadrature rule is the one that the maximum needed.
    evaluation: Evaluation
    curvature: np.ndarray
    free: np.ndarray  # This is false for the standard deviations that are held at zero.
    converged: bool
    quadrature_error: float
    ridges: frozenset[int] = frozenset()  # These positions were set to zero, since any value fits as well.

    @property
    def point(self) -> np.ndarray:
        return self.evaluation.point

    @property
    def value(self) -> float:
        return float(self.evaluation.value)

    @property
    def covariance(self) -> np.ndarray:
        """The inverse of the curvature among the free parameters, and zero elsewhere."""
        block = np.ix_(self.free, self.free)
        covariance = np.zeros_like(self.curvature)
        covariance[block] = np.linalg.inv(positive_definite(self.curvature[block]))
        return covariance

    def flat_direction(self) -> np.ndarray | None:
        """Return a unit vector along which the likelihood hardly changes, if there is one."""
        values, vectors = np.linalg.eigh(self.curvature[np.ix_(self.free, self.free)])
        direction = np.zeros(len(self.point))
        direction[self.free] = vectors[:, 0]
        return direction if values[0] < _FLAT_CURVATURE else None


class MarginalObjective(NamedTuple):
    """The marginal likelihood as the quasi-Newton method takes it. Each evaluation advances the progress bar."""

    marginal: Marginal
    progress: Progress

    def evaluate(self, point: np.ndarray, near: Evaluation | None) -> Evaluation:
        self.progress(1)
        return evaluate(self.marginal, point, None if near is None else near.warm_start)

    def approximate_curvature(self, at: Evaluation) -> tuple[np.ndarray, Evaluation]:
        return approximate_curvature(self.marginal, at)

    def ascend(
        self, start: Evaluation, free: np.ndarray, tolerance: float, curvature: np.ndarray | None = None
    ) -> Ascent[Evaluation]:
        """Move the `free` parameters uphill until the Newton decrement is below `tolerance`."""
        data = self.marginal.data
        noise_per_row = 1e-11
        if data.row_effects:
            # The values of a coarse quadrature rule disagree with its gradients, and the gradients lead the way.
            noise_per_row = 1e-4 if tolerance >= _ROUGH else 1e-9
        noise = noise_per_row * data.weights.sum()
        return ascend(
            self, start, free, tolerance=tolerance, noise=noise, curvature=curvature, use_bfgs=bool(data.groupings)
        )


def refine_quadrature(marginal: Marginal, at: Evaluation) -> tuple[Marginal, Evaluation, float]:
    """Add nodes for each row effect until the value settles.

    This returns the likelihood with enough nodes, its evaluation at the same point, and the error that may be left.
    """
    tolerance = _QUADRATURE_TOLERANCE * max(1, marginal.data.weights.sum() / 100)
    error = 0.0
    for axis in marginal.data.row_effects:
        change = 0.0
        for count in NODE_COUNTS[NODE_COUNTS.index(marginal.nodes[axis]) + 1 :]:
            finer = marginal._replace(nodes=(*marginal.nodes[:axis], count, *marginal.nodes[axis + 1 :]))
            refined = evaluate(finer, at.point, at.warm_start)
            change = abs(float(refined.value) - float(at.value))
            if change <= tolerance:
                break
            marginal = finer
            at = refined
        if np.isfinite(change):
            error += change
    return marginal, at, error


def _negligible_sds(marginal: Marginal, ascent: Ascent[Evaluation]) -> np.ndarray:
    """Mark the standard deviations that are tiny, even beside their errors. Precise data can show a tiny variance."""
    scale = np.maximum(1, 0.01 * np.sqrt(np.abs(ascent.curvature.diagonal())))
    negligible = np.abs(ascent.evaluation.point) * scale < _NEGLIGIBLE_SD
    negligible[: marginal.sd_positions.start] = False
    return negligible


def _local_maximum(objective: MarginalObjective, start: Evaluation, free: np.ndarray) -> Maximum:
    """Ascend, and then repeat until nothing changes: refine the quadrature, fix tiny variances at zero, and polish."""
    marginal = objective.marginal
    has_row_effects = bool(marginal.data.row_effects)
    ascent = objective.ascend(start, free, _ROUGH if has_row_effects else _PRECISE)
    if ascent.evaluation.value == -np.inf:
        return Maximum(marginal, start, ascent.curvature, free, converged=False, quadrature_error=0.0)

    for _ in range(_MOST_ROUNDS):
        marginal, current, error = refine_quadrature(marginal, ascent.evaluation)
        has_more_nodes = marginal.nodes != objective.marginal.nodes
        objective = objective._replace(marginal=marginal)
        vanished = free & _negligible_sds(marginal, ascent)
        if vanished.any():
            free = free & ~vanished
            current = objective.evaluate(np.where(free, current.point, 0.0), current)
        if has_row_effects or vanished.any():
            current = objective.ascend(current, free, _PRECISE, ascent.curvature).evaluation

        curvature, current = exact_curvature(marginal, current)
        if not np.isfinite(curvature).all():  # The point lies at the edge of where Laplace's formula exists.
            return Maximum(marginal, current, ascent.curvature, free, converged=False, quadrature_error=error)
        ascent = objective.ascend(current, free, _POLISHED, curvature)
        has_moved = np.abs(ascent.evaluation.point - current.point).max() >= _NEGLIGIBLE_MOVE
        if not (has_more_nodes or has_moved or (free & _negligible_sds(marginal, ascent)).any()):
            break
    return Maximum(marginal, ascent.evaluation, curvature, free, bool(ascent.decrement < _ACCEPTABLE), error)


def _without_ridges(best: Maximum, progress: Progress) -> Maximum:
    """Set to zero, one at a time, the standard deviations along which the likelihood is flat."""
    positions = best.marginal.sd_positions
    while best.converged and (flat := best.flat_direction()) is not None:
        position = positions[np.abs(flat[positions]).argmax()]
        if abs(flat[position]) < _LEAST_SHARE_OF_RIDGE:
            break
        free = best.free.copy()
        free[position] = False
        objective = MarginalObjective(best.marginal, progress)
        held = _local_maximum(objective, objective.evaluate(np.where(free, best.point, 0.0), best.evaluation), free)
        if not (held.converged and held.value > best.value - _SAME_LOGLIK):
            break
        best = held._replace(ridges=best.ridges | {position})
    return best


def maximize_marginal(marginal: Marginal, starts: Sequence[np.ndarray], progress: Progress) -> list[Maximum]:
    """Search from each of `starts`, which are coefficients of the model without effects, with the best first.

    This returns each distinct place where a search ended.
    """
    objective = MarginalObjective(marginal, progress)
    positions = marginal.sd_positions

    def start_at(coef: np.ndarray, sd: float) -> Evaluation:
        return objective.evaluate(np.append(coef, np.full(len(positions), sd)), None)

    def search_from(coef: np.ndarray, sd: float) -> Maximum:
        return _local_maximum(objective, start_at(coef, sd), np.ones(positions.stop, bool))

    ends = [search_from(coef, _FIRST_SD) for coef in starts]
    without_effects = start_at(starts[0], 0.0).value
    if not any(end.converged and end.value > without_effects - _SAME_LOGLIK for end in ends):
        ends.append(search_from(starts[0], _FALLBACK_SD))
    distinct: list[Maximum] = []
    for end in sorted(ends, key=lambda end: (end.converged, end.value), reverse=True):
        if not any(abs(end.value - other.value) < _SAME_LOGLIK for other in distinct):
            distinct.append(_without_ridges(end, progress))
    return distinct
