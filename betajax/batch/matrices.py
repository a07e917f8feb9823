"""A matrix of numbers with optional labels, from memory or from a file of any size."""

import csv
import io
import itertools
import mmap
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from betajax.data.arrays import as_floats
from betajax.data.tables import Selection, Table
from betajax.errors import DataError
from betajax.io import reading
from betajax.io.files import import_extra
from betajax.io.files import reading as opening

STREAM_ABOVE_BYTES = 20_000_000
_BATCH_CHARACTERS = 4_000_000
_BATCH_VALUES = 2_000_000
_COLUMNS_SUMMED = 10  # enough to recognise a row of totals

LabelTest = Callable[[str, Sequence[str]], bool]  # given the first column's name and the others'


class LabelledMatrix(NamedTuple):
    values: np.ndarray  # may be a memory map, of any numeric type
    row_labels: pd.Index | None = None
    column_labels: pd.Index | None = None

    def transposed(self) -> "LabelledMatrix":
        return LabelledMatrix(self.values.T, self.column_labels, self.row_labels)

    def read_columns(self, start: int, stop: int) -> np.ndarray:
        """A float64 copy of some columns, as rows."""
        copy = np.array(self.values[:, start:stop].T, float, order="C")
        source: Any = self.values
        while isinstance(source, np.ndarray):
            source = source.base
        if isinstance(source, mmap.mmap) and memoryview(source).readonly and hasattr(mmap, "MADV_DONTNEED"):
            source.madvise(mmap.MADV_DONTNEED)  # or the pages already read would count as this process's memory
        return copy


def as_labelled(
    source: Any, labels_samples: LabelTest = lambda *_: False, encoding: str | None = None, decimal: str | None = None
) -> LabelledMatrix:
    """A table's first column labels its rows if it holds text, has no name, or `labels_samples` says so."""
    if isinstance(source, str | os.PathLike):
        with opening(source) as path:
            if path.suffix.lower() == ".npy":
                return _from_npy(path)
            if path.stat().st_size > STREAM_ABOVE_BYTES and path.suffix.lower() not in reading.EXCEL_SUFFIXES:
                is_parquet = path.suffix.lower() in reading.PARQUET_SUFFIXES
                return _staged(
                    _parquet_parts(path, labels_samples)
                    if is_parquet
                    else _text_parts(path, labels_samples, encoding, decimal)
                )
        source = reading.read_table(source, encoding=encoding, decimal=decimal)
    if isinstance(source, pd.Series):
        source = source.to_frame()
    if isinstance(source, Mapping) or hasattr(source, "columns"):
        return _from_table(source, labels_samples)
    plain = type(source) in (np.ndarray, np.memmap) and source.dtype.kind in "fiub"
    values = source if plain else as_floats(source, "matrix")
    if values.ndim not in (1, 2):
        raise DataError(f"Expected a matrix, but got shape {values.shape}.")
    return LabelledMatrix(values[:, None] if values.ndim == 1 else values)


def _from_npy(path: Path) -> LabelledMatrix:
    try:
        return as_labelled(np.lib.format.open_memmap(path, mode="r"))
    except (ValueError, EOFError) as error:
        raise DataError(f"{path} is not a .npy matrix of numbers: {error}") from error


def _is_label_column(names: Sequence[Any], first_values: pd.Series, labels_samples: LabelTest) -> bool:
    words = first_values.dtype.kind == "O" and pd.to_numeric(first_values, errors="coerce").isna().mean() > 0.5
    return names[0] == "" or (words and first_values.notna().any()) or labels_samples(names[0], names[1:])


def _from_table(source: Any, labels_samples: LabelTest) -> LabelledMatrix:
    if not isinstance(source, pd.DataFrame):
        table = Table(source)
        source = pd.DataFrame({name: np.asarray(table[name]) for name in table.names})
    frame = source
    if frame.shape[1] and _is_label_column(frame.columns, frame.iloc[:, 0], labels_samples):
        frame = frame.iloc[:, 1:].set_axis(pd.Index(frame.iloc[:, 0]))
    for index in [index for index, dtype in enumerate(frame.dtypes) if dtype.kind not in "fiub"]:
        table = Table(frame.iloc[:, [index]])
        Selection(table, np.arange(table.rows)).numbers(table.names[0])  # raises if the column holds text
    return LabelledMatrix(as_floats(frame, "matrix"), _labels(frame.index), _labels(frame.columns))


def _labels(index: pd.Index) -> pd.Index | None:
    return None if index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index))) else index


def _staged(parts: Iterator[LabelledMatrix]) -> LabelledMatrix:
    """Copy a large file's numbers to a temporary binary file, which can then be read in either direction."""
    labels, count = [], 0
    with tempfile.TemporaryFile(prefix="betajax-") as file:
        for part in parts:
            file.write(np.ascontiguousarray(part.values, float).data)
            labels.append(part.row_labels)
            count += len(part.values)
        if not count:
            raise DataError("The matrix has no rows.")
        file.flush()
        values = np.memmap(file, float, "r", shape=(count, part.values.shape[1]))
    row_labels = None if labels[0] is None else labels[0].append(labels[1:])
    if row_labels is not None and reading.names_a_summary(row_labels[-1]):
        reading.refuse_summary_row(pd.DataFrame(values[:, :_COLUMNS_SUMMED]).assign(label=row_labels))
    return LabelledMatrix(values, row_labels, part.column_labels)


def _parquet_parts(path: Path, labels_samples: LabelTest) -> Iterator[LabelledMatrix]:
    pyarrow = import_extra("pyarrow", "parquet", "Reading Parquet")
    try:
        file = import_extra("pyarrow.parquet", "parquet", "Reading Parquet").ParquetFile(
            path, buffer_size=1 << 16, pre_buffer=False
        )
        for batch in file.iter_batches(max(_BATCH_VALUES // file.metadata.num_columns, 16)):
            frame = batch.to_pandas()
            yield _from_table(
                frame.reset_index(drop=True) if isinstance(frame.index, pd.RangeIndex) else frame, labels_samples
            )
    except pyarrow.ArrowException as error:
        raise DataError(f"{path} is not a readable Parquet file: {error}") from error


def _line_batches(lines: Iterable[str], least: int = 1) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for line in lines:
        batch.append(line)
        size += len(line)
        if size > _BATCH_CHARACTERS and len(batch) >= least:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _text_parts(
    path: Path, labels_samples: LabelTest, encoding: str | None, decimal: str | None
) -> Iterator[LabelledMatrix]:
    with path.open("rb") as binary:
        head = binary.read(1 << 20)
    # A head that ends inside a character would not decode.
    encoding = encoding or reading.encoding_of(head[: (head.rfind(b"0") + 1) // 2 * 2 or None], path)
    try:
        with path.open(encoding=encoding) as file:
            first = next(_line_batches(file, least=4))
            dialect = reading.sniff("".join(first).removeprefix("\ufeff"), path, decimal)
            filler = f"{dialect.separator} \n"
            body = (line for line in itertools.chain(first[dialect.header_rows :], file) if line.lstrip(filler))
            labelled = None
            for lines in _line_batches(body):
                cells = [_split_first(line.rstrip("\n"), dialect.separator) for line in lines]
                labels = pd.Series([label for label, _ in cells], name=dialect.names[0])
                if labelled is None:
                    numbers = labels.mask(labels.isin(reading.MISSING), "0").str.replace(",", ".")
                    labelled = _is_label_column(dialect.names, numbers, labels_samples)
                    names = pd.Index(dialect.names[int(labelled) :])
                rows = [rest for _, rest in cells] if labelled else [line.rstrip("\n") for line in lines]
                values = _parse_numbers(rows, dialect, names, path)
                if not names[-1] and not np.isnan(values[:, -1]).all():
                    raise DataError(f"The last column of {path} has values but no name.")
                width = len(names) - (not names[-1])  # a separator may end every line
                yield LabelledMatrix(values[:, :width], pd.Index(labels) if labelled else None, names[:width])
    except (UnicodeError, LookupError) as error:
        raise DataError(f"Cannot read {path} as {encoding}: {error}. Name its encoding with --encoding.") from error


def _split_first(line: str, separator: str) -> tuple[str, str]:
    if line.startswith('"') and (end := line.find(f'"{separator}', 1)) > 0:
        return next(csv.reader([line[: end + 1]]))[0].strip(), line[end + 2 :]
    label, _, rest = line.partition(separator)
    return label.strip(), rest


def _parse_numbers(rows: list[str], dialect: reading.Dialect, names: pd.Index, path: Path) -> np.ndarray:
    """All cells are read as one column, since pandas is slow with very many columns."""
    for row in rows:
        if (count := row.count(dialect.separator) + 1) != len(names):
            raise reading.uneven_rows(path, dialect, f"The row '{row[:40]}...' has {count:,} values.")
    text = "\n".join(rows).replace(dialect.separator, "\n") + "\n"
    options = dialect._replace(names=[""], header_rows=0).options()
    column = pd.read_csv(io.BytesIO(text.encode()), **options, skip_blank_lines=False)[0]
    if column.dtype.kind == "O":
        column = pd.Series(reading.trim_or_convert(column, dialect.decimal, keep_text=False))
        words = (
            column.notna() & pd.to_numeric(column.astype(str).str.replace(dialect.decimal, "."), errors="coerce").isna()
        )
        if column.dtype.kind == "O" and column.notna().any():
            at = int(np.argmax(words if words.any() else column.notna()))
            raise DataError(f"Column '{names[at % len(names)]}' of {path} must be numeric, but holds '{column[at]}'.")
    return column.to_numpy(float, na_value=np.nan).reshape(len(rows), len(names))
