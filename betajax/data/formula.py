"""Expands formula text, `response ~ mean terms | precision terms`, into terms by R's rules."""

import functools
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from betajax.data.expressions import TOO_DEEP, column_expression, expression, is_column
from betajax.data.functions import SUMMARIES
from betajax.data.syntax import QUOTED, Kind, Node, parse, written
from betajax.data.tables import Table
from betajax.errors import DataError
from betajax.messages import limits

Term = tuple[str, ...]  # the expressions that it multiplies; the intercept has none

INTERCEPT = "Intercept"
# As in R, a column of the same name hides each of these.
_R_CONSTANTS = {"T": "TRUE", "F": "FALSE", "NULL": "None", "pi": "np.pi", "Inf": "np.inf"}
_R_CONTRASTS = ("treatment", "SAS", "sum", "helmert", "poly")  # C() knows these without their prefix
_OPTIONS = ("raw", "intercept", "center", "scale", "ordered", "right", "include.lowest", "na.rm", "drop")


class Part(NamedTuple):
    """One submodel's side of a formula."""

    terms: tuple[Term, ...]
    offsets: tuple[str, ...] = ()
    groups: tuple[tuple[str, ...], ...] = ()  # the columns whose combinations each have a random intercept
    labels: tuple[tuple[str, str], ...] = ()  # each expression that is shown under another name, with that name

    @property
    def factors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for text in self.factors + self.offsets for name in expression(text).columns))

    def label(self, text: str) -> str:
        """Give the name under which an expression appears among the coefficients."""
        for known, label in self.labels:
            if known == text:
                return label
        return expression(text).column or text

    def check(self) -> None:
        """Hold every expression to the allow-list, and every term to the limits."""
        for text in self.factors + self.offsets:
            expression(text)
        for term in self.terms:
            limits.require_within(limits.FACTORS_IN_A_TERM, len(term), f"The order of '{':'.join(term)}'", "Lower it.")


def _split_outside_brackets(text: str, separator: str) -> list[str]:
    pieces = []
    depth = 0
    start = 0
    for match in re.finditer(rf"{QUOTED}|[(){{}}\[\]~|]", text, re.DOTALL):
        depth += (match[0] in ("(", "[", "{")) - (match[0] in (")", "]", "}"))
        if depth == 0 and match[0] == separator:
            pieces.append(text[start : match.start()])
            start = match.end()
    return [*pieces, text[start:]]


@functools.lru_cache(maxsize=256)
def split_formula(text: str) -> tuple[str, tuple[str, ...]]:
    """Return the response, which is empty if there is none, and each submodel's text."""
    limits.require_within(
        limits.FORMULA_CHARACTERS, len(text), "The formula's length", "Use '.' or Model.from_arrays for many columns."
    )
    sides = _split_outside_brackets(text, "~")
    if len(sides) != 2:
        raise DataError(
            f"The formula '{text}' needs one '~' and balanced brackets, as in 'y ~ mean terms | precision terms'."
        )
    response = re.sub(rf"{QUOTED}|\^", lambda match: "**" if match[0] == "^" else match[0], sides[0].strip())
    if response and expression(response).functions & SUMMARIES.keys():
        raise DataError(
            f"The response '{response}' would change its scale with the rows given. Write the number itself, or give "
            "the scale's ends as `bounds`."
        )
    return response, tuple(_split_outside_brackets(sides[1], "|"))


def _distinct(terms: Iterable[Term]) -> list[Term]:
    """Keep the first of the terms that have the same factors."""
    found: dict[frozenset[str], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    return list(found.values())


def _joined(terms: Iterable[Term]) -> Term:
    return tuple(dict.fromkeys(itertools.chain.from_iterable(terms)))


def _summands(node: Node) -> list[tuple[bool, Node]]:
    """List what a sum adds and subtracts, each with whether it is subtracted. A long sum needs no recursion."""
    found = []
    while node.is_operator("+", "-"):
        found.append((node.value == "-", node.children[1]))
        node = node.children[0]
    return [(False, node), *reversed(found)]


def _is_dot(node: Node) -> bool:
    return node.kind is Kind.NAME and node.value == "."


class _Expansion:
    """Expands the operators of one part, and gathers what is not a term: the intercept, offsets and groups."""

    def __init__(self, dot: Sequence[str], hidden_constants: Collection[str]) -> None:
        self._dot = dot
        self._constants = {name: meaning for name, meaning in _R_CONSTANTS.items() if name not in hidden_constants}
        self._products = 0
        self.has_intercept = True
        self.offsets: list[str] = []
        self.groups: list[Term] = []
        self.labels: dict[str, str] = {}

    def terms(self, node: Node, subtracted: bool = False, alone: bool = True) -> list[Term]:
        """Expand a node. `alone` says that only sums lie above it."""
        if node.is_operator("+", "-"):
            return self._sum(node, subtracted, alone)
        if node.kind is Kind.UNARY and node.value in ("+", "-"):
            found = self.terms(node.children[0], subtracted != (node.value == "-"), alone)
            return found if node.value == "+" else []
        if node.is_operator("**"):
            return self._power(node, subtracted)
        if node.is_operator(":", "*", "/", "%in%"):
            left, right = (self.terms(child, subtracted, alone=False) for child in node.children)
            return self._combined(node.value, left, right)
        if node.is_operator("|", "||"):
            self._add_groups(node, stands_alone=alone and not subtracted)
        elif node.is_call("offset"):
            self._add_offset(node, subtracted, alone)
        elif node.kind is Kind.LITERAL:
            if node.value not in (0, 1):
                raise DataError(f"{written(node)} is not a valid term. Arithmetic goes inside I().")
            self.has_intercept = (node.value == 1) != subtracted
        elif _is_dot(node):
            return [(column_expression(name),) for name in self._dot]
        else:
            return [(self._factor(node),)]
        return []

    def _sum(self, node: Node, subtracted: bool, alone: bool) -> list[Term]:
        found: dict[frozenset[str], Term] = {}
        for removes, summand in _summands(node):
            for term in self.terms(summand, subtracted != removes, alone):
                if removes:
                    found.pop(frozenset(term), None)
                else:
                    found.setdefault(frozenset(term), term)
        return list(found.values())

    def _product(self, left: list[Term], right: list[Term]) -> list[Term]:
        self._products += len(left) * len(right)
        limits.require_within(
            limits.FORMULA_TERMS, self._products, "The formula's number of terms", "Use fewer interactions."
        )
        return _distinct(map(_joined, itertools.product(left, right)))

    def _combined(self, operator: str, left: list[Term], right: list[Term]) -> list[Term]:
        if operator == ":":
            return self._product(left, right)
        if operator == "*":
            return _distinct([*left, *right, *self._product(left, right)])
        if operator == "/":
            return _distinct([*left, *self._product([_joined(left)], right)])
        return self._product([_joined(right)], left)

    def _power(self, node: Node, subtracted: bool) -> list[Term]:
        base, power = node.children
        if power.kind is not Kind.LITERAL or power.value not in range(1, limits.FACTORS_IN_A_TERM + 1):
            raise DataError(
                f"In '{written(node)}', the power must be a whole number up to {limits.FACTORS_IN_A_TERM}. "
                "Arithmetic goes inside I()."
            )
        terms = self.terms(base, subtracted, alone=False)
        return functools.reduce(self._product, [terms] * int(power.value))

    def _factor(self, node: Node) -> str:
        if node.kind is Kind.BRACES:
            node = node.children[0]
        if node.kind is Kind.NAME:
            return column_expression(node.name)
        text = written(self._resolved(node))
        if text != written(node):
            self.labels[text] = written(node)
        return text

    def _resolved(self, node: Node) -> Node:
        """Respell R's short names for constants and contrasts, so that the text means the same beside any table."""
        has_column = any(is_column(below) and below.value not in self._constants for below in node.walk())
        return self._respelt(node, self._constants) if has_column else node

    def _respelt(self, node: Node, constants: dict[str, str]) -> Node:
        if node.kind is Kind.NAME:
            return node._replace(value=constants.get(node.value, node.value))
        if node.kind is Kind.KEYWORD and node.value in _OPTIONS and node.children[0].kind is Kind.NAME:
            constants = _R_CONSTANTS
        children = [self._respelt(child, constants) for child in node.children]
        if (
            node.is_call("C")
            and len(children) > 1
            and children[1].kind is Kind.NAME
            and children[1].value in _R_CONTRASTS
        ):
            children[1] = Node(Kind.NAME, f"contr.{children[1].value}")
        return node._replace(children=tuple(children))

    def _add_offset(self, node: Node, subtracted: bool, alone: bool) -> None:
        if subtracted:
            raise DataError("An offset cannot be subtracted. Write + offset(-x).")
        if not alone or len(node.children) != 1:
            raise DataError(f"'{written(node)}' is not a valid term here. An offset stands alone, as + offset(x).")
        self.offsets.append(f"({written(self._resolved(node.children[0]))})")

    def _add_groups(self, node: Node, stands_alone: bool) -> None:
        varying, grouping = node.children
        text = f"({written(node)})"
        if varying.kind is not Kind.LITERAL or varying.value != 1:
            raise DataError(f"'{text}' is not a random intercept, which is written (1 | group). Slopes cannot vary.")
        if not stands_alone:
            raise DataError(f"The random intercept {text} must stand alone, as + (1 | group).")
        self.groups += _groupings(grouping, text)


def _groupings(node: Node, text: str) -> list[Term]:
    """List the columns of each grouping. `a:b` groups by combinations, and `a/b` is short for a and a:b."""
    if is_column(node):
        return [(node.name,)]
    if node.is_operator("/"):
        outer, inner = (_groupings(child, text) for child in node.children)
        return [*outer, *(_joined([*outer, columns]) for columns in inner)]
    is_factor = node.is_call("factor", "as.factor", "C") and len(node.children) == 1
    if node.children and (is_factor or node.is_operator(":") or node.is_call("interaction")):
        each = [_groupings(child, text) for child in node.children]
        if all(len(groupings) == 1 for groupings in each):
            return [_joined(groupings[0] for groupings in each)]
    raise DataError(f"In '{text}', group by a column, by a:b or by a/b.")


@functools.lru_cache(maxsize=256)
def parse_part(text: str, dot: tuple[str, ...] = (), hidden_constants: tuple[str, ...] = ()) -> Part:
    """`dot` lists the columns that '.' stands for, and `hidden_constants` those with names such as T or pi."""
    if not text.strip():
        raise DataError("A part of the formula is empty. Write 1 for a constant.")
    expansion = _Expansion(dot, hidden_constants)
    try:
        terms = sorted(expansion.terms(parse(text)), key=len)
    except RecursionError as error:
        raise DataError(TOO_DEEP) from error
    limits.require_within(limits.FORMULA_TERMS, len(terms), "The formula's number of terms", "Use fewer.")
    if expansion.has_intercept:
        if (INTERCEPT,) in terms:
            expansion.labels[INTERCEPT] = f"`{INTERCEPT}`"
        terms.insert(0, ())
    offsets = tuple(dict.fromkeys(expansion.offsets))
    part = Part(tuple(terms), offsets, tuple(_distinct(expansion.groups)), tuple(expansion.labels.items()))
    part.check()
    return part


def _subtracted_columns(tree: Node) -> Iterator[str]:
    for node in tree.walk():
        if node.is_operator("-"):
            yield from (below.name for below in node.children[1].walk() if is_column(below) and not _is_dot(below))


def parse_parts(texts: Sequence[str], table: Table, not_spare: Collection[str]) -> list[Part]:
    """Parse each submodel. '.' stands for the other columns, less those that serve as offsets or groups."""
    hidden_constants = tuple(name for name in _R_CONSTANTS if name in table.names)
    parts = [parse_part(text, (), hidden_constants) for text in texts]
    trees = [parse(text) for text in texts if "." in text]
    if not any(_is_dot(node) for tree in trees for node in tree.walk()):
        return parts

    for tree in trees:
        for name in _subtracted_columns(tree):
            if name not in _R_CONSTANTS:
                table.require(name)  # A misspelt name would leave its column in the model.
    typed = {table.spelling(node.name): node.name for text in texts for node in parse(text).walk() if is_column(node)}
    taken = {name for part in parts for offset in part.offsets for name in expression(offset).columns}
    taken |= {name for part in parts for columns in part.groups for name in columns}
    spare = [typed.get(name, name) for name in table.names if name not in not_spare]
    dot = tuple(name for name in spare if name and name not in taken)
    return [parse_part(text, dot, hidden_constants) for text in texts]
