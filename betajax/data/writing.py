"""Tables to files, atomically, with text that a spreadsheet will not run."""

import contextlib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from betajax.data.reading import EXCEL_SUFFIXES, NUMBER, PARQUET_SUFFIXES
from betajax.errors import DataError
from betajax.files import PathLike, import_extra, replacing


def _inert(cell: Any) -> Any:
    """Spreadsheets read a cell as a formula by its first character, unless an apostrophe comes first."""
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n"))
    return f"'{cell}" if risky and not NUMBER.fullmatch(cell) else cell


def csv_text(frame: pd.DataFrame, separator: str = ",", header: bool = True) -> str:
    safe = frame.copy(deep=False)
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            safe.isetitem(index, frame.iloc[:, index].astype(object).map(_inert))
    return safe.to_csv(sep=separator, index=False, header=header and list(map(_inert, frame)), lineterminator="\n")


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
        sys.stdout.writelines(csv_text(part, header=not index) for index, part in enumerate(parts))
        return
    kind = table_format(path)
    with replacing(path) as temporary, temporary.open("wb") as file, contextlib.ExitStack() as stack:
        if kind != "parquet":
            file.writelines(csv_text(part, kind, header=not index).encode() for index, part in enumerate(parts))
            return
        import pyarrow.parquet

        for index, part in enumerate(parts):
            table = pyarrow.Table.from_pandas(part, preserve_index=False)
            if not index:
                writer = stack.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema))
            writer.write_table(table)
