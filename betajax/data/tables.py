"""One view of any table: named columns that are either float64 numbers or categories."""

import copy
import functools
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from betajax.errors import DataError
from betajax.io.reading import read_table
from betajax.messages.wording import folded, folded_label, quoted, rows_named, suggestion

Column: TypeAlias = np.ndarray | pd.Categorical

_LOOKS_NUMERIC = re.compile(r"[\s$€£<>(+−-]*[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?[\s%$€£)]*")
_NUMERIC_SHARE = 0.8


class Table:
    """Wraps pandas, polars, Arrow, a dict of columns or a path. Columns are converted when first used."""

    def __init__(self, source: Any, text_columns: Collection[str] = ()) -> None:
        if isinstance(source, str | os.PathLike):
            source = read_table(source, text_columns=text_columns)
        self._fetch: Callable[[Any], Any]
        if isinstance(source, pd.DataFrame | Mapping):
            labels, self._fetch = list(source), source.__getitem__
        else:
            labels, self._fetch = _foreign_columns(source)
        self.names = [str(label) for label in labels]
        self._labels = dict(zip(self.names, labels, strict=True))
        self._columns: dict[str, Column] = {}
        self._asked_as: dict[str, str] = {}
        self._whole: tuple[Table, np.ndarray] | None = None  # what this is a part of
        self.plain_text: set[str] = set()  # categorical only because they hold text
        if not labels:
            raise DataError("The table has no columns.")
        self.rows = len(source) if not isinstance(source, Mapping) else max(map(np.size, source.values()))

    def __contains__(self, name: str) -> bool:
        return self.spelling(name) in self._labels

    @functools.cached_property
    def _by_folded(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.names:
            found.setdefault(folded(name), []).append(name)
        return found

    def spelling(self, name: Any) -> Any:
        """The table's own, if just one column differs from `name` only in case, spaces or how accents are written."""
        if name in self._labels or not isinstance(name, str):
            return name
        alike = self._by_folded.get(folded(name), [])
        return alike[0] if len(alike) == 1 else name

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self._convert(name) if self._whole is None else self._whole[0][name][self._whole[1]]
        return self._columns[name]

    def require(self, name: str) -> None:
        if name not in self:
            raise DataError(
                f"There is no column '{name}'.{suggestion(name, self.names)} The columns are {quoted(self.names, 12)}."
            )

    def _convert(self, name: str) -> Column:
        self.require(name)
        if (other := self._asked_as.setdefault(own := self.spelling(name), name)) != name:
            raise DataError(f"Both '{other}' and '{name}' are needed, but the table has only the column '{own}'.")
        values = self._fetch(self._labels[own])
        if isinstance(values, pd.DataFrame):
            raise DataError(f"Several columns are named '{name}'. Give each its own name.")
        if np.ndim(values) == 0:
            values = [values] * self.rows
        if np.shape(values) != (self.rows,):
            raise DataError(f"Column '{name}' has shape {np.shape(values)}, but the table has {self.rows:,} rows.")
        if not isinstance(values, pd.Series):
            values = pd.Series(values, copy=False)
        if isinstance(values.dtype, pd.CategoricalDtype):
            return pd.Categorical(values)
        if values.dtype.kind in "biuf" or pd.api.types.infer_dtype(values) in _NUMERIC_OBJECTS:
            return values.to_numpy(float, na_value=np.nan) if values.dtype != float else values.to_numpy()
        if values.dtype.kind != "O":
            raise DataError(
                f"Column '{name}' holds {values.dtype} values. Convert it to numbers, such as days, or text."
            )
        self.plain_text.add(name)
        codes, distinct = pd.factorize(values)
        texts = np.array([unicodedata.normalize("NFC", str(value)) for value in distinct], object)
        levels, positions = np.unique(texts, return_inverse=True)
        return pd.Categorical.from_codes(np.append(positions, -1)[codes], pd.Index(levels), validate=False)

    def take(self, positions: np.ndarray) -> "Table":
        """Some rows, as a table of their own."""
        part = copy.copy(self)
        part.rows, part._columns = len(positions), {}
        part._whole = (self, positions)
        return part

    def replaced(self, name: str, column: Column) -> "Table":
        other = copy.copy(self)
        other._columns = self._columns | {name: column}
        return other

    def incomplete(self, names: Iterable[str]) -> np.ndarray:
        """Which rows miss a value in any of these columns."""
        missing = np.zeros(self.rows, bool)
        for name in names:
            missing |= pd.isna(self[name])
        return missing


def as_table(source: Any, text_columns: Collection[str] = ()) -> Table:
    return source if isinstance(source, Table) else Table(source, text_columns)


_NUMERIC_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")


def _foreign_columns(source: Any) -> tuple[list[str], Callable[[str], Any]]:
    import narwhals

    try:
        frame = narwhals.from_native(source, eager_only=True)
    except TypeError as error:
        raise DataError(
            f"Give a pandas, polars or Arrow table, a dict of columns or a path, not {type(source).__name__}."
        ) from error

    def fetch(name: str) -> Any:
        column = frame[name]
        if column.dtype == narwhals.Enum:
            return pd.Categorical(column.to_list(), categories=column.cat.get_categories().to_list())
        return column.to_numpy() if column.dtype.is_numeric() else pd.Series(column.to_list())

    return frame.columns, fetch


class Selection:
    """Some rows of a table. `positions` are their places in it, in ascending order."""

    def __init__(self, table: Table, positions: np.ndarray) -> None:
        self.table, self.positions = table, positions
        self._keep = slice(None) if len(self.positions) == table.rows else self.positions

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, name: str) -> Column:
        return self.table[name][self._keep]

    def labels(self, name: str) -> Column:
        """The column in the role of a factor, group or identifier."""
        return self[name]

    def numbers(self, name: str) -> np.ndarray:
        column = self[name]
        if isinstance(column, pd.Categorical):
            raise DataError(f"Column '{name}' must be numeric, but {self._first_text(column)}")
        return column

    def _first_text(self, column: pd.Categorical) -> str:
        unreadable = np.append(pd.isna(pd.to_numeric(column.categories, errors="coerce")), False)
        words = np.append([not _LOOKS_NUMERIC.fullmatch(str(level)) for level in column.categories], False)
        for odd in (words[column.codes], unreadable[column.codes]):
            if odd.any():
                values = dict.fromkeys(column[odd])
                advice = " For decimal commas, pass --decimal ','." if "," in str(column[odd][0]) else ""
                return (
                    f"holds {quoted(values, 3)} in {rows_named(self.positions[odd])}. "
                    f"Write plain numbers, and leave missing ones empty.{advice}"
                )
        return f"holds text such as {quoted(column[:3])}. Convert it to numbers, with one decimal mark throughout."

    def require_plausible_labels(self, name: str, numbers_too: bool = True) -> None:
        """Refuse to make a factor, unasked, of numbers that were mistyped or labels that differ only in case."""
        column = self[name]
        if name not in self.table.plain_text or not isinstance(column, pd.Categorical):
            return
        counts = np.bincount(column.codes, minlength=len(column.categories))
        levels = [level for level, count in zip(column.categories, counts, strict=True) if count]
        numeric = np.array([bool(_LOOKS_NUMERIC.fullmatch(level)) for level in levels])
        if numeric.all():
            mistyped = not all(level.isdigit() for level in levels)
        else:
            mistyped = counts[counts > 0][numeric].sum() >= _NUMERIC_SHARE * len(column)
        remedy = f"If these are labels, write factor({name if name.isidentifier() else f'`{name}`'})." * numbers_too
        if mistyped and numbers_too:
            raise DataError(f"Column '{name}' looks numeric, but {self._first_text(column)} {remedy}")
        spellings: dict[str, str] = {}
        for level in levels:
            first = spellings.setdefault(folded_label(level), level)
            if first != level:
                raise DataError(f"Column '{name}' holds both '{first}' and '{level}'. Spell them alike. {remedy}")
