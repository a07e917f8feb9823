"""The regularised incomplete beta function, accurate at large shapes and differentiable in them.

A jet is a function's value, its first derivatives, and then its second derivatives for the pairs (k, j) with k ≤ j.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.core.special import LOG_2PI, fast_log, gamma_remainders, log_ratio
from betajax.runtime.compilation import in_one_pass

_MOST_TERMS = 100_000


class _ShapeJet(NamedTuple):
    """A jet in the two shapes a and b."""

    value: Array
    da: Array
    db: Array
    da_da: Array
    da_db: Array
    db_db: Array

    @classmethod
    def in_one_pass(cls, entries: Sequence[Array]) -> "_ShapeJet":
        return cls(*in_one_pass(tuple(entries)))

    def after(self, da: Any, db: Any) -> Array:
        """Return the Taylor polynomial's value after these steps in the shapes."""
        along_a = da * (self.da + 0.5 * da * self.da_da + db * self.da_db)
        along_b = db * (self.db + 0.5 * db * self.db_db)
        return self.value + along_a + along_b


def jet_at_zero(function: Callable[..., Array], count: int, like: Array) -> tuple[Array, ...]:
    """Return the jet at zero of a function of `count` scalar steps, which have the type of `like`."""
    origin = [jnp.zeros((), like.dtype) for _ in range(count)]
    unit_step = jnp.ones((), like.dtype)

    def with_derivative(inner: Callable[..., Any], axis: int) -> Callable[..., Any]:
        def value_and_derivative(*at: Array) -> Any:
            return jax.jvp(lambda step: inner(*at[:axis], step, *at[axis + 1 :]), (at[axis],), (unit_step,))

        return value_and_derivative

    first = {}
    second = []
    for k, j in itertools.combinations_with_replacement(range(count), 2):
        (value, first[k]), (_, along_both) = with_derivative(with_derivative(function, k), j)(*origin)
        second.append(along_both)
    return value, *first.values(), *second


def _numerators(a: Array, b: Array, x: Array, m: Any) -> tuple[Array, Array]:
    """Return the continued fraction's partial numerators 2m + 1 and 2m + 2."""
    middle = a + 2 * m + 1
    odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * middle)
    even = (m + 1) * (b - m - 1) * x / (middle * (middle + 1))
    return odd, even


class _Lentz(NamedTuple):
    """The state of Lentz's method, which evaluates a continued fraction from its near end."""

    pairs: Array
    numerator_ratio: Array
    denominator_ratio: Array
    is_running: Any


def _depth(a: Array, b: Array, x: Array) -> Array:
    """Return how many pairs of terms the slowest element needs, with a margin for the derivatives."""
    b = jnp.floor(b) + 0.5  # At a whole b the fraction ends early, but its derivative does not.

    def advance(state: _Lentz) -> _Lentz:
        pairs, numerator_ratio, denominator_ratio, _ = state
        for numerator in _numerators(a, b, x, pairs.astype(x.dtype)):
            numerator_ratio = 1 + numerator / numerator_ratio
            denominator_ratio = 1 / (1 + numerator * denominator_ratio)
        is_changing = jnp.abs(numerator_ratio * denominator_ratio - 1) > 8 * np.finfo(x.dtype).eps
        return _Lentz(pairs + 1, numerator_ratio, denominator_ratio, jnp.any(is_changing) & (pairs < _MOST_TERMS))

    start = _Lentz(jnp.int32(0), jnp.ones_like(x), jnp.zeros_like(x), np.True_)
    return lax.while_loop(lambda state: state.is_running, advance, start).pairs * 5 // 4 + 4


def _fraction(a: Array, b: Array, x: Array) -> _ShapeJet:
    """Evaluate the continued fraction and its derivatives in the shapes, from its far end inwards."""
    depth = _depth(*lax.stop_gradient((a, b, x)))

    def add_pair(step: Array, inner: _ShapeJet) -> _ShapeJet:
        def outer(da: Array, db: Array) -> Array:
            odd, even = _numerators(a + da, b + db, x, (depth - 1 - step).astype(x.dtype))
            tail = inner.after(da, db)
            return 1 + odd * tail / (tail + even)

        return _ShapeJet.in_one_pass(jet_at_zero(outer, 2, x))

    zeros = jnp.zeros_like(x)
    return lax.fori_loop(np.int32(0), depth, add_pair, _ShapeJet(jnp.ones_like(x), zeros, zeros, zeros, zeros, zeros))


def _log_prefactor(a: Array, b: Array, x: Array) -> _ShapeJet:
    """Return ln(xᵃ (1 - x)ᵇ / B(a, b)) and its derivatives in the shapes, in forms that do not cancel."""
    phi = a + b
    log_a, log_b, log_phi = map(fast_log, (a, b, phi))
    at_a, at_b, at_phi = map(gamma_remainders, (a, b, phi), (log_a, log_b, log_phi))
    residual = jnp.where(x < 0.5, x - a / phi, b / phi - (1 - x))
    log_ratio_a = log_ratio(residual, a / phi, fast_log(x) - log_a + log_phi)
    log_ratio_b = log_ratio(-residual, b / phi, fast_log(1 - x) - log_b + log_phi)
    normaliser = 0.5 * (log_a + log_b - log_phi - LOG_2PI) + at_phi.log_gamma - at_a.log_gamma - at_b.log_gamma
    trigamma_phi = (phi + at_phi.trigamma) / phi**2
    jet = _ShapeJet(
        value=a * log_ratio_a + b * log_ratio_b + normaliser,
        da=log_ratio_a + at_a.digamma / a - at_phi.digamma / phi,
        db=log_ratio_b + at_b.digamma / b - at_phi.digamma / phi,
        da_da=trigamma_phi - (a + at_a.trigamma) / a**2,
        da_db=trigamma_phi,
        db_db=trigamma_phi - (b + at_b.trigamma) / b**2,
    )
    return _ShapeJet.in_one_pass(jet)


def log_incomplete_beta_near(a: Any, b: Any, x: Any) -> Callable[[Any, Any, Any], Array]:
    """Return ln I(a + da, b + db, x + dx) for 0 < x < 1, as a Taylor polynomial of the second order in (da, db, dx)."""
    dtype = jnp.result_type(a, b, x, float)
    a, b, x = jnp.broadcast_arrays(*(jnp.asarray(argument, dtype) for argument in (a, b, x)))
    prefactor = _log_prefactor(a, b, x)
    from_above = x * (a + b + 2) > a + 1  # Here the fraction for the upper tail converges faster.

    def mirrored(of_a: Array, of_b: Array) -> tuple[Array, Array]:
        return jnp.where(from_above, of_b, of_a), jnp.where(from_above, of_a, of_b)

    near_shape, far_shape = mirrored(a, b)
    fraction = _fraction(near_shape, far_shape, jnp.where(from_above, 1 - x, x))

    def after_steps_in_shapes(da: Array, db: Array) -> Array:
        near_step, far_step = mirrored(da, db)
        log_tail = prefactor.after(da, db) - jnp.log((near_shape + near_step) * fraction.after(near_step, far_step))
        return jnp.where(from_above, jnp.log(-jnp.expm1(jnp.where(from_above, log_tail, -1.0))), log_tail)

    jet = _ShapeJet.in_one_pass(jet_at_zero(after_steps_in_shapes, 2, x))

    # The derivative in x is the density over the CDF. The derivatives of its logarithm give the remaining terms.
    slope = jnp.exp(prefactor.value - jet.value) / (x * (1 - x))
    dlog_slope_a = prefactor.da - jet.da
    dlog_slope_b = prefactor.db - jet.db
    dlog_slope_x = (a - 1) / x - (b - 1) / (1 - x) - slope

    def after_steps(da: Any, db: Any, dx: Any) -> Array:
        return jet.after(da, db) + dx * slope * (1 + da * dlog_slope_a + db * dlog_slope_b + dx * (0.5 * dlog_slope_x))

    return after_steps


@jax.custom_jvp
def log_incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    """Return ln I_x(a, b) for 0 < x < 1. It works under `grad` and `hessian` in all three arguments."""
    return log_incomplete_beta_near(a, b, x)(0.0, 0.0, 0.0)


@log_incomplete_beta.defjvp
def _with_partials(primals: Any, tangents: Any) -> Any:
    return jax.jvp(log_incomplete_beta_near(*primals), tuple(map(jnp.zeros_like, tangents)), tangents)
