"""The one parser of delimited text, which serves tables, matrices and the sheets of workbooks."""

import contextlib
import csv
import io
import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd

from betajax.errors import DataError
from betajax.io import cells
from betajax.io.layout import GEO_END, Layout, Wanted, find_layout, read_head, uneven_rows
from betajax.io.options import FileOptions
from betajax.io.text import open_text
from betajax.io.workbooks import EXCEL_SUFFIXES, sheets_as_text
from betajax.messages.wording import quoted

# Before 3.1, pandas rounds the last digit wrongly unless it is asked not to.
_EXACT_NUMBERS = {"float_precision": "round_trip"} if pd.__version__.startswith(("2.", "3.0.")) else {}
_CELLS_READ_TOGETHER = 100_000


class Opened(NamedTuple):
    """Delimited text whose layout is known."""

    path: Path
    layout: Layout
    head: list[str]
    rest: TextIO

    @classmethod
    def of(cls, text: TextIO, path: Path, options: FileOptions, wanted: Wanted, separator: str | None) -> "Opened":
        head = read_head(text, options.header_row)
        return cls(path, find_layout(head, path, options, wanted, separator), head, text)

    def lines(self) -> Iterator[str]:
        """The lines below the header."""
        return itertools.chain(self.head[self.layout.lines_above :], self.rest)

    def body(self) -> str:
        """The text below the header."""
        text = "".join([*self.head[self.layout.lines_above :], self.rest.read()])
        return text.rstrip("\n\x1a").removesuffix(GEO_END)


@contextlib.contextmanager
def open_delimited(path: Path, options: FileOptions, wanted: Wanted) -> Iterator[Opened]:
    """Open a text file, or the sheet of a workbook that holds the wanted names."""
    if path.suffix.lower() in EXCEL_SUFFIXES:
        yield _open_sheet(path, options, wanted)
        return
    options.require_none(["sheet"], f"{path}, which is not a workbook")
    with open_text(path, options.encoding, whole=not wanted.in_matrix) as text:
        yield Opened.of(text, path, options, wanted, None)


def _open_sheet(path: Path, options: FileOptions, wanted: Wanted) -> Opened:
    texts = sheets_as_text(path, options)
    sheets: dict[str, Opened] = {}
    refusal = DataError(f"{path} is empty. To read a hidden sheet, name it with sheet (--sheet).")
    for name, text in texts.items():
        try:
            sheet = Opened.of(io.StringIO(text, newline=None), path, options, wanted, "\t")
        except DataError as error:
            refusal = error
            continue
        notation = sheet.layout.notation._replace(decimal=options.decimal or ".")
        sheets[name] = sheet._replace(layout=sheet.layout._replace(notation=notation))
    if not sheets:
        raise refusal

    scores = {name: _count_wanted(sheet.layout, wanted) for name, sheet in sheets.items()}
    if not any(map(any, scores.values())):  # the largest sheet stands, unless another has the same shape
        width = len(sheets[max(sheets, key=lambda name: texts[name].count("\t"))].layout.names)
        scores = {name: [len(sheet.layout.names) == width] for name, sheet in sheets.items()}
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise DataError(f"{path} has such a table on several sheets: {quoted(best)}. Name one with sheet (--sheet).")
    return sheets[best[0]]


def _count_wanted(layout: Layout, wanted: Wanted) -> list[int]:
    """How many wanted names are in the header, and for a matrix, in the first column."""
    row_labels = [row[0] for row in layout.first_rows] if wanted.in_matrix else []
    return wanted.count_in([layout.names, row_labels])


def parse(content: bytes, width: int, layout: Layout, path: Path, **options: Any) -> pd.DataFrame:
    """Parse rows of UTF-8 text into numbered columns. Where there is one column, an empty line is an empty cell."""
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            return pd.read_csv(
                io.BytesIO(content),
                sep=layout.separator,
                decimal=layout.notation.decimal,
                header=None,
                names=range(width),
                index_col=False,
                na_values=cells.MISSING,
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=width > 1,
                low_memory=False,
                **_EXACT_NUMBERS,
                **options,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise uneven_rows(path, width, layout.separator, f"{str(error).strip()} (below the header).") from error


def _require_no_stray_quote(body: str, layout: Layout, path: Path) -> None:
    """A quote that opens by accident makes one cell of every row up to the next quote."""
    lines = body.split("\n")
    dialect: Any = {"delimiter": layout.separator, "skipinitialspace": True}
    reader = csv.reader(lines, **dialect)
    start = 0
    try:
        for _ in reader:
            if len(spanned := lines[start : reader.line_num]) > 1:
                if all(line.count(layout.separator) == len(layout.names) - 1 for line in spanned):
                    raise csv.Error
                next(csv.reader(spanned, strict=True, **dialect))
            start = reader.line_num
    except csv.Error:
        raise DataError(
            f"A quote on line {layout.lines_above + start + 1:,} of {path} is not closed, so the rows after it would "
            "become one cell. Remove that quote, or double it and put quotes around the whole value."
        ) from None


class TextTable:
    """A table from text. It keeps the text, so that a column's role can decide its type later.

    Columns are known by their places in the file, since names may repeat.
    """

    def __init__(self, opened: Opened, options: FileOptions, keep_empty_rows: bool) -> None:
        self._path = opened.path
        self._layout = opened.layout
        self.notation = opened.layout.notation
        body = cells.mark_quoted_missing(opened.body())
        self._content = body.encode()
        self._parsed = self._parse()
        self._columns = [column for _, column in self._parsed.items()]
        self._unparsed: dict[int, pd.Series] = {}
        if '"' in body and len(self._parsed) <= body.count("\n"):
            _require_no_stray_quote(body, self._layout, self._path)

        kept = np.arange(len(self._parsed)) if keep_empty_rows else self._filled_rows()
        kept = kept[options.kept_rows(len(kept))]
        self.rows = len(kept)
        self._kept = slice(None) if self.rows == len(self._parsed) else kept
        self.names = {
            place: name for place, name in enumerate(self._layout.names) if name or self._columns[place].notna().any()
        }

    def _parse(self, **options: Any) -> pd.DataFrame:
        return parse(self._content, len(self._layout.names), self._layout, self._path, **options)

    def _filled_rows(self) -> np.ndarray:
        """The rows in which something is written, if only NA."""
        empty = pd.isna(self._columns[0].array)
        if empty.any():
            empty = self._parsed.isna().to_numpy().all(axis=1)
        if empty.any():
            self.load(list(self._parsed))
            empty &= np.all([column.to_numpy() == "" for column in self._unparsed.values()], axis=0)
        return np.flatnonzero(~empty)

    def load(self, places: Sequence[int]) -> None:
        """Read these columns again as text, in one pass. A small table has all its columns read."""
        if all(place in self._unparsed for place in places):
            return
        chosen = None if self._parsed.size <= _CELLS_READ_TOGETHER else places
        self._unparsed |= dict(self._parse(dtype=object, na_filter=False, usecols=chosen).items())

    def written(self, place: int) -> np.ndarray:
        """A column's cells as text, with NA as "NA" and None for an empty cell."""
        self.load([place])
        return cells.convert_cells(self._unparsed[place], lambda cell: cells.as_written(cell) or None)[self._kept]

    def labels(self, place: int) -> np.ndarray:
        """A column's cells as text, with None for a missing one."""
        column = self._columns[place]
        if not pd.api.types.is_string_dtype(column):
            self.load([place])
            column = self._unparsed[place]
        return cells.convert_cells(column, cells.as_label)[self._kept]

    def values(self, place: int) -> np.ndarray:
        """A column as numbers if that is all it holds, and otherwise as labels."""
        column = self._columns[place]
        if column.dtype.kind in "biuf":
            return column.to_numpy()[self._kept]
        return self.notation.numbers_or_labels(cells.convert_cells(column, cells.as_label)[self._kept])

    def has_padded_number(self) -> bool:
        """Whether any cell may start as 007 does. This is much quicker than parsing the text again."""
        characters = np.frombuffer(b"\n" + self._content, np.uint8)
        is_digit = (characters >= ord("0")) & (characters <= ord("9"))
        is_padding = (characters[1:-1] == ord("0")) & is_digit[2:] & ~is_digit[:-2]
        return bool((characters[:-2][is_padding] != ord(self.notation.decimal)).any())

    def last_words(self, count: int) -> list[list[object]]:
        """The last rows of the columns that hold text."""
        last = np.arange(len(self._parsed))[self._kept][-count:]
        return [column.array[last].tolist() for column in self._columns if column.dtype.kind == "O"]
