"""A model's data: complete rows, checked, whitened and packed for the likelihood. It is a copy of the user's."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from betajax.core.design import Constant, Dense, Design, Indexed
from betajax.core.families import Family
from betajax.core.likelihood import split
from betajax.core.packing import Layout, PackedRows
from betajax.core.rows import Block
from betajax.data import arrays
from betajax.data.effects import require_unlimited_predictors
from betajax.data.labels import Groups
from betajax.data.pairing import in_order_of
from betajax.data.schema import NewRows, Schema, in_place
from betajax.data.tables import Table
from betajax.data.terms import Matrix
from betajax.data.whitening import Whitening, whiten, whiten_indexed
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import counted
from betajax.runtime.backend import solve_triangular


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
    indexed: tuple[Matrix | None, ...] = ()  # per submodel, its design in the user's units if it is stored by index
    on_bound: np.ndarray | None = None  # per row of the user's, the side of a level that lies on a bound, or NaN
    # With all rows and columns, if some were set aside; or why the family cannot take them all.
    full: "Dataset | DataError | None" = None

    def paired(self, values: Any, what: str) -> Any:
        """Values for each of the user's rows, in their order. A pandas index is matched, or else refused."""
        return in_order_of(self.index, values, what) if self.table is None else self.table.paired(values, what)

    @cached_property
    def basis(self) -> Any:
        """It takes all whitened coefficients to the user's. With an indexed design, it is a sparse array."""
        if self.packed.is_indexed:
            from scipy import sparse

            return sparse.block_diag([sparse.csr_array(part.basis) for part in self.whitenings], format="csr")
        size = sum(self.schema.sizes)
        basis = np.zeros((size, size))
        start = 0
        for whitening in self.whitenings:
            stop = start + len(whitening.basis)
            basis[start:stop, start:stop] = whitening.basis
            start = stop
        return basis

    @property
    def log_volume(self) -> float:
        """ln |det basis|."""
        return sum(whitening.log_volume for whitening in self.whitenings)

    def whitened(self, params: np.ndarray) -> np.ndarray:
        """From the user's coefficients, as a vector or as the columns of a matrix."""
        if self.packed.is_indexed:
            from scipy.sparse.linalg import spsolve

            return spsolve(self.basis, params)
        return solve_triangular(self.basis.T, params, transposed=True)

    def dense(self) -> "Dataset":
        """The same data with dense designs, for the estimators that need them."""
        return self._dense if self.packed.is_indexed else self

    @cached_property
    def _dense(self) -> "Dataset":
        return self._with_designs(self.schema, [matrix.as_dense() for matrix in self.matrices()])

    def in_full(self) -> "Dataset":
        """With dense designs and nothing set aside, since a prior or a budget keeps every coefficient finite."""
        if isinstance(self.full, DataError):
            raise self.full
        return (self.full or self).dense()

    @property
    def log_jacobian(self) -> float:
        """What turns a log-likelihood on the unit scale into one in the user's units."""
        response = self.schema.response
        if self.schema.rows_with_density == self.schema.counts.used:
            return self.total_weight * float(response.log_jacobian(0.5))
        return float(self.weights @ response.log_jacobian(self.response))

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

    def observed(self) -> np.ndarray:
        """Each observation's response in the user's units, and its weight, which is NaN in a level on a bound."""
        unit = in_place(self.response, self.used)
        unit = unit if self.on_bound is None else np.fmax(unit, self.on_bound)
        return np.array([self.schema.bounds.from_unit(unit), in_place(self.weights, self.used)])[:, ~np.isnan(unit)]

    def design(self, submodel: int) -> np.ndarray:
        """A dense submodel's columns in the user's units, to rounding."""
        whitening = self.whitenings[submodel]
        whitened = self.packed.matrix(submodel)
        if whitening.defect:
            return whitened / whitening.basis.diagonal()
        return solve_triangular(whitening.basis.T, whitened.T).T

    def matrices(self) -> list[Matrix]:
        unpack = self.packed.layout.unpack
        offsets = [None if offset is None else unpack(offset) for offset in self.packed.rows.blocks.offsets]
        return [
            self.indexed[submodel] or Matrix(names, self.design(submodel), offsets[submodel], self.groups[submodel])
            for submodel, names in enumerate(self.schema.columns.values())
        ]

    def as_new_rows(self) -> NewRows:
        return NewRows(self.matrices(), self.used, self.codes, self.on_bound)

    def _with_designs(self, schema: Schema, matrices: Sequence[Matrix]) -> "Dataset":
        other = assemble(schema, self.response, self.weights, matrices, self.positions)
        return replace(self, schema=schema, packed=other.packed, whitenings=other.whitenings, indexed=other.indexed)

    def without(self, parameters: Collection[int]) -> "Dataset":
        """With some columns left out, for a test. It cannot read new rows."""
        kept = split(~np.isin(np.arange(sum(self.schema.sizes)), list(parameters)), self.schema.sizes)
        matrices = list(map(Matrix.with_columns, self.matrices(), kept))
        schema = replace(self.schema, columns=column_names(self.schema.family, matrices), owners=())
        return self._with_designs(schema, matrices)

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
        first = self.packed.rows.blocks.designs[0]
        levels = first.disjoint if isinstance(first, Indexed) else 0
        limits.require_within(limits.PARAMETERS, size - levels, "The number of parameters", "Use fewer terms.")
        for whitening in self.whitenings:
            if whitening.defect:
                raise DataError(whitening.defect)


def column_names(family: Family, matrices: Sequence[Matrix]) -> dict[str, tuple[str, ...]]:
    return {submodel: matrix.names for submodel, matrix in zip(family.submodels, matrices, strict=True)}


def _whitened_design(matrix: Matrix, submodel: str, layout: Layout) -> tuple[Whitening, Design]:
    if not matrix.names:
        raise DataError(f"The {submodel} submodel has no terms. Keep at least its intercept.")
    if matrix.index_blocks is not None:
        return whiten_indexed(matrix, submodel)
    if constant := arrays.constant_value(matrix):
        return Whitening.triangular(np.array([[1 / constant]])), Constant()
    whitening = whiten(matrix, submodel)
    basis = whitening.basis.diagonal() if whitening.defect else whitening.basis
    return whitening, Dense(layout.pack_matrix(matrix.values, basis))


def assemble(
    schema: Schema, unit: np.ndarray, weights: np.ndarray | None, matrices: Sequence[Matrix], positions: np.ndarray
) -> Dataset:
    require_unlimited_predictors(schema.family, schema.effects)
    layout = Layout.for_rows(len(unit))
    pairs = zip(matrices, schema.columns, strict=True)
    whitenings, designs = zip(*(_whitened_design(matrix, submodel, layout) for matrix, submodel in pairs), strict=True)
    blocks = Block(
        layout.pack_vector(unit),
        layout.pack_vector(1.0 if weights is None else weights),
        designs,
        tuple(None if matrix.offset is None else layout.pack_vector(matrix.offset) for matrix in matrices),
    )
    return Dataset(
        schema,
        PackedRows.of(layout, blocks),
        whitenings,
        positions,
        groups=tuple(matrix.groups for matrix in matrices),
        total_weight=float(len(unit) if weights is None else weights.sum()),
        codes=tuple(np.full(len(unit), -1) for _ in schema.effects),
        indexed=tuple(None if matrix.index_blocks is None else matrix for matrix in matrices),
    )
