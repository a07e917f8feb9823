"""Row-by-row JAX functions, called on NumPy arrays of any length through one compiled shape."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.runtime.compilation import Program, in_one_pass
from betajax.runtime.threads import in_pieces

_WIDTH = 128
_BLOCKS = 40
_ALIGNMENT = 64  # JAX reads an array with this alignment in place
ROWS_PER_CALL = _WIDTH * _BLOCKS

RowFunction = Callable[[Any, Sequence[Array], Any], Sequence[Any]]  # (static, columns, shared) to output columns


def aligned(allocate: Callable[[int], np.ndarray], size: int) -> np.ndarray:
    """A vector from `np.zeros` or `np.empty` that JAX can read without a copy."""
    raw = allocate(size + _ALIGNMENT // 8)
    first = -raw.ctypes.data % _ALIGNMENT // 8
    return raw[first : first + size]


@functools.partial(Program, quick=True)
def by_blocks(task: tuple[RowFunction, Any], columns: Any, blocks_used: Any, shared: Any) -> Array:
    function, static = task

    @jax.jit
    def of_block(block: Array) -> Array:
        outputs = function(static, list(block), shared)
        return jnp.stack(in_one_pass(tuple(jnp.broadcast_to(1.0 * output, (_WIDTH,)) for output in outputs)))

    def add_block(index: Array, results: Array) -> Array:
        block = lax.dynamic_slice_in_dim(columns, index * _WIDTH, _WIDTH, axis=1, allow_negative_indices=False)
        return lax.dynamic_update_slice_in_dim(
            results, of_block(block), index * _WIDTH, 1, allow_negative_indices=False
        )

    outputs = len(jax.eval_shape(of_block, jax.ShapeDtypeStruct((len(columns), _WIDTH), columns.dtype)))
    return lax.fori_loop(np.int32(0), blocks_used, add_block, jnp.zeros((outputs, ROWS_PER_CALL)))


def _one_call(task: tuple[RowFunction, Any], columns: Sequence[Any], count: int, shared: Any) -> np.ndarray:
    padded = aligned(np.empty, len(columns) * ROWS_PER_CALL).reshape(len(columns), ROWS_PER_CALL)
    for place, column in enumerate(columns):
        padded[place, :count] = column
    blocks_used = -(-count // _WIDTH)
    padded[:, count : blocks_used * _WIDTH] = padded[:, :1]
    return np.asarray(by_blocks(task, padded, np.int32(blocks_used), shared))[:, :count]


def over_rows(function: RowFunction, static: Any, columns: Sequence[Any], shared: Any = None) -> np.ndarray:
    """The function's outputs, on a new first axis. The columns broadcast against each other, to any shape."""
    task = (function, static)
    shape = np.broadcast(*columns).shape
    if len(shape) == 1 and shape[0] <= ROWS_PER_CALL:
        return _one_call(task, columns, shape[0], shared).copy()

    flat = [np.broadcast_to(column, shape).reshape(-1) for column in columns]
    count = len(flat[0])

    def of_piece(rows: slice) -> np.ndarray:
        piece = [column[rows] for column in flat]
        return _one_call(task, piece, len(piece[0]), shared)

    calls = max(-(-count // ROWS_PER_CALL), 1)
    outputs = np.require(in_pieces(of_piece, count, max(-(-count // calls), 1)), requirements="W")
    return outputs.reshape(len(outputs), *shape)
