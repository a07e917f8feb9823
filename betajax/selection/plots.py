"""Plots of a selection's path. Each has a panel for each submodel with a budget."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from betajax.results.figures import panels_for

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_IN_A_LEGEND = 12


def _rows_along(path: pd.DataFrame, budgets: Mapping[str, float], submodel: str) -> pd.DataFrame:
    """The rows of the path where every other submodel has its chosen budget."""
    for other, budget in budgets.items():
        if other != submodel:
            path = path[path[f"budget.{other}"] == budget]
    return path


def _signed_root(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.sqrt(np.abs(values))


def _signed_square(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * values**2


def _budget_panels(budgets: Mapping[str, float], label: str) -> tuple["Figure", dict[str, Any]]:
    """Empty panels, by submodel, that mark the chosen budgets."""
    figure, panels = panels_for(list(budgets), 5.5, 3.8)
    for panel, budget in zip(panels, budgets.values(), strict=True):
        panel.axvline(budget, color="black", linestyle=":", label="chosen")
        panel.set(xlabel="budget", ylabel=label)
        panel.set_xscale("function", functions=(_signed_root, _signed_square))
    return figure, dict(zip(budgets, panels, strict=True))


def plot_coefficients(
    path: pd.DataFrame, slopes: pd.DataFrame, budgets: Mapping[str, float], terms: Mapping[str, Sequence[str]]
) -> "Figure":
    figure, panels = _budget_panels(budgets, "standardised coefficient")
    for submodel, panel in panels.items():
        rows = _rows_along(path, budgets, submodel)
        values = slopes.loc[rows.index, submodel]
        for name in values.columns[values.fillna(0).ne(0).any()]:
            if name in terms[submodel]:
                panel.plot(rows[f"budget.{submodel}"], values[name], label=name.replace("$", r"\$"))
            else:
                panel.plot(rows[f"budget.{submodel}"], values[name], color="0.75", linewidth=0.7, zorder=1)
        if len(terms[submodel]) <= _MOST_IN_A_LEGEND:
            panel.legend(fontsize=7, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


def plot_scores(path: pd.DataFrame, budgets: Mapping[str, float]) -> "Figure":
    figure, panels = _budget_panels(budgets, "held-out log-likelihood per row")
    for submodel, panel in panels.items():
        rows = _rows_along(path, budgets, submodel)
        panel.errorbar(rows[f"budget.{submodel}"], rows["cv_score"], rows["cv_stderr"], marker=".", linewidth=1)
        panel.legend(frameon=False)
    return figure
