"""The posterior's modes, and the quadratic approximations of the likelihood there that guide the other estimators."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from betajax.bayes.prior_density import Prior
from betajax.core.families import Family
from betajax.core.likelihood import Evaluation, Likelihood, evaluate
from betajax.core.rows import PackedRows, Rows
from betajax.fitting.search import plan_for
from betajax.fitting.starts import Plan, starts_from
from betajax.runtime.compilation import Program
from betajax.runtime.threads import map_on_cores
from betajax.solvers.base import Objective, Outcome, Policy, Status
from betajax.solvers.multistart import log_mass, search_by_newton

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


@Program
def search_posterior(family: Family, rows: Rows, prior: Prior, plan: Plan) -> Outcome:
    likelihood = Likelihood.of(family, rows)
    share, precision = 1 / likelihood.total_weight(), prior.precision()

    def posterior(point: Array, exactness: Any) -> Evaluation:
        parts = zip(
            likelihood.evaluate(point, exactness),
            (prior.log_density(point), prior.gradient(point), precision),
            strict=True,
        )
        return Evaluation(*(share * (data + belief) for data, belief in parts))

    objective = Objective(posterior, lambda point: posterior(point, 0.0)[:2])
    return search_by_newton(objective, starts_from(likelihood, plan), Policy())


def find_modes(target: Target, seed: int) -> Modes | None:
    """By multi-start, with each shrinkage prior replaced by a normal of its scale. None if there is no mode."""
    family, data, prior = target
    outcome = jax.device_get(search_posterior(family, data.rows, prior, plan_for(family, data, None, seed)))
    if not len(peaks := np.flatnonzero(outcome.status == Status.CONVERGED)):
        return None
    weight = target.total_weight
    masses = log_mass(weight * outcome.value[peaks], outcome.factor[peaks])
    order = np.argsort(-masses)[:_MOST_MODES]
    points, factors = outcome.point[peaks[order]], outcome.factor[peaks[order]]
    curvatures = weight * factors @ factors.transpose(0, 2, 1) - prior.precision()
    shares = np.exp(masses[order] - masses.max())
    return Modes(
        points, curvatures, np.einsum("mij,mj->mi", curvatures, points) - prior.gradient(points), shares / shares.sum()
    )


def expansion_at(target: Target, point: np.ndarray) -> Modes | None:
    """From the expected information, which is positive semi-definite anywhere that the likelihood is finite."""
    found = jax.device_get(evaluate(target.family, target.data.rows, point, np.float64(0)))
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
