"""The linear solver for effects that all share one grouping of the rows. It runs in NumPy or in JAX.

No row joins two levels, so H has one small block for each level, and the cost is linear in the levels.
"""

import itertools
from typing import Any, NamedTuple

from betajax.mixed.linear_solver import RowWeights
from betajax.mixed.operations import segment_sum
from betajax.runtime.backend import namespace


class BlockFactor(NamedTuple):
    """The inverse of every block of H."""

    inverse: Any  # The axes are (effects of a level, effects of a level, levels).
    log_determinant: Any


class BlockDiagonal(NamedTuple):
    """A `LinearSolver` for `block_size` effects at each level."""

    codes: Any
    levels: int
    block_size: int

    @property
    def dense_size(self) -> int:
        return self.block_size

    def factor(self, weights: RowWeights) -> BlockFactor:
        def entry(first: int, second: int) -> Any:
            identity = 1.0 if first == second else 0.0
            return identity + segment_sum(weights(first, second), self.codes, self.levels)

        positions = range(self.block_size)
        return _invert([[entry(first, second) for second in positions] for first in positions])

    def solve(self, factor: BlockFactor, vectors: Any) -> Any:
        by_level = vectors.reshape(*vectors.shape[:-1], 1, self.block_size, self.levels)
        return (factor.inverse * by_level).sum(axis=-2).reshape(vectors.shape)

    def row_covariances(self, factor: BlockFactor) -> dict[tuple[int, int], Any]:
        pairs = itertools.product(range(self.block_size), repeat=2)
        return {(first, second): factor.inverse[first, second][self.codes] for first, second in pairs}


def _invert(entries: list[list[Any]]) -> BlockFactor:
    """Invert all the blocks at once by Gauss–Jordan elimination. Each entry holds one value for each level.

    A symmetric matrix is positive definite exactly when all its pivots are positive, so their logarithms test that.
    """
    xp = namespace(entries[0][0])
    rows = [list(row) for row in entries]
    log_determinant = 0.0
    for index in range(len(rows)):
        pivot = rows[index][index]
        log_determinant += xp.log(pivot).sum()
        rows[index][index] = xp.ones_like(pivot)
        rows[index] = [entry / pivot for entry in rows[index]]
        for other in range(len(rows)):
            if other != index:
                multiple = rows[other][index]
                rows[other][index] = xp.zeros_like(pivot)
                rows[other] = [entry - multiple * by for entry, by in zip(rows[other], rows[index], strict=True)]
    return BlockFactor(xp.asarray(rows), log_determinant)
