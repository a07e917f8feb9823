"""The `Fit` of coefficients that the data selected."""

from collections.abc import Sequence

import numpy as np

from betajax.data.dataset import Dataset
from betajax.fitting.correction import no_correction
from betajax.fitting.fitted import Errors, Estimator, Fitted, Maximum, Training
from betajax.results.fit import Fit

_NO_TESTS = (
    "No standard errors or tests are given: the data chose these terms, so the ordinary ones would be too small. "
    "For valid ones, fit the chosen terms to new rows."
)


def selected_fit(dataset: Dataset, optima: Sequence[tuple[np.ndarray, float]], estimator: Estimator, note: str) -> Fit:
    """`optima` are (params, value per unit of weight), best first."""
    maxima = [Maximum(params, dataset.total_weight * value + dataset.log_jacobian, np.nan) for params, value in optima]
    params = maxima[0].params
    notes = [note, _NO_TESTS]
    if len(maxima) > 1:
        notes.insert(
            0, f"Within the budget there are {len(maxima)} local maxima (see fit.optima). The highest is shown."
        )
    fitted = Fitted(
        dataset.schema,
        params,
        loglik=maxima[0].loglik,
        estimator=estimator,
        covariance=None,
        errors=Errors(),
        small_sample=no_correction(len(params)),
        maxima=maxima,
        notes=tuple(notes),
        training=Training(dataset, dataset.whitened(params)),
        free_parameters=int(np.count_nonzero(params)),
    )
    return Fit(fitted)
