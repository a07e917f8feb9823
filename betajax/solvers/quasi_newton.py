"""Ascent on the host, for an objective that has a costly gradient and can approximate its own curvature."""

from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from betajax.solvers.ascent import gains_enough

_MOST_STEPS = 150
_LONGEST_STEP = 1.0
_SHORTEST_FRACTION = 1e-5
_BACKTRACKING = 3
_LEAST_GAIN = 1e-6  # A unit step that gains less than this is on a ridge or an asymptote.
_FAR_DECREMENT = 4.0  # With a larger decrement, the maximum is too far away for BFGS updates to be worth keeping.


class Evaluated(Protocol):
    """An objective's value and gradient at a point. It may hold more, for the objective's own use."""

    @property
    def point(self) -> Any: ...

    @property
    def value(self) -> Any: ...

    @property
    def gradient(self) -> Any: ...


Evaluation = TypeVar("Evaluation", bound=Evaluated)


class Objective(Protocol[Evaluation]):
    """A function to maximise. It keeps no state: whatever it wants to reuse travels in its evaluations."""

    def evaluate(self, point: np.ndarray, near: Evaluation) -> Evaluation:
        """Evaluate at `point`, with an earlier evaluation as a warm start. The value is -inf outside the domain."""

    def approximate_curvature(self, at: Evaluation) -> tuple[np.ndarray, Evaluation]:
        """Approximate minus the Hessian. Also return the evaluation, which this work may make a better warm start."""


class Ascent(NamedTuple, Generic[Evaluation]):
    """Where an ascent ended."""

    evaluation: Evaluation
    curvature: np.ndarray  # This is the approximation as it was last updated.
    decrement: float  # This is twice the gain that one more step would expect.


def positive_definite(curvature: np.ndarray) -> np.ndarray:
    """Make every eigenvalue positive, after scaling the diagonal to 1."""
    scale = np.sqrt(np.abs(curvature.diagonal()) + 1e-12)
    values, vectors = np.linalg.eigh(curvature / scale / scale[:, None])
    return (vectors * np.maximum(np.abs(values), 1e-8)) @ vectors.T * scale * scale[:, None]


def ascend(
    objective: Objective[Evaluation],
    start: Evaluation,
    free: np.ndarray,
    *,
    tolerance: float,
    noise: float,
    curvature: np.ndarray | None = None,
    use_bfgs: bool = True,
) -> Ascent[Evaluation]:
    """Move the `free` coordinates, whose units are near 1, until the decrement is below `tolerance`.

    `noise` is the error in the objective's values. With `use_bfgs`, updates refine `curvature`, or else the objective's
    own, once the maximum is near. Without it, every step takes the objective's own.
    """
    if start.value == -np.inf:
        return Ascent(start, np.eye(len(free)), np.inf)
    block = np.ix_(free, free)
    if curvature is None or not use_bfgs:
        curvature, current = objective.approximate_curvature(start)
        is_fresh = True
    else:
        curvature = curvature.copy()
        current = start
        is_fresh = False

    for _ in range(_MOST_STEPS):
        curvature[block] = positive_definite(curvature[block])
        step = np.zeros(len(free))
        step[free] = np.linalg.solve(curvature[block], current.gradient[free])
        decrement = step @ current.gradient
        if decrement < tolerance or decrement < _LEAST_GAIN * min(float(step @ step), 1.0):
            break
        step /= max(1.0, np.abs(step).max() / _LONGEST_STEP)

        reached, fraction = _backtrack(objective, current, step, noise)
        if reached is None:
            if is_fresh:
                break
            is_fresh = True
        else:
            is_fresh = not use_bfgs or (decrement > _FAR_DECREMENT and fraction == 1)
            if not is_fresh:
                curvature = _bfgs_update(curvature, fraction * step, current.gradient - reached.gradient, free)
            current = reached
        if is_fresh:
            curvature, current = objective.approximate_curvature(current)
    return Ascent(current, curvature, decrement)


def _backtrack(
    objective: Objective[Evaluation], current: Evaluation, step: np.ndarray, noise: float
) -> tuple[Evaluation | None, float]:
    """Shorten the step until it gains enough. Return where it led, if anywhere, and the fraction that was taken."""
    fraction = 1.0
    while fraction > _SHORTEST_FRACTION:
        trial = objective.evaluate(current.point + fraction * step, current)
        if gains_enough(trial.value - current.value, fraction * step @ current.gradient, noise):  # type: ignore[arg-type]
            return trial, fraction
        fraction /= _BACKTRACKING
    return None, 0.0


def _bfgs_update(curvature: np.ndarray, step: np.ndarray, gradient_fall: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Make the curvature agree with how the gradient fell. If it did not fall, make the next step longer."""
    observed = np.where(free, gradient_fall, 0)
    if observed @ step <= 0:
        return np.where(np.outer(free, free), curvature / 4, curvature)
    predicted = np.where(free, curvature @ step, 0)
    return (
        curvature
        + np.outer(observed, observed) / (observed @ step)
        - np.outer(predicted, predicted) / (predicted @ step)
    )
