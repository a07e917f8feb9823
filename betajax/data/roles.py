"""Which columns a model uses as labels. That is known before any column is converted, and decides its type."""

import functools
import re
from collections import Counter
from collections.abc import Collection, Iterable

from betajax.data.expressions import expression, is_column
from betajax.data.factors import FACTOR_FUNCTIONS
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


@functools.lru_cache(maxsize=4096)
def label_columns(text: str) -> frozenset[str]:
    """The columns that an expression only ever gives to functions such as factor()."""
    nodes = list(expression(text).tree.walk())
    calls = (node for node in nodes if any(map(node.is_call, FACTOR_FUNCTIONS)))
    as_labels = Counter(child.name for call in calls for child in call.children if is_column(child))
    in_all = Counter(node.name for node in nodes if is_column(node))
    return frozenset(name for name, count in as_labels.items() if count == in_all[name])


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
            is_known_factor = parsed.column is not None and text in known_factors
            labels = set(parsed.columns if is_known_factor else label_columns(text))
            factors |= labels
            others |= set(parsed.columns) - labels
    declared = frozenset(name.strip("`") for name in _FACTOR_OF_A_COLUMN.findall(formula))
    return Roles(frozenset((factors | grouping) - others), frozenset(grouping - factors), declared)
