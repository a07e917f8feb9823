"""Ascent within weighted L1 balls, for many models at once. Every array has a leading axis of models.

The loop is here, and the direction is a separate part: `projected_newton` or `projected_gradient`. A direction names a
target inside the balls. The balls are convex, so every point on the way there is inside them too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from betajax.runtime.backend import choose, dot
from betajax.solvers.ascent import first_fraction, gains_enough, shrinkage
from betajax.solvers.base import rounding_error

Record = TypeVar("Record", bound=tuple[Any, ...])

_SHORTEST_FRACTION = 1e-12
_BLEND_STEP = 0.34  # towards the expected curvature, each time that the observed one offers no direction
_USABLE_ERROR = 1e-12  # an ascent that stalls or runs out of evaluations this near its maximum still counts


def some_models(record: Record, models: Any) -> Record:
    """The same named tuple of arrays, for the models that an index or a mask picks."""
    return type(record)(*[field[models] for field in record])


class Balls(NamedTuple):
    """Σ weights[k] × |x| ≤ radii[k] for each ball k. A coordinate has a positive weight in at most one ball."""

    weights: np.ndarray  # (models, balls, parameters)
    radii: np.ndarray  # positive and finite
    free: np.ndarray  # coordinates where this is false stay at zero

    @classmethod
    def of(cls, weights: np.ndarray, radii: np.ndarray, free: np.ndarray) -> "Balls":
        """From radii that may also be zero, which holds a ball's coordinates, or infinite, which frees them."""
        held = ((weights > 0) & (radii == 0)[..., None]).any(axis=1)
        limits = (radii > 0) & (radii < np.inf)
        return cls(weights * limits[..., None], np.where(limits, radii, 1.0), free & ~held)

    def on_columns(self, columns: np.ndarray) -> "Balls":
        return Balls(self.weights[..., columns], self.radii, self.free[:, columns])

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Each ball's weighted sum of the values."""
        return (self.weights @ values[..., None])[..., 0]

    def per_coordinate(self, values: np.ndarray) -> np.ndarray:
        """Each coordinate's weight, times the value of its ball."""
        return (values[:, None] @ self.weights)[:, 0]

    def project(self, points: np.ndarray) -> np.ndarray:
        """The nearest points inside the balls, with exact zeros.

        Write x = x⁺ - x⁻ with both parts non-negative. A ball is then a simplex in the parts, and the projection
        subtracts one threshold from them. Michelot's method raises it until no part still in use falls below it.
        """
        sizes = np.where(self.free, np.abs(points), 0.0)
        thresholds = np.zeros(self.radii.shape)
        weights = self.weights.sum(axis=1)
        remaining = sizes
        while ((spent := self.totals(sizes * (remaining > 0))) > self.radii).any():
            in_use = remaining > 0
            squares = self.totals(weights * in_use)
            thresholds = np.maximum(thresholds, (spent - self.radii) / np.where(squares > 0, squares, np.inf))
            remaining = np.maximum(sizes - self.per_coordinate(thresholds), 0.0)
            if np.array_equal(remaining > 0, in_use):
                break
        return np.sign(points) * remaining


class Expansion(Protocol):
    """The objective at some points. A direction asks only for the second derivatives that it needs."""

    value: np.ndarray
    gradient: np.ndarray

    def curvature(self, columns: np.ndarray) -> np.ndarray:
        """Minus the Hessian, for the coordinates that a mask picks."""

    def metric(self) -> np.ndarray:
        """A positive stand-in for the curvature's diagonal, which is constant within each ball."""


# (which models, their points, the blend of the curvature from expected (0) to observed (1)) to the objective there
Objectives = Callable[[np.ndarray, np.ndarray, np.ndarray], Expansion]


class Ascents(NamedTuple):
    """The last accepted points, and the steps to try from them."""

    point: np.ndarray
    gradient: np.ndarray
    values: np.ndarray  # at the last few accepted points, the newest last
    target: np.ndarray
    gain: np.ndarray
    error: np.ndarray
    fraction: np.ndarray  # of the way to the target
    observed: np.ndarray  # the next evaluation's blend

    def trial(self) -> np.ndarray:
        return self.target + (self.fraction[:, None] - 1) * (self.target - self.point)


class Step(NamedTuple):
    target: np.ndarray  # NaN if the curvature offers no direction
    squared_length: np.ndarray  # in units of the curvature
    gain: np.ndarray  # what the objective is expected to rise by
    error: np.ndarray  # about the squared distance from the target to the maximum, in units of the curvature


class Solver(NamedTuple):
    direction: Callable[[Ascents, np.ndarray, Expansion, Balls], Step]  # from the last state and a new point
    memory: int  # a step must beat only the worst of this many recent values
    observed: float  # the blend of the curvature that the direction prefers
    most_evaluations: int


class Maxima(NamedTuple):
    """Where the ascents ended. One that reached no maximum has a value of -inf, and keeps its start."""

    point: np.ndarray
    value: np.ndarray
    evaluations: np.ndarray


def _advance(solver: Solver, state: Ascents, trial: np.ndarray, found: Expansion, balls: Balls) -> Ascents:
    """Accept or reject each trial point, given the objective there, and choose the next one."""
    step = solver.direction(state, trial, found, balls)
    has_direction = np.isfinite(step.squared_length)
    expected = state.fraction * dot(state.gradient, state.target - state.point)
    improves = gains_enough(found.value - state.values.min(axis=1), expected, rounding_error(found.value, 0.0))
    accepted = np.isfinite(found.value) & improves & (has_direction | (state.observed > 0))

    values = np.concatenate([state.values[:, 1:], found.value[:, None]], axis=1)
    onward = Ascents(
        point=trial,
        gradient=found.gradient,
        values=np.where(values > -np.inf, values, found.value[:, None]),
        target=step.target,
        gain=step.gain,
        error=step.error,
        fraction=first_fraction(step.squared_length),
        observed=np.full(len(trial), solver.observed),
    )
    if (accepted & has_direction).all():
        return onward
    # A point without a direction is evaluated again, with a curvature that is closer to the expected one.
    onward = onward._replace(
        target=choose(has_direction, onward.target, trial),
        error=choose(has_direction, onward.error, np.inf),
        fraction=choose(has_direction, onward.fraction, 1.0),
        observed=choose(has_direction, onward.observed, np.maximum(state.observed - _BLEND_STEP, 0.0)),
    )
    shorter = state._replace(fraction=state.fraction * shrinkage(found.value - state.values[:, -1], expected))
    return Ascents(*[choose(accepted, new, old) for new, old in zip(onward, shorter, strict=True)])


def ascend(solver: Solver, objective: Objectives, starts: np.ndarray, balls: Balls, tolerances: np.ndarray) -> Maxima:
    """Take each start to a maximum within its balls. A model leaves the loop once its error is within its tolerance."""
    count = len(starts)
    starts = balls.project(starts)
    maxima = Maxima(starts.copy(), np.full(count, -np.inf), np.zeros(count, int))
    state = Ascents(
        point=starts,
        gradient=np.zeros(starts.shape),
        values=np.full((count, solver.memory), -np.inf),
        target=starts,
        gain=np.zeros(count),
        error=np.full(count, np.inf),
        fraction=np.ones(count),
        observed=np.full(count, solver.observed),
    )
    models = np.arange(count)
    for evaluations in range(1, solver.most_evaluations + 1):
        trial = state.trial()
        state = _advance(solver, state, trial, objective(models, trial, state.observed), balls)
        stuck = (state.values[:, -1] == -np.inf) | (state.fraction < _SHORTEST_FRACTION)
        ended = (state.error <= tolerances[models]) | stuck | (evaluations == solver.most_evaluations)
        if not ended.any():
            continue
        # The last step is too short to need checking. Its target has the exact zeros, which a shortened step lacks.
        reached = ended & (state.error <= np.maximum(tolerances[models], _USABLE_ERROR))
        maxima.point[models[reached]] = state.target[reached]
        maxima.value[models[reached]] = (state.values[:, -1] + state.gain)[reached]
        maxima.evaluations[models[ended]] = evaluations
        if ended.all():
            break
        models = models[~ended]
        state = some_models(state, ~ended)
        balls = some_models(balls, ~ended)
    return maxima
