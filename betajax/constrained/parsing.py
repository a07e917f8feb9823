"""Constraints as users write them, such as "a + b = 1" or "0 <= precision.z <= 2", as rows of a linear system."""

import ast
import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from betajax.data.names import Term, name_terms
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import quoted, suggestion
from betajax.solvers.quadratic import Constraints


def _linear(node: ast.expr, size: int) -> np.ndarray:
    """The coefficient of each parameter, then the constant."""
    match node:
        case ast.Constant(int() | float() as value):
            return np.append(np.zeros(size), float(value))
        case ast.Name(alias):
            return np.eye(1, size + 1, int(alias[1:]))[0]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
            return _linear(operand, size) * (-1 if isinstance(op, ast.USub) else 1)
        case ast.BinOp(left, op, right):
            first, second = _linear(left, size), _linear(right, size)
            if isinstance(op, ast.Add | ast.Sub):
                return first + second * (-1 if isinstance(op, ast.Sub) else 1)
            if isinstance(op, ast.Mult) and not (first[:-1].any() and second[:-1].any()):
                return first * second[-1] if first[:-1].any() else second * first[-1]
            if isinstance(op, ast.Div) and not second[:-1].any() and second[-1]:
                return first / second[-1]
    raise ValueError("it is not linear")


def _rows(text: str, known: Mapping[str, Term], pattern: re.Pattern[str], size: int) -> list[tuple[np.ndarray, bool]]:
    if unknown := re.search(r"(?<![\w.])[^\W\d][\w.]*(\[[^]]*\])?", pattern.sub("0", text)):
        raise DataError(
            f"'{unknown[0]}' in the constraint '{text}' is not a coefficient.{suggestion(unknown[0], known)} "
            f"The coefficients are {quoted(dict.fromkeys(term.name for term in known.values()), 12)}."
        )
    aliased = pattern.sub(lambda match: f"_{known[match[1]].columns[0]}", text)
    try:
        tree = ast.parse(re.sub(r"(?<![<>=!])=(?!=)", "==", aliased).strip(), mode="eval").body
        if not isinstance(tree, ast.Compare) or not all(isinstance(op, ast.Eq | ast.GtE | ast.LtE) for op in tree.ops):
            raise ValueError("it needs =, <= or >=")
        sides = [_linear(side, size) for side in (tree.left, *tree.comparators)]
        if not np.isfinite(sides).all():
            raise ValueError("it has a number that is not finite")
    except (SyntaxError, ValueError, OverflowError, RecursionError) as error:
        reason = error if isinstance(error, ValueError) else "write it as '2 * a + b <= 1'"
        raise DataError(f"Cannot use the constraint '{text}': {reason}.") from error
    return [
        ((right - left) if isinstance(op, ast.LtE) else (left - right), isinstance(op, ast.Eq))
        for op, (left, right) in zip(tree.ops, itertools.pairwise(sides), strict=True)
    ]


def parse_constraints(texts: str | Sequence[str], names: Mapping[str, Sequence[str]]) -> tuple[Constraints, list[str]]:
    """The system on the user's coefficients, and the text behind each of its rows."""
    texts = [texts] if isinstance(texts, str) else list(texts)
    if not all(isinstance(text, str) for text in texts):
        raise DataError("Constraints are text, such as ['a + b = 1', 'c >= 0'].")
    limits.require_within(limits.CONSTRAINTS, len(texts), "The number of constraints", "Use fewer.")
    known, size = name_terms(names), sum(map(len, names.values()))
    longest_first = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w.])`?({longest_first})`?(?![\w.\[])")
    rows = [(text, *row) for text in texts for row in _rows(text, known, pattern, size)]
    system = np.reshape([row for _, row, _ in rows], (len(rows), size + 1))
    return Constraints(system[:, :-1], -system[:, -1], np.array([equal for *_, equal in rows], bool)), [
        text for text, *_ in rows
    ]
