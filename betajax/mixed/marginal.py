"""What stays fixed while a marginal likelihood is maximised: the data, the linear solver and the quadrature rule.

A point holds the coefficients, then the row effects' standard deviations, then the groupings'. An effect is a standard
normal variable times its standard deviation. That may have either sign, so a variance of zero is an ordinary point.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from betajax.core.likelihood import split
from betajax.mixed.block_diagonal import BlockDiagonal
from betajax.mixed.data import Grouping, MixedData
from betajax.mixed.linear_solver import LinearSolver, largest_groupings
from betajax.mixed.row_effects import NODE_COUNTS
from betajax.runtime.backend import namespace, on_host
from betajax.runtime.threads import blas_threads_for

# Products over this many rows wake the BLAS threads however narrow they are, as a matrix of the given order would.
_MANY_ROWS = 2000
_ORDER_FOR_MANY_ROWS = 100


class Marginal(NamedTuple):
    """A marginal likelihood, ready for `laplace.evaluate`. It never changes, and `_replace` makes a variant of it.

    A row effect's standard deviation counts as one more predictor, whose design is a single constant.
    """

    data: MixedData
    designs: list[Any]  # Each is (terms, rows).
    offsets: list[Any]
    solver: LinearSolver[Any]
    nodes: tuple[int, ...]  # These count the quadrature nodes for the mean's and the precision's row effect.
    uses_differences: bool = False  # On the host, this picks one of the two routes that `derivatives` describes.

    @classmethod
    def of(cls, data: MixedData) -> "Marginal":
        """Choose a solver for the data, and the coarsest quadrature rule.

        If the response is a JAX array, evaluations run in JAX. Any array but the groupings' codes may then be traced.
        """
        designs = [design.T for design in data.designs]
        offsets = list(data.offsets)
        for predictor in data.row_effects:
            designs.append(data.units[predictor] * np.ones((1, len(data.response))))
            offsets.append(0.0)
        nodes = tuple(NODE_COUNTS[0] if predictor in data.row_effects else 1 for predictor in (0, 1))
        return cls(data, designs, offsets, _choose_solver(data), nodes)

    @property
    def xp(self) -> Any:
        """The array namespace, which is `numpy` or `jax.numpy`."""
        return namespace(self.data.response)

    @property
    def groupings(self) -> list[Grouping]:
        return self.data.groupings

    @property
    def grouped_predictors(self) -> list[int]:
        """The predictors that have a grouped effect, in ascending order."""
        return sorted({grouping.predictor for grouping in self.groupings})

    @property
    def sizes(self) -> list[int]:
        """The number of terms in each predictor."""
        return [len(design) for design in self.designs]

    @property
    def sd_positions(self) -> range:
        """The positions of all the standard deviations in a point."""
        return range(sum(design.shape[1] for design in self.data.designs), sum(self.sizes) + len(self.groupings))

    @property
    def sd_units(self) -> np.ndarray:
        """The unit in which a point counts each standard deviation."""
        predictors = [*self.data.row_effects, *(grouping.predictor for grouping in self.groupings)]
        return np.array([self.data.units[predictor] for predictor in predictors])

    def grouping_sds(self, point: Any) -> list[Any]:
        """Return each grouping's signed standard deviation, on the scale of its predictor."""
        first = sum(self.sizes)
        return [
            point[first + index] * self.data.units[grouping.predictor] for index, grouping in enumerate(self.groupings)
        ]

    def by_grouping(self, effects: Any) -> list[Any]:
        """Split a vector of effects into the levels of each grouping."""
        return split(effects, [grouping.levels for grouping in self.groupings])

    def fixed_predictors(self, point: Any) -> list[Any]:
        """Return each predictor without its grouped effects."""
        parts = zip(split(point, self.sizes), self.designs, self.offsets, strict=True)
        return [self.xp.dot(coef, design) + offset for coef, design, offset in parts]

    def to_rows(self, point: Any, effects: Any) -> dict[int, Any]:
        """Multiply by Z Λ, which gives what the effects add to each grouped predictor."""
        shifts: dict[int, Any] = {}
        for grouping, sd, own in zip(self.groupings, self.grouping_sds(point), self.by_grouping(effects), strict=True):
            shift = (sd * own)[grouping.codes]
            shifts[grouping.predictor] = shifts[grouping.predictor] + shift if grouping.predictor in shifts else shift
        return shifts

    def to_levels(self, point: Any, by_predictor: Sequence[Any] | Mapping[int, Any]) -> Any:
        """Multiply by Λ Zᵀ, which turns slopes in the rows' predictors into slopes in the effects."""
        parts = [
            sd * grouping.total(by_predictor[grouping.predictor])
            for grouping, sd in zip(self.groupings, self.grouping_sds(point), strict=True)
        ]
        return self.xp.concatenate(parts)

    def limited_threads(self) -> contextlib.AbstractContextManager[None]:
        """Keep idle BLAS threads off the cores that the row program needs. Enter this around a run of evaluations."""
        least = _ORDER_FOR_MANY_ROWS if len(self.data.response) > _MANY_ROWS else 0
        return blas_threads_for(max(self.solver.dense_size, sum(self.sizes), least))


def _choose_solver(data: MixedData) -> LinearSolver[Any]:
    groupings = data.groupings
    if not groupings:
        return BlockDiagonal(codes=None, levels=0, block_size=0)
    if len(largest_groupings(groupings)) == len(groupings):
        return BlockDiagonal(groupings[0].codes, groupings[0].levels, len(groupings))
    if not on_host(data.response):
        raise ValueError("Crossed and nested groupings are solved on the host, so they need NumPy arrays.")
    from betajax.mixed.schur import SchurComplement

    return SchurComplement(groupings)
