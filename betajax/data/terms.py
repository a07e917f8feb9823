"""Terms as blocks of design columns, each stored densely or by index, and the matrix that joins a submodel's blocks."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from betajax.data.labels import Groups
from betajax.messages import limits

# Up to this many columns of levels, dense products are quicker than indexed ones.
MOST_DENSE_LEVELS = 64


class Columns(NamedTuple):
    """Some design columns. A dense block has a value for each; an indexed one says which columns its values are in."""

    names: list[str]
    values: np.ndarray  # (values per row, rows)
    places: np.ndarray | None = None  # like `values`, or None if the block is dense

    def all_places(self) -> np.ndarray:
        return np.arange(len(self.values))[:, None] if self.places is None else self.places

    def times(self, other: "Columns") -> "Columns":
        """Every product of a column of this block with one of the other. This block's columns vary fastest."""
        names = [f"{ours}:{theirs}" for theirs in other.names for ours in self.names]
        values = other.values[:, None] * self.values
        shape = (len(other.values) * len(self.values), values.shape[-1])
        if self.places is None and other.places is None:
            return Columns(names, values.reshape(shape))
        places = other.all_places()[:, None] * len(self.names) + self.all_places()
        return Columns(names, values.reshape(shape), np.broadcast_to(places, values.shape).reshape(shape))


def product_of(factors: Sequence[Columns]) -> Columns:
    return functools.reduce(Columns.times, factors)


class TermBlock(NamedTuple):
    """One term's part of a design. `whitening` scales an indexed block by itself, and the dense ones together."""

    term: str
    columns: Columns
    penalty: Callable[[np.ndarray], np.ndarray] | None = None  # S(θ), for a term whose coefficients are shrunk


class Matrix(NamedTuple):
    """One submodel's design on some rows."""

    names: tuple[str, ...]
    values: Any  # (rows, columns): an array, or with `index_blocks` a SciPy sparse array
    offset: np.ndarray | None
    groups: Mapping[str, Groups] = {}
    owners: tuple[str, ...] = ()  # the formula term that each column comes from
    gram: np.ndarray | None = None  # XᵀX, if it is already known
    index_blocks: np.ndarray | None = None  # per column, the number of its indexed block, or -1 for a dense one
    left_out: tuple[str, ...] = ()  # the formula's columns that earlier ones span
    undetermined: np.ndarray | None = None  # the new rows whose predictor the training rows say nothing about

    def dense(self) -> np.ndarray:
        if self.index_blocks is None:
            return self.values
        require_dense_fits(*self.values.shape)
        return self.values.toarray()

    def as_dense(self) -> "Matrix":
        return self._replace(values=self.dense(), index_blocks=None)

    def with_columns(self, kept: np.ndarray) -> "Matrix":
        matrix = self._replace(
            names=tuple(itertools.compress(self.names, kept)),
            values=self.values[:, kept],
            owners=tuple(itertools.compress(self.owners, kept)),
            gram=None,
            index_blocks=None if self.index_blocks is None else self.index_blocks[kept],
        )
        return matrix.as_dense() if matrix.index_blocks is not None and (matrix.index_blocks < 0).all() else matrix


def require_dense_fits(rows: int, width: int) -> None:
    remedy = "Use fewer terms, or factors with fewer levels. A plain fit() takes larger factors."
    limits.require_within(limits.DESIGN_COLUMNS, width, "The number of columns in a dense design", remedy)
    limits.require_within(limits.DESIGN_CELLS, rows * width, "A dense design's rows × columns", remedy)


def _dense_values(blocks: Sequence[TermBlock], rows: int, width: int) -> np.ndarray:
    require_dense_fits(rows, width)
    values = np.zeros((width, rows))
    first = 0
    for _, columns, _ in blocks:
        if columns.places is None:
            values[first : first + len(columns.names)] = columns.values
        elif columns.names:
            values[first + columns.places, np.arange(rows)] = columns.values
        first += len(columns.names)
    return values.T


def _sparse_values(blocks: Sequence[TermBlock], rows: int, width: int) -> Any:
    from scipy import sparse

    firsts = np.cumsum([0, *(len(block.columns.names) for block in blocks)])
    filled = [(first, block.columns) for first, block in zip(firsts, blocks, strict=False) if block.columns.names]
    values = np.concatenate([columns.values for _, columns in filled])
    places = np.concatenate(
        [np.broadcast_to(first + columns.all_places(), columns.values.shape) for first, columns in filled]
    )
    matrix = sparse.csr_array((values.T.ravel(), places.T.ravel(), len(values) * np.arange(rows + 1)), (rows, width))
    matrix.eliminate_zeros()
    return matrix


def join_blocks(blocks: Sequence[TermBlock], rows: int, allow_index: bool) -> Matrix:
    """The design, with no offset yet. It is stored by index if that is allowed, and if it has many levels."""
    names = tuple(name for block in blocks for name in block.columns.names)
    owners = tuple(block.term for block in blocks for _ in block.columns.names)
    widths = [len(block.columns.names) for block in blocks]
    numbers = [-1 if block.columns.places is None else number for number, block in enumerate(blocks)]
    levels = sum(width for width, number in zip(widths, numbers, strict=True) if number >= 0)
    if not allow_index or levels <= MOST_DENSE_LEVELS:
        return Matrix(names, _dense_values(blocks, rows, len(names)), None, owners=owners)
    values = _sparse_values(blocks, rows, len(names))
    return Matrix(names, values, None, owners=owners, index_blocks=np.repeat(numbers, widths))
