"""From the marginal likelihood's maximum to a `Fit`."""

import functools
from collections.abc import Callable

import numpy as np

from betajax.core.small_sample import constant_precision
from betajax.data.dataset import Dataset
from betajax.errors import FitError
from betajax.fitting.diagnosis import least_determined, separation
from betajax.mixed.laplace import Marginal
from betajax.mixed.maximum import Maximum, correction_for_groups, deviations_of, profile
from betajax.results.fit import Fit, Optimum
from betajax.results.prediction import in_place
from betajax.results.random_effects import CONFOUNDED, ESTIMATED, ZERO, RandomEffects
from betajax.results.training import Training
from betajax.solvers.quasi_newton import definite

_INFLATED = 4.0  # a variance's uncertainty over what it would be if the precision were known
_CLEARLY_POSITIVE = 4.0  # standard errors of a deviation, which are two of its variance
_NOTABLE_QUADRATURE_ERROR = 1e-4


def _status(best: Maximum, index: int, in_spread: np.ndarray, runaway: bool) -> str:
    if index in best.ridges or (runaway and best.free[index]):
        return CONFOUNDED
    if not best.free[index]:
        return ZERO
    variance, known = best.covariance[index, index], best._replace(free=best.free & ~in_spread)
    unclear = best.point[index] ** 2 < _CLEARLY_POSITIVE**2 * variance
    return CONFOUNDED if unclear and variance > _INFLATED * known.covariance[index, index] else ESTIMATED


def _profile(marginal: Marginal, best: Maximum, scales: np.ndarray, index: int) -> np.ndarray:
    with marginal.threads():
        return profile(marginal, best, deviations_of(marginal)[index]) * [scales[index], 1]


def fit_from_marginal(
    dataset: Dataset, marginal: Marginal, units: np.ndarray, best: Maximum, refit: Callable[[Dataset], Fit]
) -> Fit:
    schema, size, deviations = dataset.schema, len(units), deviations_of(marginal)
    in_spread = np.append(np.repeat(np.arange(len(schema.sizes)), schema.sizes) == 1, np.zeros(len(deviations), bool))
    flat = best.flat_direction()
    # An effect per row can take up all the spread, and leave the precision with no limit.
    per_row = [one.predictor == 0 and 2 * (len(one.levels) or np.inf) > schema.counts.used for one in schema.effects]
    runaway = flat is not None and any(per_row) and float(np.linalg.norm(flat[in_spread])) > 0.9
    cause = separation(dataset)
    # Effects take curvature from the mean, so here a plateau also needs a level to explain it.
    terms, least = schema.sizes[0], schema.family.least_curvature * dataset.total_weight
    plateau = cause is not None and np.linalg.eigvalsh(best.curvature[:terms, :terms])[0] < least
    if not best.converged or plateau or (flat is not None and not runaway):
        direction = np.linalg.eigh(best.curvature[:size, :size])[1][:, 0]
        cause = cause or (
            f"the least determined coefficient is {least_determined(dataset, direction)}. Use fewer terms or random "
            "effects, or use sample()."
        )
        raise FitError(f"The marginal likelihood has no strict maximum: {cause}")

    basis, covariance = dataset.basis * units, best.covariance
    scales = np.array([marginal.problem.units[effect.predictor] for effect in schema.effects])
    predicted = [
        np.array(pair) if effect.columns else in_place(np.transpose(pair), dataset.used).T
        for effect, pair in zip(schema.effects, marginal.predicted_effects(), strict=True)
    ]
    random = RandomEffects(
        schema,
        scales * np.abs(best.point[size:]),
        scales * np.sqrt(covariance.diagonal()[size:]),
        tuple(_status(best, at, in_spread, runaway and own) for at, own in zip(deviations, per_row, strict=True)),
        list(predicted),
        functools.partial(_profile, marginal, best, scales),
    )

    rows = max(schema.rows_with_density, schema.sizes[0] + 1)
    plain = constant_precision(np, rows, schema.sizes[0], schema.sizes, np.inf)
    notes = random.notes()
    if runaway:
        notes.append(f"The {schema.family.submodels[1]} has no finite estimate: the effects explain all the spread.")
    if best.quadrature_error > _NOTABLE_QUADRATURE_ERROR:
        notes.append(f"The quadrature leaves an error of about {best.quadrature_error:.0e} in the log-likelihood.")
    ways = ["Laplace"] * bool(marginal.groupings) + ["adaptive quadrature"] * bool(marginal.problem.row_effects)
    params, loglik = basis @ best.point[:size], best.value + dataset.log_jacobian
    volume = -0.5 * np.linalg.slogdet(definite(best.curvature[np.ix_(best.free, best.free)]))[1]
    return Fit(
        schema,
        params,
        covariance=basis @ covariance[:size, :size] @ basis.T,
        loglik=float(loglik),
        optima=[Optimum(schema, params, float(loglik), float(loglik + volume))],
        cov="observed",
        method=f"marginal likelihood ({', '.join(ways)})",
        notes=tuple(notes),
        training=Training(dataset, units * best.point[:size], refit),
        small_sample=functools.partial(correction_for_groups, marginal, best, basis, plain)
        if marginal.groupings
        else plain,
        random=random,
    )
