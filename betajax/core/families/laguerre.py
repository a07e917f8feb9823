"""The extended beta with its exceedance on fixed Gauss–Laguerre nodes, as betareg defines it.

It keeps the extended beta's starting values, and replaces the integrals in the other two parts with sums.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core.families.beta import BetaExpansion
from betajax.core.families.closed import ClosedSettings, ClosedStatistics, cdf_on_closed_interval
from betajax.core.families.extended import ExtendedBeta, ExtendedDistribution, ExtendedLikelihood
from betajax.core.families.predictive import Predictors
from betajax.core.families.row_likelihood import RowTerms
from betajax.core.incomplete_beta import jet_at_zero, log_incomplete_beta, log_incomplete_beta_near
from betajax.core.row_kernel import pairs_of
from betajax.core.special import fast_log, reciprocal
from betajax.runtime.compilation import in_one_pass


@functools.cache
def _rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes and weights by Golub and Welsch's method, without the nodes whose weight is lost in rounding."""
    order = np.arange(count)
    nodes, vectors = np.linalg.eigh(np.diag(2.0 * order + 1) + np.diag(order[1:], -1))
    weights = vectors[0] ** 2
    kept = weights > 1e-30
    return nodes[kept], weights[kept]


def _tail_arguments(y: Array, a: Array, b: Array, u: Array) -> tuple[Array, Array, Array]:
    """Return the arguments of the incomplete beta function that gives a bound's probability.

    Rows inside the bounds get arguments for which it converges at once.
    """
    near_shape = jnp.where(y == 1, b, a)
    far_shape = jnp.where(y == 1, a, b)
    edge = jnp.where((y > 0) & (y < 1), 1e-9, u / (1 + 2 * u))
    return near_shape, far_shape, edge


def _log_density_at_nodes(y: Array, beta: BetaExpansion, u: Array) -> list[Array]:
    """For a row inside the bounds, return the log-density given u, and its first and second derivatives."""
    mean, _, a, b, *_ = beta
    shrink = reciprocal(1 + 2 * u)
    log_z = fast_log((y + u) * shrink)
    log_z_complement = fast_log((1 - y + u) * shrink)
    term_a = a * (log_z - mean.log_mu)
    term_b = b * (log_z_complement - mean.log_complement)
    log_density = beta.normaliser + term_a + term_b - log_z - log_z_complement + fast_log(shrink)
    terms = beta.row_terms(log_density, mean.dlog_mu * term_a + mean.dlog_complement * term_b, term_a + term_b)

    # These are the derivatives in ln ν of the logarithms of y + u, 1 - y + u and 1 + 2u, and then of the two terms.
    lower = u / (y + u)
    upper = u / (1 - y + u)
    stretch = 2 * u * shrink
    dterm_a = a * (lower - stretch)
    dterm_b = b * (upper - stretch)
    exceedance_score = dterm_a + dterm_b + stretch - lower - upper

    hessian = {pair: -terms.curvature(*pair) for pair in terms.information}
    hessian[0, 2] = mean.dlog_mu * dterm_a + mean.dlog_complement * dterm_b
    hessian[1, 2] = dterm_a + dterm_b
    hessian[2, 2] = (
        (a - 1) * lower * (1 - lower) + (b - 1) * upper * (1 - upper) - (a + b - 1) * stretch * (1 - stretch)
    )
    return [log_density, *terms.score, exceedance_score, *(hessian[pair] for pair in pairs_of(3))]


def _log_mass_at_nodes(y: Array, beta: BetaExpansion, u: Array) -> tuple[Array, ...]:
    """For a row on a bound, return the log-probability given u, and its first and second derivatives."""
    mean = beta.mean
    arguments = _tail_arguments(y, beta.a, beta.b, u)
    log_tail = log_incomplete_beta_near(*arguments)

    def after_steps(in_eta: Array, in_log_phi: Array, in_log_nu: Array) -> Array:
        change_over_slope = in_eta * (1 + 0.5 * in_eta * mean.dlog_slope)  # This is exact to the second order.
        growth = jnp.exp(in_log_phi)
        a = beta.a * (1 + mean.dlog_mu * change_over_slope) * growth
        b = beta.b * (1 + mean.dlog_complement * change_over_slope) * growth
        moved = _tail_arguments(y, a, b, u * jnp.exp(in_log_nu))
        return log_tail(*map(jnp.subtract, moved, arguments))

    return jet_at_zero(after_steps, 3, y)


@dataclass(frozen=True)
class LaguerreSettings(ClosedSettings):
    nodes: int = 20


class LaguerreLikelihood(LaguerreSettings, ExtendedLikelihood):
    def _exceedances_and_log_weights(self, y: Array, log_nu: Array) -> tuple[Array, np.ndarray]:
        """Both have the nodes on a new first axis."""
        nodes, weights = _rule(self.nodes)
        shape = (len(nodes), *np.ones(y.ndim, int))
        exceedances = jnp.exp(log_nu) * nodes.astype(y.dtype).reshape(shape)
        return exceedances, np.log(weights).astype(y.dtype).reshape(shape)

    def row_terms(self, statistics: ClosedStatistics, predictors: Sequence[Array]) -> RowTerms:
        eta, zeta, log_nu = predictors
        y, *_ = jnp.broadcast_arrays(statistics.inside * statistics.interior.y + statistics.on_upper, *predictors)
        beta = self.beta.expansion(eta, zeta)
        u, log_weights = self._exceedances_and_log_weights(y, log_nu)

        alternatives = zip(_log_density_at_nodes(y, beta, u), _log_mass_at_nodes(y, beta, u), strict=True)
        chosen = tuple(jnp.where(statistics.inside > 0, inside, on_bound) for inside, on_bound in alternatives)
        node_loglik, *derivatives = in_one_pass(chosen)
        node_scores = derivatives[:3]
        node_hessian = dict(zip(pairs_of(3), derivatives[3:], strict=True))

        # The row is a mixture over the nodes, so its derivatives are moments under the nodes' posterior weights.
        loglik = jax.nn.logsumexp(node_loglik + log_weights, axis=0)
        posterior = jnp.exp(node_loglik + log_weights - loglik)
        score = tuple(jnp.sum(posterior * node_score, axis=0) for node_score in node_scores)
        information = beta.information | {(0, 2): 0.0, (1, 2): 0.0, (2, 2): 1.0}
        observed_minus_expected = {}
        for (k, j), second in node_hessian.items():
            second_moment = jnp.sum(posterior * (second + node_scores[k] * node_scores[j]), axis=0)
            observed_minus_expected[k, j] = score[k] * score[j] - second_moment - information[k, j]
        return RowTerms(loglik, score, information, observed_minus_expected).with_spread_link(beta.phi)

    def plain_log_density(self, y: Array, predictors: Sequence[Array]) -> Array:
        eta, zeta, log_nu = predictors
        normaliser, a, b = self.beta.plain_shapes(eta, zeta)
        u, log_weights = self._exceedances_and_log_weights(y, log_nu)
        log_density = normaliser + (a - 1) * jnp.log(y + u) + (b - 1) * jnp.log(1 - y + u)
        log_density -= (a + b - 1) * jnp.log1p(2 * u)
        log_mass = log_incomplete_beta(*_tail_arguments(y, a, b, u))
        return jax.nn.logsumexp(jnp.where((y > 0) & (y < 1), log_density, log_mass) + log_weights, axis=0)


class LaguerreDistribution(LaguerreSettings, ExtendedDistribution):
    def _average(self, given_u: Callable[[np.ndarray], np.ndarray], predictors: Predictors) -> Any:
        """Average a function of the exceedance over the nodes."""
        _, _, log_nu = predictors
        nu = np.exp(log_nu)
        return sum(weight * given_u(node * nu) for node, weight in zip(*_rule(self.nodes), strict=True))

    def point_masses(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import betainc

        a, b = self.beta.shapes(predictors)
        lower, upper = self._average(lambda u: betainc([a, b], [b, a], u / (1 + 2 * u)), predictors)
        return lower, upper

    def _overshoots(self, predictors: Predictors, order: int) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import betainc

        # The first axis holds the two bounds. The upper one has the shapes swapped.
        a = np.array(self.beta.shapes(predictors))
        b = a[::-1]

        def given_u(u: np.ndarray) -> np.ndarray:
            """The beta variable is censored below `edge`, so its partial moments up to there are needed."""
            edge = u / (1 + 2 * u)
            mass = betainc(a, b, edge)
            first_moment = a / (a + b) * betainc(a + 1, b, edge)
            if order == 1:
                return (1 + 2 * u) * (edge * mass - first_moment)
            second_moment = a * (a + 1) / ((a + b) * (a + b + 1)) * betainc(a + 2, b, edge)
            return (1 + 2 * u) ** 2 * (edge**2 * mass - 2 * edge * first_moment + second_moment) / 2

        below, above = self._average(given_u, predictors)
        return below, above

    def cdf(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        from scipy.special import betainc

        a, b = self.beta.shapes(predictors)
        within = np.clip(y, 0, 1)
        return cdf_on_closed_interval(y, self._average(lambda u: betainc(a, b, (within + u) / (1 + 2 * u)), predictors))


class LaguerreBeta(LaguerreLikelihood, LaguerreDistribution, ExtendedBeta):
    """The extended beta on `nodes` Gauss–Laguerre nodes."""
