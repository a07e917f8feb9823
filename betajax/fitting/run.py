"""What `Model.fit` does without restrictions: join the data to a multi-start search and a `Fit`."""

import functools
from typing import NamedTuple

import numpy as np

from betajax.data.dataset import Dataset
from betajax.fitting.finish import fit_from_search
from betajax.fitting.ranking import prefers_limit, without_plateaus
from betajax.fitting.search import choose_method, maximize
from betajax.results.fit import Fit
from betajax.solvers.base import Estimate


class Search(NamedTuple):
    starts: int | np.ndarray | None
    optimizer: str
    rank: str
    cov: str
    seed: int
    device: str

    def run(self, dataset: Dataset) -> Estimate:
        method, starts = choose_method(dataset.schema.family, self.optimizer), self.starts
        starts = starts[:, : len(dataset.basis)] if isinstance(starts, np.ndarray) else starts
        outcome = maximize(method, dataset.packed, starts, self.seed, self.device)
        return without_plateaus(method.family, outcome, dataset.schema.sizes)


def fit_by_likelihood(search: Search, dataset: Dataset) -> Fit:
    dataset.require_identified()
    refit = functools.partial(fit_by_likelihood, search._replace(starts=None))
    outcome = search.run(dataset)
    if (limited := dataset.at_limit()) is not None:
        at_limit = search.run(limited)
        if prefers_limit(at_limit, outcome, dataset.total_weight):
            dataset, outcome = limited, at_limit
    return fit_from_search(dataset, outcome, search.rank, search.cov, refit)
