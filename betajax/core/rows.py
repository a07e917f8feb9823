"""Rows as the likelihood takes them: in padded blocks for a fused program, or in plain pieces for the host."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import lax

from betajax.core.design import Constant, Design, Indexed
from betajax.runtime.backend import namespace, per_model
from betajax.runtime.rowwise import ROWS_PER_CALL
from betajax.runtime.threads import sum_on_cores

Total = TypeVar("Total")

_CACHED_CELLS = 1 << 19


class Block(NamedTuple):
    """Some rows. Each array has rows on its last axis. Padding has weight zero, and its values are ignored."""

    response: Any
    weights: Any
    designs: tuple[Design, ...]
    offsets: tuple[Any, ...]  # None where a submodel has none

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(design.terms for design in self.designs)

    @property
    def has_constant_spread(self) -> bool:
        return len(self.designs) == 1 or (isinstance(self.designs[1], Constant) and self.offsets[1] is None)

    def predictor(self, submodel: int, coef: Any) -> Any:
        value = self.designs[submodel].apply(coef)
        offset = self.offsets[submodel]
        return value if offset is None else value + offset

    def weigh(self, values: Any) -> Any:
        return namespace(self.weights, values).where(self.weights > 0, self.weights * values, 0.0)


class HostRows(NamedTuple):
    """NumPy arrays, in pieces that stay in cache. The response and weights may have leading axes of models."""

    pieces: list[Block]

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.pieces[0].sizes

    def suits_together(self, points: int) -> bool:
        """Whether that many points of one model are quicker to evaluate in one call than in turn."""
        block = self.pieces[0]
        is_one_dense_model = block.response.ndim == 1 and not any(isinstance(part, Indexed) for part in block.designs)
        cells = points * block.response.size * sum(self.sizes)
        return is_one_dense_model and points > 1 and cells <= _CACHED_CELLS

    def total(self, function: Callable[[Block], Total]) -> Total:
        """Sum a function of one piece over all pieces."""
        return sum_on_cores(function, self.pieces)

    def map(self, function: Callable[[Block], Block]) -> "HostRows":
        return HostRows([function(piece) for piece in self.pieces])

    def total_weight(self) -> Any:
        return sum(piece.weights.sum(axis=-1) for piece in self.pieces)

    def average(self, function: Callable[[Any], Any]) -> Any:
        """The weighted mean of a function of the response, shaped to broadcast against the rows."""
        total = sum(piece.weigh(function(piece.response)).sum(axis=-1) for piece in self.pieces)
        return per_model(total / self.total_weight())


class Rows(NamedTuple):
    """Blocks of one shape, so that one fused program serves many data sets."""

    blocks: Block  # every array has a leading axis of blocks
    used: Any  # how many blocks hold rows; None to take them all at once, as suits a GPU

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.blocks.sizes

    def total(self, function: Callable[[Block], Total]) -> Total:
        """Sum a function of one block over the blocks in use."""

        def of_block(index: Any) -> Total:
            return function(jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, index, keepdims=False), self.blocks))

        if len(self.blocks.weights) == 1:
            return of_block(0)
        if self.used is None:
            return jax.tree.map(lambda parts: parts.sum(axis=0), jax.vmap(function)(self.blocks))
        traced_once = jax.jit(of_block, inline=True)
        zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(traced_once, np.int32(0)))
        return lax.fori_loop(
            np.int32(0), self.used, lambda index, sums: jax.tree.map(lax.add, sums, traced_once(index)), zeros
        )

    def map(self, function: Callable[[Block], Block]) -> "Rows":
        return self._replace(blocks=function(self.blocks))

    def total_weight(self) -> Any:
        return self.blocks.weights.sum()

    def average(self, function: Callable[[Any], Any]) -> Any:
        """The weighted mean of a function of the response."""
        return self.blocks.weigh(function(self.blocks.response)).sum() / self.total_weight()

    def on_host(self, count: int | None = None) -> HostRows:
        """The first `count` rows of NumPy blocks, or else all blocks in use."""
        width = self.blocks.weights.shape[-1]
        count = self.used * width if count is None else count
        step = max(ROWS_PER_CALL // width, 1) * width

        def piece(first: int, packed: np.ndarray) -> np.ndarray:
            size = min(step, count - first)
            blocks = packed[first // width : -(-(first + size) // width)]
            return (blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=-1))[..., :size]

        return HostRows([jax.tree.map(functools.partial(piece, first), self.blocks) for first in range(0, count, step)])
