"""Arrow tables and Parquet files as pandas columns, with their categoricals and long identifiers intact."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from betajax.errors import DataError
from betajax.io.files import import_extra
from betajax.io.options import FileOptions

PARQUET_SUFFIXES = (".parquet", ".pq")


def pandas_categoricals(schema: Any) -> set[str]:
    """The columns that were categorical in pandas. Parquet itself remembers that only for text."""
    if b'"categorical"' not in (schema.metadata or {}).get(b"pandas", b""):  # a wide table's is slow to parse
        return set()
    columns = schema.pandas_metadata.get("columns", ())
    return {column["field_name"] for column in columns if column["pandas_type"] == "categorical"}


def as_series(column: Any, was_categorical: bool) -> pd.Series:
    """A dictionary that nobody ordered lists its values as they first occur, so its levels are sorted."""
    import pyarrow

    series = column.to_pandas(integer_object_nulls=True)
    if not pyarrow.types.is_dictionary(column.type):
        return series.astype("category") if was_categorical else series
    if was_categorical or column.type.ordered:
        return series
    return series.cat.reorder_categories(series.cat.categories.sort_values())


def as_frame(table: Any) -> pd.DataFrame:
    """A table or a batch of rows, with the index that pandas stored in it."""
    import pyarrow

    frame = table.to_pandas()
    categoricals = pandas_categoricals(table.schema)
    for field, column in zip(table.schema, table.columns, strict=True):
        is_categorical = field.name in categoricals or pyarrow.types.is_dictionary(field.type)
        has_gaps = pyarrow.types.is_integer(field.type) and column.null_count
        if (is_categorical or has_gaps) and field.name in frame:
            series = as_series(column, field.name in categoricals)
            frame[field.name] = series.array if is_categorical else pd.array(series.to_numpy())
    return frame


def stored_range(schema: Any, count: int) -> pd.RangeIndex:
    """pandas stores a regular index as its ends, which a part of the rows does not get back."""
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict):
            stored = pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])
            if len(stored) == count:
                return stored
    return pd.RangeIndex(count)


@contextlib.contextmanager
def parquet_module(path: Path, options: FileOptions) -> Iterator[Any]:
    """Yields pyarrow.parquet, and explains its errors."""
    options.require_none(["sheet", "header_row"], f"the Parquet file {path}")
    pyarrow = import_extra("pyarrow", "parquet", "Reading Parquet")
    try:
        yield import_extra("pyarrow.parquet", "parquet", "Reading Parquet")
    except pyarrow.ArrowException as error:
        raise DataError(f"{path} is not a readable Parquet file: {error}") from error


def read_parquet(path: Path, options: FileOptions) -> pd.DataFrame:
    """A named index becomes columns. One with no name stays the index, so that rows can still be paired by it."""
    path.stat()  # a missing file gets the usual message
    with parquet_module(path, options) as parquet:
        frame = as_frame(parquet.read_table(path))
    is_counted = frame.index.equals(pd.RangeIndex(len(frame)))
    if options.skip_rows:
        frame = frame.iloc[options.kept_rows(len(frame))]
    if named := [name for name in frame.index.names if name is not None and name not in frame]:
        return frame.reset_index(named)
    return frame.reset_index(drop=True) if is_counted else frame
