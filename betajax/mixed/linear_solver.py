"""The linear algebra that Laplace's method needs, whatever the pattern of the groupings.

The curvature of the standardised effects is H = I + Λ Zᵀ W Z Λ. Z picks each row's levels, Λ holds the standard
deviations, and W holds the rows' curvatures. A vector of effects lists the levels of each grouping in turn.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from betajax.mixed.data import Grouping

# Given the positions of two groupings, this returns each row's entry of Λ W Λ for them.
RowWeights = Callable[[int, int], Any]


class Factor(Protocol):
    """A factorisation of H. It is a named tuple of arrays, so that a compiled loop can carry it."""

    @property
    def log_determinant(self) -> Any:
        """This is not finite unless H is positive definite."""


OwnFactor = TypeVar("OwnFactor", bound=Factor)


class LinearSolver(Protocol[OwnFactor]):
    """A solver knows where H has entries. It keeps nothing from one call to the next."""

    @property
    def dense_size(self) -> int:
        """The order of the largest dense matrix that it factors."""

    def factor(self, weights: RowWeights) -> OwnFactor:
        """Factor H."""

    def solve(self, factor: OwnFactor, vectors: Any) -> Any:
        """Multiply a vector, or each row of a matrix, by H⁻¹."""

    def row_covariances(self, factor: OwnFactor) -> dict[tuple[int, int], Any]:
        """For each ordered pair of groupings, return the entry of H⁻¹ at each row's two levels."""


def largest_groupings(groupings: Sequence[Grouping]) -> list[int]:
    """Find the grouping with the most levels, and any others that divide the rows in the same way."""
    largest = max(groupings, key=lambda grouping: grouping.levels)
    return [index for index, grouping in enumerate(groupings) if np.array_equal(grouping.codes, largest.codes)]
