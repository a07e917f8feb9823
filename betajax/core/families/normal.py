"""What the Gaussian and logit-normal families share: each is normal on some scale, with deviation σ."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from betajax.core.families import plain
from betajax.core.families.predictive import PredictiveDistribution, Predictors
from betajax.core.families.row_likelihood import RowLikelihood, RowTerms
from betajax.core.families.settings import MEAN, FamilySettings, Predictor, Role
from betajax.core.links import MEAN_LINKS
from betajax.core.special import LOG_2PI


def to_link_scale(link: str, y: Any) -> Any:
    """Apply a link to the response. A bound maps to infinity."""
    if link == "identity":
        return y
    with np.errstate(all="ignore"):
        return MEAN_LINKS[link].forward(y, 1 - y)


class NormalStatistics(NamedTuple):
    """The response on the scale on which it is normal, and the Jacobian of that transformation if there is one."""

    value: Array
    log_jacobian: Array | None


class Centre(NamedTuple):
    """The normal variable's mean, with its derivatives in η."""

    value: Array
    slope: Any
    dlog_slope: Any


class NormalSettings(FamilySettings):
    precision_power = -2.0

    @property
    def declared_predictors(self) -> tuple[Predictor, ...]:
        return (MEAN, Predictor("scale", Role.SPREAD))


class NormalLikelihood(NormalSettings, RowLikelihood):
    def _centre(self, eta: Array) -> Centre:
        return Centre(eta, 1.0, 0.0)

    def row_terms(self, statistics: NormalStatistics, predictors: Sequence[Array]) -> RowTerms:
        eta, zeta = predictors
        centre = self._centre(eta)
        sigma = self.spread_link.expand(zeta)
        over_sigma = 1 / sigma.value
        z = (statistics.value - centre.value) * over_sigma
        loglik = -0.5 * (z * z + LOG_2PI) - sigma.log
        if statistics.log_jacobian is not None:
            loglik += statistics.log_jacobian
        mean_score = z * centre.slope * over_sigma
        scale_score = z * z - 1
        information = {(0, 0): (centre.slope * over_sigma) ** 2, (0, 1): 0.0, (1, 1): 2.0}
        observed_minus_expected = {
            (0, 0): -mean_score * centre.dlog_slope,
            (0, 1): 2 * mean_score,
            (1, 1): 2 * scale_score,
        }
        return RowTerms(loglik, (mean_score, scale_score), information, observed_minus_expected).with_spread_link(sigma)

    @property
    def has_bias_formula(self) -> bool:
        return True

    def observed_minus_expected_per_score(self, predictors: Sequence[Array]) -> tuple[Any, Any, Any]:
        eta, zeta = predictors
        sigma = self.spread_link.expand(zeta)
        return -self._centre(eta).dlog_slope, 2 * sigma.dlog, 2 * sigma.dlog - sigma.d2log / sigma.dlog

    def _plain_normal(self, value: Array, centre: Array, zeta: Array) -> Array:
        return jax.scipy.stats.norm.logpdf(value, centre, plain.SPREADS[self.precision_link](zeta))


class NormalDistribution(NormalSettings, PredictiveDistribution):
    @abstractmethod
    def _response_at(self, eta: np.ndarray, deviation: Any) -> np.ndarray:
        """Return the response whose normal variable lies `deviation` above its mean."""

    @abstractmethod
    def normal_score(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        """Return how many standard deviations the normal variable lies above its mean."""

    def cdf(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        from scipy.special import ndtr

        return ndtr(self.normal_score(y, predictors))

    def quantile(self, probability: Any, predictors: Predictors) -> np.ndarray:
        from scipy.special import ndtri

        eta, zeta = predictors
        return self._response_at(eta, self.spread_link.inverse(zeta) * ndtri(probability))

    @property
    def median_needs(self) -> int:
        return 1

    def median(self, predictors: Predictors) -> np.ndarray:
        eta, *_ = predictors
        return self._response_at(eta, 0.0)

    def simulate(self, generator: np.random.Generator, predictors: Predictors) -> np.ndarray:
        eta, zeta = predictors
        return self._response_at(eta, self.spread_link.inverse(zeta) * generator.normal(size=len(eta)))
