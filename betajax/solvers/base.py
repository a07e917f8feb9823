"""What all solvers share: the objective, the statuses, and the tests for convergence and for a known basin.

The objective is a log-likelihood per unit of weight, so the tolerances below do not depend on the number of rows.
Distances are measured with the curvature, so they do not depend on the parameters' units either.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.core.likelihood import Evaluation

DECREMENT_TOLERANCE = 1e-14
_COARSEST_RESOLUTION = 1e-8
_STEP_TOLERANCE = 1e-3
_SAME_POINT = 1e-8
_BASIN_RADIUS = 0.3
_BASIN_CONTRACTION = 0.1
_LEAD_RADIUS = 0.25
_LEAD_CONTRACTION = 0.4


class Objective(NamedTuple):
    evaluate: Callable[
        [Array, Any], Evaluation
    ]  # the curvature runs from a positive definite stand-in (0) to exact (1)
    value_and_gradient: Callable[[Array], tuple[Array, Array]]


class Policy(NamedTuple):
    """How to climb from a set of starts. It is fixed at compile time."""

    near: bool = False  # the starts are already close to maxima, so Newton's method can begin at once
    tolerance: float = DECREMENT_TOLERANCE
    deciding: int = 0  # how many leading parameters, if any, are enough to tell one basin from another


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


class Outcome(NamedTuple):
    """Where a climb ended. With a leading axis, where each of several did."""

    point: Array
    value: Array
    factor: Array  # the curvature's lower Cholesky factor
    status: Array
    evaluations: Array


class NewtonStep(NamedTuple):
    factor: Array
    step: Array
    decrement: Array  # the step's squared length; NaN when the curvature is not positive definite


def solve_lower(factor: Array, vector: Array, *, transposed: bool = False) -> Array:
    solved = lax.linalg.triangular_solve(factor, vector[:, None], left_side=True, lower=True, transpose_a=transposed)
    return solved[:, 0]


def newton_step(curvature: Array, gradient: Array) -> NewtonStep:
    factor = lax.linalg.cholesky(curvature, symmetrize_input=False)
    whitened = solve_lower(factor, gradient)
    return NewtonStep(factor, solve_lower(factor, whitened, transposed=True), whitened @ whitened)


def resolution(point: Array, curvature: Array) -> Array:
    """The squared distance between `point` and its neighbours in floating point."""
    return np.finfo(point.dtype).eps ** 2 * jnp.sum(jnp.abs(jnp.diagonal(curvature)) * point * point)


def rounding_error(value: Array, resolved: Array) -> Array:
    """A generous bound on the noise in the objective."""
    return (1e-12 if value.dtype == np.float64 else 1e-5) * (1 + jnp.abs(value)) + 10 * jnp.sqrt(resolved)


def is_stationary(point: Array, newton: NewtonStep, resolved: Array, tolerance: float) -> Array:
    """With the exact curvature, this verifies a strict maximum.

    The step must be short in plain terms too, which rules out an asymptote, and the peak must be wider than the
    spacing of floating-point numbers, which rules out a fit that is exact but for rounding.
    """
    return (
        (newton.decrement < tolerance + 100 * resolved)
        & (newton.step @ newton.step < _STEP_TOLERANCE**2 * (1 + point @ point))
        & (resolved < _COARSEST_RESOLUTION)
    )


def enters_known_basin(known: Outcome, point: Array, step: Array, deciding: int = 0) -> Array:
    """Whether `point` is at a known maximum, or near one with a step that closes most of the gap.

    It is also enough for the deciding parameters to be close to a known maximum's, and to stay so.
    """
    gaps = jnp.stack([point, point + step])[:, None, :] - known.point
    leading = np.arange(len(point)) < deciding
    gaps = jnp.concatenate([gaps, jnp.where(leading, gaps, 0.0)])
    before, after, lead_before, lead_after = jnp.sum(jnp.sum(gaps[..., None] * known.factor, axis=2) ** 2, axis=2)
    inside = (
        (before < _SAME_POINT)
        | ((before < _BASIN_RADIUS) & (after < _BASIN_CONTRACTION * before))
        | ((lead_before < _LEAD_RADIUS) & (lead_after < _LEAD_CONTRACTION * lead_before))
    )
    return jnp.any(inside & (known.status == Status.CONVERGED))
