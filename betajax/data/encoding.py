"""Turns terms into design columns, for training rows and new rows alike."""

import collections
import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from betajax.data.coding import Product, contrasted_in_r, full_rank_products
from betajax.data.contrasts import Contrasts, Treatment
from betajax.data.expressions import column_as_numbers, expression
from betajax.data.formula import INTERCEPT, Part
from betajax.data.labels import Groups, match_levels
from betajax.data.tables import Selection
from betajax.data.values import Basis, Factor, Logical, State, as_factor, as_numbers, is_labels
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import quoted, rows_named, suggestion

_FEW_ROWS = 20  # up to this many rows may each have a level of their own


class Matrix(NamedTuple):
    """One submodel's design on some rows."""

    names: tuple[str, ...]
    values: np.ndarray  # (rows, columns)
    offset: np.ndarray | None
    groups: Mapping[str, Groups] = {}
    owners: tuple[str, ...] = ()  # the formula term that each column comes from
    gram: np.ndarray | None = None  # XᵀX, if it is already known


class _Numbers(NamedTuple):
    """The columns of a numeric expression. If they span the intercept, their contrasts are all but the first."""

    names: list[str]
    columns: np.ndarray  # (columns, rows)
    spans_intercept: bool = False

    def coded(self, by_contrasts: bool) -> "_Numbers":
        return _Numbers(self.names[1:], self.columns[1:]) if by_contrasts else self

    def width(self, by_contrasts: bool) -> int:
        return len(self.names) - by_contrasts


class _Categories(NamedTuple):
    """A factor's level in each row."""

    label: str
    groups: Groups
    contrasts: Contrasts | None
    spans_intercept: bool = True

    def coded(self, by_contrasts: bool) -> _Numbers:
        levels, codes = self.groups
        contrasts = self.contrasts or Treatment()
        if not by_contrasts:
            return self._indicators(np.arange(len(levels)), "")
        if len(levels) == 1:
            return _Numbers([], np.empty((0, len(codes))))
        try:
            if isinstance(contrasts, Treatment):
                return self._indicators(np.delete(np.arange(len(levels)), contrasts.baseline(levels)), "T.")
            names, values = contrasts.coding(levels)
        except (ValueError, TypeError, IndexError) as error:
            raise DataError(f"Cannot code '{self.label}' with its contrasts: {error}") from error
        return _Numbers([f"{self.label}[{name}]" for name in names], values[:, codes])

    def _indicators(self, places: np.ndarray, prefix: str) -> _Numbers:
        levels, codes = self.groups
        return _Numbers([f"{self.label}[{prefix}{levels[place]}]" for place in places], codes == places[:, None])

    def width(self, by_contrasts: bool) -> int:
        return len(self.groups.levels) - by_contrasts


class _Logical(NamedTuple):
    """A factor with the levels false and true. Its one contrast is 1 where it is true, and has the bare label."""

    label: str
    truth: np.ndarray
    spans_intercept: bool = True

    def coded(self, by_contrasts: bool) -> _Numbers:
        if by_contrasts:
            return _Numbers([self.label], self.truth[None])
        return _Numbers([f"{self.label}[False]", f"{self.label}[True]"], np.array([1 - self.truth, self.truth]))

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
    trained: bool = False
    checked: bool = False  # the rows are part of a table whose labels have passed their checks

    @functools.cached_property
    def _may_be_coded_in_full(self) -> set[str]:
        """Elsewhere a column of booleans gives the same design as its zeros and ones, which are quicker to read."""
        has_intercept = () in self.part.terms
        return {text for term in self.part.terms if len(term) > 1 or not has_intercept for text in term}

    def encode(self, rows: Selection) -> Matrix:
        factors = {text: self._factor(text, rows) for text in self.part.factors}
        if not self.trained:
            self._learn_products(factors)
        columns = np.ones((self._checked_width(factors, len(rows)), len(rows)))
        names: list[str] = []
        term_names: list[str] = []
        for product in self.products:
            term_name = ":".join(map(self.part.label, self.part.terms[product.term])) or INTERCEPT
            coded = [factors[text].coded(text in product.contrasted) for text in product.factors]
            # The first factor varies fastest.
            choices = (zip(factor.names, factor.columns, strict=True) for factor in reversed(coded))
            for choice in itertools.product(*choices):
                for _, column in choice:
                    columns[len(names)] *= column
                names.append(":".join(name for name, _ in reversed(choice)) or INTERCEPT)
                term_names.append(term_name)
        if not self.trained:
            _require_distinct(names)

        offsets = [numbers_of(text, rows, self.state.setdefault(text, {})) for text in self.part.offsets]
        groups = {factor.label: factor.groups for factor in factors.values() if isinstance(factor, _Categories)}
        self.trained = True
        return Matrix(tuple(names), columns.T, np.sum(offsets, axis=0) if offsets else None, groups, tuple(term_names))

    def _learn_products(self, factors: Mapping[str, _Encoded]) -> None:
        spanning = {text for text, factor in factors.items() if factor.spans_intercept}
        categorical = {*self.logicals, *(text for text, levels in self.levels.items() if len(levels) > 1)}
        self.products = full_rank_products(self.part.terms, spanning, contrasted_in_r(self.part.terms, categorical))

    def _checked_width(self, factors: Mapping[str, _Encoded], row_count: int) -> int:
        width = sum(
            math.prod(factors[text].width(text in product.contrasted) for text in product.factors)
            for product in self.products
        )
        remedy = "Use fewer terms, or factors with fewer levels."
        limits.require_within(limits.DESIGN_COLUMNS, width, "The design's number of columns", remedy)
        limits.require_within(limits.DESIGN_CELLS, width * row_count, "The design's rows × columns", remedy)
        return width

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
        return _Categories(label, Groups(levels, codes), factor.contrasts)


def _learn_levels(label: str, factor: Factor) -> list[Any]:
    levels, codes = factor.groups
    if len(levels) > limits.FACTOR_LEVELS or len(levels) == len(codes) > _FEW_ROWS:
        raise DataError(
            f"'{label}' has {len(levels):,} levels in {len(codes):,} rows, so it looks like an identifier. "
            f"A factor may have up to {limits.FACTOR_LEVELS:,} levels, and fewer than rows. Leave it out."
        )
    return levels


def _require_distinct(names: list[str]) -> None:
    repeated = [name for name, count in collections.Counter(names).items() if count > 1]
    if repeated:
        raise DataError(f"Two coefficients would be named {quoted(repeated)}. Rename the column that has that name.")
