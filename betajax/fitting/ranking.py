"""Which of the places where the starts ended is the answer, and its covariance. This is for NumPy and JAX alike."""

from typing import Any

import numpy as np

from betajax.core import matrices
from betajax.core.families import Family
from betajax.core.families.row_likelihood import ROUNDING_CURVATURE
from betajax.runtime.backend import namespace, per_model, solve_triangular
from betajax.solvers.base import Estimate, Status


def is_maximum(estimates: Estimate) -> Any:
    return estimates.status == Status.CONVERGED.value


def without_plateaus(family: Family, estimates: Estimate, sizes: tuple[int, ...]) -> Estimate:
    """Where a bound's probability has reached 1, error in the last digits can pass for a maximum."""
    if not family.least_curvature:
        return estimates
    least = np.repeat([family.least_curvature, 0.0, *[ROUNDING_CURVATURE] * (len(sizes) - 2)], sizes)
    flat = (matrices.diagonal(estimates.factor) ** 2 < least).any(axis=-1) & is_maximum(estimates)
    return estimates._replace(status=namespace(flat).where(flat, Status.ASYMPTOTE.value, estimates.status))


def log_mass(estimates: Estimate, weight: Any) -> Any:
    """The log of the likelihood's volume around each estimate: loglik - ½ ln det(curvature).

    `weight` is the rows' total. The volume is in whitened coordinates, and leaves out (2π)^(parameters / 2).
    """
    xp = namespace(estimates.value)
    pivots = matrices.diagonal(estimates.factor)
    with np.errstate(divide="ignore", invalid="ignore"):  # a start that failed has no factor
        mass = weight * estimates.value - xp.log(pivots).sum(axis=-1) - 0.5 * pivots.shape[-1] * xp.log(weight)
    if estimates.free is None:
        return mass
    held = (~estimates.free.any(axis=-2)).sum(axis=-1)
    return mass - 0.5 * held * xp.log(2 * np.pi / weight)


def merit(estimates: Estimate, weight: Any, rank: str) -> Any:
    """The answer is the start with the greatest merit. One that reached no maximum has -inf."""
    score = log_mass(estimates, weight) if rank == "mass" else weight * estimates.value
    return namespace(score).where(is_maximum(estimates), score, -np.inf)


def height(estimates: Estimate) -> Any:
    """The value of the highest maximum. If no start reached a maximum, it is the highest value of any."""
    xp = namespace(estimates.value)
    of_maxima = xp.where(is_maximum(estimates), estimates.value, -np.inf).max(axis=0)
    return xp.where(is_maximum(estimates).any(axis=0), of_maxima, estimates.value.max(axis=0))


def reaches(loglik: Any, rival: Any) -> Any:
    """Whether a log-likelihood is as high as another, to the accuracy of a family's integrals."""
    return loglik >= rival - 1e-6 * (1 + abs(namespace(loglik, rival).nan_to_num(rival)))


def prefers_limit(at_limit: Estimate, estimates: Estimate, weight: Any) -> Any:
    """Whether the family's limit has a maximum that is as high as anything that the family itself reached."""
    return is_maximum(at_limit).any(axis=0) & reaches(weight * height(at_limit), weight * height(estimates))


def covariance_root(estimate: Estimate, basis: Any, weight: Any) -> Any:
    """R, such that Rᵀ R is the covariance of the user's coefficients, `basis @ point`. The factor is dense."""
    directions = basis if estimate.free is None else basis @ estimate.free
    return solve_triangular(estimate.factor, directions.mT) / per_model(per_model(weight**0.5))
