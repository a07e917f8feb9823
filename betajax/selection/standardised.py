"""A data set with standardised rather than whitened columns, as L1 budgets need."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betajax.core.design import Constant, Dense, Design
from betajax.core.rows import Block
from betajax.data.dataset import Dataset
from betajax.data.names import find_terms, name_terms
from betajax.data.scales import column_moments


class Standardised(NamedTuple):
    """Vectors here have one entry per parameter, with all submodels side by side."""

    dataset: Dataset
    rows: Block  # all of them, with the standardised designs
    columns: np.ndarray  # (parameters, rows)
    members: np.ndarray  # (submodels, parameters): 1 where the parameter belongs to the submodel
    centres: np.ndarray  # of the user's columns. Without an intercept, a submodel is not centred
    scales: np.ndarray  # of the user's columns. An intercept's scale is its value
    is_intercept: np.ndarray
    is_penalised: np.ndarray

    @property
    def has_budget(self) -> np.ndarray:
        """Whether each submodel has any penalised term."""
        return self.per_submodel(self.is_penalised) > 0

    def per_submodel(self, values: np.ndarray) -> np.ndarray:
        """The sum over each submodel's parameters, on the last axis."""
        return values @ self.members.T

    def _shift_of_intercepts(self, params: np.ndarray) -> np.ndarray:
        return self.is_intercept * (self.per_submodel(params * self.centres) @ self.members)

    def to_user(self, coef: np.ndarray) -> np.ndarray:
        return (coef - self._shift_of_intercepts(coef / self.scales)) / self.scales

    def from_user(self, params: np.ndarray) -> np.ndarray:
        return params * self.scales + self._shift_of_intercepts(params)


def standardise(dataset: Dataset, exempt: str | Sequence[str]) -> Standardised:
    schema = dataset.schema
    blocks = dataset.packed.rows.blocks
    members = np.repeat(np.eye(len(schema.sizes)), schema.sizes, axis=1)
    size = sum(schema.sizes)
    columns = np.empty((size, len(dataset.response)))
    centres = np.zeros(size)
    scales = np.ones(size)
    is_intercept = np.zeros(size, bool)
    designs: list[Design] = []
    for submodel, terms in enumerate(schema.sizes):
        first = sum(schema.sizes[:submodel])
        part = slice(first, first + terms)
        values = dataset.design(submodel)
        moments = column_moments(values, dataset.weights)
        is_intercept[part] = moments.is_intercept
        centres[part] = np.where(moments.varies & moments.is_intercept.any(), moments.means, 0.0)
        scales[part] = np.select([moments.varies, moments.is_intercept], [moments.deviations, moments.means], 1.0)
        columns[part] = np.where(moments.varies, (values - centres[part]) / scales[part], moments.is_intercept).T
        designs.append(Constant() if isinstance(blocks.designs[submodel], Constant) else Dense(columns[part]))

    is_penalised = ~is_intercept
    for term in find_terms(exempt, name_terms(schema.terms, schema.owners)):
        is_penalised[list(term.columns)] = False
    offsets = tuple(None if offset is None else dataset.packed.layout.unpack(offset) for offset in blocks.offsets)
    rows = Block(dataset.response, dataset.weights, tuple(designs), offsets)
    return Standardised(dataset, rows, columns, members, centres, scales, is_intercept, is_penalised)
