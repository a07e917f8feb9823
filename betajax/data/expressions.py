"""The expressions inside a formula, such as log(x) or bs(x, df=4).

They are interpreted from an allow-list, never passed to `eval`, so a formula from a file is not code.
"""

import functools
import keyword
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from betajax.data.contrasts import CONTRASTS, place_of
from betajax.data.factors import FACTOR_FUNCTIONS
from betajax.data.functions import (
    BINARY_OPERATORS,
    CONVERSIONS,
    EQUALITIES,
    FUNCTIONS,
    NUMERIC_FUNCTIONS,
    ORDERINGS,
    UNARY_OPERATORS,
    require_short_list,
)
from betajax.data.labels import group_rows, match_levels
from betajax.data.syntax import CONSTANTS, Kind, Node, parse, written
from betajax.data.tables import Selection
from betajax.data.values import TRUTH_BY_LABEL, Basis, Factor, Logical, State, as_list, is_labels
from betajax.errors import DataError
from betajax.messages.wording import suggestion

TOO_DEEP = "The formula nests too deeply. Compute part of it as a column first."


def is_column(node: Node) -> bool:
    return node.kind is Kind.NAME and node.value not in CONSTANTS and not _is_contrasts(node)


def _is_contrasts(node: Node) -> bool:
    return node.value.startswith("contr.") and node.value in CONTRASTS


class Expression:
    """An expression that has passed the allow-list. `column` is the column's name if it is a bare column."""

    def __init__(self, text: str) -> None:
        self.text = text
        try:
            self.tree = parse(text)
        except RecursionError as error:
            raise DataError(TOO_DEEP) from error
        nodes = list(self.tree.walk())
        self.functions = {node.name for node in nodes if node.kind is Kind.CALL}
        for name in sorted(self.functions - FUNCTIONS.keys()):
            raise DataError(
                f"'{name}' in '{text}' is not a function that formulas allow.{suggestion(name, FUNCTIONS)} "
                "Compute that column before fitting, or see docs/formulas.md for the list."
            )
        self.columns = tuple(dict.fromkeys(node.name for node in nodes if is_column(node)))
        self.column = self.tree.name if is_column(self.tree) else None

    def evaluate(self, rows: Selection, states: dict[str, State]) -> Any:
        """Compute the value on `rows`. A call that learns keeps its state in `states`, under its own text."""
        try:
            with np.errstate(all="ignore"):
                return _Evaluation(rows, states).value(self.tree)
        except DataError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError) as error:
            raise DataError(f"Cannot compute '{self.text}': {error}") from error


class _Evaluation:
    """Computes the nodes of a tree on some rows. What a column is given to decides how it is read."""

    def __init__(self, rows: Selection, states: dict[str, State]) -> None:
        self._rows = rows
        self._states = states
        self._listed = 0

    def value(self, node: Node) -> Any:
        match node.kind:
            case Kind.LITERAL:
                return node.value
            case Kind.NAME if node.value in CONSTANTS:
                return CONSTANTS[node.value]
            case Kind.NAME:
                return CONTRASTS[node.value]() if _is_contrasts(node) else self._column(node.name)
            case Kind.LIST:
                return [self.value(child) for child in node.children]
            case Kind.BRACES:
                return self.value(node.children[0])
            case Kind.UNARY:
                return self._settled(UNARY_OPERATORS[node.value](self._numbers(node.children[0])))
            case Kind.BINARY:
                return self._settled(BINARY_OPERATORS[node.value](*self._operands(node)))
        return self._settled(self._call(node))

    def _settled(self, value: Any) -> Any:
        """Make a single number Python's own, so that it can be a label or an option, and hold lists to the limit."""
        if isinstance(value, list):
            self._listed += len(value)
            require_short_list(self._listed)
        return value.item() if isinstance(value, np.ndarray | np.generic) and value.ndim == 0 else value

    def _column(self, name: str) -> Any:
        """Read a column as what it holds: numbers, labels, or true and false."""
        column = self._rows[name]
        if isinstance(column, np.ndarray) and column.dtype == float and ((column == 0) | (column == 1)).all():
            truth = _as_logical(self._rows.labels(name))
            return column if truth is None else truth
        return column

    def _numbers(self, node: Node) -> Any:
        if not is_column(node):
            value = self.value(node)
            return value.values if isinstance(value, Logical | Basis) else value
        return column_as_numbers(node.name, self._rows)

    def _labels(self, node: Node) -> Any:
        """A column of booleans has the labels 0 and 1, as a comparison has."""
        if not is_column(node):
            return self.value(node)
        labels = self._rows.labels(node.name)
        truth = _as_logical(labels) if len(labels.categories) <= len(TRUTH_BY_LABEL) else None
        return labels if truth is None or is_labels(self._rows.table.values(node.name)) else truth

    def _convertible(self, node: Node) -> Any:
        value = self.value(node)
        if isinstance(value, pd.Categorical) and is_column(node):
            return _as_logical(value) or Factor(group_rows(value), is_text=node.name in self._rows.table.plain_text)
        return value

    def _operands(self, node: Node) -> list[Any]:
        if node.value in ORDERINGS and any(map(_is_text, node.children)):
            return self._ranks(node)
        if node.value not in EQUALITIES:
            return [self._numbers(child) for child in node.children]
        if node.value in ("%in%", "in") and is_column(node.children[1]):
            raise TypeError("a row's value would depend on the other rows. List the choices, as in c(1, 2).")
        if any(map(_is_text, node.children)):
            return [self._labels(child) for child in node.children]
        values = [self._rows[child.name] if is_column(child) else self.value(child) for child in node.children]
        if any(isinstance(value, bool) for value in values):
            return [self._numbers(child) for child in node.children]
        return values

    def _ranks(self, node: Node) -> list[Any]:
        """Replace an ordered column and one of its labels, as in grade >= 'b', by their places in its order."""
        sides = [self._labels(child) for child in node.children]
        state = self._states.get(written(node))
        if state is None:
            ordered = [side for side in sides if isinstance(side, pd.Categorical) and side.ordered]
            if not ordered:
                raise TypeError("only an ordered categorical column can be ranked against a label. Use %in%.")
            state = self._states[written(node)] = {"levels": as_list(ordered[0].categories)}
        levels = state["levels"]
        ranks = [
            place_of(side, levels) if isinstance(side, str) else match_levels(group_rows(side), levels)
            for side in sides
        ]
        return [np.where(rank < 0, np.nan, rank) for rank in ranks]

    def _call(self, node: Node) -> Any:
        name = node.name
        read = self.value
        if name in NUMERIC_FUNCTIONS:
            read = self._numbers
        elif name in FACTOR_FUNCTIONS:
            read = self._labels
        elif name in CONVERSIONS:
            read = self._convertible
        arguments = [read(child) for child in node.children if child.kind is not Kind.KEYWORD]
        parameters = _parameters(name)
        named = {
            _parameter_for(child.value, parameters): read(child.children[0])
            for child in node.children
            if child.kind is Kind.KEYWORD
        }
        if "state" not in parameters:
            return FUNCTIONS[name](*arguments, **named)
        key = written(node)
        state = self._states.get(key, {})
        value = FUNCTIONS[name](*arguments, **named, state=state)
        if state:
            self._states[key] = state
        return value


def column_as_numbers(name: str, rows: Selection) -> np.ndarray:
    """Read a column that must hold numbers. True and false count as 1 and 0."""
    column = rows[name]
    truth = _as_logical(column) if is_labels(column) else None
    return rows.numbers(name) if truth is None else truth.values


def _is_text(node: Node) -> bool:
    """Tell whether a node is quoted text, or a list with some."""
    if node.kind is Kind.LIST or node.is_call("c"):
        return any(map(_is_text, node.children))
    return node.kind is Kind.LITERAL and isinstance(node.value, str)


def _as_logical(labels: Any) -> Logical | None:
    """Convert labels that all say true or false."""
    levels, codes = group_rows(labels)
    words = [str(level).casefold() for level in levels]
    if not all(word in TRUTH_BY_LABEL for word in words):
        return None
    return Logical(np.array([TRUTH_BY_LABEL[word] for word in words])[codes])


def _parameters(function_name: str) -> tuple[str, ...]:
    code = FUNCTIONS[function_name].__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _parameter_for(typed: str, parameters: Collection[str]) -> str:
    """Match an argument's name as R does, by a unique beginning. R's Boundary.knots is boundary_knots here."""
    name = typed.lower().replace(".", "_")
    known = [parameter for parameter in parameters if parameter != "state"]
    matches = [name] if name in known else [parameter for parameter in known if parameter.startswith(name)]
    if len(matches) != 1:
        raise TypeError(f"it has no argument '{typed}'.{suggestion(name, known)}")
    return matches[0]


@functools.lru_cache(maxsize=4096)
def expression(text: str) -> Expression:
    return Expression(text)


def column_expression(name: str) -> str:
    """Write the expression that reads a column, whatever its name."""
    plain = name.isidentifier() and not keyword.iskeyword(name) and name not in CONSTANTS
    return name if plain else f"`{name}`"
