"""A model's data: complete rows, checked, whitened and packed for the likelihood. It is a copy of the user's."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from betajax import limits
from betajax.core.design import Constant, Dense
from betajax.core.families import Family
from betajax.core.likelihood import split
from betajax.core.rows import Block, Layout, PackedRows
from betajax.data import arrays
from betajax.data.encoding import Encoder, Groups, Matrix, numbers_of
from betajax.data.expressions import expression
from betajax.data.formula import Part, parse_parts, split_formula
from betajax.data.response import Bounds, require_valid_weights, unit_response
from betajax.data.schema import NewRows, RowCounts, Schema
from betajax.data.tables import Selection, Table
from betajax.data.whitening import Whitening, whiten
from betajax.errors import DataError
from betajax.wording import counted, quoted


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    packed: PackedRows
    whitenings: tuple[Whitening, ...]
    positions: np.ndarray  # of the rows used, among the user's
    groups: tuple[Mapping[str, Groups], ...]  # each submodel's factors
    owners: tuple[tuple[str, ...], ...]  # the formula term behind each of a submodel's columns
    total_weight: float
    table: Table | None = None  # the user's own, for columns that are named later, such as folds

    @cached_property
    def basis(self) -> np.ndarray:
        """Takes all whitened coefficients to the user's."""
        size = sum(self.schema.sizes)
        basis, start = np.zeros((size, size)), 0
        for whitening in self.whitenings:
            stop = start + len(whitening.basis)
            basis[start:stop, start:stop] = whitening.basis
            start = stop
        return basis

    @property
    def log_jacobian(self) -> float:
        """What turns a log-likelihood on the unit scale into one in the user's units."""
        return -self.total_weight * math.log(self.schema.bounds.width)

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
        whitening, whitened = self.whitenings[submodel], self.packed.matrix(submodel)
        return whitened / whitening.basis.diagonal() if whitening.defect else whitened @ np.linalg.inv(whitening.basis)

    def as_new_rows(self) -> NewRows:
        offsets = [None if one is None else self.packed.layout.unpack(one) for one in self.packed.rows.blocks.offsets]
        return NewRows(
            [Matrix(names, self.design(k), offsets[k]) for k, names in enumerate(self.schema.terms.values())], self.used
        )

    def predictors(self, whitened: np.ndarray) -> list[np.ndarray]:
        return self.packed.predictors(split(whitened, self.schema.sizes))

    def require_identified(self) -> None:
        """Refuse a design that cannot determine every coefficient without a penalty or a prior."""
        rows, size = self.schema.counts.used, sum(self.schema.sizes)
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


def _count_rows(missing: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, RowCounts]:
    """Which rows to use. A row of weight zero is left out whatever it holds."""
    keep, unweighted = ~missing, 0
    if weights is not None:
        keep &= weights > 0
        unweighted = int(np.count_nonzero(weights == 0))
    used = int(np.count_nonzero(keep))
    return keep, RowCounts(used, len(keep) - used - unweighted, unweighted)


def _no_rows(counts: RowCounts, empty_columns: Sequence[str] = ()) -> DataError:
    if not counts.missing + counts.zero_weight:
        return DataError("The data has no rows.")
    cause = f" There is no value at all in {quoted(empty_columns)}." if empty_columns else ""
    return DataError(
        f"No rows are left: {counts.missing:,} have missing values and {counts.zero_weight:,} have weight zero.{cause}"
    )


def _assemble(
    schema: Schema,
    response: np.ndarray,
    weights: np.ndarray | None,
    matrices: Sequence[Matrix],
    positions: np.ndarray,
    bounds_given: bool,
) -> Dataset:
    unit = unit_response(response, schema.response, positions, schema.family, schema.bounds, bounds_given)
    layout = Layout.for_rows(len(unit))
    whitenings, designs = [], []
    for submodel, matrix in zip(schema.terms, matrices, strict=True):
        if not matrix.names:
            raise DataError(f"The {submodel} submodel has no terms. Keep at least its intercept.")
        constant = arrays.constant_value(matrix)
        whitening = Whitening(np.array([[1 / constant]])) if constant else whiten(matrix, submodel)
        whitenings.append(whitening)
        designs.append(
            Constant()
            if constant
            else Dense(
                layout.pack_matrix(matrix.values, whitening.basis.diagonal() if whitening.defect else whitening.basis)
            )
        )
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
        tuple(matrix.owners for matrix in matrices),
        total_weight,
    )


def parse_model(
    formula: str, table: Table, family: Family, not_predictors: Collection[str | None], needs_response: bool = True
) -> tuple[str, list[Part]]:
    """The response's expression, and a part for each of the family's submodels."""
    if not isinstance(formula, str):
        raise DataError(f"The formula must be text such as 'y ~ x | z', not {type(formula).__name__}.")
    response, texts = split_formula(formula)
    if needs_response and not response:
        raise DataError(f"The formula '{formula}' names no response before its '~'.")
    if len(texts) > 2:
        raise DataError(
            f"The formula has {len(texts)} parts. Write 'y ~ {' terms | '.join(family.submodels[:2])} terms'."
        )
    taken = {*not_predictors, *(expression(response).columns if response else ())}
    spare = [name for name in table.names if name not in taken]
    return response, parse_parts([*texts, *["1"] * (len(family.submodels) - len(texts))], spare)


def read_weights(weights: Any, table: Table, source: Any) -> tuple[np.ndarray | None, str | None]:
    """Checked weights and their name, from a column's name or one value per row."""
    if weights is None:
        return None, None
    if isinstance(weights, str):
        values, name = Selection(table, np.arange(table.rows)).numbers(weights), weights
    else:
        arrays.require_same_index([source, weights])
        values, name = arrays.as_vector(weights, "weights", table.rows), "weights"
    require_valid_weights(values, name)
    return values, name


def dataset_from_formula(formula: str, source: Any, family: Family, bounds: Any, weights: Any) -> Dataset:
    table = Table(source)
    weights, weights_name = read_weights(weights, table, source)
    response, parts = parse_model(formula, table, family, [weights_name])
    columns = dict.fromkeys([*expression(response).columns, *(name for part in parts for name in part.columns)])
    keep, counts = _count_rows(table.incomplete(columns), weights)
    if not counts.used:
        raise _no_rows(counts, [name for name in columns if table.incomplete([name]).all()])

    rows = Selection(table, np.flatnonzero(keep))
    values = numbers_of(response, rows, {})
    encoders = tuple(map(Encoder, parts))
    matrices = [encoder.encode(rows) for encoder in encoders]
    terms = {submodel: matrix.names for submodel, matrix in zip(family.submodels, matrices, strict=True)}
    name = expression(response).column or response
    schema = Schema(family, Bounds.parse(bounds), name, terms, counts, formula, weights_name, encoders)
    kept_weights = None if weights is None else weights[keep]
    return replace(_assemble(schema, values, kept_weights, matrices, rows.positions, bounds is not None), table=table)


def dataset_from_arrays(
    y: Any, designs: Sequence[Any], family: Family, bounds: Any, weights: Any, offsets: Mapping[str, Any]
) -> Dataset:
    name = str(getattr(y, "name", None) or "y")
    response = arrays.as_vector(y, "response")
    count, given_weights = len(response), weights
    if weights is not None:
        weights = arrays.as_vector(weights, "weights", count)
        require_valid_weights(weights, "weights")

    matrices = list(map(arrays.with_gram, arrays.as_matrices(designs, offsets, family.submodels, count)))
    arrays.require_same_index([y, *designs, given_weights, *offsets.values()])
    missing = np.isnan(response)
    suspect = [index for index, matrix in enumerate(matrices) if not arrays.all_finite(matrix)]
    for index in suspect:
        missing |= arrays.missing_rows(matrices[index])
    keep, counts = _count_rows(missing, weights)
    if not counts.used:
        raise _no_rows(counts)
    positions = np.flatnonzero(keep)
    if counts.used < count:
        response, weights = response[keep], None if weights is None else weights[keep]
        matrices = [arrays.select_rows(matrix, keep) for matrix in matrices]
    arrays.require_finite(response, name, positions)
    for index in suspect:
        arrays.require_no_infinity(matrices[index], positions)

    schema = Schema(
        family,
        Bounds.parse(bounds),
        name,
        {submodel: matrix.names for submodel, matrix in zip(family.submodels, matrices, strict=True)},
        counts,
        weights=None if weights is None else "weights",
        constants=tuple(map(arrays.constant_value, matrices)),
        with_offsets=tuple(matrix.offset is not None for matrix in matrices),
    )
    return _assemble(schema, response, weights, matrices, positions, bounds is not None)
