"""The beta distribution with mean μ and precision φ. docs/mathematics.md derives the forms used here."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.core.families import plain
from betajax.core.families.base import Family, Predictors, RowTerms, Support, normal_quantile, pulled_inside
from betajax.core.families.normal import to_link_scale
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


class Response(NamedTuple):
    y: Array
    log_y: Array
    log_complement: Array


class Expansion(NamedTuple):
    """The parts of the log-density and its derivatives that do not depend on y."""

    mean: Mean
    phi: Positive
    a: Array
    b: Array
    at_a: GammaRemainders
    at_b: GammaRemainders
    at_phi: GammaRemainders

    @property
    def normaliser(self) -> Array:
        stirling = 0.5 * (self.phi.log + self.mean.log_mu + self.mean.log_nu - LOG_2PI)
        return stirling + self.at_phi.log_gamma - self.at_a.log_gamma - self.at_b.log_gamma

    def terms(self, loglik: Array, tilt: Array, fit: Array) -> RowTerms:
        """In η and ln φ. `fit` is a ln(y/μ) + b ln((1 - y)/ν); `tilt` weights its parts by dlog_mu and dlog_nu."""
        mean, _, a, b, at_a, at_b, at_phi = self
        up, down = mean.dlog_mu, mean.dlog_nu
        in_mean = tilt + up * at_a.digamma + down * at_b.digamma
        in_precision = fit + at_a.digamma + at_b.digamma - at_phi.digamma
        information = {
            (0, 0): up * up * (a + at_a.trigamma) + down * down * (b + at_b.trigamma),
            (0, 1): up * at_a.trigamma + down * at_b.trigamma,
            (1, 1): at_a.trigamma + at_b.trigamma - at_phi.trigamma,
        }
        excess = {(0, 0): -in_mean * mean.bend, (0, 1): -in_mean, (1, 1): -in_precision}
        return RowTerms(loglik, (in_mean, in_precision), information, excess)


class Beta(Family):
    name = "beta"
    links = tuple(MEAN_LINKS)
    approximations: ClassVar[tuple[str, ...]] = ("stirling",)
    precision_power = 1.0

    @property
    def mean_needs(self) -> int:
        return 1

    def prepare(self, y: Array) -> Response:
        return Response(y, log_of_positive(y), log_of_positive(1 - y))

    def _remainders(self, x: Array, log_x: Array) -> GammaRemainders:
        return STIRLING_REMAINDERS if self.approximation else gamma_remainders(x, log_x)

    def expansion(self, predictors: Sequence[Array]) -> Expansion:
        mean, phi = MEAN_LINKS[self.link].expand(predictors[0]), self.spread_link.expand(predictors[1])
        a, b = mean.mu * phi.value, mean.nu * phi.value
        at_a, at_b = self._remainders(a, mean.log_mu + phi.log), self._remainders(b, mean.log_nu + phi.log)
        return Expansion(mean, phi, a, b, at_a, at_b, self._remainders(phi.value, phi.log))

    def row_terms(self, response: Response, predictors: Sequence[Array]) -> RowTerms:
        y, log_y, log_complement = response
        at = self.expansion(predictors)
        mean = at.mean
        residual = jnp.where(y < 0.5, y - mean.mu, mean.nu - (1 - y))
        fit_a = at.a * log_ratio(residual, mean.mu, log_y - mean.log_mu)
        fit_b = at.b * log_ratio(-residual, mean.nu, log_complement - mean.log_nu)
        loglik = fit_a + fit_b + at.normaliser - log_y - log_complement
        return at.terms(loglik, mean.dlog_mu * fit_a + mean.dlog_nu * fit_b, fit_a + fit_b).through(at.phi)

    @property
    def has_bias_formula(self) -> bool:
        return self.approximation is None and self.support is Support.OPEN_INTERVAL

    def excess_per_score(self, predictors: Sequence[Array]) -> tuple[Any, Any, Any]:
        mean, phi = self.expansion(predictors)[:2]
        return -mean.bend, -phi.dlog, -phi.dlog - phi.d2log / phi.dlog

    def plain_shapes(self, predictors: Sequence[Array]) -> tuple[Array, Array, Array]:
        """-ln B(a, b), a and b, by the textbook formulas."""

        def log_gamma(x: Array) -> Array:
            return (x - 0.5) * jnp.log(x) - x + 0.5 * jnp.log(2 * jnp.pi) if self.approximation else lax.lgamma(x)

        phi = plain.SPREADS[self.precision_link](predictors[1])
        a, b = (share * phi for share in plain.MEANS[self.link](predictors[0]))
        return log_gamma(phi) - log_gamma(a) - log_gamma(b), a, b

    def plain_log_density(self, y: Array, predictors: Sequence[Array]) -> Array:
        normaliser, a, b = self.plain_shapes(predictors)
        return normaliser + (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y)

    def location_of(self, y: Any) -> Any:
        return y

    def location_target(self, location: Any, average: Any) -> Any:
        inside = pulled_inside(location, average)
        return MEAN_LINKS[self.link].forward(inside, 1 - inside)

    def squared_error(self, location: Any, eta: Any) -> tuple[Any, Any]:
        mu, nu = MEAN_LINKS[self.link].inverse(eta)
        return (location - mu) ** 2, abs(mu * nu)

    def precision_from(self, inverse_dispersion: Any) -> Any:
        # The moment estimate subtracts 1, which can leave it negative.
        return namespace(inverse_dispersion).maximum(inverse_dispersion - 1, 0.2 * inverse_dispersion)

    @property
    def has_one_peak(self) -> bool:
        return self.link == "logit"

    def _shares(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        """μ and 1 - μ, or NaN where the link leaves the unit interval."""
        link = MEAN_LINKS[self.link]
        eta = predictors[0]
        return link.inverse(eta if link.onto_unit_interval else np.where(eta < 0, eta, np.nan))

    def shapes(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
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

        return elementwise_on_cores(betainc, *self.shapes(predictors), np.clip(y, 0, 1))

    def normal_score(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        from scipy.special import betainc

        below = self.cdf(y, predictors)
        if self.support is not Support.OPEN_INTERVAL:
            return normal_quantile(below)
        far, above = below > 0.999, 1 - below
        above[far] = betainc(*(shape[far] for shape in self.shapes(predictors)[::-1]), 1 - y[far])
        return normal_quantile(below, above)

    def deviance_residual(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        """As betareg's: against the model whose mean is y, which is not quite the one that fits y best."""
        saturated = self.log_density(y, [to_link_scale(self.link, y), predictors[1]])
        return np.sign(y - self.mean(predictors)) * np.sqrt(2 * np.abs(saturated - self.log_density(y, predictors)))

    def crps(self, y: np.ndarray, predictors: Predictors) -> np.ndarray | None:
        from scipy.special import betaln, poch, xlog1py, xlogy

        if self.support is not Support.OPEN_INTERVAL:
            return None
        (a, b), within = self.shapes(predictors), np.clip(y, 0, 1)
        front = np.exp(xlogy(a, within) + xlog1py(b, -within) - betaln(a, b))
        half_gap = poch(a, 0.5) * poch(b, 0.5) / poch(a + b, 0.5) / np.sqrt(np.pi)
        return (y - a / (a + b)) * (2 * self.cdf(y, predictors) - 1) + (2 * front - half_gap) / (a + b)

    def quantile(self, probability: Any, predictors: Predictors) -> np.ndarray:
        from scipy.special import betaincinv

        return elementwise_on_cores(betaincinv, *self.shapes(predictors), probability)

    def simulate(self, generator: np.random.Generator, predictors: Predictors) -> np.ndarray:
        # A draw can round to a bound, which this family never reaches.
        return np.clip(generator.beta(*self.shapes(predictors)), np.finfo(float).tiny, np.nextafter(1, 0))
