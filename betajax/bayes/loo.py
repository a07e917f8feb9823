"""Leave-one-out cross-validation by Pareto-smoothed importance sampling."""

from typing import NamedTuple

import numpy as np

from betajax.bayes.diagnostics import GOOD_PARETO_K, array_stats
from betajax.bayes.predictive import Sampled
from betajax.data.dataset import Dataset
from betajax.data.schema import in_place
from betajax.messages.wording import rows_named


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

    family = dataset.schema.family
    draws = len(sampled.states.params)
    parts = []
    for rows, predictors in sampled.in_parts():
        y = dataset.response[rows, None]
        logliks = family.log_density(np.repeat(y, draws), predictors).reshape(-1, draws)
        logliks = dataset.weights[rows, None] * (logliks + dataset.schema.response.log_jacobian(y))
        smoothed, shape = array_stats().psislw(logliks)
        held_out = logsumexp(smoothed + logliks, axis=1) - logsumexp(smoothed, axis=1)
        parts.append([held_out, logsumexp(logliks, axis=1) - np.log(draws), shape])
    held_out, in_sample, shape = np.concatenate(parts, axis=1)
    return Loo(
        elpd=float(held_out.sum()),
        stderr=float(np.sqrt(len(held_out) * held_out.var())),
        effective_parameters=float(in_sample.sum() - held_out.sum()),
        pointwise=in_place(held_out, dataset.used),
        pareto_k=in_place(shape, dataset.used),
    )
