"""What a result must know about its model to name coefficients and to read new rows. It holds no data."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from betajax.core.families import Family
from betajax.core.likelihood import split
from betajax.data.arrays import as_matrix, checked_offsets, missing_rows, read_offset, require_no_infinity, select_rows
from betajax.data.effects import Effect
from betajax.data.encoding import Encoder, Matrix
from betajax.data.pairing import common_index, in_order_of
from betajax.data.response import Bounds
from betajax.data.roles import names_in, roles_in
from betajax.data.tables import Roles, Selection, as_table
from betajax.errors import DataError
from betajax.messages.wording import quoted


class RowCounts(NamedTuple):
    used: int
    missing: int
    zero_weight: int


class NewRows(NamedTuple):
    """Designs for the complete rows among some new ones, for as many submodels as could be built."""

    matrices: list[Matrix]
    complete: np.ndarray
    codes: tuple[np.ndarray, ...] = ()  # per random effect, each complete row's level; negative if it is not known


@dataclass(frozen=True)
class Schema:
    family: Family
    bounds: Bounds
    response: str
    columns: dict[str, tuple[str, ...]]  # names, by linear predictor
    counts: RowCounts
    formula: str | None = None
    weights: str | None = None
    encoders: tuple[Encoder, ...] = ()  # for a formula
    constants: tuple[float | None, ...] = ()  # for arrays: the value of each design that is one constant column
    with_offsets: tuple[bool, ...] = ()  # for arrays
    effects: tuple[Effect, ...] = ()  # row effects first
    on_bounds: tuple[int, int] = (0, 0)  # how many rows lay on each bound, before any squeeze
    squeezed: bool = False
    family_note: str | None = None  # why the family is not just the one that was asked for
    owners: tuple[tuple[str, ...], ...] = ()  # for a formula: the term behind each column, by linear predictor

    def __str__(self) -> str:
        return f"{self.family.name}: {self.formula or 'arrays'}, {self.counts.used} rows"

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.columns.values()))

    @cached_property
    def terms(self) -> dict[str, tuple[str, ...]]:
        """The coefficients' names by submodel, as users see them."""
        return self.family.shown(self.columns)

    def by_submodel(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Views of the last axis."""
        return dict(zip(self.terms, split(values, [len(names) for names in self.terms.values()]), strict=True))

    @property
    def rows_with_density(self) -> int:
        """How many rows can speak of the spread. Small-sample tests count these."""
        on_bounds = 0 if self.family.is_density_at(0.0) or self.squeezed else sum(self.on_bounds)
        return self.counts.used - on_bounds

    @property
    def text_columns(self) -> frozenset[str]:
        """The names by which the header and the sheet are found in a file of new rows."""
        return names_in(self.formula or "").union(*(encoder.part.columns for encoder in self.encoders))

    @cached_property
    def _roles(self) -> Roles:
        return roles_in(
            self.formula or "",
            [encoder.part for encoder in self.encoders],
            [name for effect in self.effects for name in effect.columns],
            {text for encoder in self.encoders for text in encoder.levels},
        )

    def read(self, new: Any, needed: int, offsets: Mapping[str, Any] | None = None) -> NewRows:
        """The first `needed` submodels' designs. Later ones are checked too if `new` has their columns."""
        if not self.encoders:
            found = self._read_arrays(new, needed, {} if offsets is None else checked_offsets(offsets))
            return found._replace(codes=(np.full(found.complete.sum(), -1),) * len(self.effects))
        if offsets is not None and len(offsets):
            raise DataError("This model takes its offsets from the columns named in its formula.")
        table = as_table(new, self.text_columns).with_roles(self._roles)
        present = [
            encoder
            for index, encoder in enumerate(self.encoders)
            if index < needed or all(name in table for name in encoder.part.columns)
        ]
        complete = ~table.incomplete(name for encoder in present for name in encoder.part.columns)
        if not complete.any():
            empty = [Matrix(names, np.empty((0, len(names))), None) for names in self.columns.values()]
            return NewRows(empty, complete, (np.empty(0, int),) * len(self.effects))
        rows = Selection(table, np.flatnonzero(complete))
        matrices = [encoder.encode(rows) for encoder in present][:needed]
        for matrix, names in zip(matrices, self.columns.values(), strict=False):
            if matrix.names != names:
                raise DataError(f"The new rows give the columns {quoted(matrix.names)}, not {quoted(names)}.")
        return NewRows(matrices, complete, tuple(effect.codes(rows) for effect in self.effects))

    def _read_arrays(self, new: Any, needed: int, offsets: Mapping[str, Any]) -> NewRows:
        given = list(new) if isinstance(new, tuple) else [new]
        if len(given) > len(self.columns):
            raise DataError(f"There are {len(given)} designs, but the model has only {quoted(self.columns)}.")
        given += [None] * (len(self.columns) - len(given))
        row_index = common_index([*given, *offsets.values()])
        matrices: list[Matrix] = []
        for place, (submodel, names) in enumerate(list(self.columns.items())[:needed]):
            count = len(matrices[0].values) if matrices else None
            if given[place] is not None:
                design = in_order_of(row_index, given[place], f"{submodel} design")
                values = as_matrix(design, submodel, count, names)[1]
            elif count is not None and self.constants[place] is not None:
                values = np.full((count, 1), self.constants[place])
            else:
                raise DataError(f"This needs the {submodel} design too. Pass the new rows as a tuple, such as (X, Z).")
            if self.with_offsets[place] != (submodel in offsets):
                was = "with" if self.with_offsets[place] else "without"
                raise DataError(f"The {submodel} submodel was fitted {was} an offset, so `offsets` must match that.")
            matrices.append(Matrix(names, values, read_offset(offsets, submodel, len(values), row_index)))
        complete = ~np.any([missing_rows(matrix) for matrix in matrices], axis=0)
        matrices = [select_rows(matrix, complete) for matrix in matrices]
        for matrix in matrices:
            require_no_infinity(matrix, np.flatnonzero(complete))
        return NewRows(matrices, complete)
