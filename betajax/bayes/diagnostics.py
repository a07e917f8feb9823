"""Convergence diagnostics: R-hat, effective sample sizes (Vehtari and others, 2021) and Pareto k.

arviz-stats takes longer to import than a small model takes to sample, so the checks that every run makes are worked
out here. The tests hold them to its answers.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from betajax.runtime.threads import map_on_cores

GOOD_RHAT = 1.01
GOOD_ESS = 1000
GOOD_PARETO_K = 0.7
_TAILS = (0.05, 0.95)


def array_stats() -> Any:
    from arviz_stats.base import array_stats  # It is slow to import.

    return array_stats


def _split_chains(values: np.ndarray) -> np.ndarray:
    """Make each half of a chain a chain of its own."""
    half = values.shape[1] // 2
    return np.concatenate([values[:, :half], values[:, -half:]])


def _r_hat(chains: np.ndarray) -> float:
    length = chains.shape[1]
    between = chains.mean(axis=1).var(ddof=1)
    within = chains.var(axis=1, ddof=1).mean()
    return np.sqrt(between / within + (length - 1) / length)


def _autocovariance(centred: np.ndarray) -> np.ndarray:
    """Return the chains' mean autocovariance at every lag."""
    length = centred.shape[1]
    padded_length = 1 << (2 * length - 1).bit_length()
    spectra = np.fft.rfft(centred, padded_length)
    power = (spectra.real**2 + spectra.imag**2).mean(axis=0)
    return np.fft.irfft(power, padded_length)[:length] / length


def _effective_size(chains: np.ndarray) -> float:
    """Estimate the effective sample size by Geyer's initial monotone sequence."""
    if chains.min() == chains.max():
        return chains.size
    length = chains.shape[1]
    means = chains.mean(axis=1)
    autocovariance = _autocovariance(chains - means[:, None])
    within = autocovariance[0] * length / (length - 1)
    correlation = 1 - (within - autocovariance) / (autocovariance[0] + means.var(ddof=1))
    correlation[0] = 1

    # The sum runs over pairs of lags, up to the first pair that is not positive.
    last_pair = max((length - 3) // 2, 0)
    pairs = correlation[: 2 * last_pair + 2].reshape(-1, 2).sum(axis=1)
    stop = np.flatnonzero(pairs <= 0).min(initial=last_pair)
    remainder = correlation[2 * stop] if pairs[stop] >= 0 else max(correlation[2 * stop], 0.0)
    autocorrelation_time = 2 * np.minimum.accumulate(pairs[:stop]).sum() - 1 + remainder
    return chains.size / max(autocorrelation_time, 1 / math.log10(chains.size))


def _scores_by_rank(count: int) -> np.ndarray:
    """Return Blom's normal scores for the ranks 1, 1½, 2 and so on up to `count`."""
    from scipy.special import ndtri

    ranks = 1 + np.arange(2 * count - 1) / 2
    return ndtri((ranks - 3 / 8) / (count + 1 / 4))


def _normal_scores(ascending: np.ndarray, places: np.ndarray, scores_by_rank: np.ndarray) -> np.ndarray:
    """Score sorted values, giving ties their mean rank, and put the scores in the places that the values came from."""
    edges = np.flatnonzero(np.concatenate([[True], ascending[1:] != ascending[:-1], [True]]))
    scores = np.empty(len(ascending))
    scores[places] = np.repeat(scores_by_rank[edges[:-1] + edges[1:] - 1], np.diff(edges))
    return scores


def _mixing_of_parameter(values: np.ndarray, scores_by_rank: np.ndarray) -> tuple[float, float, float]:
    chains = _split_chains(values)
    order = np.argsort(chains, axis=None)
    ascending = chains.ravel()[order]
    scores = _normal_scores(ascending, order, scores_by_rank).reshape(chains.shape)

    median = ascending[chains.size // 2 - 1 : chains.size // 2 + 1].mean()
    distances = np.abs(ascending - median)
    outwards = np.argsort(distances, kind="stable")  # This only has to merge two sorted runs.
    folded_scores = _normal_scores(distances[outwards], order[outwards], scores_by_rank).reshape(chains.shape)

    tail_sizes = [_effective_size(chains <= quantile) for quantile in np.quantile(values, _TAILS)]
    return np.max([_r_hat(scores), _r_hat(folded_scores)]), _effective_size(scores), min(tail_sizes)


class Mixing(NamedTuple):
    """Each field has a value for each parameter."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray

    @classmethod
    def of(cls, draws: np.ndarray) -> "Mixing":
        """Diagnose draws that are shaped (chains, draws, parameters)."""
        chains, length, _ = draws.shape
        scores_by_rank = _scores_by_rank(2 * chains * (length // 2))
        by_parameter = list(np.ascontiguousarray(np.moveaxis(draws, -1, 0)))
        with np.errstate(all="ignore"):
            found = map_on_cores(lambda values: _mixing_of_parameter(values, scores_by_rank), by_parameter)
        return cls(*np.array(found, float).T)

    @property
    def least_ess(self) -> float:
        return float(np.min([self.ess_bulk, self.ess_tail]))

    def is_good(self, least_ess: float) -> bool:
        return bool(self.r_hat.max() < GOOD_RHAT and self.least_ess >= least_ess)


def monte_carlo_error(draws: np.ndarray) -> np.ndarray:
    """Return the standard error of each parameter's mean, from draws that are shaped (chains, draws, parameters)."""
    sizes = [_effective_size(_split_chains(values)) for values in np.moveaxis(draws, -1, 0)]
    return draws.std(axis=(0, 1), ddof=1) / np.sqrt(sizes)


def _pareto_shape(exceedances: np.ndarray) -> float:
    """Fit a generalised Pareto distribution to sorted values as Zhang and Stephens do, and shrink its shape to ½."""
    count = len(exceedances)
    grid_size = 30 + int(math.sqrt(count))
    quartile = exceedances[int(count / 4 + 0.5) - 1]
    grid = 1 / exceedances[-1] + (1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-grid[:, None] * exceedances).mean(axis=1)
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    estimate = np.average(grid, weights=np.exp(profile - profile.max()))
    shape = np.log1p(-estimate * exceedances).mean()
    return float((count * shape + 5) / (count + 10))


def pareto_k(log_ratios: np.ndarray) -> float:
    """Return the tail shape of importance ratios. Below 0.7, the proposal is near its target."""
    tail_size = int(min(3 * math.sqrt(len(log_ratios)), len(log_ratios) / 5))
    largest = np.sort(np.where(np.isnan(log_ratios), -np.inf, log_ratios))[-tail_size - 1 :]
    with np.errstate(all="ignore"):
        if largest[-1] - largest[0] < 1e-8:
            return 0.0
        ratios = np.exp(largest - largest[-1])
        shape = _pareto_shape(ratios[1:] - ratios[0])
    # The fit fails only when a few ratios are so large that the others underflow.
    return shape if math.isfinite(shape) else math.inf
