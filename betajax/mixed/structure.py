"""The curvature of the random intercepts, H = I + Λ Zᵀ W Z Λ, factored by its structure, in NumPy and SciPy.

The grouping with the most levels leads. Its part of H is block-diagonal, with a block per level for its one or two
effects, so it costs time in proportion to its levels. Only the other groupings' Schur complement is dense.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from betajax.messages import limits
from betajax.mixed.data import Grouping, MixedData

_DENSE_ABOVE = 0.03  # the share of pairs of levels that occur
_CELLS_AT_ONCE = 1 << 22

Weights = Callable[[int, int], np.ndarray]  # for two effects: the rows' curvature in them, standard deviations included


def leaders(groupings: Sequence[Grouping]) -> list[int]:
    """The effects of the grouping with the most levels."""
    largest = max(groupings, key=lambda one: one.levels)
    return [index for index, one in enumerate(groupings) if np.array_equal(one.codes, largest.codes)]


def require_factorable(problem: MixedData) -> None:
    lead = leaders(problem.groupings) if problem.groupings else []
    levels = sum(one.levels for index, one in enumerate(problem.groupings) if index not in lead)
    limits.require_within(
        limits.CROSSED_LEVELS, levels, "The levels of all groupings but the largest", "Use fewer, or use sample()."
    )


class Structure:
    """Where H has entries. Vectors hold every effect's levels, in the order of the groupings."""

    def __init__(self, groupings: Sequence[Grouping]) -> None:
        self.groupings, self.lead = groupings, leaders(groupings)
        self.rest = [index for index in range(len(groupings)) if index not in self.lead]
        self.first = groupings[self.lead[0]]
        edges = np.cumsum([0, *(one.levels for one in groupings)])
        self.slices = [slice(*pair) for pair in itertools.pairwise(edges)]
        self.lead_places = np.array([np.arange(edges[index], edges[index + 1]) for index in self.lead])
        self.rest_places = np.setdiff1d(np.arange(edges[-1]), self.lead_places)
        self.width = len(self.rest_places)
        self.columns = {e: np.searchsorted(self.rest_places, edges[e]) + groupings[e].codes for e in self.rest}
        cells = np.array([self.first.codes * self.width + self.columns[e] for e in self.rest], int)
        self.cells, places = np.unique(cells, return_inverse=True)
        self.cell_of = dict(zip(self.rest, places.reshape(cells.shape), strict=True))
        self.cell_level, self.cell_column = np.divmod(self.cells, max(self.width, 1))
        self.row_starts = np.searchsorted(self.cell_level, np.arange(self.first.levels + 1))

    def matrix(self, values: np.ndarray) -> Any:
        """(leading levels, other levels), from a value per cell."""
        shape = (self.first.levels, self.width)
        if len(self.cells) < _DENSE_ABOVE * shape[0] * shape[1]:
            return sparse.csr_array((values, self.cell_column, self.row_starts), shape)
        dense = np.zeros(shape)
        dense.reshape(-1)[self.cells] = values
        return dense


class Factor:
    """Raises `LinAlgError` unless H is positive definite."""

    def __init__(self, structure: Structure, weights: Weights) -> None:
        self._structure, lead, rest, width = structure, structure.lead, structure.rest, structure.width
        blocks = np.array([[(c == e) + structure.first.total(weights(c, e)) for e in lead] for c in lead])
        self._inverse, self.log_determinant = _inverted(blocks)
        if not rest:
            return
        cells, columns = len(structure.cells), structure.columns
        coupling = np.array([sum(np.bincount(structure.cell_of[e], weights(c, e), cells) for e in rest) for c in lead])
        self._reduced = np.einsum("cel,el->cl", self._inverse[..., structure.cell_level], coupling)
        self._eliminated = [structure.matrix(values) for values in self._reduced]
        schur = np.eye(width)
        for c, e in itertools.product(rest, rest):
            np.add.at(schur.reshape(-1), columns[c] * width + columns[e], weights(c, e))
        for values, eliminated in zip(coupling, self._eliminated, strict=True):
            schur -= structure.matrix(values).T @ eliminated
        self._root, failed = lapack.dpotrf(schur, lower=True)
        if failed:
            raise np.linalg.LinAlgError
        self.log_determinant += 2 * np.log(self._root.diagonal()).sum()

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """H⁻¹ times a vector, or times the columns of a matrix."""
        structure, solved = self._structure, np.empty_like(vectors)
        leading = vectors[structure.lead_places]
        own = np.einsum("cel,el...->cl...", self._inverse, leading)
        if structure.rest:
            left = vectors[structure.rest_places] - sum(t.T @ v for t, v in zip(self._eliminated, leading, strict=True))
            solved[structure.rest_places] = others = lapack.dpotrs(self._root, left, lower=True)[0]
            own -= [eliminated @ others for eliminated in self._eliminated]
        solved[structure.lead_places] = own
        return solved

    def row_covariances(self) -> dict[tuple[int, int], np.ndarray]:
        """For each pair of effects, the entry of H⁻¹ at each row's two levels."""
        structure, own = self._structure, self._inverse
        found: dict[tuple[int, int], np.ndarray] = {}
        if structure.rest:
            lower = lapack.dpotri(self._root, lower=True)[0]
            others = lower + np.tril(lower, -1).T
            crossed = [-self._at_cells(eliminated, others) for eliminated in self._eliminated]
            levels = structure.first.levels
            own = own - [[np.bincount(structure.cell_level, c * e, levels) for e in self._reduced] for c in crossed]
            for e, columns in structure.columns.items():
                found |= {(c, e): others[structure.columns[c], columns] for c in structure.rest}
                for c, values in zip(structure.lead, crossed, strict=True):
                    found[c, e] = found[e, c] = values[structure.cell_of[e]]
        for (i, c), (j, e) in itertools.product(enumerate(structure.lead), repeat=2):
            found[c, e] = own[i, j][structure.first.codes]
        return found

    def _at_cells(self, left: Any, right: np.ndarray) -> np.ndarray:
        """The product's entries in the cells that occur, a few levels at a time."""
        structure, parts = self._structure, []
        step = max(_CELLS_AT_ONCE // structure.width, 1)
        for first in range(0, structure.first.levels, step):
            start, stop = structure.row_starts[[first, min(first + step, structure.first.levels)]]
            parts.append(
                (left[first : first + step] @ right).ravel()[structure.cells[start:stop] - first * structure.width]
            )
        return np.concatenate(parts)


def _inverted(blocks: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverses and total log-determinant of symmetric matrices along the last axis."""
    if not (blocks[0, 0] > 0).all():
        raise np.linalg.LinAlgError
    if len(blocks) == 1:
        return 1 / blocks, np.log(blocks).sum()
    stacked = blocks.transpose(2, 0, 1)
    roots = np.linalg.cholesky(stacked)
    return np.linalg.inv(stacked).transpose(1, 2, 0), 2 * np.log(roots.diagonal(axis1=1, axis2=2)).sum()
