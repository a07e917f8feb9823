"""The extended-support beta mixture: a beta stretched to (-u, 1 + u) and censored, with u exponential of mean ν."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core.families.base import Family
from betajax.core.families.beta import Beta
from betajax.core.families.closed import (
    ClosedLikelihood,
    ClosedSettings,
    ClosedStarts,
    ClosedStatistics,
    cdf_on_closed_interval,
)
from betajax.core.families.exceedance import Integrand
from betajax.core.families.inflated import InflatedBeta
from betajax.core.families.predictive import PredictiveDistribution, Predictors
from betajax.core.families.row_likelihood import RowTerms
from betajax.core.families.settings import MEAN, PRECISION, Predictor, Role
from betajax.core.families.starting_values import Average
from betajax.core.roots import invert_cdf
from betajax.runtime.routes import fusing_pays
from betajax.runtime.rowwise import over_rows
from betajax.runtime.threads import in_pieces

_STARTING_LOG_NU = -2.0
# These estimates decide when the predictions' integral is worth compiling.
_HOST_SECONDS_PER_CALL = 1e-3
_HOST_SECONDS_PER_ROW = 2e-6
_COMPILE_SECONDS = 0.6
_HOST_ROWS_AT_ONCE = 4096


class ExtendedLikelihood(ClosedLikelihood):
    has_expected_information = False
    is_costly = True
    least_curvature = 2e-4
    accuracy = 1e-6

    def row_terms(self, statistics: ClosedStatistics, predictors: Sequence[Array]) -> RowTerms:
        eta, zeta, log_nu = predictors
        beta = self.beta.expansion(eta, zeta)
        y = statistics.interior.y
        inside = statistics.inside
        distance = inside * jnp.minimum(y, 1 - y)
        from_upper = (y > 0.5) | (statistics.on_upper > 0)
        integrand = Integrand.of(beta, distance, from_upper, log_nu, power=2 - inside)
        log_integral, means, covariances = integrand.log_integral_and_moments()
        mean_statistic, precision_statistic, u_over_nu = means

        # By Louis's identity, the observed information is that of the complete data, in which u is seen too, minus
        # the covariance of the complete data's score.
        loglik = beta.normaliser + log_integral - inside * log_nu
        complete = beta.row_terms(loglik, mean_statistic, precision_statistic)
        information = complete.information | {(0, 2): 0.0, (1, 2): 0.0, (2, 2): u_over_nu}
        observed_minus_expected = {
            pair: complete.observed_minus_expected.get(pair, 0.0) - covariance
            for pair, covariance in covariances.items()
        }
        score = (*complete.score, u_over_nu - inside)
        return RowTerms(loglik, score, information, observed_minus_expected).with_spread_link(beta.phi)

    def plain_log_density(self, y: Array, predictors: Sequence[Array]) -> Array:
        """Integrate over t = u/ν by a long, fixed rule, which resolves a precision of up to some thousands."""
        eta, zeta, log_nu = predictors
        steps = np.linspace(-7, 3.8, 541)[:, None]
        log_t = steps - np.exp(-steps - 2)
        log_weights = log_t - np.exp(log_t) + np.log(0.02 * (1 + np.exp(-steps - 2)))
        log_u = log_t + log_nu
        u = jnp.exp(log_u)

        def log_plus_u(x: Array) -> Array:
            return jnp.where(x > 0, jnp.log(jnp.where(x > 0, x, 1) + u), log_u)

        normaliser, a, b = self.beta.plain_shapes(eta, zeta)
        on_bound = (y == 0) | (y == 1)
        log_integrand = normaliser + (a - 1) * log_plus_u(y) + (b - 1) * log_plus_u(1 - y)
        log_integrand -= (a + b - 1 + on_bound) * jnp.log1p(2 * u)
        return jax.nn.logsumexp(log_integrand + log_weights, axis=0) + on_bound * log_nu


class ExtendedStarts(ClosedStarts):
    def other_targets(self, average: Average) -> tuple[Any, ...]:
        return (_STARTING_LOG_NU,)

    @property
    def has_one_maximum(self) -> bool:
        return False


def _log_integral(beta: Beta, columns: Sequence[Any], power: Any) -> list[Any]:
    distance, from_upper, eta, zeta, log_nu = columns
    expansion = beta.expansion(eta, zeta)
    return [expansion.normaliser + Integrand.of(expansion, distance, from_upper > 0, log_nu, power).log_integral()]


def _log_integral_on_host(beta: Beta, columns: Sequence[Any], power: Any) -> np.ndarray:
    shaped = np.broadcast_arrays(*columns)
    flat = [column.astype(float).ravel() for column in shaped]

    def of_piece(rows: slice) -> np.ndarray:
        (log_integral,) = _log_integral(beta, [column[rows] for column in flat], power)
        return log_integral

    with np.errstate(all="ignore"):
        return in_pieces(of_piece, shaped[0].size, _HOST_ROWS_AT_ONCE).reshape(shaped[0].shape)


class ExtendedDistribution(ClosedSettings, PredictiveDistribution):
    def _integral(self, distance: Any, from_upper: Any, predictors: Predictors, power: int) -> np.ndarray:
        """Return the integral that `Integrand` describes. It is compiled only once there is enough work for it."""
        columns = [distance, from_upper, *predictors]
        host_seconds = _HOST_SECONDS_PER_CALL + _HOST_SECONDS_PER_ROW * np.broadcast(*columns).size
        if fusing_pays((_log_integral, self.beta), host_seconds, _COMPILE_SECONDS):
            (log_integral,) = over_rows(_log_integral, self.beta, columns, np.float64(power))
        else:
            log_integral = _log_integral_on_host(self.beta, columns, np.float64(power))
        return np.exp(log_integral)

    def point_masses(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        return self._integral(0, False, predictors, 2), self._integral(0, True, predictors, 2)

    def _overshoots(self, predictors: Predictors, order: int) -> tuple[np.ndarray, np.ndarray]:
        """For each bound, return E[(distance beyond the bound)^order] / order!, before censoring."""
        _, _, log_nu = predictors
        scale = np.exp(order * log_nu)
        below = scale * self._integral(0, False, predictors, 2 + order)
        above = scale * self._integral(0, True, predictors, 2 + order)
        return below, above

    def mean(self, predictors: Predictors) -> np.ndarray:
        _, _, log_nu = predictors
        mu = self.beta.mean(predictors)
        below, above = self._overshoots(predictors, 1)
        # Only rounding can take the mean past a bound.
        return np.clip(mu + np.exp(log_nu) * (2 * mu - 1) + below - above, 0, 1)

    def variance(self, predictors: Predictors) -> np.ndarray:
        _, _, log_nu = predictors
        nu = np.exp(log_nu)
        from_middle = self.beta.mean(predictors) - 0.5
        uncensored_mean = 0.5 + (1 + 2 * nu) * from_middle
        mean_square_stretch = (1 + 2 * nu) ** 2 + 4 * nu**2
        uncensored_variance = mean_square_stretch * self.beta.variance(predictors) + (2 * nu * from_middle) ** 2

        below, above = self._overshoots(predictors, 1)
        half_squares = sum(self._overshoots(predictors, 2))
        lost_to_censoring = 2 * (half_squares + uncensored_mean * below + (1 - uncensored_mean) * above)
        return np.maximum(uncensored_variance - lost_to_censoring - (below - above) ** 2, 0)

    def cdf(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        within = np.clip(y, 0, 1)
        distance = np.minimum(within, 1 - within)
        # Stretching carries this much probability down past y, or up past it if the sign is negative.
        crossing = (1 - 2 * within) * self._integral(distance, within > 0.5, predictors, 2)
        return cdf_on_closed_interval(y, np.clip(self.beta.cdf(y, predictors) + crossing, 0, 1))

    def quantile(self, probability: Any, predictors: Predictors) -> np.ndarray:
        wanted, *shaped = np.broadcast_arrays(probability, *predictors)
        flat = [predictor.ravel() for predictor in shaped]

        def cdf_of_rows(y: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return self.cdf(y, [predictor[rows] for predictor in flat])

        quantiles = invert_cdf(cdf_of_rows, wanted.ravel(), np.zeros(wanted.size), np.ones(wanted.size))
        return quantiles.reshape(wanted.shape)

    def simulate(self, generator: np.random.Generator, predictors: Predictors) -> np.ndarray:
        eta, _, log_nu = predictors
        u = np.exp(log_nu) * generator.standard_exponential(len(eta))
        return np.clip((1 + 2 * u) * self.beta.simulate(generator, predictors) - u, 0, 1)


class NoExceedance(InflatedBeta):
    """The extended beta's limit at ν = 0, which is a beta that never reaches a bound."""

    name = "extended-beta"


class ExtendedBeta(ExtendedLikelihood, ExtendedStarts, ExtendedDistribution, Family):
    """The third predictor is ln ν."""

    name = "extended-beta"

    @property
    def declared_predictors(self) -> tuple[Predictor, ...]:
        return (MEAN, PRECISION, Predictor("exceedance", Role.OTHER))

    @property
    def limit(self) -> Family:
        return NoExceedance(self.link, self.precision_link, masses=(False, False))
