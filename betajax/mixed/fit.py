"""From the marginal likelihood's maximum to a `Fit`."""

import functools
from collections.abc import Callable

import numpy as np

from betajax.core.small_sample import Correction, constant_precision
from betajax.data.dataset import Dataset
from betajax.data.schema import Schema
from betajax.mixed.data import MixedData
from betajax.mixed.diagnosis import maximum_notes, require_strict_maximum, variance_statuses
from betajax.mixed.maximum import Maximum
from betajax.mixed.predicted import predicted_effects
from betajax.mixed.profile import profile
from betajax.mixed.satterthwaite import correction_for_groups
from betajax.results.fit import Fit, Optimum
from betajax.results.prediction import in_place
from betajax.results.random_effects import RandomEffects
from betajax.results.training import Training


def fit_from_maximum(dataset: Dataset, best: Maximum, refit: Callable[[Dataset], Fit]) -> Fit:
    """Put the estimates in the user's units, with their covariance and notes."""
    require_strict_maximum(dataset, best)
    schema = dataset.schema
    units = best.marginal.data.coefficient_units
    size = len(units)
    basis = dataset.basis * units
    params = basis @ best.point[:size]
    loglik = float(best.value + dataset.log_jacobian)
    random = _random_effects(dataset, best)
    return Fit(
        schema,
        params,
        covariance=basis @ best.covariance[:size, :size] @ basis.T,
        loglik=loglik,
        optima=[Optimum(schema, params, loglik, float(loglik + best.log_volume))],
        cov="observed",
        method=_method_name(best.marginal.data),
        notes=(*random.notes(), *maximum_notes(schema, best)),
        training=Training(dataset, units * best.point[:size], refit),
        small_sample=_correction(schema, best, basis),
        random=random,
    )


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


def _correction(schema: Schema, best: Maximum, basis: np.ndarray) -> Correction | Callable[[], Correction]:
    """Return the small-sample correction, or with groupings a function that works it out when a test needs it."""
    rows = max(schema.rows_with_density, schema.sizes[0] + 1)
    plain = constant_precision(np, rows, schema.sizes[0], schema.sizes, np.inf)
    return functools.partial(correction_for_groups, best, basis, plain) if best.marginal.groupings else plain


def _method_name(data: MixedData) -> str:
    methods = []
    if data.groupings:
        methods.append("Laplace")
    if data.row_effects:
        methods.append("adaptive quadrature")
    return f"marginal likelihood ({', '.join(methods)})"
