"""Ascent on the host, for an objective with a costly gradient and a rough idea of its own curvature."""

from typing import NamedTuple, Protocol

import numpy as np

from betajax.solvers.ascent import gains_enough

_MOST_STEPS, _LONGEST_STEP, _SHORTEST_FRACTION = 150, 1.0, 1e-5
_LEVEL = 1e-6  # a unit step that gains less than this is on a ridge or an asymptote
_FAR = 4.0  # a larger decrement is too far from the maximum for secant updates to be worth keeping


class Smooth(Protocol):
    def value_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]: ...

    def rough_curvature(self) -> np.ndarray:
        """At the point that was last evaluated."""


class Summit(NamedTuple):
    point: np.ndarray
    value: float
    curvature: np.ndarray  # as it was last updated
    decrement: float  # twice the gain that one more step would expect


def definite(curvature: np.ndarray) -> np.ndarray:
    """The same directions, each bending downwards."""
    scale = np.sqrt(np.abs(curvature.diagonal()) + 1e-12)
    values, vectors = np.linalg.eigh(curvature / scale / scale[:, None])
    return (vectors * np.maximum(np.abs(values), 1e-8)) @ vectors.T * scale * scale[:, None]


def ascend(
    objective: Smooth,
    start: np.ndarray,
    free: np.ndarray,
    tolerance: float,
    noise: float,
    curvature: np.ndarray | None = None,
    secant: bool = True,
) -> Summit:
    """Move the `free` coordinates, whose units are near 1. The objective is left evaluated at the summit.

    Without `secant`, the objective's own curvature is taken at every step; otherwise BFGS refines it once near.
    """
    point, (value, gradient), block = start, objective.value_and_gradient(start), np.ix_(free, free)
    if value == -np.inf:
        return Summit(start, value, np.eye(len(start)), np.inf)
    fresh = curvature is None or not secant
    whole = objective.rough_curvature() if curvature is None or fresh else curvature.copy()
    for _ in range(_MOST_STEPS):
        whole[block] = definite(whole[block])
        step = np.zeros(len(point))
        step[free] = np.linalg.solve(whole[block], gradient[free])
        if (decrement := step @ gradient) < tolerance or decrement < _LEVEL * min(float(step @ step), 1.0):
            break
        step /= max(1.0, np.abs(step).max() / _LONGEST_STEP)
        fraction = 1.0
        while fraction > _SHORTEST_FRACTION:
            reached, slope = objective.value_and_gradient(point + fraction * step)
            if gains_enough(reached - value, fraction * step @ gradient, noise):  # type: ignore[arg-type]
                break
            fraction /= 3
        else:
            objective.value_and_gradient(point)
            if fresh:
                break
            whole, fresh = objective.rough_curvature(), True
            continue
        step, change = fraction * step, np.where(free, gradient - slope, 0)
        point, value, gradient = point + step, reached, slope
        if fresh := (not secant or (decrement > _FAR and fraction == 1)):
            whole = objective.rough_curvature()
        elif change @ step > 0:
            bent = np.where(free, whole @ step, 0)
            whole += np.outer(change, change) / (change @ step) - np.outer(bent, bent) / (bent @ step)
        else:
            whole[block] /= 4
    return Summit(point, value, whole, decrement)
