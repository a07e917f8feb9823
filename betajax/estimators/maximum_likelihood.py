"""Multi-start maximum likelihood. With many rows, the starts are searched on a sample and finished on all rows."""

from typing import Any

import jax
import numpy as np

from betajax.core.compilation import Program
from betajax.core.families import Family
from betajax.core.likelihood import Evaluation, Likelihood
from betajax.core.rows import PackedRows, Rows
from betajax.estimators.starts import make_starts, plan_starts
from betajax.solvers.base import Objective, Outcome, Status
from betajax.solvers.multistart import SEARCHES, Starts

_SAMPLE_ROWS = 1024
_SAMPLE_ROWS_PER_PARAMETER = 30
_LEAST_SHARE_IN_SAMPLE = 0.2  # of the design's spread in any direction; less means a rare level or an outlier is missed
_HIGH_LEVERAGE = 0.3


def objective_of(likelihood: Likelihood) -> Objective:
    """The log-likelihood per unit of weight."""
    share = 1 / likelihood.total_weight()

    def evaluate(coef: jax.Array, observed: Any) -> Evaluation:
        return Evaluation(*(share * part for part in likelihood.evaluate(coef, observed)))

    def value_and_gradient(coef: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, gradient = likelihood.value_and_gradient(coef)
        return share * value, share * gradient

    return Objective(evaluate, value_and_gradient)


@Program
def search(method: tuple[Family, str], rows: Rows, starts: Starts) -> Outcome:
    family, optimizer = method
    return SEARCHES[optimizer](objective_of(Likelihood.of(family, rows)), starts)


def _search_on_host(family: Family, optimizer: str, data: PackedRows, starts: Starts) -> Outcome:
    return Outcome(*map(np.asarray, search((family, optimizer), data.rows, starts)))  # type: ignore[arg-type]


def automatic_starts(family: Family, data: PackedRows, count: int | None, seed: int) -> Starts:
    location, spread = data.columns(0), data.columns(1)
    # Whitened columns have mean square 1, so a constant one has mean ±1, and squared row lengths are n × leverage.
    varying = np.flatnonzero(np.abs(spread.sum(axis=(0, 2))) < 0.999 * data.layout.count_rows)
    leverage = np.einsum("btr,btr->br", location, location).max() / data.layout.count_rows
    recipes = plan_starts(family, data.rows.sizes, varying, leverage > _HIGH_LEVERAGE, count, seed)
    return make_starts(family, data.rows, recipes)


def _representative_sample(data: PackedRows, seed: int) -> PackedRows | None:
    """The smallest sample that spans every design, or None if that takes much of the data."""
    count = data.layout.count_rows
    size = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PARAMETER * sum(data.rows.sizes))
    while 2 * size < count:
        strata = np.arange(size) + np.random.default_rng(seed).random(size)
        sample = data.subset((strata * (count / size)).astype(int))
        designs = map(sample.columns, range(len(data.rows.sizes)))
        grams = ((columns @ columns.transpose(0, 2, 1)).sum(axis=0) for columns in designs)
        if all(np.linalg.eigvalsh(gram)[0] > _LEAST_SHARE_IN_SAMPLE * size for gram in grams):
            return sample
        size *= 4
    return None


def _given_starts(points: np.ndarray, anchor: Any, near: bool) -> Starts:
    padded = np.resize(points, (1 << (len(points) - 1).bit_length(), points.shape[1]))
    return Starts(padded, np.int32(len(points)), anchor, np.bool_(near))


def maximize(family: Family, data: PackedRows, starts: int | np.ndarray | None, optimizer: str, seed: int) -> Outcome:
    """Where each start ended, as NumPy arrays. Designs must be whitened; values are per unit of weight.

    `starts` is a number of starts, their points, or None for as many as the model needs.
    """
    optimizer = "newton" if optimizer == "auto" else optimizer
    if isinstance(starts, np.ndarray):
        anchor = automatic_starts(family, data, 1, seed).anchor
        return _search_on_host(family, optimizer, data, _given_starts(starts, anchor, near=False))

    sample = _representative_sample(data, seed)
    if sample is not None:
        first = automatic_starts(family, sample, starts, seed)
        rough = _search_on_host(family, optimizer, sample, first)
        peaks = rough.point[rough.status == Status.CONVERGED]
        if len(peaks):
            finished = _search_on_host(family, optimizer, data, _given_starts(np.asarray(peaks), first.anchor, near=True))
            if np.isin(finished.status, (Status.CONVERGED, Status.MERGED, Status.UNUSED)).all():
                return finished
    return _search_on_host(family, optimizer, data, automatic_starts(family, data, starts, seed))
