"""The outcome of choosing L1 budgets by cross-validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from betajax.messages.wording import listed
from betajax.results.figures import panels_for
from betajax.results.fit import Fit
from betajax.results.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Selected:
    """`path` and `coef_path` have a row per combination of budgets, fitted to all rows without a refit."""

    fit: Fit
    path: pd.DataFrame
    coef_path: pd.DataFrame  # in the user's units
    standardised_path: pd.DataFrame  # without the intercepts
    best: int  # rows of `path`
    chosen: int
    procedure: str

    @property
    def terms(self) -> dict[str, list[str]]:
        """By submodel, the coefficients that are not zero, less the intercepts."""
        slopes = set(self.standardised_path.columns)
        return {
            key: [name for name in coef.index[coef != 0] if (key, name) in slopes]
            for key, coef in self.fit.coef.items()
        }

    @property
    def budgets(self) -> dict[str, float]:
        row = self.path.loc[self.chosen]
        return {submodel: float(row[f"budget.{submodel}"]) for submodel in self.fit.coef if f"budget.{submodel}" in row}

    def summary(self) -> Summary:
        facts = {"Procedure": self.procedure}
        facts |= {
            f"Chosen for the {submodel}": listed(terms, 30) or "nothing"
            for submodel, terms in self.terms.items()
            if submodel in self.budgets
        }
        return Summary.of("Selection by cross-validated L1 budgets", facts, [], []).followed_by(self.fit.summary())

    def to_dict(self) -> dict[str, Any]:
        return self.fit.to_dict() | {"terms": self.terms, "budgets": self.budgets, "procedure": self.procedure}

    def __repr__(self) -> str:
        return f"<betajax.Selected {self.terms}>"

    def _slices(self) -> dict[str, pd.Index]:
        """For each budget, the rows where only it differs from the chosen ones."""
        same = {key: self.path[f"budget.{key}"] == value for key, value in self.budgets.items()}
        return {
            key: self.path.index[np.all([same[key] | True, *(same[other] for other in same if other != key)], axis=0)]
            for key in same
        }

    def _panels(self, label: str) -> tuple[Any, list[tuple[Any, str, pd.Index, pd.Series]]]:
        slices = self._slices()
        figure, panels = panels_for(list(slices), 5.5, 3.8)
        for panel, submodel in zip(panels, slices, strict=True):
            panel.axvline(self.budgets[submodel], color="black", linestyle=":", label="chosen")
            panel.set(xlabel="budget", ylabel=label)
            panel.set_xscale(
                "function", functions=(lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: np.sign(x) * x * x)
            )
        return figure, [
            (panel, key, rows, self.path.loc[rows, f"budget.{key}"])
            for panel, (key, rows) in zip(panels, slices.items(), strict=True)
        ]

    def plot_path(self) -> Any:
        """Standardised coefficients against each budget. The chosen terms are in colour."""
        figure, panels = self._panels("standardised coefficient")
        for panel, submodel, rows, budgets in panels:
            chosen = self.terms[submodel]
            values = self.standardised_path.loc[rows, submodel]
            for name in values.columns[values.fillna(0).ne(0).any()]:
                style = (
                    {"label": name.replace("$", r"\$")}
                    if name in chosen
                    else {"color": "0.75", "linewidth": 0.7, "zorder": 1}
                )
                panel.plot(budgets, values[name], **style)
            if len(chosen) <= 12:
                panel.legend(fontsize=7, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        return figure

    def plot_cv(self) -> Any:
        """The held-out log-likelihood against each budget, with the standard error of its gap to the best."""
        figure, panels = self._panels("held-out log-likelihood per row")
        for panel, _, rows, budgets in panels:
            panel.errorbar(
                budgets, self.path.loc[rows, "cv_score"], self.path.loc[rows, "cv_stderr"], marker=".", linewidth=1
            )
            panel.legend(frameon=False)
        return figure
