"""Columns that earlier ones span, such as an empty cell's. They are left out, unless their term would be left empty."""

import collections
from collections.abc import Mapping

import numpy as np

from betajax.data.terms import Matrix
from betajax.data.whitening import RANK_TOLERANCE, indexed_null_space, scale_indexed, triangular_root
from betajax.messages import limits

_NEGLIGIBLE = 1e-7  # a column's share in a combination

# By name, each column that is left out, as a combination of the columns that are kept.
Aliases = Mapping[str, Mapping[str, float]]


def _null_space(matrix: Matrix, lengths: np.ndarray) -> np.ndarray:
    """As rows, the combinations of the columns that are zero, with each column scaled to unit length."""
    if matrix.index_blocks is not None:
        return indexed_null_space(scale_indexed(matrix, "")) * lengths
    _, values, vectors = np.linalg.svd(triangular_root(matrix.values, lengths / np.sqrt(len(matrix.values))))
    return vectors[np.count_nonzero(values > RANK_TOLERANCE) :]


def _solved_for_last_columns(null: np.ndarray) -> dict[int, np.ndarray]:
    """By Gauss–Jordan elimination from the last column: each dependent column, as a combination of earlier ones."""
    null = null / np.abs(null).max(axis=1, keepdims=True)
    pivots = {}
    remaining = list(range(len(null)))
    for column in reversed(range(null.shape[1])):
        if not remaining:
            break
        sizes = np.abs(null[remaining, column])
        if sizes.max() > _NEGLIGIBLE:
            row = remaining.pop(int(sizes.argmax()))
            pivot = null[row] / null[row, column]
            null -= np.outer(null[:, column], pivot)
            null[row] = pivot
            pivots[column] = row
    return {column: np.where(np.arange(null.shape[1]) < column, -null[row], 0) for column, row in pivots.items()}


def find_aliases(matrix: Matrix) -> Aliases:
    """The columns to leave out, in their order. There are none if the design has as many directions as rows."""
    count, width = matrix.values.shape
    if len(set(matrix.owners)) == width or (matrix.index_blocks is None and width > limits.PARAMETERS):
        return {}
    lengths = np.sqrt((matrix.values * matrix.values).sum(axis=0))
    found: dict[str, dict[str, float]] = {matrix.names[column]: {} for column in np.flatnonzero(lengths == 0)}
    filled = matrix.with_columns(lengths > 0)
    lengths = lengths[lengths > 0]
    if len(lengths) and len(null := _null_space(filled, lengths)):
        for column, shares in _solved_for_last_columns(null).items():
            combination = shares * lengths[column] / lengths
            involved = np.flatnonzero(np.abs(shares) > _NEGLIGIBLE)
            found[filled.names[column]] = {filled.names[other]: float(combination[other]) for other in involved}
    if width - len(found) >= count:
        return {}
    pairs = list(zip(matrix.names, matrix.owners, strict=True))
    kept = collections.Counter(term for name, term in pairs if name not in found)
    return {name: found[name] for name, term in pairs if name in found and kept[term]}


def without_aliases(matrix: Matrix, aliases: Aliases) -> Matrix:
    """The kept columns. A row that breaks one of the combinations is marked as undetermined."""
    places = {name: place for place, name in enumerate(matrix.names)}
    undetermined = np.zeros(matrix.values.shape[0], bool)
    zero_columns = np.array([name in aliases and not aliases[name] for name in matrix.names])
    magnitudes = abs(matrix.values)
    undetermined |= magnitudes @ zero_columns > 0
    for name, combination in aliases.items():
        if combination:
            null = np.zeros(len(places))
            null[[places[other] for other in combination]] = list(combination.values())
            null[places[name]] = -1
            undetermined |= np.abs(matrix.values @ null) > 100 * _NEGLIGIBLE * (magnitudes @ np.abs(null))
    kept = np.array([name not in aliases for name in matrix.names])
    return matrix.with_columns(kept)._replace(left_out=tuple(aliases), undetermined=undetermined)
