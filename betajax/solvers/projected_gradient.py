"""The spectral projected gradient direction. Its steps are cheap, which suits many parameters in use at once."""

import numpy as np

from betajax.runtime.backend import dot
from betajax.solvers.projected import Ascents, Balls, Expansion, Solver, Step

_LENGTH_LIMITS = (1e-8, 1e8)
_CORRELATION_MARGIN = 10  # the maximum can be further away than a gradient step, by about this factor in the square
_DISAGREEMENT = 0.3  # the short step length is taken when it is less than this share of the long one


def _step_length(moved: np.ndarray, gradient_drop: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """One of Barzilai and Borwein's two step lengths, or 1 where the last step showed no downward curvature."""
    curvature = dot(moved, gradient_drop)
    long = dot(moved, moved * metric) / curvature
    short = curvature / dot(gradient_drop, gradient_drop / metric)
    length = np.where(short < _DISAGREEMENT * long, short, long)
    return np.where(curvature > 0, np.clip(length, *_LENGTH_LIMITS), 1.0)


def _direction(last: Ascents, point: np.ndarray, found: Expansion, balls: Balls) -> Step:
    metric = found.metric()
    length = _step_length(point - last.point, (last.gradient - found.gradient) * balls.free, metric)
    target = balls.project(point + length[:, None] * found.gradient / metric)
    squared_length = dot(target - point, (target - point) * metric)
    # This bounds the squared length of a projected step of length 1, which is zero only at a stationary point.
    error = _CORRELATION_MARGIN * squared_length / np.minimum(length, 1) ** 2
    return Step(target, squared_length, gain=np.zeros(len(point)), error=error)


PROJECTED_GRADIENT = Solver(_direction, memory=8, observed=0.0, most_evaluations=5_000)
