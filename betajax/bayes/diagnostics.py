"""Convergence diagnostics, from arviz-stats."""

from typing import Any, NamedTuple

import numpy as np

from betajax.runtime.threads import map_on_cores

GOOD_RHAT = 1.01
GOOD_ESS = 1000
GOOD_PARETO_K = 0.7


def array_stats() -> Any:
    from arviz_stats.base import array_stats  # slow to import

    return array_stats


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """Blom's scores of the ranks, with ties averaged."""
    from scipy.special import ndtri

    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return ndtri((ranks - 3 / 8) / (values.size + 1 / 4))[places].reshape(values.shape)


class Mixing(NamedTuple):
    """Per parameter."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray

    @classmethod
    def of(cls, draws: np.ndarray) -> "Mixing":
        stats = array_stats()

        def of_one(values: np.ndarray) -> tuple[float, ...]:
            # Ranking is most of the cost, so it is done here once, where arviz-stats would repeat it.
            half = values.shape[1] // 2
            halves = np.concatenate([values[:, :half], values[:, -half:]])
            scores, folded = _normal_scores(halves), _normal_scores(np.abs(halves - np.median(halves)))
            with np.errstate(all="ignore"):
                r_hat = np.max([stats.rhat(scores, method="identity"), stats.rhat(folded, method="identity")])
                return r_hat, stats.ess(scores, method="identity"), stats.ess(values, method="tail", prob=(0.05, 0.95))

        return cls(*np.array(map_on_cores(of_one, list(np.ascontiguousarray(np.moveaxis(draws, -1, 0)))), float).T)

    @property
    def least_ess(self) -> float:
        return float(np.min([self.ess_bulk, self.ess_tail]))

    def is_good(self, least_ess: float) -> bool:
        return bool(self.r_hat.max() < GOOD_RHAT and self.least_ess >= least_ess)


def pareto_k(log_ratios: np.ndarray) -> float:
    """The tail shape of importance ratios. Below 0.7, the distribution they were drawn from is near its target."""
    if np.ptp(log_ratios) < 1e-8:
        return 0.0
    floor = log_ratios[np.isfinite(log_ratios)].min(initial=0.0) - 700
    return float(array_stats().psislw(-np.fmax(log_ratios, floor))[1])  # it takes a log-likelihood, and negates it
