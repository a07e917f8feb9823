"""A fit's variance components and predicted effects."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from betajax.data.schema import Schema
from betajax.errors import DataError
from betajax.inference.tests import require_level
from betajax.results import storage
from betajax.results.summary import Section, number
from betajax.results.training import Held

ESTIMATED, ZERO, CONFOUNDED = "estimated", "zero", "confounded"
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


def as_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """For JSON, which has neither NaN nor infinity."""
    flat = table.reset_index().replace([np.inf, -np.inf], np.nan)
    return flat.astype(object).where(flat.notna(), None).to_dict("records")


def _interval(profile: np.ndarray, root: float) -> tuple[float, float]:
    from scipy.interpolate import PchipInterpolator

    sd, roots = profile.T
    if len(sd) < 2:
        return 0.0, np.inf
    curve = PchipInterpolator(roots, sd)
    beyond = sd[-1] + (root - roots[-1]) * np.diff(sd)[-1] / np.diff(roots)[-1] if roots[-1] > _OPEN_ENDED else np.inf
    return float(curve(-root)) if roots[0] < -root else 0.0, float(curve(root)) if roots[-1] > root else beyond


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
        lower, upper = np.transpose([_interval(one, -ndtri((1 - level) / 2)) for one in self.profiles])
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
        spread = self.schema.family.submodels[1]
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
        kept = [
            one if effect.columns else None for one, effect in zip(self.predicted, self.schema.effects, strict=True)
        ]
        return {
            "sd": self.sd,
            "stderr": self.stderr,
            "status": self.status,
            "predicted": kept,
            "profiles": self.profiles,
        }

    @classmethod
    def from_stored(cls, schema: Schema, content: Mapping[str, Any]) -> "RandomEffects":
        count, parts = len(schema.effects), zip(schema.effects, content["predicted"], content["profiles"], strict=True)
        predicted, profiles = zip(
            *(
                (storage.array(own, 2, len(effect.levels)) if effect.columns else None, storage.array(one, len(one), 2))
                for effect, own, one in parts
            ),
            strict=True,
        )
        if len(content["status"]) != count or not all((np.diff(one, axis=0) > 0).all() for one in profiles):
            raise ValueError("a variance component's description is wrong")
        sd, stderr = (storage.array(content[key], count) for key in ("sd", "stderr"))
        return cls(schema, sd, stderr, tuple(map(str, content["status"])), list(predicted), profiles.__getitem__)
