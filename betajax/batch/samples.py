"""Which way round a matrix is, and which of its samples goes with each row of the design."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from betajax.batch.matrices import LabelledMatrix
from betajax.data.labels import plain_level
from betajax.data.tables import Table
from betajax.errors import DataError
from betajax.messages.wording import quoted, require_choice

ORIENTATIONS = ("auto", "rows", "columns")


class Aligned(NamedTuple):
    """A matrix with a column per model, and for each row of the design, the matrix's row for that sample."""

    matrix: LabelledMatrix
    order: np.ndarray

    @property
    def count_models(self) -> int:
        return self.matrix.values.shape[1]

    @property
    def names(self) -> pd.Index:
        labels = self.matrix.column_labels
        return pd.RangeIndex(self.count_models) if labels is None else labels

    def read(self, start: int, stop: int, positions: np.ndarray) -> np.ndarray:
        """Models as rows, and the design's rows at `positions` as columns."""
        values, wanted = self.matrix.read_columns(start, stop), self.order[positions]
        return values if np.array_equal(wanted, np.arange(values.shape[1])) else values.take(wanted, axis=1)


class Identifiers(NamedTuple):
    source: str
    values: list[str]
    certain: bool  # these do name the samples, so a mismatch is an error


def _texts(labels: Any) -> list[str]:
    return [str(plain_level(label)).strip() for label in labels.tolist()]


def is_identifier(table: Table, name: str) -> bool:
    """Whether a column holds text or whole numbers, each once."""
    try:
        column = table[name]
    except DataError:
        return False
    return (isinstance(column, pd.Categorical) or bool((column == np.round(column)).all())) and len(
        pd.unique(column)
    ) == len(column)


def _design_identifiers(
    table: Table | None, index: pd.Index | None, labels: pd.Index, id_column: str | None
) -> Iterator[Identifiers]:
    if table is not None and (id_column is not None or labels.name in table):
        name = id_column or labels.name
        yield Identifiers(f"column '{name}'", _texts(np.asarray(table[name])), certain=True)
        return
    if index is not None and (index.dtype.kind == "O" or labels.dtype.kind != "O"):
        yield Identifiers("index", _texts(index), certain=not index.equals(pd.RangeIndex(len(index))))
    if table is not None:
        for name in [name for name in table.names if is_identifier(table, name)]:
            both_text = isinstance(table[name], pd.Categorical) and labels.dtype.kind == "O"
            yield Identifiers(f"column '{name}'", _texts(np.asarray(table[name])), both_text)


def _order(labels: list[str], design: Identifiers) -> np.ndarray:
    if labels == design.values:
        return np.arange(len(labels))
    for owner, values in (("matrix", labels), (f"design's {design.source}", design.values)):
        if len(repeated := pd.Index(values)[pd.Index(values).duplicated()].unique()):
            raise DataError(f"The sample identifiers {quoted(repeated)} occur more than once in the {owner}.")
    order = pd.Index(labels).get_indexer(design.values)
    if (order < 0).any() or len(labels) != len(order):
        only = [
            pd.Index(ours).difference(theirs) for ours, theirs in ((design.values, labels), (labels, design.values))
        ]
        raise DataError(
            f"The samples do not match the design's {design.source}. "
            f"Only in the design: {quoted(only[0], 4) or 'none'}. "
            f"Only in the matrix: {quoted(only[1], 4) or 'none'}. Make them agree, name the design's identifier column "
            "with id_column (--id-column), or pass by_position (--by-position)."
        )
    return order


def align(
    matrix: LabelledMatrix,
    rows: int,
    samples: str,
    table: Table | None = None,
    index: pd.Index | None = None,
    id_column: str | None = None,
    by_position: bool = False,
) -> Aligned:
    """`samples` says whether they are in the matrix's rows or columns. `table` and `index` are the design's."""
    require_choice("orientation", samples, ORIENTATIONS)
    ways = [way for name, way in (("rows", matrix), ("columns", matrix.transposed())) if samples in ("auto", name)]
    fitting = [way for way in ways if len(way.values) == rows]

    matches = []
    for way in [] if by_position else fitting or ways:
        if way.row_labels is not None:
            labels = _texts(way.row_labels)
            for design in _design_identifiers(table, index, way.row_labels, id_column):
                shared = len(set(labels) & set(design.values))
                if design.certain or shared == rows:
                    matches.append((shared, way, labels, design))
    if matches:
        shared, way, labels, design = max(matches, key=lambda match: match[0])
        if shared or len(fitting) == 1:
            return Aligned(way, _order(labels, design))
    if id_column is not None and not by_position and fitting:
        raise DataError(f"The matrix has no sample identifiers to match with column '{id_column}'.")
    if not fitting:
        raise DataError(
            f"The matrix has shape {matrix.values.shape}, but the design has {rows:,} rows, one per sample."
        )
    if len(fitting) > 1:
        raise DataError("The matrix is square, so say whether its samples are in 'rows' or 'columns' (--samples).")
    return Aligned(fitting[0], np.arange(rows))
