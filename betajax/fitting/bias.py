"""Bias correction and Firth's bias reduction, for a family whose observed information is linear in its scores."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core import matrices
from betajax.core.families import Family
from betajax.core.likelihood import Likelihood, split
from betajax.core.row_kernel import pairs_of
from betajax.core.rows import Block
from betajax.data.dataset import Dataset
from betajax.errors import DataError, FitError
from betajax.fitting.correction import no_correction
from betajax.fitting.covariance import covariance_at
from betajax.fitting.fitted import Estimator, Fitted, Training
from betajax.runtime.rowwise import over_rows
from betajax.solvers.base import Estimate, Status

Bias = Literal["correct", "reduce"]

_MOST_STEPS = 2000
# These are squared lengths of a step, in standard errors.
_CONVERGED = 1e-16
_ACCEPTABLE = 1e-10
_SHORTEST_FRACTION = 1e-4
_BOTH = (0, 1)


def _row_adjustments(family: Family, columns: Sequence[Array], _: None) -> list[Any]:
    """Each row's part of ½ tr(covariance (P + Q)) per predictor, with P and Q as in Kosmidis and Firth's notation.

    The columns are y, the two predictors, and the three entries of the predictors' covariance.
    """
    response = family.prepare(columns[0])
    predictors = list(columns[1:3])
    covariances = dict(zip(pairs_of(2), columns[3:], strict=True))
    ones = jnp.ones_like(columns[0])

    def information(*at: Array) -> dict[tuple[int, int], Array]:
        terms = family.row_terms(response, at)
        return {(k, j): terms.curvature(k, j, 0.0) * ones for k in _BOTH for j in _BOTH}

    expected, along_first = jax.jvp(information, predictors, [ones, 0 * ones])
    slopes = (along_first, jax.jvp(information, predictors, [0 * ones, ones])[1])
    ratios = family.observed_minus_expected_per_score(predictors)

    def third_moment(k: int, j: int, m: int) -> Array:
        """E[∂²ℓ/∂k∂j × ∂ℓ/∂m]."""
        return -ratios[k + j] * expected[k * j, m]

    def summand(k: int, j: int, m: int) -> Array:
        moments = third_moment(k, j, m) - third_moment(k, m, j) - third_moment(j, m, k)
        return 0.5 * covariances[min(k, j), max(k, j)] * (slopes[m][k, j] + moments)

    return [sum(summand(k, j, m) for k, j in itertools.product(_BOTH, _BOTH)) for m in _BOTH]


def _score_adjustment(likelihood: Likelihood, point: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    sizes = likelihood.rows.sizes
    blocks = [split(strip.T, sizes) for strip in split(covariance, sizes)]

    def of_piece(piece: Block) -> np.ndarray:
        columns = [design.scaled(np.ones(len(piece.weights))) for design in piece.designs]
        covariances = [np.einsum("tr,tr->r", blocks[k][j] @ columns[j], columns[k]) for k, j in pairs_of(2)]
        inputs = [piece.response, *likelihood.predictors(piece, point), *covariances]
        adjustments = piece.weights * over_rows(_row_adjustments, likelihood.family, inputs)
        return np.concatenate(list(map(np.matmul, columns, adjustments)))

    return likelihood.rows.total(of_piece)


class _Step(NamedTuple):
    """Fisher's step on the adjusted score."""

    vector: np.ndarray
    length: float  # squared, in standard errors

    @classmethod
    def at(cls, likelihood: Likelihood, point: np.ndarray) -> "_Step":
        with np.errstate(all="ignore"):
            value, gradient, information = likelihood.evaluate(point, 0.0)
        if not (np.isfinite(value) and np.isfinite(information).all()):
            return cls(point, np.inf)
        covariance = np.linalg.inv(information)
        adjusted = gradient + _score_adjustment(likelihood, point, covariance)
        return cls(covariance @ adjusted, float(adjusted @ covariance @ adjusted))


def _adjusted_score_root(likelihood: Likelihood, point: np.ndarray) -> np.ndarray | None:
    step = _Step.at(likelihood, point)
    fraction = 1.0
    move = step.vector
    for _ in range(_MOST_STEPS):
        if step.length < _CONVERGED or fraction < _SHORTEST_FRACTION:
            break
        onward = _Step.at(likelihood, point + move)
        # The steps can grow for a while; one is too long only if the next turns back or runs away.
        if onward.length < step.length or (onward.length < 4 * step.length and onward.vector @ step.vector > 0):
            point = point + move
            change = onward.vector - step.vector
            step = onward
            anderson = step.vector @ change / (change @ change + 1e-300) * (move + fraction * change)
            move = fraction * step.vector - (anderson if step.length < 1 else 0.0)
        else:
            if np.array_equal(move, fraction * step.vector):
                fraction /= 2
            move = fraction * step.vector
    return point if step.length < _ACCEPTABLE else None


def _one_step(likelihood: Likelihood, maximum: np.ndarray) -> np.ndarray | None:
    corrected = maximum + _Step.at(likelihood, maximum).vector
    return corrected if _Step.at(likelihood, corrected).length < np.inf else None


def require_bias_formula(dataset: Dataset) -> None:
    dataset.require_no_effects("Bias correction")
    if not dataset.schema.family.has_bias_formula:
        raise DataError(
            "Bias correction needs the third moments of the score, which have closed forms for the beta (without an "
            "approximation), logit-normal and gaussian families. Use fit.bootstrap(), whose intervals allow for bias."
        )


def with_less_bias(fitted: Fitted, kind: Bias) -> Fitted:
    """One step from the maximum corrects the bias, and the adjusted score's root reduces it."""
    dataset, maximum, _ = fitted.training_for("Bias correction").dense()
    likelihood = Likelihood(fitted.schema.family, dataset.packed.on_host())
    estimator = Estimator.BIAS_REDUCED if kind == "reduce" else Estimator.BIAS_CORRECTED
    point = _adjusted_score_root(likelihood, maximum) if kind == "reduce" else _one_step(likelihood, maximum)
    if point is None:
        raise FitError(
            f"There is no {estimator.value} estimate within the links' range. Use fewer terms or the log link."
        )
    loglik, _, information = likelihood.evaluate(point, float(fitted.errors.information == "observed"))
    estimate = Estimate(point, loglik, matrices.cholesky(information), Status.CONVERGED, evaluations=1)
    if not np.isfinite(estimate.factor).all():
        raise FitError("The observed information is indefinite at the corrected estimate. Use cov='expected'.")
    return replace(
        fitted,
        params=dataset.basis @ point,
        covariance=covariance_at(estimate, dataset.basis, weight=1.0),
        loglik=float(loglik) + dataset.log_jacobian,
        estimator=estimator,
        training=Training(dataset, point),
        small_sample=no_correction(len(point))._replace(df=fitted.correction.df),
    )
