"""Contrasts: how a factor's levels become one column fewer than there are levels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betajax.data.labels import find_levels
from betajax.messages.wording import quoted


def place_of(label: Any, levels: list[Any]) -> int:
    """Find a label among the levels, whether it is written as a number or as text."""
    place = int(find_levels([label], levels)[0])
    if place < 0:
        raise ValueError(f"'{label}' is not among its levels, {quoted(levels, 12)}.")
    return place


class Contrasts:
    def coding(self, levels: list[Any]) -> tuple[list[str], np.ndarray]:
        """Return the columns' names, and their values as an array of (columns, levels)."""
        raise NotImplementedError


@dataclass(frozen=True)
class Treatment(Contrasts):
    """Each level is compared with a baseline, which is given by its label or else by its place."""

    label: Any = None
    place: int = 0

    def baseline(self, levels: list[Any]) -> int:
        return range(len(levels))[self.place] if self.label is None else place_of(self.label, levels)


@dataclass(frozen=True)
class Sum(Contrasts):
    def coding(self, levels: list[Any]) -> tuple[list[str], np.ndarray]:
        values = np.eye(len(levels) - 1, len(levels))
        values[:, -1] = -1
        return [f"S.{level}" for level in levels[:-1]], values


@dataclass(frozen=True)
class Helmert(Contrasts):
    reverse: bool
    scale: bool

    def coding(self, levels: list[Any]) -> tuple[list[str], np.ndarray]:
        count = len(levels)
        earlier = np.arange(1, count)[:, None]
        values = earlier * np.eye(count - 1, count, 1) - np.tri(count - 1, count)
        if self.scale:
            values /= earlier + 1
        if self.reverse:
            return [f"H.{level}" for level in levels[1:]], values
        return [f"H.{level}" for level in levels[:-1]], values[::-1, ::-1]


@dataclass(frozen=True)
class Differences(Contrasts):
    backward: bool

    def coding(self, levels: list[Any]) -> tuple[list[str], np.ndarray]:
        count = len(levels)
        values = np.arange(1, count)[:, None] / count - np.tri(count - 1, count)
        if self.backward:
            return [f"D.{level}" for level in levels[1:]], values
        return [f"D.{level}" for level in levels[:-1]], -values


@dataclass(frozen=True)
class Polynomial(Contrasts):
    scores: Sequence[float] | None = None

    def coding(self, levels: list[Any]) -> tuple[list[str], np.ndarray]:
        scores = np.arange(len(levels)) if self.scores is None else np.asarray(self.scores, float)
        if len(np.unique(scores)) != len(levels) or len(scores) != len(levels):
            raise ValueError("each level needs a score of its own.")
        scores = scores - scores.mean()
        values = np.full((len(levels), len(levels)), len(levels) ** -0.5)
        for degree in range(1, len(levels)):
            column = scores * values[degree - 1]
            column -= (values[:degree] @ column) @ values[:degree]
            values[degree] = column / np.linalg.norm(column)
        names = [".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, len(levels)))]
        return names[: len(levels) - 1], values[1:]


def treatment_by_place(base: int) -> Treatment:
    """R counts the baseline's place from 1."""
    if base < 1 or base != int(base):
        raise ValueError("`base` is the baseline's place among the levels, counted from 1.")
    return Treatment(place=int(base) - 1)


def _treatment(n: Any = None, base: Any = None) -> Treatment:
    """R writes contr.treatment(3, base=2), with the number of levels and a place. One argument alone is a label."""
    if n is not None and base is not None:
        return treatment_by_place(base)
    return Treatment(n if base is None else base)


def _polynomial(n: Any = None, scores: Sequence[float] | None = None) -> Polynomial:
    return Polynomial(n if isinstance(n, list) else scores)


# R's functions take the number of levels first. The data gives that number, so it is not needed.
CONTRASTS: dict[str, Callable[..., Contrasts]] = {
    "contr.treatment": _treatment,
    "Treatment": lambda reference=None: Treatment(reference),
    "contr.SAS": lambda base=None: Treatment(base, place=-1),
    "contr.sum": lambda n=None: Sum(),
    "contr.helmert": lambda reverse=True, scale=False: Helmert(bool(reverse), bool(scale)),
    "contr.diff": lambda backward=True: Differences(bool(backward)),
    "contr.poly": _polynomial,
}
