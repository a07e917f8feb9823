"""The beta distribution with mean μ and precision φ. docs/mathematics.md derives the forms used here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.core.families import plain
from betajax.core.families.base import Family, Predictors, RowTerms, pulled_inside
from betajax.core.links import MEAN_LINKS
from betajax.core.special import (
    LOG_2PI,
    STIRLING_REMAINDERS,
    GammaRemainders,
    gamma_remainders,
    log_of_positive,
    log_ratio,
)


class Response(NamedTuple):
    y: Array
    log_y: Array
    log_complement: Array


class Beta(Family):
    name = "beta"
    submodels = ("mean", "precision")
    links = tuple(MEAN_LINKS)
    approximations = ("stirling",)
    precision_power = 1.0
    mean_needs = 1
    median_needs = 2

    def prepare(self, y: Array) -> Response:
        return Response(y, log_of_positive(y), log_of_positive(1 - y))

    def _remainders(self, x: Array, log_x: Array) -> GammaRemainders:
        return STIRLING_REMAINDERS if self.approximation else gamma_remainders(x, log_x)

    def row_terms(self, response: Response, predictors: Sequence[Array]) -> RowTerms:
        y, log_y, log_complement = response
        mean = MEAN_LINKS[self.link].expand(predictors[0])
        phi = self.spread_link.expand(predictors[1])
        a, b = mean.mu * phi.value, mean.nu * phi.value
        at_a = self._remainders(a, mean.log_mu + phi.log)
        at_b = self._remainders(b, mean.log_nu + phi.log)
        at_phi = self._remainders(phi.value, phi.log)

        residual = jnp.where(y < 0.5, y - mean.mu, mean.nu - (1 - y))
        fit_a = a * log_ratio(residual, mean.mu, log_y - mean.log_mu)
        fit_b = b * log_ratio(-residual, mean.nu, log_complement - mean.log_nu)
        fit = fit_a + fit_b
        normaliser = 0.5 * (phi.log + mean.log_mu + mean.log_nu - LOG_2PI) - log_y - log_complement
        loglik = fit + normaliser + at_phi.log_gamma - at_a.log_gamma - at_b.log_gamma

        up, down = mean.dlog_mu, mean.dlog_nu
        in_mean = up * (fit_a + at_a.digamma) + down * (fit_b + at_b.digamma)
        in_precision = fit + at_a.digamma + at_b.digamma - at_phi.digamma
        information = {
            (0, 0): up * up * (a + at_a.trigamma) + down * down * (b + at_b.trigamma),
            (0, 1): up * at_a.trigamma + down * at_b.trigamma,
            (1, 1): at_a.trigamma + at_b.trigamma - at_phi.trigamma,
        }
        excess = {(0, 0): -in_mean * mean.bend, (0, 1): -in_mean, (1, 1): -in_precision}
        return RowTerms(loglik, (in_mean, in_precision), information, excess).through(phi)

    def plain_log_density(self, y: Array, predictors: Sequence[Array]) -> Array:
        def log_gamma(x: Array) -> Array:
            return (x - 0.5) * jnp.log(x) - x + 0.5 * jnp.log(2 * jnp.pi) if self.approximation else lax.lgamma(x)

        phi = plain.SPREADS[self.precision_link](predictors[1])
        a, b = (share * phi for share in plain.MEANS[self.link](predictors[0]))
        return log_gamma(phi) - log_gamma(a) - log_gamma(b) + (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y)

    def location_of(self, response: Response) -> Array:
        return response.y

    def location_target(self, location: Array, average: Array) -> Array:
        inside = pulled_inside(location, average)
        return MEAN_LINKS[self.link].forward(inside, 1 - inside)

    def squared_error(self, response: Response, eta: Array) -> tuple[Array, Array]:
        mu, nu = MEAN_LINKS[self.link].inverse(eta)
        return (response.y - mu) ** 2, jnp.abs(mu * nu)

    def precision_from(self, inverse_dispersion: Array) -> Array:
        # The moment estimate subtracts 1, which can leave it negative.
        return jnp.maximum(inverse_dispersion - 1, 0.2 * inverse_dispersion)

    @property
    def has_one_peak(self) -> bool:
        return self.link == "logit"

    def _shares(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        """μ and 1 - μ, or NaN where the link leaves the unit interval."""
        link = MEAN_LINKS[self.link]
        eta = predictors[0]
        return link.inverse(eta if link.onto_unit_interval else np.where(eta < 0, eta, np.nan))

    def _shapes(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        (mu, nu), phi = self._shares(predictors), self.precision(predictors)
        tiny = np.finfo(float).tiny  # a shape that underflowed is a point mass, which SciPy accepts only as a limit
        return np.maximum(mu * phi, tiny), np.maximum(nu * phi, tiny)

    def mean(self, predictors: Predictors) -> np.ndarray:
        return self._shares(predictors)[0]

    def variance(self, predictors: Predictors) -> np.ndarray:
        mu, nu = self._shares(predictors)
        return mu * nu / (1 + self.precision(predictors))

    def cdf(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        from scipy.special import betainc

        return betainc(*self._shapes(predictors), np.clip(y, 0, 1))

    def quantile(self, probability: Any, predictors: Predictors) -> np.ndarray:
        from scipy.special import betaincinv

        return betaincinv(*self._shapes(predictors), probability)

    def simulate(self, generator: np.random.Generator, predictors: Predictors) -> np.ndarray:
        return generator.beta(*self._shapes(predictors))
