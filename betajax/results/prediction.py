"""Predictions from linear predictors, in the user's units."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betajax.core.families import Family, Support
from betajax.data.schema import NewRows, Schema
from betajax.errors import DataError
from betajax.wording import require_choice, rows_named

KINDS = ("mean", "median", "precision", "scale", "variance", "quantile", "link")


def predictors_needed(family: Family, what: str) -> int:
    require_choice("prediction", what, KINDS)
    if what == "scale" and "scale" not in family.submodels:
        raise DataError(f"The {family.name} family has a precision, not a scale. Ask for 'precision' or 'variance'.")
    needs = {"link": 1, "mean": family.mean_needs, "median": family.median_needs, "precision": 2, "scale": 2}
    return needs.get(what, len(family.submodels))


def probabilities(what: str, q: Any) -> np.ndarray | None:
    if (q is None) == (what == "quantile"):
        raise DataError("Quantiles take both what='quantile' and q, such as q=0.9 or q=[0.1, 0.9].")
    if q is None:
        return None
    values = np.asarray(q)
    if values.dtype.kind != "f" or values.ndim > 1 or not ((values > 0) & (values < 1)).all():
        raise DataError(f"q must be a probability strictly between 0 and 1, or a list of them, not {q!r}.")
    return values.astype(float)


def linear_predictors(rows: NewRows, coef: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [
        matrix.values @ part + (0.0 if matrix.offset is None else matrix.offset)
        for matrix, part in zip(rows.matrices, coef, strict=False)
    ]


def compute(schema: Schema, predictors: Sequence[np.ndarray], what: str, q: np.ndarray | None) -> np.ndarray:
    family, bounds = schema.family, schema.bounds
    # A spread is in the response's units only if the response itself is what is normal.
    unit = bounds.width if family.support is Support.REAL_LINE else 1.0
    match what:
        case "link":
            return predictors[0]
        case "precision":
            return family.precision(predictors) / unit**2
        case "scale":
            return family.spread_link.inverse(predictors[1]) * unit
        case "variance":
            return family.variance(predictors) * bounds.width**2
        case "mean":
            return bounds.from_unit(family.mean(predictors))
        case "median":
            return bounds.from_unit(family.median(predictors))
    assert q is not None
    return bounds.from_unit(family.quantile(q[..., None], predictors).T)


def predict(
    schema: Schema, predictors: Sequence[np.ndarray], complete: np.ndarray, what: str, q: np.ndarray | None
) -> np.ndarray:
    """One value per entry of `complete`: NaN where it is false, and from `predictors` in turn where it is true."""
    with np.errstate(all="ignore"):
        values = compute(schema, predictors, what, q)
    return checked_in_place(schema, values, complete, what)


def checked_in_place(schema: Schema, values: np.ndarray, complete: np.ndarray, what: str) -> np.ndarray:
    undefined = np.isnan(values).any(axis=tuple(range(1, values.ndim)))
    if undefined.any():
        family = schema.family
        raise DataError(
            f"The model has no {what} for {rows_named(np.flatnonzero(complete)[undefined])}: its predictors leave the "
            f"range of the links (mean: {family.link}, {family.submodels[1]}: {family.precision_link}). "
            "Those rows are far from the data, or need the default links."
        )
    return in_place(values, complete)


def in_place(values: np.ndarray, complete: np.ndarray) -> np.ndarray:
    """Spread the complete rows' values over all rows, with NaN in the others."""
    if complete.all():
        return values
    full = np.full((len(complete), *values.shape[1:]), np.nan)
    full[complete] = values
    return full
