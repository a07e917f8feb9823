"""The fused log-gamma, digamma and trigamma kernel, and the logarithms that it needs."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

LOG_2PI = math.log(2 * math.pi)

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
_LOG_GAMMA_SERIES = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
_DIGAMMA_SERIES = [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]
_ATANH_SERIES = [2 / (2 * k + 1) for k in range(10)]
_LOG1P_SERIES = [(-1) ** k / (k + 1) for k in range(9)]
_LOG1P_RADIUS = 0.02


class GammaRemainders(NamedTuple):
    """What is left of the three gamma functions at x once the terms that cancel in a likelihood are taken out."""

    log_gamma: Any  # lnΓ(x) - (x - ½) ln x + x - ½ ln 2π
    digamma: Any  # x (ln x - ψ(x)), between ½ and 1
    trigamma: Any  # x² ψ'(x) - x, between ½ and 1


STIRLING_REMAINDERS = GammaRemainders(0.0, 0.5, 0.5)


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Horner's rule, constant term first. lax traces several times faster than the operators do."""
    constants = np.asarray(coefficients, x.dtype)
    value: Any = constants[-1]
    for constant in constants[-2::-1]:
        value = lax.add(lax.mul(x, value), constant)
    return value


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))


@jax.custom_jvp
def fast_log(x: Array) -> Array:
    """ln x for finite, normal x > 0. It vectorises, where jax 0.10 calls the C library once per element."""
    bits, mantissa_bits = _bits(x), np.finfo(x.dtype).nmant
    exponent = (bits - np.asarray(math.sqrt(0.5), x.dtype).view(bits.dtype)) >> mantissa_bits
    mantissa = lax.bitcast_convert_type(bits - (exponent << mantissa_bits), x.dtype)
    ratio = (mantissa - 1) / (mantissa + 1)
    return exponent.astype(np.int32).astype(x.dtype) * math.log(2) + ratio * _polynomial(_ATANH_SERIES, ratio * ratio)


fast_log.defjvps(lambda tangent, _, x: tangent / x)


@jax.custom_jvp
def log_of_positive(x: Array) -> Array:
    """ln x for any finite x > 0, including the subnormal numbers that XLA's arithmetic reads as zero."""
    limits = np.finfo(x.dtype)
    subnormal = x < limits.tiny
    value = fast_log(jnp.where(subnormal, _bits(x).astype(x.dtype), x))
    return jnp.where(subnormal, value + math.log(limits.smallest_subnormal), value)


log_of_positive.defjvps(lambda tangent, _, x: tangent / x)


def log_ratio(difference: Array, base: Any, difference_of_logs: Array) -> Array:
    """ln((base + difference) / base): by series where the difference of the two logarithms would cancel."""
    near = jnp.abs(difference) < _LOG1P_RADIUS * base
    ratio = difference / jnp.where(near, base, 1.0)
    return jnp.where(near, ratio * _polynomial(_LOG1P_SERIES, ratio), difference_of_logs)


def gamma_remainders(x: Array, log_x: Array) -> GammaRemainders:
    """All three remainders from two logarithms and one division. x may have underflowed to 0; log_x may not.

    Stirling's series is summed at x + 8 when x < 8. The product (x + 1)...(x + 7) and its two derivatives then
    undo the shift; the factor x itself is taken out by hand, so nothing divides by x.
    """
    shift = x < 8
    small = jnp.where(shift, x, 8.0)
    large = jnp.where(shift, x + 8, x)

    middle = small + 4
    square = middle * middle
    product = middle * _polynomial((-36, 49, -14, 1), square)
    reciprocal = 1 / (product * large)
    over_large, over_product = reciprocal * product, reciprocal * large
    first = _polynomial((-36, 147, -70, 7), square) * over_product
    second = middle * _polynomial((294, -280, 42), square) * over_product

    over_square = over_large * over_large
    log_gamma = over_large * _polynomial(_LOG_GAMMA_SERIES, over_square)
    digamma = 0.5 + over_large * _polynomial(_DIGAMMA_SERIES, over_square)
    trigamma = 0.5 + over_large * _polynomial(_BERNOULLI, over_square)

    log_large = fast_log(large)
    return GammaRemainders(
        jnp.where(
            shift, log_gamma + (large - 0.5) * log_large - 8 - fast_log(product) - (small + 0.5) * log_x, log_gamma
        ),
        jnp.where(shift, 1 + small * (log_x - log_large + over_large * digamma + first), digamma),
        jnp.where(
            shift, 1 - small + small * small * (over_square * (large + trigamma) + first * first - second), trigamma
        ),
    )
