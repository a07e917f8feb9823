"""The fused log-gamma, digamma and trigamma kernel, and the logarithms and reciprocals that it needs.

Every function takes NumPy or JAX arrays. For JAX, they use only additions, multiplications and operations on bits.
XLA compiles a separate loop for each division or logarithm whose result is shared, and those loops would be most of
the time to a first answer. The inner `jit`s let a function that a row uses several times be traced only once.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.runtime.backend import namespace, on_host

LOG_2PI = math.log(2 * math.pi)

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
_LOG_GAMMA_SERIES = [number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1)]
_DIGAMMA_SERIES = [number / (2 * k) for k, number in enumerate(_BERNOULLI, 1)]
_ATANH_SERIES = [2 / (2 * k + 1) for k in range(10)]
_LOG1P_SERIES = [(-1) ** k / (k + 1) for k in range(9)]
_LOG1P_RADIUS = 0.02
_GUESS_OFFSET = 0.101  # This offset balances the error of the first guess at a reciprocal, at 5.1% either way.


class GammaRemainders(NamedTuple):
    """What is left of the three gamma functions at x once the terms that cancel in a likelihood are taken out."""

    log_gamma: Any  # lnΓ(x) - (x - ½) ln x + x - ½ ln 2π
    digamma: Any  # x (ln x - ψ(x)), between ½ and 1
    trigamma: Any  # x² ψ'(x) - x, between ½ and 1


STIRLING_REMAINDERS = GammaRemainders(0.0, 0.5, 0.5)


def polynomial(coefficients: Sequence[float], x: Any) -> Any:
    """Evaluate a polynomial by Horner's rule. The constant term comes first."""
    constants = np.asarray(coefficients, x.dtype)
    if on_host(x):
        return np.polyval(constants[::-1], x)
    value: Any = constants[-1]
    for constant in constants[-2::-1]:
        value = lax.add(lax.mul(x, value), constant)  # lax traces several times faster than the operators do.
    return value


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))


@jax.custom_jvp
@jax.jit
def _reciprocal_by_newton(x: Array) -> Array:
    """Negating a number's bits negates its exponent, which gives a guess. Each Newton step squares the error."""
    bits = _bits(x)
    unit = np.ones((), x.dtype)
    origin = 2 * int(unit.view(bits.dtype)) - int(_GUESS_OFFSET * 2 ** np.finfo(x.dtype).nmant)
    guess = lax.bitcast_convert_type(lax.sub(np.asarray(origin, bits.dtype), bits), x.dtype)
    error = lax.sub(unit, lax.mul(x, guess))
    for _ in range(3 if x.dtype.itemsize == 8 else 2):
        guess = lax.add(guess, lax.mul(guess, error))
        error = lax.mul(error, error)  # The processor can square the error while it updates the guess.
    # The last step measures the error afresh, which removes the rounding of the earlier ones.
    return lax.add(guess, lax.mul(guess, lax.sub(unit, lax.mul(x, guess))))


_reciprocal_by_newton.defjvps(lambda tangent, value, _: -tangent * value * value)


def reciprocal(x: Any) -> Any:
    """Return 1/x to the last bit or two. x must be positive, and both x and 1/x must be normal numbers."""
    return 1 / x if on_host(x) else _reciprocal_by_newton(x)


@jax.custom_jvp
@jax.jit
def _log_by_series(x: Array) -> Array:
    """Split x into a power of 2 and a mantissa m near 1, and sum the series of ln m = 2 atanh((m - 1)/(m + 1))."""
    bits = _bits(x)
    mantissa_bits = np.finfo(x.dtype).nmant
    least_mantissa = np.asarray(math.sqrt(0.5), x.dtype).view(bits.dtype)
    exponent = (bits - least_mantissa) >> mantissa_bits
    mantissa = lax.bitcast_convert_type(bits - (exponent << mantissa_bits), x.dtype)
    ratio = (mantissa - 1) * reciprocal(mantissa + 1)
    log_mantissa = ratio * polynomial(_ATANH_SERIES, ratio * ratio)
    return exponent.astype(np.int32).astype(x.dtype) * math.log(2) + log_mantissa


_log_by_series.defjvps(lambda tangent, _, x: tangent / x)


def fast_log(x: Any) -> Any:
    """Return ln x for finite, normal x > 0. It vectorises, where jax 0.10 calls the C library once per element."""
    return np.log(x) if on_host(x) else _log_by_series(x)


@jax.custom_jvp
@jax.jit
def _log_with_subnormals(x: Array) -> Array:
    """A subnormal number's bits, read as an integer, count its multiples of the smallest subnormal."""
    limits = np.finfo(x.dtype)
    is_subnormal = x < limits.tiny
    value = fast_log(jnp.where(is_subnormal, _bits(x).astype(x.dtype), x))
    return jnp.where(is_subnormal, value + math.log(limits.smallest_subnormal), value)


_log_with_subnormals.defjvps(lambda tangent, _, x: tangent / x)


def log_of_positive(x: Any) -> Any:
    """Return ln x for any finite x > 0, including the subnormal numbers that XLA's arithmetic reads as zero."""
    return np.log(x) if on_host(x) else _log_with_subnormals(x)


def log_ratio(difference: Any, base: Any, difference_of_logs: Any) -> Any:
    """Return ln((base + difference) / base). A series takes over where the difference of the logs would cancel."""
    xp = namespace(difference, base)
    is_near = abs(difference) < _LOG1P_RADIUS * base
    ratio = difference * reciprocal(xp.where(is_near, base, xp.ones_like(difference)))
    return xp.where(is_near, ratio * polynomial(_LOG1P_SERIES, ratio), difference_of_logs)


def _gamma_remainders(x: Any, log_x: Any) -> GammaRemainders:
    xp = namespace(x, log_x)
    is_shifted = x < 8
    small = xp.where(is_shifted, x, 8.0)
    # The cap keeps `product * large` in range. The remainders have long reached their limits there.
    large = xp.where(is_shifted, x + 8, xp.minimum(x, 1e-10 * float(np.finfo(x.dtype).max)))

    # The product (x + 1)...(x + 7) is an odd polynomial in its middle factor.
    middle = small + 4
    square = middle * middle
    product = middle * polynomial((-36, 49, -14, 1), square)
    over_both = reciprocal(product * large)
    over_large = over_both * product
    over_product = over_both * large
    dlog_product = polynomial((-36, 147, -70, 7), square) * over_product
    second_over_product = middle * polynomial((294, -280, 42), square) * over_product

    over_square = over_large * over_large
    log_gamma = over_large * polynomial(_LOG_GAMMA_SERIES, over_square)
    digamma = 0.5 + over_large * polynomial(_DIGAMMA_SERIES, over_square)
    trigamma = 0.5 + over_large * polynomial(_BERNOULLI, over_square)

    log_large = fast_log(large)
    small_log_gamma = log_gamma + (large - 0.5) * log_large - 8 - fast_log(product) - (small + 0.5) * log_x
    small_digamma = 1 + small * (log_x - log_large + over_large * digamma + dlog_product)
    trigamma_at_next = over_square * (large + trigamma) + dlog_product * dlog_product - second_over_product
    small_trigamma = 1 - small + small * small * trigamma_at_next
    return GammaRemainders(
        xp.where(is_shifted, small_log_gamma, log_gamma),
        xp.where(is_shifted, small_digamma, digamma),
        xp.where(is_shifted, small_trigamma, trigamma),
    )


_traced_gamma_remainders = jax.jit(_gamma_remainders)


def gamma_remainders(x: Any, log_x: Any) -> GammaRemainders:
    """Return all three remainders, from two logarithms and one reciprocal. x may have underflowed to 0; log_x may not.

    Stirling's series is summed at x + 8 when x < 8. The product (x + 1)...(x + 7) and its two derivatives then
    undo the shift. The factor x itself is taken out by hand, so nothing divides by x.
    """
    return _gamma_remainders(x, log_x) if on_host(x, log_x) else _traced_gamma_remainders(x, log_x)
