"""The beta family, with mean μ and precision φ. docs/mathematics.md derives the forms used here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.core.families import plain
from betajax.core.families.base import Family
from betajax.core.families.normal import to_link_scale
from betajax.core.families.predictive import PredictiveDistribution, Predictors, normal_quantile
from betajax.core.families.row_likelihood import ByPair, RowLikelihood, RowTerms
from betajax.core.families.starting_values import StartingValues, pulled_inside
from betajax.core.links import MEAN_LINKS, Mean, Positive
from betajax.core.special import (
    LOG_2PI,
    STIRLING_REMAINDERS,
    GammaRemainders,
    gamma_remainders,
    log_of_positive,
    log_ratio,
)
from betajax.runtime.backend import namespace
from betajax.runtime.threads import elementwise_on_cores


class BetaStatistics(NamedTuple):
    """The response and its two sufficient statistics."""

    y: Array
    log_y: Array
    log_complement: Array


class BetaExpansion(NamedTuple):
    """The parts of the log-density and its derivatives that do not depend on y.

    The rest depends on y through two terms: `term_a` is a ln(y/μ), and `term_b` is b ln((1 - y)/(1 - μ)).
    """

    mean: Mean
    phi: Positive
    a: Array
    b: Array
    at_a: GammaRemainders
    at_b: GammaRemainders
    at_phi: GammaRemainders

    @property
    def normaliser(self) -> Array:
        """The log-density is this plus both terms, minus ln(y(1 - y))."""
        stirling = 0.5 * (self.phi.log + self.mean.log_mu + self.mean.log_complement - LOG_2PI)
        return stirling + self.at_phi.log_gamma - self.at_a.log_gamma - self.at_b.log_gamma

    @property
    def information(self) -> ByPair:
        """The expected information about η and ln φ."""
        mean, _, a, b, at_a, at_b, at_phi = self
        dlog_a = mean.dlog_mu
        dlog_b = mean.dlog_complement
        return {
            (0, 0): dlog_a * dlog_a * (a + at_a.trigamma) + dlog_b * dlog_b * (b + at_b.trigamma),
            (0, 1): dlog_a * at_a.trigamma + dlog_b * at_b.trigamma,
            (1, 1): at_a.trigamma + at_b.trigamma - at_phi.trigamma,
        }

    def row_terms(self, loglik: Array, mean_statistic: Array, precision_statistic: Array) -> RowTerms:
        """Return the derivatives in η and ln φ, given the part of each score that depends on y.

        The mean's part is dlog_mu × term_a + dlog_complement × term_b, and the precision's is term_a + term_b.
        """
        mean = self.mean
        mean_score = mean_statistic + mean.dlog_mu * self.at_a.digamma + mean.dlog_complement * self.at_b.digamma
        precision_score = precision_statistic + self.at_a.digamma + self.at_b.digamma - self.at_phi.digamma
        observed_minus_expected = {
            (0, 0): -mean_score * mean.dlog_slope,
            (0, 1): -mean_score,
            (1, 1): -precision_score,
        }
        return RowTerms(loglik, (mean_score, precision_score), self.information, observed_minus_expected)


class BetaLikelihood(RowLikelihood):
    def prepare(self, y: Array) -> BetaStatistics:
        return BetaStatistics(y, log_of_positive(y), log_of_positive(1 - y))

    def _remainders(self, x: Array, log_x: Array) -> GammaRemainders:
        return STIRLING_REMAINDERS if self.approximation else gamma_remainders(x, log_x)

    def expansion(self, eta: Any, zeta: Any) -> BetaExpansion:
        """Return the parts that do not depend on y, for NumPy or JAX arrays."""
        mean = MEAN_LINKS[self.link].expand(eta)
        phi = self.spread_link.expand(zeta)
        a = mean.mu * phi.value
        b = mean.complement * phi.value
        at_a = self._remainders(a, mean.log_mu + phi.log)
        at_b = self._remainders(b, mean.log_complement + phi.log)
        at_phi = self._remainders(phi.value, phi.log)
        return BetaExpansion(mean, phi, a, b, at_a, at_b, at_phi)

    def row_terms(self, statistics: BetaStatistics, predictors: Sequence[Array]) -> RowTerms:
        y, log_y, log_complement = statistics
        eta, zeta = predictors
        expansion = self.expansion(eta, zeta)
        mean = expansion.mean
        residual = jnp.where(y < 0.5, y - mean.mu, mean.complement - (1 - y))
        term_a = expansion.a * log_ratio(residual, mean.mu, log_y - mean.log_mu)
        term_b = expansion.b * log_ratio(-residual, mean.complement, log_complement - mean.log_complement)
        loglik = term_a + term_b + expansion.normaliser - log_y - log_complement
        mean_statistic = mean.dlog_mu * term_a + mean.dlog_complement * term_b
        return expansion.row_terms(loglik, mean_statistic, term_a + term_b).with_spread_link(expansion.phi)

    @property
    def has_bias_formula(self) -> bool:
        return self.approximation is None

    def observed_minus_expected_per_score(self, predictors: Sequence[Array]) -> tuple[Any, Any, Any]:
        eta, zeta = predictors
        mean = MEAN_LINKS[self.link].expand(eta)
        phi = self.spread_link.expand(zeta)
        return -mean.dlog_slope, -phi.dlog, -phi.dlog - phi.d2log / phi.dlog

    def _plain_log_gamma(self, x: Array) -> Array:
        if self.approximation:
            return (x - 0.5) * jnp.log(x) - x + 0.5 * jnp.log(2 * jnp.pi)
        return lax.lgamma(x)

    def plain_shapes(self, eta: Array, zeta: Array) -> tuple[Array, Array, Array]:
        """Return -ln B(a, b), a and b, by the textbook formulas."""
        mu, complement = plain.MEANS[self.link](eta)
        phi = plain.SPREADS[self.precision_link](zeta)
        a = mu * phi
        b = complement * phi
        return self._plain_log_gamma(phi) - self._plain_log_gamma(a) - self._plain_log_gamma(b), a, b

    def plain_log_density(self, y: Array, predictors: Sequence[Array]) -> Array:
        normaliser, a, b = self.plain_shapes(*predictors)
        return normaliser + (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y)


class BetaStarts(StartingValues):
    def location_of(self, y: Any) -> Any:
        return y

    def location_target(self, location: Any, average: Any) -> Any:
        inside = pulled_inside(location, average)
        return MEAN_LINKS[self.link].forward(inside, 1 - inside)

    def squared_error(self, location: Any, eta: Any) -> tuple[Any, Any]:
        mu, complement = MEAN_LINKS[self.link].inverse(eta)
        return (location - mu) ** 2, abs(mu * complement)

    def precision_from(self, inverse_dispersion: Any) -> Any:
        # The moment estimate subtracts 1, which can leave it negative.
        return namespace(inverse_dispersion).maximum(inverse_dispersion - 1, 0.2 * inverse_dispersion)

    @property
    def has_one_maximum(self) -> bool:
        return self.link == "logit"


class BetaDistribution(PredictiveDistribution):
    """These methods ignore any predictors after the precision's, so a related family can pass all of its own."""

    @property
    def mean_needs(self) -> int:
        return 1

    def _mean_and_complement(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        """Return μ and 1 - μ, or NaN where the link leaves the unit interval."""
        eta, *_ = predictors
        link = MEAN_LINKS[self.link]
        if not link.onto_unit_interval:
            eta = np.where(eta < 0, eta, np.nan)
        return link.inverse(eta)

    def shapes(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        """Return a = μφ and b = (1 - μ)φ."""
        mu, complement = self._mean_and_complement(predictors)
        phi = self.precision(predictors)
        tiny = np.finfo(float).tiny  # A shape that underflowed is a point mass, which SciPy accepts only as a limit.
        return np.maximum(mu * phi, tiny), np.maximum(complement * phi, tiny)

    def mean(self, predictors: Predictors) -> np.ndarray:
        mu, _ = self._mean_and_complement(predictors)
        return mu

    def variance(self, predictors: Predictors) -> np.ndarray:
        mu, complement = self._mean_and_complement(predictors)
        return mu * complement / (1 + self.precision(predictors))

    def cdf(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        from scipy.special import betainc

        return elementwise_on_cores(betainc, *self.shapes(predictors), np.clip(y, 0, 1))

    def quantile(self, probability: Any, predictors: Predictors) -> np.ndarray:
        from scipy.special import betaincinv

        return elementwise_on_cores(betaincinv, *self.shapes(predictors), probability)

    def simulate(self, generator: np.random.Generator, predictors: Predictors) -> np.ndarray:
        draws = generator.beta(*self.shapes(predictors))
        # A draw can round to a bound, which this family never reaches.
        return np.clip(draws, np.finfo(float).tiny, np.nextafter(1, 0))

    def normal_score(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        from scipy.special import betainc

        a, b = self.shapes(predictors)
        below = self.cdf(y, predictors)
        above = 1 - below
        is_far = below > 0.999
        above[is_far] = betainc(b[is_far], a[is_far], 1 - y[is_far])
        return normal_quantile(below, above)

    def deviance_residual(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        """Compare with the model whose mean is y, as betareg does. That model is not quite the one that fits y best."""
        eta, zeta, *_ = predictors
        saturated = self.log_density(y, [to_link_scale(self.link, y), zeta])
        deviance = 2 * np.abs(saturated - self.log_density(y, [eta, zeta]))
        return np.sign(y - self.mean(predictors)) * np.sqrt(deviance)

    def crps(self, y: np.ndarray, predictors: Predictors) -> np.ndarray | None:
        from scipy.special import betaln, poch, xlog1py, xlogy

        a, b = self.shapes(predictors)
        within = np.clip(y, 0, 1)
        # Divided by a + b, these are a partial expectation below y, and half the mean distance between two draws.
        partial_expectation = np.exp(xlogy(a, within) + xlog1py(b, -within) - betaln(a, b))
        half_distance = poch(a, 0.5) * poch(b, 0.5) / poch(a + b, 0.5) / np.sqrt(np.pi)
        residual = y - a / (a + b)
        return residual * (2 * self.cdf(y, predictors) - 1) + (2 * partial_expectation - half_distance) / (a + b)


class Beta(BetaLikelihood, BetaStarts, BetaDistribution, Family):
    """y ~ Beta(μφ, (1 - μ)φ)."""

    name = "beta"
    links = tuple(MEAN_LINKS)
    approximations = ("stirling",)
    precision_power = 1.0
