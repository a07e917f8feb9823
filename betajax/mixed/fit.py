"""From the marginal likelihood's maxima to the shared finishing step, and what random effects add to its result."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from betajax.core.small_sample import Correction
from betajax.data.dataset import Dataset
from betajax.data.schema import in_place
from betajax.fitting.finish import Attempt, with_factor_along
from betajax.fitting.fitted import Estimator, Fitted
from betajax.mixed.diagnosis import maximum_notes, variance_statuses
from betajax.mixed.maximum import Maximum
from betajax.mixed.predicted import predicted_effects
from betajax.mixed.profile import profile
from betajax.mixed.satterthwaite import correction_for_groups
from betajax.results.random_effects import RandomEffects
from betajax.runtime.backend import stacked
from betajax.solvers.base import Estimate, Status
from betajax.solvers.quasi_newton import positive_definite


def _as_estimate(maximum: Maximum, weight: float) -> Estimate:
    """The point holds the whitened coefficients, and then the standard deviations."""
    units = np.ones(len(maximum.point))
    units[: maximum.marginal.sd_positions.start] = maximum.marginal.data.coefficient_units
    curvature = np.eye(len(units))
    block = np.ix_(maximum.free, maximum.free)
    if maximum.converged:
        curvature[block] = positive_definite(maximum.curvature[block])
    status = np.int32(Status.CONVERGED if maximum.converged else Status.STALLED)
    estimate = Estimate(units * maximum.point, maximum.value / weight, None, status, 0, np.diag(1.0 * maximum.free))
    return with_factor_along(estimate, curvature / units / units[:, None] / weight)


def as_attempt(dataset: Dataset, maxima: Sequence[Maximum]) -> Attempt:
    return Attempt(dataset, stacked([_as_estimate(maximum, dataset.total_weight) for maximum in maxima]), maxima)


def with_effects(fitted: Fitted, dataset: Dataset, best: Maximum) -> Fitted:
    """Add the variances and the predicted effects, and let the tests allow for the groups."""
    data = best.marginal.data
    random = _random_effects(dataset, best)
    estimator = Estimator.QUADRATURE
    small_sample = fitted.small_sample
    if data.groupings:
        estimator = Estimator.LAPLACE_AND_QUADRATURE if data.row_effects else Estimator.LAPLACE
        small_sample = functools.partial(_correction, fitted, best, dataset.basis * data.coefficient_units)
    notes = (*fitted.notes, *random.notes(), *maximum_notes(dataset.schema, best))
    return replace(fitted, estimator=estimator, small_sample=small_sample, notes=notes, random=random)


def _correction(without_groups: Fitted, best: Maximum, basis: np.ndarray) -> Correction:
    return correction_for_groups(best, basis, without_groups.correction)


def _random_effects(dataset: Dataset, best: Maximum) -> RandomEffects:
    schema = dataset.schema
    marginal = best.marginal
    return RandomEffects(
        schema,
        sd=marginal.sd_units * np.abs(best.point[marginal.sd_positions]),
        stderr=marginal.sd_units * np.sqrt(best.covariance.diagonal()[marginal.sd_positions]),
        status=variance_statuses(schema, best),
        predicted=[
            values if effect.columns else in_place(values.T, dataset.used).T
            for effect, values in zip(schema.effects, predicted_effects(marginal, best.evaluation), strict=True)
        ],
        profile=functools.partial(profile, best),
    )
