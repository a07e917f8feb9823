"""Newton ascent within weighted L1 balls, for few parameters. Correlated ones do not slow it, as they do a gradient.

Each step maximises the quadratic model by an active-set method: a projected gradient step finds the face, a linear
solve crosses it, and a coordinate that reaches zero on the way leaves it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.core.likelihood import Evaluation
from betajax.solvers.ascent import first_fraction, gains_enough, shrinkage
from betajax.solvers.projected import Ascent, Balls

_MOST_EVALUATIONS = 100
_RIDGE = 1e-10
_BLEND_STEP = 1 / 3  # towards the stand-in curvature, each time that a face is not concave


def _cross_face(balls: Balls, point: Array, gradient: Array, curvature: Array, metric: Array) -> tuple[Array, Array]:
    """Towards the best point with these signs and these balls full, as far as is feasible; and if it fell short."""
    penalised, signs = balls.weights.sum(axis=0) > 0, jnp.sign(point)
    face = balls.free & ((point != 0) | ~penalised)
    normals = balls.weights * signs
    room = balls.radii - normals @ point
    lengths = jnp.sqrt(jnp.sum(normals**2 / metric, axis=1))
    full = (room < 1e-11 * balls.radii) & (lengths > 0)
    held = jnp.where(full[:, None], normals / lengths[:, None], 0.0)
    # Stiffening what is held changes no solution, and can make the face concave.
    stiff = jnp.where(face & face[:, None], curvature + held.T @ held, 0.0) + jnp.diag(
        jnp.where(face, _RIDGE * metric, 1)
    )
    factor = lax.linalg.cholesky(stiff, symmetrize_input=False)
    solved = jax.scipy.linalg.cho_solve((factor, True), jnp.vstack([gradient * face, held]).T).T
    step, pushes = solved[0], list(solved[1:])
    for index, normal in enumerate(held):  # take out each full ball's normal, in the curvature's metric
        push = pushes[index] / jnp.where(full[index], normal @ pushes[index], 1.0)
        step, pushes = step - (normal @ step) * push, [one - (normal @ one) * push for one in pushes]

    to_zero = jnp.where(penalised & (step * signs < 0), -point / step, np.inf)
    to_edge = jnp.where(~full & (normals @ step > 0), room / (normals @ step), np.inf)
    fraction = jnp.minimum(jnp.minimum(to_zero.min(), to_edge.min()), 1)
    return jnp.where(to_zero <= fraction, 0.0, point + fraction * step), fraction < 1


def _best_within(balls: Balls, origin: Array, found: Evaluation) -> Array:
    """The quadratic model's maximum. NaN if a face on the way is not concave."""
    _, slope, curvature = found
    members = balls.weights > 0
    diagonal = jnp.abs(curvature.diagonal()) + 1e-300
    metric = jnp.where(members.any(axis=0), jnp.max(members * diagonal, axis=1) @ members, diagonal)
    safe = metric * jnp.max(jnp.abs(curvature) @ lax.rsqrt(metric) * lax.rsqrt(metric))

    def face_of(point: Array) -> Array:
        spent = balls.weights @ jnp.abs(point)
        return jnp.append(jnp.sign(point) * members.any(axis=0), spent > (1 - 1e-11) * balls.radii)

    def advance(carry: tuple[Array, Array, Any, Any]) -> tuple[Array, Array, Any, Any]:
        _, start, count, _ = carry
        point, blocked = _cross_face(balls, start, slope - curvature @ (start - origin), curvature, metric)
        onward = balls.project(point + (slope - curvature @ (point - origin)) / safe)
        going = (blocked | jnp.any(face_of(onward) != face_of(point))) & jnp.isfinite(point).all()
        return point, jnp.where(blocked, point, onward), count + 1, going & (count < 20 + 4 * len(origin))

    return lax.while_loop(lambda carry: carry[3], advance, (origin, origin, np.int32(0), np.True_))[0]


class _State(NamedTuple):
    ascent: Ascent
    target: Any
    slope: Any
    fraction: Any
    exactness: Any


def ascend_by_newton(
    evaluate: Callable[[Array, Any], Evaluation], start: Array, balls: Balls, tolerance: Any, most: Any
) -> Ascent:
    """`evaluate` is as in `Objective`. The residual is the last step's squared length in the curvature."""

    def advance(carry: tuple[_State, Any, Any]) -> tuple[_State, Any, Any]:
        state, evaluations, _ = carry
        point = state.ascent.point
        trial = jnp.where(state.fraction == 1, state.target, point + state.fraction * (state.target - point))
        found = evaluate(trial, state.exactness)
        gain, expected = found.value - state.ascent.value, state.fraction * state.slope
        target = _best_within(balls, trial, found)
        step, concave = target - trial, jnp.isfinite(target).all()
        accepted = jnp.isfinite(found.value) & gains_enough(gain, expected, 1e-11 * (1 + jnp.abs(found.value)))
        accepted &= concave | (state.exactness > 0)

        length = jnp.abs(step @ found.curvature @ step)
        onward = _State(Ascent(trial, found.value, length), target, found.gradient @ step, first_fraction(length), 1.0)
        blended = jnp.maximum(state.exactness - _BLEND_STEP - 1e-9, 0)
        again = _State(Ascent(trial, found.value, np.inf), trial, 0.0, 1.0, blended)
        shorter = state._replace(fraction=state.fraction * shrinkage(gain, expected))
        state = jax.tree.map(lambda a, b, c: jnp.where(accepted, jnp.where(concave, a, b), c), onward, again, shorter)
        going = (state.ascent.residual > tolerance) & jnp.isfinite(state.ascent.value) & (state.fraction > 1e-9)
        return state, evaluations + 1, going & (evaluations < jnp.minimum(most, _MOST_EVALUATIONS))

    point, worst, one = balls.project(start), np.float64(-np.inf), np.float64(1)
    first = _State(Ascent(point, worst, -worst), point, 0 * one, one, one)
    state, _, _ = lax.while_loop(lambda carry: carry[2], advance, (first, np.int32(0), most > 0))
    return state.ascent._replace(point=jnp.where(state.ascent.residual < 1e-6, state.target, state.ascent.point))
