"""What `Model.fit` does without restrictions: join the data to a multi-start search and a `Fit`."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from betajax.core.devices import local_devices
from betajax.data.arrays import as_floats
from betajax.data.dataset import Dataset
from betajax.errors import DataError
from betajax.estimators.maximum_likelihood import choose_method, maximize, reaches, starting_points, without_plateaus
from betajax.results.fit import Fit
from betajax.results.from_search import fit_from_search
from betajax.solvers.base import Outcome, Status

if TYPE_CHECKING:  # random effects are imported on use, since start-up time counts
    from betajax.estimators.mixed.laplace import Marginal


class Search(NamedTuple):
    starts: int | np.ndarray | None
    optimizer: str
    rank: str
    cov: str
    seed: int
    device: str

    def run(self, dataset: Dataset) -> Outcome:
        method, starts = choose_method(dataset.schema.family, self.optimizer), self.starts
        starts = starts[:, : len(dataset.basis)] if isinstance(starts, np.ndarray) else starts
        outcome = maximize(method, dataset.packed, starts, self.seed, local_devices(self.device))
        return without_plateaus(method.family, outcome, dataset.schema.sizes)


def _best_peak(outcome: Outcome) -> float:
    return np.max(outcome.value, initial=-np.inf, where=outcome.status == Status.CONVERGED)


def fit_by_likelihood(search: Search, dataset: Dataset) -> Fit:
    dataset.require_identified()
    refit = functools.partial(fit_by_likelihood, search._replace(starts=None))
    if dataset.schema.effects:
        return _fit_with_effects(search, dataset, refit)
    outcome = search.run(dataset)
    if (limited := dataset.at_limit()) is not None:
        at_limit, weight = search.run(limited), dataset.total_weight
        rival = outcome.value.max() if _best_peak(outcome) == -np.inf else _best_peak(outcome)
        if _best_peak(at_limit) > -np.inf and reaches(weight * _best_peak(at_limit), weight * rival):
            dataset, outcome = limited, at_limit
    return fit_from_search(dataset, outcome, search.rank, search.cov, refit)


def marginal_of(dataset: Dataset) -> "tuple[Marginal, np.ndarray]":
    from betajax.data.mixed import mixed_problem, require_factorable
    from betajax.estimators.mixed.laplace import Marginal

    problem, units = mixed_problem(dataset)
    require_factorable(problem)
    return Marginal(problem), units


def _fit_with_effects(search: Search, dataset: Dataset, refit: Callable[[Dataset], Fit]) -> Fit:
    """Each maximum of the model without effects is a start."""
    from betajax.estimators.mixed.maximum import maximize_marginal
    from betajax.results.from_marginal import fit_from_marginal

    if search.cov != "observed" or search.optimizer != "auto":
        raise DataError(
            "With random effects, `optimizer` must be 'auto' and `cov` 'observed': the others need a closed form."
        )

    def attempt(dataset: Dataset) -> "tuple[Dataset, Marginal, np.ndarray, Any]":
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
    from betajax.estimators.mixed.maximum import refine_quadrature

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
