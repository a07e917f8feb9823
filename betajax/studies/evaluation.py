"""Held-out predictions, and the scores that the field reports for them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from betajax.core.families import Support
from betajax.inference.distribution import Distribution
from betajax.results.labels import as_records
from betajax.results.summary import Section, Summary

_NODES = 32  # on each side of the response
_REACH = 8.0  # in standard deviations from the mean
MEAN = "(mean)"
POOLED = "(pooled)"
_HEADINGS = {"rmse": "RMSE", "pearson": "r", "condition_rmse": "cond RMSE", "condition_pearson": "cond r"}
_HEADINGS |= {"log_score": "log score", "crps": "CRPS"}


def crps(distribution: Distribution, y: np.ndarray) -> np.ndarray:
    """The integral of (F(t) - [t ≥ y])², by Gauss–Legendre on each side of y, with nodes drawn towards the ends."""
    if (
        type(distribution) is Distribution
        and (exact := distribution.family.crps(y, distribution.predictors)) is not None
    ):
        return exact
    mean = distribution.mean()
    reach = _REACH * np.sqrt(distribution.variance())
    low = mean - reach
    high = mean + reach
    if distribution.family.support is not Support.REAL_LINE:
        low = np.maximum(low, 0)
        high = np.minimum(high, 1)
    middle = np.clip(y, low, high)
    total = np.abs(y - middle)
    for node, plain_weight in zip(*np.polynomial.legendre.leggauss(_NODES), strict=True):
        share = (2 + 3 * node - node**3) / 4
        weight = plain_weight * 0.75 * (1 - node**2)
        total += weight * (middle - low) * distribution.cdf(low + share * (middle - low)) ** 2
        total += weight * (high - middle) * (1 - distribution.cdf(middle + share * (high - middle))) ** 2
    return total


def _agreement(observed: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """RMSE, and Pearson's correlation, which is NaN with fewer than three points or if either side is constant."""
    shares = weights / weights.sum()
    pair = np.array([observed, predicted])
    centred = pair - (pair @ shares)[:, None]
    spreads = np.sqrt(centred**2 @ shares)
    defined = len(shares) > 2 and (spreads > 1e-12 * np.abs(pair).max()).all()
    pearson = centred.prod(axis=0) @ shares / spreads.prod() if defined else np.nan
    return float(np.sqrt((observed - predicted) ** 2 @ shares)), float(pearson)


def _scores(rows: pd.DataFrame) -> dict[str, float]:
    observed, predicted, weights = (rows[name].to_numpy() for name in ("observed", "predicted", "weight"))
    found = {"rows": float(len(rows))}
    found["rmse"], found["pearson"] = _agreement(observed, predicted, weights)
    if "condition" in rows:
        codes = pd.factorize(rows["condition"])[0]
        means = [np.bincount(codes, weights * values) / np.bincount(codes, weights) for values in (observed, predicted)]
        found["condition_rmse"], found["condition_pearson"] = _agreement(means[0], means[1], np.ones(len(means[0])))
    covered = (rows["lower"] <= observed) & (observed <= rows["upper"])
    averaged = {"log_score": rows["log_score"], "crps": rows["crps"], "coverage": covered}
    return found | {name: float(np.average(values, weights=weights)) for name, values in averaged.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """`predictions` has a line per model and held-out row. `row` counts the table's rows from 0."""

    predictions: pd.DataFrame
    facts: Mapping[str, str]
    notes: tuple[str, ...]

    @cached_property
    def _table(self) -> pd.DataFrame:
        parts = {}
        for model, rows in self.predictions.groupby("model", sort=False):
            each = pd.DataFrame({str(group): _scores(own) for group, own in rows.groupby("group", sort=False)}).T
            parts[model] = pd.concat([each, pd.DataFrame({MEAN: each.mean(skipna=False), POOLED: _scores(rows)}).T])
        return pd.concat(parts, names=["model", "group"])

    def table(self) -> pd.DataFrame:
        """By (model, held-out group), then "(mean)" over the groups and "(pooled)" over all rows together."""
        return self._table.copy()

    def summary(self) -> Summary:
        """The scores as a printable table per model."""
        table = self._table.drop(columns="rows")
        header = ["", *(_HEADINGS.get(name, name) for name in table)]

        def section(title: str, part: pd.DataFrame) -> Section:
            rows = [
                [name, *("-" if np.isnan(value) else f"{value:.3f}" for value in values)]
                for name, *values in part.itertuples()
            ]
            return Section(title, header, rows)

        sections = [section(str(model), table.loc[model].drop([POOLED])) for model in table.index.unique("model")]
        sections.append(section("All held-out rows together", table.xs(POOLED, level="group")))
        return Summary.of("Held-out evaluation", self.facts, sections, self.notes)

    def to_dict(self) -> dict[str, Any]:
        """The scores and notes, as JSON can hold them."""
        return {"scores": as_records(self._table), "notes": list(self.notes)}

    def __repr__(self) -> str:
        return str(self.summary())
