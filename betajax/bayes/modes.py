"""The posterior's modes, and the quadratic approximations of the likelihood there that guide the other estimators."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax

from betajax.bayes.prior_density import Prior
from betajax.core.families import Family
from betajax.core.likelihood import Evaluation, Likelihood
from betajax.core.rows import PackedRows, Rows
from betajax.fitting.objective import evaluator
from betajax.fitting.ranking import log_mass
from betajax.fitting.search import plan_for
from betajax.fitting.starts import starts_from
from betajax.runtime.compilation import Program
from betajax.runtime.threads import map_on_cores
from betajax.solvers.base import Estimate, Objective, Policy, Status
from betajax.solvers.multistart import search_by_newton

_MOST_MODES = 8
_MOST_POINTS, _ROWS_PER_CALL = 500, 4e6


class Target(NamedTuple):
    """A posterior, in whitened coordinates."""

    family: Family
    data: PackedRows
    prior: Prior

    @property
    def total_weight(self) -> float:
        return float(np.sum(self.data.rows.blocks.weights))


class Modes(NamedTuple):
    """Best first. Near each, the log-likelihood is about pull·θ - ½ θᵀ curvature θ."""

    point: Any
    curvature: Any
    pull: Any
    share: Any  # of the posterior's mass, by the Laplace approximation

    @classmethod
    def single(cls, point: np.ndarray, curvature: np.ndarray, gradient: np.ndarray) -> "Modes":
        return cls(point[None], curvature[None], (curvature @ point + gradient)[None], np.ones(1))


def search_posterior(family: Family, data: PackedRows, prior: Prior, seed: int) -> Estimate:
    likelihood = evaluator(family, data)
    share = 1 / np.sum(data.rows.blocks.weights)
    precision = prior.precision()

    def posterior(point: np.ndarray, observed: Any) -> Evaluation:
        belief = Evaluation(prior.log_density(point), prior.gradient(point), precision).scaled(share)
        return Evaluation(*map(np.add, likelihood(point, observed), belief))

    starts = starts_from(family, data.on_host(), plan_for(family, data, None, seed))
    return search_by_newton(Objective(posterior), starts, Policy())


def find_modes(target: Target, seed: int) -> Modes | None:
    """By multi-start, with each shrinkage prior replaced by a normal of its scale. None if there is no mode."""
    family, data, prior = target
    outcome = search_posterior(family, data, prior, seed)
    if not len(peaks := np.flatnonzero(outcome.status == Status.CONVERGED)):
        return None
    weight = target.total_weight
    masses = log_mass(outcome, weight)[peaks]
    order = np.argsort(-masses)[:_MOST_MODES]
    points, factors = outcome.point[peaks[order]], outcome.factor[peaks[order]]
    curvatures = weight * factors @ factors.transpose(0, 2, 1) - prior.precision()
    shares = np.exp(masses[order] - masses.max())
    return Modes(
        points, curvatures, np.einsum("mij,mj->mi", curvatures, points) - prior.gradient(points), shares / shares.sum()
    )


def expansion_at(target: Target, point: np.ndarray) -> Modes | None:
    """From the expected information, which is positive semi-definite anywhere that the likelihood is finite."""
    found = evaluator(target.family, target.data)(point, 0.0).scaled(target.total_weight)
    finite = all(np.isfinite(part).all() for part in found)
    return Modes.single(point, found.curvature, found.gradient) if finite else None


@Program
def _some_logliks(family: Family, rows: Rows, points: Any, count: Any) -> Array:
    value = Likelihood.of(family, rows).value
    return lax.fori_loop(
        np.int32(0), count, lambda index, found: found.at[index].set(value(points[index])), 0 * points[:, 0]
    )


def logliks(family: Family, rows: Rows, points: np.ndarray) -> np.ndarray:
    """At many points, on all cores, in calls that are short enough for Ctrl-C to work."""

    def of_piece(some: np.ndarray) -> np.ndarray:
        padded = np.resize(some, (_MOST_POINTS, some.shape[1]))
        return np.asarray(_some_logliks(family, rows, padded, np.int32(len(some))))[: len(some)]

    size = int(np.clip(_ROWS_PER_CALL / rows.blocks.weights.size, 1, _MOST_POINTS))
    pieces = np.split(points, range(size, len(points), size))
    # Devices that share the rows must all get their calls in the same order.
    return np.concatenate(list(map(of_piece, pieces)) if rows.used is None else map_on_cores(of_piece, pieces))
