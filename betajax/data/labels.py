"""Labels: which level of a factor or grouping each row has."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Groups(NamedTuple):
    """Which level of a factor each row has."""

    levels: list[Any]
    codes: np.ndarray


def plain_level(level: Any) -> Any:
    """A level as JSON holds it. Whole numbers are ints, so that 2 and 2.0 are one level."""
    if isinstance(level, bool | np.bool_):
        return bool(level)
    if isinstance(level, int | float | np.number):
        return int(level) if float(level).is_integer() else float(level)
    return str(level)


def group_rows(values: Any) -> Groups:
    """The levels that occur, in the column's own order if it has one and sorted otherwise."""
    if isinstance(values, pd.Categorical):
        used = np.bincount(values.codes, minlength=len(values.categories)) > 0
        levels, codes = values.categories[used], (np.cumsum(used) - 1)[values.codes]
    else:
        codes, levels = pd.factorize(np.asarray(values), sort=True, use_na_sentinel=False)
    return Groups([plain_level(level) for level in levels.tolist()], codes)


def match_levels(found: Groups, levels: list[Any]) -> np.ndarray:
    """Each row's place in `levels`, or -1. A level is the same whether it comes as a number or as its text."""
    places = {str(level): place for place, level in enumerate(levels)} | {level: at for at, level in enumerate(levels)}
    return np.array([places.get(level, places.get(str(level), -1)) for level in found.levels], int)[found.codes]
