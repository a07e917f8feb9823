"""Designs whitened, and padded with inactive parameters, so that models with different terms have one shape."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from betajax.batch.answers import ModelArrays
from betajax.batch.chunks import padded
from betajax.core.design import Constant, Dense, Design
from betajax.data.encoding import Matrix
from betajax.data.whitening import whiten

Parameter = tuple[str, str]  # (submodel, column name)
Dropped = Collection[Parameter]

CONSTANT = 0  # the size of a submodel whose design is one constant column


class PackedDesign(NamedTuple):
    """All submodels' designs for one fit."""

    designs: tuple[Design, ...]
    offsets: tuple[Any, ...]
    basis: np.ndarray  # from whitened coefficients to the user's
    names: list[Parameter | None]  # of each parameter; None where it is inactive
    varying: tuple[int, ...]  # the second submodel's non-constant columns
    leverage: float  # the greatest of any row, in the first submodel
    defect: str | None  # why a design lacks full rank

    @property
    def active(self) -> np.ndarray:
        return np.array([name is not None for name in self.names])


def _without(matrix: Matrix, submodel: str, dropped: Dropped) -> Matrix:
    kept = [column for column, name in enumerate(matrix.names) if (submodel, name) not in dropped]
    if len(kept) == len(matrix.names):
        return matrix
    return Matrix(tuple(matrix.names[column] for column in kept), matrix.values[:, kept], matrix.offset)


def pack_design(matrices: Mapping[str, Matrix], sizes: Sequence[int], dropped: Dropped = ()) -> PackedDesign:
    """Columns that are dropped, or that a submodel's size has to spare, become inactive parameters."""
    basis = np.eye(sum(max(size, 1) for size in sizes))
    whitened = []
    defects = []
    names: list[Parameter | None] = []
    for (submodel, whole), size in zip(matrices.items(), sizes, strict=True):
        matrix = _without(whole, submodel, dropped)
        terms = len(matrix.names)
        columns = np.zeros((max(size, 1), len(matrix.values)))
        if terms:
            whitening = whiten(matrix, submodel)
            own = slice(len(names), len(names) + terms)
            basis[own, own] = 1 / matrix.values[0, 0] if size == CONSTANT else whitening.basis
            columns[:terms] = whitening.basis.T @ matrix.values.T
            defects.append(whitening.defect)
        whitened.append(columns)
        names += [(submodel, name) for name in matrix.names]
        names += [None] * (len(columns) - terms)

    location = whitened[0]
    spread = whitened[1] if len(whitened) > 1 else location[:0]
    # Whitened columns have mean square 1, so a constant one has mean ±1.
    varying = np.flatnonzero((np.abs(spread.mean(axis=1)) < 0.999) & spread.any(axis=1))
    designs: list[Design] = [
        Constant() if size == CONSTANT else Dense(columns) for columns, size in zip(whitened, sizes, strict=True)
    ]
    return PackedDesign(
        designs=tuple(designs),
        offsets=tuple(matrix.offset for matrix in matrices.values()),
        basis=basis,
        names=names,
        varying=tuple(varying.tolist()),
        leverage=(location**2).sum(axis=0).max() / location.shape[1],
        defect=next(filter(None, defects), None),
    )


def with_shared_design(design: PackedDesign, responses: np.ndarray, weights: np.ndarray) -> ModelArrays:
    """The arrays of models that have the same rows. `responses` has a row per model."""
    return ModelArrays(responses, weights, design.designs, design.offsets, design.basis, design.active)


def with_own_designs(
    designs: Sequence[PackedDesign], responses: Sequence[np.ndarray], weights: Sequence[np.ndarray]
) -> ModelArrays:
    """The arrays of models that each have their own rows. All are padded to the longest, with weights of zero."""
    rows = max(map(len, responses))

    def stacked(*arrays: np.ndarray) -> np.ndarray:
        return np.stack([padded(array, rows) for array in arrays])

    return ModelArrays(
        response=stacked(*responses),
        weights=stacked(*weights),
        designs=jax.tree.map(stacked, *(design.designs for design in designs)),
        offsets=jax.tree.map(stacked, *(design.offsets for design in designs)),
        basis=np.stack([design.basis for design in designs]),
        active=np.stack([design.active for design in designs]),
    )
