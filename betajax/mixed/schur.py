"""The linear solver for crossed and nested groupings. It runs on the host, in NumPy and SciPy.

The grouping with the most levels leads. With its effects first, H = [[A, B], [Bᵀ, D]], where A is block-diagonal.
Only the Schur complement D − Bᵀ A⁻¹ B is dense. A cell is an entry of B that some row fills.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from betajax.messages import limits
from betajax.mixed.block_diagonal import BlockDiagonal, BlockFactor
from betajax.mixed.data import Grouping
from betajax.mixed.linear_solver import RowWeights, largest_groupings

_DENSE_ABOVE = 0.03  # B is stored as a dense matrix if a larger share of its entries is filled.
_ENTRIES_AT_ONCE = 1 << 22


class SchurFactor(NamedTuple):
    """The inverse of A, the product A⁻¹ B, and the Cholesky factor of the Schur complement."""

    blocks: BlockFactor
    eliminated_cells: np.ndarray  # This is A⁻¹ B as (leading groupings, cells).
    eliminated: list[Any]  # This is A⁻¹ B as a matrix for each leading grouping.
    cholesky: np.ndarray
    log_determinant: float


class SchurComplement:
    """A `LinearSolver` for any groupings. Its cost is cubic in the levels of all groupings but the largest."""

    def __init__(self, groupings: Sequence[Grouping]) -> None:
        self._leading = largest_groupings(groupings)
        self._others = [index for index in range(len(groupings)) if index not in self._leading]
        self.dense_size = sum(groupings[index].levels for index in self._others)
        limits.require_within(
            limits.CROSSED_LEVELS,
            self.dense_size,
            "The levels of all groupings but the largest",
            "Use fewer, or use sample().",
        )
        largest = groupings[self._leading[0]]
        self._blocks = BlockDiagonal(largest.codes, largest.levels, len(self._leading))

        # These are positions in a vector of effects.
        starts = np.cumsum([0, *(grouping.levels for grouping in groupings)])
        self._leading_positions = np.array([np.arange(starts[index], starts[index + 1]) for index in self._leading])
        self._other_positions = np.concatenate([np.arange(starts[index], starts[index + 1]) for index in self._others])

        # For each of the other groupings, these give each row's column of B and each row's cell.
        self._row_columns = {
            index: np.searchsorted(self._other_positions, starts[index]) + groupings[index].codes
            for index in self._others
        }
        entries = np.array([largest.codes * self.dense_size + columns for columns in self._row_columns.values()])
        self._cells, row_cells = np.unique(entries, return_inverse=True)
        self._row_cells = dict(zip(self._others, row_cells.reshape(entries.shape), strict=True))

        self._cell_levels, self._cell_columns = np.divmod(self._cells, self.dense_size)
        self._first_cells = np.searchsorted(self._cell_levels, np.arange(largest.levels + 1))

    def factor(self, weights: RowWeights) -> SchurFactor:
        blocks = self._blocks.factor(lambda first, second: weights(self._leading[first], self._leading[second]))
        coupling_cells = np.array([self._coupling(weights, index) for index in self._leading])
        eliminated_cells = np.einsum("ijc,jc->ic", blocks.inverse.take(self._cell_levels, axis=-1), coupling_cells)
        eliminated = [self._matrix(values) for values in eliminated_cells]

        complement = np.eye(self.dense_size)
        for first, second in itertools.product(self._others, repeat=2):
            entries = self._row_columns[first] * self.dense_size + self._row_columns[second]
            np.add.at(complement.reshape(-1), entries, weights(first, second))
        for values, matrix in zip(coupling_cells, eliminated, strict=True):
            complement -= self._matrix(values).T @ matrix

        cholesky, failed = lapack.dpotrf(complement, lower=True)
        log_determinant = np.nan if failed else blocks.log_determinant + 2 * np.log(cholesky.diagonal()).sum()
        return SchurFactor(blocks, eliminated_cells, eliminated, cholesky, log_determinant)

    def solve(self, factor: SchurFactor, vectors: np.ndarray) -> np.ndarray:
        reduced = vectors[..., self._other_positions]
        for positions, matrix in zip(self._leading_positions, factor.eliminated, strict=True):
            reduced -= vectors[..., positions] @ matrix
        others = lapack.dpotrs(factor.cholesky, reduced.T, lower=True)[0]

        solution = np.empty_like(vectors)
        solution[..., self._other_positions] = others.T
        leading = self._leading_positions.ravel()
        solution[..., leading] = self._blocks.solve(factor.blocks, vectors[..., leading])
        for positions, matrix in zip(self._leading_positions, factor.eliminated, strict=True):
            solution[..., positions] -= (matrix @ others).T
        return solution

    def row_covariances(self, factor: SchurFactor) -> dict[tuple[int, int], np.ndarray]:
        lower = lapack.dpotri(factor.cholesky, lower=True)[0]
        among_others = lower + np.tril(lower, -1).T
        between = [-self._product_at_cells(matrix, among_others) for matrix in factor.eliminated]

        covariances = {}
        for first, second in itertools.product(self._others, repeat=2):
            covariances[first, second] = among_others[self._row_columns[first], self._row_columns[second]]
        for (leading, values), other in itertools.product(zip(self._leading, between, strict=True), self._others):
            covariances[leading, other] = values[self._row_cells[other]]
            covariances[other, leading] = covariances[leading, other]
        for first, second in itertools.product(range(len(self._leading)), repeat=2):
            by_cell = between[first] * factor.eliminated_cells[second]
            by_level = factor.blocks.inverse[first, second] - np.bincount(
                self._cell_levels, by_cell, self._blocks.levels
            )
            covariances[self._leading[first], self._leading[second]] = by_level[self._blocks.codes]
        return covariances

    def _coupling(self, weights: RowWeights, leading: int) -> np.ndarray:
        """Return the cells of B for one leading grouping."""
        parts = (
            np.bincount(cells, weights(leading, other), len(self._cells)) for other, cells in self._row_cells.items()
        )
        return sum(parts, np.zeros(len(self._cells)))

    def _matrix(self, cell_values: np.ndarray) -> Any:
        """Arrange a value for each cell as a (leading levels, other levels) matrix, which may be sparse."""
        shape = (self._blocks.levels, self.dense_size)
        if len(self._cells) < _DENSE_ABOVE * shape[0] * shape[1]:
            from scipy import sparse

            return sparse.csr_array((cell_values, self._cell_columns, self._first_cells), shape)
        dense = np.zeros(shape)
        dense.reshape(-1)[self._cells] = cell_values
        return dense

    def _product_at_cells(self, left: Any, right: np.ndarray) -> np.ndarray:
        """Return the entries of `left @ right` at the cells. It takes a few levels at a time to bound the memory."""
        levels_at_once = max(_ENTRIES_AT_ONCE // self.dense_size, 1)
        parts = []
        for start in range(0, self._blocks.levels, levels_at_once):
            stop = min(start + levels_at_once, self._blocks.levels)
            cells = self._cells[self._first_cells[start] : self._first_cells[stop]]
            product = left[start:stop] @ right
            parts.append(product.ravel()[cells - start * self.dense_size])
        return np.concatenate(parts)
