"""Rows stored in cache-sized blocks, padded to a few shapes so that one compiled program serves many data sets."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from betajax.core.design import Constant, Dense, Design
from betajax.runtime.threads import map_on_cores

Total = TypeVar("Total")

_SMALL_WIDTH, _SMALL_CAPACITY = 256, 8
_LARGE_WIDTH, _LARGE_CAPACITY = 512, 32  # also the shape of a shard, which one thread takes at a time
SMALL_ROWS = _SMALL_WIDTH * _SMALL_CAPACITY
_MOST_TRIMMED, _TRIMMED_STEP = 512, 32
_NARROW, _WIDE_SHARD = 64, 4
_ALIGNMENT = 64  # JAX reads an array with this alignment in place


class Block(NamedTuple):
    """Some rows. Each array has rows on its last axis. Padding has weight zero, and its values are ignored."""

    response: Any
    weights: Any
    designs: tuple[Design, ...]
    offsets: tuple[Any, ...]  # None where a submodel has none

    @property
    def has_constant_spread(self) -> bool:
        return isinstance(self.designs[1], Constant) and self.offsets[1] is None

    def predictor(self, submodel: int, coef: Array) -> Array:
        value, offset = self.designs[submodel].apply(coef), self.offsets[submodel]
        return value if offset is None else value + offset

    def weigh(self, values: Any) -> Array:
        return jnp.where(self.weights > 0, self.weights * values, 0.0)


class Rows(NamedTuple):
    blocks: Block  # every array has a leading axis of blocks
    used: Any  # how many blocks hold rows; None to take them all at once, as suits a GPU

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(design.terms for design in self.blocks.designs)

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


def _shards(blocks: int, size: int = _LARGE_CAPACITY) -> list[slice]:
    return [slice(first, first + size) for first in range(0, blocks, size)]


def gram_matrix(matrix: np.ndarray) -> np.ndarray:
    """XᵀX. Narrow matrices go block by block: one large product would leave the BLAS threads spinning."""
    count, terms = matrix.shape
    full = count // _LARGE_WIDTH if terms <= _NARROW else 0
    blocks, rest = matrix[: full * _LARGE_WIDTH].reshape(full, _LARGE_WIDTH, terms), matrix[full * _LARGE_WIDTH :]

    def of_blocks(some: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return (some.transpose(0, 2, 1) @ some).sum(axis=0)

    with np.errstate(all="ignore"):
        return sum(map_on_cores(of_blocks, [blocks[shard] for shard in _shards(full)]), rest.T @ rest)


class Layout(NamedTuple):
    """Where `count_rows` rows go in `capacity` blocks of `width` rows. Works on NumPy arrays."""

    count_rows: int
    width: int
    capacity: int

    @classmethod
    def for_rows(cls, count: int) -> "Layout":
        if count <= SMALL_ROWS:
            return cls(count, _SMALL_WIDTH, _SMALL_CAPACITY)
        blocks = -(-count // _LARGE_WIDTH)
        return cls(count, _LARGE_WIDTH, max(_LARGE_CAPACITY, 1 << (blocks - 1).bit_length()))

    @property
    def used(self) -> np.int32:
        return np.int32(-(-self.count_rows // self.width))

    def _zeros(self, *middle: int) -> np.ndarray:
        # Blocks that are never written take no memory.
        size = self.capacity * self.width * (middle[0] if middle else 1)
        raw = np.zeros(size + _ALIGNMENT // 8)
        first = -raw.__array_interface__["data"][0] % _ALIGNMENT // 8
        return raw[first : first + size].reshape(self.capacity, *middle, self.width)

    def pack_vector(self, values: np.ndarray | float) -> np.ndarray:
        packed = self._zeros()
        packed.reshape(-1)[: self.count_rows] = values
        return packed

    def pack_matrix(self, matrix: np.ndarray, basis: Any = 1.0) -> np.ndarray:
        """The columns of `matrix @ basis` in blocks, with no other copy. A number or a vector stands for a diagonal."""
        packed = self._zeros(matrix.shape[1])
        full, rest = divmod(self.count_rows, self.width)
        apply, left = (np.matmul, basis.T) if np.ndim(basis) == 2 else (np.multiply, np.reshape(basis, (-1, 1)))
        blocks = matrix[: full * self.width].reshape(full, self.width, matrix.shape[1]).transpose(0, 2, 1)
        map_on_cores(lambda shard: apply(left, blocks[shard], out=packed[:full][shard]), _shards(full))
        if rest:
            apply(left, matrix[-rest:].T, out=packed[full, :, :rest])
        return packed

    def take(self, packed: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The given rows of a packed vector or matrix, rows first."""
        return packed[positions // self.width, ..., positions % self.width]

    def unpack(self, packed: Any) -> np.ndarray:
        """A packed vector's rows."""
        return packed.reshape(-1)[: self.count_rows]


class PackedRows(NamedTuple):
    """Rows on the host, with the layout that says where each one is."""

    rows: Rows
    layout: Layout

    @classmethod
    def of(cls, layout: Layout, blocks: Block) -> "PackedRows":
        return cls(Rows(blocks, layout.used), layout)

    def trimmed(self) -> Rows:
        """Few rows as one block with little padding: more programs, for estimators that evaluate very often."""
        if self.layout.count_rows > _MOST_TRIMMED:
            return self.rows
        width = -(-self.layout.count_rows // _TRIMMED_STEP) * _TRIMMED_STEP

        def joined(packed: np.ndarray) -> np.ndarray:
            return np.concatenate(packed[: self.rows.used], axis=-1)[None, ..., :width].copy()

        return Rows(jax.tree.map(joined, self.rows.blocks), np.int32(1))

    @property
    def _shard_blocks(self) -> int:
        """With many terms, fewer rows are enough work for a thread."""
        return _LARGE_CAPACITY if sum(self.rows.sizes) <= _NARROW else _WIDE_SHARD

    @property
    def is_sharded(self) -> bool:
        return self.rows.used is not None and self.rows.used > self._shard_blocks

    def shards(self) -> list[Rows]:
        """Views of equal shape that together hold every row."""
        blocks, used = self.rows
        return [
            Rows(jax.tree.map(operator.itemgetter(shard), blocks), np.int32(min(shard.stop, used) - shard.start))
            for shard in _shards(used, self._shard_blocks)
        ]

    def subset(self, positions: np.ndarray) -> "PackedRows":
        layout = Layout.for_rows(len(positions))

        def repack(packed: np.ndarray) -> np.ndarray:
            values = self.layout.take(packed, positions)
            return layout.pack_vector(values) if values.ndim == 1 else layout.pack_matrix(values)

        return self.of(layout, jax.tree.map(repack, self.rows.blocks))

    def columns(self, submodel: int) -> np.ndarray:
        """A design's blocks in use, as (blocks, terms, width). Padding holds zeros."""
        design, used = self.rows.blocks.designs[submodel], self.rows.used
        if isinstance(design, Dense):
            return np.asarray(design.columns)[:used]
        return np.asarray(self.rows.blocks.weights[:used, None] > 0, float)

    def matrix(self, submodel: int) -> np.ndarray:
        """A design as a (rows, terms) copy."""
        columns = self.columns(submodel)
        return columns.transpose(0, 2, 1).reshape(-1, columns.shape[1])[: self.layout.count_rows]

    def predictors(self, coef: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each submodel's linear predictor, one value per row."""
        unpack = self.layout.unpack
        return [
            unpack(part @ self.columns(k)) + (0.0 if offset is None else unpack(offset))
            for k, (part, offset) in enumerate(zip(coef, self.rows.blocks.offsets, strict=True))
        ]


def spread_rows(rows: Rows, devices: list[jax.Device]) -> Rows:
    """Move rows to the devices once, an equal share to each. Programs then take all blocks at once."""
    count = min(1 << (len(devices).bit_length() - 1), len(rows.blocks.weights))  # capacities are powers of two
    sharding = NamedSharding(Mesh(np.array(devices[:count]), ("blocks",)), PartitionSpec("blocks"))
    with jax.enable_x64(True):
        return Rows(jax.device_put(rows.blocks, sharding), None)
