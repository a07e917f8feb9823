"""Quantiles of distributions that have only a CDF, by Chandrupatla's mix of interpolation and bisection."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_RELATIVE_WIDTH = 1e-11
_LEAST_WIDTH = 4 * np.finfo(float).tiny
_PROBABILITY_ERROR = 1e-13
_MOST_STEPS = 2100  # Bisection alone would narrow any finite bracket enough in this many steps.


class _Points(NamedTuple):
    """One trial value for each row that is still open."""

    y: np.ndarray
    error: np.ndarray  # the CDF there, minus the probability that is wanted

    def of_rows(self, kept: np.ndarray) -> "_Points":
        return _Points(self.y[kept], self.error[kept])


def _choose(condition: np.ndarray, if_true: _Points, if_false: _Points) -> _Points:
    return _Points(np.where(condition, if_true.y, if_false.y), np.where(condition, if_true.error, if_false.error))


def _next_fraction(newest: _Points, opposite: _Points, dropped: _Points) -> np.ndarray:
    """Return how far to move from `newest` towards `opposite`.

    The move is by inverse quadratic interpolation if that curve is monotone over the bracket, and otherwise half way.
    """
    with np.errstate(all="ignore"):
        position = (newest.y - opposite.y) / (dropped.y - opposite.y)
        height = (newest.error - opposite.error) / (dropped.error - opposite.error)
        is_monotone = (height**2 < position) & ((1 - height) ** 2 < 1 - position)

        # These are two of the three Lagrange weights at an error of zero.
        on_opposite = newest.error / (opposite.error - newest.error) * dropped.error / (opposite.error - dropped.error)
        on_dropped = newest.error / (dropped.error - newest.error) * opposite.error / (dropped.error - opposite.error)
        interpolated = on_opposite + on_dropped * (dropped.y - newest.y) / (opposite.y - newest.y)
    return np.where(is_monotone, interpolated, 0.5)


def invert_cdf(
    cdf: Callable[[np.ndarray, np.ndarray], np.ndarray], probability: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """For each row, return the least y from `low` to `high` with cdf(y, row) ≥ probability.

    Both ends may carry mass. A row whose CDF is NaN gets NaN.
    """

    def evaluate(y: np.ndarray, rows: np.ndarray) -> _Points:
        return _Points(y, cdf(y, rows) - probability[rows])

    rows = np.arange(len(probability))
    newest = evaluate(low, rows)
    opposite = evaluate(np.nextafter(high, low), rows)
    quantiles = np.where(newest.error >= 0, low, np.where(opposite.error < 0, high, np.nan))
    is_open = (newest.error < 0) & (opposite.error >= 0)
    fraction = np.full(len(rows), 0.5)

    for _ in range(_MOST_STEPS):
        if not is_open.any():
            break
        rows = rows[is_open]
        newest = newest.of_rows(is_open)
        opposite = opposite.of_rows(is_open)
        trial = evaluate(newest.y + fraction[is_open] * (opposite.y - newest.y), rows)

        stayed_on_its_side = (trial.error < 0) == (newest.error < 0)
        dropped = _choose(stayed_on_its_side, newest, opposite)
        opposite = _choose(stayed_on_its_side, opposite, newest)
        newest = trial

        best = _choose(np.abs(opposite.error) < np.abs(newest.error), opposite, newest)
        quantiles[rows] = np.where(np.isnan(best.error), np.nan, best.y)
        tolerance = _RELATIVE_WIDTH * np.abs(best.y) + _LEAST_WIDTH
        width = np.maximum(np.abs(opposite.y - newest.y), tolerance)
        is_open = (width > tolerance) & (np.abs(best.error) > _PROBABILITY_ERROR)
        margin = 0.5 * tolerance / width
        fraction = np.clip(_next_fraction(newest, opposite, dropped), margin, 1 - margin)
    return quantiles
