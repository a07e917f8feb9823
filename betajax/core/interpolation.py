"""Cubic curves through a few points. SciPy has them too, but importing its module takes longer than a small fit."""

from typing import Any

import numpy as np


def cubic_spline(x: np.ndarray, y: np.ndarray, at: Any, *, starts_level: bool = False) -> np.ndarray:
    """Evaluate the not-a-knot spline through three or more points. With `starts_level`, its first slope is zero."""
    widths = np.diff(x)
    secants = np.diff(y) / widths
    count = len(x)

    # Row i of `cubic_terms @ slopes - cubic_constants` is the coefficient of x³ on piece i.
    cubic_terms = (np.eye(count - 1, count) + np.eye(count - 1, count, 1)) / widths[:, None] ** 2
    cubic_constants = 2 * secants / widths**2

    equations = np.zeros((count, count))
    constants = np.zeros(count)
    for knot in range(1, count - 1):
        before, after = widths[knot - 1 : knot + 1]
        equations[knot, knot - 1 : knot + 2] = after, 2 * (before + after), before
        constants[knot] = 3 * (after * secants[knot - 1] + before * secants[knot])
    equations[-1] = cubic_terms[-1] - cubic_terms[-2]
    constants[-1] = cubic_constants[-1] - cubic_constants[-2]
    if starts_level:
        equations[0, 0] = 1
    elif count == 3:  # The two ends would share one condition, so the curve is taken to be a parabola.
        equations[0] = cubic_terms[0]
        constants[0] = cubic_constants[0]
    else:
        equations[0] = cubic_terms[0] - cubic_terms[1]
        constants[0] = cubic_constants[0] - cubic_constants[1]
    return _hermite(x, y, np.linalg.solve(equations, constants), at)


def increasing_cubic(x: np.ndarray, y: np.ndarray, at: Any) -> np.ndarray:
    """Evaluate Fritsch and Butland's monotone curve (PCHIP) through two or more points whose x and y both increase."""
    widths = np.diff(x)
    secants = np.diff(y) / widths
    slopes = np.full(len(x), secants[0])
    if len(x) > 2:
        weight_before = 2 * widths[1:] + widths[:-1]
        weight_after = widths[1:] + 2 * widths[:-1]
        slopes[1:-1] = (weight_before + weight_after) / (weight_before / secants[:-1] + weight_after / secants[1:])
        for end, inner in ((0, 1), (-1, -2)):
            share = widths[end] / (widths[end] + widths[inner])
            slopes[end] = max(secants[end] + share * (secants[end] - secants[inner]), 0.0)
    return _hermite(x, y, slopes, at)


def _hermite(x: np.ndarray, y: np.ndarray, slopes: np.ndarray, at: Any) -> np.ndarray:
    """Evaluate the piecewise cubic that has the given values and slopes at `x`."""
    piece = np.clip(np.searchsorted(x, at) - 1, 0, len(x) - 2)
    width = x[piece + 1] - x[piece]
    secant = (y[piece + 1] - y[piece]) / width
    along = (at - x[piece]) / width
    bulge = (1 - along) * (slopes[piece] - secant) - along * (slopes[piece + 1] - secant)
    return y[piece] + width * along * (secant + (1 - along) * bulge)
