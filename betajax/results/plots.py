"""Plots that check a fit. Each returns a matplotlib figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betajax.fitting.fitted import Fitted
from betajax.inference import marginal
from betajax.inference.quantities import training_distribution
from betajax.inference.residuals import normal_scores
from betajax.results.figures import panels_for

_POINTS_SHOWN = 5000
_MOST_PANELS = 12
_MOST_LABELS = 30
_GUIDE = {"color": "black", "linewidth": 0.8, "linestyle": ":"}


def _means(fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """Predicted and observed, in the user's units."""
    bounds = fitted.schema.bounds
    predicted = training_distribution(fitted, "A plot").mean()
    return bounds.from_unit(predicted), bounds.from_unit(fitted.training_for("A plot").dataset.response)


def _bins(values: np.ndarray) -> list[np.ndarray]:
    """Rows in order of value, in groups of about equal size. Ties stay together."""
    count = int(np.clip(len(values) // 15, 2, 12))
    codes = np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]


def _averages(values: np.ndarray, bins: Sequence[np.ndarray]) -> list[float]:
    return [values[rows].mean() for rows in bins]


def residuals(fitted: Fitted, seed: int) -> Any:
    figure, panels = panels_for(["Against the fitted mean", "In row order"], 4.8, 3.6)
    scores = normal_scores(fitted, seed)
    predicted = _means(fitted)[0]
    # Of many rows, a sample and the most extreme are drawn.
    shown = np.union1d(
        np.random.default_rng(seed).permutation(len(scores))[:_POINTS_SHOWN], np.argsort(-np.abs(scores))[:50]
    )
    rows = fitted.training_for("A plot").dataset.positions + 1
    for panel, across, label in zip(
        panels, (predicted, rows), (f"fitted {fitted.schema.response.name}", "row"), strict=True
    ):
        panel.scatter(across[shown], scores[shown], s=9, alpha=0.45, linewidths=0)
        bins = _bins(across)
        panel.plot(_averages(across, bins), _averages(scores, bins), color="C1")
        for height in (-1.96, 0, 1.96):
            panel.axhline(height, **_GUIDE)
        panel.set_xlabel(label, parse_math=False)
    panels[0].set_ylabel("quantile residual (line: local mean)")
    return figure


def qq(fitted: Fitted, level: float, seed: int) -> Any:
    from scipy.special import betaincinv, ndtri

    figure, (panel,) = panels_for(["Normal Q-Q plot of the quantile residuals"], 5, 4.4)
    scores = np.sort(normal_scores(fitted, seed))
    count = len(scores)
    lower = np.unique(np.geomspace(1, count // 2 + 1, _POINTS_SHOWN // 2).round().astype(int))
    ranks = np.union1d(lower, count + 1 - lower)
    low, middle, high = ndtri(betaincinv(ranks, count + 1 - ranks, [[(1 - level) / 2], [0.5], [(1 + level) / 2]]))
    panel.fill_between(middle, low, high, color="0.85", label=f"{100 * level:g}% envelope, point by point")
    panel.plot(middle, middle, **_GUIDE)
    panel.scatter(middle, scores[ranks - 1], s=9, linewidths=0)
    panel.set(xlabel="expected", ylabel="observed")
    panel.legend(frameon=False, loc="upper left")
    return figure


def calibration(fitted: Fitted, seed: int) -> Any:
    from scipy.special import ndtr

    figure, (means, ranks) = panels_for(["Of the mean", "Of the distribution"], 4.8, 3.8)
    predicted, observed = _means(fitted)
    groups = _bins(predicted)
    errors = [1.96 * (observed - predicted)[rows].std() / np.sqrt(len(rows)) for rows in groups]
    across = _averages(predicted, groups)
    means.errorbar(across, _averages(observed, groups), errors, fmt="o", markersize=4)
    means.axline((across[0], across[0]), slope=1, **_GUIDE)
    means.set_xlabel(f"predicted {fitted.schema.response.name}, by group of rows", parse_math=False)
    means.set_ylabel("observed mean, with 95% interval")
    count = 10 if len(observed) >= 100 else 5
    expected = len(observed) / count
    margin = 1.96 * np.sqrt(len(observed) * (count - 1)) / count
    ranks.hist(ndtr(normal_scores(fitted, seed)), np.linspace(0, 1, count + 1), edgecolor="white")
    ranks.axhspan(max(expected - margin, 0), expected + margin, color="black", alpha=0.15, linewidth=0)
    ranks.set(xlabel="fitted CDF at the response (band: 95% if calibrated)", ylabel="rows")
    return figure


def effects(fitted: Fitted, variables: str | Sequence[str] | None, level: float) -> Any:
    names = (
        [variables] if isinstance(variables, str) else list(variables or marginal.variable_names(fitted)[:_MOST_PANELS])
    )
    figure, panels = panels_for(names or ["The mean depends on no variable"], 3.8, 3.2)
    for panel, name in zip(panels, names, strict=False):
        curve = marginal.effect_curve(fitted, name, level)
        if curve.index.dtype == object:
            places = np.arange(len(curve))
            panel.vlines(places, curve["lower"], curve["upper"])
            panel.plot(places, curve["estimate"], "o", markersize=4)
            labels = list(map(str, curve.index)) if len(curve) <= _MOST_LABELS else []
            panel.set_xticks(places[: len(labels)], labels, rotation=40, ha="right", fontsize=8, parse_math=False)
        else:
            panel.fill_between(curve.index, curve["lower"], curve["upper"], alpha=0.25, linewidth=0)
            panel.plot(curve.index, curve["estimate"])
        if panel is not panels[0]:
            panel.sharey(panels[0])
    panels[0].autoscale(axis="y")
    figure.supylabel(f"mean {fitted.schema.response.name} ({100 * level:g}% bands)", fontsize=10, parse_math=False)
    return figure
