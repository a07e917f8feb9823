"""The extended-support beta mixture: a beta stretched to (-u, 1 + u) and censored, with u exponential of mean ν.

Densities, masses, the CDF and the moments all reduce to one integral over u; docs/mathematics.md derives that.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.core.families.base import MEAN, PRECISION, Average, Family, Predictor, Predictors, Role, RowTerms, pairs_of
from betajax.core.families.beta import Expansion
from betajax.core.families.point_masses import ClosedBeta, InflatedBeta
from betajax.core.roots import invert_cdf
from betajax.core.special import fast_log
from betajax.runtime.compilation import in_one_pass
from betajax.runtime.rowwise import over_rows

NODES = 48
_NODES_AT_ONCE = 4  # fewer cost more in the loop, and more leave the cache
_BISECTIONS = 22
_DEPTH = 23.0  # the integrand is followed until it has fallen by this much, in logs
_REACH = 40.0  # or for this many of its peak's standard deviations
_FIRST_EXCEEDANCE = -2.0


class Integrand(NamedTuple):
    """f((y + u) / (1 + 2u)) exp(-u / ν) / (1 + 2u)^power, for y ≤ ½ and a beta density f with shapes a and b."""

    y: Array
    a: Array
    b: Array
    rate: Array  # 1 / ν
    power: Any

    def _slope(self, u: Array) -> Array:
        """In ln u, of the logarithm. A shape below 1 is lifted, to centre the nodes where the integrand bends."""
        y, a, b, rate, power = self
        inner = (a - 1) / (y + u) + (b - 1) / (1 - y + u) - 2 * (a + b - 2 + power) / (1 + 2 * u) - rate
        return u * inner + jnp.maximum(2 - a, 1)

    def grid(self) -> tuple[Array, Array, Array, Array]:
        """Nodes are ln u = centre + width × sinh(first + step × index). Returns those four."""
        y, a, b, rate, _ = self

        def bisect(_: Any, bracket: tuple[Array, ...]) -> tuple[Array, ...]:
            middle = jnp.sqrt(bracket[0] * bracket[1])
            rising = self._slope(middle) > 0
            return in_one_pass((jnp.where(rising, middle, bracket[0]), jnp.where(rising, bracket[1], middle)))

        bracket = jnp.broadcast_arrays(1e-3 / (rate + 2 * (a + b) + 4), (a + b + 4) / rate, y)[:2]
        u = lax.fori_loop(0, _BISECTIONS, bisect, tuple(bracket))[0]
        deviation = lax.rsqrt(jnp.maximum(-jax.jvp(self._slope, (u,), (u,))[1], 1))
        slow_tail = jnp.minimum(_DEPTH * jnp.maximum(1 / a - 1, 0), jnp.where(y > 0, fast_log(1 + u / y), np.inf))
        left = jnp.minimum(_REACH * deviation, _DEPTH) + jnp.minimum(slow_tail, 1e15)
        right = jnp.minimum(_REACH * deviation, fast_log(1 + 8 * deviation + _DEPTH / (rate * u)))
        first, last = (fast_log(x + jnp.sqrt(x * x + 1)) for x in (left / (2 * deviation), right / (2 * deviation)))
        centre, width, first, step = in_one_pass((fast_log(u), 2 * deviation, -first, (first + last) / (NODES - 1)))
        return centre, width, first, step


def _integrate(at: Expansion, y: Array, mirrored: Array, log_nu: Array, power: Any) -> tuple[Array, list[Array]]:
    """The integral's logarithm; and under it, the means of three statistics of the score and of their products."""

    def pair(first: Any, second: Any) -> tuple[Array, Array]:
        return jnp.where(mirrored, second, first), jnp.where(mirrored, first, second)

    (a, b), (log_mu, log_rest) = pair(at.a, at.b), pair(at.mean.log_mu, at.mean.log_nu)
    (up, down), rate = pair(at.mean.dlog_mu, at.mean.dlog_nu), jnp.exp(-log_nu)
    centre, width, first, step = Integrand(*lax.stop_gradient((y, a, b, rate, power))).grid()

    def at_node(log_u: Array) -> tuple[Array, Array, list[Array]]:
        u = jnp.exp(log_u)
        shrink = 1 / (1 + 2 * u)
        log_z = fast_log(jnp.where(y > 0, y + u, 1.0) * shrink) + jnp.where(y > 0, 0.0, log_u)
        log_complement = fast_log((1 - y + u) * shrink)
        fit_a, fit_b = a * (log_z - log_mu), b * (log_complement - log_rest)
        level = fit_a + fit_b + (log_u - log_z) - log_complement - u * rate
        factor = shrink * jnp.where(power > 1, shrink, 1.0) * jnp.where(power > 2, shrink, 1.0)
        return level, factor * jnp.where(power > 3, shrink, 1.0), [up * fit_a + down * fit_b, fit_a + fit_b, u * rate]

    peak = lax.stop_gradient(at_node(centre)[0])

    def add_nodes(sums: list[Array], indexes: Array) -> tuple[list[Array], None]:
        rising = jnp.exp(first + step * lax.expand_dims(indexes, range(1, 1 + peak.ndim)))
        falling = 1 / rising
        level, factor, statistics = at_node(centre + 0.5 * width * (rising - falling))
        level, factor, *statistics = in_one_pass((level - peak, factor * (rising + falling), *statistics))
        weight = jnp.exp(level) * factor
        values: list[Any] = [1.0, *statistics, *(statistics[k] * statistics[j] for k, j in pairs_of(3))]
        # Added node by node: a reduction would cost a loop of its own for each sum.
        return [sum(jnp.unstack(weight * new), old) for old, new in zip(sums, values, strict=True)], None

    groups = jnp.arange(NODES, dtype=peak.dtype).reshape(-1, _NODES_AT_ONCE)
    (total, *sums), _ = lax.scan(add_nodes, [jnp.zeros_like(peak)] * 10, groups)
    return at.normaliser + peak + jnp.log(0.5 * width * step * total), [one / total for one in sums]


def _log_integral(family: "ExtendedBeta", columns: Sequence[Array], power: Any) -> list[Array]:
    y, mirrored, eta, zeta, log_nu = columns
    return [_integrate(family.expansion((eta, zeta)), y, mirrored > 0, log_nu, power)[0]]


class NoExceedance(InflatedBeta):
    """The extended beta's limit at ν = 0: a beta that never reaches a bound."""

    name = "extended-beta"


class ExtendedBeta(ClosedBeta):
    name = "extended-beta"
    has_expected_information = False
    is_costly = True
    least_curvature = 2e-4
    accuracy = 1e-6

    @property
    def declared_predictors(self) -> tuple[Predictor, ...]:
        return (MEAN, PRECISION, Predictor("exceedance", Role.OTHER))

    @property
    def has_one_peak(self) -> bool:
        return False

    @property
    def limit(self) -> Family:
        return NoExceedance(self.link, self.precision_link, masses=(False, False))

    def other_targets(self, average: Average) -> tuple[Any, ...]:
        return (_FIRST_EXCEEDANCE,)

    def row_terms(self, response: Any, predictors: Sequence[Array]) -> RowTerms:
        at, inside, y = self.expansion(predictors), response.inside, response.interior.y
        near, mirrored = inside * jnp.minimum(y, 1 - y), (y > 0.5) | (response.high > 0)
        log_integral, moments = _integrate(at, near, mirrored, predictors[2], 2 - inside)
        means, products = moments[:3], dict(zip(pairs_of(3), moments[3:], strict=True))
        # Louis: the information if u and the beta variable were seen, less the variance of that case's score.
        seen = at.terms(log_integral - inside * predictors[2], *means[:2])
        information = seen.information | {(0, 2): 0.0, (1, 2): 0.0, (2, 2): means[2]}
        excess = {(k, j): seen.excess.get((k, j), 0.0) - products[k, j] + means[k] * means[j] for k, j in pairs_of(3)}
        return RowTerms(seen.loglik, (*seen.score, means[2] - inside), information, excess).through(at.phi)

    def plain_log_density(self, y: Array, predictors: Sequence[Array]) -> Array:
        """By a long, fixed rule, which resolves a precision of up to some thousands."""
        steps = np.linspace(-7, 3.8, 541)[:, None]
        log_t = steps - np.exp(-steps - 2)
        u, on_bound = jnp.exp(log_t + predictors[2]), (y == 0) | (y == 1)
        log_gamma, a, b = self.plain_shapes(predictors)
        log_near = log_t + predictors[2]
        log_z, log_rest = (jnp.where(x > 0, jnp.log(jnp.where(x > 0, x, 1) + u), log_near) for x in (y, 1 - y))
        log_f = log_gamma + (a - 1) * log_z + (b - 1) * log_rest - (a + b - 1 + on_bound) * jnp.log1p(2 * u)
        log_weights = log_t - np.exp(log_t) + np.log(0.02 * (1 + np.exp(-steps - 2)))
        return jax.nn.logsumexp(log_f + log_weights, axis=0) + on_bound * predictors[2]

    def _integral(self, y: Any, mirrored: Any, predictors: Predictors, power: int) -> np.ndarray:
        return np.exp(over_rows(_log_integral, self, [y, mirrored, *predictors], np.float64(power))[0])

    def point_masses(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        return self._integral(0, False, predictors, 2), self._integral(0, True, predictors, 2)

    def _overshoots(self, predictors: Predictors, order: int) -> list[np.ndarray]:
        """E[(distance beyond the bound)^order] / order!, for each bound, before censoring."""
        return [np.exp(order * predictors[2]) * self._integral(0, side, predictors, 2 + order) for side in (0, 1)]

    def mean(self, predictors: Predictors) -> np.ndarray:
        mu, (below, above) = self.beta.mean(predictors), self._overshoots(predictors, 1)
        # Only rounding can take this past a bound.
        return np.clip(mu + np.exp(predictors[2]) * (2 * mu - 1) + below - above, 0, 1)

    def variance(self, predictors: Predictors) -> np.ndarray:
        nu, offset, spread = np.exp(predictors[2]), self.beta.mean(predictors) - 0.5, self.beta.variance(predictors)
        centre = 0.5 + (1 + 2 * nu) * offset
        uncensored = ((1 + 2 * nu) ** 2 + 4 * nu**2) * spread + (2 * nu * offset) ** 2
        (below, above), squares = self._overshoots(predictors, 1), sum(self._overshoots(predictors, 2))
        return np.maximum(uncensored - 2 * (squares + centre * below + (1 - centre) * above) - (below - above) ** 2, 0)

    def cdf(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        within = np.clip(y, 0, 1)
        crossing = (1 - 2 * within) * self._integral(np.minimum(within, 1 - within), within > 0.5, predictors, 2)
        return np.where(y < 0, 0.0, np.where(y >= 1, 1.0, np.clip(self.beta.cdf(y, predictors) + crossing, 0, 1)))

    def quantile(self, probability: Any, predictors: Predictors) -> np.ndarray:
        wanted, *spread = np.broadcast_arrays(probability, *predictors)
        flat, zeros = [one.ravel() for one in spread], np.zeros(wanted.size)
        found = invert_cdf(lambda y, rows: self.cdf(y, [one[rows] for one in flat]), wanted.ravel(), zeros, zeros + 1)
        return found.reshape(wanted.shape)

    def simulate(self, generator: np.random.Generator, predictors: Predictors) -> np.ndarray:
        u = np.exp(predictors[2]) * generator.standard_exponential(len(predictors[0]))
        return np.clip((1 + 2 * u) * self.beta.simulate(generator, predictors) - u, 0, 1)
