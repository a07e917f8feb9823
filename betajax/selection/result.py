"""The outcome of choosing L1 budgets by cross-validation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from betajax.messages.wording import listed
from betajax.results.fit import Fit
from betajax.results.summary import Summary
from betajax.selection.plots import plot_coefficients, plot_scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LISTED_TERMS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Selected:
    """The terms that `Model.select` chose, their fit, and the path of budgets that it tried.

    The three tables have a row for each combination of budgets. Their fits are to all rows, without a refit. A fit
    that reached no maximum has NaN.

    Attributes:
        fit: The chosen model. It predicts and saves like any other, but has no standard errors.
        path: Each submodel's budget and number of terms, as in `budget.mean` and `terms.mean`, then `loglik`, the
            held-out log-likelihood per row as `cv_score`, and the standard error of its gap to the best as `cv_stderr`.
        coef_path: The coefficients in the user's units. Columns are labelled by submodel and term.
        standardised_path: The coefficients per standard deviation of their predictors, without the intercepts.
        best: The row of the tables with the highest `cv_score`.
        chosen: The row of the tables that the rule chose.

    Example:
        selected = bj.Model("y ~ .", table).select()
        selected.terms["mean"]
        selected.path.loc[selected.chosen]
        selected.fit.predict(new_rows)
    """

    fit: Fit
    path: pd.DataFrame
    coef_path: pd.DataFrame
    standardised_path: pd.DataFrame
    best: int
    chosen: int
    _procedure: str

    @property
    def terms(self) -> dict[str, list[str]]:
        """The names of the coefficients that are not zero, by submodel. Intercepts are not listed."""
        slopes = set(self.standardised_path.columns)
        return {
            submodel: [name for name in coef.index[coef != 0] if (submodel, name) in slopes]
            for submodel, coef in self.fit.coef.items()
        }

    @property
    def budgets(self) -> dict[str, float]:
        """The chosen budget of each submodel that has terms to select.

        With `adaptive=False`, passing this to `Model.fit(l1_budget=...)` gives the chosen row of `coef_path`.
        """
        row = self.path.loc[self.chosen]
        return {submodel: float(row[f"budget.{submodel}"]) for submodel in self.fit.coef if f"budget.{submodel}" in row}

    def summary(self) -> Summary:
        """Describe the procedure and the chosen terms, followed by the fit's own summary.

        Example:
            print(selected.summary())
        """
        facts = {"Procedure": self._procedure}
        for submodel in self.budgets:
            facts[f"Chosen for the {submodel}"] = listed(self.terms[submodel], _MOST_LISTED_TERMS) or "nothing"
        return Summary.of("Selection by cross-validated L1 budgets", facts, [], []).followed_by(self.fit.summary())

    def to_dict(self) -> dict[str, Any]:
        """Return the fit's `to_dict()` with `terms`, `budgets` and `procedure` added, ready for JSON.

        Example:
            json.dumps(selected.to_dict())
        """
        return self.fit.to_dict() | {"terms": self.terms, "budgets": self.budgets, "procedure": self._procedure}

    def plot_path(self) -> "Figure":
        """Plot the standardised coefficients against each submodel's budget. The chosen terms are in colour.

        The other submodels keep their chosen budgets. This needs the extra `plot`.

        Example:
            selected.plot_path().savefig("path.png")
        """
        return plot_coefficients(self.path, self.standardised_path, self.budgets, self.terms)

    def plot_cv(self) -> "Figure":
        """Plot the held-out log-likelihood against each budget, with the standard error of its gap to the best.

        The other submodels keep their chosen budgets. This needs the extra `plot`.

        Example:
            selected.plot_cv().savefig("cv.png")
        """
        return plot_scores(self.path, self.budgets)

    def __repr__(self) -> str:
        return f"<betajax.Selected {self.terms}>"
