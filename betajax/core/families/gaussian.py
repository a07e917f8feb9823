"""The Gaussian family, in which the response itself is normal."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from betajax.core.families import plain
from betajax.core.families.base import Family
from betajax.core.families.normal import Centre, NormalDistribution, NormalLikelihood, NormalStatistics
from betajax.core.families.predictive import Predictors
from betajax.core.families.settings import Support
from betajax.core.families.starting_values import StartingValues, pulled_inside
from betajax.core.links import MEAN_LINKS
from betajax.runtime.backend import namespace


def _mean_at(link: str, eta: Any) -> Any:
    if link == "identity":
        return eta
    mu, _ = MEAN_LINKS[link].inverse(eta)
    return mu


class GaussianLikelihood(NormalLikelihood):
    def prepare(self, y: Array) -> NormalStatistics:
        return NormalStatistics(y, None)

    def _centre(self, eta: Array) -> Centre:
        if self.link == "identity":
            return super()._centre(eta)
        mean = MEAN_LINKS[self.link].expand(eta)
        return Centre(mean.mu, mean.mu * mean.dlog_mu, mean.dlog_slope)

    def plain_log_density(self, y: Array, predictors: Sequence[Array]) -> Array:
        eta, zeta = predictors
        mu, _ = plain.MEANS[self.link](eta)
        return self._plain_normal(y, mu, zeta)


class GaussianStarts(StartingValues):
    def location_of(self, y: Any) -> Any:
        return y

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

    def squared_error(self, location: Any, eta: Any) -> tuple[Any, float]:
        return (location - _mean_at(self.link, eta)) ** 2, 1.0

    @property
    def has_one_maximum(self) -> bool:
        return self.is_linear_normal


class GaussianDistribution(NormalDistribution):
    def _response_at(self, eta: np.ndarray, deviation: Any) -> np.ndarray:
        return _mean_at(self.link, eta) + deviation

    @property
    def mean_needs(self) -> int:
        return 1

    def mean(self, predictors: Predictors) -> np.ndarray:
        return self.median(predictors)

    def variance(self, predictors: Predictors) -> np.ndarray:
        _, zeta = predictors
        return self.spread_link.inverse(zeta) ** 2

    def normal_score(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        eta, zeta = predictors
        return (y - _mean_at(self.link, eta)) / self.spread_link.inverse(zeta)


class Gaussian(GaussianLikelihood, GaussianStarts, GaussianDistribution, Family):
    """y ~ N(inverse link(η), σ²)."""

    name = "gaussian"
    support = Support.REAL_LINE
    links = ("identity", *MEAN_LINKS)

    @property
    def is_linear_normal(self) -> bool:
        return self.link == "identity"
