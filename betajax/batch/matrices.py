"""A matrix of responses or weights, from memory or from a file of any size."""

import collections
import csv
import itertools
import operator
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from betajax.batch.columns import Columns, choose_columns
from betajax.batch.labelled import LabelledMatrix
from betajax.batch.samples import Samples
from betajax.data.arrays import as_floats
from betajax.data.labels import as_labels, plain_level
from betajax.data.pairing import is_default
from betajax.data.sources import open_source
from betajax.data.tables import Selection, Table
from betajax.errors import DataError
from betajax.io import arrow, cells
from betajax.io.delimited import Opened, open_delimited, parse
from betajax.io.files import reading
from betajax.io.layout import GEO_END, Wanted, uneven_rows
from betajax.io.options import FileOptions
from betajax.io.summary_rows import LAST_ROWS, names_a_summary, refuse_summary_rows

_BLOCK_CHARACTERS = 2_000_000
_BLOCK_VALUES = 2_000_000
_ROWS_SEEN = 200
_COLUMNS_SUMMED = 10  # enough to recognise a row of totals
_POINTS_INTO_A_FILE = ("sheet", "header_row", "skip_rows")


def as_labelled(source: Any, samples: Samples, options: FileOptions) -> LabelledMatrix:
    """The design's `samples` find a file's header, and tell labels from values."""
    if isinstance(source, str | os.PathLike):
        with reading(source) as path:
            return _from_file(path, samples, options)
    options.require_none(_POINTS_INTO_A_FILE, "a matrix that is not a file")
    if isinstance(source, Mapping) or hasattr(source, "columns") or isinstance(source, pd.Series):
        frame = _as_frame(source)
        return _from_frame(frame, _columns_of(frame, samples))
    return _from_array(source)


def _from_array(source: Any) -> LabelledMatrix:
    plain = type(source) in (np.ndarray, np.memmap) and source.dtype.kind in "fiub"
    values = source if plain else as_floats(source, "matrix")
    if values.ndim not in (1, 2):
        raise DataError(f"Expected a matrix, but got shape {values.shape}.")
    return LabelledMatrix(values[:, None] if values.ndim == 1 else values)


def _from_file(path: Path, samples: Samples, options: FileOptions) -> LabelledMatrix:
    if path.suffix.lower() == ".npy":
        options.require_none(_POINTS_INTO_A_FILE, path)
        try:
            return _from_array(np.lib.format.open_memmap(path, mode="r"))
        except (ValueError, EOFError) as error:
            raise DataError(f"{path} is not a .npy matrix of numbers: {error}") from error
    if path.suffix.lower() in arrow.PARQUET_SUFFIXES:
        return _joined(_parquet_blocks(path, samples, options), path)
    names = {str(label) for identifiers in samples.identifiers for label in identifiers.labels} - {""}
    with open_delimited(path, options, Wanted(names, max(samples.count // 2 + 1, 2), in_matrix=True)) as opened:
        matrix = _joined(_text_blocks(opened, samples, options), path)
    labels = matrix.row_labels
    if labels is None:
        return matrix
    if any(map(names_a_summary, labels[-LAST_ROWS:])):
        refuse_summary_rows([labels.tolist()], list(matrix.values[:, :_COLUMNS_SUMMED].T))
    if all(map(str.isdecimal, labels)):
        labels = pd.Index(np.asarray(as_labels(labels, ".")).tolist(), name=labels.name)
    return matrix._replace(row_labels=labels)


def _as_frame(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.Series | pd.DataFrame):
        return pd.DataFrame(source).copy(deep=False)
    columns = open_source(source, FileOptions(), (), every_row=True)
    frame = pd.DataFrame({place: columns.values(place).array for place in range(len(columns.names))}, columns.index)
    return frame.set_axis(columns.names, axis=1)


def _columns_of(frame: pd.DataFrame, samples: Samples) -> Columns:
    def peek(place: int) -> list[str]:
        column = frame.iloc[:_ROWS_SEEN, place].astype(object)
        return ["" if pd.isna(cell) else str(plain_level(cell)) for cell in column]

    if is_default(frame.columns) and all(dtype.kind in "fiub" for dtype in set(frame.dtypes)):
        return Columns(None, range(frame.shape[1]))
    columns = choose_columns(frame.columns.tolist(), peek, samples)
    if frame.index.dtype.kind == "O" and columns.label == 0 and frame.iloc[:, 0].dtype.kind in "fiub":
        return Columns(None, [0, *columns.values])  # the index labels the rows already
    return columns


def _from_frame(frame: pd.DataFrame, columns: Columns) -> LabelledMatrix:
    labels = frame.index if columns.label is None else pd.Index(frame.iloc[:, columns.label])
    if len(columns.values) < frame.shape[1]:
        attrs = frame.attrs
        frame = frame.iloc[:, columns.values]
        frame.attrs = attrs
    for place in [place for place, dtype in enumerate(frame.dtypes) if dtype.kind not in "fiub"]:
        table = Table(frame.iloc[:, [place]])
        frame.isetitem(place, Selection.every_row(table).numbers(table.names[0]))
    return LabelledMatrix(
        as_floats(frame, "matrix"),
        None if columns.label is None and is_default(labels) else labels,
        None if is_default(frame.columns) else frame.columns,
        frame,
    )


def _joined(blocks: Iterator[LabelledMatrix], path: Path) -> LabelledMatrix:
    """Several blocks of rows are copied to a temporary binary file, which can then be read in either direction."""
    first_two = list(itertools.islice(blocks, 2))
    if not first_two:
        raise DataError(f"{path} has no rows.")
    first = first_two[0]
    if len(first_two) == 1 or not first.values.shape[1]:
        return first
    labels = []
    with tempfile.TemporaryFile(prefix="betajax-") as file:
        for block in itertools.chain(first_two, blocks):
            file.write(np.ascontiguousarray(block.values, float).data)
            labels.append(block.row_labels)
        file.flush()
        values = np.memmap(file, float, "r").reshape(-1, first.values.shape[1])
    row_labels = None if first.row_labels is None else first.row_labels.append(labels[1:])
    return LabelledMatrix(values, row_labels, first.column_labels)


def _parquet_blocks(path: Path, samples: Samples, options: FileOptions) -> Iterator[LabelledMatrix]:
    with arrow.parquet_module(path, options) as parquet:
        file = parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False)
        count = file.metadata.num_rows
        is_kept = np.isin(np.arange(count), options.kept_rows(count))
        index = arrow.stored_range(file.schema_arrow, count)
        columns = None
        start = 0
        for batch in file.iter_batches(max(_BLOCK_VALUES // max(file.metadata.num_columns, 1), 16)):
            frame = arrow.as_frame(batch)
            rows = slice(start, start + len(frame))
            start = rows.stop
            is_counted = isinstance(frame.index, pd.RangeIndex)
            frame = frame.set_axis(index[rows]) if is_counted else frame
            frame = frame if is_kept[rows].all() else frame[is_kept[rows]]
            columns = columns or _columns_of(frame, samples)
            block = _from_frame(frame, columns)
            if columns.label is None:
                block = block._replace(row_labels=None if is_counted and is_default(index) else frame.index)
            yield block


def _text_blocks(opened: Opened, samples: Samples, options: FileOptions) -> Iterator[LabelledMatrix]:
    layout = opened.layout

    def peek(place: int) -> list[str]:
        return [row[place] for row in layout.first_rows if place < len(row)]

    columns = choose_columns(layout.names, peek, samples, layout.has_header)
    names = pd.Index([layout.names[place] for place in columns.values])
    filled = _filled_lines(opened, keep_empty_rows=columns.label is None)
    for lines in _in_blocks(_without_skipped(filled, options) if options.skip_rows else filled):
        labels, rows = _labels_and_values(lines, columns, opened)
        label_name = layout.names[columns.label] if columns.label is not None and layout.has_header else None
        yield LabelledMatrix(
            _numbers(rows, names, opened),
            None if columns.label is None else pd.Index(labels, name=label_name),
            names if layout.has_header else None,
        )


def _filled_lines(opened: Opened, keep_empty_rows: bool) -> Iterator[str]:
    """Rows with no labels are known by their places, so a row of separators alone counts if others follow it."""
    separator = opened.layout.separator
    filler = f"{separator} \n\x1a"
    empty_rows: list[str] = []
    for line in opened.lines():
        if line.lstrip(filler) and not line.startswith(GEO_END):
            yield from empty_rows
            empty_rows.clear()
            yield line
        elif keep_empty_rows and separator != " " and separator in line:
            empty_rows.append(line)


def _without_skipped(lines: Iterable[str], options: FileOptions) -> Iterator[str]:
    """Rows that count from the end are not known until then, so that many lines are held back."""
    skipped = set(options.skip_rows)
    held_back = -min([0, *skipped])
    waiting: collections.deque[tuple[int, str]] = collections.deque()
    count = 0
    for count, line in enumerate(lines, 1):
        waiting.append((count, line))
        if len(waiting) > held_back:
            row, line = waiting.popleft()
            if row not in skipped:
                yield line
    options.kept_rows(count)  # refuses rows that are not there
    yield from (line for row, line in waiting if not {row, row - count - 1} & skipped)


def _in_blocks(lines: Iterable[str]) -> Iterator[list[str]]:
    block: list[str] = []
    size = 0
    for line in lines:
        block.append(line.rstrip("\n"))
        size += len(line)
        if size > _BLOCK_CHARACTERS:
            yield block
            block = []
            size = 0
    if block:
        yield block


def _labels_and_values(lines: list[str], columns: Columns, opened: Opened) -> tuple[list[str], list[str]]:
    """Each line's label, and its values as one text. A line is split into cells only if that is needed."""
    separator = opened.layout.separator
    width = len(opened.layout.names)
    takes_all = isinstance(columns.values, range) and separator != " "
    pick = operator.itemgetter(*columns.values, 0)
    labels = []
    rows = []
    for line in lines:
        if takes_all and line.count(separator) == width - 1:
            label, _, values = ("", "", line) if columns.label is None else line.partition(separator)
            labels.append(cells.as_written(_split(label, separator)[0] if '"' in label else label))
        else:
            row = _split(line, separator)
            if len(row) < width or any(map(str.strip, row[width:])):
                raise uneven_rows(opened.path, width, separator, f"The row '{line[:40]}...' has {len(row):,} cells.")
            labels.append(cells.as_written(row[columns.label or 0]))
            chosen = pick(row)[:-1]
            values = separator.join(chosen)
            if '"' in line:
                values = '"' + f'"{separator}"'.join(cell.replace('"', '""') for cell in chosen) + '"'
        rows.append(values)
    return labels, rows


def _split(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split() if separator == " " else line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _numbers(rows: list[str], names: pd.Index, opened: Opened) -> np.ndarray:
    """All cells are parsed as one column, since pandas is slow with very many columns."""
    layout = opened.layout
    if not len(names):
        return np.empty((len(rows), 0))
    content = layout.separator.join([*rows, ""]).encode()
    column = parse(content, 1, layout._replace(separator="\x1f"), opened.path, lineterminator=layout.separator)[0]
    if len(column) != len(rows) * len(names):
        raise uneven_rows(opened.path, len(layout.names), layout.separator, "A quote joins some of its cells.")
    if column.dtype.kind in "fiub":
        return column.to_numpy(float).reshape(len(rows), len(names))
    labels = cells.convert_cells(column, cells.as_label)
    try:
        return layout.notation.numbers(labels).reshape(len(rows), len(names))
    except ValueError:
        place = next(place for place, label in enumerate(labels) if not layout.notation.reads(label))
        raise DataError(
            f"Column '{names[place % len(names)]}' of {opened.path} must be numeric, but holds '{labels[place]}'. "
            "Write plain numbers and leave missing ones empty, or name the decimal mark with decimal (--decimal)."
        ) from None
