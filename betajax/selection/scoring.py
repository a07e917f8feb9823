"""Held-out scores of the budgets, and the rule that chooses among them."""

from typing import NamedTuple

import numpy as np

from betajax.data.dataset import Dataset
from betajax.selection.fitter import no_maximum
from betajax.selection.objective import derivatives_at, on_rows
from betajax.selection.standardised import Standardised
from betajax.solvers.projected import Maxima, some_models

_CELLS_AT_ONCE = 1_000_000  # fits × rows


class Scores(NamedTuple):
    """Per combination of budgets. Both are NaN where a fit failed."""

    mean: np.ndarray  # the held-out log-likelihood per unit of weight
    stderr: np.ndarray  # of the gap to the best, paired by fold

    @property
    def best(self) -> int:
        return int(np.nanargmax(self.mean))

    def simplest_near_best(self, terms: np.ndarray, refit: bool) -> int:
        """The combination with the fewest terms, of those within one standard error of the best."""
        near = np.flatnonzero(self.mean + self.stderr >= self.mean[self.best])
        fewest = near[terms[near] == terms[near].min()]
        # Of equally small models, refits differ only by chance, while budgeted fits are simpler with a smaller budget.
        return int(fewest[self.mean[fewest].argmax()] if refit else fewest[0])


def _can_be_scored(dataset: Dataset, folds: np.ndarray) -> np.ndarray:
    """A bound that only one fold reaches has no chance in that fold's fits, whatever their terms."""
    scored = np.ones(len(folds), bool)
    for bound in (0.0, 1.0):
        on_bound = dataset.response == bound
        if not dataset.schema.family.is_density_at(bound) and len(np.unique(folds[on_bound])) == 1:
            scored &= ~on_bound
    return scored


def _held_out_logliks(data: Standardised, positions: np.ndarray, fits: Maxima) -> np.ndarray:
    """Each fit's log-likelihood on the rows at these positions, or -inf if the fit failed."""
    totals = np.zeros(len(fits.value))
    step = max(_CELLS_AT_ONCE // len(totals), 1)
    for first in range(0, len(positions), step):
        rows = on_rows(data.rows, positions[first : first + step])
        with np.errstate(all="ignore"):
            totals += derivatives_at(data.dataset.schema.family, rows, fits.point).loglik.sum(axis=1)
    return np.where(fits.value > -np.inf, totals, -np.inf)


def score_fits(data: Standardised, folds: np.ndarray, fits: Maxima) -> Scores:
    """`folds` holds each row's fold. `fits` is (training sets, combinations): one set per fold, and then all rows."""
    weights = np.bincount(folds, data.rows.weights)
    scored = _can_be_scored(data.dataset, folds)
    logliks = np.array(
        [
            _held_out_logliks(data, np.flatnonzero(scored & (folds == fold)), some_models(fits, fold))
            for fold in range(len(weights))
        ]
    )
    usable = np.isfinite(logliks).all(axis=0) & (fits.value[-1] > -np.inf)
    if not usable.any():
        raise no_maximum()
    scores = np.where(usable, logliks, np.nan) / weights[:, None]
    shares = weights[:, None] / weights.sum()
    means = (shares * scores).sum(axis=0)
    gaps = scores - scores[:, [np.nanargmax(means)]]
    variances = (shares * (gaps - (shares * gaps).sum(axis=0)) ** 2).sum(axis=0)
    return Scores(means + data.dataset.log_jacobian / weights.sum(), np.sqrt(variances / (len(weights) - 1)))
