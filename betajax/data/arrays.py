"""Designs, responses and offsets that users pass as arrays."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from betajax.core.families import Family
from betajax.core.packing import gram_matrix
from betajax.data.pairing import in_order_of
from betajax.data.tables import Selection, Table
from betajax.data.terms import Matrix
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import quoted, require_choice, rows_named


def as_floats(values: Any, what: str) -> np.ndarray:
    if type(values) is np.ndarray and values.dtype == np.float64:
        return values
    try:
        if isinstance(values, pd.Series | pd.DataFrame):
            return values.to_numpy(float, na_value=np.nan)
        if np.asarray(values).dtype.kind == "c":
            raise TypeError("it is complex")
        return np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise DataError(f"The {what} must be numeric ({error}). For factors, use a formula.") from error


def as_vector(values: Any, what: str, count: int | None = None) -> np.ndarray:
    vector = as_floats(values, what)
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = vector[:, 0]
    if vector.ndim != 1 or count not in (None, len(vector)):
        expected = "one value per row" + (f" ({count:,})" if count is not None else "")
        raise DataError(f"The {what} has shape {vector.shape}, but needs {expected}.")
    return vector


@functools.lru_cache(maxsize=64)
def _numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{index}" for index in range(count))


def as_matrix(
    values: Any, submodel: str, count: int | None, expected: tuple[str, ...] | None = None
) -> tuple[tuple[str, ...], np.ndarray]:
    """Column names and values. With `expected` names, a table's columns are picked by name."""
    prefix = "x" if submodel == "mean" else "z"
    named = hasattr(values, "columns") and not isinstance(values.columns, pd.RangeIndex)
    if named and expected is not None and expected != _numbered(prefix, len(expected)):
        table = Table(values)
        rows = Selection.every_row(table)
        values = np.column_stack([rows.numbers(name) for name in expected])
        named = False
    matrix = as_floats(values, f"{submodel} design")
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or count not in (None, len(matrix)) or not matrix.shape[1]:
        rows_needed = "rows" if count is None else f"{count:,} rows"
        raise DataError(
            f"The {submodel} design has shape {matrix.shape}, but must be {rows_needed} by 1 or more columns."
        )
    if expected is not None and matrix.shape[1] != len(expected):
        raise DataError(f"The {submodel} design has {matrix.shape[1]} columns, but the model has {len(expected)}.")
    limits.require_within(limits.DESIGN_COLUMNS, matrix.shape[1], "The design's number of columns", "Use fewer.")
    if not named:
        return _numbered(prefix, matrix.shape[1]), matrix
    names = tuple(map(str, getattr(values, "column_names", values.columns)))
    if len(set(names)) < len(names):
        repeated = dict.fromkeys(name for name in names if names.count(name) > 1)
        raise DataError(f"Several columns of the {submodel} design are named {quoted(repeated)}. Rename them.")
    return names, matrix


def constant_value(matrix: Matrix) -> float | None:
    """The value of a design that is one constant column other than zero."""
    values = matrix.values
    is_constant = values.shape[1] == 1 and values[0, 0] != 0 and (values == values[0, 0]).all()
    return float(values[0, 0]) if is_constant else None


def as_matrices(
    designs: Sequence[Any],
    others: Mapping[str, Any],
    offsets: Mapping[str, Any],
    family: Family,
    count: int,
    index: pd.Index | None,
) -> list[Matrix]:
    """A design for each submodel, from the first two and any others by name. One that is None is an intercept.

    Those that have a pandas index are put in the order of `index`.
    """
    for submodel in offsets:
        require_choice("submodel", submodel, family.submodels)
    if not family.has_spread and designs[1] is not None:
        raise DataError(f"The {family.name} family has no precision or scale. Omit its design.")
    by_submodel = {**dict(zip(family.formula_submodels, designs, strict=False)), **others}
    matrices = []
    for submodel in family.submodels:
        design = by_submodel.get(submodel)
        if design is None:
            matrix = intercept_only(count)
        else:
            matrix = Matrix(*as_matrix(in_order_of(index, design, f"{submodel} design"), submodel, count), None)
        matrices.append(matrix._replace(offset=read_offset(offsets, submodel, count, index)))
    return matrices


def intercept_only(count: int) -> Matrix:
    return Matrix(("Intercept",), np.ones((count, 1)), None)


def checked_offsets(offsets: Any) -> Mapping[str, Any]:
    if not isinstance(offsets, Mapping):
        raise DataError("Give the offsets by submodel, as in offsets={'mean': values}.")
    return offsets


def read_offset(offsets: Mapping[str, Any], submodel: str, count: int, index: pd.Index | None) -> np.ndarray | None:
    what = f"{submodel} offset"
    return as_vector(in_order_of(index, offsets[submodel], what), what, count) if submodel in offsets else None


def with_gram(matrix: Matrix) -> Matrix:
    count, width = matrix.values.shape
    return matrix._replace(gram=gram_matrix(matrix.values)) if width <= count else matrix


def all_finite(matrix: Matrix) -> bool:
    """The Gram matrix saves a pass where there is one, but it also says no to huge values."""
    values = matrix.values if matrix.gram is None else matrix.gram
    return bool(np.isfinite(values).all() and (matrix.offset is None or np.isfinite(matrix.offset).all()))


def missing_rows(matrix: Matrix) -> np.ndarray:
    return np.isnan(matrix.values).any(axis=1) | (False if matrix.offset is None else np.isnan(matrix.offset))


def select_rows(matrix: Matrix, keep: np.ndarray) -> Matrix:
    if keep.all():
        return matrix
    return Matrix(matrix.names, matrix.values[keep], None if matrix.offset is None else matrix.offset[keep])


def require_finite(values: np.ndarray, name: str, positions: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise DataError(
            f"'{name}' is infinite in {rows_named(positions[np.isinf(values)])}. Correct or remove those rows."
        )


def require_no_infinity(matrix: Matrix, positions: np.ndarray) -> None:
    if not all_finite(matrix):
        for name, column in zip(matrix.names, matrix.values.T, strict=True):
            require_finite(column, name, positions)
        if matrix.offset is not None:
            require_finite(matrix.offset, "offset", positions)
