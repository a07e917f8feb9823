"""The conditional modes: the effects that maximise the joint density at a point. This runs in NumPy or in JAX."""

from typing import Any, NamedTuple

import numpy as np

from betajax.mixed.derivatives import Derivatives, derivatives_at
from betajax.mixed.marginal import Marginal
from betajax.mixed.operations import branch
from betajax.runtime.backend import while_loop

_TOLERANCE = 1e-7  # The search ends when no standardised effect would move by this much.
_MOST_STEPS = 100
_LONGEST_STEP = 2.0  # No step moves a predictor by more of its units.
_RELATIVE_ROUNDING = 1e-10
_BACKTRACKING = 3


class Joint(NamedTuple):
    """The joint log-density of the responses and the standardised effects, with the rows' derivatives."""

    point: Any
    effects: Any
    log_density: Any
    predictors: list[Any]
    rows: Derivatives


class Modes(NamedTuple):
    """The joint density at the modes, and the factor of the effects' curvature H there."""

    joint: Joint
    factor: Any
    found: Any


class _Search(NamedTuple):
    """The state of Newton's method."""

    modes: Modes
    step: Any
    steps_taken: Any
    is_running: Any


def joint_density(marginal: Marginal, point: Any, effects: Any, fixed_predictors: list[Any]) -> Joint:
    """Evaluate the rows. `fixed_predictors` belong to the point, and are passed so that a search computes them once."""
    predictors = list(fixed_predictors)
    for predictor, shift in marginal.to_rows(point, effects).items():
        predictors[predictor] = predictors[predictor] + shift
    rows = derivatives_at(marginal, predictors)
    return Joint(point, effects, rows.loglik - 0.5 * effects @ effects, predictors, rows)


def effects_gradient(marginal: Marginal, joint: Joint) -> Any:
    """Return the gradient of the joint log-density in the effects. It is zero at the modes."""
    return marginal.to_levels(joint.point, joint.rows.score) - joint.effects


def factor_curvature(marginal: Marginal, point: Any, curvature: dict[tuple[int, int], Any]) -> Any:
    """Factor H from the point's standard deviations and the rows' curvature in each pair of predictors."""
    sds = marginal.grouping_sds(point)

    def weights(first: int, second: int) -> Any:
        predictors = (marginal.groupings[first].predictor, marginal.groupings[second].predictor)
        return sds[first] * sds[second] * curvature[predictors]

    return marginal.solver.factor(weights)


def find_modes(marginal: Marginal, point: Any, guess: Any) -> Modes:
    """Run Newton's method with backtracking from `guess`, or from zero if the density vanishes there."""
    xp = marginal.xp
    fixed_predictors = marginal.fixed_predictors(point)
    total_weight = marginal.data.weights.sum()

    def joint_at(effects: Any) -> Joint:
        return joint_density(marginal, point, effects, fixed_predictors)

    def backtrack(search: _Search) -> _Search:
        step = search.step / _BACKTRACKING
        return search._replace(step=step, is_running=xp.abs(step).max() >= _TOLERANCE)

    def advance(search: _Search) -> _Search:
        current = search.modes.joint
        trial = joint_at(current.effects + search.step)
        rounding = _RELATIVE_ROUNDING * (xp.abs(current.log_density) + total_weight)
        return branch(
            trial.log_density >= current.log_density - rounding,
            lambda: _plan_step(marginal, trial, search.steps_taken + 1),
            lambda: backtrack(search),
        )

    first = _plan_step(marginal, joint_at(guess), np.int32(0))
    return while_loop(lambda search: search.is_running, advance, first, host=xp is np).modes


def _plan_step(marginal: Marginal, joint: Joint, steps_taken: Any) -> _Search:
    """Work out the Newton step from some effects, and whether it is still worth taking."""
    xp = marginal.xp

    def factor_stand_in() -> Any:
        """Factor a positive definite matrix, whose step leads uphill where H is indefinite."""
        curvature = {
            (first, second): xp.abs(values) if first == second else xp.zeros_like(values)
            for (first, second), values in joint.rows.curvature.items()
        }
        return factor_curvature(marginal, joint.point, curvature)

    exact = factor_curvature(marginal, joint.point, joint.rows.curvature)
    is_definite = xp.isfinite(exact.log_determinant)
    factor = branch(is_definite, lambda: exact, factor_stand_in)
    # Only a bad guess can have no density. The search then starts again from zero.
    has_density = joint.log_density > -np.inf
    step = xp.where(has_density, marginal.solver.solve(factor, effects_gradient(marginal, joint)), -joint.effects)

    longest_by_grouping = xp.stack([xp.abs(part).max() for part in marginal.by_grouping(step)])
    longest = longest_by_grouping.max()
    longest_in_units = (longest_by_grouping * xp.abs(joint.point[sum(marginal.sizes) :])).max()
    damping = xp.where(has_density, xp.maximum(1.0, longest_in_units / _LONGEST_STEP), 1.0)
    return _Search(
        Modes(joint, factor, found=has_density & is_definite & (longest < _TOLERANCE)),
        step / damping,
        steps_taken,
        is_running=(longest >= _TOLERANCE) & (steps_taken < _MOST_STEPS),
    )
