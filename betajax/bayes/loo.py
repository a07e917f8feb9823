"""Leave-one-out cross-validation by Pareto-smoothed importance sampling."""

from typing import NamedTuple

import numpy as np

from betajax.bayes.diagnostics import GOOD_PARETO_K, array_stats
from betajax.bayes.predictive import Sampled
from betajax.data.dataset import Dataset
from betajax.messages.wording import rows_named
from betajax.results.prediction import in_place


class Loo(NamedTuple):
    """The expected log predictive density, in the user's units. Arrays have one value per row of the user's table."""

    elpd: float
    stderr: float
    effective_parameters: float
    pointwise: np.ndarray
    pareto_k: np.ndarray

    def __repr__(self) -> str:
        doubtful = np.flatnonzero(self.pareto_k > GOOD_PARETO_K)
        warning = f"Unreliable: Pareto k is above {GOOD_PARETO_K} in {rows_named(doubtful)}. " if len(doubtful) else ""
        size = f"{self.effective_parameters:.1f} effective parameters"
        return f"{warning}elpd {self.elpd:.2f} ± {self.stderr:.2f}, with {size}"


def leave_one_out(dataset: Dataset, sampled: Sampled) -> Loo:
    from scipy.special import logsumexp

    parts, family, draws = [], dataset.schema.family, len(sampled.states.params)
    for rows, predictors in sampled.in_parts():
        y = dataset.response[rows, None]
        logliks = family.log_density(np.repeat(y, draws), predictors).reshape(-1, draws)
        logliks = dataset.weights[rows, None] * (
            logliks - family.is_density_at(y) * np.log(dataset.schema.bounds.width)
        )
        smoothed, shape = array_stats().psislw(logliks)
        held_out = logsumexp(smoothed + logliks, axis=1) - logsumexp(smoothed, axis=1)
        parts.append([held_out, logsumexp(logliks, axis=1) - np.log(draws), shape])
    held_out, in_sample, shape = np.concatenate(parts, axis=1)
    total, error = held_out.sum(), np.sqrt(len(held_out) * held_out.var())
    spread = (in_place(values, dataset.used) for values in (held_out, shape))
    return Loo(float(total), float(error), float(in_sample.sum() - total), *spread)
