"""The regularised incomplete beta function, accurate at large shapes and differentiable in them."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.core.special import LOG_2PI, fast_log, gamma_remainders, log_ratio
from betajax.runtime.compilation import in_one_pass

_MOST_TERMS = 100_000


def _numerators(a: Array, b: Array, x: Array, m: Any) -> tuple[Array, Array]:
    """The continued fraction's partial numerators 2m + 1 and 2m + 2."""
    middle = a + 2 * m + 1
    return -(a + m) * (a + b + m) * x / ((a + 2 * m) * middle), (m + 1) * (b - m - 1) * x / (middle * (middle + 1))


def _depth(a: Array, b: Array, x: Array) -> Array:
    """How many pairs of terms the slowest element needs, by Lentz's method."""
    b = jnp.floor(b) + 0.5  # at a whole b the fraction ends early, but its derivative does not

    def advance(carry: tuple[Array, Array, Array, Any]) -> tuple[Array, Array, Array, Any]:
        m, upper, lower, _ = carry
        for numerator in _numerators(a, b, x, m.astype(x.dtype)):
            upper, lower = 1 + numerator / upper, 1 / (1 + numerator * lower)
        unsettled = jnp.abs(upper * lower - 1) > 8 * np.finfo(x.dtype).eps
        return m + 1, upper, lower, jnp.any(unsettled) & (m < _MOST_TERMS)

    first = (jnp.int32(0), jnp.ones_like(x), jnp.zeros_like(x), np.True_)
    return lax.while_loop(lambda carry: carry[3], advance, first)[0] * 5 // 4 + 4


def expanded(function: Callable[..., Array], count: int, like: Array) -> tuple[Array, ...]:
    """A function of `count` scalar steps, at zero: its value, its first derivatives, then its second ones."""
    origin = [jnp.zeros((), like.dtype)] * count

    def along(inner: Any, axis: int) -> Any:
        def moved(*at: Array) -> Any:
            return jax.jvp(lambda step: inner(*at[:axis], step, *at[axis + 1 :]), (at[axis],), (1 + origin[0],))

        return moved

    pairs = itertools.combinations_with_replacement(range(count), 2)
    found = {(k, j): along(along(function, k), j)(*origin) for k, j in pairs}
    return found[0, 0][0][0], *(found[k, k][0][1] for k in range(count)), *(one[1][1] for one in found.values())


def _taylor(jet: Sequence[Array], da: Any, db: Any) -> Array:
    return jet[0] + da * (jet[1] + 0.5 * da * jet[3] + db * jet[4]) + db * (jet[2] + 0.5 * db * jet[5])


def _fraction(a: Array, b: Array, x: Array) -> tuple[Array, ...]:
    """The continued fraction and its derivatives in the shapes, from its far end inwards."""
    depth = _depth(*lax.stop_gradient((a, b, x)))

    def unwind(step: Array, jet: tuple[Array, ...]) -> tuple[Array, ...]:
        def outer(da: Array, db: Array) -> Array:
            odd, even = _numerators(a + da, b + db, x, (depth - 1 - step).astype(x.dtype))
            tail = _taylor(jet, da, db)
            return 1 + odd * tail / (tail + even)

        return in_one_pass(expanded(outer, 2, x))

    return lax.fori_loop(np.int32(0), depth, unwind, (jnp.ones_like(x), *[jnp.zeros_like(x)] * 5))


def _log_front(a: Array, b: Array, x: Array, complement: Array) -> tuple[Array, ...]:
    """ln(xᵃ (1 - x)ᵇ / B(a, b)) and its derivatives in the shapes, in forms that do not cancel."""
    phi = a + b
    log_a, log_b, log_phi = map(fast_log, (a, b, phi))
    at_a, at_b, at_phi = map(gamma_remainders, (a, b, phi), (log_a, log_b, log_phi))
    residual = jnp.where(x < 0.5, x - a / phi, b / phi - complement)
    up = log_ratio(residual, a / phi, fast_log(x) - log_a + log_phi)
    down = log_ratio(-residual, b / phi, fast_log(complement) - log_b + log_phi)
    stirling = 0.5 * (log_a + log_b - log_phi - LOG_2PI) + at_phi.log_gamma - at_a.log_gamma - at_b.log_gamma
    shared, cross = at_phi.digamma / phi, (phi + at_phi.trigamma) / phi**2
    slopes = (up + at_a.digamma / a - shared, down + at_b.digamma / b - shared)
    bends = (cross - (a + at_a.trigamma) / a**2, cross, cross - (b + at_b.trigamma) / b**2)
    return in_one_pass((a * up + b * down + stirling, *slopes, *bends))


def log_incomplete_beta_near(a: Any, b: Any, x: Any) -> Callable[[Any, Any, Any], Array]:
    """ln I(a + da, b + db, x + dx) for 0 < x < 1, as its Taylor polynomial of the second order in (da, db, dx)."""
    a, b, x = jnp.broadcast_arrays(*(jnp.asarray(one, jnp.result_type(a, b, x, float)) for one in (a, b, x)))
    front, beyond = _log_front(a, b, x, 1 - x), x * (a + b + 2) > a + 1  # then the other tail converges faster
    fraction = _fraction(jnp.where(beyond, b, a), jnp.where(beyond, a, b), jnp.where(beyond, 1 - x, x))

    def in_shapes(da: Array, db: Array) -> Array:
        near, far = jnp.where(beyond, db, da), jnp.where(beyond, da, db)
        tail = _taylor(front, da, db) - jnp.log((jnp.where(beyond, b, a) + near) * _taylor(fraction, near, far))
        return jnp.where(beyond, jnp.log(-jnp.expm1(jnp.where(beyond, tail, -1.0))), tail)

    jet = in_one_pass(expanded(in_shapes, 2, x))
    hazard = jnp.exp(front[0] - jet[0]) / (x * (1 - x))
    growth = (front[1] - jet[1], front[2] - jet[2], 0.5 * ((a - 1) / x - (b - 1) / (1 - x) - hazard))
    return lambda da, db, dx: (
        _taylor(jet, da, db) + dx * hazard * (1 + da * growth[0] + db * growth[1] + dx * growth[2])
    )


@jax.custom_jvp
def log_incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    """ln I_x(a, b) for 0 < x < 1. It works under `grad` and `hessian` in all three arguments."""
    return log_incomplete_beta_near(a, b, x)(0.0, 0.0, 0.0)


@log_incomplete_beta.defjvp
def _with_partials(primals: Any, tangents: Any) -> Any:
    return jax.jvp(log_incomplete_beta_near(*primals), tuple(map(jnp.zeros_like, tangents)), tangents)
