"""Families that are normal on some scale: the response's own, or the link's."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core.families import plain
from betajax.core.families.base import MEAN, Family, Predictor, Predictors, Role, RowTerms, Support, pulled_inside
from betajax.core.links import MEAN_LINKS
from betajax.core.quadrature import transformed_normal_moments
from betajax.core.special import LOG_2PI
from betajax.runtime.backend import namespace


class Response(NamedTuple):
    value: Array  # on the scale on which it is normal
    log_jacobian: Array | None


class Normal(Family):
    precision_power = -2.0

    @property
    def declared_predictors(self) -> tuple[Predictor, ...]:
        return (MEAN, Predictor("scale", Role.SPREAD))

    @property
    def median_needs(self) -> int:
        return 1

    def _centre(self, eta: Array) -> tuple[Array, Any, Any]:
        """The normal mean, its derivative in η, and the ratio of its second derivative to its first."""
        return eta, 1.0, 0.0

    def row_terms(self, response: Response, predictors: Sequence[Array]) -> RowTerms:
        centre, slope, bend = self._centre(predictors[0])
        sigma = self.spread_link.expand(predictors[1])
        over_sigma = 1 / sigma.value
        z = (response.value - centre) * over_sigma
        loglik = -0.5 * (z * z + LOG_2PI) - sigma.log
        if response.log_jacobian is not None:
            loglik += response.log_jacobian
        in_mean, in_scale = z * slope * over_sigma, z * z - 1
        information = {(0, 0): (slope * over_sigma) ** 2, (0, 1): 0.0, (1, 1): 2.0}
        excess = {(0, 0): -in_mean * bend, (0, 1): 2 * in_mean, (1, 1): 2 * in_scale}
        return RowTerms(loglik, (in_mean, in_scale), information, excess).through(sigma)

    @property
    def has_bias_formula(self) -> bool:
        return True

    def excess_per_score(self, predictors: Sequence[Array]) -> tuple[Any, Any, Any]:
        sigma = self.spread_link.expand(predictors[1])
        return -self._centre(predictors[0])[2], 2 * sigma.dlog, 2 * sigma.dlog - sigma.d2log / sigma.dlog

    def _plain_normal(self, value: Array, centre: Array, zeta: Array) -> Array:
        return jax.scipy.stats.norm.logpdf(value, centre, plain.SPREADS[self.precision_link](zeta))

    def location_target(self, location: Any, average: Any) -> Any:
        return location

    @property
    def is_linear_normal(self) -> bool:
        return True

    @property
    def has_one_peak(self) -> bool:
        return self.is_linear_normal

    def _sigma(self, predictors: Predictors) -> np.ndarray:
        return self.spread_link.inverse(predictors[1])

    @abstractmethod
    def _response_at(self, eta: np.ndarray, deviation: Any) -> np.ndarray:
        """The response whose normal variable lies `deviation` above its mean."""

    def cdf(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        from scipy.special import ndtr

        return ndtr(self.normal_score(y, predictors))

    def quantile(self, probability: Any, predictors: Predictors) -> np.ndarray:
        from scipy.special import ndtri

        return self._response_at(predictors[0], self._sigma(predictors) * ndtri(probability))

    def median(self, predictors: Predictors) -> np.ndarray:
        return self._response_at(predictors[0], 0.0)

    def simulate(self, generator: np.random.Generator, predictors: Predictors) -> np.ndarray:
        return self._response_at(predictors[0], self._sigma(predictors) * generator.normal(size=len(predictors[0])))


def to_link_scale(link: str, y: Any) -> Any:
    with np.errstate(all="ignore"):  # a bound maps to infinity
        return y if link == "identity" else MEAN_LINKS[link].forward(y, 1 - y)


class LogitNormal(Normal):
    """link(y) ~ N(η, σ²). The log link is not offered: it would put mass above the upper bound."""

    name = "logit-normal"
    links = tuple(name for name, link in MEAN_LINKS.items() if link.onto_unit_interval)

    def prepare(self, y: Array) -> Response:
        link = MEAN_LINKS[self.link]
        value = link.forward(y, 1 - y)
        at = link.expand(value)
        return Response(value, -at.log_mu - jnp.log(at.dlog_mu))

    def plain_log_density(self, y: Array, predictors: Sequence[Array]) -> Array:
        value, derivative = jax.jvp(plain.TRANSFORMS[self.link], (y,), (jnp.ones_like(y),))
        return self._plain_normal(value, *predictors) + jnp.log(derivative)

    def location_of(self, y: Any) -> Any:
        return to_link_scale(self.link, y)

    def squared_error(self, location: Any, eta: Any) -> tuple[Any, float]:
        return (location - eta) ** 2, 1.0

    def _response_at(self, eta: np.ndarray, deviation: Any) -> np.ndarray:
        return MEAN_LINKS[self.link].inverse(eta + deviation)[0]

    def _moments(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore"):
            return transformed_normal_moments(MEAN_LINKS[self.link].inverse, predictors[0], self._sigma(predictors))

    def mean(self, predictors: Predictors) -> np.ndarray:
        return self._moments(predictors)[0]

    def variance(self, predictors: Predictors) -> np.ndarray:
        return self._moments(predictors)[1]

    def normal_score(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        inside = (to_link_scale(self.link, y) - predictors[0]) / self._sigma(predictors)
        return np.where(y <= 0, -np.inf, np.where(y >= 1, np.inf, inside))


class Gaussian(Normal):
    """y ~ N(inverse link(η), σ²)."""

    name = "gaussian"
    support = Support.REAL_LINE
    links = ("identity", *MEAN_LINKS)

    @property
    def mean_needs(self) -> int:
        return 1

    def prepare(self, y: Array) -> Response:
        return Response(y, None)

    def _centre(self, eta: Array) -> tuple[Array, Any, Any]:
        if self.link == "identity":
            return super()._centre(eta)
        mean = MEAN_LINKS[self.link].expand(eta)
        return mean.mu, mean.mu * mean.dlog_mu, mean.bend

    def plain_log_density(self, y: Array, predictors: Sequence[Array]) -> Array:
        return self._plain_normal(y, plain.MEANS[self.link](predictors[0])[0], predictors[1])

    def location_of(self, y: Any) -> Any:
        return y

    def squared_error(self, location: Any, eta: Any) -> tuple[Any, float]:
        return (location - self._response_at(eta, 0.0)) ** 2, 1.0

    def location_target(self, location: Any, average: Any) -> Any:
        if self.link == "identity":
            return location
        xp = namespace(location, average)
        link = MEAN_LINKS[self.link]
        if link.onto_unit_interval:
            inside = pulled_inside(location, xp.clip(average, 1e-6, 1 - 1e-6))
        else:
            inside = xp.maximum(location, 1e-2 * abs(average))
        return link.forward(inside, 1 - inside)

    @property
    def is_linear_normal(self) -> bool:
        return self.link == "identity"

    def _response_at(self, eta: np.ndarray, deviation: Any) -> np.ndarray:
        return (eta if self.link == "identity" else MEAN_LINKS[self.link].inverse(eta)[0]) + deviation

    def mean(self, predictors: Predictors) -> np.ndarray:
        return self.median(predictors)

    def variance(self, predictors: Predictors) -> np.ndarray:
        return self._sigma(predictors) ** 2

    def normal_score(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        return (y - self.mean(predictors)) / self._sigma(predictors)
