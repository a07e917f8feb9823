"""What `Model.fit` and `Model.loglik` do with random effects."""

import functools
from typing import Any

import numpy as np

from betajax.data.arrays import as_floats
from betajax.data.dataset import Dataset
from betajax.errors import DataError
from betajax.fitting.finish import Attempt, best_attempt, finish, ranked_starts
from betajax.fitting.fitted import Fitted
from betajax.fitting.options import Search
from betajax.fitting.run import search_for_maxima
from betajax.fitting.search import starting_points
from betajax.messages.progress import progress_bar
from betajax.mixed.data import mixed_data
from betajax.mixed.derivatives import prefers_differences
from betajax.mixed.diagnosis import require_strict_maximum
from betajax.mixed.fit import as_attempt, with_effects
from betajax.mixed.laplace import evaluate
from betajax.mixed.marginal import Marginal
from betajax.mixed.maximum import Progress, maximize_marginal, refine_quadrature

_USUAL_EVALUATIONS = 60  # A fit and the profile for its summary take about this many.


def fit_with_effects(search: Search, dataset: Dataset) -> Fitted:
    """Maximise the marginal likelihood. If the family's limit fits as well as the family does, report the limit."""
    dataset.require_identified()
    if search.information != "observed" or search.optimizer != "auto":
        raise DataError(
            "With random effects, `optimizer` must be 'auto' and `cov` 'observed': the others need a closed form."
        )
    with progress_bar("Fitting random effects", None, None) as progress:
        attempt = best_attempt(functools.partial(_attempt, search, progress), dataset)
    order = ranked_starts(attempt, search.rank)
    best = attempt.details[order[0] if len(order) else attempt.estimates.value.argmax()]
    require_strict_maximum(attempt.dataset, best)
    refit = functools.partial(fit_with_effects, search._replace(starts=None))
    return with_effects(finish(attempt, search.rank, "observed", refit=refit), attempt.dataset, best)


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


def _attempt(search: Search, progress: Progress, dataset: Dataset) -> Attempt:
    marginal = _marginal_of(dataset, _USUAL_EVALUATIONS)
    starts = _starts(search, dataset) / marginal.data.coefficient_units
    with marginal.limited_threads():
        return as_attempt(dataset, maximize_marginal(marginal, list(starts), progress))


def _starts(search: Search, dataset: Dataset) -> np.ndarray:
    """Return the maxima of the model without effects, highest first. If it has none, return its first start."""
    without_effects = search_for_maxima(search._replace(device="cpu"), dataset)
    order = ranked_starts(without_effects, "loglik")
    if len(order) == 0:
        return starting_points(dataset.schema.family, dataset.packed, 1, search.seed)
    return without_effects.estimates.point[order]
