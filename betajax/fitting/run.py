"""What `Model.fit` does without restrictions: join the data to a multi-start search and a `Fit`."""

import functools
from typing import NamedTuple

import numpy as np

from betajax.data.dataset import Dataset
from betajax.fitting.finish import fit_from_search
from betajax.fitting.search import choose_method, maximize, reaches, without_plateaus
from betajax.results.fit import Fit
from betajax.runtime.devices import local_devices
from betajax.solvers.base import Outcome, Status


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
    outcome = search.run(dataset)
    if (limited := dataset.at_limit()) is not None:
        at_limit, weight = search.run(limited), dataset.total_weight
        rival = outcome.value.max() if _best_peak(outcome) == -np.inf else _best_peak(outcome)
        if _best_peak(at_limit) > -np.inf and reaches(weight * _best_peak(at_limit), weight * rival):
            dataset, outcome = limited, at_limit
    return fit_from_search(dataset, outcome, search.rank, search.cov, refit)
