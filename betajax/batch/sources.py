"""The three kinds of batch, as sources of models: shared rows with many responses or weights, and groups."""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from betajax.batch.samples import Aligned
from betajax.core.families import Family
from betajax.data import arrays
from betajax.data.aliasing import find_aliases, without_aliases
from betajax.data.encoding import Encoder, Matrix
from betajax.data.formula import Part
from betajax.data.response import Bounds
from betajax.data.tables import Selection, Table
from betajax.errors import DataError

_VALUES_TO_HASH_AT_ONCE = 1 << 21


def _estimable(matrix: Matrix) -> Matrix:
    """The design without the columns that earlier ones span, as in a single fit."""
    aliases = find_aliases(matrix)
    return without_aliases(matrix, aliases) if aliases else matrix


class Designs(NamedTuple):
    """Every submodel's design on the complete rows, and a way to build them afresh on some of those rows."""

    matrices: list[Matrix]
    positions: np.ndarray  # of the complete rows, among the user's
    rebuild: Callable[[np.ndarray], list[Matrix]]

    @classmethod
    def from_formula(cls, parts: Sequence[Part], table: Table, keep: np.ndarray, share_transforms: bool) -> "Designs":
        if any(part.groups for part in parts):
            raise DataError("A batch takes no random effects. Use the group as a factor, or fit each model by itself.")
        positions = np.flatnonzero(keep)
        if not len(positions):
            raise DataError("No row of the table is complete.")
        encoders = [Encoder(part) for part in parts]
        matrices = [_estimable(encoder.encode(Selection(table, positions))) for encoder in encoders]

        def rebuild(rows: np.ndarray) -> list[Matrix]:
            selection = Selection(table, positions[rows])
            states = [copy.deepcopy(encoder.state) if share_transforms else {} for encoder in encoders]
            return [
                _estimable(Encoder(part, state=state, checked=True).encode(selection))
                for part, state in zip(parts, states, strict=True)
            ]

        return cls(matrices, positions, rebuild)

    @classmethod
    def from_matrices(cls, matrices: Sequence[Matrix], keep: np.ndarray) -> "Designs":
        keep = keep & ~np.any([arrays.missing_rows(matrix) for matrix in matrices], axis=0)
        if not keep.any():
            raise DataError("No row of the design is complete.")
        complete = [arrays.select_rows(matrix._replace(values=matrix.values.copy()), keep) for matrix in matrices]
        for matrix in complete:
            arrays.require_no_infinity(matrix, np.flatnonzero(keep))

        def rebuild(rows: np.ndarray) -> list[Matrix]:
            return [arrays.select_rows(matrix, np.isin(np.arange(keep.sum()), rows)) for matrix in complete]

        return cls(complete, np.flatnonzero(keep), rebuild)


class Member(NamedTuple):
    """One model with rows of its own."""

    rows: np.ndarray  # among the complete rows
    response: np.ndarray  # on the unit scale
    weights: np.ndarray


@dataclass(frozen=True)
class ModelSource(ABC):
    """What all models of a batch have in common, and where each one's data comes from."""

    family: Family
    bounds: Bounds
    bounds_given: bool
    formula: str | None
    designs: Designs
    dropped_rows: int  # for missing values in the design

    @property
    @abstractmethod
    def names(self) -> pd.Index:
        """Each model's label."""

    @abstractmethod
    def _data(self) -> Iterator[np.ndarray]:
        """The responses and weights, in pieces, for a checkpoint to recognise."""

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        return {name: matrix.names for name, matrix in zip(self.family.submodels, self.designs.matrices, strict=True)}

    def identity(self) -> dict[str, str]:
        """What must be unchanged for a run to resume."""
        design = (array for matrix in self.designs.matrices for array in (matrix.values, matrix.offset))
        names = pd.util.hash_pandas_object(self.names.astype(str)).to_numpy()
        return {
            "family and links": repr(self.family),
            "bounds": repr((self.bounds, self.bounds_given)),
            "formula": repr((self.formula, self.columns)),
            "design": _digest(array for array in design if array is not None),
            "responses or weights": _digest(iter([names])) + _digest(self._data()),
        }


def _digest(parts: Iterator[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(np.ascontiguousarray(part).data)
    return digest.hexdigest()


@dataclass(frozen=True)
class SharedRows(ModelSource):
    """Models that share a design. Either the responses or the weights may be one vector for all."""

    responses: Aligned | np.ndarray
    weights: Aligned | np.ndarray

    @property
    def names(self) -> pd.Index:
        return next(source.names for source in (self.responses, self.weights) if isinstance(source, Aligned))

    def read(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Responses on the unit scale, a row per model with NaN where a value is not used; and the weights."""
        responses, weights = (
            source.read(start, stop, self.designs.positions) if isinstance(source, Aligned) else source
            for source in (self.responses, self.weights)
        )
        responses = self.bounds.to_unit(responses)
        if weights.ndim == 1:
            return responses, weights
        is_invalid = ((weights < 0) | np.isinf(weights)).any(axis=1)
        if is_invalid.any():
            name = self.names[start + is_invalid.argmax()]
            raise DataError(f"The weights of model '{name}' are negative or infinite in some row.")
        return np.where(weights > 0, responses, np.nan), weights

    def _data(self) -> Iterator[np.ndarray]:
        step = max(_VALUES_TO_HASH_AT_ONCE // len(self.designs.positions), 1)
        for start in range(0, len(self.names), step):
            yield from self.read(start, start + step)


@dataclass(frozen=True)
class Grouped(ModelSource):
    """One model per group of rows."""

    labels: pd.Index
    order: np.ndarray  # the complete rows, sorted by group
    edges: np.ndarray  # where each group begins in that order, and the last one ends
    response: np.ndarray
    weights: np.ndarray

    @property
    def names(self) -> pd.Index:
        return self.labels

    def member(self, index: int) -> Member:
        rows = self.order[self.edges[index] : self.edges[index + 1]]
        return Member(rows, self.bounds.to_unit(self.response[rows]), self.weights[rows])

    def _data(self) -> Iterator[np.ndarray]:
        return iter([self.order, self.edges, self.response, self.weights])
