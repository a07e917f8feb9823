"""The marginal log-likelihood by Laplace's method, and its gradient.

`evaluate` is a pure function. With one grouping it runs under `jax.jit` and `jax.vmap` as well as in NumPy.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from betajax.mixed.derivatives import curvature_slope
from betajax.mixed.marginal import Marginal
from betajax.mixed.modes import Joint, effects_gradient, find_modes, joint_density


class WarmStart(NamedTuple):
    """The modes at an earlier point, from which those at a new point are guessed."""

    point: Any
    effects: Any
    sensitivity: Any = None  # If known, this is the modes' derivative in the point, as (parameters, effects).

    def guess(self, point: Any) -> Any:
        if self.sensitivity is None:
            return self.effects
        return self.effects + (point - self.point) @ self.sensitivity


class Evaluation(NamedTuple):
    """The marginal log-likelihood at a point. Where it does not exist, the value is -inf and the gradient is zero."""

    value: Any
    gradient: Any
    joint: Joint  # This is taken at the modes.
    factor: Any  # This factors the effects' curvature H. It is None if there are no groupings.
    sensitivity: Any  # The warm start hands this on, and `curvature.approximate_curvature` renews it.

    @property
    def point(self) -> Any:
        return self.joint.point

    @property
    def warm_start(self) -> WarmStart:
        return WarmStart(self.point, self.joint.effects, self.sensitivity)


def evaluate(marginal: Marginal, point: Any, start: WarmStart | None = None) -> Evaluation:
    """Integrate the effects out at `point`. A `start` saves steps in the search for the modes."""
    xp = marginal.xp
    point = xp.asarray(point)
    if start is None:
        start = WarmStart(point, xp.zeros(sum(grouping.levels for grouping in marginal.groupings)))
    with np.errstate(all="ignore"):
        if marginal.groupings:
            joint, factor, found = find_modes(marginal, point, start.guess(point))
            value, gradient = value_and_gradient(marginal, joint, factor)
        else:
            joint = joint_density(marginal, point, start.effects, marginal.fixed_predictors(point))
            factor = None
            value = joint.log_density
            gradient = _gradient_in_terms(marginal, joint.rows.score)
            found = True
    exists = found & xp.isfinite(value) & xp.isfinite(gradient).all()
    value = xp.where(exists, value, -np.inf)[()]
    return Evaluation(value, xp.where(exists, gradient, 0.0), joint, factor, start.sensitivity)


def value_and_gradient(marginal: Marginal, joint: Joint, factor: Any) -> tuple[Any, Any]:
    """Apply Laplace's formula at the modes. Both results allow for the last, short Newton step, which was not taken."""
    xp = marginal.xp
    point = joint.point
    rows = joint.rows
    covariances = marginal.solver.row_covariances(factor)

    # The formula's slope in each row's predictors has a direct part, and a part that acts through the modes.
    slopes = _direct_slopes(marginal, joint, covariances)
    adjoint = marginal.solver.solve(factor, marginal.to_levels(point, slopes) - joint.effects)
    for grouped, shift in marginal.to_rows(point, adjoint).items():
        slopes = [slope - rows.curvature[predictor, grouped] * shift for predictor, slope in enumerate(slopes)]

    sds = marginal.grouping_sds(point)
    effects = marginal.by_grouping(joint.effects)
    adjoints = marginal.by_grouping(adjoint)
    sd_gradient = []
    for index, grouping in enumerate(marginal.groupings):
        predictor = grouping.predictor
        through_rows = grouping.total(slopes[predictor]) @ effects[index]
        through_modes = grouping.total(rows.score[predictor]) @ adjoints[index]
        through_determinant = sum(
            sds[other] * xp.einsum("r,r", rows.curvature[predictor, partner.predictor], covariances[index, other])
            for other, partner in enumerate(marginal.groupings)
        )
        sd_gradient.append(marginal.data.units[predictor] * (through_rows + through_modes - through_determinant))

    value = joint.log_density - 0.5 * factor.log_determinant + adjoint @ effects_gradient(marginal, joint)
    return value, xp.concatenate([_gradient_in_terms(marginal, slopes), xp.stack(sd_gradient)])


def _direct_slopes(marginal: Marginal, joint: Joint, covariances: dict[tuple[int, int], Any]) -> list[Any]:
    """Differentiate the log-likelihood less half of ln det H in each row's predictors, with the effects held fixed."""
    groupings = marginal.groupings
    sds = marginal.grouping_sds(joint.point)
    curvature_slopes = {
        predictor: curvature_slope(marginal, joint.predictors, joint.rows, predictor)
        for predictor in marginal.grouped_predictors
    }

    slopes = list(joint.rows.score)
    for first, second in itertools.combinations_with_replacement(range(len(groupings)), 2):
        # A pair of different groupings stands for both of its orders.
        share = 0.5 if first == second else 1.0
        covariance = share * sds[first] * sds[second] * covariances[first, second]
        third_derivatives = curvature_slopes[groupings[first].predictor]
        slopes = [
            slope - covariance * third_derivatives[groupings[second].predictor, predictor]
            for predictor, slope in enumerate(slopes)
        ]
    return slopes


def _gradient_in_terms(marginal: Marginal, slopes: Any) -> Any:
    """Turn slopes in each row's predictors into a gradient in the predictors' coefficients."""
    xp = marginal.xp
    return xp.concatenate([xp.dot(design, slope) for design, slope in zip(marginal.designs, slopes, strict=True)])
