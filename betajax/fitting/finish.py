"""The finishing step: fall back to the family's limit, rank the maxima, and build the covariance.

Plain, constrained and mixed fits all end here. Batches and `functional.fit` call the same rules in `ranking`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from betajax.core import matrices
from betajax.data.dataset import Dataset
from betajax.data.options import Information
from betajax.fitting.correction import small_sample_correction
from betajax.fitting.covariance import covariance_at
from betajax.fitting.diagnosis import explain_failure, failed_starts, unbounded_cause
from betajax.fitting.fitted import Errors, Estimator, Fitted, Maximum, Training
from betajax.fitting.objective import evaluator
from betajax.fitting.ranking import is_maximum, log_mass, merit, prefers_limit
from betajax.messages.wording import counted, listed
from betajax.solvers.base import Estimate

_FEW_ROWS_PER_PARAMETER = 3


class Attempt(NamedTuple):
    """Where an estimator's starts ended on one data set.

    A point holds the whitened coefficients, and after them any parameters of the estimator's own.
    """

    dataset: Dataset
    estimates: Estimate
    details: Any = None  # anything else that the estimator keeps, as a list by start


def best_attempt(attempt: Callable[[Dataset], Attempt | None], dataset: Dataset) -> Attempt:
    """Try the family, and also its limit if it has one. `attempt` may decline the limit by returning None."""
    found = attempt(dataset)
    assert found is not None
    limited = dataset.at_limit()
    at_limit = None if limited is None else attempt(limited)
    if at_limit is not None and prefers_limit(at_limit.estimates, found.estimates, dataset.total_weight):
        return at_limit
    return found


def ranked_starts(attempt: Attempt, rank: str) -> np.ndarray:
    """The starts that reached a maximum, best first."""
    (starts,) = is_maximum(attempt.estimates).nonzero()
    if len(starts) < 2:
        return starts
    merits = merit(attempt.estimates, attempt.dataset.total_weight, rank)
    return starts[np.argsort(-merits[starts], kind="stable")]


def with_factor_along(estimate: Estimate, curvature: matrices.Matrix) -> Estimate:
    """The estimate, with the factor of this curvature along its free directions."""
    if estimate.free is not None:
        curvature = matrices.filled_diagonal(estimate.free.T @ curvature @ estimate.free)
    return estimate._replace(factor=matrices.cholesky(curvature))


def finish(
    attempt: Attempt,
    rank: str,
    information: Information,
    estimator: Estimator = Estimator.MAXIMUM,
    refit: Callable[[Dataset], Fitted] | None = None,
) -> Fitted:
    """Raises `FitError`, with the cause, if no start reached a maximum."""
    dataset, estimates, _ = attempt
    order = ranked_starts(attempt, rank)
    if not len(order):
        raise explain_failure(dataset, estimates)
    size = sum(dataset.schema.sizes)
    weight = dataset.total_weight
    basis = dataset.basis
    log_jacobian = dataset.log_jacobian
    logliks = weight * estimates.value + log_jacobian
    masses = log_mass(estimates, weight) + log_jacobian + dataset.log_volume
    maxima = [Maximum(basis @ estimates.point[k, :size], float(logliks[k]), float(masses[k])) for k in order]

    best = estimates.at(order[0])
    point = best.point[:size]
    if information == "expected":
        best = with_factor_along(best, evaluator(dataset.schema.family, dataset.packed)(point, 0.0).curvature)
    if own_parameters := len(best.point) - size:
        basis = np.pad(basis, ((0, 0), (0, own_parameters)))
    free = None if best.free is None else best.free[:size]
    free_parameters = size if free is None else round(np.sum(free**2))
    is_restricted = free_parameters < size
    return Fitted(
        dataset.schema,
        maxima[0].params,
        loglik=maxima[0].loglik,
        estimator=estimator,
        covariance=covariance_at(best, basis, weight),
        errors=Errors(information),
        small_sample=functools.partial(
            small_sample_correction, dataset, point, information, free if is_restricted else None
        ),
        maxima=maxima,
        notes=(*_on_maxima(maxima), *_on_failures(dataset, estimates, best.value), *_on_size(dataset)),
        training=Training(dataset, point, refit),
        free_parameters=free_parameters if is_restricted else None,
    )


def _on_maxima(maxima: list[Maximum]) -> list[str]:
    if len(maxima) == 1:
        return []
    chosen = maxima[0]
    if any(other.loglik > chosen.loglik for other in maxima):
        reason = "it has the most mass, but is not the highest, which is a narrower spike. rank='loglik' takes that."
    elif any(other.log_mass > chosen.log_mass for other in maxima):
        reason = "it is the highest, but a wider one has more mass. rank='mass' takes that."
    else:
        reason = "it is the highest and has the most mass."
    logliks = listed([f"{maximum.loglik:.3f}" for maximum in maxima])
    return [
        f"The likelihood has several local maxima, with log-likelihoods {logliks} (see fit.optima). "
        f"That often means a term is missing. The first is shown: {reason}"
    ]


def _on_failures(dataset: Dataset, estimates: Estimate, chosen_value: float) -> list[str]:
    if estimates.value.max() <= chosen_value:
        return []
    higher = [start for start in failed_starts(estimates) if estimates.value[start] > chosen_value]
    if not higher:
        return []
    cause = unbounded_cause(dataset, estimates.point[higher[0]]) or "a simpler model may be safer."
    return [f"This is a local maximum. {counted(len(higher), 'start')} climbed higher without reaching one: {cause}"]


def _on_size(dataset: Dataset) -> list[str]:
    rows = dataset.schema.counts.used
    size = sum(dataset.schema.sizes)
    if rows >= _FEW_ROWS_PER_PARAMETER * size:
        return []
    return [
        f"With {counted(rows, 'row')} for {counted(size, 'parameter')}, maximum likelihood overstates the precision."
    ]
