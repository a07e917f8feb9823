"""Turns terms into design columns, for training rows and new rows alike."""

import collections
import copy
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from betajax.data.aliasing import Aliases, without_aliases
from betajax.data.coding import Product, contrasted_in_r, full_rank_products
from betajax.data.contrasts import Contrasts, Treatment
from betajax.data.expressions import column_as_numbers, expression
from betajax.data.formula import INTERCEPT, Part
from betajax.data.labels import Groups, match_levels
from betajax.data.tables import Selection
from betajax.data.terms import Columns, Matrix, TermBlock, join_blocks, product_of, require_dense_fits
from betajax.data.values import Basis, Factor, Logical, State, as_factor, as_numbers, is_labels
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import quoted, rows_named, suggestion

_FEW_ROWS = 20  # up to this many rows may each have a level of their own


class _Numbers(NamedTuple):
    """The columns of a numeric expression. If they span the intercept, their contrasts are all but the first."""

    names: list[str]
    columns: np.ndarray  # (columns, rows)
    spans_intercept: bool = False

    def coded(self, by_contrasts: bool) -> Columns:
        first = int(by_contrasts)
        return Columns(self.names[first:], self.columns[first:])

    def width(self, by_contrasts: bool) -> int:
        return len(self.names) - by_contrasts


class _Categories(NamedTuple):
    """A factor's level in each row."""

    label: str
    groups: Groups
    contrasts: Contrasts
    spans_intercept: bool = True

    def baseline(self) -> int | None:
        """The place of the level that the others are compared with, if there is one."""
        if not isinstance(self.contrasts, Treatment) or len(self.groups.levels) == 1:
            return None
        try:
            return self.contrasts.baseline(self.groups.levels)
        except (ValueError, IndexError) as error:
            raise DataError(f"Cannot code '{self.label}' with its contrasts: {error}") from error

    def is_indexed(self, by_contrasts: bool) -> bool:
        return not by_contrasts or isinstance(self.contrasts, Treatment)

    def coded(self, by_contrasts: bool) -> Columns:
        levels, codes = self.groups
        if not by_contrasts:
            return Columns([f"{self.label}[{level}]" for level in levels], np.ones((1, len(codes))), codes[None])
        if len(levels) == 1:
            return Columns([], np.empty((0, len(codes))))
        if (baseline := self.baseline()) is not None:
            names = [f"{self.label}[T.{level}]" for place, level in enumerate(levels) if place != baseline]
            # A row of the baseline has the value zero, so any place serves for it.
            return Columns(names, 1.0 * (codes != baseline)[None], np.maximum(codes - (codes >= baseline), 0)[None])
        try:
            names, values = self.contrasts.coding(levels)
        except (ValueError, TypeError, IndexError) as error:
            raise DataError(f"Cannot code '{self.label}' with its contrasts: {error}") from error
        return Columns([f"{self.label}[{name}]" for name in names], values[:, codes])

    def width(self, by_contrasts: bool) -> int:
        return len(self.groups.levels) - by_contrasts


class _Logical(NamedTuple):
    """A factor with the levels false and true. Its one contrast is 1 where it is true, and has the bare label."""

    label: str
    truth: np.ndarray
    spans_intercept: bool = True

    @property
    def groups(self) -> Groups:
        return Groups([False, True], self.truth.astype(int))

    def coded(self, by_contrasts: bool) -> Columns:
        if by_contrasts:
            return Columns([self.label], self.truth[None])
        return Columns([f"{self.label}[False]", f"{self.label}[True]"], np.array([1 - self.truth, self.truth]))

    def width(self, by_contrasts: bool) -> int:
        return 2 - by_contrasts


_Encoded = _Numbers | _Categories | _Logical


def numbers_of(text: str, rows: Selection, states: dict[str, State]) -> np.ndarray:
    """Compute an expression that must give one finite number per row."""
    parsed = expression(text)
    value = parsed.evaluate(rows, states) if parsed.column is None else rows.numbers(parsed.column)
    columns = _finite_columns(parsed.column or text, value, rows).columns
    if len(columns) != 1:
        raise DataError(f"'{text}' must give one number per row.")
    return columns[0]


def _finite_columns(label: str, value: Any, rows: Selection) -> _Numbers:
    try:
        numbers = as_numbers(value)
        if numbers.ndim == 2:
            basis = value if isinstance(value, Basis) else Basis.numbered(numbers, 0)
            found = _Numbers([f"{label}[{name}]" for name in basis.names], numbers.T, basis.spans_intercept)
        else:
            found = _Numbers([label], np.broadcast_to(numbers, (1, len(rows))))
    except (ValueError, TypeError) as error:
        raise DataError(f"'{label}' does not give a number for each row.") from error
    if found.columns.shape[1] != len(rows):
        raise DataError(f"'{label}' does not give a number for each row.")
    if not np.isfinite(found.columns).all():
        bad = rows.positions[~np.isfinite(found.columns).all(axis=0)]
        raise DataError(f"'{label}' is infinite or undefined in {rows_named(bad)}. Correct or remove those rows.")
    return found


@dataclass
class Encoder:
    """Builds one submodel's design. It learns its fields from the first rows that it sees, and then keeps them.

    `levels` and `state` are keyed by the expressions of `part`.
    """

    part: Part
    levels: dict[str, list[Any]] = field(default_factory=dict)
    state: dict[str, dict[str, State]] = field(default_factory=dict)
    logicals: list[str] = field(default_factory=list)  # the expressions that are true or false
    products: list[Product] = field(default_factory=list)
    baselines: dict[str, Any] = field(default_factory=dict)  # where these differ from what the formula says
    aliases: Aliases = field(default_factory=dict)
    trained: bool = False
    checked: bool = False  # the rows are part of a table whose labels have passed their checks

    @functools.cached_property
    def _may_be_coded_in_full(self) -> set[str]:
        """Elsewhere a column of booleans gives the same design as its zeros and ones, which are quicker to read."""
        has_intercept = () in self.part.terms
        return {text for term in self.part.terms if len(term) > 1 or not has_intercept for text in term}

    def encode(self, rows: Selection, allow_index: bool = False) -> Matrix:
        """With `allow_index`, a design with many levels is a sparse array."""
        factors = {text: self._factor(text, rows) for text in self.part.factors}
        if not self.trained:
            self._learn_products(factors)
        self._require_within_limits(factors, len(rows))
        blocks = [self._block(product, factors, len(rows)) for product in self.products]
        matrix = join_blocks(blocks, len(rows), allow_index)
        if not self.trained:
            _require_distinct(matrix.names)

        offsets = [numbers_of(text, rows, self.state.setdefault(text, {})) for text in self.part.offsets]
        groups = {factor.label: factor.groups for factor in factors.values() if isinstance(factor, _Categories)}
        self.trained = True
        matrix = matrix._replace(offset=np.sum(offsets, axis=0) if offsets else None, groups=groups)
        return without_aliases(matrix, self.aliases) if self.aliases else matrix

    def leaving_out(self, aliases: Aliases) -> "Encoder":
        return replace(self, aliases=aliases)

    def groups_of(self, text: str, rows: Selection) -> Groups:
        """The labels that a factor's expression gives to some rows, whether or not they are known."""
        if text in self.logicals:
            return _Logical(text, as_numbers(self._value(text, rows))).groups
        return as_factor(self._value(text, rows)).groups

    def factor_levels(self, rows: Selection) -> tuple[dict[str, Groups], dict[str, int]]:
        """By expression, each factor's levels in these rows, and the places of the baselines."""
        factors = {text: self._factor(text, rows) for text in (*self.levels, *self.logicals)}
        groups = {text: factor.groups for text, factor in factors.items() if not isinstance(factor, _Numbers)}
        places = {text: factor.baseline() for text, factor in factors.items() if isinstance(factor, _Categories)}
        return groups, {text: place for text, place in places.items() if place is not None}

    def for_fewer_rows(self, rows: Selection, kept: np.ndarray) -> "Encoder":
        """An encoder to train on the kept rows. It has the same transforms, and the same baselines or the next ones."""
        groups, places = self.factor_levels(rows)
        baselines = {}
        for text, place in places.items():
            levels, codes = groups[text]
            present = np.unique(codes[kept])
            baselines[text] = levels[present[np.searchsorted(present, place) % len(present)]]
        return Encoder(self.part, state=copy.deepcopy(self.state), baselines=baselines, checked=True)

    def _block(self, product: Product, factors: Mapping[str, _Encoded], row_count: int) -> TermBlock:
        term = ":".join(map(self.part.label, self.part.terms[product.term])) or INTERCEPT
        if not product.factors:
            return TermBlock(term, Columns([INTERCEPT], np.ones((1, row_count))))
        return TermBlock(
            term, product_of([factors[text].coded(text in product.contrasted) for text in product.factors])
        )

    def _learn_products(self, factors: Mapping[str, _Encoded]) -> None:
        spanning = {text for text, factor in factors.items() if factor.spans_intercept}
        categorical = {*self.logicals, *(text for text, levels in self.levels.items() if len(levels) > 1)}
        self.products = full_rank_products(self.part.terms, spanning, contrasted_in_r(self.part.terms, categorical))

    def _require_within_limits(self, factors: Mapping[str, _Encoded], row_count: int) -> None:
        columns = 0
        values_per_row = 0
        for product in self.products:
            coded = [(factors[text], text in product.contrasted) for text in product.factors]
            columns += math.prod(factor.width(contrasted) for factor, contrasted in coded)
            values_per_row += math.prod(
                1 if isinstance(factor, _Categories) and factor.is_indexed(contrasted) else factor.width(contrasted)
                for factor, contrasted in coded
            )
        remedy = "Use fewer terms, or factors with fewer levels."
        limits.require_within(limits.INDEXED_COLUMNS, columns, "The design's number of columns", remedy)
        require_dense_fits(row_count, values_per_row)

    def _factor(self, text: str, rows: Selection) -> _Encoded:
        label = self.part.label(text)
        value = self._value(text, rows)
        if not self.trained and isinstance(value, Logical) and value.values.ndim == 1:
            self.logicals.append(text)
        if text in self.logicals:
            return _Logical(label, _finite_columns(label, value, rows).columns[0])
        if text in self.levels or (not self.trained and is_labels(value)):
            return self._categories(text, value, rows)
        return _finite_columns(label, value, rows)

    def _value(self, text: str, rows: Selection) -> Any:
        """Compute an expression. A bare column keeps the role that it had in the training rows."""
        parsed = expression(text)
        states = self.state.setdefault(text, {})
        if parsed.column is None:
            return parsed.evaluate(rows, states)
        if text in self.levels:
            return rows.labels(parsed.column)
        if self.trained:
            return column_as_numbers(parsed.column, rows)
        value = parsed.evaluate(rows, states) if text in self._may_be_coded_in_full else rows[parsed.column]
        if not is_labels(value):
            return value
        if not self.checked:
            rows.require_plausible_labels(parsed.column)
        return rows.labels(parsed.column)

    def _categories(self, text: str, value: Any, rows: Selection) -> _Categories:
        label = self.part.label(text)
        try:
            factor = as_factor(value)
        except (TypeError, ValueError) as error:
            raise DataError(f"'{label}' does not give a label for each row.") from error
        found = factor.groups
        if len(found.codes) != len(rows):
            raise DataError(f"'{label}' does not give a label for each row.")
        if not self.trained:
            self.levels[text] = _learn_levels(label, factor)
        levels = self.levels[text]
        codes = match_levels(found, levels)
        if (codes < 0).any():
            unseen = [found.levels[code] for code in np.unique(found.codes[codes < 0])]
            raise DataError(
                f"'{label}' has the unknown level {quoted(unseen)} in {rows_named(rows.positions[codes < 0])}."
                f"{suggestion(unseen[0], levels)} The model knows {quoted(levels, 12)}."
            )
        contrasts = Treatment(self.baselines[text]) if text in self.baselines else factor.contrasts or Treatment()
        return _Categories(label, Groups(levels, codes), contrasts)


def _learn_levels(label: str, factor: Factor) -> list[Any]:
    levels, codes = factor.groups
    if len(levels) > limits.FACTOR_LEVELS or len(levels) == len(codes) > _FEW_ROWS:
        raise DataError(
            f"'{label}' has {len(levels):,} levels in {len(codes):,} rows, so it looks like an identifier. "
            f"A factor may have up to {limits.FACTOR_LEVELS:,} levels, and fewer than rows. Leave it out."
        )
    return levels


def _require_distinct(names: Sequence[str]) -> None:
    repeated = [name for name, count in collections.Counter(names).items() if count > 1]
    if repeated:
        raise DataError(f"Two coefficients would be named {quoted(repeated)}. Rename the column that has that name.")
