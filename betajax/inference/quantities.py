"""What can be predicted for a row, in the user's units, and the distribution that a fit gives it."""

import typing
from collections.abc import Sequence
from typing import Any

import numpy as np

from betajax.core.families import Family, Support
from betajax.core.likelihood import split
from betajax.data.options import Prediction
from betajax.data.schema import NewRows, Schema
from betajax.errors import DataError
from betajax.fitting.fitted import Fitted
from betajax.inference.distribution import Distribution, WithNoise
from betajax.messages.wording import require_choice

QUANTITIES: tuple[str, ...] = typing.get_args(Prediction)


def predictors_needed(family: Family, what: str) -> int:
    require_choice("prediction", what, QUANTITIES)
    if what == "scale" and "scale" not in family.submodels:
        raise DataError(f"The {family.name} family has a precision, not a scale. Ask for 'precision' or 'variance'.")
    needs = {"link": 1, "mean": family.mean_needs, "median": family.median_needs, "precision": 2, "scale": 2}
    return needs.get(what, len(family.submodels))


def linear_predictors(schema: Schema, rows: NewRows, params: np.ndarray) -> list[np.ndarray]:
    """The fixed part of each predictor that the rows have a design for."""
    predictors = []
    for matrix, coef in zip(rows.matrices, split(params, schema.sizes), strict=False):
        values = matrix.values @ coef
        predictors.append(values if matrix.offset is None else values + matrix.offset)
    return predictors


def distribution_at(fitted: Fitted, fixed: Sequence[np.ndarray], codes: Sequence[np.ndarray]) -> Distribution:
    """The distribution at the fixed parts of the predictors, and the rows' levels of each random effect."""
    predictors = list(fixed)
    unknown = []
    for index, (effect, levels) in enumerate(zip(fitted.schema.effects, codes, strict=True)):
        if effect.predictor >= len(predictors):
            continue
        sd = fitted.random.sd[index]
        if effect.columns:
            known = np.where(levels < 0, 0.0, fitted.random.predicted[index][0, np.maximum(levels, 0)])
            predictors[effect.predictor] = predictors[effect.predictor] + known
        if sd > 0 and (levels < 0).any():
            unknown.append((effect.predictor, sd, levels))
    family = fitted.schema.family
    return WithNoise(family, predictors, unknown) if unknown else Distribution(family, predictors)


def training_distribution(fitted: Fitted, purpose: str, needed: int | None = None) -> Distribution:
    """The distribution of the rows that were fitted, from the first `needed` predictors or from all."""
    dataset, point, _ = fitted.training_for(purpose)
    return distribution_at(fitted, dataset.predictors(point)[:needed], dataset.codes)


def compute(schema: Schema, distribution: Distribution, what: str, q: np.ndarray | None = None) -> np.ndarray:
    family = schema.family
    bounds = schema.bounds
    # A spread is in the response's units only if the response itself is what is normal.
    unit = bounds.width if family.support is Support.REAL_LINE else 1.0
    match what:
        case "link":
            return distribution.expect(lambda at: at[0])
        case "precision":
            return distribution.expect(family.precision) / unit**2
        case "scale":
            return distribution.expect(lambda at: family.spread_link.inverse(at[1])) * unit
        case "variance":
            return distribution.variance() * bounds.width**2
        case "mean":
            return bounds.from_unit(distribution.mean())
        case "median":
            return bounds.from_unit(distribution.median())
        case "p_lower" | "p_upper":
            return distribution.point_mass(what == "p_upper")
    assert q is not None
    return bounds.from_unit(distribution.quantile(q[..., None]).T)


def on_a_bound(schema: Schema, side: np.ndarray, what: str) -> Any:
    """The quantity for rows that are certain to lie on the lower (0) or the upper (1) bound."""
    match what:
        case "link":
            return np.where(side > 0, np.inf, -np.inf)
        case "precision":
            return np.full(len(side), np.inf)
        case "scale" | "variance":
            return np.zeros(len(side))
        case "p_lower":
            return 1 - side
        case "p_upper":
            return side
    return schema.bounds.from_unit(side)
