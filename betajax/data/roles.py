"""Which columns a model uses as labels. That is known before any column is converted, and decides its type."""

import functools
import re
from collections.abc import Collection, Iterable

from betajax.data.expressions import expression
from betajax.data.formula import Part
from betajax.data.tables import Roles

_NAME = r"`[^`]*`|[\w.]+"
_FACTOR_OF_A_COLUMN = re.compile(rf"(?<![\w.])(?:factor|C|as\.factor)\(\s*({_NAME})\s*[,)]")


@functools.lru_cache(maxsize=256)
def names_in(formula: str) -> frozenset[str]:
    """Every word of a formula that could name a column."""
    return frozenset(name.strip("`") for name in re.findall(_NAME, formula))


def declared_factor(text: str) -> str | None:
    """The column, if the text is such as factor(column)."""
    match = _FACTOR_OF_A_COLUMN.match(text)
    return match[1].strip("`") if match else None


def roles_in(
    formula: str, parts: Iterable[Part], groups: Iterable[str] = (), known_factors: Collection[str] = ()
) -> Roles:
    """`groups` are further columns that group the rows. `known_factors` are the terms that were factors in training."""
    grouping = set(groups)
    factors: set[str] = set()
    others: set[str] = set()
    for part in parts:
        grouping.update(*part.groups)
        for text in (*part.factors, *part.offsets):
            parsed = expression(text)
            column = declared_factor(text) or (parsed.column if text in known_factors else None)
            if column is None:
                others.update(parsed.columns)
            else:
                factors.add(column)
    declared = frozenset(name.strip("`") for name in _FACTOR_OF_A_COLUMN.findall(formula))
    return Roles(frozenset((factors | grouping) - others), frozenset(grouping - factors), declared)
