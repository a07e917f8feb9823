"""Tables from files as people save them: delimited text, Parquet and Excel."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from betajax.io.arrow import PARQUET_SUFFIXES, read_parquet
from betajax.io.delimited import TextTable, open_delimited
from betajax.io.files import PathLike, reading
from betajax.io.layout import Wanted
from betajax.io.options import DecimalMark, FileOptions
from betajax.io.summary_rows import LAST_ROWS, names_a_summary, refuse_summary_rows
from betajax.messages.wording import folded

# Under this key, a data frame's attrs give the decimal mark of each column of numbers that was left as text.
NUMBERS_AS_TEXT = "betajax.numbers_as_text"
_PADDED = re.compile(r"0\d")
_MOST_DECIMALS_IN_A_LABEL = 3
_VALUES_SEEN = 1000
_EXACT_WHOLE_NUMBERS = 2**53


def read_table(
    path: PathLike,
    *,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    sheet: str | None = None,
    header_row: int | None = None,
    skip_rows: int | Sequence[int] = (),
    text_columns: Collection[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet or Excel file. Text may be compressed. Titles and empty rows are passed over.

    A column of numbers stays text where numbers would spoil it as labels, as with 007, or 1.1 beside 1.10. A model
    still reads such a column as numbers if its formula uses it so.

    path: the file.
    encoding: of a text file, if it is not UTF-8, UTF-16 or Windows-1252.
    decimal: the decimal mark, "." or ",". Once it is named, the other mark may separate thousands.
    sheet: the name of a workbook's sheet.
    header_row: the row of the file that names the columns, counted from 1. With 0, they are named V1, V2 and so on.
    skip_rows: rows to leave out, counted from 1 below the header as messages count them, or from -1 for the last.
    text_columns: columns that stay text even if they look like numbers.

    Example:
        table = bj.read_table("ratings.xlsx", sheet="second run", skip_rows=[-1])
    """
    text_columns = [text_columns] if isinstance(text_columns, str) else text_columns
    table = open_table(path, FileOptions.of(encoding, decimal, sheet, header_row, skip_rows))
    if isinstance(table, pd.DataFrame):
        return table if table.index.dtype.kind == "O" else table.reset_index(drop=True)
    return _as_frame(table, set(map(folded, text_columns)))


def open_table(
    path: PathLike, options: FileOptions, wanted: Collection[str] = (), every_row: bool = False
) -> pd.DataFrame | TextTable:
    """Open the table that holds the wanted columns. With `every_row`, empty rows and rows of means are rows too."""
    with reading(path) as file:
        if file.suffix.lower() in PARQUET_SUFFIXES:
            return read_parquet(file, options)
        with open_delimited(file, options, Wanted(wanted)) as opened:
            table = TextTable(opened, options, keep_empty_rows=every_row)
    if not every_row and any(names_a_summary(cell) for column in table.last_words(LAST_ROWS) for cell in column):
        columns = [table.values(place) for place in table.names]
        labels = [column.tolist() for column in columns if column.dtype.kind == "O"]
        refuse_summary_rows(labels, [column for column in columns if column.dtype.kind != "O"])
    return table


def _as_frame(table: TextTable, text_columns: set[str]) -> pd.DataFrame:
    columns = {place: table.values(place) for place in table.names}
    as_text = [place for place, name in table.names.items() if text_columns and folded(name) in text_columns]
    doubtful = [place for place, values in columns.items() if _could_be_numbered_labels(values)]
    whole = [place for place, values in columns.items() if values.dtype.kind in "iu"]
    if whole and table.has_padded_number():
        doubtful += whole
    doubtful = [place for place in doubtful if place not in as_text]
    table.load(as_text + doubtful)
    spoilt = [place for place in doubtful if _numbers_spoil(table.labels(place), columns[place])]
    columns |= {place: table.labels(place) for place in as_text + spoilt}
    frame = pd.DataFrame(columns)
    frame.columns = pd.Index(table.names.values())
    if spoilt:
        frame.attrs[NUMBERS_AS_TEXT] = {table.names[place]: table.notation.decimal for place in spoilt}
    return frame


def _could_be_numbered_labels(values: np.ndarray) -> bool:
    """Whether floats are such as 1.1 and 1.10, which are not negative and have few decimals."""
    if values.dtype.kind != "f":
        return False
    some = values[:_VALUES_SEEN]
    with np.errstate(all="ignore"):
        has_more_decimals = np.abs(some - some.round(_MOST_DECIMALS_IN_A_LABEL)) > 1e-14 * some
    return not (has_more_decimals | (some < 0)).any()


def _numbers_spoil(labels: np.ndarray, numbers: np.ndarray) -> bool:
    """Whether the numbers lose leading zeros or last digits, or make two labels one."""
    present = ~np.isnan(numbers)
    codes, distinct = pd.factorize(labels[present])
    values = np.empty(len(distinct), numbers.dtype)
    values[codes] = numbers[present]
    signed = values[values != 0]  # rounding writes both 0.0 and -0.0
    if len(np.unique(signed)) < len(signed) or any(map(_PADDED.match, distinct)):
        return True
    return numbers.dtype.kind == "f" and any(map(str.isdecimal, distinct[values > _EXACT_WHOLE_NUMBERS]))
