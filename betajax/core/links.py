"""The links of the mean and of the spread. Every function takes NumPy or JAX arrays.

A mean μ always travels with its complement 1 - μ, since each is accurate where the other has rounded to 1.
"""

import importlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from betajax.core.special import LOG_2PI, fast_log, log_of_positive, log_ratio, polynomial, reciprocal
from betajax.runtime.backend import namespace, on_host

# Beyond this distance from 0, the normal tail is the density over |η| times this series in 1/η².
_FAR_NORMAL_TAIL = 12.0
_MILLS_SERIES = [float((-1) ** k * math.prod(range(1, 2 * k, 2))) for k in range(16)]
_SATURATED_CLOGLOG = -30.0


class Mean(NamedTuple):
    """A mean and its complement, with their logarithms and those logarithms' derivatives in η."""

    mu: Any
    complement: Any
    log_mu: Any
    log_complement: Any
    dlog_mu: Any
    dlog_complement: Any
    dlog_slope: Any  # The slope is μ', so this is μ'' / μ'.


class MeanLink(NamedTuple):
    """A link between the mean and its predictor η."""

    forward: Callable[[Any, Any], Any]  # from (μ, 1 - μ) to η
    inverse: Callable[[Any], tuple[Any, Any]]  # from η to (μ, 1 - μ)
    expand: Callable[[Any], Mean]  # from η to all that a likelihood's derivatives need
    onto_unit_interval: bool = True


class Positive(NamedTuple):
    """A precision or scale, with its logarithm and that logarithm's first two derivatives in the predictor."""

    value: Any
    log: Any
    dlog: Any
    d2log: Any


class PositiveLink(NamedTuple):
    """The predictor ζ is the parameter raised to `power`, or its logarithm when `power` is 0."""

    power: float

    def from_log(self, log_value: Any) -> Any:
        """Return the predictor at which the parameter has this logarithm."""
        if not self.power:
            return log_value
        return namespace(log_value).exp(self.power * log_value)

    def inverse(self, zeta: Any) -> Any:
        """Return the parameter, or NaN where the predictor is outside the link's range."""
        xp = namespace(zeta)
        if not self.power:
            return xp.exp(zeta)
        return xp.where(zeta > 0, zeta, math.nan) ** round(1 / self.power)

    def dlog(self, zeta: Any) -> Any:
        """Return the derivative of the parameter's logarithm."""
        return 1 / (self.power * zeta) if self.power else 1.0

    def expand(self, zeta: Any) -> Positive:
        """Return all that a likelihood's derivatives need."""
        value = self.inverse(zeta)
        if not self.power:
            return Positive(value, zeta, 1.0, 0.0)
        dlog = self.dlog(zeta)
        return Positive(value, namespace(zeta).log(zeta) / self.power, dlog, -dlog / zeta)


def _special(x: Any) -> Any:
    return importlib.import_module("scipy.special" if on_host(x) else "jax.scipy.special")


def _below_zero(eta: Any) -> Any:
    """Return -|η|. Its derivative at 0 matches the branch that `_by_sign` takes."""
    return namespace(eta).where(eta > 0, -eta, eta)


def _by_sign(eta: Any, tail: Any, bulk: Any) -> tuple[Any, Any]:
    """Assign the values for a symmetric link's smaller and larger probability to the mean and its complement."""
    where = namespace(eta).where
    return where(eta > 0, bulk, tail), where(eta > 0, tail, bulk)


def _logit_forward(mu: Any, complement: Any) -> Any:
    return log_of_positive(mu) - log_of_positive(complement)


def _logit_of_odds(eta: Any, odds: Any) -> tuple[Any, Any]:
    """`odds` are those of the less likely side, so they are at most 1."""
    bulk = reciprocal(1 + odds)
    return _by_sign(eta, odds * bulk, bulk)


def _logit_inverse(eta: Any) -> tuple[Any, Any]:
    return _logit_of_odds(eta, namespace(eta).exp(_below_zero(eta)))


def _logit_expand(eta: Any) -> Mean:
    log_odds = _below_zero(eta)
    odds = namespace(eta).exp(log_odds)
    mu, complement = _logit_of_odds(eta, odds)
    log_bulk = -fast_log(1 + odds)
    log_mu, log_complement = _by_sign(eta, log_odds + log_bulk, log_bulk)
    return Mean(mu, complement, log_mu, log_complement, complement, -mu, complement - mu)


def _probit_forward(mu: Any, complement: Any) -> Any:
    where = namespace(mu).where
    is_low = mu < complement
    return where(is_low, 1, -1) * _special(mu).ndtri(where(is_low, mu, complement))


def _normal_tail(eta: Any) -> Any:
    return 0.5 * _special(eta).erfc(-_below_zero(eta) * math.sqrt(0.5))


def _probit_inverse(eta: Any) -> tuple[Any, Any]:
    tail = _normal_tail(eta)
    return _by_sign(eta, tail, 1 - tail)


def _probit_expand(eta: Any) -> Mean:
    xp = namespace(eta)
    tail = _normal_tail(eta)
    bulk = 1 - tail
    log_density = -0.5 * (eta * eta + LOG_2PI)
    density = xp.exp(log_density)

    # Far out, the tail and the density underflow together, so both are measured in units of the density.
    distance = -_below_zero(eta)
    is_far = distance > _FAR_NORMAL_TAIL
    over_distance = reciprocal(xp.maximum(distance, 1))
    mills_ratio = over_distance * polynomial(_MILLS_SERIES, over_distance * over_distance)
    scaled_tail = xp.where(is_far, mills_ratio, tail)
    log_tail = fast_log(scaled_tail) + xp.where(is_far, log_density, 0)
    density_over_tail = xp.where(is_far, 1, density) * reciprocal(scaled_tail)

    mu, complement = _by_sign(eta, tail, bulk)
    log_mu, log_complement = _by_sign(eta, log_tail, fast_log(bulk))
    over_mu, over_complement = _by_sign(eta, density_over_tail, density * reciprocal(bulk))
    return Mean(mu, complement, log_mu, log_complement, over_mu, -over_complement, -eta)


def _cloglog_forward(mu: Any, complement: Any) -> Any:
    xp = namespace(mu)
    if on_host(mu):
        log_complement = xp.where(mu < 0.5, xp.log1p(-mu), xp.log(complement))
    else:
        log_complement = log_ratio(-mu, 1.0, log_of_positive(complement))
    return xp.log(-log_complement)


def _cloglog_inverse(eta: Any) -> tuple[Any, Any]:
    xp = namespace(eta)
    hazard = xp.exp(eta)
    return -xp.expm1(-hazard), xp.exp(-hazard)


def _cloglog_expand(eta: Any) -> Mean:
    xp = namespace(eta)
    mu, complement = _cloglog_inverse(eta)
    hazard = xp.exp(eta)
    is_saturated = eta < _SATURATED_CLOGLOG
    log_mu = xp.where(is_saturated, eta - 0.5 * hazard, fast_log(xp.where(is_saturated, 1.0, mu)))
    return Mean(mu, complement, log_mu, -hazard, xp.exp(eta - hazard - log_mu), -hazard, 1 - hazard)


def _loglog_forward(mu: Any, complement: Any) -> Any:
    return -_cloglog_forward(complement, mu)


def _loglog_inverse(eta: Any) -> tuple[Any, Any]:
    complement, mu = _cloglog_inverse(-eta)
    return mu, complement


def _loglog_expand(eta: Any) -> Mean:
    mirror = _cloglog_expand(-eta)
    return Mean(
        mu=mirror.complement,
        complement=mirror.mu,
        log_mu=mirror.log_complement,
        log_complement=mirror.log_mu,
        dlog_mu=-mirror.dlog_complement,
        dlog_complement=-mirror.dlog_mu,
        dlog_slope=-mirror.dlog_slope,
    )


def _cauchit_forward(mu: Any, complement: Any) -> Any:
    xp = namespace(mu)
    is_low = mu < complement
    return xp.where(is_low, -1, 1) / xp.tan(math.pi * xp.where(is_low, mu, complement))


def _cauchit_inverse(eta: Any) -> tuple[Any, Any]:
    tail = namespace(eta).arctan2(1.0, -_below_zero(eta)) / math.pi
    return _by_sign(eta, tail, 1 - tail)


def _cauchit_expand(eta: Any) -> Mean:
    mu, complement = _cauchit_inverse(eta)
    density = 1 / (math.pi * (1 + eta * eta))
    return Mean(
        mu=mu,
        complement=complement,
        log_mu=fast_log(mu),
        log_complement=fast_log(complement),
        dlog_mu=density * reciprocal(mu),
        dlog_complement=-density * reciprocal(complement),
        dlog_slope=-2 * math.pi * eta * density,
    )


def _log_forward(mu: Any, complement: Any) -> Any:
    return log_of_positive(mu)


def _log_inverse(eta: Any) -> tuple[Any, Any]:
    xp = namespace(eta)
    return xp.exp(eta), -xp.expm1(eta)


def _log_expand(eta: Any) -> Mean:
    mu, complement = _log_inverse(eta)
    return Mean(mu, complement, eta, namespace(eta).log(complement), 1.0, -mu / complement, 1.0)


MEAN_LINKS = {
    "logit": MeanLink(_logit_forward, _logit_inverse, _logit_expand),
    "probit": MeanLink(_probit_forward, _probit_inverse, _probit_expand),
    "cloglog": MeanLink(_cloglog_forward, _cloglog_inverse, _cloglog_expand),
    "loglog": MeanLink(_loglog_forward, _loglog_inverse, _loglog_expand),
    "cauchit": MeanLink(_cauchit_forward, _cauchit_inverse, _cauchit_expand),
    "log": MeanLink(_log_forward, _log_inverse, _log_expand, onto_unit_interval=False),
}

POSITIVE_LINKS = {"log": PositiveLink(0.0), "identity": PositiveLink(1.0), "sqrt": PositiveLink(0.5)}
