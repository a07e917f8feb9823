"""Quantiles of distributions that have only a CDF."""

from collections.abc import Callable

import numpy as np


def invert_cdf(
    cdf: Callable[[np.ndarray, np.ndarray], np.ndarray], probability: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """For each row, the least y from `low` to `high` with cdf(y, row) ≥ probability. The ends may carry mass."""
    from scipy.optimize.elementwise import find_root

    def excess(y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return cdf(y, rows.astype(int)) - probability[rows.astype(int)]

    rows, below_high = np.arange(len(probability)), np.nextafter(high, low)
    found = find_root(excess, (low, below_high), args=(rows,), tolerances={"xrtol": 1e-11, "fatol": 1e-13})
    at_low, at_high = found.f_bracket
    return np.where(found.status == -1, np.where(at_low >= 0, low, np.where(at_high < 0, high, np.nan)), found.x)
