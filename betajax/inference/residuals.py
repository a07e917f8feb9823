"""Residuals and influence, for the rows used, with betareg's definitions."""

import numpy as np

from betajax.core.families import Support
from betajax.core.families.normal import to_link_scale
from betajax.data.dataset import Dataset
from betajax.errors import DataError
from betajax.inference.distribution import Distribution
from betajax.messages.wording import require_choice, require_whole
from betajax.results.fit import Fit
from betajax.results.training import required

KINDS = ("quantile", "pearson", "deviance", "response")


def fitted(fit: Fit, purpose: str) -> tuple[Dataset, Distribution]:
    dataset, point, _ = required(fit.training, purpose)
    return dataset, fit.given(dataset.predictors(point), dataset.codes)


def normal_scores(fit: Fit, seed: int) -> np.ndarray:
    """Standard normal if the model is right. A row on a bound gets a random place within that bound's mass."""
    from scipy.special import ndtri

    require_whole("seed", seed, least=0)
    dataset, distribution = fitted(fit, "A residual")
    y = dataset.response
    scores = distribution.normal_score(y)
    if fit.schema.rows_with_density < fit.nobs:
        chance = 1 - np.random.default_rng(seed).random(len(y))
        low, high = (ndtri(np.maximum(chance * distribution.point_mass(bound), 1e-300)) for bound in (0, 1))
        scores = np.where(y == 0, low, np.where(y == 1, -high, scores))
    return scores


def residuals(fit: Fit, kind: str, seed: int) -> np.ndarray:
    require_choice("residual", kind, KINDS)
    dataset, distribution = fitted(fit, "A residual")
    y, root = dataset.response, np.sqrt(dataset.weights)
    if kind == "quantile":
        return root * normal_scores(fit, seed)
    if kind == "response":
        return (y - distribution.mean()) * fit.schema.bounds.width
    if kind == "pearson":
        return root * (y - distribution.mean()) / np.sqrt(distribution.variance())
    if fit.schema.family.support is Support.CLOSED_INTERVAL or type(distribution) is not Distribution:
        raise DataError(
            "A deviance residual needs a mean that can equal the response, which mass on a bound or a row effect rules "
            "out. Use the quantile residual."
        )
    return root * fit.schema.family.deviance_residual(y, distribution.predictors)


def leverage(fit: Fit, exact: bool) -> np.ndarray:
    dataset, distribution = fitted(fit, "Leverage")
    dataset.require_no_effects("Leverage")
    if fit.free_parameters is not None:
        raise DataError(
            "Leverage is defined for free coefficients, and these are selected or constrained. Refit the terms."
        )
    family, predictors = fit.schema.family, distribution.predictors
    weights = dataset.weights * family.scores(dataset.response, predictors)[1]
    if family.precision_power > 0 and not exact:
        weights = weights / family.precision(predictors)
    design = dataset.packed.matrix(0) * np.sqrt(weights)[:, None]
    return np.einsum("rt,rt->r", design @ np.linalg.inv(design.T @ design), design)


def cooks_distance(fit: Fit) -> np.ndarray:
    """NaN for a row of leverage 1, without which some coefficient has no estimate."""
    hat = leverage(fit, exact=False)
    return (
        hat * residuals(fit, "pearson", 0) ** 2 / (fit.schema.sizes[0] * np.where(hat < 1 - 1e-9, 1 - hat, np.nan) ** 2)
    )


def pseudo_r_squared(fit: Fit) -> float:
    dataset, distribution = fitted(fit, "The pseudo R²")
    family = fit.schema.family
    if family.support is Support.OPEN_INTERVAL:
        pair = (to_link_scale(family.link, dataset.response), distribution.predictors[0])
    else:
        pair = (dataset.response, distribution.mean())
    covariance = np.cov(pair, aweights=dataset.weights)
    varies = covariance[1, 1] > 1e-24 * covariance[0, 0]
    return float(covariance[0, 1] ** 2 / covariance[0, 0] / covariance[1, 1]) if varies else 0.0
