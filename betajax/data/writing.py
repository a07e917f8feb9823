"""Tables to files, atomically, with text that a spreadsheet will not run."""

import sys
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
    if path is None:
        sys.stdout.write(csv_text(frame))
        return
    kind = table_format(path)
    with replacing(path) as temporary:
        if kind == "parquet":
            frame.to_parquet(temporary, index=False)
        else:
            temporary.write_bytes(csv_text(frame, kind).encode())
