"""Random intercepts: which level of each grouping a row has, for training rows and new rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from betajax.core.families import Family, Support
from betajax.data.formula import Part
from betajax.data.labels import Groups, group_rows
from betajax.data.tables import Selection
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import folded_label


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
        return pd.Index([one[0] if len(one) == 1 else ":".join(map(str, one)) for one in self.levels], name=self.name)

    def codes(self, rows: Selection) -> np.ndarray:
        """Each new row's level, -1 if it has none, or a lower number for each level that is new."""
        codes = np.full(len(rows), -1)
        for name in self.columns:
            if name not in rows.table:
                raise DataError(
                    f"The new rows need the column '{name}'. To average over its levels, add it and leave it empty."
                )
        labelled = ~rows.table.incomplete(self.columns)[rows.positions]
        if not self.columns or not labelled.any():
            return codes
        found = _cells(Selection(rows.table, rows.positions[labelled]), self.columns)
        known = {_spelling(level): place for place, level in enumerate(self.levels)}
        places = np.array([known.get(_spelling(level), -1) for level in found.levels])
        folded = {_folded(level): level for level in self.levels} if (places < 0).any() else {}
        for level in (found.levels[index] for index in np.flatnonzero(places < 0)):
            if (similar := folded.get(_folded(level))) is not None:
                ours, theirs = (":".join(_spelling(one)) for one in (similar, level))
                raise DataError(
                    f"'{self.name}' has the level '{theirs}', and the model knows '{ours}'. Spell them alike."
                )
        codes[labelled] = np.where(places < 0, -2 - np.arange(len(places)), places)[found.codes]
        return codes


def _spelling(level: Sequence[Any]) -> tuple[str, ...]:
    return tuple(map(str, level))


def _folded(level: Sequence[Any]) -> tuple[str, ...]:
    return tuple(map(folded_label, _spelling(level)))


def _cells(rows: Selection, columns: Sequence[str]) -> Groups:
    """The combinations of labels that occur."""
    each, codes = [group_rows(rows[name]) for name in columns], np.zeros(len(rows), int)
    for one in each:
        _, first, codes = np.unique(codes * len(one.levels) + one.codes, return_index=True, return_inverse=True)
    return Groups(list(zip(*([one.levels[code] for code in one.codes[first]] for one in each), strict=True)), codes)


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
