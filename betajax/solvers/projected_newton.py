"""Newton's direction within weighted L1 balls. Correlated parameters do not slow it, as they do a gradient.

The target maximises a quadratic model of the objective. A face of the balls is given by the coordinates' signs, and by
which balls are full. One linear solve finds the best point on a face, and an active-set method finds the right face.
"""

from typing import NamedTuple

import numpy as np

from betajax.runtime.backend import dot, vector_times
from betajax.solvers.projected import Ascents, Balls, Expansion, Solver, Step, some_models

_RIDGE = 1e-10
_PINNING = 1e40  # this many times its own curvature holds a coordinate at zero, to far below rounding
_ROUNDING = 1e-11  # relative to a radius or a multiplier
_FEW_PARAMETERS = 24  # no working set is chosen among so few
_LEAST_CANDIDATES = 10
_NEARLY_ENTERING = 0.8  # a zero is a candidate once its gradient is this share of what would move it
_BOLD_EXCHANGES = 10
_SQUARING_MARGIN = 10  # a Newton step squares the error, up to about this factor


class _Quadratic(NamedTuple):
    """linear · x - ½ x · curvature · x."""

    linear: np.ndarray
    curvature: np.ndarray


class _Face(NamedTuple):
    signs: np.ndarray  # 0 for a coordinate that is at zero, or outside every ball
    full: np.ndarray  # per ball

    @classmethod
    def around(cls, points: np.ndarray, balls: Balls) -> "_Face":
        signs = np.sign(points) * balls.weights.any(axis=1)
        return cls(signs, balls.totals(np.abs(points)) > (1 - _ROUNDING) * balls.radii)


def _solve_definite(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Solve each symmetric matrix for its rows of `vectors`. The rows are NaN if it is not positive definite."""
    from scipy.linalg.lapack import dposv

    solutions = np.full(vectors.shape, np.nan)
    for model, (matrix, right) in enumerate(zip(matrices.mT, vectors.mT, strict=True)):
        _, solution, failed = dposv(matrix, right, 1, 1, 1)  # the lower triangle, and both may be overwritten
        if not failed:
            solutions[model] = solution.T
    return solutions


def _best_on_face(model: _Quadratic, balls: Balls, face: _Face, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The maximum over the `moving` coordinates with the full balls as equalities, and the balls' multipliers."""
    coordinates = np.arange(moving.shape[1])
    diagonal = np.abs(model.curvature[:, coordinates, coordinates])
    normals = balls.weights * face.signs[:, None] * face.full[..., None]
    lengths = np.sqrt((normals * normals) @ (1 / diagonal[..., None]))[..., 0] + ~face.full
    normals /= lengths[..., None]
    levels = face.full * balls.radii / lengths

    # Adding curvature across the equalities changes no solution, and can make the matrix positive definite.
    matrices = normals.mT @ normals.copy()  # the copy avoids a slower routine for symmetric products
    matrices += model.curvature
    matrices[:, coordinates, coordinates] += _PINNING * diagonal * ~moving
    linear = model.linear + vector_times(levels, normals)
    solved = _solve_definite(matrices, np.concatenate([linear[:, None], normals], axis=1))

    products = normals @ solved.mT
    couplings = products[..., 1:] + np.eye(levels.shape[1]) * ~face.full[:, None]
    multipliers = np.linalg.solve(couplings, products[..., :1] - levels[..., None])[..., 0]
    best = solved[:, 0] - vector_times(multipliers, solved[:, 1:])
    return best * moving, multipliers / lengths


def _towards_first_zero(points: np.ndarray, best: np.ndarray, crossing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move towards `best` until a coordinate reaches zero. Returns the new points, and the coordinates that did."""
    fractions = np.where(crossing, points / (points - best), np.inf)
    fraction = np.minimum(fractions.min(axis=1, keepdims=True), 1)
    leaving = fractions <= fraction
    return np.where(leaving, 0.0, points + fraction * (best - points)), leaving


def _best_within(model: _Quadratic, balls: Balls, points: np.ndarray) -> np.ndarray:
    """The quadratic model's maximum, from `points` inside the balls. It is NaN if a face on the way is not concave.

    At first, every coordinate that is wrong enters or leaves the face at once. That usually ends in a few exchanges,
    but it can cycle. The models that remain then start again, and move only as far as the signs hold.
    """
    targets = points.copy()
    models = np.arange(len(points))
    face = _Face.around(points, balls)
    for exchange in range(_BOLD_EXCHANGES + 20 + 6 * points.shape[1]):
        if exchange == _BOLD_EXCHANGES:
            face = _Face.around(points, balls)
        at_zero = (face.signs == 0) & balls.weights.any(axis=1)
        best, multipliers = _best_on_face(model, balls, face, balls.free & ~at_zero)
        gradient = model.linear - vector_times(best, model.curvature)
        overspent = balls.totals(face.signs * best) > (1 + _ROUNDING) * balls.radii
        full = np.where(face.full, multipliers > 0, overspent)
        same_balls = (full == face.full).all(axis=1, keepdims=True)
        needed = balls.per_coordinate(multipliers) * (1 + _ROUNDING) + 1e-14 * np.abs(model.linear)
        entering = at_zero & balls.free & (np.abs(gradient) > needed) & same_balls
        leaving = best * face.signs < 0
        ended = (same_balls[:, 0] & ~(entering | leaving).any(axis=1)) | np.isnan(best[:, 0])

        if exchange >= _BOLD_EXCHANGES:
            entering &= ~leaving.any(axis=1, keepdims=True)
            points, leaving = _towards_first_zero(points, np.where(same_balls, best, points), leaving & same_balls)
            targets[models] = points
        targets[models[ended]] = best[ended]
        if ended.all():
            break
        signs = np.where(entering, np.sign(gradient), face.signs * ~leaving)
        face = _Face(signs, full)
        if ended.any():
            models = models[~ended]
            points = points[~ended]
            model = some_models(model, ~ended)
            balls = some_models(balls, ~ended)
            face = some_models(face, ~ended)
    return targets


def _working_set(points: np.ndarray, gradient: np.ndarray, balls: Balls) -> tuple[np.ndarray, bool]:
    """The coordinates that this step may move, and whether they include every zero that is likely to enter."""
    size = points.shape[1]
    if size <= _FEW_PARAMETERS:
        return np.ones(size, bool), True
    members = 1.0 * (balls.weights > 0)
    weights = balls.weights.sum(axis=1)
    at_zero = (points == 0) & (weights > 0)
    # At a maximum, a full ball's coordinates all have the same gradient per unit of weight: the ball's multiplier.
    multipliers = _Face.around(points, balls).full * (members @ (gradient * points)[..., None])[..., 0] / balls.radii
    candidates = at_zero & balls.free & (np.abs(gradient) > _NEARLY_ENTERING * balls.per_coordinate(multipliers))

    most = max(_LEAST_CANDIDATES, int(np.count_nonzero(points, axis=1).max()))
    is_complete = candidates.sum(axis=1).max() <= most
    if not is_complete:
        urges = np.where(candidates, np.abs(gradient) / weights, 0.0)
        urges /= vector_times((members * urges[:, None]).max(axis=2), members) + 1e-300  # each ball's best is 1
        candidates &= urges >= np.partition(urges, -most, axis=1)[:, -most, None]
    return (candidates | (balls.free & ~at_zero)).any(axis=0), is_complete


def _direction(last: Ascents, points: np.ndarray, found: Expansion, balls: Balls) -> Step:
    columns, is_complete = _working_set(points, found.gradient, balls)
    if not columns.any():
        return Step(points, *np.zeros((3, len(points))))
    origin = points[:, columns]
    gradient = found.gradient[:, columns]
    curvature = found.curvature(columns)
    coordinates = np.arange(origin.shape[1])
    diagonal = np.abs(curvature[:, coordinates, coordinates])
    curvature[:, coordinates, coordinates] += _RIDGE * diagonal + (diagonal == 0)

    model = _Quadratic(gradient + vector_times(origin, curvature), curvature)
    best = _best_within(model, balls.on_columns(columns), origin)
    step = best - origin
    curved = dot(step, vector_times(step, curvature))
    squared_length = np.abs(curved)
    targets = np.zeros(points.shape)
    targets[:, columns] = best

    # A step squares the error if it has the observed curvature, and the working set held nothing back.
    squares = (last.observed == 1) & is_complete
    error = squared_length * np.where(squares, np.minimum(_SQUARING_MARGIN * squared_length, 1), 1)
    return Step(targets, squared_length, gain=dot(gradient, step) - curved / 2, error=error)


PROJECTED_NEWTON = Solver(_direction, memory=1, observed=1.0, most_evaluations=100)
