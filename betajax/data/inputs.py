"""From a formula and a table, or from arrays, to a `Dataset`: which rows to use, and which family they get."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from betajax.core.families import Family, Support
from betajax.data import arrays
from betajax.data.aliasing import find_aliases
from betajax.data.bound_levels import BoundLevel, find_bound_levels
from betajax.data.dataset import Dataset, assemble, column_names
from betajax.data.effects import Effect, learn_effects
from betajax.data.encoding import Encoder, numbers_of
from betajax.data.expressions import expression
from betajax.data.formula import Part, parse_parts, split_formula
from betajax.data.options import Specification
from betajax.data.pairing import common_index, in_order_of
from betajax.data.response import Response, require_valid_weights
from betajax.data.roles import names_in, roles_in
from betajax.data.schema import RowCounts, Schema
from betajax.data.tables import Selection, Table
from betajax.errors import DataError
from betajax.messages.wording import counted, quoted

Item = TypeVar("Item")


def _count_rows(missing: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, RowCounts]:
    """Which rows to use. A row of weight zero is left out whatever it holds."""
    keep = ~missing
    unweighted = 0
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


def _describe(
    given: Specification, values: np.ndarray, name: str, positions: np.ndarray, counts: RowCounts
) -> tuple[Schema, np.ndarray]:
    """A schema with the family settled on the response, but no terms yet; and the response on the unit scale."""
    unit = given.bounds.to_unit(values)
    low = int(np.count_nonzero(unit == 0))
    high = int(np.count_nonzero(unit == 1))
    whole = given.for_data_on_a_bound().family if low or high else given.family
    response = Response(name, given.bounds, whole.support, (low, high), len(values) if given.squeeze else None)
    response.require_suitable(values, positions, whole.name, given.bounds_given)
    family = whole.for_bounds_reached(low > 0 and not given.squeeze, high > 0 and not given.squeeze)
    note = None
    if whole != given.family:
        note = f"chosen because the response is on a bound in {counted(low + high, 'row')}"
    elif absent := [submodel for submodel in whole.submodels if submodel not in family.submodels]:
        note = f"without {quoted(absent)}: a bound that no row reaches has probability zero"
    effects = tuple(map(Effect, given.row_effects))
    return Schema(family, response, {}, counts, effects=effects, family_note=note), response.to_unit(values)


def _for_family(
    family: Family, given: Specification, items: Sequence[Item], constant: Callable[[], Item]
) -> list[Item]:
    """From an item per submodel of the family that was asked for, one per submodel of the settled family."""
    by_name = dict(zip(given.family.submodels, items, strict=True))
    return [by_name[submodel] if submodel in by_name else constant() for submodel in family.submodels]


def open_for(formula: str, source: Any, given: Specification, others: Iterable[Any] = ()) -> Table:
    """The table for a formula. In a file, it is the one with the formula's columns and any `others` that are named."""
    if not isinstance(formula, str):
        raise DataError(f"The formula must be text such as 'y ~ x | z', not {type(formula).__name__}.")
    if isinstance(source, Table):
        return source
    texts = [formula, *(text for text in given.submodels.values() if isinstance(text, str))]
    wanted = {name for name in (given.weights, *others) if isinstance(name, str)}.union(*map(names_in, texts))
    return Table(source, given.file_options, wanted)


def parse_model(
    formula: str,
    table: Table,
    given: Specification,
    not_predictors: Collection[str | None],
    needs_response: bool = True,
) -> tuple[str, list[Part]]:
    """The response's expression, and a part for each of the family's submodels."""
    response, texts = split_formula(formula)
    family = given.family
    if needs_response and not response:
        raise DataError(f"The formula '{formula}' names no response before its '~'.")
    in_formula = family.formula_submodels
    if len(texts) > len(in_formula):
        raise DataError(
            f"The formula has {len(texts)} parts. Write 'y ~ {' terms | '.join(in_formula)} terms', and give "
            "any others as `submodels`."
        )
    taken = set(map(table.spelling, (*not_predictors, *(expression(response).columns if response else ()))))
    others = [given.submodels.get(submodel, "1") for submodel in family.other_submodels]
    if not all(isinstance(text, str) for text in others):
        raise DataError("With a formula, each of `submodels` is text, such as {'zero': 'x + z'}.")
    parts = [*(*texts, "1")[: len(in_formula)], *(text.strip().removeprefix("~") for text in others)]
    return response, parse_parts(parts, table, taken)


def read_weights(weights: Any, table: Table) -> tuple[np.ndarray | None, str | None]:
    """Checked weights and their name, from a column's name or one value per row."""
    if weights is None:
        return None, None
    if isinstance(weights, str):
        name = weights
        values = Selection.every_row(table).numbers(name)
    else:
        name = "weights"
        values = arrays.as_vector(table.paired(weights, name), name, table.rows)
    require_valid_weights(values, name)
    return values, name


def dataset_from_formula(formula: str, source: Any, given: Specification) -> Dataset:
    table = open_for(formula, source, given).snapshot()
    weights, weights_name = read_weights(given.weights, table)
    response, parts = parse_model(formula, table, given, [weights_name])
    table = table.with_roles(roles_in(formula, parts))
    columns = dict.fromkeys(expression(response).columns)
    columns |= dict.fromkeys(name for part in parts for names in (part.columns, *part.groups) for name in names)
    keep, counts = _count_rows(table.incomplete(columns), weights)
    if not counts.used:
        raise _no_rows(counts, [name for name in columns if table.incomplete([name]).all()])

    rows = Selection(table, np.flatnonzero(keep))
    name = expression(response).column or response
    values = numbers_of(response, rows, {})
    source = _FormulaData(formula, given, name, weights_name, rows, values, None if weights is None else weights[keep])
    return source.estimable(counts, [Encoder(part) for part in parts])


class _FormulaData(NamedTuple):
    """The complete rows of a formula's table."""

    formula: str
    given: Specification
    response_name: str
    weights_name: str | None
    rows: Selection
    values: np.ndarray  # of the response
    weights: np.ndarray | None

    def dataset(self, counts: RowCounts, encoders: Sequence[Encoder]) -> Dataset:
        """`encoders` has one for each submodel of the family that was asked for."""
        rows = self.rows
        schema, unit = _describe(self.given, self.values, self.response_name, rows.positions, counts)
        encoders = _for_family(schema.family, self.given, encoders, lambda: Encoder(Part(((),))))
        grouped = learn_effects([encoder.part for encoder in encoders], rows)
        matrices = [encoder.encode(rows, allow_index=True) for encoder in encoders]
        schema = replace(
            schema,
            columns=column_names(schema.family, matrices),
            formula=self.formula,
            weights=self.weights_name,
            encoders=tuple(encoders),
            owners=tuple(matrix.owners for matrix in matrices),
            effects=(*schema.effects, *(effect for effect, _ in grouped)),
        )
        dataset = assemble(schema, unit, self.weights, matrices, rows.positions)
        row_effects = dataset.codes[: len(self.given.row_effects)]
        return replace(dataset, table=rows.table, codes=(*row_effects, *(codes for _, codes in grouped)))

    def _without_aliases(self, counts: RowCounts, encoders: Sequence[Encoder]) -> Dataset:
        dataset = self.dataset(counts, encoders)
        submodels = zip(self.given.family.submodels, encoders, strict=True)
        defective = {name for name, part in zip(dataset.schema.columns, dataset.whitenings, strict=True) if part.defect}
        reduced = [
            encoder.leaving_out(find_aliases(encoder.encode(self.rows, allow_index=True)))
            if name in defective
            else encoder
            for name, encoder in submodels
        ]
        if not any(encoder.aliases for encoder in reduced):
            return dataset
        return replace(self.dataset(counts, reduced), full=dataset)

    def _bound_levels(self, mean: Encoder) -> tuple[tuple[BoundLevel, ...], np.ndarray]:
        """Rows can be set aside only if the rest, and so the response itself, can be fitted."""
        unit = self.given.bounds.to_unit(self.values)
        has_certain_bounds = self.given.family.support is not Support.REAL_LINE and not self.given.squeeze
        if has_certain_bounds and unit.min() >= 0 and unit.max() <= 1 and (unit.min() == 0 or unit.max() == 1):
            mean.encode(self.rows, allow_index=True)
            levels, sides = find_bound_levels(mean.part.terms, *mean.factor_levels(self.rows), unit)
            if ((unit > 0) & (unit < 1)).any():
                return levels, sides
        return (), np.empty(0)

    def estimable(self, counts: RowCounts, encoders: Sequence[Encoder]) -> Dataset:
        """The data set without the levels and columns that have no finite estimate."""
        levels, sides = self._bound_levels(encoders[0])
        if not levels:
            return self._without_aliases(counts, encoders)
        full: Dataset | DataError
        try:
            full = self.dataset(counts, encoders)
        except DataError as error:
            full = error

        kept = np.isnan(sides)
        positions = self.rows.positions
        rest = self._replace(
            rows=Selection(self.rows.table, positions[kept]),
            values=self.values[kept],
            weights=None if self.weights is None else self.weights[kept],
        )
        for encoder in encoders:
            encoder.encode(self.rows, allow_index=True)
        dataset = rest._without_aliases(
            counts._replace(used=int(kept.sum()), on_bound=int((~kept).sum())),
            [encoder.for_fewer_rows(self.rows, kept) for encoder in encoders],
        )
        on_bound = np.full(sum(counts), np.nan)
        on_bound[positions] = sides
        return replace(dataset, schema=replace(dataset.schema, bound_levels=levels), on_bound=on_bound, full=full)


def dataset_from_arrays(y: Any, designs: Sequence[Any], offsets: Mapping[str, Any], given: Specification) -> Dataset:
    given.file_options.require_none(given.file_options._fields, "arrays")
    offsets = arrays.checked_offsets(offsets)
    row_index = common_index([y, *designs, given.weights, *offsets.values(), *given.submodels.values()])
    name = str(getattr(y, "name", None) or "y")
    response = arrays.as_vector(in_order_of(row_index, y, "response"), "response")
    count = len(response)
    weights = None
    if given.weights is not None:
        weights = arrays.as_vector(in_order_of(row_index, given.weights, "weights"), "weights", count)
        require_valid_weights(weights, "weights")

    matrices = arrays.as_matrices(designs, given.submodels, offsets, given.family, count, row_index)
    matrices = list(map(arrays.with_gram, matrices))
    missing = np.isnan(response)
    suspect = [index for index, matrix in enumerate(matrices) if not arrays.all_finite(matrix)]
    for index in suspect:
        missing |= arrays.missing_rows(matrices[index])
    keep, counts = _count_rows(missing, weights)
    if not counts.used:
        raise _no_rows(counts)
    positions = np.flatnonzero(keep)
    if counts.used < count:
        response = response[keep]
        weights = None if weights is None else weights[keep]
        matrices = [arrays.select_rows(matrix, keep) for matrix in matrices]
    arrays.require_finite(response, name, positions)
    for index in suspect:
        arrays.require_no_infinity(matrices[index], positions)

    schema, unit = _describe(given, response, name, positions, counts)
    matrices = _for_family(schema.family, given, matrices, lambda: arrays.intercept_only(len(unit)))
    schema = replace(
        schema,
        columns=column_names(schema.family, matrices),
        weights=None if weights is None else "weights",
        constants=tuple(map(arrays.constant_value, matrices)),
        with_offsets=tuple(matrix.offset is not None for matrix in matrices),
    )
    dataset = assemble(schema, unit, weights, matrices, positions)
    return dataset if row_index is None else replace(dataset, index=row_index)
