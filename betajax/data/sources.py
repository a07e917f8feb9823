"""Where a table's columns come from: pandas, polars, Arrow, a dict of columns or a file."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from betajax.data.pairing import common_index, in_order_of
from betajax.errors import DataError
from betajax.io import arrow
from betajax.io.cells import Notation
from betajax.io.delimited import TextTable
from betajax.io.options import FileOptions
from betajax.io.reading import NUMBERS_AS_TEXT, open_table

_COPIES_ON_WRITE = not pd.__version__.startswith("2.")


class DataFrameLike(Protocol):
    """A pandas, polars or Arrow table."""

    @property
    def columns(self) -> Any: ...


TableLike: TypeAlias = DataFrameLike | Mapping[str, Any] | str | os.PathLike[str]


class Source(ABC):
    """Columns by their places."""

    names: list[str]
    rows: int
    index: pd.Index | None = None

    @abstractmethod
    def values(self, place: int) -> pd.Series:
        """A column in its own type."""

    def labels(self, place: int) -> tuple[pd.Series, str | None]:
        """A column to be used as labels, and a decimal mark if these are a file's cells."""
        return self.values(place), None

    def written(self, place: int) -> pd.Series:
        """A column to be copied to the output."""
        return self.labels(place)[0]

    def snapshot(self) -> "Source":
        """The same columns, safe from the user's later edits."""
        return self


class FrameSource(Source):
    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self._keys = frame.columns.tolist()
        self._decimal_marks = frame.attrs.get(NUMBERS_AS_TEXT, {})
        self.names = list(map(str, self._keys))
        self.rows = len(frame)
        self.index = frame.index

    def labels(self, place: int) -> tuple[pd.Series, str | None]:
        column = self._frame[self._keys[place]] if self._frame.columns.is_unique else self._frame.iloc[:, place]
        decimal_mark = self._decimal_marks.get(self.names[place])
        is_text = decimal_mark and pd.api.types.infer_dtype(column) == "string"
        return _from_arrow_dictionary(column), decimal_mark if is_text else None

    def values(self, place: int) -> pd.Series:
        column, decimal_mark = self.labels(place)
        if decimal_mark is None:
            return column
        return pd.Series(Notation(decimal_mark).numbers_or_labels(column.to_numpy(object)))

    def snapshot(self) -> Source:
        other = copy.copy(self)
        other._frame = self._frame.copy(deep=not _COPIES_ON_WRITE)
        return other


def _from_arrow_dictionary(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.ArrowDtype) and hasattr(column.dtype.pyarrow_dtype, "ordered"):
        import pyarrow

        return arrow.as_series(pyarrow.array(column), was_categorical=False)
    return column


class MappingSource(Source):
    def __init__(self, columns: Mapping[Any, Any]) -> None:
        self._columns = list(columns.values())
        self.names = list(map(str, columns))
        self.rows = max((len(column) if _is_column(column) else 1 for column in self._columns), default=0)
        self.index = common_index(self._columns)

    def values(self, place: int) -> pd.Series:
        name = self.names[place]
        column = in_order_of(self.index, self._columns[place], f"column '{name}'")
        if not _is_column(column):
            column = [column[()] if isinstance(column, np.ndarray) else column] * self.rows
        shape = np.shape(np.asarray(column, object) if isinstance(column, list | tuple) else column)
        if shape != (self.rows,):
            raise DataError(f"Column '{name}' has shape {shape}, but the table has {self.rows:,} rows.")
        return as_series(column)

    def snapshot(self) -> Source:
        other = copy.copy(self)
        other._columns = list(map(copy.copy, self._columns))
        return other


def _is_column(values: Any) -> bool:
    return hasattr(values, "__len__") and not isinstance(values, str | bytes) and getattr(values, "ndim", 1) > 0


def as_series(column: Any) -> pd.Series:
    if isinstance(column, pd.Series):
        return _from_arrow_dictionary(column)
    library = type(column).__module__.partition(".")[0]
    if library == "pyarrow":
        return arrow.as_series(column, was_categorical=False)
    if library == "polars":
        return NarwhalsSource(column.to_frame()).values(0)
    if isinstance(column, list | tuple):  # as objects, long whole numbers survive beside a missing value
        return pd.Series(column, dtype=object)
    return pd.Series(column if isinstance(column, np.ndarray | pd.Index | pd.Categorical) else np.asarray(column))


class ArrowSource(Source):
    def __init__(self, table: Any) -> None:
        self._table = table
        self._categoricals = arrow.pandas_categoricals(table.schema)
        self.names = table.schema.names
        self.rows = table.num_rows

    def values(self, place: int) -> pd.Series:
        return arrow.as_series(self._table.column(place), self.names[place] in self._categoricals)


class NarwhalsSource(Source):
    """polars, and the other data frames that narwhals knows."""

    def __init__(self, table: Any) -> None:
        import narwhals

        try:
            self._frame = narwhals.from_native(table, eager_only=True).clone()
        except TypeError as error:
            raise DataError(
                f"Give a pandas, polars or Arrow table, a dict of columns or a path, not {type(table).__name__}."
            ) from error
        self.names = self._frame.columns
        self.rows = len(self._frame)

    def values(self, place: int) -> pd.Series:
        import narwhals

        column = self._frame[self.names[place]]
        if isinstance(column.dtype, narwhals.Enum):
            return pd.Series(pd.Categorical(column.to_list(), list(column.dtype.categories)))
        if column.dtype == narwhals.Categorical:  # it has no order of its own
            return pd.Series(column.to_list(), dtype="category")
        if column.dtype.is_float() or (column.dtype.is_integer() and not column.null_count()):
            return pd.Series(column.to_numpy())
        return pd.Series(column.to_list(), dtype=None if column.dtype.is_temporal() else object)


class FileSource(Source):
    def __init__(self, table: TextTable) -> None:
        self._table = table
        self._places = list(table.names)
        self.names = list(table.names.values())
        self.rows = table.rows

    def values(self, place: int) -> pd.Series:
        values = self._table.values(self._places[place])
        return pd.Series(values, dtype=values.dtype, copy=False)

    def labels(self, place: int) -> tuple[pd.Series, str | None]:
        return pd.Series(self._table.labels(self._places[place]), dtype=object), self._table.notation.decimal

    def written(self, place: int) -> pd.Series:
        return pd.Series(self._table.written(self._places[place]), dtype=object)


def open_source(given: Any, options: FileOptions, wanted: Collection[str], every_row: bool) -> Source:
    """The other arguments are for a file, as `open_table` takes them."""
    if isinstance(given, str | os.PathLike):
        given = open_table(given, options, wanted, every_row)
    else:
        options.require_none(["sheet", "header_row", "skip_rows"], "a table that is not a file")
    if isinstance(given, pd.DataFrame):
        return FrameSource(given)
    if isinstance(given, TextTable):
        return FileSource(given)
    if isinstance(given, Mapping):
        return MappingSource(given)
    if type(given).__module__.startswith("pyarrow") and hasattr(given, "num_rows"):
        return ArrowSource(given)
    return NarwhalsSource(given)
