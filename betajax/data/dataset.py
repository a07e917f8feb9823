"""A model's data: complete rows, checked, whitened and packed for the likelihood. It is a copy of the user's."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from betajax.core.design import Constant, Dense
from betajax.core.families import Family
from betajax.core.likelihood import split
from betajax.core.rows import Block, Layout, PackedRows
from betajax.data import arrays
from betajax.data.effects import require_unlimited_predictors
from betajax.data.encoding import Matrix
from betajax.data.labels import Groups
from betajax.data.pairing import in_order_of
from betajax.data.schema import NewRows, Schema
from betajax.data.tables import Table
from betajax.data.whitening import Whitening, whiten
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import counted


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    packed: PackedRows
    whitenings: tuple[Whitening, ...]
    positions: np.ndarray  # of the rows used, among the user's
    groups: tuple[Mapping[str, Groups], ...]  # each submodel's factors
    total_weight: float
    table: Table | None = None  # a snapshot of the user's, for columns that are named later, such as folds
    codes: tuple[np.ndarray, ...] = ()  # per random effect, each row's level; -1 for a row effect
    index: pd.Index | None = None  # of the user's arrays, if they are pandas objects

    def paired(self, values: Any, what: str) -> Any:
        """Values for each of the user's rows, in their order. A pandas index is matched, or else refused."""
        return in_order_of(self.index, values, what) if self.table is None else self.table.paired(values, what)

    @cached_property
    def basis(self) -> np.ndarray:
        """Takes all whitened coefficients to the user's."""
        size = sum(self.schema.sizes)
        basis = np.zeros((size, size))
        start = 0
        for whitening in self.whitenings:
            stop = start + len(whitening.basis)
            basis[start:stop, start:stop] = whitening.basis
            start = stop
        return basis

    @property
    def log_jacobian(self) -> float:
        """What turns a log-likelihood on the unit scale into one in the user's units."""
        all_dense = self.schema.rows_with_density == self.schema.counts.used
        weight = self.total_weight if all_dense else self.weights @ self.schema.family.is_density_at(self.response)
        return -weight * math.log(self.schema.bounds.width)

    @property
    def weights(self) -> np.ndarray:
        return self.packed.layout.unpack(self.packed.rows.blocks.weights)

    @property
    def used(self) -> np.ndarray:
        """Which of the user's rows are used."""
        mask = np.zeros(sum(self.schema.counts), bool)
        mask[self.positions] = True
        return mask

    @property
    def response(self) -> np.ndarray:
        """On the unit scale."""
        return self.packed.layout.unpack(self.packed.rows.blocks.response)

    def design(self, submodel: int) -> np.ndarray:
        """A submodel's columns in the user's units, to rounding."""
        whitening = self.whitenings[submodel]
        whitened = self.packed.matrix(submodel)
        return whitened / whitening.basis.diagonal() if whitening.defect else whitened @ np.linalg.inv(whitening.basis)

    def matrices(self) -> list[Matrix]:
        unpack = self.packed.layout.unpack
        offsets = [None if offset is None else unpack(offset) for offset in self.packed.rows.blocks.offsets]
        return [
            Matrix(names, self.design(submodel), offsets[submodel], self.groups[submodel])
            for submodel, names in enumerate(self.schema.columns.values())
        ]

    def as_new_rows(self) -> NewRows:
        return NewRows(self.matrices(), self.used, self.codes)

    def without(self, parameters: Collection[int]) -> "Dataset":
        """With some columns left out, for a test. It cannot read new rows."""
        kept = split(~np.isin(np.arange(len(self.basis)), list(parameters)), self.schema.sizes)
        matrices = [
            Matrix(tuple(itertools.compress(matrix.names, keep)), matrix.values[:, keep], matrix.offset, matrix.groups)
            for matrix, keep in zip(self.matrices(), kept, strict=True)
        ]
        schema = replace(self.schema, columns=column_names(self.schema.family, matrices), owners=())
        return replace(assemble(schema, self.response, self.weights, matrices, self.positions), codes=self.codes)

    def at_limit(self) -> "Dataset | None":
        """The same rows under the family's limit, if it has one and they allow it."""
        family = self.schema.family.limit
        blocks = self.packed.rows.blocks
        if family is None or self.schema.rows_with_density < self.schema.counts.used:
            return None
        *kept, (last, _) = self.schema.columns.items()
        shorter: Any = {
            name: getattr(self.schema, name)[:-1] for name in ("encoders", "owners", "constants", "with_offsets")
        }
        note = f"the {last} is estimated at zero, where this is the beta family"
        return replace(
            self,
            schema=replace(self.schema, family=family, columns=dict(kept), family_note=note, **shorter),
            packed=self.packed.of(
                self.packed.layout, blocks._replace(designs=blocks.designs[:-1], offsets=blocks.offsets[:-1])
            ),
            whitenings=self.whitenings[:-1],
        )

    def predictors(self, whitened: np.ndarray) -> list[np.ndarray]:
        return self.packed.predictors(split(whitened, self.schema.sizes))

    def require_no_effects(self, what: str) -> None:
        if self.schema.effects:
            raise DataError(
                f"{what} needs independent rows with a closed-form likelihood, so it takes no random effects. Use "
                "fit() or sample() as they are, or take the effects out of the model."
            )

    def require_identified(self) -> None:
        """Refuse a design that cannot determine every coefficient without a penalty or a prior."""
        rows = self.schema.counts.used
        size = sum(self.schema.sizes)
        if rows < size:
            dropped = self.schema.counts.missing
            raise DataError(
                f"The model has {counted(size, 'parameter')} but only {counted(rows, 'row')}"
                f"{f' ({dropped:,} more have missing values)' if dropped else ''}. Use fewer terms or more rows."
            )
        limits.require_within(limits.PARAMETERS, size, "The number of parameters", "Use fewer terms.")
        for whitening in self.whitenings:
            if whitening.defect:
                raise DataError(whitening.defect)


def column_names(family: Family, matrices: Sequence[Matrix]) -> dict[str, tuple[str, ...]]:
    return {submodel: matrix.names for submodel, matrix in zip(family.submodels, matrices, strict=True)}


def assemble(
    schema: Schema, unit: np.ndarray, weights: np.ndarray | None, matrices: Sequence[Matrix], positions: np.ndarray
) -> Dataset:
    require_unlimited_predictors(schema.family, schema.effects)
    layout = Layout.for_rows(len(unit))
    whitenings = []
    designs: list[Constant | Dense] = []
    for submodel, matrix in zip(schema.columns, matrices, strict=True):
        if not matrix.names:
            raise DataError(f"The {submodel} submodel has no terms. Keep at least its intercept.")
        constant = arrays.constant_value(matrix)
        whitening = Whitening(np.array([[1 / constant]])) if constant else whiten(matrix, submodel)
        whitenings.append(whitening)
        if constant:
            designs.append(Constant())
        else:
            basis = whitening.basis.diagonal() if whitening.defect else whitening.basis
            designs.append(Dense(layout.pack_matrix(matrix.values, basis)))
    blocks = Block(
        layout.pack_vector(unit),
        layout.pack_vector(1.0 if weights is None else weights),
        tuple(designs),
        tuple(None if matrix.offset is None else layout.pack_vector(matrix.offset) for matrix in matrices),
    )
    total_weight = float(len(unit) if weights is None else weights.sum())
    groups = tuple(matrix.groups for matrix in matrices)
    return Dataset(
        schema,
        PackedRows.of(layout, blocks),
        tuple(whitenings),
        positions,
        groups,
        total_weight,
        codes=tuple(np.full(len(unit), -1) for _ in schema.effects),
    )
