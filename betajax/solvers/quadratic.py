"""Least squares under linear equalities and inequalities, solved exactly by an active-set method, in NumPy."""

from typing import NamedTuple

import numpy as np

_TOLERANCE = 1e-10


class Constraints(NamedTuple):
    """matrix @ x = bound in the rows where `equal` is true, and ≥ in the others."""

    matrix: np.ndarray
    bound: np.ndarray
    equal: np.ndarray

    def normalised(self) -> tuple["Constraints", np.ndarray]:
        """The same constraints with rows of length 1, and the lengths that the rows had."""
        lengths = np.linalg.norm(self.matrix, axis=1)
        lengths[lengths == 0] = 1
        return Constraints(self.matrix / lengths[:, None], self.bound / lengths, self.equal), lengths

    def slack(self, point: np.ndarray) -> np.ndarray:
        """How far each row is above its bound, relative to the size of its terms, so that rounding is negligible."""
        sizes = np.abs(self.matrix) @ np.abs(point) + np.abs(self.bound) + 1e-4 * np.abs(point).max(initial=0)
        return (self.matrix @ point - self.bound) / np.maximum(sizes, 1e-300)

    def hold_at(self, point: np.ndarray) -> bool:
        slack = self.slack(point)
        return bool((slack > -10 * _TOLERANCE).all() and (slack[self.equal] < 10 * _TOLERANCE).all())


class Solution(NamedTuple):
    point: np.ndarray
    multipliers: np.ndarray  # the objective's gradient is matrixᵀ multipliers, so an inequality's is not negative
    active: np.ndarray


class Infeasible(Exception):
    """No point meets all the constraints. `conflicting` lists rows that cannot hold together."""

    def __init__(self, conflicting: np.ndarray) -> None:
        self.conflicting = conflicting.tolist()


def null_space(matrix: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the vectors which the matrix takes to zero."""
    _, values, vectors = np.linalg.svd(matrix)
    return vectors[np.count_nonzero(values > _TOLERANCE * values.max(initial=0)) :].T


def exactly_on_bounds(point: np.ndarray, constraints: Constraints, active: np.ndarray) -> np.ndarray:
    """Remove the rounding from coordinates that the active constraints fix, one after another."""
    matrix = constraints.matrix[active]
    bound = constraints.bound[active]
    exact = point.copy()
    fixed = np.zeros(len(point), bool)
    while len(rows := np.flatnonzero(np.count_nonzero(matrix * ~fixed, axis=1) == 1)):
        columns = np.nonzero(matrix[rows] * ~fixed)[1]
        # Adding zero turns -0.0 into 0.0.
        exact[columns] = (bound[rows] - matrix[rows] @ (exact * fixed)) / matrix[rows, columns] + 0.0
        fixed[columns] = True
    return exact


def _least_distance(constraints: Constraints) -> tuple[np.ndarray | None, np.ndarray]:
    """Find the feasible point nearest the origin, by non-negative least squares, and the rows that hold it there.

    If no point is feasible, it returns None and the rows that conflict.
    """
    from scipy.optimize import nnls

    (matrix, bound, equal), _ = constraints.normalised()
    # Each equality appears a second time with the opposite sign.
    rows = np.concatenate([np.arange(len(bound)), np.flatnonzero(equal)])
    signs = np.where(np.arange(len(rows)) < len(bound), 1, -1)
    scale = (signs * bound[rows]).max(initial=0)
    if scale == 0:
        return np.zeros(matrix.shape[1]), np.zeros(len(bound), bool)
    system = signs * np.vstack([matrix[rows].T, bound[rows] / scale])
    weights, _ = nnls(system, np.eye(len(system))[-1], maxiter=50 * len(rows))
    holding = np.isin(np.arange(len(bound)), rows[weights > _TOLERANCE * weights.max()])
    # Solving the rows that hold is more accurate than dividing the residual by its last entry.
    point = np.linalg.lstsq(matrix[holding], bound[holding])[0]
    return (point if Constraints(matrix, bound, equal).hold_at(point) else None), holding


def _best_on_face(design: np.ndarray, target: np.ndarray, constraints: Constraints, working: np.ndarray) -> np.ndarray:
    """Minimise with the working rows as equalities. Of several minimisers, it returns the shortest."""
    matrix = constraints.matrix[working]
    particular = np.linalg.lstsq(matrix, constraints.bound[working])[0]
    free = null_space(matrix)
    left, values, right = np.linalg.svd(design @ free, full_matrices=False)
    # Rank is judged against the whole design, since a face may hold nothing but its null space.
    kept = values > 1e-14 * max(design.shape) ** 0.5 * np.linalg.norm(design)
    return particular + free @ right[kept].T @ (left[:, kept].T @ (target - design @ particular) / values[kept])


def _first_guess(design: np.ndarray, target: np.ndarray, constraints: Constraints) -> tuple[np.ndarray, np.ndarray]:
    """Find a feasible point, and the rows that are likely to be active at the solution."""
    feasible, holding = _least_distance(constraints)
    if feasible is None:
        raise Infeasible(np.flatnonzero(holding))
    # With a little ridge the whole problem is one of least distance, whose face is usually the right one.
    size = design.shape[1]
    left, upper = np.linalg.qr(np.vstack([design, 1e-7 * (np.linalg.norm(design) or 1) * np.eye(size)]))
    inverse = np.linalg.inv(upper)
    centre = inverse @ (left[: len(design)].T @ target)
    shifted = Constraints(
        constraints.matrix @ inverse, constraints.bound - constraints.matrix @ centre, constraints.equal
    )
    likely = _least_distance(shifted)[1] | constraints.equal
    guess = _best_on_face(design, target, constraints, likely)
    on_face = np.abs(constraints.slack(guess)[likely]).max(initial=0) < _TOLERANCE
    if on_face and constraints.hold_at(guess):
        return guess, likely
    return feasible, holding | constraints.equal


def solve(design: np.ndarray, target: np.ndarray, given: Constraints) -> Solution:
    """Minimise ½ |design @ x - target|². The design may lack rank."""
    constraints, lengths = given.normalised()
    matrix, bound, equal = constraints
    point, working = _first_guess(design, target, constraints)
    noise = 1e-12 * np.linalg.norm(design) * (np.linalg.norm(target) + np.linalg.norm(design @ point))
    for _ in range(100 * (len(bound) + 10)):
        best = _best_on_face(design, target, constraints, working)
        blocking = np.flatnonzero(~working & (constraints.slack(best) < -_TOLERANCE))
        if len(blocking):
            room = np.maximum(matrix[blocking] @ point - bound[blocking], 0)
            fractions = room / (room + bound[blocking] - matrix[blocking] @ best)
            point = point + fractions.min() * (best - point)
            working[blocking[fractions.argmin()]] = True
            continue
        point = best
        multipliers = np.zeros(len(bound))
        multipliers[working] = np.linalg.lstsq(matrix[working].T, design.T @ (design @ point - target))[0]
        of_inequalities = np.where(equal, 0, multipliers)
        if of_inequalities.min(initial=0) >= -noise:
            return Solution(point, np.where(equal, multipliers, np.maximum(multipliers, 0)) / lengths, working)
        working[of_inequalities.argmin()] = False  # a negative multiplier shows that leaving this bound gains
    raise np.linalg.LinAlgError("the active set did not converge")
