"""A design as an operator on one block of rows. Estimators never index its storage."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array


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


def cross_products(design: Design, others: Sequence[tuple[Design, Array]]) -> Array:
    """Zᵀ diag(w) X for each (Z, w), stacked. One matrix product serves them all."""
    return design.transpose(jnp.concatenate([other.scaled(weights) for other, weights in others]))


def filled_diagonal(gram: Any) -> Any:
    """A Gram matrix with 1 on the diagonal for each column of zeros, which a batch uses as padding."""
    return gram + np.eye(len(gram)) * (gram == 0)
