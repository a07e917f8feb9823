"""Formula text to terms: `response ~ mean terms | precision terms`. formulaic expands the operators."""

import functools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from formulaic import Formula as FormulaicFormula
from formulaic import SimpleFormula
from formulaic.errors import FormulaicError

from betajax.data.expressions import QUOTED, column_expression, expression
from betajax.data.tables import Table
from betajax.errors import DataError
from betajax.messages import limits

Term = tuple[str, ...]  # the expressions that it multiplies; the intercept has none
_NAME = r"`[^`]*`|[^\W\d][\w.]*"


class Part(NamedTuple):
    """One submodel's side of a formula."""

    terms: tuple[Term, ...]
    offsets: tuple[str, ...] = ()
    groups: tuple[tuple[str, ...], ...] = ()  # the columns whose combinations each have a random intercept

    @property
    def factors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for text in self.factors + self.offsets for name in expression(text).columns))

    def check(self) -> None:
        """Hold every expression to the allow-list, and every term to the limits."""
        for text in self.factors + self.offsets:
            expression(text)
        for term in self.terms:
            limits.require_within(limits.FACTORS_IN_A_TERM, len(term), f"The order of '{':'.join(term)}'", "Lower it.")


def split_outside_brackets(text: str, separators: str) -> list[str]:
    pieces, depth, start = [], 0, 0
    for match in re.finditer(rf"{QUOTED}|.", text, re.DOTALL):
        depth += (match[0] in ("(", "[", "{")) - (match[0] in (")", "]", "}"))
        if depth == 0 and len(match[0]) == 1 and match[0] in separators:
            pieces.append(text[start : match.start()])
            start = match.end()
    return [*pieces, text[start:]]


@functools.lru_cache(maxsize=256)
def split_formula(text: str) -> tuple[str, tuple[str, ...]]:
    """The response (empty if there is none) and each submodel's text."""
    limits.require_within(
        limits.FORMULA_CHARACTERS, len(text), "The formula's length", "Use '.' or Model.from_arrays for many columns."
    )
    sides = split_outside_brackets(text, "~")
    if len(sides) != 2:
        raise DataError(
            f"The formula '{text}' needs one '~' and balanced brackets, as in 'y ~ mean terms | precision terms'."
        )
    return _with_powers(sides[0].strip()), tuple(split_outside_brackets(sides[1], "|"))


def _with_powers(text: str) -> str:
    """R's ^ is Python's **."""
    return re.sub(rf"{QUOTED}|\^", lambda match: "**" if match[0] == "^" else match[0], text)


def _without_groups(text: str) -> tuple[str, tuple[tuple[str, ...], ...]]:
    """Take out each (1 | g). `a:b` groups by combinations, and `a/b` is short for a and a:b."""
    fixed: list[str] = []
    groups: dict[frozenset[str], tuple[str, ...]] = {}
    for summand in split_outside_brackets(text, "+"):
        inner, *removed = (piece.strip() for piece in split_outside_brackets(summand, "-"))
        sides = split_outside_brackets(inner[1:-1], "|") if inner[:1] + inner[-1:] == "()" else []
        if len(sides) < 2:
            fixed.append(summand)
            continue
        if len(sides) > 2 or sides[0].strip() != "1":
            raise DataError(f"'{inner}' is not a random intercept, which is written (1 | group). Slopes cannot vary.")
        fixed += [f"{'' if fixed else '1'} - {term}" for term in removed]
        columns: tuple[str, ...] = ()
        for nested in split_outside_brackets(sides[1], "/"):
            for factor in split_outside_brackets(nested, ":"):
                bare = re.sub(r"^(?:factor|C|as\.factor)\((.*)\)$", r"\1", factor.strip())
                if (name := expression(bare).column) is None:
                    raise DataError(f"In '{inner}', group by a column, by a:b or by a/b.")
                columns += (name,)
            groups.setdefault(frozenset(columns), columns)
    return "+".join(fixed) or "1", tuple(groups.values())


@functools.lru_cache(maxsize=256)
def parse_part(text: str, dot: tuple[str, ...] = ()) -> Part:
    """`dot` lists the columns that '.' stands for."""
    if not text.strip():
        raise DataError("A part of the formula is empty. Write 1 for a constant.")
    text, groups = _without_groups(_with_powers(text))
    if re.search(r"\(\s*1\s*\|", re.sub(QUOTED, "", text)):
        raise DataError(f"In '{text.strip()}', a random intercept must stand alone, as + (1 | group).")
    limits.require_within(
        limits.FORMULA_TERMS, _most_terms(text, len(dot)), "The formula's number of terms", "Use fewer interactions."
    )
    try:
        parsed = FormulaicFormula(text, _context={"__formulaic_variables_available__": dot})
    except (FormulaicError, SyntaxError, ValueError, RecursionError) as error:
        reason = re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines()[0]
        raise DataError(
            f"Cannot read '{text.strip()}' in the formula: {reason} "
            "A column name with spaces or symbols needs `backticks`."
        ) from error
    if not isinstance(parsed, SimpleFormula):
        raise DataError(f"'{text.strip()}' has a '|' or '~' inside brackets, which is not a term.")

    terms, offsets = [], []
    for term in parsed:
        factors = [factor for factor in term.factors if (factor.eval_method.value, factor.expr) != ("literal", "1")]
        texts = tuple(
            column_expression(factor.expr) if factor.eval_method.value == "lookup" else factor.expr
            for factor in factors
        )
        offset = [factor for factor in texts if factor.startswith("offset(")]
        if any(factor.eval_method.value == "literal" for factor in factors) or (offset and len(texts) > 1):
            raise DataError(f"'{term}' is not a valid term. Arithmetic goes inside I(), and an offset stands alone.")
        if offset:
            offsets.append(offset[0].removeprefix("offset"))
        else:
            terms.append(texts)
    if re.search(r"-\s*offset\(", text):
        raise DataError("An offset cannot be subtracted. Write + offset(-x).")
    part = Part(tuple(terms), tuple(offsets), groups)
    part.check()
    return part


def _most_terms(text: str, dot: int) -> float:
    """An upper bound on the work of expanding a part, found without expanding it."""
    text = text.strip()
    if len(summands := split_outside_brackets(text, "+-")) > 1:
        return sum(_most_terms(summand, dot) for summand in summands)
    if len(factors := split_outside_brackets(text.replace("**", "^"), "*:/")) > 1:
        crossed = len(split_outside_brackets(text.replace("**", "^"), "*/")) > 1
        return functools.reduce(lambda a, b: a * b, (_most_terms(factor, dot) + crossed for factor in factors), 1.0)
    base, *powers = split_outside_brackets(text.replace("**", "^"), "^")
    if powers:
        power = powers[0].strip("() ")
        if len(powers) > 1 or not power.isdecimal() or int(power[:3]) > limits.FACTORS_IN_A_TERM:
            raise DataError(f"In '{text}', the power must be a whole number up to {limits.FACTORS_IN_A_TERM}.")
        return float(min(_most_terms(base, dot), 1e9) ** int(power))
    if text.startswith("(") and text.endswith(")") and text.count("(") < 200:
        return _most_terms(text[1:-1], dot)
    return dot if text == "." else 1


def parse_parts(texts: Sequence[str], table: Table, not_spare: Collection[str]) -> list[Part]:
    """Parse each submodel. '.' stands for the other columns, less those that serve as offsets or groups."""
    dotted = any(re.search(r"(?<![\w.])\.(?![\w.])", re.sub(QUOTED, "", text)) for text in texts)
    if not dotted:
        return [parse_part(text) for text in texts]
    for piece in (piece for text in texts for piece in split_outside_brackets(text, "-")[1:]):
        if re.fullmatch(_NAME, removed := split_outside_brackets(piece, "+")[0].strip()):
            table.require(removed.strip("`"))  # a misspelt name would leave its column in the model
    typed = {
        table.spelling(name): name for text in texts for name in (one.strip("`") for one in re.findall(_NAME, text))
    }
    spare_columns = [typed.get(name, name) for name in table.names if name not in not_spare]
    first_pass = [parse_part(text, tuple(spare_columns[:1])) for text in texts]
    taken = {name for part in first_pass for offset in part.offsets for name in expression(offset).columns}
    taken |= {name for part in first_pass for columns in part.groups for name in columns}
    return [parse_part(text, tuple(name for name in spare_columns if name and name not in taken)) for text in texts]
