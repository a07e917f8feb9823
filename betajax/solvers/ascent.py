"""The loop that takes one start to a maximum. The direction is a separate part: Newton's, or a run of L-BFGS."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from betajax.core.likelihood import Evaluation
from betajax.runtime.backend import choose, dot, namespace, on_host, per_model, while_loop
from betajax.solvers.base import (
    Estimate,
    NewtonStep,
    Objective,
    Policy,
    Status,
    is_stationary,
    newton_step,
    resolution,
    rounding_error,
)

MAX_EVALUATIONS = 400
_SUFFICIENT_GAIN = 1e-4
# A long step that gains this little, after this many evaluations, is on an asymptote.
_ASYMPTOTE_GAIN = 1e-9
_ASYMPTOTE_EVALUATIONS = 40
_SHORTEST_FRACTION = 1e-12
_LONGEST_STEP = 1.0  # in units of the curvature; longer steps can leap from one basin to another
_NEWTON_ZONE = 0.3  # a larger decrement is too far from the maximum for the observed curvature to help
_CODES = {status: np.int32(status) for status in Status}

# (point, value, Newton step, rounding error) to (step, the objective's slope along it)
Direction = Callable[[Any, Any, NewtonStep, Any], tuple[Any, Any]]
# (point, Newton step) to whether they lead to a maximum that is already known
BasinTest = Callable[[Any, Any], Any]


def first_fraction(decrement: Any) -> Any:
    """How much of a Newton step to try first."""
    xp = namespace(decrement)
    return xp.minimum(1.0, _LONGEST_STEP / xp.sqrt(decrement))


def newton_direction(point: Any, value: Any, newton: NewtonStep, noise: Any) -> tuple[Any, Any]:
    """The Newton step, shortened if it is long, and the objective's slope along it."""
    fraction = first_fraction(newton.decrement)
    return per_model(fraction) * newton.step, fraction * newton.decrement


def gains_enough(gain: Any, expected: Any, noise: Any) -> Any:
    """Armijo's condition, with room for rounding error."""
    return gain >= _SUFFICIENT_GAIN * expected - noise


def _is_finite(value: Any) -> Any:
    return abs(value) < np.inf


def _within(value: Any, low: float, high: float) -> Any:
    return choose(value < low, low, choose(value > high, high, value))


def shrinkage(gain: Any, expected: Any) -> Any:
    """The fraction of a rejected step to try next: the peak of a parabola, within safe limits."""
    peak = 0.5 * expected / (expected - gain)
    return choose(_is_finite(peak), _within(peak, 0.1, 0.5), 0.5)


class Ascent(NamedTuple):
    """The best point so far, and the step to try from it."""

    estimate: Estimate
    step: Any
    slope: Any  # of the objective along the step
    fraction: Any  # of the step
    noise: Any  # the objective's rounding error
    observed: Any  # the next evaluation's blend: 1 is the observed curvature, and 0 the positive definite stand-in
    fallback: Any  # the stand-in's share when the observed curvature is indefinite; it shrinks while that works
    indefinite: Any  # the observed curvature at this point has been tried, and failed

    @classmethod
    def begin(cls, start: Any, anchor: Any, policy: Policy, factor: Any) -> "Ascent":
        """The first step leads from `anchor` to `start`, so a start that is out of range retreats towards it.

        `factor` has the form of the curvature's, and stands in for it until a point is accepted.
        """
        zero = np.zeros(start.shape[:-1])[()]
        status = choose(_is_finite(start).all(axis=-1), _CODES[Status.RUNNING], _CODES[Status.BAD_START])
        return cls(
            Estimate(anchor, zero - np.inf, factor, status, evaluations=zero.astype(np.int32)),
            step=start - anchor,
            slope=zero,
            fraction=zero + 1,
            noise=zero,
            observed=zero + policy.near,
            fallback=zero + 1,
            indefinite=zero > 0,
        )

    def trial(self) -> Any:
        return self.estimate.point + per_model(self.fraction) * self.step

    def is_running(self) -> Any:
        """This reads an integer only: a floating-point test in a loop's condition can hang under vmap."""
        return self.estimate.status == _CODES[Status.RUNNING]


def advance(
    policy: Policy, direction: Direction, state: Ascent, trial: Any, found: Evaluation, in_known_basin: BasinTest | None
) -> Ascent:
    """Accept or reject the trial point, given its evaluation, and choose the next one.

    Steps are Fisher scoring's far from a maximum and Newton's near one. Where the observed curvature is indefinite,
    the point is evaluated again with a blend of the two. The ascent stops early in the basin of a known maximum.
    """
    best = state.estimate
    gain = found.value - best.value
    expected = state.fraction * state.slope
    newton = newton_step(found.curvature, found.gradient)
    definite = _is_finite(newton.decrement)
    # A point where even the stand-in curvature fails offers no way on, so it is treated as a step too far.
    accepted = _is_finite(found.value) & gains_enough(gain, expected, state.noise) & (definite | (state.observed > 0))
    moving = accepted & definite

    resolved = resolution(trial, found.curvature)
    noise = rounding_error(found.value, resolved)
    step, slope = direction(trial, found.value, newton, noise)
    fraction = choose(accepted, 1.0, state.fraction * shrinkage(gain, expected))

    stationary = moving & is_stationary(trial, newton, resolved, policy.tolerance)
    stuck = (fraction < _SHORTEST_FRACTION) | (state.indefinite & ~accepted)
    levels_off = moving & (newton.decrement < _ASYMPTOTE_GAIN) & (best.evaluations > _ASYMPTOTE_EVALUATIONS)
    long_step = dot(newton.step, newton.step) > 1e-5 * (1 + dot(trial, trial))
    merged = False if in_known_basin is None else moving & in_known_basin(trial, newton.step)
    status: Any = _CODES[Status.RUNNING]
    for condition, ending in (  # the last one that holds wins
        (best.evaluations + 1 >= MAX_EVALUATIONS, Status.OUT_OF_STEPS),
        (stuck, Status.STALLED),
        (stuck & (best.value == -np.inf), Status.BAD_START),
        (stationary & state.indefinite, Status.NOT_A_MAXIMUM),
        (levels_off & long_step, Status.ASYMPTOTE),
        (stationary & (state.observed == 1), Status.CONVERGED),
        (merged, Status.MERGED),
    ):
        status = choose(condition, _CODES[ending], status)

    # The last Newton step is too short to need checking, and squares the remaining error.
    reached = choose(status == _CODES[Status.CONVERGED], trial + newton.step, trial)
    estimate = Estimate(
        point=choose(accepted, reached, best.point),
        value=choose(accepted, found.value, best.value),
        factor=choose(moving, newton.factor, best.factor),
        status=status,
        evaluations=best.evaluations + 1,
    )
    adjusted_fallback = _within(choose(definite, 0.25, 16.0) * state.fallback, 1e-9, 1.0)
    fallback = choose(state.indefinite, adjusted_fallback, state.fallback)
    # A step that had to be shortened shows that the stand-in is no safer.
    trust_observed = choose((newton.decrement < _NEWTON_ZONE) | (state.fraction < 1), 1.0, 0.0)
    return Ascent(
        estimate,
        step=choose(accepted, choose(definite, step, 0.0), state.step),
        slope=choose(accepted, choose(definite, slope, 0.0), state.slope),
        fraction=fraction,
        noise=choose(accepted, noise, state.noise),
        observed=choose(accepted, choose(definite, trust_observed, 1 - fallback), state.observed),
        fallback=fallback,
        indefinite=accepted & ~definite,
    )


def iterate(
    objective: Objective, direction: Direction, policy: Policy, in_known_basin: BasinTest | None, state: Ascent
) -> Ascent:
    """One iteration makes one evaluation, so a fused program holds one copy of the row kernel."""
    trial = state.trial()
    return advance(policy, direction, state, trial, objective.evaluate(trial, state.observed), in_known_basin)


def ascend(
    objective: Objective, direction: Direction, state: Ascent, policy: Policy, in_known_basin: BasinTest | None = None
) -> Estimate:
    """Iterate until the ascent ends, and return where it did."""
    iteration = functools.partial(iterate, objective, direction, policy, in_known_basin)
    return while_loop(Ascent.is_running, iteration, state, host=on_host(state.step)).estimate
