"""Symmetric matrices and their Cholesky factors: dense, or bordered for a factor with many levels."""

from typing import Any, NamedTuple

import numpy as np

from betajax.runtime import backend


class Bordered(NamedTuple):
    """The lower triangle of a matrix whose first block is diagonal, as that of one factor's levels is.

    A Cholesky factor keeps this form, so time and memory grow linearly with the levels. It lives on the host.
    """

    leading: np.ndarray  # the first block's diagonal
    border: np.ndarray  # (others, leading)
    corner: np.ndarray  # (others, others)


Matrix = Any  # an array or a `Bordered`, with any leading axes


def diagonal(matrix: Matrix) -> Any:
    if isinstance(matrix, Bordered):
        return np.concatenate([matrix.leading, diagonal(matrix.corner)], axis=-1)
    return matrix.diagonal(axis1=-2, axis2=-1)


def plus_diagonal(matrix: Matrix, values: Any) -> Matrix:
    if isinstance(matrix, Bordered):
        size = len(matrix.leading)
        return Bordered(matrix.leading + values[:size], matrix.border, plus_diagonal(matrix.corner, values[size:]))
    return matrix + np.eye(matrix.shape[-1]) * values[..., None, :]


def filled_diagonal(gram: Matrix) -> Matrix:
    """A Gram matrix with 1 on the diagonal for each column of zeros, which a batch uses as padding."""
    return plus_diagonal(gram, 1.0 * (diagonal(gram) == 0))


def scaled(matrix: Matrix, factor: Any) -> Matrix:
    """The matrix times one number per model."""
    if isinstance(matrix, Bordered):
        return Bordered(*(factor * block for block in matrix))
    return backend.per_model(backend.per_model(factor)) * matrix


def cholesky(matrix: Matrix) -> Matrix:
    """The lower Cholesky factor. It holds NaN if the matrix is not positive definite."""
    if not isinstance(matrix, Bordered):
        return backend.cholesky(matrix)
    leading = np.sqrt(np.where(matrix.leading > 0, matrix.leading, np.nan))
    border = matrix.border / leading
    return Bordered(leading, border, backend.cholesky(matrix.corner - border @ border.T))


def solve_lower(factor: Matrix, vector: Any, *, transposed: bool = False) -> Any:
    """Solve L x = vector, or Lᵀ x = vector."""
    if not isinstance(factor, Bordered):
        return backend.solve_triangular(factor, vector[..., None], transposed=transposed)[..., 0]
    head, tail = np.split(vector, [len(factor.leading)])
    if transposed:
        tail = solve_lower(factor.corner, tail, transposed=True)
        head = (head - tail @ factor.border) / factor.leading
    else:
        head = head / factor.leading
        tail = solve_lower(factor.corner, tail - factor.border @ head)
    return np.concatenate([head, tail])


def squared_length(factor: Matrix, vectors: Any) -> Any:
    """vᵀ L Lᵀ v for each vector v on the last axis."""
    if isinstance(factor, Bordered):
        head, tail = np.split(vectors, [len(factor.leading)], axis=-1)
        return ((head * factor.leading + tail @ factor.border) ** 2).sum(axis=-1) + squared_length(factor.corner, tail)
    # In a fused program, XLA joins a small sum of products to its neighbours, but not a matrix product.
    on_host = backend.on_host(factor, vectors)
    product = backend.vector_times(vectors, factor) if on_host else (vectors[..., None] * factor).sum(axis=-2)
    return (product * product).sum(axis=-1)
