"""Designs whitened and padded into the shapes that the batch kernel takes."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from betajax.batch.kernel import Problem
from betajax.data.encoding import Matrix
from betajax.data.whitening import whiten

Dropped = Collection[tuple[str, str]]  # (submodel, column name)


class Shape(NamedTuple):
    blocks: int
    width: int
    sizes: tuple[int, ...]  # 0 for a constant design

    def rows(self, values: Any, filler: float = 0.0) -> np.ndarray:
        """Values with rows last, as (..., blocks, width)."""
        padded = np.empty((*values.shape[:-1], self.blocks * self.width))
        padded[..., : values.shape[-1]], padded[..., values.shape[-1] :] = values, filler
        return padded.reshape(*values.shape[:-1], self.blocks, self.width)


class PackedDesign(NamedTuple):
    problem: Problem  # without its response and weights
    names: list[tuple[str, str] | None]  # of each parameter; None where it is inactive
    varying: tuple[int, ...]  # the second submodel's non-constant columns
    leverage: float
    defect: str | None


def pack_design(matrices: Mapping[str, Matrix], shape: Shape, dropped: Dropped = ()) -> PackedDesign:
    """Columns that are dropped, or that the shape has to spare, become inactive parameters."""
    columns, bases, defects, whitened = [], [], [], []
    names: list[tuple[str, str] | None] = []
    for (submodel, matrix), size in zip(matrices.items(), shape.sizes, strict=True):
        kept = [at for at, name in enumerate(matrix.names) if (submodel, name) not in dropped]
        if len(kept) < len(matrix.names):
            matrix = Matrix(tuple(matrix.names[at] for at in kept), matrix.values[:, kept], None)
        basis, values = np.eye(max(size, 1)), np.zeros((max(size, 1), len(matrix.values)))
        if kept:
            whitening = whiten(matrix, submodel)
            defects.append(whitening.defect)
            basis[: len(kept), : len(kept)] = whitening.basis if size else 1 / matrix.values[0, 0]
            values[: len(kept)] = whitening.basis.T @ matrix.values.T
        whitened.append(values)
        columns.append(shape.rows(values).swapaxes(0, 1).copy() if size else None)
        bases.append(basis)
        names += [(submodel, name) for name in matrix.names] + [None] * (len(basis) - len(kept))

    offsets = tuple(None if matrix.offset is None else shape.rows(matrix.offset) for matrix in matrices.values())
    problem = Problem(None, None, tuple(columns), offsets, tuple(bases), np.array([name is not None for name in names]))
    varying = np.flatnonzero((np.abs(whitened[1].mean(axis=1)) < 0.999) & whitened[1].any(axis=1))
    leverage = (whitened[0] ** 2).sum(axis=0).max() / whitened[0].shape[1]
    return PackedDesign(problem, names, tuple(varying.tolist()), leverage, next(filter(None, defects), None))
