"""Leave-one-out cross-validation by Pareto-smoothed importance sampling."""

from typing import NamedTuple

import jax
import numpy as np

from betajax.core.likelihood import row_logliks
from betajax.data.dataset import Dataset
from betajax.results.bayes.diagnostics import GOOD_PARETO_K, array_stats
from betajax.results.prediction import in_place
from betajax.wording import rows_named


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


def leave_one_out(dataset: Dataset, points: np.ndarray) -> Loo:
    """One block of rows at a time, so memory does not grow with rows × draws."""
    from scipy.special import logsumexp

    parts = []
    for index in range(dataset.packed.rows.used):
        block = jax.tree.map(lambda values, index=index: values[index], dataset.packed.rows.blocks)
        used = block.weights > 0
        logliks = np.asarray(row_logliks(dataset.schema.family, block, points)).T[used]
        logliks -= block.weights[used, None] * np.log(dataset.schema.bounds.width)
        smoothed, shape = array_stats().psislw(logliks)
        held_out = logsumexp(smoothed + logliks, axis=1) - logsumexp(smoothed, axis=1)
        parts.append([held_out, logsumexp(logliks, axis=1) - np.log(len(points)), shape])
    held_out, in_sample, shape = np.concatenate(parts, axis=1)
    total, error = held_out.sum(), np.sqrt(len(held_out) * held_out.var())
    spread = (in_place(values, dataset.used) for values in (held_out, shape))
    return Loo(float(total), float(error), float(in_sample.sum() - total), *spread)
