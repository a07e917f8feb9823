"""Terms to design columns, for training rows and new rows alike, under formulaic's column names."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import ContrastsRegistry

from betajax.data.expressions import Labels, expression
from betajax.data.formula import Part, Term
from betajax.data.labels import Groups, group_rows, match_levels, plain_level
from betajax.data.tables import Selection
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import quoted, rows_named, suggestion

Piece = dict[str, bool]  # a product of factors, each marked as coded by contrasts (True) or in full


class Matrix(NamedTuple):
    """One submodel's design on some rows."""

    names: tuple[str, ...]
    values: np.ndarray  # (rows, terms)
    offset: np.ndarray | None
    groups: Mapping[str, Groups] = {}
    owners: tuple[str, ...] = ()  # the formula term that each column comes from
    gram: np.ndarray | None = None  # XᵀX, if it is already known


class _Numbers(NamedTuple):
    names: list[str]
    columns: np.ndarray  # (terms, rows)
    spans_intercept: bool = False

    def coded(self, reduced: bool) -> "_Numbers":
        return _Numbers(self.names[1:], self.columns[1:]) if reduced else self

    def width(self, reduced: bool) -> int:
        return len(self.names) - reduced


class _Categories(NamedTuple):
    label: str
    groups: Groups
    contrasts: Any
    spans_intercept: bool = True

    def coded(self, reduced: bool) -> _Numbers:
        levels, codes = self.groups
        if self.contrasts is None:
            names = [f"{self.label}[{'T.' * reduced}{level}]" for level in levels[reduced:]]
            return _Numbers(names, codes == np.arange(int(reduced), len(levels))[:, None])
        if len(levels) == 1:
            return self._replace(contrasts=None).coded(reduced)
        try:
            contrasts = self.contrasts() if callable(self.contrasts) else self.contrasts
            coding = contrasts.get_coding_matrix(levels, reduced_rank=reduced)
        except (ValueError, TypeError, AttributeError) as error:
            known = [f"contr.{name}" for name in vars(ContrastsRegistry) if name.isalpha() and name != "custom"]
            raise DataError(
                f"Cannot code '{self.label}' with its contrasts (one of {quoted(known)}): {error}"
            ) from error
        form = contrasts.get_factor_format(levels, reduced_rank=reduced)
        return _Numbers(
            [form.format(name=self.label, field=name) for name in coding], coding.to_numpy(float).T[:, codes]
        )

    def width(self, reduced: bool) -> int:
        return len(self.groups.levels) - reduced


def _full_rank_pieces(terms: tuple[Term, ...], spans_intercept: set[str]) -> Iterator[tuple[Term, Piece]]:
    """Split terms into products that together span them with no redundant column, as R and formulaic do."""
    covered: set[frozenset[str]] = set()
    for term in terms:
        optional = [factor for factor in term if factor in spans_intercept]
        pieces: list[Piece] = []
        for size in range(len(optional) + 1):
            for chosen in itertools.combinations(optional, size):
                piece = {factor: factor in chosen for factor in term if factor in chosen or factor not in optional}
                if frozenset(piece) not in covered:
                    covered.add(frozenset(piece))
                    pieces.append(_absorb(piece, pieces))
        yield from ((term, piece) for piece in pieces)


def _absorb(piece: Piece, earlier: list[Piece]) -> Piece:
    """A product, plus the same product times a factor's contrasts, equals the product times that factor in full."""
    for other in earlier:
        extra = piece.items() - other.items()
        if len(piece) == len(other) + 1 and len(extra) == 1:
            ((factor, reduced),) = extra
            if reduced:
                earlier.remove(other)
                return _absorb(piece | {factor: False}, earlier)
    return piece


def numbers_of(text: str, rows: Selection, state: dict[str, Any]) -> np.ndarray:
    """An expression that must give one finite number per row."""
    parsed = expression(text)
    value = rows.numbers(parsed.column) if parsed.column is not None else parsed.evaluate(rows, state)
    columns = _as_numbers(parsed.column or text, value, rows).columns
    if len(columns) != 1:
        raise DataError(f"'{text}' must give one number per row.")
    return columns[0]


def _as_numbers(label: str, value: Any, rows: Selection) -> _Numbers:
    metadata = getattr(value, "__formulaic_metadata__", None)
    value = getattr(value, "__wrapped__", value)
    keys = list(value) if isinstance(value, dict) else getattr(metadata, "column_names", None)
    try:
        columns = np.array(list(value.values()), float) if isinstance(value, dict) else np.asarray(value, float).T
        if columns.ndim > 1:
            names = [f"{label}[{key}]" for key in keys or range(len(columns))]
        else:
            names, columns = [label], np.broadcast_to(columns, (1, len(rows)))
    except (ValueError, TypeError) as error:
        raise DataError(f"'{label}' does not give a number for each row.") from error
    if columns.shape != (len(names), len(rows)):
        raise DataError(f"'{label}' does not give a number for each row.")
    if not np.isfinite(columns).all():
        bad = rows.positions[~np.isfinite(columns).all(axis=0)]
        raise DataError(f"'{label}' is infinite or undefined in {rows_named(bad)}. Correct or remove those rows.")
    return _Numbers(names, columns, bool(getattr(metadata, "spans_intercept", False)))


@dataclass
class Encoder:
    """Builds one submodel's design. It learns levels and transforms from the first rows it sees, then keeps them."""

    part: Part
    levels: dict[str, list[Any]] = field(default_factory=dict)
    state: dict[str, dict[str, Any]] = field(default_factory=dict)
    trained: bool = False
    checked: bool = False  # the rows are part of a table whose labels have passed their checks

    def encode(self, rows: Selection) -> Matrix:
        factors = {text: self._factor(text, rows) for text in self.part.factors}
        spanning = {text for text, factor in factors.items() if factor.spans_intercept}
        pieces = list(_full_rank_pieces(self.part.terms, spanning))
        width = sum(math.prod(factors[text].width(reduced) for text, reduced in piece.items()) for _, piece in pieces)
        remedy = "Use fewer terms, or factors with fewer levels."
        limits.require_within(limits.DESIGN_COLUMNS, width, "The design's number of columns", remedy)
        limits.require_within(limits.DESIGN_CELLS, width * len(rows), "The design's rows × columns", remedy)

        names: list[str] = []
        owners: list[str] = []
        columns = np.ones((width, len(rows)))
        for term, piece in pieces:
            owner = ":".join(expression(text).column or text for text in term) or "Intercept"
            coded = [factors[text].coded(reduced) for text, reduced in piece.items()]
            # The first factor varies fastest.
            for choice in itertools.product(*(zip(one.names, one.columns, strict=True) for one in reversed(coded))):
                for _, column in choice:
                    columns[len(names)] *= column
                names.append(":".join(name for name, _ in reversed(choice)) or "Intercept")
                owners.append(owner)

        offsets = [numbers_of(text, rows, self.state.setdefault(text, {})) for text in self.part.offsets]
        groups = {factor.label: factor.groups for factor in factors.values() if isinstance(factor, _Categories)}
        self.trained = True
        return Matrix(tuple(names), columns.T, np.sum(offsets, axis=0) if offsets else None, groups, tuple(owners))

    def _factor(self, text: str, rows: Selection) -> _Numbers | _Categories:
        parsed = expression(text)
        label = parsed.column or text
        if self.trained and text not in self.levels and parsed.column is not None:
            return _as_numbers(label, rows.numbers(parsed.column), rows)
        value = parsed.evaluate(rows, self.state.setdefault(text, {}))
        if not (isinstance(value, Labels | pd.Categorical) or text in self.levels):
            return _as_numbers(label, value, rows)

        labels = value if isinstance(value, Labels) else Labels(value)
        if np.shape(labels.values) != (len(rows),):
            raise DataError(f"'{label}' does not give a label for each row.")
        found = group_rows(labels.values)
        if not self.trained:
            if parsed.column is not None and not self.checked:
                rows.require_plausible_labels(parsed.column)
            self.levels[text] = self._learn_levels(label, found, labels.levels)
        levels = self.levels.get(text, [])
        codes = match_levels(found, levels)
        if (codes < 0).any():
            unseen = [found.levels[code] for code in np.unique(found.codes[codes < 0])]
            raise DataError(
                f"'{label}' has the unknown level {quoted(unseen)} in {rows_named(rows.positions[codes < 0])}."
                f"{suggestion(unseen[0], levels)} The model knows {quoted(levels, 12)}."
            )
        return _Categories(label, Groups(levels, codes), labels.contrasts)

    @staticmethod
    def _learn_levels(label: str, found: Groups, given: list[Any] | None) -> list[Any]:
        count = len(found.levels)
        if count > limits.FACTOR_LEVELS or count == len(found.codes) > 20:
            raise DataError(
                f"'{label}' has {count:,} levels in {len(found.codes):,} rows, so it looks like an identifier. "
                f"A factor may have up to {limits.FACTOR_LEVELS:,} levels, and fewer than rows. Leave it out."
            )
        if given is not None and not isinstance(given, list):
            raise DataError(f"The levels of '{label}' must be a list.")
        return found.levels if given is None else [plain_level(level) for level in given]
