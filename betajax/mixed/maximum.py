"""The marginal likelihood's maximum, what the data says about each variance, and its profile."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betajax.core.small_sample import Correction
from betajax.mixed.laplace import Marginal
from betajax.mixed.row_effects import NODE_COUNTS
from betajax.solvers.quasi_newton import Summit, ascend, definite

_FIRST_DEVIATION = 0.4
_ROUGH, _PRECISE, _ACCEPTABLE = 1e-3, 1e-11, 1e-5  # decrements
_QUADRATURE_ERROR = 2e-8  # in the whole log-likelihood, per hundred rows
_ZERO = 1e-4
_FLAT = 1e-3  # the curvature below which a standard error is over 30 units
_SAME_HEIGHT = 1e-5
_PROFILE_STEP, _PROFILE_REACH, _MOST_PROFILE_POINTS = 0.7, 3.4, 20  # in signed roots of the deviance


class Maximum(NamedTuple):
    point: np.ndarray
    value: float
    curvature: np.ndarray
    free: np.ndarray  # false for the deviations that are at zero
    converged: bool
    quadrature_error: float
    ridges: frozenset[int] = frozenset()  # deviations that were set to zero, since any value fits as well

    @property
    def covariance(self) -> np.ndarray:
        covariance, block = np.zeros_like(self.curvature), np.ix_(self.free, self.free)
        covariance[block] = np.linalg.inv(definite(self.curvature[block]))
        return covariance

    def flat_direction(self) -> np.ndarray | None:
        values, vectors = np.linalg.eigh(self.curvature[np.ix_(self.free, self.free)])
        direction = np.zeros(len(self.point))
        direction[self.free] = vectors[:, 0]
        return direction if values[0] < _FLAT else None


def deviations_of(marginal: Marginal) -> range:
    """Their places in a point."""
    first = sum(design.shape[1] for design in marginal.problem.designs)
    return range(first, first + len(marginal.problem.row_effects) + len(marginal.groupings))


def _ascend(
    marginal: Marginal, start: np.ndarray, free: np.ndarray, tolerance: float, curvature: np.ndarray | None = None
) -> Summit:
    # A rough rule's values disagree with its gradients, and it is the gradients that lead the way.
    per_row = 1e-11 if not marginal.problem.row_effects else 1e-4 if tolerance == _ROUGH else 1e-9
    noise = per_row * marginal.problem.weights.sum()
    return ascend(marginal, start, free, tolerance, noise, curvature, secant=bool(marginal.groupings))


def refine_quadrature(marginal: Marginal, point: np.ndarray) -> float:
    """Add nodes in each direction until the value settles. Returns the error that may be left."""
    error, enough = 0.0, _QUADRATURE_ERROR * max(1, marginal.problem.weights.sum() / 100)
    for axis in marginal.problem.row_effects:
        value, change = marginal.value_and_gradient(point)[0], np.inf
        while change > enough and (coarse := marginal.nodes)[axis] < NODE_COUNTS[-1]:
            more = NODE_COUNTS[NODE_COUNTS.index(coarse[axis]) + 1]
            marginal.nodes = tuple(more if k == axis else count for k, count in enumerate(coarse))
            finer = marginal.value_and_gradient(point)[0]
            value, change = finer, abs(finer - value)
        if change <= enough:
            marginal.nodes = coarse
        error += change if change < np.inf else 0.0
    return error


def _negligible(summit: Summit) -> np.ndarray:
    """Small beside its standard error too, since very precise data can show a tiny variance."""
    return np.abs(summit.point) * np.maximum(1, 0.01 * np.sqrt(np.abs(summit.curvature.diagonal()))) < _ZERO


def _maximum_from(marginal: Marginal, start: np.ndarray, free: np.ndarray) -> Maximum:
    deviations, error = deviations_of(marginal), 0.0
    summit = _ascend(marginal, start, free, _ROUGH if marginal.problem.row_effects else _PRECISE)
    if summit.value == -np.inf:
        return Maximum(start, summit.value, summit.curvature, free, False, error)
    for _ in range(4):
        nodes = marginal.nodes
        error = refine_quadrature(marginal, summit.point)
        small = np.isin(np.arange(len(start)), deviations) & _negligible(summit)
        if marginal.problem.row_effects or (small & free).any():
            free = free & ~small
            summit = _ascend(marginal, np.where(free, summit.point, 0.0), free, _PRECISE, summit.curvature)
        curvature, before = marginal.exact_curvature(), summit.point
        summit = _ascend(marginal, before, free, _PRECISE / 100, curvature)
        small = free[deviations] & _negligible(summit)[deviations]
        if nodes == marginal.nodes and not small.any() and np.abs(summit.point - before).max() < 1e-6:
            break
    return Maximum(summit.point, summit.value, curvature, free, summit.decrement < _ACCEPTABLE, error)


def maximize_marginal(marginal: Marginal, starts: Sequence[np.ndarray]) -> Maximum:
    """`starts` are coefficients without effects. The marginal likelihood is left evaluated at the maximum."""
    deviations = deviations_of(marginal)
    free = np.ones(deviations.stop, bool)

    def climb(coef: np.ndarray, deviation: float) -> Maximum:
        marginal.state = None
        return _maximum_from(marginal, np.append(coef, np.full(len(deviations), deviation)), free)

    found = [climb(coef, _FIRST_DEVIATION) for coef in starts]
    without = marginal.value_and_gradient(np.append(starts[0], np.zeros(len(deviations))))[0]
    if not any(one.converged and one.value > without - _SAME_HEIGHT for one in found):
        found.append(climb(starts[0], _FIRST_DEVIATION / 10))
    best = max(found, key=lambda one: (one.converged, one.value))
    while best.converged and (flat := best.flat_direction()) is not None:
        index = deviations[np.abs(flat[deviations]).argmax()]
        if abs(flat[index]) < 1e-3:
            break
        kept = best.free & (np.arange(len(free)) != index)
        held = _maximum_from(marginal, np.where(kept, best.point, 0.0), kept)
        if not (held.converged and held.value > best.value - _SAME_HEIGHT):
            break
        best = held._replace(ridges=best.ridges | {index})
    marginal.value_and_gradient(best.point)
    return best


def _log_volume(marginal: Marginal) -> float:
    """Of the mean's coefficients, at the last point. Adding it turns a likelihood into a restricted one."""
    size = marginal.sizes[0]
    return -0.5 * np.linalg.slogdet(marginal.rough_curvature()[:size, :size])[1]


def profile(marginal: Marginal, best: Maximum, index: int) -> np.ndarray:
    """Rows of (a deviation, the signed root of the deviance with it held there), in ascending order.

    The profile is Cox and Reid's: without it, intervals from few groups are too low.
    """
    from scipy.interpolate import CubicSpline

    centre, free = abs(best.point[index]), best.free & (np.arange(len(best.point)) != index)
    error = (
        np.sqrt(best.covariance[index, index]) if centre else min(abs(best.curvature[index, index] + 1e-9) ** -0.5, 0.1)
    )
    heights = {centre: marginal.value_and_gradient(best.point)[0] + _log_volume(marginal)}
    for sign in (1, -1):
        marginal.value_and_gradient(best.point)
        point, curvature, sd, root = best.point.copy(), best.curvature, centre, 0.0
        step = _PROFILE_STEP * min(error, max(centre, 0.1))
        for _ in range(_MOST_PROFILE_POINTS):
            if root > _PROFILE_REACH or (sign < 0 and sd == 0):
                break
            onward = max(sd + sign * step, 0.0 if sd < 0.3 * error or sd < centre / 20 else 0.4 * sd)
            point[index] = np.copysign(onward, best.point[index])
            summit = _ascend(marginal, point, free, 1e-5, curvature)
            if summit.decrement > 0.1:  # no maximum here, so try nearer
                step /= 3
                continue
            heights[onward] = summit.value + _log_volume(marginal)
            further = np.sqrt(2 * (max(heights.values()) - heights[onward]))
            step = abs(onward - sd) * min(_PROFILE_STEP / max(further - root, 1e-9), 2.0 if further else 1.3)
            point, curvature, sd, root = summit.point.copy(), summit.curvature, onward, further
    marginal.value_and_gradient(best.point)
    sds, values = np.array(sorted(heights.items())).T
    if len(sds) < 3:
        return np.array([[centre, 0.0]])
    fine = np.linspace(sds[max(values.argmax() - 1, 0)], sds[min(values.argmax() + 1, len(sds) - 1)], 200)
    curve = CubicSpline(sds, values, bc_type=("clamped" if sds[0] == 0 else "not-a-knot", "not-a-knot"))(fine)
    roots = np.sign(sds - fine[curve.argmax()]) * np.sqrt(2 * np.maximum(curve.max() - values, 0))
    return np.column_stack([sds, np.maximum.accumulate(roots) + 1e-9 * np.arange(len(sds))])


def correction_for_groups(marginal: Marginal, best: Maximum, basis: np.ndarray, plain: Correction) -> Correction:
    """Satterthwaite's degrees of freedom, and one step from the variances' maximum to their restricted maximum.

    In a balanced normal model with one grouping, this is close to the exact t test of a between-groups term.
    """
    size, first = len(basis), sum(marginal.sizes)
    marginal.value_and_gradient(best.point)
    state = marginal.state

    def at(point: np.ndarray) -> np.ndarray:
        moved = state._replace(point=point)
        information = definite(marginal.information(moved, marginal.factor(moved))[0][:size, :size])
        variances = np.einsum("ij,ji->i", basis, np.linalg.solve(information, basis.T))
        return np.append(np.log(variances), -0.5 * np.linalg.slogdet(information)[1])

    here = at(best.point)
    slopes = np.array([(at(best.point + step) - here) / 1e-5 for step in 1e-5 * np.eye(len(best.point))[first:]])
    spread = best.covariance[first:, first:] @ slopes
    kept = np.clip(1 - slopes[:, -1] @ spread[:, :-1], 0.05, 1)
    df = 2 * kept / np.maximum((slopes * spread).sum(axis=0)[:-1], 1e-300)
    return Correction(plain.bias, np.maximum(plain.inflation, kept**-0.5), np.clip(df, 1, plain.df))
