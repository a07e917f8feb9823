"""Which way round a matrix is, and which of its samples goes with each row of the design."""

import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np
import pandas as pd

from betajax.batch.labelled import LabelledMatrix
from betajax.data.labels import as_labels, find_levels
from betajax.data.pairing import describe_mismatch, is_default
from betajax.data.tables import Table
from betajax.errors import DataError
from betajax.messages.wording import require_choice

Orientation: TypeAlias = Literal["auto", "rows", "columns"]

_DISTINCT_SHARE = 0.75  # a column with fewer different labels than this names no samples
_REMEDY = (
    "Make them agree, name the design's identifier column with id_column (--id-column), or pass by_position "
    "(--by-position)."
)


class Aligned(NamedTuple):
    """A matrix with a column per model, and for each row of the design, the matrix's row for that sample."""

    matrix: LabelledMatrix
    order: np.ndarray
    how: str | None = None  # the samples were matched, in the summary's words
    id_column: str | None = None  # the design's column that matched them

    @property
    def count_models(self) -> int:
        return self.matrix.values.shape[1]

    @property
    def names(self) -> pd.Index:
        labels = self.matrix.column_labels
        return pd.RangeIndex(self.count_models) if labels is None else labels

    def read(self, start: int, stop: int, positions: np.ndarray) -> np.ndarray:
        """Models as rows, and the design's rows at `positions` as columns."""
        values = self.matrix.read_columns(start, stop)
        wanted = self.order[positions]
        return values if np.array_equal(wanted, np.arange(values.shape[1])) else values.take(wanted, axis=1)


class Identifiers(NamedTuple):
    """Labels in the design that may name its samples."""

    column: str | None  # None for the index
    labels: list[object]
    certain: bool  # they do name the samples, so a matrix with other labels is an error

    @property
    def source(self) -> str:
        return "the design's index" if self.column is None else f"the design's column '{self.column}'"

    @property
    def is_text(self) -> bool:
        return any(isinstance(label, str) for label in self.labels)


def _by_row(labels: pd.Categorical) -> list[object]:
    return np.array([*labels.categories.tolist(), ""], object)[labels.codes].tolist()


def _listed(index: pd.Index) -> list[object]:
    labels = _by_row(as_labels(index.to_flat_index()))
    return [label.strip() if isinstance(label, str) else label for label in labels]


@dataclass(frozen=True)
class Samples:
    """The design's side of the matching."""

    count: int
    index: pd.Index | None = None
    table: Table | None = None
    id_column: str | None = None
    model_columns: Collection[str] = ()  # the model uses these, so distinct values do not make them identifiers
    largest_response: float | None = None  # numbers above it are labels; None for a matrix of weights

    def in_column(self, name: str, certain: bool = True) -> Identifiers:
        assert self.table is not None
        labels = _by_row(self.table.labels(name))
        stripped = [label.strip() if isinstance(label, str) else label for label in labels]
        return Identifiers(self.table.spelling(name), stripped, certain)

    @functools.cached_property
    def identifiers(self) -> list[Identifiers]:
        """The named column, or else an index of labels and each column of text or whole numbers that seldom repeat."""
        if self.id_column is not None:
            return [self.in_column(self.id_column)]
        found = []
        if self.index is not None and not is_default(self.index):
            is_label = self.index.dtype.kind == "O" or self.index.name is not None  # and not what a filter left
            found.append(Identifiers(None, _listed(self.index), certain=is_label))
        for name in self.table.names if self.table is not None else ():
            if (identifiers := self._if_identifiers(name)) is not None:
                found.append(identifiers)
        return found

    def _if_identifiers(self, name: str) -> Identifiers | None:
        assert self.table is not None
        try:
            values = self.table.values(name)
            is_fractional = isinstance(values, np.ndarray) and bool((values != np.round(values)).any())
            if is_fractional and name in self.model_columns:
                return None
            identifiers = self.in_column(name)
        except DataError:  # such as a column of times, or one whose name is repeated
            return None
        distinct = len(set(identifiers.labels))
        if distinct < _DISTINCT_SHARE * self.count:
            return None
        is_unused = name not in self.model_columns
        is_label = not is_fractional and (identifiers.is_text or distinct == self.count)
        return identifiers._replace(certain=is_label and is_unused)

    def candidates_for(self, labels: pd.Index) -> list[Identifiers]:
        """Labels that bear the name of one of the design's columns are matched with that column."""
        is_named = isinstance(labels.name, str) and labels.name != "" and self.id_column is None
        if is_named and self.table is not None and labels.name in self.table:
            return [self.in_column(labels.name)]
        if (
            self.index is not None
            and self.index.dtype.kind in "iu"
            and labels.dtype.kind in "iu"
            and self.id_column is None
        ):
            columns = [found for found in self.identifiers if found.column is not None]
            is_label = not is_default(self.index) and not any(found.certain for found in columns)
            return [*columns, Identifiers(None, self.index.tolist(), certain=is_label or self.index.name is not None)]
        return self.identifiers


class _Match(NamedTuple):
    matrix: LabelledMatrix
    labels: list[object]
    design: Identifiers
    order: np.ndarray  # -1 for a sample that the matrix lacks

    @property
    def shared(self) -> int:
        return len(np.unique(self.order[self.order >= 0]))

    @property
    def is_whole(self) -> bool:
        return self.shared == len(self.order) == len(self.labels) or self.labels == self.design.labels

    def aligned(self) -> Aligned:
        order = np.arange(len(self.order)) if self.labels == self.design.labels else self.order
        return Aligned(self.matrix, order, f"matched by {self.design.source}", self.design.column)

    def refusal(self) -> DataError:
        pairs = zip(self.design.labels, self.order, strict=True)
        in_design = pd.Index([str(label if place < 0 else self.labels[place]) for label, place in pairs])
        examples = describe_mismatch(in_design, pd.Index(map(str, self.labels)), "design", "matrix")
        return DataError(f"The samples do not match {self.design.source}. {examples} {_REMEDY}")


def _matches(matrix: LabelledMatrix, samples: Samples) -> list[_Match]:
    if matrix.row_labels is None:
        return []
    labels = _listed(matrix.row_labels)
    candidates = samples.candidates_for(matrix.row_labels)
    matches = [_Match(matrix, labels, design, find_samples(design, labels)) for design in candidates]
    if samples.id_column is None and _only_count(labels):  # R counts rows from 1, and pandas from 0
        return [match for match in matches if match.is_whole or not _only_count(match.design.labels)]
    return matches


def find_samples(design: Identifiers, labels: list[object]) -> np.ndarray:
    """The place of each of the design's samples among some labels, or -1."""
    try:
        return find_levels(design.labels, labels)
    except DataError:  # the labels write one number in several ways, so only equal text counts
        return find_levels(list(map(str, design.labels)), list(map(str, labels)))


def _only_count(labels: list[object]) -> bool:
    """Whether labels are the numbers that a program writes where there are no names."""
    texts = list(map(str, labels))
    return any(
        texts == [f"{prefix}{start + place}" for place in range(len(texts))]
        for prefix, start in (("", 0), ("", 1), ("V", 1))
    )


def _chosen(whole: list[_Match]) -> _Match:
    """An index of labels comes first, and so does text. Columns of numbers that disagree are refused."""
    first = min(whole, key=lambda match: (not match.design.certain, not match.design.is_text))
    for other in whole:
        is_rival = other.design.certain == first.design.certain and other.design.is_text == first.design.is_text
        if is_rival and other.matrix is not first.matrix:
            raise _square()
        if is_rival and not np.array_equal(other.order, first.order):
            raise DataError(
                f"The matrix's labels match both {first.design.source} and {other.design.source}, in different "
                "orders. Name the identifiers with id_column (--id-column)."
            )
    return first


def _square() -> DataError:
    return DataError("The matrix is square, so say whether its samples are in 'rows' or 'columns' (--samples).")


def align(
    matrix: LabelledMatrix, samples: Samples, orientation: str, by_position: bool, rows_if_square: bool
) -> Aligned:
    """Pair by identifier where both sides have them, and otherwise by position."""
    require_choice("orientation", orientation, get_args(Orientation))
    ways = [way for name, way in (("rows", matrix), ("columns", matrix.transposed())) if orientation in ("auto", name)]
    fitting = [way for way in ways if len(way.values) == samples.count]
    matches = [] if by_position else [match for way in fitting or ways for match in _matches(way, samples)]

    if whole := [match for match in matches if match.is_whole]:
        named = [match for match in whole if match.design.certain or not _only_count(match.labels)]
        if named or not any(match.design.certain and match.shared for match in matches):
            return _chosen(named or whole).aligned()
    for match in sorted(matches, key=lambda match: (-match.shared, not match.design.is_text)):
        is_near = 2 * match.shared >= samples.count and match.design.column not in samples.model_columns
        has_names = len(fitting) == 1 and (samples.id_column is not None or not _only_count(match.labels))
        if not match.is_whole and (is_near or (match.design.certain and (match.shared or has_names))):
            raise match.refusal()

    if not fitting:
        raise DataError(
            f"The matrix has shape {matrix.values.shape}, but the design has {samples.count:,} rows, one per sample."
        )
    if len(fitting) > 1 and not rows_if_square:
        raise _square()
    if samples.id_column is not None and not by_position:
        raise DataError(f"The matrix has no sample identifiers to match with column '{samples.id_column}'.")
    lacking = "matrix" if fitting[0].row_labels is None or _only_count(_listed(fitting[0].row_labels)) else "design"
    reason = "as asked" if by_position else f"since the {lacking} has no identifiers"
    return Aligned(fitting[0], np.arange(samples.count), f"paired by position, {reason}")
