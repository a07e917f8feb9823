"""The allow-list: every operator and function that an expression may use."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from betajax.data.bases import BASES
from betajax.data.contrasts import CONTRASTS
from betajax.data.factors import FACTOR_FUNCTIONS, as_numeric, cut, is_among
from betajax.data.values import Logical, State, as_factor, as_list, as_numbers, as_objects, is_labels
from betajax.messages import limits

Function = Callable[..., Any]


def require_short_list(length: float) -> None:
    """A sequence such as 1:9 may list as many values as a formula could spell out."""
    limits.require_within(limits.FORMULA_CHARACTERS, length, "The number of values that a term lists", "List fewer.")


def _on_numbers(function: Function) -> Function:
    return lambda *operands: function(*map(as_numbers, operands))


def _comparison(function: Function) -> Function:
    def compare(left: Any, right: Any) -> Logical:
        left = as_numbers(left)
        right = as_numbers(right)
        return Logical(np.where(np.isnan(left) | np.isnan(right), np.nan, function(left, right)))

    return compare


def _truth(value: Any) -> np.ndarray:
    """Convert to 1, 0 or NaN. Any number but zero is true."""
    return np.abs(np.sign(as_numbers(value)))


def _not(value: Any) -> Logical:
    return Logical(1 - _truth(value))


def _and(left: Any, right: Any) -> Logical:
    """A false side settles the answer even where the other is undefined."""
    left = _truth(left)
    right = _truth(right)
    return Logical(np.where((left == 0) | (right == 0), 0.0, left * right))


def _or(left: Any, right: Any) -> Logical:
    return _not(_and(_not(left), _not(right)))


def _equal(left: Any, right: Any) -> Logical:
    if not (is_labels(left) or is_labels(right)):
        return _comparison(np.equal)(left, right)
    if np.isscalar(right):
        return is_among(left, right)
    if np.isscalar(left):
        return is_among(right, left)
    return Logical((as_objects(as_factor(left)).astype(str) == as_objects(as_factor(right)).astype(str)).astype(float))


def _sequence(from_: Any = 1, to: Any = None, by: Any = None, length_out: Any = None) -> list[Any]:
    if length_out is None:
        by = (1 if to >= from_ else -1) if by is None else by
        length_out = np.floor((to - from_) / by + 1e-10) + 1
    require_short_list(length_out)
    if by is None and to is not None:
        return np.linspace(from_, to, int(length_out)).tolist()
    return (from_ + (1 if by is None else by) * np.arange(int(length_out))).tolist()


UNARY_OPERATORS: dict[str, Function] = {
    "-": _on_numbers(np.negative),
    "+": _on_numbers(np.positive),
    **dict.fromkeys(("!", "not", "~"), _not),
}
# These compare labels as well as numbers.
EQUALITIES: dict[str, Function] = {
    "==": _equal,
    "!=": lambda left, right: _not(_equal(left, right)),
    "%in%": is_among,
    "in": is_among,
}
ORDERINGS: dict[str, Function] = {
    "<": _comparison(np.less),
    "<=": _comparison(np.less_equal),
    ">": _comparison(np.greater),
    ">=": _comparison(np.greater_equal),
}
BINARY_OPERATORS: dict[str, Function] = {
    "+": _on_numbers(np.add),
    "-": _on_numbers(np.subtract),
    "*": _on_numbers(np.multiply),
    "/": _on_numbers(np.divide),
    "**": _on_numbers(np.power),
    ":": _sequence,
    **dict.fromkeys(("%%", "%"), _on_numbers(np.mod)),
    **dict.fromkeys(("%/%", "//"), _on_numbers(np.floor_divide)),
    "&": _and,
    "&&": _and,
    "and": _and,
    "|": _or,
    "||": _or,
    "or": _or,
    **ORDERINGS,
    **EQUALITIES,
}


def _if_else(test: Any, yes: Any, no: Any) -> Any:
    truth = _truth(test)
    if is_labels(yes) or is_labels(no):
        if np.isnan(truth).any():
            raise ValueError("its test is undefined in some rows.")
        yes, no = (np.reshape(as_list(branch), np.shape(as_objects(branch))).astype(str) for branch in (yes, no))
        return np.where(truth, yes, no).astype(object)
    chosen = np.where(np.isnan(truth), np.nan, np.where(truth, as_numbers(yes), as_numbers(no)))
    return Logical(chosen) if isinstance(yes, Logical | bool) and isinstance(no, Logical | bool) else chosen


def _as_integer(x: Any, *, state: State) -> np.ndarray:
    return np.trunc(as_numeric(x, state=state))


def _log(x: Any, base: Any = None) -> np.ndarray:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _round(x: Any, digits: int = 0, *, decimals: int = 0) -> np.ndarray:
    """Round as R does: to the nearer neighbour in floating point, and to the even one if they are equally near."""
    factor = 10.0 ** int(digits or decimals)
    size = np.abs(x)
    below = np.floor(size * factor)
    down = below / factor
    up = np.ceil(size * factor) / factor
    goes_down = (size - down < up - size) | ((size - down == up - size) & (below % 2 == 0))
    return np.sign(x) * np.where(goes_down, down, up)


def _logit(p: Any) -> np.ndarray:
    return np.log(p) - np.log1p(-p)


def _special(name: str) -> Function:
    def function(x: Any) -> np.ndarray:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return function


def _elementwise(ufunc: np.ufunc) -> Function:
    """NumPy would write into an extra argument, so the count is checked."""

    def function(*operands: Any) -> np.ndarray:
        if len(operands) != ufunc.nin:
            raise TypeError(f"{ufunc.__name__} takes {ufunc.nin} argument(s).")
        return ufunc(*map(as_numbers, operands))

    return function


def _remembered(summary: Function) -> Function:
    """Make a summary keep the training rows' value, so that new rows are measured against the same one."""

    def function(x: Any, *more: Any, probs: Any = None, na_rm: bool = False, state: State) -> Any:
        if not state:
            given = more if probs is None else (probs, *more)
            state["value"] = np.asarray(summary(x, *given), float).tolist()
        return state["value"]

    return function


def _pooled(summary: Function) -> Function:
    return lambda *parts: summary(np.concatenate([np.ravel(part) for part in parts]))


_FROM_NUMPY: dict[str, Function] = {
    **{
        name: _elementwise(getattr(np, name))
        for name in "abs sqrt square exp exp2 expm1 log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh "
        "arcsinh arccosh arctanh sign floor ceil trunc power minimum maximum".split()
    },
    "log": _log,
    "round": lambda x, decimals=0: np.round(x, decimals),
    "clip": lambda x, a_min=None, a_max=None, *, min=None, max=None: np.clip(
        x, min if a_min is None else a_min, max if a_max is None else a_max
    ),
    "where": lambda test, yes, no: np.where(test, yes, no),
}
SUMMARIES: dict[str, Function] = {
    "mean": _remembered(lambda x: np.mean(x)),
    "median": _remembered(lambda x: np.median(x)),
    "sd": _remembered(lambda x: np.std(x, ddof=1)),
    "var": _remembered(lambda x: np.var(x, ddof=1)),
    "sum": _remembered(_pooled(np.sum)),
    "min": _remembered(_pooled(np.min)),
    "max": _remembered(_pooled(np.max)),
    "range": _remembered(_pooled(lambda x: [x.min(), x.max()])),
    "quantile": _remembered(lambda x, probs=(0, 0.25, 0.5, 0.75, 1): np.quantile(x, probs)),
}
# Every column that is given to one of these must hold numbers.
NUMERIC_FUNCTIONS: dict[str, Function] = {
    **_FROM_NUMPY,
    **{f"np.{name}": function for name, function in _FROM_NUMPY.items()},
    **{f"a{name}": _FROM_NUMPY[f"arc{name}"] for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "round": _round,
    "ceiling": _FROM_NUMPY["ceil"],
    "logit": _logit,
    "qlogis": _logit,
    "plogis": _special("expit"),
    "qnorm": _special("ndtri"),
    "pnorm": _special("ndtr"),
    "pmin": lambda *parts, na_rm=False: functools.reduce(np.fmin if na_rm else np.minimum, parts),
    "pmax": lambda *parts, na_rm=False: functools.reduce(np.fmax if na_rm else np.maximum, parts),
    "xor": lambda x, y: Logical(np.abs(_truth(x) - _truth(y))),
    "as.logical": lambda x: Logical(_truth(x)),
    "seq": _sequence,
    "cut": cut,
    **SUMMARIES,
    **BASES,
}
CONVERSIONS: dict[str, Function] = {"as.numeric": as_numeric, "as.double": as_numeric, "as.integer": _as_integer}
FUNCTIONS: dict[str, Function] = {
    "I": lambda x: x,
    "c": lambda *parts: [item for part in parts for item in as_list(part)],
    "ifelse": _if_else,
    **CONVERSIONS,
    **NUMERIC_FUNCTIONS,
    **FACTOR_FUNCTIONS,
    **CONTRASTS,
}
