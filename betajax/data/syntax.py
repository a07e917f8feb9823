"""Reads formula text into a tree with R's grammar, and writes a tree back in one standard spelling.

Python's spellings are read too: `**`, `%`, `//`, `~`, `and`, `or`, `not`, `in`, and lists in square brackets.
"""

import ast
import enum
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from betajax.errors import DataError

QUOTED = r"""`[^`]*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
CONSTANTS = {"True": True, "False": False, "TRUE": True, "FALSE": False, "None": None, "np.pi": np.pi, "np.inf": np.inf}

_NAME_CHARACTER = r"(?:[\w.]|[^\s\x00-\x7f])"
_TOKEN = re.compile(
    r"(?P<number>(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?L?(?![\w.]))"
    rf"|(?P<name>`[^`]*`|(?:(?:base|stats|splines)::)?{_NAME_CHARACTER}+)"
    rf"|(?P<string>{QUOTED})"
    r"|(?P<symbol>%in%|%/%|%%|\*\*|//|&&|\|\||[<>=!]=|\S)",
    re.ASCII,
)

# An operator with a higher number binds more tightly.
_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SPECIAL, _COLON, _SIGN, _POWER, _ATOM = range(1, 12)
_BINARY = {
    **dict.fromkeys(("|", "||", "or"), _OR),
    **dict.fromkeys(("&", "&&", "and"), _AND),
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!=", "in"), _COMPARISON),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("*", "/", "%", "//"), _PRODUCT),
    **dict.fromkeys(("%%", "%/%", "%in%"), _SPECIAL),
    ":": _COLON,
    "**": _POWER,
}
_UNARY = {"!": _NOT, "not": _NOT, "-": _SIGN, "+": _SIGN, "~": _SIGN}
# Python binds & and | more tightly than comparisons. Brackets that either language needs stay in a term's name.
_IN_PYTHON = {"|": _COMPARISON + 0.3, "&": _COMPARISON + 0.6}


class Kind(enum.Enum):
    NAME = enum.auto()
    LITERAL = enum.auto()
    UNARY = enum.auto()
    BINARY = enum.auto()
    CALL = enum.auto()
    KEYWORD = enum.auto()  # a named argument of a call
    LIST = enum.auto()
    BRACES = enum.auto()  # {x * z} is I(x * z) under a shorter name


class Node(NamedTuple):
    """One node of the tree. `value` is its name as typed, its literal, its operator or its opening bracket."""

    kind: Kind
    value: Any
    children: tuple["Node", ...] = ()
    bracketed: bool = False

    @property
    def name(self) -> str:
        """The name without backticks or an R package's prefix."""
        return self.value[1:-1] if self.value.startswith("`") else self.value.rpartition("::")[2]

    def is_operator(self, *symbols: str) -> bool:
        return self.kind is Kind.BINARY and self.value in symbols

    def is_call(self, *names: str) -> bool:
        return self.kind is Kind.CALL and self.name in names

    def walk(self) -> Iterator["Node"]:
        """Yield this node and all below it, from left to right."""
        waiting = [self]
        while waiting:
            node = waiting.pop()
            yield node
            waiting.extend(reversed(node.children))


class _Token(NamedTuple):
    kind: str | None
    text: str


_END = _Token(None, "")


class _Parser:
    """A precedence-climbing parser."""

    def __init__(self, text: str) -> None:
        spaced = re.sub(rf"{QUOTED}|(\s)", lambda match: " " if match[1] else match[0], text)
        tokens = [_Token(match.lastgroup, "**" if match[0] == "^" else match[0]) for match in _TOKEN.finditer(spaced)]
        self._waiting = [_END, _END, *reversed(tokens)]

    def whole(self) -> Node:
        tree = self._expression()
        self._expect("")
        return tree

    def _accept(self, text: str) -> bool:
        found = self._waiting[-1].text == text
        if found:
            self._waiting.pop()
        return found

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            raise _unexpected(self._waiting[-1])

    def _expression(self, weakest: int = _OR) -> Node:
        left = self._operand()
        while (strength := _BINARY.get(self._waiting[-1].text, 0)) >= weakest:
            operator = self._waiting.pop()
            if strength == _COMPARISON and _strength(left) == _COMPARISON and not left.bracketed:
                raise SyntaxError("a chain of comparisons is syntax that formulas do not allow. Join them with &")
            right = self._expression(strength if strength == _POWER else strength + 1)
            left = Node(Kind.BINARY, operator.text, (left, right))
        return left

    def _operand(self) -> Node:
        token = self._waiting.pop()
        following = self._waiting[-1]
        starts_operand = following.text == "(" or following.kind in ("name", "number")
        if token.text in _UNARY and (token.kind == "symbol" or starts_operand):
            return Node(Kind.UNARY, token.text, (self._expression(_UNARY[token.text]),))
        if token.kind == "number":
            digits = token.text.removesuffix("L")
            return Node(Kind.LITERAL, int(digits) if digits.replace("_", "").isdigit() else float(digits))
        if token.kind == "string":
            return Node(Kind.LITERAL, ast.literal_eval(token.text))
        if token.kind == "name":
            if self._accept("("):
                return Node(Kind.CALL, token.text, self._items(")", named=True))
            return Node(Kind.NAME, token.text)
        if token.text == "[":
            return Node(Kind.LIST, "[", self._items("]"))
        if token.text == "{":
            inner = self._expression()
            self._expect("}")
            return Node(Kind.BRACES, "{", (inner,))
        if token.text == "(":
            inner = self._expression()
            if self._accept(","):
                return Node(Kind.LIST, "(", (inner, *self._items(")")))
            self._expect(")")
            return inner._replace(bracketed=True)
        raise _unexpected(token)

    def _items(self, closing: str, named: bool = False) -> tuple[Node, ...]:
        items = []
        while not self._accept(closing):
            if named and self._waiting[-1].kind == "name" and self._waiting[-2].text == "=":
                name = self._waiting.pop()
                if name.text.startswith("_"):
                    raise _unexpected(name)
                self._expect("=")
                items.append(Node(Kind.KEYWORD, name.text, (self._expression(),)))
            else:
                items.append(self._expression())
            if self._waiting[-1].text != closing:
                self._expect(",")
        return tuple(items)


def _unexpected(token: _Token) -> SyntaxError:
    if token is _END:
        return SyntaxError("it ends too soon")
    return SyntaxError(f"at '{token.text}' it has syntax that formulas do not allow")


def parse(text: str) -> Node:
    try:
        return _Parser(text).whole()
    except (SyntaxError, ValueError) as error:
        raise DataError(
            f"Cannot read '{text.strip()}' in the formula: {error}. "
            "A column name with spaces or symbols needs `backticks`."
        ) from error


def _strength(node: Node, in_python: bool = False) -> float:
    if node.kind is Kind.BINARY:
        return _IN_PYTHON[node.value] if in_python and node.value in _IN_PYTHON else _BINARY[node.value]
    return _UNARY[node.value] if node.kind is Kind.UNARY else _ATOM


def _needs_brackets(parent: Node, place: int, in_python: bool) -> bool:
    inner = _strength(parent.children[place], in_python)
    outer = _strength(parent, in_python)
    if inner != outer or parent.kind is Kind.UNARY:
        return inner < outer
    return outer == _COMPARISON or place == (0 if outer == _POWER else 1)


def _written_operand(parent: Node, place: int) -> str:
    child = parent.children[place]
    if _needs_brackets(parent, place, False) or (child.bracketed and _needs_brackets(parent, place, True)):
        return f"({written(child)})"
    return written(child)


def written(node: Node) -> str:
    """Spell a tree as coefficient names do. Parsing the text gives a tree with the same meaning."""
    match node.kind:
        case Kind.NAME:
            return node.value
        case Kind.LITERAL:
            return repr(node.value)
        case Kind.UNARY:
            return ("not " if node.value == "not" else node.value) + _written_operand(node, 0)
        case Kind.BINARY:
            operator = ":" if node.value == ":" else f" {node.value} "
            return _written_operand(node, 0) + operator + _written_operand(node, 1)
    items = ", ".join(map(written, node.children))
    match node.kind:
        case Kind.CALL:
            return f"{node.value}({items})"
        case Kind.KEYWORD:
            return f"{node.value}={items}"
        case Kind.BRACES:
            return f"{{{items}}}"
    if node.value == "[":
        return f"[{items}]"
    return f"({items},)" if len(node.children) == 1 else f"({items})"
