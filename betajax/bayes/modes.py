"""The posterior's modes, and the quadratic approximations of the likelihood there that guide the estimators."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from betajax.bayes.target import Target
from betajax.core.families import Family
from betajax.core.likelihood import Evaluation, Likelihood
from betajax.core.rows import HostRows, Rows
from betajax.fitting.objective import evaluator
from betajax.fitting.ranking import is_maximum, merit
from betajax.fitting.search import plan_for
from betajax.fitting.starts import starts_from
from betajax.runtime.backend import vector_times
from betajax.runtime.compilation import Program
from betajax.runtime.loops import scan
from betajax.runtime.rowwise import ROWS_PER_CALL
from betajax.runtime.threads import map_on_cores
from betajax.solvers.base import Estimate, Objective, Policy
from betajax.solvers.multistart import search_by_newton

_MOST_MODES = 8
_MOST_POINTS_PER_CALL = 500
_ROWS_PER_HOST_CALL = 16 * ROWS_PER_CALL
_ROWS_PER_FUSED_CALL = 4_000_000


class Modes(NamedTuple):
    """Each field has a leading axis of modes, and the one with the most mass is first.

    Near a mode, the log-likelihood is about linear_term·θ - ½ θᵀ curvature θ, plus a constant.
    """

    point: Any
    curvature: Any
    linear_term: Any
    share: Any  # This is the share of the posterior's mass, by the Laplace approximation.

    @classmethod
    def single(cls, point: np.ndarray, curvature: np.ndarray, gradient: np.ndarray) -> "Modes":
        """Expand the log-likelihood about one point."""
        return cls(point[None], curvature[None], (curvature @ point + gradient)[None], np.ones(1))

    @classmethod
    def of_gaussian(cls, target: Target, mean: np.ndarray, precision: np.ndarray) -> "Modes":
        """Return the expansion that, with the target's prior, gives this Gaussian."""
        return cls.single(mean, precision - target.prior.precision(), -target.prior.gradient(mean))


def _search_posterior(target: Target, seed: int) -> Estimate:
    family = target.family
    prior = target.prior
    likelihood = evaluator(family, target.data)
    share = 1 / target.total_weight
    precision = prior.precision()

    def posterior(point: np.ndarray, observed: Any) -> Evaluation:
        of_prior = Evaluation(prior.log_density(point), prior.gradient(point), precision).scaled(share)
        return Evaluation(*map(np.add, likelihood(point, observed), of_prior))

    starts = starts_from(family, target.data.on_host(), plan_for(family, target.data, None, seed))
    return search_by_newton(Objective(posterior), starts, Policy())


def find_modes(target: Target, seed: int) -> Modes | None:
    """Search from several starts, with a normal of the same scale for each shrinkage prior. None means no mode."""
    estimates = _search_posterior(target, seed)
    count = min(np.count_nonzero(is_maximum(estimates)), _MOST_MODES)
    if not count:
        return None
    weight = target.total_weight
    log_masses = merit(estimates, weight, "mass")
    order = np.argsort(-log_masses)[:count]
    best = estimates.at(order)
    curvatures = weight * best.factor @ best.factor.mT - target.prior.precision()
    linear_terms = vector_times(best.point, curvatures) - target.prior.gradient(best.point)
    masses = np.exp(log_masses[order] - log_masses.max())
    return Modes(best.point, curvatures, linear_terms, masses / masses.sum())


def expansion_at(target: Target, point: np.ndarray) -> Modes | None:
    """Expand with the expected information, which is never indefinite. None means that the likelihood is not finite."""
    found = evaluator(target.family, target.data)(point, 0.0).scaled(target.total_weight)
    is_finite = all(np.isfinite(part).all() for part in found)
    return Modes.single(point, found.curvature, found.gradient) if is_finite else None


@Program
def _fused_logliks(family: Family, rows: Rows, points: Any, count: Any) -> Array:
    likelihood = Likelihood.of(family, rows)
    return scan(lambda _, point: (None, likelihood.value(point)), None, points, count)[1]


def logliks(
    family: Family, rows: Rows | HostRows, points: np.ndarray, report: Callable[[int], None] = lambda _: None
) -> np.ndarray:
    """Evaluate the log-likelihood at many points, on all cores, in calls that are short enough for Ctrl-C to work."""

    def of_piece(piece: np.ndarray) -> np.ndarray:
        if isinstance(rows, HostRows):
            found = Likelihood(family, rows).value(piece)
        else:
            padded = np.resize(piece, (_MOST_POINTS_PER_CALL, piece.shape[1]))
            found = np.asarray(_fused_logliks(family, rows, padded, np.int32(len(piece))))[: len(piece)]
        report(len(piece))
        return found

    if isinstance(rows, HostRows):
        per_call = _ROWS_PER_HOST_CALL // len(rows.pieces[0].weights)
    else:
        per_call = _ROWS_PER_FUSED_CALL // rows.blocks.weights.size
    size = int(np.clip(per_call, 1, _MOST_POINTS_PER_CALL))
    pieces = np.split(points, range(size, len(points), size))
    if isinstance(rows, Rows) and rows.used is None:
        # Devices that share the rows must all get their calls in the same order.
        return np.concatenate([of_piece(piece) for piece in pieces])
    with np.errstate(all="ignore"):
        return np.concatenate(map_on_cores(of_piece, pieces))
