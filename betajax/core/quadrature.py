"""Moments of an inverse link of a normal variable, accurate for small and large standard deviations alike."""

import math
from collections.abc import Callable

import numpy as np

_LINEAR_ZONE = 4.0  # Nodes are evenly spaced within this distance of 0, where links curve, and thin out beyond it.
_STEP_IN_LINK = 0.25
_STEP_IN_SIGMAS = 0.6
_MOST_NODES = 8192
_VALUES_AT_ONCE = 1 << 16

InverseLink = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def _moments_on_grid(
    inverse: InverseLink, eta: np.ndarray, sigma: np.ndarray, grid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Apply the trapezoid rule. `grid` has one column of evenly spaced nodes for each row."""
    t = _LINEAR_ZONE * np.sinh(grid)
    weights = np.cosh(grid) * np.exp(-0.5 * ((t - eta) / sigma) ** 2)
    weights /= weights.sum(axis=0)
    mu, complement = inverse(t)
    # The smaller of the two keeps its digits near a bound.
    is_high = eta > 0
    smaller = np.where(is_high, complement, mu)
    average = (weights * smaller).sum(axis=0)
    variance = (weights * (smaller - average) ** 2).sum(axis=0)
    return np.where(is_high, 1 - average, average), variance


def transformed_normal_moments(
    inverse: InverseLink, eta: np.ndarray, sigma: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of inverse(t)[0] for t ~ N(eta, sigma²), by the trapezoid rule in asinh(t).

    A row's nodes depend on that row alone.
    """
    resolvable_sigma = np.maximum(sigma, 1e-8 * (1 + np.abs(eta)))
    # In a link's exponential tail, the second moment's mass lies 2 sigma standard deviations from eta.
    reach = resolvable_sigma * np.minimum(8.5 + 2 * resolvable_sigma, 38)
    first_node = np.arcsinh((eta - reach) / _LINEAR_ZONE)
    last_node = np.arcsinh((eta + reach) / _LINEAR_ZONE)
    step_for_density = _STEP_IN_SIGMAS * resolvable_sigma / np.hypot(np.abs(eta) + reach, _LINEAR_ZONE)
    step = np.minimum(_STEP_IN_LINK / _LINEAR_ZONE, step_for_density)
    node_counts = np.minimum(16 * np.ceil((last_node - first_node) / step / 16), _MOST_NODES)

    mean = np.full(len(eta), np.nan)
    variance = np.full(len(eta), np.nan)
    for count in np.unique(node_counts[np.isfinite(node_counts)]).astype(int):
        matching = np.flatnonzero(node_counts == count)
        for rows in np.array_split(matching, math.ceil(len(matching) * count / _VALUES_AT_ONCE)):
            grid = np.linspace(first_node[rows], last_node[rows], count)
            mean[rows], variance[rows] = _moments_on_grid(inverse, eta[rows], resolvable_sigma[rows], grid)
    return mean, variance * (sigma / resolvable_sigma) ** 2
