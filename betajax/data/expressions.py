"""The expressions inside a formula, such as log(x) or bs(x, df=4).

They are interpreted from an allow-list, never passed to `eval`, so a formula from a file is not code.
"""

import ast
import functools
import keyword
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import transforms
from formulaic.transforms import ContrastsRegistry

from betajax.data.tables import Selection
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import suggestion

QUOTED = r"""`[^`]*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_TOKEN = re.compile(rf"{QUOTED}|(?<![\w.])(?P<name>[^\W\d][\w.]*)(?P<call>\s*\()?")
_CONSTANTS = {"True": True, "False": False, "None": None, "TRUE": True, "FALSE": False, "np.pi": np.pi}


class Labels(NamedTuple):
    """What factor() and C() return: values to be treated as categories."""

    values: Any
    contrasts: Any = None
    levels: list[Any] | None = None


def _factor(values: Any, contrasts: Any = None, *, levels: list[Any] | None = None, ref: Any = None) -> Labels:
    return Labels(values, contrasts if ref is None else ContrastsRegistry.treatment(ref), levels)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in "abs sqrt square exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan tanh sign "
    "floor ceil round power minimum maximum clip where".split()
}
_CONTRASTS = {
    f"contr.{name}": getattr(ContrastsRegistry, name) for name in ("treatment", "SAS", "sum", "helmert", "diff", "poly")
} | {"Treatment": lambda reference=None: ContrastsRegistry.treatment(*[reference] * (reference is not None))}
_NATURAL_SPLINE = functools.partial(transforms.natural_cubic_spline, constraints="center")
# These learn from the training rows, and keep what they learn in a state that is saved with the model.
_STATEFUL: dict[str, Callable[..., Any]] = {
    "bs": transforms.basis_spline,
    "ns": _NATURAL_SPLINE,
    "cr": _NATURAL_SPLINE,
    "cc": functools.partial(transforms.cyclic_cubic_spline, constraints="center"),
    "poly": transforms.poly,
    "scale": transforms.scale,
    "center": transforms.center,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": lambda values: values,
    "C": _factor,
    "factor": _factor,
    "as.factor": _factor,
    "logit": lambda p: np.log(p) - np.log1p(-p),
    **_STATEFUL,
    **_ELEMENTWISE,
    **{f"np.{name}": function for name, function in _ELEMENTWISE.items()},
    **_CONTRASTS,
}
_TAKE_TEXT = ("I", "C", "factor", "as.factor")


def _logical(function: Any) -> Callable[..., Any]:
    return lambda *operands: function(*operands).astype(float)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.BitAnd: _logical(np.logical_and),
    ast.BitOr: _logical(np.logical_or),
    ast.Invert: _logical(np.logical_not),
    ast.Lt: _logical(np.less),
    ast.LtE: _logical(np.less_equal),
    ast.Gt: _logical(np.greater),
    ast.GtE: _logical(np.greater_equal),
}
_EQUALITIES = {ast.Eq: operator.eq, ast.NotEq: operator.ne}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.keyword, ast.Constant, ast.Name, ast.List, ast.Tuple)


class Expression:
    """A checked expression. In its tree, every name is an alias for a column, function or constant."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._columns: dict[str, str] = {}
        self._others: dict[str, str] = {}
        aliased = _TOKEN.sub(self._alias, text).strip()
        try:
            self._tree = ast.parse(aliased, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise DataError(
                f"Cannot read '{text}' in the formula. Put `backticks` around a column name with spaces or symbols."
            ) from error
        for node in ast.walk(self._tree):
            self._require_allowed(node)
        self.columns = tuple(dict.fromkeys(self._columns.values()))
        self.column = self._columns.get(self._tree.id) if isinstance(self._tree, ast.Name) else None

    def _alias(self, match: re.Match[str]) -> str:
        name, alias = match["name"], f"_{len(self._columns) + len(self._others)}"
        if match[0].startswith("`"):
            self._columns[alias] = match[0][1:-1]
        elif name is None or re.match(r"\s*=(?!=)", match.string[match.end() :]):
            return match[0]  # a string, or an argument's name
        elif match["call"] or name in _CONSTANTS or name.startswith("contr."):
            if name not in FUNCTIONS and name not in _CONSTANTS:
                raise DataError(
                    f"'{name}' in '{self.text}' is not a function that formulas allow.{suggestion(name, FUNCTIONS)} "
                    "Compute that column before fitting, or see docs/formulas.md for the list."
                )
            self._others[alias] = name
        else:
            self._columns[alias] = name
        return f" {alias}{match['call'] or ' '}"

    def _require_allowed(self, node: ast.AST) -> None:
        allowed = isinstance(node, (*_SYNTAX, ast.Load, *_OPERATORS, *_EQUALITIES))
        if isinstance(node, ast.Call):
            allowed = isinstance(node.func, ast.Name) and self._others.get(node.func.id) in FUNCTIONS
        elif isinstance(node, ast.keyword):
            allowed = node.arg is not None and not node.arg.startswith("_") and node.arg != "out"
        elif isinstance(node, ast.Compare):
            allowed = len(node.ops) == 1
        if not allowed:
            raise DataError(
                f"'{self.text}' uses syntax that formulas do not allow. Compute that column before fitting."
            )

    def evaluate(self, rows: Selection, state: dict[str, Any]) -> Any:
        """The value on `rows`. Stateful transforms read `state`, and fill it the first time."""
        try:
            with np.errstate(all="ignore"):
                return self._value(self._tree, rows, state)
        except DataError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError) as error:
            if "extend beyond" in str(error):
                raise DataError(
                    f"Some rows lie outside the range on which '{self.text}' was fitted. Refit with ns(), which "
                    "continues in a straight line, or pass extrapolation='extend' or wider bounds to bs()."
                ) from error
            raise DataError(f"Cannot compute '{self.text}': {error}") from error

    def _value(self, node: ast.AST, rows: Selection, state: dict[str, Any], numeric: bool = False) -> Any:
        def number(operand: ast.AST) -> Any:
            return np.asarray(self._value(operand, rows, state, numeric=True), float)

        match node:
            case ast.Constant(value):
                return value
            case ast.Name(alias) if alias in self._columns:
                return (rows.numbers if numeric else rows.__getitem__)(self._columns[alias])
            case ast.Name(alias):
                name = self._others[alias]
                return _CONSTANTS[name] if name in _CONSTANTS else _CONTRASTS[name]
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item, rows, state) for item in items]
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](number(operand))
            case ast.Compare(left, [op], [right]) if type(op) in _EQUALITIES:
                return _compare(_EQUALITIES[type(op)], self._value(left, rows, state), self._value(right, rows, state))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _OPERATORS[type(op)](number(left), number(right))
        assert isinstance(node, ast.Call)
        return self._call(node, rows, state)

    def _call(self, node: ast.Call, rows: Selection, state: dict[str, Any]) -> Any:
        name = self._others[ast.unparse(node.func)]
        args = [self._value(arg, rows, state, numeric=name not in _TAKE_TEXT) for arg in node.args]
        kwargs = {str(item.arg): self._value(item.value, rows, state) for item in node.keywords}
        function = FUNCTIONS[name]
        if isinstance(function, np.ufunc) and len(args) != function.nin:  # NumPy would write into an extra argument
            raise TypeError(f"{name} takes {function.nin} argument(s).")
        if function in _ELEMENTWISE.values():
            return function(*(np.copy(arg) if np.ndim(arg) else arg for arg in args), **kwargs)
        if name not in _STATEFUL:
            return function(*args, **kwargs)
        if name not in ("scale", "center"):
            sizes = [*args[1:2], *args[3:4] * (name == "bs"), kwargs.get("df"), kwargs.get("degree")]
            largest = max([np.size(kwargs.get("knots") or []), *(size for size in sizes if size is not None)])
            limits.require_within(limits.BASIS_SIZE, largest, f"The size of '{self.text}'", "Use a smaller basis.")
        return function(*args, **kwargs, _state=state.setdefault(ast.unparse(node), {}))


def _compare(comparison: Callable[[Any, Any], Any], left: Any, right: Any) -> np.ndarray:
    sides = [np.asarray(side, object) if isinstance(side, pd.Categorical) else side for side in (left, right)]
    return np.asarray(comparison(*sides), float)


@functools.lru_cache(maxsize=4096)
def expression(text: str) -> Expression:
    return Expression(text)


def column_expression(name: str) -> str:
    """The expression that reads a column, whatever its name."""
    plain = name.isidentifier() and not keyword.iskeyword(name) and name not in _CONSTANTS
    return name if plain else f"`{name}`"
