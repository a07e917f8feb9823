"""The options that say how to read a file."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from betajax.errors import DataError
from betajax.messages.wording import require_whole

DecimalMark: TypeAlias = Literal[".", ","]


class FileOptions(NamedTuple):
    """`read_table` documents them."""

    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    skip_rows: tuple[int, ...] = ()

    @classmethod
    def of(
        cls,
        encoding: str | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
        header_row: int | None = None,
        skip_rows: Any = None,
    ) -> "FileOptions":
        if decimal not in (None, ".", ","):
            raise DataError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
        if header_row is not None:
            require_whole("header's row", header_row, least=0)
        if not isinstance(skip_rows, Iterable):
            skip_rows = () if skip_rows is None else (skip_rows,)
        rows = tuple(skip_rows)
        if not all(isinstance(row, Integral) and not isinstance(row, bool) and row for row in rows):
            raise DataError(
                f"skip_rows counts the rows below the header from 1, or from -1 for the last, so it cannot be {rows}."
            )
        return cls(encoding, decimal, None if sheet is None else str(sheet), header_row, rows)

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> "FileOptions":
        return cls.of(*map(options.get, cls._fields))

    def for_another_file(self) -> "FileOptions":
        """Without the options that point into one file."""
        return FileOptions(self.encoding, self.decimal)

    def require_none(self, names: Iterable[str], source: object) -> None:
        for name in names:
            if getattr(self, name) not in (None, ()):
                raise DataError(f"The option {name} does not apply to {source}. Leave it out.")

    def kept_rows(self, count: int) -> np.ndarray:
        """The positions of the rows that are not skipped."""
        if beyond := [row for row in self.skip_rows if abs(row) > count]:
            raise DataError(f"Cannot skip row {beyond[0]}, since the table has {count:,} rows below its header.")
        return np.delete(np.arange(count), [row - 1 if row > 0 else row for row in self.skip_rows])
