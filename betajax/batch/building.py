"""From what users pass to `Batch` to its problems."""

import fnmatch
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from betajax.batch.matrices import LabelledMatrix, as_labelled
from betajax.batch.problems import Designs, Grouped, SharedRows
from betajax.batch.samples import Aligned, align, is_identifier
from betajax.core.families import Family
from betajax.data import arrays
from betajax.data.encoding import Matrix, numbers_of
from betajax.data.expressions import expression
from betajax.data.inputs import parse_model, read_weights
from betajax.data.labels import group_rows
from betajax.data.options import Specification
from betajax.data.response import Bounds, require_valid_weights
from betajax.data.tables import Selection, Table
from betajax.errors import DataError
from betajax.messages.wording import quoted


class Matching(NamedTuple):
    """How to read a matrix and pair its samples with the design's rows."""

    samples: str = "auto"
    id_column: str | None = None
    by_position: bool = False
    encoding: str | None = None
    decimal: str | None = None

    def aligned(self, source: Any, rows: int, table: Table | None, design: Any) -> Aligned:
        def labels_samples(first: str, others: Sequence[str]) -> bool:
            if first == self.id_column:
                return True
            # A matrix that was cut from the design's own table has no column of identifiers.
            return (
                table is not None
                and first in table
                and is_identifier(table, first)
                and not all(name in table for name in others)
            )

        matrix = as_labelled(source, labels_samples, self.encoding, self.decimal)
        index = design.index if isinstance(design, pd.DataFrame) else None
        square_in_memory = matrix.values.shape == (rows, rows) and not isinstance(source, str | os.PathLike)
        samples = "rows" if self.samples == "auto" and square_in_memory and matrix.row_labels is None else self.samples
        # A default index names no samples, unless the design's is that same index in another order.
        reordered = index is not None and isinstance(source, pd.DataFrame) and not index.equals(source.index)
        if reordered and matrix.row_labels is None and set(design.index) == set(source.index):
            matrix = matrix._replace(row_labels=source.index)
        aligned = align(matrix, rows, samples, table, index, self.id_column, self.by_position)
        if not aligned.count_models:
            raise DataError("The matrix holds no model to fit.")
        return aligned


def _response_columns(responses: Any, table: Table) -> list[str] | None:
    """The table's columns that `responses` names, by a list or a pattern such as 'cg*'; None if it is a matrix."""
    if isinstance(responses, str) and not os.path.exists(responses) and (responses in table or "*" in responses):
        responses = [responses]
    if not isinstance(responses, list | tuple | pd.Index) or not all(isinstance(name, str) for name in responses):
        return None
    matched = {
        name: [name] if name in table or "*" not in name else fnmatch.filter(table.names, name) for name in responses
    }
    if not matched or not all(matched.values()):
        raise DataError(f"No column matches {quoted(name for name, found in matched.items() if not found)}.")
    return list(dict.fromkeys(name for found in matched.values() for name in found))


def _usable(table: Table, columns: Sequence[str], weights: np.ndarray | None) -> tuple[np.ndarray, int]:
    """The rows to use, and how many are dropped for missing values."""
    missing = table.incomplete(columns) | (False if weights is None else np.isnan(weights))
    weighted = True if weights is None else weights != 0
    return ~missing & weighted, int(np.sum(missing & weighted))


def _kept(weights: np.ndarray | None, designs: Designs) -> np.ndarray:
    return np.ones(len(designs.positions)) if weights is None else weights[designs.positions]


def _common(
    given: Specification, formula: str | None, designs: Designs, dropped: int
) -> tuple[Family, Bounds, bool, str | None, Designs, int]:
    """The fields that every kind of `Problems` has."""
    if given.row_effects:
        raise DataError("A batch takes no random effects. Fit each model by itself.")
    if given.squeeze:
        raise DataError("A batch does not squeeze. Use a family with mass on the bounds, or transform the responses.")
    return given.family, given.bounds, given.bounds_given, formula, designs, dropped


def many_responses(responses: Any, formula: str, source: Any, given: Specification, matching: Matching) -> SharedRows:
    table = Table(source)
    weights, weights_name = read_weights(given.weights, table, source)
    if (columns := _response_columns(responses, table)) is None:
        aligned = matching.aligned(responses, table.rows, table, source)
    else:
        everything = Selection(table, np.arange(table.rows))
        values = np.array([everything.numbers(name) for name in columns]).T
        aligned = Aligned(LabelledMatrix(values, None, pd.Index(columns)), np.arange(table.rows))
    not_predictors = {weights_name, matching.id_column, *pd.Index(table.names).intersection(aligned.names)}
    response, parts = parse_model(formula, table, given, not_predictors, needs_response=False)
    if response:
        raise DataError(f"With many responses the formula has nothing before its '~'. Remove '{response}'.")
    keep, dropped = _usable(table, [name for part in parts for name in part.columns], weights)
    designs = Designs.from_formula(parts, table, keep, share_transforms=True)
    return SharedRows(*_common(given, formula, designs, dropped), aligned, _kept(weights, designs))


def many_weights(formula: str, source: Any, given: Specification, matching: Matching) -> SharedRows:
    table = Table(source)
    aligned = matching.aligned(given.weights, table.rows, table, source)
    response, parts = parse_model(formula, table, given, {matching.id_column})
    keep, dropped = _usable(
        table, [*expression(response).columns, *(name for part in parts for name in part.columns)], None
    )
    designs = Designs.from_formula(parts, table, keep, share_transforms=True)
    values = numbers_of(response, Selection(table, designs.positions), {})
    return SharedRows(*_common(given, formula, designs, dropped), values, aligned)


def from_arrays(Y: Any, pair: Sequence[Any], offsets: Mapping[str, Any], given: Specification) -> SharedRows:
    rows, weights = len(arrays.as_matrix(pair[0], "mean", None)[1]), given.weights
    matrices: list[Matrix] = arrays.as_matrices(pair, given.submodels, offsets, given.family.submodels, rows)
    arrays.require_same_index(
        [*pair, *given.submodels.values(), *offsets.values(), *[weights] * (np.ndim(weights) == 1)]
    )
    in_rows = Matching("rows")
    responses: Any = in_rows.aligned(Y, rows, None, pair[0])
    if np.ndim(weights) == 2:
        many = in_rows.aligned(weights, rows, None, pair[0])
        designs = Designs.from_matrices(matrices, np.ones(rows, bool))
        if responses.count_models == 1:
            responses = responses.read(0, 1, designs.positions)[0]
        elif responses.count_models != many.count_models:
            raise DataError(f"There are {responses.count_models:,} responses but {many.count_models:,} weight vectors.")
        return SharedRows(*_common(given, None, designs, rows - len(designs.positions)), responses, many)
    vector = np.ones(rows) if weights is None else arrays.as_vector(weights, "weights", rows)
    require_valid_weights(vector, "weights")
    designs = Designs.from_matrices(matrices, vector > 0)
    dropped = int(np.sum(vector != 0)) - len(designs.positions)
    return SharedRows(*_common(given, None, designs, dropped), responses, _kept(vector, designs))


def by_group(formula: str, source: Any, by: str | Sequence[str], given: Specification) -> Grouped:
    table, keys = Table(source), [by] if isinstance(by, str) else list(by)
    if not keys:
        raise DataError("Name at least one column to group by.")
    weights, weights_name = read_weights(given.weights, table, source)
    response, parts = parse_model(formula, table, given, {weights_name, *keys})
    columns = [*keys, *expression(response).columns, *(name for part in parts for name in part.columns)]
    keep, dropped = _usable(table, columns, weights)
    designs = Designs.from_formula(parts, table, keep, share_transforms=False)

    # A group is listed even if none of its rows is complete.
    labelled = Selection(table, np.flatnonzero(~table.incomplete(keys)))
    for key in keys:
        labelled.require_plausible_labels(key, numbers_too=False)
    groups = [group_rows(labelled[key]) for key in keys]
    cells, codes = np.unique(np.column_stack([group.codes for group in groups]), axis=0, return_inverse=True)
    levels = [pd.Index(group.levels, name=key)[cell] for key, group, cell in zip(keys, groups, cells.T, strict=True)]
    codes = codes.ravel()[keep[labelled.positions]]
    edges = np.concatenate([[0], np.cumsum(np.bincount(codes, minlength=len(cells)))])

    rows = Selection(table, designs.positions)
    column = expression(response).column
    values = numbers_of(response, rows, {}) if column is None else rows.numbers(column).copy()
    return Grouped(
        *_common(given, formula, designs, dropped),
        levels[0] if len(keys) == 1 else pd.MultiIndex.from_arrays(levels),
        *(np.argsort(codes, kind="stable"), edges, values, _kept(weights, designs)),
    )
