"""A fit's variance components and predicted effects."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from betajax.core.interpolation import increasing_cubic
from betajax.data.schema import Schema
from betajax.errors import DataError
from betajax.fitting.fitted import Held
from betajax.inference.pvalues import require_level
from betajax.results import storage
from betajax.results.summary import Section, number

ESTIMATED = "estimated"
ZERO = "zero"
CONFOUNDED = "confounded"
_OPEN_ENDED = 3.0  # a profile that stops short of this signed root has levelled off


def require_effects(random: Held | None) -> Held:
    if random is None:
        raise DataError("This model has no random effects. Add (1 | group) to the formula, or give row_effects.")
    return random


def effect_index(schema: Schema) -> pd.MultiIndex:
    pairs = [(schema.family.submodels[effect.predictor], effect.name) for effect in schema.effects]
    return pd.MultiIndex.from_tuples(pairs, names=["submodel", "group"])


def effect_tables(schema: Schema, predicted: list[np.ndarray | None]) -> dict[str, dict[str, pd.DataFrame]]:
    """By submodel and group. Each of `predicted` is (2, levels), or None if there is none to show."""
    tables: dict[str, dict[str, pd.DataFrame]] = {}
    for (submodel, name), effect, values in zip(effect_index(schema), schema.effects, predicted, strict=True):
        if values is not None:
            labels = effect.labels if effect.columns else None
            tables.setdefault(submodel, {})[name] = pd.DataFrame(values.T, labels, ["effect", "sd"], copy=True)
    return tables


def _interval(profile: np.ndarray, root: float) -> tuple[float, float]:
    """The standard deviations at which the signed root of the deviance is -root and +root."""
    sd, roots = profile.T
    if len(sd) < 2:
        return 0.0, np.inf
    lower = float(increasing_cubic(roots, sd, -root)) if roots[0] < -root else 0.0
    if roots[-1] > root:
        return lower, float(increasing_cubic(roots, sd, root))
    if roots[-1] > _OPEN_ENDED:
        return lower, sd[-1] + (root - roots[-1]) * np.diff(sd)[-1] / np.diff(roots)[-1]
    return lower, np.inf


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """One entry per effect of the schema, on the scale of its linear predictor."""

    schema: Schema
    sd: np.ndarray
    stderr: np.ndarray  # of the deviation; 0 where it is at zero
    status: tuple[str, ...]
    predicted: list[np.ndarray | None]  # the modes and their deviations; None for row effects in a saved model
    profile: Callable[[int], np.ndarray]

    @cached_property
    def profiles(self) -> list[np.ndarray]:
        return [self.profile(index) for index in range(len(self.sd))]

    def table(self, level: float) -> pd.DataFrame:
        from scipy.special import ndtri

        require_level(level)
        lower, upper = np.transpose([_interval(profile, -ndtri((1 - level) / 2)) for profile in self.profiles])
        columns = {"variance": self.sd**2, "sd": self.sd, "stderr": np.where(self.sd > 0, self.stderr, np.nan)}
        return pd.DataFrame(
            columns | {"lower": lower, "upper": upper, "status": self.status}, effect_index(self.schema)
        )

    def section(self, level: float) -> Section:
        rows = [
            [f"{submodel}: {name}", f"{len(effect.levels) or self.schema.counts.used:,}", *map(number, values), status]
            for effect, ((submodel, name), *values, status) in zip(
                self.schema.effects, self.table(level).itertuples(), strict=True
            )
        ]
        header = ["", "levels", "variance", "sd", "std err", f"{100 * level:g}% low", "high", ""]
        return Section("Random intercepts (profile intervals for the sd)", header, rows)

    def notes(self) -> list[str]:
        spread = self.schema.family.formula_submodels[-1]
        meanings = {
            ZERO: "is estimated at zero: the data shows no such variation, and the fit equals the one without it",
            CONFOUNDED: f"cannot be told from the {spread}: the data fixes their joint spread, but not the share of "
            "each. Trust neither by itself; predictions are not affected",
        }
        return [
            f"The variance of '{name}' in the {submodel} {meanings[status]}."
            for (submodel, name), status in zip(effect_index(self.schema), self.status, strict=True)
            if status != ESTIMATED
        ]

    def to_stored(self) -> dict[str, Any]:
        pairs = zip(self.predicted, self.schema.effects, strict=True)
        kept = [values if effect.columns else None for values, effect in pairs]
        return {
            "sd": self.sd,
            "stderr": self.stderr,
            "status": self.status,
            "predicted": kept,
            "profiles": self.profiles,
        }

    @classmethod
    def from_stored(cls, schema: Schema, content: Mapping[str, Any]) -> "RandomEffects":
        count = len(schema.effects)
        predicted = [
            storage.array(values, 2, len(effect.levels)) if effect.columns else None
            for effect, values in zip(schema.effects, content["predicted"], strict=True)
        ]
        profiles = [storage.array(profile, len(profile), 2) for profile in content["profiles"]]
        increasing = all((np.diff(profile, axis=0) > 0).all() for profile in profiles)
        if not (increasing and len(content["status"]) == len(profiles) == count):
            raise ValueError("a variance component's description is wrong")
        sd = storage.array(content["sd"], count)
        stderr = storage.array(content["stderr"], count)
        return cls(schema, sd, stderr, tuple(map(str, content["status"])), predicted, profiles.__getitem__)
