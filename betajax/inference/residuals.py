"""Residuals and influence, for the rows used, with betareg's definitions."""

import typing
from typing import Literal

import numpy as np

from betajax.core.families import Support
from betajax.core.families.normal import to_link_scale
from betajax.errors import DataError
from betajax.fitting.fitted import Fitted
from betajax.inference.distribution import Distribution
from betajax.inference.quantities import training_distribution
from betajax.messages.wording import require_choice, require_whole

Residual = Literal["quantile", "pearson", "deviance", "response"]


def normal_scores(fitted: Fitted, seed: int) -> np.ndarray:
    """Standard normal if the model is right. A row on a bound gets a random place within that bound's mass."""
    from scipy.special import ndtri

    require_whole("seed", seed, least=0)
    y = fitted.training_for("A residual").dataset.response
    distribution = training_distribution(fitted, "A residual")
    scores = distribution.normal_score(y)
    if fitted.schema.rows_with_density == len(y):
        return scores
    chance = 1 - np.random.default_rng(seed).random(len(y))
    low, high = (ndtri(np.maximum(chance * distribution.point_mass(bound), 1e-300)) for bound in (0, 1))
    return np.where(y == 0, low, np.where(y == 1, -high, scores))


def residuals(fitted: Fitted, kind: Residual, seed: int) -> np.ndarray:
    require_choice("residual", kind, typing.get_args(Residual))
    dataset = fitted.training_for("A residual").dataset
    root_weights = np.sqrt(dataset.weights)
    if kind == "quantile":
        return root_weights * normal_scores(fitted, seed)
    y = dataset.response
    family = fitted.schema.family
    distribution = training_distribution(fitted, "A residual")
    if kind == "response":
        return (y - distribution.mean()) * fitted.schema.bounds.width
    if kind == "pearson":
        return root_weights * (y - distribution.mean()) / np.sqrt(distribution.variance())
    if family.support is Support.CLOSED_INTERVAL or type(distribution) is not Distribution:
        raise DataError(
            "A deviance residual needs a mean that can equal the response, which mass on a bound or a row effect rules "
            "out. Use the quantile residual."
        )
    return root_weights * family.deviance_residual(y, distribution.predictors)


def leverage(fitted: Fitted, exact: bool) -> np.ndarray:
    dataset = fitted.training_for("Leverage").dataset
    dataset.require_no_effects("Leverage")
    if fitted.free_parameters is not None:
        raise DataError(
            "Leverage is defined for free coefficients, and these are selected or constrained. Refit the terms."
        )
    family = fitted.schema.family
    predictors = training_distribution(fitted, "Leverage").predictors
    weights = dataset.weights * family.scores(dataset.response, predictors)[1]
    if family.has_spread and family.precision_power > 0 and not exact:
        weights = weights / family.precision(predictors)
    design = dataset.dense().packed.matrix(0) * np.sqrt(weights)[:, None]
    return np.einsum("rt,rt->r", design @ np.linalg.inv(design.T @ design), design)


def cooks_distance(fitted: Fitted) -> np.ndarray:
    """NaN for a row of leverage 1, without which some coefficient has no estimate."""
    hat = leverage(fitted, exact=False)
    rest = np.where(hat < 1 - 1e-9, 1 - hat, np.nan)
    return hat * residuals(fitted, "pearson", 0) ** 2 / (fitted.schema.sizes[0] * rest**2)


def pseudo_r_squared(fitted: Fitted) -> float:
    dataset = fitted.training_for("The pseudo R²").dataset
    distribution = training_distribution(fitted, "The pseudo R²")
    family = fitted.schema.family
    if family.support is Support.OPEN_INTERVAL:
        pair = (to_link_scale(family.link, dataset.response), distribution.predictors[0])
    else:
        pair = (dataset.response, distribution.mean())
    covariance = np.cov(pair, aweights=dataset.weights)
    varies = covariance[1, 1] > 1e-24 * covariance[0, 0]
    return float(covariance[0, 1] ** 2 / covariance[0, 0] / covariance[1, 1]) if varies else 0.0
