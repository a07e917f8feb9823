"""A design as an operator on some rows. Estimators never index its storage.

Rows lie on the last axis. On the host, coefficients and weights may have leading axes of models.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from betajax.core.matrices import Bordered, Matrix
from betajax.runtime.backend import namespace, vector_times

_LEAST_BLOCK = 200  # smaller blocks save less than their copies cost


class Design(Protocol):
    """A pytree that stands for a (rows, terms) matrix X."""

    @property
    def terms(self) -> int: ...

    def apply(self, coef: Any) -> Any:
        """X coef, or a scalar when that is the same in every row."""

    def scaled(self, weights: Any) -> Any:
        """Xᵀ diag(weights)."""

    def transpose(self, vectors: Any) -> Any:
        """Xᵀ v for each row v of `vectors`, as rows."""

    def squared_lengths(self) -> Any:
        """Each row's sum of squares."""


class Dense(NamedTuple):
    columns: Any  # (terms, rows): rows last, so that loops over them vectorise

    @property
    def terms(self) -> int:
        return self.columns.shape[-2]

    def apply(self, coef: Any) -> Any:
        return vector_times(coef, self.columns)

    def scaled(self, weights: Any) -> Any:
        return self.columns * weights[..., None, :]

    def transpose(self, vectors: Any) -> Any:
        return vectors @ self.columns.mT

    def squared_lengths(self) -> Any:
        return np.ones(self.terms, self.columns.dtype) @ self.columns**2


class Shared(Dense):
    """A dense design that many models use at once. All their cross products are one matrix product, W (Z ⊗ X)ᵀ."""

    __slots__ = ()

    def cross_product(self, other: Design, weights: Any) -> Any:
        """Zᵀ diag(weights) X, where Z is `other`: a constant, or another shared design."""
        if not isinstance(other, Dense):
            return vector_times(weights, self.columns.T)[..., None, :]
        pairs = (other.columns[:, None, :] * self.columns).reshape(other.terms * self.terms, -1)
        return vector_times(weights, pairs.T).reshape(*weights.shape[:-1], other.terms, self.terms)


class Constant(NamedTuple):
    """A single column of ones. Its predictor is a scalar, so a family works on it once rather than once per row."""

    @property
    def terms(self) -> int:
        return 1

    def apply(self, coef: Any) -> Any:
        return coef[0] if coef.ndim == 1 else coef

    def scaled(self, weights: Any) -> Any:
        return weights[..., None, :]

    def transpose(self, vectors: Any) -> Any:
        return vectors @ np.ones((vectors.shape[-1], 1), vectors.dtype)

    def squared_lengths(self) -> Any:
        return 1.0


class Indexed(NamedTuple):
    """Columns that are mostly zero, as the levels of factors are, and so are stored by index. It lives on the host."""

    columns: Any  # a SciPy sparse array, (terms, rows)
    disjoint: int  # how many of the first columns are one factor's levels, of which a row has at most one

    @property
    def terms(self) -> int:
        return self.columns.shape[0]

    def apply(self, coef: Any) -> Any:
        return coef @ self.columns

    def scaled(self, weights: Any) -> Any:
        columns = self.columns
        return type(columns)((columns.data * weights[columns.indices], columns.indices, columns.indptr), columns.shape)

    def transpose(self, vectors: Any) -> Any:
        return (self.columns @ vectors.T).T

    def squared_lengths(self) -> Any:
        return self.columns.power(2).sum(axis=0)


def _symmetric_product(left: Any, right: Any) -> Any:
    """left @ right.T where that is symmetric, without working out the blocks above the diagonal."""
    half = left.shape[-2] // 2
    if half < _LEAST_BLOCK or left.ndim > 2:
        return left @ right.mT
    first = _symmetric_product(left[:half], right[:half])
    corner = left[half:] @ right[:half].T
    last = _symmetric_product(left[half:], right[half:])
    return namespace(left).block([[first, corner.T], [corner, last]])


def _stacked_rows(parts: list[Any]) -> Any:
    return namespace(*parts).concatenate(parts, axis=-2)


def cross_products(design: Design, others: Sequence[tuple[Design, Any]]) -> Any:
    """Zᵀ diag(w) X for each (Z, w), stacked. For a narrow X, one matrix product serves them all."""
    if isinstance(design, Shared):
        return _stacked_rows([design.cross_product(other, weights) for other, weights in others])
    if not isinstance(design, Dense) or design.terms < 2 * _LEAST_BLOCK:
        return design.transpose(_stacked_rows([other.scaled(weights) for other, weights in others]))
    products = [
        _symmetric_product(design.scaled(weights), design.columns)
        if other is design
        else design.transpose(other.scaled(weights))
        for other, weights in others
    ]
    return _stacked_rows(products)


def coefficient_sums(
    designs: Sequence[Design], scores: Sequence[Any], curvatures: Mapping[tuple[int, int], Any]
) -> list[Any]:
    """From derivatives in each row's predictors to sums over the rows, which `gradient_and_curvature` arranges.

    The sums of several blocks of rows can be added first. For dense designs they are strips: submodel k's holds
    its gradient, and then its curvature with itself and with each later submodel.
    """
    if any(isinstance(design, Indexed) for design in designs):
        return _indexed_sums(designs, scores, curvatures)
    strips = []
    for k, design in enumerate(designs):
        later = [(designs[j], curvatures[k, j]) for j in range(k, len(designs))]
        strips.append(cross_products(design, [(Constant(), scores[k]), *later]))
    return strips


def gradient_and_curvature(sums: Sequence[Any]) -> tuple[Any, Matrix]:
    """Arrange the results of `coefficient_sums` as one vector and one matrix."""
    if isinstance(sums[-1], Bordered):
        return sums[0], sums[1]
    if len(sums) == 1:
        return sums[0][..., 0, :], sums[0][..., 1:, :]
    # This assembles by blocks, since a triangular mask takes XLA minutes to compile with thousands of parameters.
    xp = namespace(sums[0])
    starts = np.cumsum([0, *(strip.shape[-1] for strip in sums)]).tolist()
    block_rows = []
    for k, strip in enumerate(sums):
        earlier = [sums[j][..., 1 + starts[k] - starts[j] : 1 + starts[k + 1] - starts[j], :] for j in range(k)]
        block_rows.append(xp.concatenate([*earlier, strip[..., 1:, :].mT], axis=-1))
    return xp.concatenate([strip[..., 0, :] for strip in sums], axis=-1), xp.concatenate(block_rows, axis=-2)


def _indexed_sums(
    designs: Sequence[Design], scores: Sequence[Any], curvatures: Mapping[tuple[int, int], Any]
) -> list[Any]:
    """The gradient and a bordered curvature. No product forms a dense matrix of rows × levels or levels × levels."""
    from scipy import sparse

    def product(k: int, j: int) -> Any:
        left = designs[k]
        right = designs[j]
        weights = curvatures[min(k, j), max(k, j)]
        if isinstance(left, Indexed) and isinstance(right, Indexed):
            return left.scaled(weights) @ right.columns.T
        if isinstance(left, Indexed):
            return sparse.csr_array(left.transpose(right.scaled(weights)).T)
        return sparse.csr_array(right.transpose(left.scaled(weights)))

    count = len(designs)
    products = {(k, j): product(k, j) for k in range(count) for j in range(k + 1)}
    blocks = [[products[k, j] if j <= k else products[j, k].T for j in range(count)] for k in range(count)]
    whole = sparse.block_array(blocks, format="csr")
    leading = designs[0].disjoint if isinstance(designs[0], Indexed) else 0
    others = whole[leading:].toarray()
    gradient = np.concatenate([design.transpose(score[None])[0] for design, score in zip(designs, scores, strict=True)])
    return [gradient, Bordered(whole.diagonal()[:leading], others[:, :leading], others[:, leading:])]
