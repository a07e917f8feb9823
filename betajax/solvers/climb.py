"""The loop that takes one start to a maximum. The direction is a separate part: Newton's, or a run of L-BFGS."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.solvers.base import (
    NewtonStep,
    Objective,
    Outcome,
    Status,
    enters_known_basin,
    is_stationary,
    newton_step,
    resolution,
    rounding_error,
)

MAX_EVALUATIONS = 400
_SUFFICIENT_GAIN = 1e-4
_SHORTEST_FRACTION = 1e-12
_LONGEST_STEP = 2.0  # in units of the curvature
_NEWTON_ZONE = 0.3  # a larger decrement is too far from the maximum for the exact curvature to help

# (objective, point, value, Newton step, rounding error) to (step, the objective's slope along it)
Direction = Callable[[Objective, Array, Array, NewtonStep, Array], tuple[Array, Array]]


def first_fraction(decrement: Array) -> Array:
    """How much of a Newton step to try first."""
    return jnp.minimum(1.0, _LONGEST_STEP * lax.rsqrt(decrement))


def newton_direction(
    objective: Objective, point: Array, value: Array, newton: NewtonStep, noise: Array
) -> tuple[Array, Array]:
    fraction = first_fraction(newton.decrement)
    return fraction * newton.step, fraction * newton.decrement


def gains_enough(gain: Array, expected: Array, noise: Array) -> Array:
    return gain >= _SUFFICIENT_GAIN * expected - noise


def shrinkage(gain: Array, expected: Array) -> Array:
    """The fraction of a rejected step to try next: the peak of a parabola, within safe limits."""
    peak = 0.5 * expected / (expected - gain)
    return jnp.where(jnp.isfinite(peak), jnp.clip(peak, 0.1, 0.5), 0.5)


class _State(NamedTuple):
    outcome: Outcome
    step: Any
    slope: Any
    fraction: Any
    noise: Any
    exact: Any  # which curvature the next evaluation takes
    indefinite: Any  # the exact curvature at this point has been tried, and failed


def climb(
    objective: Objective,
    direction: Direction,
    start: Array,
    anchor: Array,
    near: Any,
    known: Outcome | None = None,
) -> Outcome:
    """Maximise from `start`, retreating towards `anchor` while the objective is not finite.

    Each pass makes one evaluation, so the kernel is compiled once. It takes Fisher-scoring steps far from a
    maximum and wherever the exact curvature is indefinite, and Newton steps otherwise; `near` says which to
    begin with. It stops early on entering the basin of a maximum in `known`.
    """

    def advance(state: _State) -> _State:
        point, value, factor, _, evaluations = state.outcome
        trial = point + state.fraction * state.step
        found = objective.evaluate(trial, state.exact)
        gain, expected = found.value - value, state.fraction * state.slope
        accepted = jnp.isfinite(found.value) & gains_enough(gain, expected, state.noise)

        newton = newton_step(found.curvature, found.gradient)
        resolved = resolution(trial, found.curvature)
        noise = rounding_error(found.value, resolved)
        definite = jnp.isfinite(newton.decrement)
        # A point where even the stand-in curvature fails offers no way on, so it is treated as a step too far.
        accepted &= definite | state.exact
        moving = accepted & definite
        stationary = moving & is_stationary(trial, newton, resolved)
        merged = False if known is None else moving & enters_known_basin(known, trial, newton.step)
        step, slope = direction(objective, trial, found.value, newton, noise)

        fraction = jnp.where(accepted, 1.0, state.fraction * shrinkage(gain, expected))
        stuck = (fraction < _SHORTEST_FRACTION) | (state.indefinite & ~accepted)
        status: Any = np.int32(Status.RUNNING)
        for condition, verdict in (  # the last one that holds wins
            (evaluations + 1 >= MAX_EVALUATIONS, Status.OUT_OF_STEPS),
            (stuck, Status.STALLED),
            (stuck & (value == -np.inf), Status.BAD_START),
            (stationary & state.indefinite, Status.NOT_A_MAXIMUM),
            (stationary & state.exact, Status.CONVERGED),
            (merged, Status.MERGED),
        ):
            status = jnp.where(condition, np.int32(verdict), status)

        outcome = Outcome(
            # The last Newton step is too short to need checking, and squares the remaining error.
            jnp.where(accepted, trial + jnp.where(status == Status.CONVERGED, newton.step, 0.0), point),
            jnp.where(accepted, found.value, value),
            jnp.where(moving, newton.factor, factor),
            status,
            evaluations + 1,
        )
        return _State(
            outcome,
            jnp.where(accepted, jnp.where(definite, step, 0.0), state.step),
            jnp.where(accepted, jnp.where(definite, slope, 0.0), state.slope),
            fraction,
            jnp.where(accepted, noise, state.noise),
            jnp.where(accepted, definite & (newton.decrement < _NEWTON_ZONE), state.exact),
            accepted & ~definite,
        )

    begun = Outcome(anchor, np.float64(-np.inf), np.eye(len(start)), np.int32(Status.RUNNING), np.int32(0))  # type: ignore[arg-type]
    state = _State(begun, start - anchor, np.float64(0), np.float64(1), np.float64(0), near, np.False_)
    # The condition reads an integer only: a floating-point test here can hang under vmap.
    return lax.while_loop(lambda state: state.outcome.status == Status.RUNNING, advance, state).outcome
