"""Row-by-row JAX functions, called on NumPy arrays of any length through one compiled shape."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.runtime.compilation import Program, in_one_pass
from betajax.runtime.threads import core_count, in_pieces

_WIDTH, _BLOCKS = 256, 20
_LEAST_SHARE = 4 * _WIDTH  # that is worth a thread
_ROWS_PER_CALL = _WIDTH * _BLOCKS

RowFunction = Callable[[Any, Sequence[Array], Any], Sequence[Any]]  # (static, columns, shared) to output columns


@Program
def by_blocks(task: tuple[RowFunction, Any], blocks: Any, used: Any, shared: Any) -> Array:
    function, static = task

    @jax.jit
    def of_block(columns: Array) -> Array:
        outputs = function(static, list(columns), shared)
        return jnp.stack(in_one_pass(tuple(jnp.broadcast_to(1.0 * one, (_WIDTH,)) for one in outputs)))

    empty = jnp.zeros((_BLOCKS, *jax.eval_shape(of_block, blocks[0]).shape))
    return lax.fori_loop(np.int32(0), used, lambda index, out: out.at[index].set(of_block(blocks[index])), empty)


def over_rows(function: RowFunction, static: Any, columns: Sequence[Any], shared: Any = None) -> np.ndarray:
    """The function's outputs as (outputs, rows). Columns may be scalars, but not all of them."""
    columns = np.broadcast_arrays(*columns)
    count = len(columns[0])
    share = int(np.clip(-(-count // (core_count() * _WIDTH)) * _WIDTH, _LEAST_SHARE, _ROWS_PER_CALL))

    def of_part(rows: slice) -> np.ndarray:
        size = len(columns[0][rows])
        padded = np.zeros((len(columns), _ROWS_PER_CALL))
        for into, column in zip(padded, columns, strict=True):
            into[:size] = column[rows]
        used = -(-size // _WIDTH)
        padded[:, size : used * _WIDTH] = padded[:, :1]
        blocks = padded.reshape(-1, _BLOCKS, _WIDTH).swapaxes(0, 1)
        found = np.asarray(by_blocks((function, static), blocks, np.int32(used), shared))
        return found[:used].swapaxes(0, 1).reshape(found.shape[1], -1)[:, :size]

    return in_pieces(of_part, count, share)
