"""The extended beta with its exceedance on fixed Gauss–Laguerre nodes, as betareg defines it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core.families.base import Predictors, RowTerms, pairs_of
from betajax.core.families.extended import ExtendedBeta
from betajax.core.incomplete_beta import expanded, log_incomplete_beta, log_incomplete_beta_near
from betajax.core.special import fast_log
from betajax.runtime.compilation import in_one_pass


@functools.cache
def _rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights, by Golub and Welsch's method, less the nodes whose weight is lost in rounding."""
    order = np.arange(count)
    nodes, vectors = np.linalg.eigh(np.diag(2.0 * order + 1) + np.diag(order[1:], -1))
    kept = vectors[0] ** 2 > 1e-30
    return nodes[kept], vectors[0, kept] ** 2


def _censored(y: Array, a: Array, b: Array, u: Array) -> tuple[Array, Array, Array]:
    """The incomplete beta function's arguments. Rows inside the bounds get ones that converge at once."""
    return jnp.where(y == 1, b, a), jnp.where(y == 1, a, b), jnp.where((y > 0) & (y < 1), 1e-9, u / (1 + 2 * u))


@dataclass(frozen=True)
class LaguerreBeta(ExtendedBeta):
    nodes: int = 20

    def _stretches(self, y: Array, log_nu: Array) -> Array:
        return _rule(self.nodes)[0].astype(y.dtype).reshape(-1, *[1] * y.ndim) * jnp.exp(log_nu)

    def _log_weights(self, y: Array) -> np.ndarray:
        return np.log(_rule(self.nodes)[1]).astype(y.dtype).reshape(-1, *[1] * y.ndim)

    def row_terms(self, response: Any, predictors: Sequence[Array]) -> RowTerms:
        y = jnp.broadcast_arrays(response.inside * response.interior.y + response.high, *predictors)[0]
        at, u, inside = self.expansion(predictors), self._stretches(y, predictors[2]), response.inside > 0
        up, down = at.mean.dlog_mu, at.mean.dlog_nu

        # A row inside the bounds has a beta density at each node. It depends on ν through its two statistics.
        shrink = 1 / (1 + 2 * u)
        log_z, log_rest = fast_log((y + u) * shrink), fast_log((1 - y + u) * shrink)
        fit_a, fit_b = at.a * (log_z - at.mean.log_mu), at.b * (log_rest - at.mean.log_nu)
        level = at.normaliser + fit_a + fit_b - log_z - log_rest + fast_log(shrink)
        dense = at.terms(level, up * fit_a + down * fit_b, fit_a + fit_b)
        low, high, both = u / (y + u), u / (1 - y + u), 2 * u * shrink
        moved_a, moved_b = at.a * (low - both), at.b * (high - both)
        bend = (at.a - 1) * low * (1 - low) + (at.b - 1) * high * (1 - high) - (at.a + at.b - 1) * both * (1 - both)
        hessian = {pair: -dense.curvature(*pair) for pair in dense.information}
        hessian |= {(0, 2): up * moved_a + down * moved_b, (1, 2): moved_a + moved_b, (2, 2): bend}
        of_density = [
            level,
            *dense.score,
            moved_a + moved_b + both - low - high,
            *(hessian[pair] for pair in pairs_of(3)),
        ]

        # A row on a bound has a tail probability.
        censored = _censored(y, at.a, at.b, u)
        log_tail = log_incomplete_beta_near(*censored)

        def tail(eta: Array, log_phi: Array, log_nu: Array) -> Array:
            share, grown = eta * (1 + 0.5 * eta * at.mean.bend), jnp.exp(log_phi)
            moved = _censored(
                y, at.a * (1 + up * share) * grown, at.b * (1 + down * share) * grown, u * jnp.exp(log_nu)
            )
            return log_tail(*(new - old for new, old in zip(moved, censored, strict=True)))

        chosen = (jnp.where(inside, *pair) for pair in zip(of_density, expanded(tail, 3, y), strict=True))
        level, *rest = in_one_pass(tuple(chosen))
        level += self._log_weights(y)
        loglik = jax.nn.logsumexp(level, axis=0)
        shares = jnp.exp(level - loglik)
        score = tuple(jnp.sum(shares * one, axis=0) for one in rest[:3])
        information = dense.information | {(0, 2): 0.0, (1, 2): 0.0, (2, 2): 1.0}
        excess = {
            (k, j): score[k] * score[j] - jnp.sum(shares * (second + rest[k] * rest[j]), axis=0) - information[k, j]
            for (k, j), second in zip(pairs_of(3), rest[3:], strict=True)
        }
        return RowTerms(loglik, score, information, excess).through(at.phi)

    def plain_log_density(self, y: Array, predictors: Sequence[Array]) -> Array:
        (normaliser, a, b), u = self.plain_shapes(predictors), self._stretches(y, predictors[2])
        density = normaliser + (a - 1) * jnp.log(y + u) + (b - 1) * jnp.log(1 - y + u) - (a + b - 1) * jnp.log1p(2 * u)
        levels = jnp.where((y > 0) & (y < 1), density, log_incomplete_beta(*_censored(y, a, b, u)))
        return jax.nn.logsumexp(levels + self._log_weights(y), axis=0)

    def _average(self, predictors: Predictors, given: Callable[..., Any]) -> Any:
        """Of given(a, b, u, edge) over the nodes, where the beta variable is censored at edge and 1 - edge."""
        (a, b), nu = self.shapes(predictors), np.exp(predictors[2])
        return sum(w * given(a, b, t * nu, t * nu / (1 + 2 * t * nu)) for t, w in zip(*_rule(self.nodes), strict=True))

    def point_masses(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import betainc

        low, high = self._average(predictors, lambda a, b, _, edge: betainc([a, b], [b, a], edge))
        return low, high

    def _overshoots(self, predictors: Predictors, order: int) -> list[np.ndarray]:
        from scipy.special import betainc

        def given(first: np.ndarray, second: np.ndarray, u: np.ndarray, edge: np.ndarray) -> np.ndarray:
            a, b = np.array([first, second]), np.array([second, first])
            mass, mean = betainc(a, b, edge), a / (a + b) * betainc(a + 1, b, edge)
            if order == 1:
                return (1 + 2 * u) * (edge * mass - mean)
            square = a * (a + 1) / ((a + b) * (a + b + 1)) * betainc(a + 2, b, edge)
            return (1 + 2 * u) ** 2 * (edge**2 * mass - 2 * edge * mean + square) / 2

        return list(self._average(predictors, given))

    def cdf(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        from scipy.special import betainc

        inside = self._average(predictors, lambda a, b, u, _: betainc(a, b, (np.clip(y, 0, 1) + u) / (1 + 2 * u)))
        return np.where(y < 0, 0.0, np.where(y >= 1, 1.0, inside))
