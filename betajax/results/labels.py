"""Vectors and tables under the names that users see."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from betajax.data.schema import Schema


@functools.lru_cache(maxsize=256)
def _cached_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def term_index(names: tuple[str, ...]) -> pd.Index:
    return _cached_index(names).view()  # a view has a name of its own


def by_submodel(schema: Schema, vector: np.ndarray) -> dict[str, pd.Series]:
    return {
        submodel: pd.Series(values, term_index(schema.terms[submodel]), name=submodel, copy=False)
        for submodel, values in schema.by_submodel(vector.copy()).items()
    }


def as_dicts(schema: Schema, vector: np.ndarray) -> dict[str, dict[str, float | None]]:
    """For JSON, which has no NaN."""
    plain = [value if np.isfinite(value) else None for value in vector.tolist()]
    return {
        submodel: dict(zip(schema.terms[submodel], part, strict=True))
        for submodel, part in schema.by_submodel(np.array(plain, object)).items()
    }


def full_index(schema: Schema) -> pd.MultiIndex:
    pairs = [(submodel, name) for submodel, names in schema.terms.items() for name in names]
    return pd.MultiIndex.from_tuples(pairs, names=["submodel", "term"])


def as_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """For JSON, which has neither NaN nor infinity."""
    flat = table.reset_index().replace([np.inf, -np.inf], np.nan)
    return flat.astype(object).where(flat.notna(), None).to_dict("records")
