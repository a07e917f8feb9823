"""The `Fit` of coefficients that the data selected."""

from collections.abc import Sequence

import numpy as np

from betajax.data.dataset import Dataset
from betajax.inference.tests import no_correction
from betajax.results.fit import Fit, Optimum
from betajax.results.training import Training


def selected_fit(dataset: Dataset, optima: Sequence[tuple[np.ndarray, float]], method: str, note: str) -> Fit:
    """`optima` are (params, value per unit of weight), best first."""
    from scipy.linalg import solve_triangular

    schema = dataset.schema
    found = [
        Optimum(schema, params, dataset.total_weight * value + dataset.log_jacobian, np.nan) for params, value in optima
    ]
    params = found[0].params
    notes = [
        note,
        "No standard errors or tests are given: the data chose these terms, so the ordinary ones would be too small. "
        "For valid ones, fit the chosen terms to new rows.",
    ]
    if len(found) > 1:
        notes.insert(
            0, f"Within the budget there are {len(found)} local maxima (see fit.optima). The highest is shown."
        )
    return Fit(
        schema,
        params,
        covariance=None,
        loglik=found[0].loglik,
        optima=found,
        cov="no",
        method=method,
        notes=tuple(notes),
        training=Training(dataset, solve_triangular(dataset.basis, params, check_finite=False)),
        small_sample=no_correction(len(params)),
        free_parameters=int(np.count_nonzero(params)),
    )
