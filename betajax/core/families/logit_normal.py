"""The logit-normal family, in which the link of the response is normal."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core.families import plain
from betajax.core.families.base import Family
from betajax.core.families.normal import NormalDistribution, NormalLikelihood, NormalStatistics, to_link_scale
from betajax.core.families.predictive import Predictors
from betajax.core.families.starting_values import StartingValues
from betajax.core.links import MEAN_LINKS
from betajax.core.quadrature import transformed_normal_moments
from betajax.core.special import log_of_positive


class LogitNormalLikelihood(NormalLikelihood):
    def prepare(self, y: Array) -> NormalStatistics:
        link = MEAN_LINKS[self.link]
        value = link.forward(y, 1 - y)
        if self.link == "logit":  # The slope is y(1 - y), whose logarithms the link has just taken.
            return NormalStatistics(value, -log_of_positive(y) - log_of_positive(1 - y))
        mean = link.expand(value)
        return NormalStatistics(value, -mean.log_mu - jnp.log(mean.dlog_mu))

    def plain_log_density(self, y: Array, predictors: Sequence[Array]) -> Array:
        eta, zeta = predictors
        value, jacobian = jax.jvp(plain.TRANSFORMS[self.link], (y,), (jnp.ones_like(y),))
        return self._plain_normal(value, eta, zeta) + jnp.log(jacobian)


class LogitNormalStarts(StartingValues):
    def location_of(self, y: Any) -> Any:
        return to_link_scale(self.link, y)

    def location_target(self, location: Any, average: Any) -> Any:
        return location

    def squared_error(self, location: Any, eta: Any) -> tuple[Any, float]:
        return (location - eta) ** 2, 1.0

    @property
    def has_one_maximum(self) -> bool:
        return True


class LogitNormalDistribution(NormalDistribution):
    def _response_at(self, eta: np.ndarray, deviation: Any) -> np.ndarray:
        response, _ = MEAN_LINKS[self.link].inverse(eta + deviation)
        return response

    def _moments(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        eta, zeta = predictors
        with np.errstate(over="ignore"):
            return transformed_normal_moments(MEAN_LINKS[self.link].inverse, eta, self.spread_link.inverse(zeta))

    def mean(self, predictors: Predictors) -> np.ndarray:
        mean, _ = self._moments(predictors)
        return mean

    def variance(self, predictors: Predictors) -> np.ndarray:
        _, variance = self._moments(predictors)
        return variance

    def normal_score(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        eta, zeta = predictors
        inside = (to_link_scale(self.link, y) - eta) / self.spread_link.inverse(zeta)
        return np.where(y <= 0, -np.inf, np.where(y >= 1, np.inf, inside))


class LogitNormal(LogitNormalLikelihood, LogitNormalStarts, LogitNormalDistribution, Family):
    """link(y) ~ N(η, σ²). The log link is not offered, because it would put mass above the upper bound."""

    name = "logit-normal"
    links = tuple(name for name, link in MEAN_LINKS.items() if link.onto_unit_interval)

    @property
    def is_linear_normal(self) -> bool:
        return True
