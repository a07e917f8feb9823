"""The kinds of value that an expression can have, besides numbers, text and lists, and conversions between them."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from betajax.data.contrasts import Contrasts
from betajax.data.labels import Groups, group_rows, plain_level

# What one call, such as ns(x, 3), learns from the training rows. It holds only what JSON can hold.
State: TypeAlias = dict[str, Any]

TRUTH_BY_LABEL = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Logical:
    """The result of a comparison: 1 where it holds, 0 where it does not, and NaN where it is undefined."""

    values: np.ndarray


@dataclass(frozen=True)
class Factor:
    """A label for each row. `groups` lists the levels that occur in those rows, in order."""

    groups: Groups
    contrasts: Contrasts | None = None
    is_text: bool = False  # as.numeric() reads text as numbers, and gives a true factor's level codes


@dataclass(frozen=True)
class Basis:
    """Several columns of numbers from one expression, such as a spline's."""

    values: np.ndarray  # (rows, columns)
    names: list[str]
    spans_intercept: bool = False

    @classmethod
    def numbered(cls, values: np.ndarray, first: int, spans_intercept: bool = False) -> "Basis":
        return cls(values, [str(first + column) for column in range(values.shape[1])], spans_intercept)


def is_labels(value: Any) -> bool:
    """Tell whether a value holds labels, not numbers."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "OU"
    return isinstance(value, Factor | pd.Categorical | str)


def as_numbers(value: Any) -> np.ndarray:
    if isinstance(value, Logical | Basis):
        return value.values
    if is_labels(value) or value is None:
        raise TypeError("it needs numbers, not labels. as.numeric() converts them.")
    return np.asarray(value, float)


def as_factor(value: Any) -> Factor:
    if isinstance(value, Factor):
        return value
    if isinstance(value, Logical):
        value = value.values
    if np.ndim(value) != 1 or isinstance(value, list):
        raise TypeError("it needs a label for each row.")
    if pd.isna(value).any():
        raise ValueError("it is undefined in some rows.")
    return Factor(group_rows(value), is_text=isinstance(value, np.ndarray) and is_labels(value))


def as_objects(value: Any) -> np.ndarray:
    """Convert any value to an array of labels or numbers."""
    if isinstance(value, Factor):
        return np.array(value.groups.levels, object)[value.groups.codes]
    return np.asarray(value.values if isinstance(value, Logical) else value, object)


def as_list(value: Any) -> list[Any]:
    """Convert a constant, or several, to a list of labels or numbers."""
    return [plain_level(item) for item in np.ravel(as_objects(value))]
