"""From what users pass to `Batch` to its source."""

import fnmatch
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from betajax.batch.labelled import LabelledMatrix
from betajax.batch.matrices import as_labelled
from betajax.batch.samples import Aligned, Samples, align
from betajax.batch.sources import Designs, Grouped, SharedRows
from betajax.core.families import Family, Support
from betajax.data import arrays
from betajax.data.encoding import numbers_of
from betajax.data.expressions import expression
from betajax.data.folds import label_column, named_groups
from betajax.data.formula import Part
from betajax.data.inputs import open_for, parse_model, read_weights
from betajax.data.options import Specification
from betajax.data.pairing import common_index, in_order_of, index_of, is_default
from betajax.data.response import Bounds, require_valid_weights
from betajax.data.roles import names_in, roles_in
from betajax.data.tables import Selection, Table
from betajax.errors import DataError
from betajax.io.options import FileOptions
from betajax.messages.wording import quoted


class Matching(NamedTuple):
    """How to pair a matrix's samples with the design's rows."""

    orientation: str = "auto"
    id_column: str | None = None
    by_position: bool = False

    def samples_of(self, table: Table, formula: str, given: Specification, largest: float | None = None) -> Samples:
        texts = [formula, *(text for text in (*given.submodels.values(), given.weights) if isinstance(text, str))]
        used = {table.spelling(name) for text in texts for name in (text, *names_in(text))}
        return Samples(table.rows, table.index, table, self.id_column, used, largest)

    def aligned(self, source: Any, samples: Samples, options: FileOptions) -> Aligned:
        matrix = as_labelled(source, samples, options)
        rows_if_square = matrix.row_labels is None and not isinstance(source, str | os.PathLike)
        if (
            matrix.row_labels is None
            and self.orientation != "columns"
            and _shares_row_numbers(index_of(source), samples)
        ):
            matrix = matrix._replace(row_labels=source.index)
            samples = Samples(samples.count, samples.index)
        aligned = align(matrix, samples, self.orientation, self.by_position, rows_if_square)
        if not aligned.count_models:
            raise DataError("The matrix holds no model to fit.")
        return aligned


def _shares_row_numbers(index: pd.Index | None, samples: Samples) -> bool:
    """A default index names no samples, unless the design's holds its numbers in another order."""
    if index is None or samples.index is None or len(index) != samples.count or samples.id_column is not None:
        return False
    return not is_default(samples.index) and bool(samples.index.isin(index).any())


def _response_columns(responses: Any, table: Table) -> list[str] | None:
    """The table's columns that `responses` names, by a list or a pattern such as 'cg*'. None if it is a matrix."""
    if isinstance(responses, str) and not _is_file(responses) and (responses in table or "*" in responses):
        responses = [responses]
    if not isinstance(responses, list | tuple | pd.Index) or not all(isinstance(name, str) for name in responses):
        return None
    matched = {
        name: [name] if name in table or "*" not in name else fnmatch.filter(table.names, name) for name in responses
    }
    if not matched or not all(matched.values()):
        raise DataError(f"No column matches {quoted(name for name, found in matched.items() if not found)}.")
    return list(dict.fromkeys(name for found in matched.values() for name in found))


def _is_file(source: Any) -> bool:
    return isinstance(source, os.PathLike) or (isinstance(source, str) and os.path.exists(os.path.expanduser(source)))


def _design_and_matrix_options(matrix: Any, given: Specification) -> tuple[Specification, FileOptions]:
    """The options that point into a file go to the matrix if that is one, and otherwise to the design."""
    general = given.file_options.for_another_file()
    return (given._replace(file_options=general), given.file_options) if _is_file(matrix) else (given, general)


def _usable(table: Table, columns: Sequence[str], weights: np.ndarray | None) -> tuple[np.ndarray, int]:
    """The rows to use, and how many are dropped for missing values."""
    missing = table.incomplete(columns) | (False if weights is None else np.isnan(weights))
    weighted = True if weights is None else weights != 0
    return ~missing & weighted, int(np.sum(missing & weighted))


def _columns_in(response: str, parts: Sequence[Part]) -> list[str]:
    return [*(expression(response).columns if response else ()), *(name for part in parts for name in part.columns)]


def _kept(weights: np.ndarray | None, designs: Designs) -> np.ndarray:
    return np.ones(len(designs.positions)) if weights is None else weights[designs.positions]


def _common(
    given: Specification, formula: str | None, designs: Designs, dropped: int
) -> tuple[Family, Bounds, bool, str | None, Designs, int]:
    """The fields that every kind of `ModelSource` has."""
    if given.row_effects:
        raise DataError("A batch takes no random effects. Fit each model by itself.")
    if given.squeeze:
        raise DataError("A batch does not squeeze. Use a family with mass on the bounds, or transform the responses.")
    return given.family, given.bounds, given.bounds_given, formula, designs, dropped


def many_responses(responses: Any, formula: str, source: Any, given: Specification, matching: Matching) -> SharedRows:
    given, matrix_options = _design_and_matrix_options(responses, given)
    listed = responses if isinstance(responses, list | tuple) else [responses]
    table = open_for(formula, source, given, [matching.id_column, *listed])
    weights, weights_name = read_weights(given.weights, table)
    if (columns := _response_columns(responses, table)) is None:
        is_bounded = given.bounds_given or given.family.support is not Support.REAL_LINE
        samples = matching.samples_of(table, formula, given, given.bounds.high if is_bounded else np.inf)
        aligned = matching.aligned(responses, samples, matrix_options)
    else:
        values = np.array(list(map(Selection.every_row(table).numbers, columns))).T
        aligned = Aligned(LabelledMatrix(values, None, pd.Index(columns)), np.arange(table.rows))
    not_predictors = {weights_name, matching.id_column, aligned.id_column}
    not_predictors.update(pd.Index(table.names).intersection(aligned.names))
    response, parts = parse_model(formula, table, given, not_predictors, needs_response=False)
    if response:
        raise DataError(f"With many responses the formula has nothing before its '~'. Remove '{response}'.")
    table = table.with_roles(roles_in(formula, parts))
    keep, dropped = _usable(table, _columns_in(response, parts), weights)
    designs = Designs.from_formula(parts, table, keep, share_transforms=True)
    return SharedRows(*_common(given, formula, designs, dropped), aligned, _kept(weights, designs))


def many_weights(formula: str, source: Any, given: Specification, matching: Matching) -> SharedRows:
    given, matrix_options = _design_and_matrix_options(given.weights, given)
    table = open_for(formula, source, given)
    aligned = matching.aligned(given.weights, matching.samples_of(table, formula, given), matrix_options)
    response, parts = parse_model(formula, table, given, {matching.id_column, aligned.id_column})
    table = table.with_roles(roles_in(formula, parts))
    keep, dropped = _usable(table, _columns_in(response, parts), None)
    designs = Designs.from_formula(parts, table, keep, share_transforms=True)
    values = numbers_of(response, Selection(table, designs.positions), {})
    return SharedRows(*_common(given, formula, designs, dropped), values, aligned)


def from_arrays(Y: Any, pair: Sequence[Any], offsets: Mapping[str, Any], given: Specification) -> SharedRows:
    rows = len(arrays.as_matrix(pair[0], "mean", None)[1])
    offsets = arrays.checked_offsets(offsets)
    index = common_index([*pair, *given.submodels.values(), *offsets.values(), Y, given.weights])
    matrices = arrays.as_matrices(pair, given.submodels, offsets, given.family, rows, index)
    samples = Samples(rows, index if index is not None and len(index) == rows else None)
    responses: Any = Matching("rows").aligned(Y, samples, given.file_options)
    if np.ndim(given.weights) == 2:
        many = Matching("rows").aligned(given.weights, samples, given.file_options)
        designs = Designs.from_matrices(matrices, np.ones(rows, bool))
        if responses.count_models == 1:
            responses = responses.read(0, 1, designs.positions)[0]
        elif responses.count_models != many.count_models:
            raise DataError(f"There are {responses.count_models:,} responses but {many.count_models:,} weight vectors.")
        return SharedRows(*_common(given, None, designs, rows - len(designs.positions)), responses, many)
    weights = np.ones(rows)
    if given.weights is not None:
        weights = arrays.as_vector(in_order_of(index, given.weights, "weights"), "weights", rows)
    require_valid_weights(weights, "weights")
    designs = Designs.from_matrices(matrices, weights > 0)
    dropped = int(np.sum(weights != 0)) - len(designs.positions)
    return SharedRows(*_common(given, None, designs, dropped), responses, _kept(weights, designs))


def by_group(formula: str, source: Any, by: str | Sequence[str], given: Specification) -> Grouped:
    by = [by] if isinstance(by, str) else list(by)
    if not by:
        raise DataError("Name at least one column to group by.")
    table = open_for(formula, source, given, by)
    keys = [label_column(key, table) for key in by]
    weights, weights_name = read_weights(given.weights, table)
    response, parts = parse_model(formula, table, given, {weights_name, *keys})
    table = table.with_roles(roles_in(formula, parts, groups=keys))
    keep, dropped = _usable(table, [*keys, *_columns_in(response, parts)], weights)
    designs = Designs.from_formula(parts, table, keep, share_transforms=False)

    # A group is listed even if none of its rows is complete.
    labelled = Selection(table, np.flatnonzero(~table.incomplete(keys)))
    groups = [named_groups(key, labelled) for key in by]
    cells, codes = np.unique(np.column_stack([group.codes for group in groups]), axis=0, return_inverse=True)
    levels = [pd.Index(group.levels, name=key)[cell] for key, group, cell in zip(keys, groups, cells.T, strict=True)]
    codes = codes.ravel()[keep[labelled.positions]]
    edges = np.concatenate([[0], np.cumsum(np.bincount(codes, minlength=len(cells)))])

    rows = Selection(table, designs.positions)
    column = expression(response).column
    return Grouped(
        *_common(given, formula, designs, dropped),
        labels=levels[0] if len(keys) == 1 else pd.MultiIndex.from_arrays(levels),
        order=np.argsort(codes, kind="stable"),
        edges=edges,
        response=numbers_of(response, rows, {}) if column is None else rows.numbers(column),
        weights=_kept(weights, designs),
    )
