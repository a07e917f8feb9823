"""`least_squares`: minimum mean-square estimation with vector targets and linear constraints."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from betajax.data.arrays import as_floats, as_vector
from betajax.data.pairing import in_common_order
from betajax.data.response import require_valid_weights
from betajax.errors import DataError, FitError
from betajax.messages import limits
from betajax.messages.wording import listed, rows_named
from betajax.solvers import quadratic


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """With one target, arrays lose their last axis. An intercept is the first row of `coef`.

    With C A = B and G A ≥ H, the multipliers satisfy XᵀW(XA - Y) + Cᵀ equal - Gᵀ at_least = 0.
    """

    coef: np.ndarray
    multipliers: dict[str, np.ndarray]  # "equal" and "at_least"
    active: np.ndarray  # which inequalities hold with equality
    rss: float | np.ndarray
    rank: int
    intercept: bool

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The targets for new rows, whose columns are in the order that was fitted."""
        slopes = self.coef[int(self.intercept) :]
        design = _matrix(X, "X")
        if design.shape[1] != len(slopes):
            raise DataError(f"X has {design.shape[1]} columns, but the model has {len(slopes)}.")
        return design @ slopes + (self.coef[0] if self.intercept else 0.0)


def _matrix(values: Any, name: str) -> np.ndarray:
    matrix = as_floats(values, name)
    if matrix.ndim not in (1, 2) or not matrix.size:
        raise DataError(f"{name} must be a matrix or a vector with values, but has shape {matrix.shape}.")
    return matrix.reshape(len(matrix), -1)


def _system(pair: Any, name: str, size: int, targets: int) -> tuple[np.ndarray, np.ndarray]:
    if pair is None:
        return np.empty((0, size)), np.empty((0, targets))
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise DataError(f"`{name}` must be a pair: a matrix, and its right-hand side.")
    matrix = np.atleast_2d(as_floats(pair[0], name))
    bound = np.atleast_1d(as_floats(pair[1], name))
    if matrix.shape[1:] != (size,):
        raise DataError(
            f"The matrix in `{name}` has shape {matrix.shape}, but needs "
            f"a column for each of {size} coefficients, any intercept first."
        )
    bound = bound.reshape(len(bound), -1) if bound.size else np.empty((0, targets))
    if (len(bound) != len(matrix) and bound.size != 1) or bound.shape[1] not in (1, targets):
        raise DataError(
            f"The right-hand side in `{name}` must have shape ({len(matrix)},) or ({len(matrix)}, {targets})."
        )
    if not (np.isfinite(matrix).all() and np.isfinite(bound).all()):
        raise DataError(f"`{name}` has values that are missing or infinite.")
    return matrix, np.broadcast_to(bound, (len(matrix), targets))


def least_squares(
    X: ArrayLike,
    Y: ArrayLike,
    *,
    intercept: bool = False,
    weights: ArrayLike | None = None,
    equal: tuple[ArrayLike, ArrayLike] | None = None,
    at_least: tuple[ArrayLike, ArrayLike] | None = None,
) -> LeastSquares:
    """Find the A that minimises the weighted squared error of X A for Y. If X lacks rank, it is the shortest such A.

    X: the design, as (rows, columns). The rows of pandas inputs are paired by their index.
    Y: one target, or several as (rows, targets).
    intercept: whether to put a column of ones before X.
    weights: one per row. A row of weight zero is left out.
    equal: (C, B), for C A = B. C has a column for each coefficient, with any intercept first.
    at_least: (G, H), for G A ≥ H.

    Example:
        shares = bj.least_squares(X, y, equal=([1, 1, 1], 1), at_least=(np.eye(3), 0)).coef
    """
    X, Y, weights = in_common_order({"design X": X, "targets Y": Y, "weights": weights}).values()
    design = _matrix(X, "X")
    targets = _matrix(Y, "Y")
    if len(targets) != len(design):
        raise DataError(f"X has {len(design):,} rows, but Y has {len(targets):,}.")
    size = design.shape[1] + bool(intercept)
    count = targets.shape[1]
    stacked = np.hstack([np.ones((len(design), int(bool(intercept)))), design, targets])
    if weights is not None:
        weights = as_vector(weights, "weights", len(design))
        require_valid_weights(weights, "weights")
        stacked = np.where(weights[:, None] == 0, 0.0, stacked) * np.sqrt(weights)[:, None]
    if len(bad := np.flatnonzero(~np.isfinite(stacked).all(axis=1))):
        raise DataError(f"X, Y or the weights are missing or infinite in {rows_named(bad)}. Remove those rows.")
    equalities = _system(equal, "equal", size, count)
    inequalities = _system(at_least, "at_least", size, count)
    matrix, bounds = (np.vstack(pair) for pair in zip(equalities, inequalities, strict=True))
    is_equality = np.arange(len(matrix)) < len(equalities[0])
    limits.require_within(limits.PARAMETERS, size if len(matrix) else 0, "The number of coefficients", "Use fewer.")
    limits.require_within(limits.CONSTRAINTS, len(matrix), "The number of constraints", "Use fewer.")

    # A triangular factor stands in for the rows, so the condition number is never squared.
    orthogonal, upper = np.linalg.qr(stacked[:, :size])
    projected = orthogonal.T @ stacked[:, size:]
    lengths = np.linalg.norm(upper, axis=0)
    cutoff = np.finfo(float).eps * max(len(stacked), size)
    rank = int(np.linalg.matrix_rank(upper / np.where(lengths > 0, lengths, 1), rtol=cutoff))
    # Scaling the columns would change which solution is shortest, so it is done only when there is just one.
    scale = lengths if rank == size else np.ones(size)

    multipliers = np.zeros((len(matrix), count))
    active = np.zeros((len(matrix), count), bool)
    if not len(matrix):
        left, values, right = np.linalg.svd(upper / scale, full_matrices=False)
        coef = right[:rank].T @ (left[:, :rank].T @ projected / values[:rank, None]) / scale[:, None]
    else:
        coef = np.empty((size, count))
        for column in range(count):
            system = quadratic.Constraints(matrix / scale, bounds[:, column], is_equality)
            point, multipliers[:, column], active[:, column] = _solve(upper / scale, projected[:, column], system)
            coef[:, column] = quadratic.exactly_on_bounds(
                point / scale, system._replace(matrix=matrix), active[:, column]
            )

    rss = np.sum((stacked[:, :size] @ coef - stacked[:, size:]) ** 2, axis=0)
    last = 0 if np.ndim(Y) == 1 else slice(None)
    split = {"equal": -multipliers[is_equality][:, last], "at_least": multipliers[~is_equality][:, last]}
    return LeastSquares(coef[:, last], split, active[~is_equality][:, last], rss[last], rank, bool(intercept))


def _solve(design: np.ndarray, target: np.ndarray, system: quadratic.Constraints) -> quadratic.Solution:
    try:
        return quadratic.solve(design, target, system)
    except quadratic.Infeasible as error:
        first = int(system.equal.sum())
        names = [f"equal[{row}]" if row < first else f"at_least[{row - first}]" for row in error.conflicting]
        raise DataError(
            f"The constraints are infeasible: no coefficients satisfy {listed(names, 12)} together."
        ) from None
    except np.linalg.LinAlgError as error:
        raise FitError(
            f"The constrained problem could not be solved: {error}. Remove redundant constraints."
        ) from error
