"""Spectral projected gradient ascent within weighted L1 balls.

Write x = x⁺ - x⁻ with both parts non-negative. A ball is then a simplex in the parts, and the projection of a point
subtracts one threshold from the part that is positive. So the solver carries x alone, and its zeros are exact.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.solvers.ascent import first_fraction, gains_enough, shrinkage

_HISTORY = 8  # a step must beat only the worst of this many recent values


class Balls(NamedTuple):
    """Σ weights[k] × |x| ≤ radii[k] for each k. A coordinate has a positive weight in at most one ball."""

    weights: Any  # (balls, parameters)
    radii: Any
    free: Any  # coordinates where this is false stay at zero

    def project(self, point: Array) -> Array:
        """Michelot's method: raise each threshold until no coordinate still in use falls below it."""
        size = jnp.where(self.free, jnp.abs(point), 0.0)

        def tighten(carry: tuple[Array, Array, Any]) -> tuple[Array, Array, Any]:
            thresholds, count, _ = carry
            used = jnp.where(size > thresholds[:, None] * self.weights, self.weights, 0.0)
            excess, squares, remaining = jnp.stack([used * size, used * used, jnp.sign(used)]).sum(axis=-1)
            raised = jnp.where(remaining > 0, (excess - self.radii) / squares, 0.0)
            return jnp.maximum(thresholds, raised), remaining, jnp.any(remaining != count)

        zeros = jnp.zeros(len(self.radii))
        thresholds, _, _ = lax.while_loop(lambda carry: carry[2], tighten, (zeros, zeros - 1, np.True_))
        shrunk = jnp.maximum(size - jnp.sum(thresholds[:, None] * self.weights, axis=0), 0.0)
        return jnp.where(
            jnp.any((self.weights > 0) & (self.radii[:, None] == 0), axis=0), 0.0, jnp.sign(point) * shrunk
        )


class Ascent(NamedTuple):
    point: Any
    value: Any
    residual: Any  # a bound on the squared length of a unit projected step, in the metric; zero at a stationary point


class _State(NamedTuple):
    ascent: Ascent
    gradient: Any
    target: Any  # the projected step's end
    slope: Any
    fraction: Any
    history: Any


def ascend(
    objective: Callable[[Array], tuple[Array, Array, Array]], start: Array, balls: Balls, tolerance: Any, most: Any
) -> Ascent:
    """`objective` gives a value, its gradient, and a diagonal metric that is constant within each ball."""

    def advance(carry: tuple[_State, Any, Any]) -> tuple[_State, Any, Any]:
        state, evaluations, _ = carry
        point = state.ascent.point
        trial = jnp.where(state.fraction == 1, state.target, point + state.fraction * (state.target - point))
        value, gradient, metric = objective(trial)
        expected = state.fraction * state.slope
        accepted = jnp.isfinite(value) & gains_enough(
            value - state.history.min(), expected, 1e-13 * (1 + jnp.abs(value))
        )

        # Barzilai and Borwein's two step lengths; the shorter is taken when they disagree much.
        moved, change = trial - point, state.gradient - gradient
        moved_square, bend, change_square = jnp.stack(
            [moved * moved * metric, moved * change, change * change / metric]
        ).sum(axis=-1)
        long, short = moved_square / bend, bend / change_square
        length = jnp.where(bend > 0, jnp.clip(jnp.where(short < 0.3 * long, short, long), 1e-8, 1e8), 1.0)
        target = balls.project(trial + length * gradient / metric)
        square, slope = jnp.stack([(target - trial) ** 2 * metric, (target - trial) * gradient]).sum(axis=-1)
        history = jnp.where(evaluations == 0, value, jnp.append(state.history[1:], value))
        onward = _State(
            Ascent(trial, value, square / jnp.minimum(length, 1) ** 2),
            gradient,
            target,
            slope,
            first_fraction(square),
            history,
        )
        shorter = state._replace(fraction=state.fraction * shrinkage(value - state.ascent.value, expected))
        state = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), onward, shorter)
        going = (state.ascent.residual > tolerance) & jnp.isfinite(state.ascent.value) & (state.fraction > 1e-14)
        return state, evaluations + 1, going & (evaluations < most)

    point, worst = balls.project(start), np.float64(-np.inf)
    first = _State(
        Ascent(point, worst, -worst),
        jnp.zeros_like(point),
        point,
        np.float64(0),
        np.float64(1),
        np.full(_HISTORY, worst),
    )
    state, _, _ = lax.while_loop(lambda carry: carry[2], advance, (first, np.int32(0), most > 0))
    # The projected end has the exact zeros, which a shortened step may lack.
    return state.ascent._replace(point=jnp.where(state.ascent.residual < 1e-6, state.target, state.ascent.point))
