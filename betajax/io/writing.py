"""Tables to files, atomically, with text that a spreadsheet will not run."""

import contextlib
import gzip
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import orjson
import pandas as pd

from betajax.errors import DataError
from betajax.io.arrow import PARQUET_SUFFIXES
from betajax.io.cells import MISSING, NUMBER, STARTS_A_FORMULA
from betajax.io.files import PathLike, import_extra, replacing, writing
from betajax.io.workbooks import EXCEL_SUFFIXES

ROWS_AT_ONCE = 20_000
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # a spreadsheet may split at any of these


def _inert(text: str) -> str:
    """Spreadsheets read a cell as a formula by its first character, unless an apostrophe comes first."""
    if STARTS_A_FORMULA.match(text) and not NUMBER.fullmatch(text):
        text = f"'{text}"
    needs_quotes = _NEEDS_QUOTES.search(text) or text in MISSING[1:]  # without them, the label NA would be missing
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def _cells(column: pd.Series) -> list[str]:
    """orjson finds the shortest digits that read back exactly, fifteen times faster than pandas."""
    if column.dtype not in (np.float32, np.float64):
        codes, distinct = pd.factorize(column.astype(str).where(column.notna()))
        return np.array([*map(_inert, distinct.tolist()), ""], object)[codes].tolist()
    values = np.ascontiguousarray(column)
    cells = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY).decode()[1:-1].replace("null", "").split(",")
    for row in np.flatnonzero(np.isinf(values)):
        cells[row] = str(values[row])
    return cells


def _csv_lines(parts: Iterable[pd.DataFrame], separator: str) -> Iterator[str]:
    for index, part in enumerate(parts):
        if not index:
            yield separator.join(_inert(str(name)) for name in part.columns) + "\n"
        for start in range(0, len(part), ROWS_AT_ONCE):
            columns = [_cells(column) for _, column in part.iloc[start : start + ROWS_AT_ONCE].items()]
            # A lone empty cell is quoted, since readers pass over empty lines.
            yield "".join([(line or '""') + "\n" for line in map(separator.join, zip(*columns, strict=True))])


def table_format(path: PathLike) -> str:
    """'parquet', or the separator of a text file."""
    suffix = Path(os.fspath(path).lower().removesuffix(".gz")).suffix
    if suffix in EXCEL_SUFFIXES:
        raise DataError(f"Cannot write {path}: tables are written as .csv, .tsv or .parquet.")
    if suffix in PARQUET_SUFFIXES:
        import_extra("pyarrow", "parquet", "Writing Parquet")
        return "parquet"
    return "\t" if suffix == ".tsv" else ","


def write_table(frame: pd.DataFrame, path: PathLike | None) -> None:
    """Write a table atomically. Text that a spreadsheet would run gets an apostrophe, which `read_table` removes.

    frame: a pandas table. Its index is not written.
    path: its suffix chooses CSV, TSV or Parquet, and .gz compresses text. With None, CSV goes to stdout.

    Example:
        bj.write_table(table.assign(mean=fit.predict(table)), "predicted.csv")
    """
    write_parts([frame], path)


def write_parts(parts: Iterable[pd.DataFrame], path: PathLike | None) -> None:
    """`write_table` for a table that comes a few rows at a time."""
    if path is None:
        with writing("to stdout"):
            sys.stdout.writelines(_csv_lines(parts, ","))
            sys.stdout.flush()
        return
    kind = table_format(path)
    with replacing(path) as temporary, temporary.open("wb") as file, contextlib.ExitStack() as stack:
        if kind != "parquet":
            is_compressed = os.fspath(path).lower().endswith(".gz")
            sink = stack.enter_context(gzip.GzipFile("", "wb", 6, file)) if is_compressed else file
            sink.writelines(map(str.encode, _csv_lines(parts, kind)))
            return
        import pyarrow.parquet

        for index, part in enumerate(parts):
            table = pyarrow.Table.from_pandas(part, preserve_index=False)
            if not index:
                writer = stack.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema))
            writer.write_table(table)
