"""Coefficient vectors under their names."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from betajax.data.schema import Schema
from betajax.errors import DataError
from betajax.messages.wording import quoted, require_choice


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


def as_coefficients(schema: Schema, given: Any) -> np.ndarray:
    """One vector from a flat sequence, or from a dict by submodel of sequences, Series or dicts by term."""
    try:
        if isinstance(given, Mapping):
            for submodel in given:
                require_choice("submodel", submodel, schema.terms)
            parts = [_part(given.get(submodel, []), submodel, names) for submodel, names in schema.terms.items()]
            vector = np.concatenate(parts)
        else:
            vector = np.asarray(given, float)
    except DataError:
        raise
    except (TypeError, ValueError) as error:
        raise DataError(f"Coefficients must be numbers: {error}") from error
    if vector.shape != (sum(schema.sizes),) or not np.isfinite(vector).all():
        layout = " then ".join(f"{len(names)} for the {submodel}" for submodel, names in schema.terms.items())
        raise DataError(f"Expected {sum(schema.sizes)} finite coefficients ({layout}), but got shape {vector.shape}.")
    return vector


def _part(given: Any, submodel: str, names: tuple[str, ...]) -> np.ndarray:
    if isinstance(given, Mapping | pd.Series):
        given = [given[name] for name in names] if set(given.keys()) == set(names) else []
    values = np.atleast_1d(np.asarray(given, float))
    if values.shape != (len(names),):
        raise DataError(f"The {submodel} submodel needs one value for each of {quoted(names)}.")
    return values
