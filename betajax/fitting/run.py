"""What `Model.fit` does without restrictions: a multi-start search, and then the finishing step."""

import functools

from betajax.data.dataset import Dataset
from betajax.fitting.finish import Attempt, best_attempt, finish
from betajax.fitting.fitted import Fitted
from betajax.fitting.options import Search
from betajax.fitting.ranking import without_plateaus
from betajax.fitting.search import choose_method, maximize


def search_for_maxima(search: Search, dataset: Dataset) -> Attempt:
    method = choose_method(dataset.schema.family, search.optimizer)
    estimates = maximize(method, dataset.packed, search.starts_for(dataset), search.seed, search.device)
    return Attempt(dataset, without_plateaus(method.family, estimates, dataset.schema.sizes))


def fit_by_likelihood(search: Search, dataset: Dataset) -> Fitted:
    dataset.require_identified()
    attempt = best_attempt(functools.partial(search_for_maxima, search), dataset)
    refit = functools.partial(fit_by_likelihood, search._replace(starts=None))
    return finish(attempt, search.rank, search.information, refit=refit)
