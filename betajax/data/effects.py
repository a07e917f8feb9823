"""Random intercepts: which level of each grouping a row has, for training rows and new rows."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from betajax.core.families import Family, Support
from betajax.data.formula import Part
from betajax.data.labels import Groups, find_levels, group_rows, without_slips
from betajax.data.tables import Selection
from betajax.errors import DataError
from betajax.messages import limits


class Effect(NamedTuple):
    """One variance component: a normal intercept in one predictor, per level or, with no columns, per row."""

    predictor: int
    columns: tuple[str, ...] = ()
    levels: tuple[tuple[Any, ...], ...] = ()  # a label per column

    @property
    def name(self) -> str:
        return ":".join(self.columns) or "(row)"

    @property
    def labels(self) -> pd.Index:
        labels = [level[0] if len(level) == 1 else ":".join(map(str, level)) for level in self.levels]
        return pd.Index(labels, name=self.name)

    def codes(self, rows: Selection) -> np.ndarray:
        """Each new row's level, -1 if it has none, or a lower number for each level that is new."""
        codes = np.full(len(rows), -1)
        labelled = np.ones(len(rows), bool)
        for name in self.columns:
            if name not in rows.table:
                raise DataError(
                    f"The new rows need the column '{name}'. To average over its levels, add it and leave it empty."
                )
            labelled &= ~rows.labels(name).isna()
        if not self.columns or not labelled.any():
            return codes
        found = _cells(Selection(rows.table, rows.positions[labelled]), self.columns)
        by_column = zip(self.columns, zip(*found.levels, strict=True), zip(*self.levels, strict=True), strict=True)
        respelt = zip(*(_as_known(name, new, known) for name, new, known in by_column), strict=True)
        known_places = {level: place for place, level in enumerate(self.levels)}
        places = np.array([known_places.get(level, -1) for level in respelt])
        codes[labelled] = np.where(places < 0, -2 - np.arange(len(places)), places)[found.codes]
        return codes


def _as_known(name: str, new: Sequence[Any], known: Sequence[Any]) -> list[Any]:
    """One column's new labels as the model spells them, and None for those that it does not know."""
    known = list(dict.fromkeys(known))
    places = find_levels(new, known)
    if (places < 0).any():
        spellings = {without_slips(str(label)): label for label in known}
        differ_on_purpose = len(spellings) < len(known)
        for label in () if differ_on_purpose else itertools.compress(new, places < 0):
            if (similar := spellings.get(without_slips(str(label)))) is not None:
                raise DataError(f"'{name}' has the level '{label}', and the model knows '{similar}'. Spell them alike.")
    return [known[place] if place >= 0 else None for place in places]


def _cells(rows: Selection, columns: Sequence[str]) -> Groups:
    """The combinations of labels that occur."""
    groupings = [group_rows(rows.labels(name)) for name in columns]
    codes = np.zeros(len(rows), int)
    for grouping in groupings:
        combined = codes * len(grouping.levels) + grouping.codes
        _, first_rows, codes = np.unique(combined, return_index=True, return_inverse=True)
    labels = ([grouping.levels[code] for code in grouping.codes[first_rows]] for grouping in groupings)
    return Groups(list(zip(*labels, strict=True)), codes)


def learn_effects(parts: Sequence[Part], rows: Selection) -> list[tuple[Effect, np.ndarray]]:
    found = []
    for predictor, part in enumerate(parts):
        for columns in part.groups:
            if predictor > 1:
                raise DataError("Random intercepts go in the mean and the precision, not in the other submodels.")
            for name in columns:
                rows.require_plausible_labels(name, numbers_too=False)
            levels, codes = _cells(rows, columns)
            found.append((Effect(predictor, columns, tuple(levels)), codes))
            if len(levels) == 1:
                raise DataError(f"'{':'.join(columns)}' has a single level, so it has no variance. Remove that term.")
    limits.require_within(limits.VARIANCE_COMPONENTS, len(found), "The number of random intercepts", "Use fewer.")
    return found


def require_unlimited_predictors(family: Family, effects: Sequence[Effect]) -> None:
    limited = (family.link == "log" and family.support is not Support.REAL_LINE, family.precision_link != "log")
    for effect in effects:
        if limited[effect.predictor]:
            raise DataError(
                f"A normal random effect would take the {family.submodels[effect.predictor]} outside the range of its "
                "link. Use the default link."
            )
