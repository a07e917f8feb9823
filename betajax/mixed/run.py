"""What `Model.fit` and `Model.loglik` do with random effects."""

import functools
from typing import Any

import numpy as np

from betajax.data.arrays import as_floats
from betajax.data.dataset import Dataset
from betajax.errors import DataError
from betajax.fitting.ranking import reaches
from betajax.fitting.run import Search
from betajax.fitting.search import starting_points
from betajax.messages.progress import progress_bar
from betajax.mixed.data import mixed_data
from betajax.mixed.derivatives import prefers_differences
from betajax.mixed.fit import fit_from_maximum
from betajax.mixed.laplace import evaluate
from betajax.mixed.marginal import Marginal
from betajax.mixed.maximum import Maximum, maximize_marginal, refine_quadrature
from betajax.results.fit import Fit
from betajax.solvers.base import Status

_USUAL_EVALUATIONS = 60  # A fit and the profile for its summary take about this many.


def fit_with_effects(search: Search, dataset: Dataset) -> Fit:
    """Maximise the marginal likelihood. If the family's limit fits as well as the family does, report the limit."""
    dataset.require_identified()
    if search.cov != "observed" or search.optimizer != "auto":
        raise DataError(
            "With random effects, `optimizer` must be 'auto' and `cov` 'observed': the others need a closed form."
        )
    refit = functools.partial(fit_with_effects, search._replace(starts=None))
    best = _maximum(search, dataset)
    limited = dataset.at_limit()
    if limited is not None:
        best_at_limit = _maximum(search, limited)
        if reaches(best_at_limit.value, best.value):
            return fit_from_maximum(limited, best_at_limit, refit)
    return fit_from_maximum(dataset, best, refit)


def marginal_loglik(dataset: Dataset, point: np.ndarray, sd: Any) -> float:
    """Return the marginal log-likelihood at whitened coefficients and at each effect's standard deviation."""
    count = len(dataset.schema.effects)
    if sd is None or np.size(sd) != count:
        raise DataError(f"Give `sd`: a standard deviation for each of the {count} random effects, row effects first.")
    marginal = _marginal_of(dataset, evaluations=1)
    coef = point / marginal.data.coefficient_units
    first = evaluate(marginal, np.append(coef, as_floats(sd, "sd") / marginal.sd_units))
    _, refined, _ = refine_quadrature(marginal, first)
    if not np.isfinite(refined.value):
        raise DataError("The marginal likelihood is not finite at these values.")
    return float(refined.value + dataset.log_jacobian)


def _marginal_of(dataset: Dataset, evaluations: int) -> Marginal:
    """Set the likelihood up on the route that suits about this many evaluations."""
    data, _ = mixed_data(dataset)
    return Marginal.of(data)._replace(uses_differences=prefers_differences(data, evaluations))


def _maximum(search: Search, dataset: Dataset) -> Maximum:
    marginal = _marginal_of(dataset, _USUAL_EVALUATIONS)
    with progress_bar("Fitting random effects", None, None) as progress:
        starts = _starts(search, dataset) / marginal.data.coefficient_units
        with marginal.limited_threads():
            return maximize_marginal(marginal, list(starts), progress)


def _starts(search: Search, dataset: Dataset) -> np.ndarray:
    """Return the maxima of the model without effects, highest first. If it has none, return its first start."""
    outcome = search.run(dataset)
    maxima = np.flatnonzero(outcome.status == Status.CONVERGED)
    if len(maxima) == 0:
        return starting_points(dataset.schema.family, dataset.packed, 1, search.seed)
    return np.asarray(outcome.point)[maxima[np.argsort(-outcome.value[maxima])]]
