"""Links. `forward` and `inverse` take NumPy or JAX arrays, and `expand` is for JAX."""

import importlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core.special import LOG_2PI, fast_log, log_of_positive, log_ratio
from betajax.runtime.backend import namespace, on_host


class Mean(NamedTuple):
    """A mean μ and ν = 1 - μ, each accurate where the other rounds to 1, with their derivatives in η."""

    mu: Array
    nu: Array
    log_mu: Array
    log_nu: Array
    dlog_mu: Any
    dlog_nu: Any
    bend: Any  # μ'' / μ'


class MeanLink(NamedTuple):
    forward: Callable[[Any, Any], Any]  # (μ, ν) to η
    inverse: Callable[[Any], tuple[Any, Any]]  # η to (μ, ν)
    expand: Callable[[Array], Mean]
    onto_unit_interval: bool = True


class Positive(NamedTuple):
    """A precision or scale, with the first two derivatives of its logarithm in the predictor."""

    value: Array
    log: Array
    dlog: Any
    d2log: Any


class PositiveLink(NamedTuple):
    """The predictor is the parameter raised to `power`, or its logarithm when `power` is 0."""

    power: float

    def from_log(self, log_value: Array) -> Array:
        return namespace(log_value).exp(self.power * log_value) if self.power else log_value

    def inverse(self, zeta: Any) -> Any:
        """NaN where the predictor is outside the link's range."""
        xp = namespace(zeta)
        return xp.where(zeta > 0, zeta, math.nan) ** round(1 / self.power) if self.power else xp.exp(zeta)

    def dlog(self, zeta: Any) -> Any:
        return 1 / (self.power * zeta) if self.power else 1.0

    def expand(self, zeta: Array) -> Positive:
        if not self.power:
            return Positive(self.inverse(zeta), zeta, 1.0, 0.0)
        return Positive(self.inverse(zeta), jnp.log(zeta) / self.power, self.dlog(zeta), -self.dlog(zeta) / zeta)


def _special(x: Any) -> Any:
    return importlib.import_module("scipy.special" if on_host(x) else "jax.scipy.special")


def _below_zero(eta: Any) -> Any:
    """-|η|, with the derivative at 0 that matches the branch `_by_sign` takes."""
    return namespace(eta).where(eta > 0, -eta, eta)


def _by_sign(eta: Any, tail: Any, bulk: Any) -> tuple[Any, Any]:
    """Assign a symmetric link's smaller and larger probability to (μ, ν)."""
    where = namespace(eta).where
    return where(eta > 0, bulk, tail), where(eta > 0, tail, bulk)


def _logit_inverse(eta: Any) -> tuple[Any, Any]:
    odds = namespace(eta).exp(_below_zero(eta))
    bulk = 1 / (1 + odds)
    return _by_sign(eta, odds * bulk, bulk)


def _logit_expand(eta: Array) -> Mean:
    mu, nu = _logit_inverse(eta)
    log_bulk = -fast_log(1 + jnp.exp(_below_zero(eta)))
    return Mean(mu, nu, *_by_sign(eta, _below_zero(eta) + log_bulk, log_bulk), nu, -mu, nu - mu)


def _probit_forward(mu: Array, nu: Array) -> Array:
    where = namespace(mu).where
    return where(mu < nu, 1, -1) * _special(mu).ndtri(where(mu < nu, mu, nu))


def _probit_inverse(eta: Any) -> tuple[Any, Any]:
    tail = 0.5 * _special(eta).erfc(-_below_zero(eta) * math.sqrt(0.5))
    return _by_sign(eta, tail, 1 - tail)


def _probit_expand(eta: Array) -> Mean:
    mu, nu = _probit_inverse(eta)
    log_tail = _special(eta).log_ndtr(_below_zero(eta), series_order=9)
    log_mu, log_nu = _by_sign(eta, log_tail, fast_log(jnp.where(eta > 0, mu, nu)))
    log_density = -0.5 * (eta * eta + LOG_2PI)
    return Mean(mu, nu, log_mu, log_nu, jnp.exp(log_density - log_mu), -jnp.exp(log_density - log_nu), -eta)


def _log(x: Any) -> Any:
    return np.log(x) if on_host(x) else log_of_positive(x)


def _log_of_first(mu: Any, nu: Any) -> Any:
    if on_host(mu):
        return np.where(nu < 0.5, np.log1p(-nu), np.log(mu))
    return log_ratio(-nu, 1.0, log_of_positive(mu))


def _cloglog_forward(mu: Array, nu: Array) -> Array:
    return namespace(mu).log(-_log_of_first(nu, mu))


def _cloglog_inverse(eta: Any) -> tuple[Any, Any]:
    xp = namespace(eta)
    hazard = xp.exp(eta)
    return -xp.expm1(-hazard), xp.exp(-hazard)


def _cloglog_expand(eta: Array) -> Mean:
    mu, nu = _cloglog_inverse(eta)
    hazard = jnp.exp(eta)
    saturated = eta < -30
    log_mu = jnp.where(saturated, eta - 0.5 * hazard, fast_log(jnp.where(saturated, 1.0, mu)))
    return Mean(mu, nu, log_mu, -hazard, jnp.exp(eta - hazard - log_mu), -hazard, 1 - hazard)


def _loglog_expand(eta: Array) -> Mean:
    mirror = _cloglog_expand(-eta)
    return Mean(mirror.nu, mirror.mu, mirror.log_nu, mirror.log_mu, -mirror.dlog_nu, -mirror.dlog_mu, -mirror.bend)


def _cauchit_forward(mu: Array, nu: Array) -> Array:
    xp = namespace(mu)
    return xp.where(mu < nu, -1, 1) / xp.tan(math.pi * xp.where(mu < nu, mu, nu))


def _cauchit_inverse(eta: Any) -> tuple[Any, Any]:
    tail = namespace(eta).arctan2(1.0, -_below_zero(eta)) / math.pi
    return _by_sign(eta, tail, 1 - tail)


def _cauchit_expand(eta: Array) -> Mean:
    mu, nu = _cauchit_inverse(eta)
    density = 1 / (math.pi * (1 + eta * eta))
    return Mean(mu, nu, fast_log(mu), fast_log(nu), density / mu, -density / nu, -2 * math.pi * eta * density)


def _log_inverse(eta: Any) -> tuple[Any, Any]:
    xp = namespace(eta)
    return xp.exp(eta), -xp.expm1(eta)


def _log_expand(eta: Array) -> Mean:
    mu, nu = _log_inverse(eta)
    return Mean(mu, nu, eta, jnp.log(nu), 1.0, -mu / nu, 1.0)


MEAN_LINKS = {
    "logit": MeanLink(lambda mu, nu: _log(mu) - _log(nu), _logit_inverse, _logit_expand),
    "probit": MeanLink(_probit_forward, _probit_inverse, _probit_expand),
    "cloglog": MeanLink(_cloglog_forward, _cloglog_inverse, _cloglog_expand),
    "loglog": MeanLink(
        lambda mu, nu: -_cloglog_forward(nu, mu), lambda eta: _cloglog_inverse(-eta)[::-1], _loglog_expand
    ),
    "cauchit": MeanLink(_cauchit_forward, _cauchit_inverse, _cauchit_expand),
    "log": MeanLink(lambda mu, _: _log(mu), _log_inverse, _log_expand, onto_unit_interval=False),
}

POSITIVE_LINKS = {"log": PositiveLink(0.0), "identity": PositiveLink(1.0), "sqrt": PositiveLink(0.5)}
