"""Rewrites a saved model of an earlier format in the current one, so that it predicts as it did."""

import ast
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from betajax.data.bases import CUBIC_SPLINE_STATE
from betajax.data.coding import full_rank_products
from betajax.data.expressions import expression
from betajax.data.formula import Part, split_formula
from betajax.data.syntax import CONSTANTS, QUOTED, Kind, Node, parse, written
from betajax.data.values import State
from betajax.fitting.covariance import Covariance

_NAME = re.compile(rf"{QUOTED}|(?<![\w.])(?P<name>[^\W\d][\w.]*)")
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.USub: "-",
    ast.UAdd: "+",
    ast.Invert: "~",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_RENAMED = {"ns": "cr", "round": "np.round"}  # these names now have R's meanings
_LEARNING = ("bs", "ns", "cr", "cc", "poly", "scale", "center")
_B_SPLINE_OPTIONS = ("include_intercept", "lower_bound", "upper_bound", "extrapolation")  # from the fifth argument on


def upgrade(document: dict[str, Any]) -> None:
    """Take a document, in place, through each format after its own."""
    for step in (_from_version_1, _from_version_2)[document["version"] - 1 :]:
        step(document)


def _from_version_1(document: dict[str, Any]) -> None:
    """Version 1 had neither random effects nor mass on the bounds."""
    document["model"] |= {"effects": [], "on_bounds": [0, 0], "squeezed": False, "family_note": None, "owners": []}
    document[document["kind"]] |= {"random": None}


def _from_version_2(document: dict[str, Any]) -> None:
    """Version 2 read expressions with Python's precedence, and its ns() was cr().

    It held the covariance as a matrix, and had no count of its entries.
    """
    model = document["model"]
    model["encoders"] = [_encoder(stored) for stored in model["encoders"]]
    if model["formula"]:
        response = split_formula(model["formula"])[0]
        rewritten = written(_Version2Expression(response).tree)
        if rewritten != written(parse(response)):
            model["formula"] = f"{rewritten} ~{'|'.join(split_formula(model['formula'])[1])}"
    model["bound_levels"] = []
    content = document[document["kind"]]
    if document["kind"] == "fit" and content["covariance"] is not None:
        covariance = Covariance.from_matrix(np.array(content["covariance"], float))
        content["covariance"] = {"root": covariance.root.tolist(), "own": covariance.own.tolist()}
    document["entries"] = 0


class _Version2Expression:
    """An expression as version 2 read it: as Python, with each name replaced by a numbered alias."""

    def __init__(self, text: str) -> None:
        self._names: dict[str, str] = {}
        self._calls: dict[str, Node] = {}  # the calls that learn, by the key of their state in version 2
        try:
            self.tree = self._converted(ast.parse(_NAME.sub(self._alias, text).strip(), mode="eval").body)
        except (SyntaxError, MemoryError) as error:
            raise ValueError(f"it holds the unreadable expression '{text}'") from error

    def _alias(self, match: re.Match[str]) -> str:
        names_argument = re.match(r"\s*=(?!=)", match.string[match.end() :])
        if not match[0].startswith("`") and (match["name"] is None or names_argument):
            return match[0]
        alias = f"_{len(self._names)}"
        self._names[alias] = match[0]
        return f" {alias} "

    def _converted(self, node: ast.AST) -> Node:
        """Convert a node. Operands count as bracketed, so that the text keeps the brackets that Python needed."""
        match node:
            case ast.Constant(value):
                return Node(Kind.LITERAL, value)
            case ast.Name(alias):
                return Node(Kind.NAME, self._names[alias])
            case ast.List(items) | ast.Tuple(items):
                return Node(Kind.LIST, "[" if isinstance(node, ast.List) else "(", tuple(map(self._converted, items)))
            case ast.keyword(str(name), value):
                return Node(Kind.KEYWORD, name, (self._converted(value),))
            case ast.UnaryOp(operator, operand):
                return Node(Kind.UNARY, _OPERATORS[type(operator)], (self._converted(operand),), bracketed=True)
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                operands = (self._converted(left), self._converted(right))
                return Node(Kind.BINARY, _OPERATORS[type(operator)], operands, bracketed=True)
            case ast.Call(ast.Name(alias)):
                return self._call(self._names[alias], node)
        raise ValueError("it holds syntax that formulas do not allow")

    def _call(self, name: str, node: ast.Call) -> Node:
        arguments = [self._converted(argument) for argument in node.args]
        if name == "bs":
            options = zip(_B_SPLINE_OPTIONS, arguments[4:], strict=False)
            arguments[4:] = [Node(Kind.KEYWORD, option, (argument,)) for option, argument in options]
        call = Node(Kind.CALL, _RENAMED.get(name, name), (*arguments, *map(self._converted, node.keywords)))
        if name in _LEARNING:
            self._calls[ast.unparse(node)] = call
        return call

    def states(self, stored: Mapping[str, Any]) -> dict[str, State]:
        return {written(call): _state(call, stored[key]) for key, call in self._calls.items()}

    @property
    def spans_intercept(self) -> bool:
        node = self.tree
        while node.is_call("I"):
            node = node.children[0]
        return node.is_call("bs") and _is_set(node, "include_intercept")


def _is_set(call: Node, option: str) -> bool:
    given = [child.children[0] for child in call.children if child.kind is Kind.KEYWORD and child.value == option]
    return any(CONSTANTS.get(node.value, node.value) for node in given)


def _unmarked(value: Any) -> Any:
    """Version 2 marked its arrays."""
    return value["$array"] if isinstance(value, dict) else value


def _in_order(marked: Mapping[str, Any]) -> list[float]:
    """Version 2 kept a polynomial's coefficients as pairs of a power and a value."""
    by_power = dict(marked["$items"])
    return [by_power[power] for power in range(len(by_power))]


def _state(call: Node, stored: Mapping[str, Any]) -> State:
    if call.value == "bs":
        return {"knots": stored["knots"]}
    if call.value in ("cr", "cc"):
        return {key: _unmarked(stored[key]) for key in CUBIC_SPLINE_STATE}
    if call.value == "poly":
        if not stored:  # Raw powers learn nothing.
            return {}
        return {"0": {"centres": _in_order(stored["alpha"]), "squared_norms": _in_order(stored["norms2"])}}
    center = _unmarked(stored["center"])
    scale = _unmarked(stored["scale"])
    return {"center": 0.0 if center is None else center, "scale": 1.0 if scale is None else scale}


def _encoder(stored: Mapping[str, Any]) -> dict[str, Any]:
    old = Part(tuple(map(tuple, stored["terms"])), tuple(stored["offsets"]))
    old.check()
    if stored["state"].keys() != {*old.factors, *old.offsets}:
        raise ValueError("its terms and their states do not match")
    expressions = {text: _Version2Expression(text) for text in stored["state"]}
    texts: dict[str, str] = {}
    for text, parsed in expressions.items():
        rewritten = text if expression(text).column else written(parsed.tree)
        if text in old.offsets and not expression(text).column:
            rewritten = f"({rewritten})"
        while rewritten in texts.values():  # ns(x, 3) and cr(x, 3) must stay two expressions.
            rewritten = f"I({rewritten})"
        texts[text] = rewritten

    terms = [tuple(texts[text] for text in term) for term in old.terms]
    spanning = {texts[text] for text in old.factors if text in stored["levels"] or expressions[text].spans_intercept}
    # Version 2 coded every factor in full wherever earlier terms left room, and took logical terms for numbers.
    products = full_rank_products(terms, spanning, [()] * len(terms))
    return {
        "terms": terms,
        "offsets": [texts[text] for text in old.offsets],
        "labels": {texts[text]: text for text in old.factors if texts[text] != text},
        "levels": {texts[text]: levels for text, levels in stored["levels"].items()},
        "state": {texts[text]: parsed.states(stored["state"][text]) for text, parsed in expressions.items()},
        "logicals": [],
        "baselines": {},
        "aliases": {},
        "products": [product._asdict() for product in products],
    }
