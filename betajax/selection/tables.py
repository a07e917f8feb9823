"""The tables that show a selection's path."""

import numpy as np
import pandas as pd

from betajax.results.labels import full_index
from betajax.selection.cross_validation import CrossValidation
from betajax.selection.standardised import Standardised


def path_tables(data: Standardised, found: CrossValidation) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The budgets with their scores, the coefficients in the user's units, and the standardised slopes."""
    dataset = data.dataset
    reached = found.budgeted.value > -np.inf
    points = np.where(reached[:, None], found.budgeted.point, 0.0)
    terms = data.per_submodel((points != 0) & data.is_penalised).astype(int)
    columns: dict[str, np.ndarray] = {}
    for index, submodel in enumerate(dataset.schema.columns):
        if data.has_budget[index]:
            columns[f"budget.{submodel}"] = found.budgets[:, index]
            columns[f"terms.{submodel}"] = terms[:, index]
    columns["loglik"] = np.where(reached, dataset.total_weight * found.budgeted.value + dataset.log_jacobian, np.nan)
    columns["cv_score"] = found.scores.mean
    columns["cv_stderr"] = found.scores.stderr

    points[~reached] = np.nan
    names = full_index(dataset.schema)
    return (
        pd.DataFrame(columns),
        pd.DataFrame(data.to_user(points), columns=names),
        pd.DataFrame(points[:, ~data.is_intercept], columns=names[~data.is_intercept]),
    )
