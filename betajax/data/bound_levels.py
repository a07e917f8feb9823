"""Levels whose rows all lie on one bound, such as a hidden reference that everyone rates 100.

The likelihood is highest when such a level's coefficient is infinite. Its rows then have probability 1, and say
nothing about the other coefficients. So they are set aside, and the level is predicted to be on that bound.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from betajax.data.labels import Groups, match_levels


class BoundLevel(NamedTuple):
    """A level of one of the mean's factors, or a combination of levels in an interaction."""

    factors: tuple[str, ...]  # their expressions
    labels: tuple[Any, ...]  # one per factor
    side: int  # 0 for the lower bound, and 1 for the upper
    rows: int
    was_baseline: bool


def find_bound_levels(
    terms: Sequence[tuple[str, ...]], groups: Mapping[str, Groups], baselines: Mapping[str, int], unit: np.ndarray
) -> tuple[tuple[BoundLevel, ...], np.ndarray]:
    """The levels, and each row's side, which is NaN for a row that is in none of them.

    `groups` and `baselines` are by expression. Setting one level aside can leave another wholly on a bound.
    """
    sides = np.full(len(unit), np.nan)
    found: list[BoundLevel] = []
    cells = {
        term: np.unique(np.ravel_multi_index(*_codes_and_sizes(term, groups)), return_inverse=True)[1]
        for term in sorted(terms, key=len)
        if term and all(factor in groups for factor in term)
    }
    known = -1
    while len(found) > known:
        known = len(found)
        for term, codes in cells.items():
            for side in (0, 1):
                remaining = np.isnan(sides)
                counts = np.bincount(codes, remaining)
                on_it = (counts > 0) & (counts == np.bincount(codes, remaining & (unit == side)))
                rows = np.flatnonzero(remaining & on_it[codes])
                sides[rows] = side
                for row in rows[np.unique(codes[rows], return_index=True)[1]]:
                    places = [int(groups[factor].codes[row]) for factor in term]
                    labels = tuple(groups[factor].levels[place] for factor, place in zip(term, places, strict=True))
                    was_baseline = len(term) == 1 and places[0] == baselines.get(term[0])
                    found.append(BoundLevel(term, labels, side, int(counts[codes[row]]), was_baseline))
    return tuple(found), sides


def _codes_and_sizes(term: tuple[str, ...], groups: Mapping[str, Groups]) -> tuple[Any, Any]:
    return [groups[factor].codes for factor in term], [len(groups[factor].levels) for factor in term]


def sides_of(levels: Sequence[BoundLevel], groups_of: Callable[[str], Groups], count: int) -> np.ndarray:
    """For new rows: the side of the first of these levels that each row has, or NaN."""
    places: dict[str, dict[Any, int]] = {}
    for level in levels:
        for factor, label in zip(level.factors, level.labels, strict=True):
            known = places.setdefault(factor, {})
            known.setdefault(label, len(known))
    codes = {factor: match_levels(groups_of(factor), list(known)) for factor, known in places.items()}
    sides = np.full(count, np.nan)
    for level in reversed(levels):
        pairs = zip(level.factors, level.labels, strict=True)
        sides[np.all([codes[factor] == places[factor][label] for factor, label in pairs], axis=0)] = level.side
    return sides
