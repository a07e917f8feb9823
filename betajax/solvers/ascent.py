"""The loop that takes one start to a maximum. The direction is a separate part: Newton's, or a run of L-BFGS."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.core.likelihood import Evaluation
from betajax.solvers.base import (
    NewtonStep,
    Objective,
    Outcome,
    Policy,
    Status,
    enters_known_basin,
    is_stationary,
    newton_step,
    resolution,
    rounding_error,
)

MAX_EVALUATIONS = 400
_SUFFICIENT_GAIN = 1e-4
_FLAT, _SLOW = 1e-9, 40  # a long step that gains this little, after this many evaluations, is on an asymptote
_SHORTEST_FRACTION = 1e-12
_LONGEST_STEP = 1.0  # in units of the curvature; longer steps were seen to leap from one basin to another
_NEWTON_ZONE = 0.3  # a larger decrement is too far from the maximum for the exact curvature to help

# (point, value, Newton step, rounding error) to (step, the objective's slope along it)
Direction = Callable[[Array, Array, NewtonStep, Array], tuple[Array, Array]]


def first_fraction(decrement: Array) -> Array:
    """How much of a Newton step to try first."""
    return jnp.minimum(1.0, _LONGEST_STEP * lax.rsqrt(decrement))


def newton_direction(point: Array, value: Array, newton: NewtonStep, noise: Array) -> tuple[Array, Array]:
    fraction = first_fraction(newton.decrement)
    return fraction * newton.step, fraction * newton.decrement


def gains_enough(gain: Array, expected: Array, noise: Array) -> Array:
    return gain >= _SUFFICIENT_GAIN * expected - noise


def shrinkage(gain: Array, expected: Array) -> Array:
    """The fraction of a rejected step to try next: the peak of a parabola, within safe limits."""
    peak = 0.5 * expected / (expected - gain)
    return jnp.where(jnp.isfinite(peak), jnp.clip(peak, 0.1, 0.5), 0.5)


class Climb(NamedTuple):
    outcome: Outcome
    step: Any
    slope: Any
    fraction: Any
    noise: Any
    exactness: Any  # of the next evaluation's curvature: 1 is exact, and 0 is the positive definite stand-in
    fallback: Any  # the stand-in's share when the exact curvature is indefinite; it shrinks while that works
    indefinite: Any  # the exact curvature at this point has been tried, and failed

    @classmethod
    def begin(cls, start: Any, anchor: Any, policy: Policy) -> "Climb":
        """The first step leads from `anchor` to `start`, so a start that is out of range retreats towards it."""
        xp = start.__array_namespace__()
        status = xp.where(xp.isfinite(start).all(), np.int32(Status.RUNNING), np.int32(Status.BAD_START))
        fields: Any = (anchor, np.float64(-np.inf), np.eye(len(start)), status, np.int32(0))
        zero, one = np.float64(0), np.float64(1)
        return cls(Outcome(*fields), start - anchor, zero, one, zero, one * policy.near, one, np.False_)

    @property
    def trial(self) -> Array:
        return self.outcome.point + self.fraction * self.step

    @property
    def running(self) -> Array:
        """Reads an integer only: a floating-point test in a loop's condition can hang under vmap."""
        return self.outcome.status == Status.RUNNING


def advance(policy: Policy, direction: Direction, state: Climb, found: Evaluation, known: Outcome | None) -> Climb:
    """Accept or reject the trial point, given its evaluation, and choose the next one.

    Steps are Fisher scoring's far from a maximum and Newton's near one. Where the exact curvature is indefinite,
    the point is evaluated again with a blend of the two. The climb stops early in the basin of a `known` maximum.
    """
    point, value, factor, _, evaluations = state.outcome
    trial, exact = state.trial, state.exactness == 1
    gain, expected = found.value - value, state.fraction * state.slope
    accepted = jnp.isfinite(found.value) & gains_enough(gain, expected, state.noise)

    newton = newton_step(found.curvature, found.gradient)
    resolved = resolution(trial, found.curvature)
    noise = rounding_error(found.value, resolved)
    definite = jnp.isfinite(newton.decrement)
    # A point where even the stand-in curvature fails offers no way on, so it is treated as a step too far.
    accepted &= definite | (state.exactness > 0)
    moving = accepted & definite
    stationary = moving & is_stationary(trial, newton, resolved, policy.tolerance)
    merged = False if known is None else moving & enters_known_basin(known, trial, newton.step, policy.deciding)
    step, slope = direction(trial, found.value, newton, noise)

    fraction = jnp.where(accepted, 1.0, state.fraction * shrinkage(gain, expected))
    stuck = (fraction < _SHORTEST_FRACTION) | (state.indefinite & ~accepted)
    far = newton.step @ newton.step > 1e-5 * (1 + trial @ trial)
    status: Any = np.int32(Status.RUNNING)
    for condition, verdict in (  # the last one that holds wins
        (evaluations + 1 >= MAX_EVALUATIONS, Status.OUT_OF_STEPS),
        (stuck, Status.STALLED),
        (stuck & (value == -np.inf), Status.BAD_START),
        (stationary & state.indefinite, Status.NOT_A_MAXIMUM),
        (moving & (newton.decrement < _FLAT) & (evaluations > _SLOW) & far, Status.ASYMPTOTE),
        (stationary & exact, Status.CONVERGED),
        (merged, Status.MERGED),
    ):
        status = jnp.where(condition, np.int32(verdict), status)

    fallback = jnp.where(
        state.indefinite, jnp.clip(jnp.where(definite, 0.25, 16.0) * state.fallback, 1e-9, 1), state.fallback
    )
    # A step that had to be shortened shows that the stand-in is no safer.
    trust_exact = (newton.decrement < _NEWTON_ZONE) | (state.fraction < 1)
    outcome = Outcome(
        # The last Newton step is too short to need checking, and squares the remaining error.
        jnp.where(accepted, trial + jnp.where(status == Status.CONVERGED, newton.step, 0.0), point),
        jnp.where(accepted, found.value, value),
        jnp.where(moving, newton.factor, factor),
        status,
        evaluations + 1,
    )
    return Climb(
        outcome,
        jnp.where(accepted, jnp.where(definite, step, 0.0), state.step),
        jnp.where(accepted, jnp.where(definite, slope, 0.0), state.slope),
        fraction,
        jnp.where(accepted, noise, state.noise),
        jnp.where(accepted, jnp.where(definite, trust_exact, 1 - fallback), state.exactness),
        fallback,
        accepted & ~definite,
    )


def climb(objective: Objective, direction: Direction, state: Climb, policy: Policy, known: Outcome | None) -> Outcome:
    """Each pass makes one evaluation, so the kernel is compiled once."""

    def body(state: Climb) -> Climb:
        return advance(policy, direction, state, objective.evaluate(state.trial, state.exactness), known)

    return lax.while_loop(lambda state: state.running, body, state).outcome
