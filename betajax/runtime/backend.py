"""Array operations that work on NumPy and JAX arrays alike, so that each rule is written once.

With NumPy arrays, code runs at once on the host. With JAX arrays, the same code is traced into a compiled program.
JAX adds an axis of models with `vmap`. On the host, models are simply leading axes, which every function here allows.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

State = TypeVar("State")

_HOST_TYPES = (np.ndarray, np.generic, float, int)
_UNTHREADED_MULTIPLICATIONS = 1 << 18  # OpenBLAS leaves a product of this size to the calling thread


def on_host(*arrays: Any) -> bool:
    """Whether none of the arrays belongs to JAX."""
    for array in arrays:  # noqa: SIM110  (a generator would double the time of this very frequent call)
        if not isinstance(array, _HOST_TYPES):
            return False
    return True


def namespace(*arrays: Any) -> Any:
    """`numpy` or `jax.numpy`, whichever suits the arrays."""
    return np if on_host(*arrays) else jnp


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Like `where`, with one condition per model: it covers all trailing axes of the values."""
    if isinstance(condition, np.bool_ | bool):
        chosen = if_true if condition else if_false
        return np.float64(chosen) if type(chosen) is float else chosen
    missing_axes = max(np.ndim(if_true), np.ndim(if_false)) - condition.ndim
    if condition.ndim and missing_axes > 0:
        condition = condition.reshape(*condition.shape, *[1] * missing_axes)
    return namespace(condition, if_true, if_false).where(condition, if_true, if_false)


def per_model(values: Any) -> Any:
    """One number per model, shaped to broadcast against each model's vector."""
    return values[..., None] if getattr(values, "ndim", 0) else values


def dot(left: Any, right: Any) -> Any:
    """The inner product over the last axis."""
    if left.ndim == 1 and right.ndim == 1:
        return left @ right
    return (left * right).sum(axis=-1)


def vector_times(vector: Any, matrix: Any) -> Any:
    """vectorᵀ matrix, where the models may share the matrix or each have their own."""
    if matrix.ndim > 2:
        return (vector[..., None, :] @ matrix)[..., 0, :]
    if vector.ndim == 2 and on_host(vector, matrix):
        return _product_in_one_thread(vector, matrix)
    return vector @ matrix


def _product_in_one_thread(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Take a few vectors at a time. BLAS would start threads for the whole product, and they spin long after it."""
    step = _UNTHREADED_MULTIPLICATIONS // max(matrix.size, 1)
    if not 0 < step < len(vectors):
        return vectors @ matrix
    product = np.empty((len(vectors), matrix.shape[1]), np.result_type(vectors, matrix))
    for first in range(0, len(vectors), step):
        np.matmul(vectors[first : first + step], matrix, out=product[first : first + step])
    return product


def while_loop(is_running: Callable[[State], Any], step: Callable[[State], State], state: State, host: bool) -> State:
    """Repeat `step` until no model is running. A model that has stopped keeps its state."""
    if not host:
        return lax.while_loop(is_running, step, state)
    while (running := is_running(state)).any():
        following = step(state)
        state = following if running.all() else jax.tree.map(functools.partial(choose, running), following, state)
    return state


def stacked(items: list[State]) -> State:
    """Several states on the host as one, with a new leading axis."""
    return jax.tree.map(lambda *fields: np.array(fields), *items)


@functools.cache
def _linalg() -> Any:
    import scipy.linalg

    return scipy.linalg


def _are_few(matrices: np.ndarray) -> bool:
    """Whether a loop over the models is quicker than a loop over the columns."""
    return matrices.ndim == 3 and 0 < len(matrices) <= 2 * matrices.shape[-1]


def cholesky(matrix: Any) -> Any:
    """The lower Cholesky factor. It holds NaN if the matrix is not positive definite."""
    if not on_host(matrix):
        return lax.linalg.cholesky(matrix, symmetrize_input=False)
    if matrix.ndim == 2:
        if not matrix.size:
            return matrix
        factor, failed = _linalg().lapack.dpotrf(matrix, lower=True)
        return np.full(matrix.shape, np.nan) if failed else factor
    if _are_few(matrix):
        return np.array([cholesky(own) for own in matrix])
    # NumPy's own routine would refuse all models if one of them failed.
    factor = np.zeros(matrix.shape)
    for column in range(matrix.shape[-1]):
        known = factor[..., column:, :column] @ factor[..., column, :column, None]
        remainder = matrix[..., column:, column] - known[..., 0]
        pivot = np.sqrt(np.where(remainder[..., :1] > 0, remainder[..., :1], np.nan))
        factor[..., column:, column] = remainder / pivot
    return factor


def solve_triangular(factor: Any, right: Any, *, transposed: bool = False) -> Any:
    """Solve L X = right, or Lᵀ X = right, for a lower triangular L and a matrix `right`."""
    if not on_host(factor, right):
        return lax.linalg.triangular_solve(factor, right, left_side=True, lower=True, transpose_a=transposed)
    if factor.ndim == 2:
        if not factor.size:
            return right
        if np.count_nonzero(factor.diagonal()) < len(factor):
            return np.full(right.shape, np.nan)
        # With several columns, OpenBLAS's dtrtrs starts threads however small the system is. That takes milliseconds.
        return _linalg().blas.dtrsm(1.0, factor, right, lower=True, trans_a=transposed)
    if _are_few(factor) and right.shape[:-2] == factor.shape[:-2]:
        return np.array([solve_triangular(*own, transposed=transposed) for own in zip(factor, right, strict=True)])
    size = factor.shape[-1]
    system = factor.swapaxes(-1, -2) if transposed else factor
    solution = np.zeros((*factor.shape[:-1], right.shape[-1]))
    for row in reversed(range(size)) if transposed else range(size):
        known = vector_times(system[..., row, :], solution)
        solution[..., row, :] = (right[..., row, :] - known) / system[..., row, row, None]
    return solution
