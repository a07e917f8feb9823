"""Moments of an inverse link of a normal variable, accurate for small and large standard deviations alike."""

from collections.abc import Callable

import numpy as np

_LINEAR_ZONE = 4.0  # nodes are evenly spaced within this distance of 0, where links bend, and thin out beyond it
_STEP_IN_LINK = 0.25
_STEP_IN_SIGMAS = 0.6
_MOST_NODES = 8192
_VALUES_AT_ONCE = 1 << 16


def transformed_normal_moments(
    inverse: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], eta: np.ndarray, sigma: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Mean and variance of inverse(t)[0] for t ~ N(eta, sigma²), by the trapezoid rule in asinh(t).

    A row's nodes depend on that row alone.
    """
    resolvable = np.maximum(sigma, 1e-8 * (1 + np.abs(eta)))
    # In a link's exponential tail, the second moment's mass lies 2 sigma standard deviations from eta.
    reach = resolvable * np.minimum(8.5 + 2 * resolvable, 38)
    low, high = np.arcsinh((eta - reach) / _LINEAR_ZONE), np.arcsinh((eta + reach) / _LINEAR_ZONE)
    step = np.minimum(
        _STEP_IN_LINK / _LINEAR_ZONE, _STEP_IN_SIGMAS * resolvable / np.hypot(np.abs(eta) + reach, _LINEAR_ZONE)
    )
    nodes = np.minimum(16 * np.ceil((high - low) / step / 16), _MOST_NODES)

    mean, variance = np.full((2, len(eta)), np.nan)
    for count in np.unique(nodes[np.isfinite(nodes)]).astype(int):
        matching = np.flatnonzero(nodes == count)
        for rows in np.array_split(matching, -(-len(matching) * count // _VALUES_AT_ONCE)):
            grid = np.linspace(low[rows], high[rows], count)
            t = _LINEAR_ZONE * np.sinh(grid)
            weights = np.cosh(grid) * np.exp(-0.5 * ((t - eta[rows]) / resolvable[rows]) ** 2)
            weights /= weights.sum(axis=0)
            mu, nu = inverse(t)
            upper = eta[rows] > 0
            smaller = np.where(upper, nu, mu)
            average = (weights * smaller).sum(axis=0)
            mean[rows] = np.where(upper, 1 - average, average)
            variance[rows] = (weights * (smaller - average) ** 2).sum(axis=0)
    return mean, variance * (sigma / resolvable) ** 2
