"""The log-likelihood of many coefficient vectors at once, in NumPy around the compiled row kernel."""

from typing import Any, NamedTuple

import jax
import numpy as np

from betajax.core.design import Dense, coefficient_sums, gradient_and_curvature
from betajax.core.families import Family
from betajax.core.likelihood import Likelihood, split
from betajax.core.row_kernel import RowDerivatives, pairs_of
from betajax.core.rows import Block, HostRows
from betajax.runtime.threads import sum_on_cores
from betajax.selection.standardised import Standardised

_ROWS_PER_PIECE = 4096
_MOST_PRODUCT_CELLS = 4_000_000
_LEAST_SHARE_OF_PRODUCTS = 0.5  # of the columns; the curvature of fewer is quicker to find directly


def on_columns(rows: Block, columns: np.ndarray) -> Block:
    """The rows with only the columns that a mask picks. It must keep the column of any constant design."""
    if columns.all():
        return rows
    designs = [
        Dense(design.columns[kept]) if isinstance(design, Dense) else design
        for design, kept in zip(rows.designs, split(columns, rows.sizes), strict=True)
    ]
    return rows._replace(designs=tuple(designs))


def on_rows(arrays: Any, positions: np.ndarray | slice) -> Any:
    """Some rows of a block, or of any other tree of arrays that have rows on their last axis."""
    return jax.tree.map(lambda array: array[..., positions], arrays)


def derivatives_at(family: Family, rows: Block, points: np.ndarray, observed: Any = 0.0) -> RowDerivatives:
    """Each array is (points, rows)."""
    return Likelihood(family, HostRows([rows])).row_derivatives(rows, points, observed)


class ColumnProducts(NamedTuple):
    """The product of every pair of columns. One matrix product with them gives the curvatures of many fits."""

    products: dict[tuple[int, int], np.ndarray]  # by pair of submodels: (pairs of columns, rows)
    places: np.ndarray  # (parameters, parameters): where each pair is, with those arrays one after another

    @classmethod
    def of(cls, data: Standardised) -> "ColumnProducts | None":
        """None if they would take much memory."""
        size, rows = data.columns.shape
        if size * size * rows / 2 > _MOST_PRODUCT_CELLS:
            return None
        products = {}
        places = np.zeros((size, size), int)
        count = 0
        for k, j in pairs_of(len(data.members)):
            left, right = np.nonzero(np.triu(np.outer(data.members[k], data.members[j])))
            products[k, j] = data.columns[left]
            products[k, j] *= data.columns[right]
            places[left, right] = places[right, left] = count + np.arange(len(left))
            count += len(left)
        return cls(products, places)

    def on_columns(self, columns: np.ndarray) -> "ColumnProducts":
        return self._replace(places=self.places[columns][:, columns])

    def curvature(self, row_curvatures: dict[tuple[int, int], np.ndarray]) -> np.ndarray:
        sums = [row_curvatures[pair] @ products.T for pair, products in self.products.items()]
        return np.concatenate(sums, axis=1).take(self.places, axis=1)

    def pays_for(self, columns: np.ndarray) -> bool:
        pairs = sum(len(products) for products in self.products.values())
        return (int(columns.sum()) / _LEAST_SHARE_OF_PRODUCTS) ** 2 > 2 * pairs


class LikelihoodExpansion:
    """The weighted log-likelihood at some points, as the projected solvers take it."""

    def __init__(
        self, family: Family, rows: Block, products: ColumnProducts | None, points: np.ndarray, observed: np.ndarray
    ) -> None:
        self._rows = rows
        self._products = products
        self._derivatives = derivatives_at(family, rows, points, observed)
        self.value = self._derivatives.loglik.sum(axis=1)
        pairs = zip(rows.designs, self._derivatives.scores, strict=True)
        self.gradient = np.concatenate([design.transpose(score) for design, score in pairs], axis=1)

    def curvature(self, columns: np.ndarray) -> np.ndarray:
        _, scores, curvatures = self._derivatives
        if self._products is not None and self._products.pays_for(columns):
            return self._products.on_columns(columns).curvature(curvatures)
        factors = (on_columns(self._rows, columns).designs, scores, curvatures)
        count = len(self._rows.response)
        if count <= _ROWS_PER_PIECE:
            return gradient_and_curvature(coefficient_sums(*factors))[1]
        pieces = [slice(first, first + _ROWS_PER_PIECE) for first in range(0, count, _ROWS_PER_PIECE)]
        sums = sum_on_cores(lambda piece: coefficient_sums(*on_rows(factors, piece)), pieces)
        return gradient_and_curvature(sums)[1]

    def metric(self) -> np.ndarray:
        """Standardised columns have a mean square near 1, so a submodel's rows say what its diagonal is."""
        sizes = self._rows.sizes
        totals = [self._derivatives.curvatures[k, k].sum(axis=1) for k in range(len(sizes))]
        return np.repeat(np.stack(totals, axis=1), sizes, axis=1)
