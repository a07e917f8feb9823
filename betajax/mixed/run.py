"""What `Model.fit` does with random effects: join the data to the marginal likelihood's maximum."""

import functools
from typing import Any

import numpy as np

from betajax.data.arrays import as_floats
from betajax.data.dataset import Dataset
from betajax.errors import DataError
from betajax.fitting.run import Search
from betajax.fitting.search import reaches, starting_points
from betajax.mixed.data import mixed_data
from betajax.mixed.fit import fit_from_marginal
from betajax.mixed.laplace import Marginal
from betajax.mixed.maximum import maximize_marginal, refine_quadrature
from betajax.mixed.structure import require_factorable
from betajax.results.fit import Fit
from betajax.solvers.base import Status


def marginal_of(dataset: Dataset) -> tuple[Marginal, np.ndarray]:

    problem, units = mixed_data(dataset)
    require_factorable(problem)
    return Marginal(problem), units


def fit_with_effects(search: Search, dataset: Dataset) -> Fit:
    """Each maximum of the model without effects is a start."""
    dataset.require_identified()
    refit = functools.partial(fit_with_effects, search._replace(starts=None))

    if search.cov != "observed" or search.optimizer != "auto":
        raise DataError(
            "With random effects, `optimizer` must be 'auto' and `cov` 'observed': the others need a closed form."
        )

    def attempt(dataset: Dataset) -> tuple[Dataset, Marginal, np.ndarray, Any]:
        (marginal, units), outcome = marginal_of(dataset), search.run(dataset)
        peaks = np.flatnonzero(outcome.status == Status.CONVERGED)
        starts = np.asarray(outcome.point)[peaks[np.argsort(-outcome.value[peaks])]]
        if not len(starts):
            starts = starting_points(dataset.schema.family, dataset.packed, 1, search.seed)
        with marginal.threads():
            return dataset, marginal, units, maximize_marginal(marginal, list(starts / units))

    found = attempt(dataset)
    if (limited := dataset.at_limit()) is not None and reaches((other := attempt(limited))[-1].value, found[-1].value):
        found = other
    return fit_from_marginal(*found, refit)


def marginal_loglik(dataset: Dataset, point: np.ndarray, sd: Any) -> float:

    marginal, units = marginal_of(dataset)
    scales = np.array([marginal.problem.units[effect.predictor] for effect in dataset.schema.effects])
    if sd is None or np.size(sd) != len(scales):
        raise DataError(
            f"Give `sd`: a standard deviation for each of the {len(scales)} random effects, row effects first."
        )
    whole = np.append(point / units, as_floats(sd, "sd") / scales)
    refine_quadrature(marginal, whole)
    if not np.isfinite(value := marginal.value_and_gradient(whole)[0]):
        raise DataError("The marginal likelihood is not finite at these values.")
    return float(value + dataset.log_jacobian)
