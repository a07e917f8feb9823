"""One view of any table: named columns whose role decides whether they are float64 numbers or labels."""

import functools
import re
from collections.abc import Collection, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from betajax.data.labels import as_labels, find_levels, require_exact, without_slips
from betajax.data.pairing import hashed, in_order_of, index_of, is_default
from betajax.data.sources import MappingSource, Source, open_source
from betajax.errors import DataError
from betajax.io.options import FileOptions
from betajax.messages.wording import folded, quoted, rows_named, suggestion

Column: TypeAlias = np.ndarray | pd.Categorical
View: TypeAlias = Literal["values", "labels", "groups"]

_LOOKS_NUMERIC = re.compile(r"[\s$€£<>(+−-]*[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?[\s%$€£)]*")
_NUMERIC_SHARE = 0.8
_NUMERIC_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")
_TIME_OBJECTS = ("datetime", "datetime64", "timedelta", "timedelta64")
_NO_OPTIONS = FileOptions()


class Roles(NamedTuple):
    """What a model uses some columns for."""

    only_labels: frozenset[str] = frozenset()  # never numbers
    groups: frozenset[str] = frozenset()  # of random effects
    declared: frozenset[str] = frozenset()  # written inside factor(), so they are not checked for slips


class Table:
    """Wraps pandas, polars, Arrow, a dict of columns or a path. Columns are copied and converted when first used.

    In a file, the `wanted` names find the header and the sheet. With `every_row`, its empty rows are rows too.
    """

    def __init__(
        self, source: Any, options: FileOptions = _NO_OPTIONS, wanted: Collection[str] = (), every_row: bool = False
    ) -> None:
        self._adopt(open_source(source, options, wanted, every_row))
        if not self.names:
            raise DataError("The table has no columns.")
        self.rows = self._source.rows
        self.index = self._source.index
        self._roles = Roles()
        self._converted: dict[tuple[str, View], Column] = {}
        self._replaced: dict[str, Column] = {}
        self.plain_text: set[str] = set()  # these are labels only because they hold text
        self._whole: tuple[Table, np.ndarray] | None = None  # the table that this is a part of, and which rows
        self._unpickled = False

    def _adopt(self, source: Source) -> None:
        self._source = source
        self.names = source.names
        self._places = {name: place for place, name in enumerate(self.names)}

    def _copy(self) -> "Table":
        other = object.__new__(Table)
        vars(other).update(vars(self))
        return other

    def __deepcopy__(self, memo: Any) -> "Table":
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds only the columns that were used, since the others may be large or private."""
        other = self._copy()
        vars(other).pop("_by_folded", None)
        other._adopt(MappingSource({name: column for (name, _), column in self._converted.items()}))
        other.index = None if self.index is None else hashed(self.index)
        other._unpickled = True
        return vars(other)

    def snapshot(self) -> "Table":
        """The same table, safe from the user's later edits."""
        other = self._copy()
        other._source = self._source.snapshot() if self._whole is None else self._source
        return other

    def with_roles(self, roles: Roles) -> "Table":
        other = self._copy()
        other._roles = Roles(*(frozenset(map(self.spelling, names)) for names in roles))
        return other

    def take(self, positions: np.ndarray) -> "Table":
        """Some rows, as a table of their own."""
        part = self._copy()
        part.rows = len(positions)
        part.index = None if self.index is None else self.index[positions]
        part._converted = {}
        part._replaced = {}
        part._whole = (self, positions)
        return part

    def replaced(self, name: str, column: Column) -> "Table":
        other = self._copy()
        other._replaced = self._replaced | {self.spelling(name): column}
        return other

    def __contains__(self, name: str) -> bool:
        return self.spelling(name) in self._places

    @functools.cached_property
    def _by_folded(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.names:
            found.setdefault(folded(name), []).append(name)
        return found

    def spelling(self, name: Any) -> Any:
        """The table's own, if just one column differs from `name` only in case, spaces or how accents are written."""
        if name in self._places or not isinstance(name, str):
            return name
        alike = self._by_folded.get(folded(name), [])
        return alike[0] if len(set(alike)) == 1 else name

    def require(self, name: str) -> None:
        if name not in self:
            reason = " A pickled model keeps only the columns that it used." if self._unpickled else ""
            raise DataError(
                f"There is no column '{name}'.{suggestion(name, self.names)} The columns are {quoted(self.names, 12)}."
                + reason
            )

    def __getitem__(self, name: str) -> Column:
        """A column as its role has it. With no role, it is numbers if it holds numbers, and otherwise labels."""
        return self.labels(name) if self.spelling(name) in self._roles.only_labels else self.values(name)

    def values(self, name: str) -> Column:
        """A column in its own type, whatever its role."""
        return self._view(name, "values")

    def labels(self, name: str) -> pd.Categorical:
        """A column as labels, exactly as they are written."""
        return self._view(name, "groups" if self.spelling(name) in self._roles.groups else "labels")

    def written(self, name: str) -> pd.Series:
        """A column to copy to the output. From a file, it is the cells' own text."""
        return self._source.written(self._place(name)).reset_index(drop=True)

    def may_hold_slips(self, name: str) -> bool:
        """Whether a column is text that nobody declared to be a factor."""
        own = self.spelling(name)
        return own in self.plain_text and own not in self._roles.declared

    def _place(self, name: str) -> int:
        self.require(name)
        own = self.spelling(name)
        if len(self._places) < len(self.names) and self.names.count(own) > 1:
            raise DataError(f"Several columns are named '{name}'. Give each its own name.")
        return self._places[own]

    def _view(self, name: str, view: View) -> Any:
        own = self.spelling(name)
        if own in self._replaced:
            return self._replaced[own] if view == "values" else as_labels(self._replaced[own])
        if (own, view) not in self._converted:
            if self._whole is not None:
                whole, positions = self._whole
                column = whole._view(name, view)[positions]
            elif view == "values":
                column = self._read_values(name)
            else:
                column = self._read_labels(name, keep_fractions=view == "groups")
            self._converted[own, view] = column
        return self._converted[own, view]

    def _read_values(self, name: str) -> Column:
        values = self._source.values(self._place(name))
        if values.dtype == np.float64:
            return np.array(values.to_numpy())
        if isinstance(values.dtype, pd.CategoricalDtype):
            return as_labels(values)
        content = "floating" if values.dtype.kind in "biuf" else pd.api.types.infer_dtype(values)
        if content in _NUMERIC_OBJECTS:
            return values.to_numpy(float, na_value=np.nan)
        if values.dtype.kind == "c" or content in _TIME_OBJECTS:
            raise DataError(
                f"Column '{name}' holds {content} values. Convert it to numbers, such as days, or write factor({name})."
            )
        self.plain_text.update((name, self.spelling(name)))
        return as_labels(values)

    def _read_labels(self, name: str, keep_fractions: bool) -> pd.Categorical:
        values, decimal_mark = self._source.labels(self._place(name))
        require_exact(values, name)
        labels = as_labels(values, decimal_mark, keep_fractions)
        if not isinstance(values.dtype, pd.CategoricalDtype) and labels.categories.inferred_type == "string":
            self.plain_text.update((name, self.spelling(name)))
        return labels

    def incomplete(self, names: Iterable[str]) -> np.ndarray:
        """Which rows miss a value in any of these columns. Two different names may not stand for one column."""
        missing = np.zeros(self.rows, bool)
        asked_as: dict[str, str] = {}
        for name in names:
            own = self.spelling(name)
            if (other := asked_as.setdefault(own, name)) != name:
                raise DataError(f"Both '{other}' and '{name}' are needed, but the table has only the column '{own}'.")
            column = self[name]
            missing |= np.isnan(column) if isinstance(column, np.ndarray) else column.isna()
        return missing

    def paired(self, values: Any, what: str) -> Any:
        """Values per row, in the table's order. Their index is matched with the column of its name, or the index."""
        own = index_of(values)
        if own is None or (self.index is not None and own.equals(self.index)):
            return values
        if isinstance(own.name, str) and own.name in self and own.name != getattr(self.index, "name", None):
            return self._paired_by_column(values, own.name, what)
        if own.dtype.kind == "O" and own.nlevels == 1 and (self.index is None or is_default(self.index)):
            for name in self.names:
                if self._source.values(self._places[name]).isin(own).mean() > 0.5:
                    return self._paired_by_column(values, name, what)
        return in_order_of(self.index, values, what)

    def _paired_by_column(self, values: Any, name: str, what: str) -> Any:
        rows = self.labels(name)
        given = as_labels(values.index)
        places = find_levels(given.categories.tolist(), rows.categories.tolist())
        respelt = np.where(places >= 0, np.asarray(rows.categories)[places], given.categories)
        own = pd.Index(np.append(respelt, "")[given.codes].astype(str))
        return in_order_of(pd.Index(np.asarray(rows).astype(str)), values.set_axis(own), what)


def as_table(source: Any, wanted: Collection[str] = ()) -> Table:
    """New rows to predict. None of them is left out."""
    return source if isinstance(source, Table) else Table(source, wanted=wanted, every_row=True)


class Selection:
    """Some rows of a table. `positions` are their places in it, in ascending order."""

    def __init__(self, table: Table, positions: np.ndarray) -> None:
        self.table = table
        self.positions = positions
        self._keep = slice(None) if len(self.positions) == table.rows else self.positions

    @classmethod
    def every_row(cls, table: Table) -> "Selection":
        return cls(table, np.arange(table.rows))

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, name: str) -> Column:
        return self.table[name][self._keep]

    def labels(self, name: str) -> pd.Categorical:
        """The column in the role of a factor, group or identifier: exactly as it is written."""
        return self.table.labels(name)[self._keep]

    def numbers(self, name: str) -> np.ndarray:
        column = self.table.values(name)[self._keep]
        if isinstance(column, pd.Categorical):
            if column.isna().all():
                return np.full(len(column), np.nan)
            raise DataError(f"Column '{name}' must be numeric, but {self._first_text(column)}")
        return column

    def _first_text(self, column: pd.Categorical) -> str:
        unreadable = np.append(pd.isna(pd.to_numeric(column.categories, errors="coerce")), False)
        words = np.append([not _LOOKS_NUMERIC.fullmatch(str(level)) for level in column.categories], False)
        for odd in (words[column.codes], unreadable[column.codes]):
            if odd.any():
                values = dict.fromkeys(column[odd])
                advice = " If a comma is the decimal mark or separates thousands, pass decimal (--decimal)."
                return (
                    f"holds {quoted(values, 3)} in {rows_named(self.positions[odd])}. "
                    f"Write plain numbers, and leave missing ones empty.{advice if ',' in str(column[odd][0]) else ''}"
                )
        return (
            f"holds text such as {quoted(column[:3])}. Convert it to numbers, or for a file, name its decimal mark "
            "with decimal (--decimal)."
        )

    def require_plausible_labels(self, name: str, numbers_too: bool = True) -> None:
        """Refuse to make a factor, unasked, of numbers that were mistyped or labels that differ only in case."""
        column = self[name] if numbers_too else self.labels(name)
        if not self.table.may_hold_slips(name) or not isinstance(column, pd.Categorical):
            return
        counts = np.bincount(column.codes, minlength=len(column.categories))
        levels = [str(level) for level, count in zip(column.categories.tolist(), counts, strict=True) if count]
        remedy = f"If these are labels, write factor({name if name.isidentifier() else f'`{name}`'})."
        if numbers_too and _are_mistyped_numbers(levels, counts[counts > 0]):
            raise DataError(f"Column '{name}' looks numeric, but {self._first_text(column)} {remedy}")
        spellings: dict[str, str] = {}
        for level in levels:
            first = spellings.setdefault(without_slips(level), level)
            if first != level:
                raise DataError(f"Column '{name}' holds both '{first}' and '{level}'. Spell them alike. {remedy}")


def _are_mistyped_numbers(levels: list[str], counts: np.ndarray) -> bool:
    numeric = np.array([bool(_LOOKS_NUMERIC.fullmatch(level)) for level in levels])
    if numeric.all():
        return not all(level.isdigit() for level in levels)
    return bool(counts[numeric].sum() >= _NUMERIC_SHARE * counts.sum())
