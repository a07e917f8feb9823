"""A data set with standardised rather than whitened columns, as L1 budgets need, and its folds."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from betajax.core.design import Constant, Dense
from betajax.core.likelihood import split
from betajax.core.rows import PackedRows
from betajax.data.dataset import Dataset
from betajax.data.names import find_terms, name_terms


class Moments(NamedTuple):
    centre: np.ndarray
    scale: np.ndarray
    varies: np.ndarray


class Standardised(NamedTuple):
    dataset: Dataset
    packed: PackedRows
    columns: np.ndarray  # (rows, parameters), all submodels side by side
    moments: Moments  # of the user's columns. An intercept's scale is its value
    intercepts: np.ndarray
    penalised: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        return self.dataset.weights

    def per_submodel(self, values: np.ndarray) -> np.ndarray:
        """The sum over each submodel's parameters, on the last axis."""
        return np.stack([part.sum(axis=-1) for part in split(values, self.dataset.schema.sizes)], axis=-1)

    def _spread(self, per_submodel: np.ndarray) -> np.ndarray:
        return np.repeat(per_submodel, self.dataset.schema.sizes, axis=-1)

    def moments_under(self, weights: np.ndarray) -> Moments:
        """Of the standardised columns under other row weights. Without an intercept, a submodel is not centred."""
        shares = weights / weights.sum()
        means = np.einsum("r,rp->p", shares, self.columns)
        variances = np.einsum("r,rp,rp->p", shares, self.columns, self.columns) - means**2
        varies = variances > 1e-10
        centred = varies & (self._spread(self.per_submodel(self.intercepts)) > 0)
        return Moments(means * centred, np.sqrt(np.where(varies, variances, 1)), varies)

    def to_user(self, coef: np.ndarray) -> np.ndarray:
        slopes = coef / self.moments.scale
        return (
            slopes
            - self.intercepts * self._spread(self.per_submodel(slopes * self.moments.centre)) / self.moments.scale
        )

    def from_user(self, params: np.ndarray) -> np.ndarray:
        return params * self.moments.scale + self.intercepts * self._spread(
            self.per_submodel(params * self.moments.centre)
        )


def standardise(dataset: Dataset, exempt: str | Sequence[str]) -> Standardised:
    schema, layout, blocks = dataset.schema, dataset.packed.layout, dataset.packed.rows.blocks
    shares = layout.unpack(blocks.weights) / dataset.total_weight
    parts, moments, intercepts, designs = [], [], [], []
    for index, design in enumerate(blocks.designs):
        values = dataset.design(index)
        means = np.einsum("r,rp->p", shares, values)
        deviations = np.sqrt(np.einsum("r,rp->p", shares, (values - means) ** 2))
        varies = deviations > 1e-11 * np.abs(means)
        constant = ~varies & (means != 0)
        intercept = constant & (np.cumsum(constant) == 1)
        one = Moments(
            means * (varies & intercept.any()), np.where(varies, deviations, np.where(intercept, means, 1)), varies
        )
        parts.append(np.where(varies, (values - one.centre) / one.scale, intercept))
        designs.append(design if isinstance(design, Constant) else Dense(layout.pack_matrix(parts[-1])))
        moments.append(one)
        intercepts.append(intercept)

    is_intercept = np.concatenate(intercepts)
    penalised = ~is_intercept
    for term in find_terms(exempt, name_terms(schema.terms, schema.owners)):
        penalised[list(term.columns)] = False
    packed = PackedRows.of(layout, blocks._replace(designs=tuple(designs)))
    joined = jax.tree.map(lambda *fields: np.concatenate(fields), *moments)
    return Standardised(dataset, packed, np.hstack(parts), joined, is_intercept.astype(float), penalised)
