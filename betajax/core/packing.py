"""Where rows lie in cache-sized blocks. The blocks are padded to a few shapes, which fused programs are reused for."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from betajax.core.design import Dense, Indexed
from betajax.core.rows import Block, HostRows, Rows
from betajax.runtime.rowwise import aligned
from betajax.runtime.threads import map_on_cores

_SMALL_WIDTH = 256
_SMALL_CAPACITY = 8
_LARGE_WIDTH = 512
_LARGE_CAPACITY = 32  # also the blocks in a shard, which one thread takes at a time
SMALL_ROWS = _SMALL_WIDTH * _SMALL_CAPACITY
_MOST_TRIMMED_ROWS = 512
_TRIMMED_STEP = 32
_NARROW_TERMS = 64
_WIDE_SHARD = 4  # with many terms, fewer blocks are enough work for a thread


def _shards(blocks: int, size: int = _LARGE_CAPACITY) -> list[slice]:
    return [slice(first, first + size) for first in range(0, blocks, size)]


def gram_matrix(matrix: np.ndarray) -> np.ndarray:
    """XᵀX. Narrow matrices go block by block: one large product would leave the BLAS threads spinning."""
    count, terms = matrix.shape
    full = count // _LARGE_WIDTH if terms <= _NARROW_TERMS else 0
    blocks = matrix[: full * _LARGE_WIDTH].reshape(full, _LARGE_WIDTH, terms)
    rest = matrix[full * _LARGE_WIDTH :]

    def of_blocks(some: np.ndarray) -> np.ndarray:
        return (some.mT @ some).sum(axis=0)

    with np.errstate(all="ignore"):
        return sum(map_on_cores(of_blocks, [blocks[shard] for shard in _shards(full)]), rest.T @ rest)


class Layout(NamedTuple):
    """Where `count_rows` rows go in `capacity` blocks of `width` rows. It works on NumPy arrays."""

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

    def _zeros(self, *terms: int) -> np.ndarray:
        # Blocks that are never written take no memory.
        size = self.capacity * self.width * (terms[0] if terms else 1)
        return aligned(np.zeros, size).reshape(self.capacity, *terms, self.width)

    def pack_vector(self, values: np.ndarray | float) -> np.ndarray:
        packed = self._zeros()
        packed.reshape(-1)[: self.count_rows] = values
        return packed

    def pack_matrix(self, matrix: np.ndarray, basis: Any = 1.0) -> np.ndarray:
        """The columns of `matrix @ basis` in blocks, with no other copy. A number or a vector stands for a diagonal."""
        packed = self._zeros(matrix.shape[1])
        full, rest = divmod(self.count_rows, self.width)
        apply: Any = np.matmul if np.ndim(basis) == 2 else np.multiply
        left = basis.T if np.ndim(basis) == 2 else np.reshape(basis, (-1, 1))
        blocks = matrix[: full * self.width].reshape(full, self.width, matrix.shape[1]).mT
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
    """Rows in blocks, with the layout that says where each one is. An `Indexed` design is not cut into blocks."""

    rows: Rows
    layout: Layout

    @classmethod
    def of(cls, layout: Layout, blocks: Block) -> "PackedRows":
        return cls(Rows(blocks, layout.used), layout)

    @property
    def is_indexed(self) -> bool:
        return any(isinstance(design, Indexed) for design in self.rows.blocks.designs)

    @property
    def shape(self) -> tuple[Any, ...]:
        """What a fused program on these rows is compiled for."""
        blocks = self.rows.blocks
        submodels = zip(blocks.designs, blocks.offsets, strict=True)
        return blocks.weights.shape, *((type(design), design.terms, offset is None) for design, offset in submodels)

    def on_host(self) -> HostRows:
        if not self.is_indexed:
            return self.rows.on_host(self.layout.count_rows)
        response, weights, designs, offsets = self.rows.blocks
        unpack = self.layout.unpack
        designs = tuple(
            Dense(self.matrix(k).T) if isinstance(design, Dense) else design for k, design in enumerate(designs)
        )
        return HostRows([Block(unpack(response), unpack(weights), designs, jax.tree.map(unpack, offsets))])

    def trimmed(self) -> Rows:
        """Few rows as one block with little padding: more programs, for estimators that evaluate very often."""
        if self.layout.count_rows > _MOST_TRIMMED_ROWS:
            return self.rows
        width = -(-self.layout.count_rows // _TRIMMED_STEP) * _TRIMMED_STEP

        def joined(packed: np.ndarray) -> np.ndarray:
            return np.concatenate(packed[: self.rows.used], axis=-1)[None, ..., :width].copy()

        return Rows(jax.tree.map(joined, self.rows.blocks), np.int32(1))

    @property
    def _shard_blocks(self) -> int:
        return _LARGE_CAPACITY if sum(self.rows.sizes) <= _NARROW_TERMS else _WIDE_SHARD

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
        """A dense or constant design's blocks in use, as (blocks, terms, width). Padding holds zeros."""
        design = self.rows.blocks.designs[submodel]
        if isinstance(design, Dense):
            return np.asarray(design.columns)[: self.rows.used]
        return np.asarray(self.rows.blocks.weights[: self.rows.used, None] > 0, float)

    def matrix(self, submodel: int) -> Any:
        """A design as (rows, terms): a copy, or a SciPy sparse array if it is indexed."""
        if isinstance(design := self.rows.blocks.designs[submodel], Indexed):
            return design.columns.T
        columns = self.columns(submodel)
        return columns.mT.reshape(-1, columns.shape[1])[: self.layout.count_rows]

    def predictors(self, coef: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each submodel's linear predictor, one value per row."""
        blocks = self.rows.blocks
        predictors = []
        for submodel, (part, design, offset) in enumerate(zip(coef, blocks.designs, blocks.offsets, strict=True)):
            is_indexed = isinstance(design, Indexed)
            values = design.apply(part) if is_indexed else self.layout.unpack(part @ self.columns(submodel))
            predictors.append(values if offset is None else values + self.layout.unpack(offset))
        return predictors


def spread_rows(rows: Rows, devices: list[jax.Device]) -> Rows:
    """Move rows to the devices once, an equal share to each. Programs then take all blocks at once."""
    count = min(1 << (len(devices).bit_length() - 1), len(rows.blocks.weights))  # capacities are powers of two
    sharding = NamedSharding(Mesh(np.array(devices[:count]), ("blocks",)), PartitionSpec("blocks"))
    with jax.enable_x64(True):
        return Rows(jax.device_put(rows.blocks, sharding), None)
