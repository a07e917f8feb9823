"""The covariance of the coefficients, kept as a root.

A root keeps its accuracy when predictors are nearly collinear, as Unix times and their squares are. With a factor of
many levels, its size grows only linearly with them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from betajax.core.matrices import Bordered
from betajax.fitting.ranking import covariance_root
from betajax.runtime.backend import solve_triangular
from betajax.solvers.base import Estimate

_FIXED = 1e-9  # a coefficient that the free directions move by less than this share is fixed by constraints
_SINGULAR = 1e-11  # the least ratio of two singular values of a root whose rows have unit length
_VALUES_AT_ONCE = 1 << 22


def _row_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("rt,rt->r", left, right)


class Covariance(NamedTuple):
    """root rootᵀ + diag(own)."""

    root: np.ndarray  # (parameters, any number)
    own: np.ndarray  # the variance that a level of a large factor shares with no other coefficient; otherwise zero

    @classmethod
    def from_root(cls, root: np.ndarray) -> "Covariance":
        return cls(root, np.zeros(len(root)))

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> "Covariance":
        scale = np.sqrt(np.abs(matrix.diagonal()))
        divisor = np.where(scale > 0, scale, 1)
        values, vectors = np.linalg.eigh(matrix / divisor / divisor[:, None])
        resolved = values > len(values) * np.finfo(float).eps * values.max(initial=0)
        return cls.from_root(scale[:, None] * vectors * np.sqrt(np.where(resolved, values, 0)))

    def dense(self) -> np.ndarray:
        matrix = self.root @ self.root.T
        matrix[np.diag_indices_from(matrix)] += self.own
        return matrix

    def variances(self) -> np.ndarray:
        return _row_products(self.root, self.root) + self.own

    def of(self, columns: Sequence[int]) -> "Covariance":
        return Covariance(self.root[columns], self.own[columns])

    def inflated(self, factors: np.ndarray) -> "Covariance":
        return Covariance(self.root * factors[:, None], self.own * factors**2)

    def between(self, left: Any, left_part: slice, right: Any, right_part: slice) -> np.ndarray:
        """For each row, the covariance of `left @ coef[left_part]` with `right @ coef[right_part]`.

        The designs may be SciPy sparse arrays.
        """
        step = max(_VALUES_AT_ONCE // max(self.root.shape[1], 1), 1)
        pieces = (slice(first, first + step) for first in range(0, max(left.shape[0], 1), step))
        shared = np.concatenate(
            [_row_products(left[rows] @ self.root[left_part], right[rows] @ self.root[right_part]) for rows in pieces]
        )
        if left_part == right_part and self.own.any():
            return shared + (left * right) @ self.own[left_part]
        return shared

    def squared_length(self, values: np.ndarray) -> float:
        """valuesᵀ V⁻¹ values, or NaN if the covariance is singular."""
        is_level = self.own > 0
        if not is_level.any():
            return _squared_length(self.root, values)
        # Woodbury's identity serves for the levels. The other coefficients are then taken given the levels.
        levels = self.root[is_level] / np.sqrt(self.own[is_level, None])
        standardised = values[is_level] / np.sqrt(self.own[is_level])
        factor = np.linalg.cholesky(np.eye(levels.shape[1]) + levels.T @ levels)
        projected = np.linalg.solve(factor, standardised @ levels)
        length = float(standardised @ standardised - projected @ projected)
        if is_level.all():
            return length
        conditional_root = np.linalg.solve(factor, self.root[~is_level].T).T
        return length + _squared_length(conditional_root, values[~is_level] - conditional_root @ projected)


def _squared_length(root: np.ndarray, values: np.ndarray) -> float:
    scale = np.linalg.norm(root, axis=1)
    if not (0 < len(root) <= root.shape[1] and scale.all()):
        return np.nan
    vectors, singular_values, _ = np.linalg.svd(root / scale[:, None], full_matrices=False)
    if singular_values[-1] < _SINGULAR * singular_values[0]:
        return np.nan
    return float(np.sum((values / scale @ vectors / singular_values) ** 2))


def covariance_at(estimate: Estimate, basis: Any, weight: float) -> Covariance:
    """The inverse of the curvature, for the user's coefficients: `basis @ point`. `weight` is the rows' total."""
    if isinstance(estimate.factor, Bordered):
        leading, border, corner = estimate.factor
        inverse_corner = solve_triangular(corner, np.eye(len(corner)))
        whitened_root = np.vstack([-(inverse_corner @ border / leading).T, inverse_corner.T])
        own = basis[:, : len(leading)].power(2) @ leading**-2
        return Covariance(basis @ whitened_root / np.sqrt(weight), own / weight)
    root = covariance_root(estimate, basis, weight)
    if estimate.free is not None:
        root = root * (np.linalg.norm(basis @ estimate.free, axis=1) >= _FIXED * np.linalg.norm(basis, axis=1))
    return Covariance.from_root(root.T)
