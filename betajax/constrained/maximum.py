"""Maximum likelihood under linear constraints: Newton steps, each an exact quadratic programme, from several starts."""

from typing import Any, NamedTuple

import jax
import numpy as np

from betajax.core.families import Family
from betajax.core.likelihood import Evaluation, Likelihood
from betajax.core.rows import PackedRows, Rows
from betajax.fitting.objective import evaluator, objective_of
from betajax.runtime.compilation import Program
from betajax.solvers import quadratic
from betajax.solvers.base import DECREMENT_TOLERANCE
from betajax.solvers.bounded import maximize_in_box
from betajax.solvers.quadratic import Constraints, null_space

_MOST_STEPS = 300
_BLENDS = (1.0, 0.9, 0.5, 0.0)  # of the observed information with the expected


class Peak(NamedTuple):
    """A strict maximum on the face where its active constraints hold. Values are per unit of weight."""

    point: np.ndarray
    value: float
    active: np.ndarray
    multipliers: np.ndarray


def _factor(curvature: np.ndarray, held: np.ndarray) -> np.ndarray | None:
    """Stiffening the directions that are held changes no solution, and can make the curvature definite."""
    for stiffness in (1.0, 1e3):
        try:
            return np.linalg.cholesky(curvature + stiffness * np.abs(curvature.diagonal()).mean() * held.T @ held)
        except np.linalg.LinAlgError:
            continue
    return None


def _step(factor: np.ndarray, gradient: np.ndarray, point: np.ndarray, constraints: Constraints) -> quadratic.Solution:
    """The end of the best feasible step under a quadratic model."""
    return quadratic.solve(factor.T, np.linalg.solve(factor, gradient) + factor.T @ point, constraints)


def _climb(evaluate: Any, point: np.ndarray, constraints: Constraints) -> Peak | None:
    held, identity = constraints.equal, np.eye(len(point))
    found: Evaluation = evaluate(point, 0.0)
    blend, near = 0.0, False
    for _ in range(_MOST_STEPS):
        if not all(np.isfinite(part).all() for part in found):
            return None
        for wanted in _BLENDS if near else (0.0,):
            if wanted != blend:
                found, blend = evaluate(point, wanted), wanted
            ridge = 1e-9 * found.curvature.diagonal().mean() * identity * (blend == 0)
            if (factor := _factor(np.asarray(found.curvature) + ridge, constraints.matrix[held])) is not None:
                break
        else:
            return None
        end, multipliers, held = _step(factor, np.asarray(found.gradient), point, constraints)
        step = end - point
        length = float(np.sum((step @ factor) ** 2))
        if near and length < DECREMENT_TOLERANCE:
            free = null_space(constraints.matrix[held])
            spectrum = np.linalg.eigvalsh(free.T @ np.asarray(found.curvature) @ free)
            strict = blend == 1 and (spectrum > 1e-13 * spectrum.max(initial=0)).all()
            return Peak(end, float(found.value), held, multipliers) if strict else None
        fraction, near = min(1.0, 2 / np.sqrt(length + 1e-300)), length < 0.3
        blend = float(near)
        while not (trial := evaluate(point + fraction * step, blend)).value >= found.value - 1e-12 * (
            1 + abs(found.value)
        ):
            if (fraction := fraction / 3) < 1e-12:
                return None
        point, found = point + fraction * step, trial
    return None


@Program
def search_box(family: Family, rows: Rows, to_whitened: Any, starts: Any, lower: Any, upper: Any) -> jax.Array:
    objective = objective_of(Likelihood.of(family, rows))

    def in_box_coordinates(point: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, gradient = objective.value_and_gradient(to_whitened @ point)
        return value, gradient @ to_whitened

    return jax.lax.map(lambda start: maximize_in_box(in_box_coordinates, start, lower, upper), starts)


def maximize_constrained(family: Family, data: PackedRows, starts: np.ndarray, given: Constraints) -> list[Peak]:
    """The distinct maxima. Raises `Infeasible` if the constraints conflict."""
    constraints, lengths = given.normalised()
    evaluate, size = evaluator(family, data), starts.shape[1]
    peaks: list[Peak] = []
    for start in starts[np.isfinite(starts).all(axis=1)]:
        # The nearest feasible point, in the metric of the information if that can be had.
        curvature = np.asarray(evaluate(start, 0.0).curvature)
        curvature = curvature if np.isfinite(curvature).all() else np.eye(size)
        factor = np.linalg.cholesky(curvature + 1e-6 * curvature.diagonal().mean() * np.eye(size))
        peak = _climb(evaluate, _step(factor, np.zeros(size), start, constraints).point, constraints)
        if peak is not None and not any(np.allclose(peak.point, other.point, rtol=1e-6, atol=1e-6) for other in peaks):
            peaks.append(peak._replace(multipliers=peak.multipliers / lengths))
    return peaks
