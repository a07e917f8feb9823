"""A design as an operator on one block of rows. Estimators never index its storage."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

_LEAST_BLOCK = 200  # smaller blocks save less than their copies cost


class Design(Protocol):
    """A pytree that stands for a (rows, terms) matrix X."""

    @property
    def terms(self) -> int: ...

    def apply(self, coef: Array) -> Array:
        """X coef, or a scalar when that is the same in every row."""

    def scaled(self, weights: Array) -> Array:
        """Xᵀ diag(weights)."""

    def transpose(self, vectors: Array) -> Array:
        """Xᵀ v for each row v of `vectors`, as rows."""


class Dense(NamedTuple):
    columns: Any  # (terms, rows): rows last, so that loops over them vectorise

    @property
    def terms(self) -> int:
        return self.columns.shape[-2]

    def apply(self, coef: Array) -> Array:
        return coef @ self.columns

    def scaled(self, weights: Array) -> Array:
        return self.columns * weights

    def transpose(self, vectors: Array) -> Array:
        return vectors @ self.columns.T


class Constant(NamedTuple):
    """A single column of ones. Its predictor is a scalar, so a family works on it once rather than once per row."""

    @property
    def terms(self) -> int:
        return 1

    def apply(self, coef: Array) -> Array:
        return coef[0]

    def scaled(self, weights: Array) -> Array:
        return weights[None]

    def transpose(self, vectors: Array) -> Array:
        return vectors @ jnp.ones((vectors.shape[-1], 1), vectors.dtype)


def _symmetric_product(left: Array, right: Array) -> Array:
    """left @ right.T where that is symmetric, without working out the blocks above the diagonal."""
    if (half := len(left) // 2) < _LEAST_BLOCK:
        return left @ right.T
    corner = left[half:] @ right[:half].T
    first, last = _symmetric_product(left[:half], right[:half]), _symmetric_product(left[half:], right[half:])
    return jnp.block([[first, corner.T], [corner, last]])


def cross_products(design: Design, others: Sequence[tuple[Design, Array]]) -> Array:
    """Zᵀ diag(w) X for each (Z, w), stacked. For a narrow X, one matrix product serves them all."""
    if design.terms < 2 * _LEAST_BLOCK:
        return design.transpose(jnp.concatenate([other.scaled(weights) for other, weights in others]))
    return jnp.concatenate(
        [
            _symmetric_product(design.scaled(weights), design.scaled(jnp.ones_like(weights)))
            if other is design
            else design.transpose(other.scaled(weights))
            for other, weights in others
        ]
    )


def filled_diagonal(gram: Any) -> Any:
    """A Gram matrix with 1 on the diagonal for each column of zeros, which a batch uses as padding."""
    return gram + np.eye(len(gram)) * (gram == 0)
