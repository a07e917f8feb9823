"""The functions of a formula that make factors. A function with a `state` keeps there what the training rows gave."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from betajax.data.contrasts import CONTRASTS, Contrasts, Polynomial, Treatment, place_of, treatment_by_place
from betajax.data.labels import Groups, find_levels, group_rows, match_levels
from betajax.data.values import Factor, Logical, State, as_factor, as_list, as_numbers, is_labels
from betajax.messages import limits
from betajax.messages.wording import quoted, suggestion

_CUT_MARGIN = 1e-3  # the share of the range by which R moves the outer breaks outwards


def _with_labels(labels: list[Any], codes: np.ndarray) -> Groups:
    """Keep the labels that occur, in their order. Equal labels become one level."""
    merged, distinct = pd.factorize(np.array(labels, object))
    return group_rows(pd.Categorical.from_codes(merged[codes], pd.Index(distinct, object)))


def _places_among(groups: Groups, levels: list[Any]) -> np.ndarray:
    places = match_levels(groups, levels)
    if (places < 0).any():
        unknown = [groups.levels[code] for code in np.unique(groups.codes[places < 0])]
        raise ValueError(
            f"it has the unknown level {quoted(unknown)}.{suggestion(unknown[0], levels)} "
            f"Its levels are {quoted(levels, 12)}."
        )
    return places


def factor(
    x: Any, levels: Any = None, labels: Any = None, *, contrasts: Any = None, ref: Any = None, ordered: bool = False,
    state: State,
) -> Factor:  # fmt: skip
    if isinstance(levels, Contrasts):
        contrasts = levels
        levels = None
    groups = as_factor(x).groups
    if labels is not None:
        levels = state.setdefault("levels", groups.levels if levels is None else as_list(levels))
    if levels is not None:
        levels = as_list(levels)
        labels = levels if labels is None else as_list(labels)
        if len(labels) != len(levels):
            raise ValueError(f"it has {len(levels)} levels and {len(labels)} labels.")
        groups = _with_labels(labels, _places_among(groups, levels))
    if ref is not None:
        contrasts = Treatment(ref)
    elif contrasts is None and ordered:
        contrasts = Polynomial()
    if isinstance(contrasts, str) and contrasts in CONTRASTS:
        contrasts = CONTRASTS[contrasts]()
    if not isinstance(contrasts, Contrasts | None):
        raise TypeError(f"its contrasts must be one of {quoted(CONTRASTS, 7)}.")
    return Factor(groups, contrasts)


def _with_contrasts(
    x: Any, contrasts: Any = None, *, levels: Any = None, ref: Any = None, base: int | None = None, state: State
) -> Factor:
    chosen = contrasts if base is None else treatment_by_place(base)
    return factor(x, levels, contrasts=chosen, ref=ref, state=state)


def _ordered(x: Any, levels: Any = None, labels: Any = None, *, state: State) -> Factor:
    return factor(x, levels, labels, ordered=True, state=state)


def _relevel(x: Any, ref: Any, *, state: State) -> Factor:
    """Put one level first. As in R, a number is the level's place; a number that is no place is its label."""
    levels, codes = as_factor(x).groups
    if not state:
        is_place = not isinstance(ref, str | bool) and ref in range(1, len(levels) + 1)
        state["first"] = levels[int(ref) - 1 if is_place else place_of(ref, levels)]
    is_first = find_levels(levels, [state["first"]]) == 0
    order = np.argsort(~is_first, kind="stable")
    return Factor(Groups([levels[place] for place in order], np.argsort(order)[codes]))


def _spelt_as_known(part: Any, key: str, state: State) -> Groups:
    """Spell each label as the training rows did, so that 7 in new rows joins the same text as "007" did."""
    levels, codes = as_factor(part).groups
    known = state.setdefault(key, levels)
    places = find_levels(levels, known)
    return Groups([level if place < 0 else known[place] for level, place in zip(levels, places, strict=True)], codes)


def _combinations(parts: tuple[Any, ...], separator: str, state: State) -> Groups:
    """Label the combinations that occur. The first part varies fastest, and a constant part is in every label."""
    factors = {
        place: _spelt_as_known(part, str(place), state) for place, part in enumerate(parts) if not np.isscalar(part)
    }
    if not factors:
        raise TypeError("it needs a column.")
    cells, codes = np.unique([groups.codes for groups in factors.values()][::-1], axis=1, return_inverse=True)
    words = [[part] * cells.shape[1] for part in parts]
    for (place, groups), cell_codes in zip(factors.items(), cells[::-1], strict=True):
        words[place] = [groups.levels[code] for code in cell_codes]
    return Groups([separator.join(map(str, cell)) for cell in zip(*words, strict=True)], codes.ravel())


def _interaction(*parts: Any, sep: str = ".", drop: bool = True, state: State) -> Factor:
    groups = _combinations(parts, sep, state)
    if len(set(groups.levels)) < len(groups.levels):
        raise ValueError(f"two combinations get the same label. Pass a `sep` other than '{sep}'.")
    return Factor(groups)


def _as_text(groups: Groups) -> Factor:
    labels, places = np.unique(np.array([str(level) for level in groups.levels], object), return_inverse=True)
    return Factor(Groups(labels.tolist(), places[groups.codes]), is_text=True)


def as_numeric(x: Any, *, state: State) -> np.ndarray:
    """Convert as R does: text is read as numbers, and a factor gives its levels' places, counted from 1."""
    if not state:
        has_codes = is_labels(x) and not as_factor(x).is_text
        state["levels"] = as_factor(x).groups.levels if has_codes else None
    if state["levels"] is not None:
        return _places_among(as_factor(x).groups, state["levels"]) + 1.0
    if not is_labels(x):
        return as_numbers(x)
    levels, codes = as_factor(x).groups
    return np.array(levels, float)[codes]


def _interval_labels(breaks: np.ndarray, include_lowest: bool, right: bool, digits: int) -> list[str]:
    for shown in range(min(digits, 17), 18):
        ends = [f"{end + 0.0:.{shown}g}".replace("inf", "Inf") for end in breaks]
        if len(set(ends)) == len(ends):
            break
    form = "({},{}]" if right else "[{},{})"
    labels = [form.format(*ends[place : place + 2]) for place in range(len(ends) - 1)]
    if include_lowest:
        outer = 0 if right else -1
        labels[outer] = f"[{labels[outer][1:-1]}]"
    return labels


def cut(
    x: Any, breaks: Any, labels: Any = None, include_lowest: bool = False, right: bool = True, dig_lab: int = 3,
    *, state: State,
) -> Factor | np.ndarray:  # fmt: skip
    if np.size(breaks) == 1:
        limits.require_within(limits.FACTOR_LEVELS, breaks, "The number of intervals in cut()", "Use fewer.")
        low, high = state.setdefault("range", [float(x.min()), float(x.max())])
        breaks = np.linspace(low, high, int(breaks) + 1)
        breaks[[0, -1]] += _CUT_MARGIN * (high - low) * np.array([-1, 1])
    breaks = np.sort(as_numbers(breaks))
    if not (np.diff(breaks) > 0).all():
        raise ValueError("its breaks must differ.")
    codes = np.searchsorted(breaks, x, side="left" if right else "right") - 1
    if include_lowest:
        codes[x == breaks[0]] = 0
        codes[x == breaks[-1]] = len(breaks) - 2
    outside = (codes < 0) | (codes > len(breaks) - 2)
    if outside.any():
        raise ValueError(f"{x[outside][0]:g} lies outside its breaks. Widen them, or pass include.lowest=TRUE.")
    if labels is False:
        return codes + 1.0
    labels = _interval_labels(breaks, include_lowest, right, dig_lab) if labels is None else as_list(labels)
    if len(labels) != len(breaks) - 1:
        raise ValueError(f"it has {len(breaks) - 1} intervals and {len(labels)} labels.")
    return Factor(_with_labels(labels, codes))


def is_among(x: Any, choices: Any) -> Logical:
    """Compute R's %in%."""
    if not is_labels(x) and not any(isinstance(choice, str) for choice in as_list(choices)):
        return Logical(np.isin(as_numbers(x), as_numbers(choices)).astype(float))
    if isinstance(x, str):
        x = np.array([x], object)
    return Logical((match_levels(as_factor(x).groups, as_list(choices)) >= 0).astype(float))


# A bare column that is given to one of these is read as labels.
FACTOR_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "factor": factor,
    "as.factor": factor,
    "C": _with_contrasts,
    "ordered": _ordered,
    "as.ordered": _ordered,
    "relevel": _relevel,
    "droplevels": lambda x: replace(as_factor(x), is_text=False),
    "interaction": _interaction,
    "paste": lambda *parts, sep=" ", state: _as_text(_combinations(parts, sep, state)),
    "paste0": lambda *parts, state: _as_text(_combinations(parts, "", state)),
    "as.character": lambda x, *, state: _as_text(_combinations((x,), "", state)),
}
