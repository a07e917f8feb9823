"""Tables to files, atomically, with text that a spreadsheet will not run."""

import contextlib
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import orjson
import pandas as pd

from betajax.errors import DataError
from betajax.io.files import PathLike, import_extra, replacing
from betajax.io.reading import EXCEL_SUFFIXES, NUMBER, PARQUET_SUFFIXES

ROWS_AT_ONCE = 20_000
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # a spreadsheet may split at any of these


def _inert(text: str) -> str:
    """Spreadsheets read a cell as a formula by its first character, unless an apostrophe comes first."""
    if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) and not NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _cells(column: pd.Series) -> list[str]:
    """orjson finds the shortest digits that read back exactly, fifteen times faster than pandas."""
    if column.dtype not in (np.float32, np.float64):
        codes, distinct = pd.factorize(column.astype(str))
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
    suffix = Path(path).suffix.lower()
    if suffix in EXCEL_SUFFIXES:
        raise DataError(f"Cannot write {path}: tables are written as .csv, .tsv or .parquet.")
    if suffix in PARQUET_SUFFIXES:
        import_extra("pyarrow", "parquet", "Writing Parquet")
        return "parquet"
    return "\t" if suffix == ".tsv" else ","


def write_table(frame: pd.DataFrame, path: PathLike | None) -> None:
    """Write CSV, TSV or Parquet by the file's suffix, or CSV to stdout. The index is not written."""
    write_parts([frame], path)


def write_parts(parts: Iterable[pd.DataFrame], path: PathLike | None) -> None:
    """`write_table` for a table that comes a few rows at a time."""
    if path is None:
        sys.stdout.writelines(_csv_lines(parts, ","))
        return
    kind = table_format(path)
    with replacing(path) as temporary, temporary.open("wb") as file, contextlib.ExitStack() as stack:
        if kind != "parquet":
            file.writelines(map(str.encode, _csv_lines(parts, kind)))
            return
        import pyarrow.parquet

        for index, part in enumerate(parts):
            table = pyarrow.Table.from_pandas(part, preserve_index=False)
            if not index:
                writer = stack.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema))
            writer.write_table(table)
