"""What all solvers share: the objective, the estimate, and the tests for convergence and for a known basin.

The objective is a log-likelihood per unit of weight, so the tolerances below do not depend on the number of rows.
Distances are measured with the curvature, so they do not depend on the parameters' units either.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from betajax.core import matrices
from betajax.core.likelihood import Evaluation
from betajax.core.matrices import solve_lower
from betajax.runtime.backend import dot, namespace

DECREMENT_TOLERANCE = 1e-14
_COARSEST_RESOLUTION = 1e-8
_STEP_TOLERANCE = 1e-3
_SAME_POINT = 1e-8
_BASIN_RADIUS = 0.3
_BASIN_CONTRACTION = 0.1
_LEADING_RADIUS = 0.25
_LEADING_CONTRACTION = 0.4


class Objective(NamedTuple):
    # The second argument blends the curvature, from a positive definite stand-in (0) to the observed one (1).
    evaluate: Callable[[Any, Any], Evaluation]
    value_and_gradient: Any = None  # for solvers that need no curvature at most points


class Policy(NamedTuple):
    """How to ascend from a set of starts. It is fixed at compile time."""

    near: bool = False  # the starts are already close to maxima, so Newton's method can begin at once
    tolerance: float = DECREMENT_TOLERANCE
    basin_parameters: int = 0  # how many leading parameters, if any, are enough to tell one basin from another


class Status(enum.IntEnum):
    RUNNING = 0
    CONVERGED = 1  # at a verified strict maximum
    MERGED = 2  # on its way to a maximum that is already known
    NOT_A_MAXIMUM = 3  # stationary, but a saddle or a ridge
    STALLED = 4  # no step improves the objective
    OUT_OF_STEPS = 5
    BAD_START = 6  # the objective is not finite there
    UNUSED = 7
    ASYMPTOTE = 8  # the objective levels off as a parameter runs away


class Estimate(NamedTuple):
    """Where an optimiser ended. With a leading axis, it holds where each of several starts did."""

    point: Any
    value: Any  # the objective, per unit of weight
    factor: matrices.Matrix  # the lower Cholesky factor of the curvature along the free directions
    status: Any
    evaluations: Any
    # Orthonormal columns, or None if every direction is free. Each direction that is held has a column of zeros,
    # for which the factor has a row and a column of the identity.
    free: Any = None

    def at(self, index: Any) -> "Estimate":
        """One start's estimate, or some starts'."""
        return jax.tree.map(lambda field: field[index], self)


class NewtonStep(NamedTuple):
    factor: matrices.Matrix
    step: Any
    decrement: Any  # the step's squared length; NaN when the curvature is not positive definite


def newton_step(curvature: matrices.Matrix, gradient: Any) -> NewtonStep:
    factor = matrices.cholesky(curvature)
    whitened = solve_lower(factor, gradient)
    return NewtonStep(factor, solve_lower(factor, whitened, transposed=True), dot(whitened, whitened))


def resolution(point: Any, curvature: matrices.Matrix) -> Any:
    """The squared distance between `point` and its neighbours in floating point."""
    return np.finfo(point.dtype).eps ** 2 * (abs(matrices.diagonal(curvature)) * point * point).sum(axis=-1)


def rounding_error(value: Any, resolved: Any) -> Any:
    """A generous bound on the noise in the objective."""
    return (1e-12 if value.dtype == np.float64 else 1e-5) * (1 + abs(value)) + 10 * resolved**0.5


def is_stationary(point: Any, newton: NewtonStep, resolved: Any, tolerance: float) -> Any:
    """With the observed curvature, this verifies a strict maximum.

    The step must be short in plain terms too, which rules out an asymptote, and the peak must be wider than the
    spacing of floating-point numbers, which rules out a fit that is exact but for rounding.
    """
    return (
        (newton.decrement < tolerance + 100 * resolved)
        & (dot(newton.step, newton.step) < _STEP_TOLERANCE**2 * (1 + dot(point, point)))
        & (resolved < _COARSEST_RESOLUTION)
    )


def enters_basin(known: Estimate, point: Any, step: Any, basin_parameters: int = 0) -> Any:
    """Whether `point` is at a known maximum, or near it with a step that closes most of the gap.

    It is also enough for the leading `basin_parameters` to be close to the maximum's, and to stay so.
    """
    xp = namespace(point, known.point)
    gap = point - known.point
    later_gap = gap + step
    leading = np.arange(point.shape[-1]) < basin_parameters
    gaps = xp.array([gap, later_gap, gap * leading, later_gap * leading])
    before, after, leading_before, leading_after = matrices.squared_length(known.factor, gaps)
    inside = (
        (before < _SAME_POINT)
        | ((before < _BASIN_RADIUS) & (after < _BASIN_CONTRACTION * before))
        | ((leading_before < _LEADING_RADIUS) & (leading_after < _LEADING_CONTRACTION * leading_before))
    )
    return inside & (known.status == Status.CONVERGED.value)
