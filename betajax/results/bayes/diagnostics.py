"""Convergence diagnostics, from arviz-stats."""

from typing import Any, NamedTuple

import numpy as np

from betajax.core.threads import map_on_cores

GOOD_RHAT = 1.01
GOOD_ESS = 1000
GOOD_PARETO_K = 0.7


def array_stats() -> Any:
    from arviz_stats.base import array_stats  # slow to import

    return array_stats


class Mixing(NamedTuple):
    """Per parameter."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray

    @classmethod
    def of(cls, draws: np.ndarray) -> "Mixing":
        stats = array_stats()

        def of_one(values: np.ndarray) -> tuple[float, ...]:
            # R-hat needs two chains. The halves of a lone chain serve.
            chains = values if len(values) > 1 else values[0, : values.shape[1] // 2 * 2].reshape(2, -1)
            with np.errstate(all="ignore"):
                return stats.rhat(chains), stats.ess(values), stats.ess(values, method="tail", prob=(0.05, 0.95))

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
