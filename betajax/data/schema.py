"""What a result must know about its model to name coefficients and to read new rows. It holds no data."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from betajax.core.families import Family
from betajax.core.likelihood import split
from betajax.data.arrays import as_matrix, checked_offsets, missing_rows, read_offset, require_no_infinity, select_rows
from betajax.data.bound_levels import BoundLevel, sides_of
from betajax.data.effects import Effect
from betajax.data.encoding import Encoder
from betajax.data.pairing import common_index, in_order_of
from betajax.data.response import Bounds, Response
from betajax.data.roles import names_in, roles_in
from betajax.data.tables import Roles, Selection, Table, as_table
from betajax.data.terms import Matrix
from betajax.errors import DataError
from betajax.messages.wording import counted, listed, quoted, rows_named


class RowCounts(NamedTuple):
    used: int
    missing: int
    zero_weight: int
    on_bound: int = 0  # in levels that lie wholly on a bound, and so not among those used

    def as_dict(self) -> dict[str, int]:
        return {"used": self.used + self.on_bound, "missing": self.missing, "zero_weight": self.zero_weight}


def in_place(values: np.ndarray, complete: np.ndarray) -> np.ndarray:
    """Spread the complete rows' values over all rows, with NaN in the others."""
    if complete.all():
        return values
    full = np.full((len(complete), *values.shape[1:]), np.nan)
    full[complete] = values
    return full


def _spelt_alike(names: tuple[str, ...]) -> list[str]:
    """In formats 1 and 2, a whole level among fractional ones can be named as 2.0."""
    return [name.replace(".0]", "]") for name in names]


class NewRows(NamedTuple):
    """Designs for the complete rows among some new ones, for as many submodels as could be built."""

    matrices: list[Matrix]
    complete: np.ndarray
    codes: tuple[np.ndarray, ...] = ()  # per random effect, each complete row's level; negative if it is not known
    on_bound: np.ndarray | None = None  # per row, the side of a level that lies on a bound, or NaN. It is not complete.


@dataclass(frozen=True)
class Schema:
    family: Family
    response: Response
    columns: dict[str, tuple[str, ...]]  # names, by linear predictor
    counts: RowCounts
    formula: str | None = None
    weights: str | None = None
    encoders: tuple[Encoder, ...] = ()  # for a formula
    constants: tuple[float | None, ...] = ()  # for arrays: the value of each design that is one constant column
    with_offsets: tuple[bool, ...] = ()  # for arrays
    effects: tuple[Effect, ...] = ()  # row effects first
    family_note: str | None = None  # why the family is not just the one that was asked for
    owners: tuple[tuple[str, ...], ...] = ()  # for a formula: the term behind each column, by linear predictor
    bound_levels: tuple[BoundLevel, ...] = ()

    def __str__(self) -> str:
        return f"{self.family.name}: {self.formula or 'arrays'}, {self.observations} rows"

    @property
    def bounds(self) -> Bounds:
        return self.response.bounds

    @property
    def observations(self) -> int:
        return self.counts.used + self.counts.on_bound

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.columns.values()))

    @cached_property
    def terms(self) -> dict[str, tuple[str, ...]]:
        """The coefficients' names by submodel, as users see them."""
        return self.family.terms_by_submodel(self.columns)

    def by_submodel(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Views of the last axis."""
        return dict(zip(self.terms, split(values, [len(names) for names in self.terms.values()]), strict=True))

    @property
    def rows_with_density(self) -> int:
        return self.response.rows_with_density(self.counts.used)

    @property
    def residual_rows(self) -> int:
        """How many rows can speak of the spread. Small-sample tests count these."""
        return self.rows_with_density or self.counts.used

    def remarks(self) -> list[str]:
        """What a summary must say about the levels and columns that have no coefficient."""
        remarks = []
        for side, word in enumerate(("lower", "upper")):
            if levels := [level for level in self.bound_levels if level.side == side]:
                rows = counted(sum(level.rows for level in levels), "row")
                remarks.append(
                    f"Every row of {listed(list(map(self._describe, levels)), 12)} lies on the {word} bound, "
                    f"{self.bounds[side]:g} ({rows}). That is also the prediction there, with no coefficient or test. "
                    "The other estimates and tests are from the other rows."
                )
        for level in self.bound_levels:
            if level.was_baseline:
                (factor,) = level.factors
                baseline = self.encoders[0].baselines[factor]
                remarks.append(f"The baseline was {self._describe(level)}, so it is now '{baseline}'.")
        for submodel, encoder in zip(self.columns, self.encoders, strict=False):
            if encoder.aliases:
                remarks.append(
                    f"Left out of the {submodel} submodel, since the earlier columns span them or no row has them: "
                    f"{quoted(encoder.aliases, 30)}."
                )
        return remarks

    def _describe(self, level: BoundLevel) -> str:
        factors = ":".join(map(self.encoders[0].part.label, level.factors))
        return f"level '{':'.join(map(str, level.labels))}' of '{factors}'"

    @property
    def wanted_names(self) -> frozenset[str]:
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

    def table_of(self, new: Any) -> Table:
        return as_table(new, self.wanted_names).with_roles(self._roles)

    def read(
        self, new: Any, needed: int, offsets: Mapping[str, Any] | None = None, allow_undetermined: bool = False
    ) -> NewRows:
        """The first `needed` submodels' designs. Later ones are checked too if `new` has their columns.

        A row that the training rows do not determine is an error, or with `allow_undetermined` is not complete.
        """
        if not self.encoders:
            found = self._read_arrays(new, needed, {} if offsets is None else checked_offsets(offsets))
            return found._replace(codes=(np.full(found.complete.sum(), -1),) * len(self.effects))
        if offsets is not None and len(offsets):
            raise DataError("This model takes its offsets from the columns named in its formula.")
        table = self.table_of(new)
        present = [
            encoder
            for index, encoder in enumerate(self.encoders)
            if index < needed or all(name in table for name in encoder.part.columns)
        ]
        complete = ~table.incomplete(name for encoder in present for name in encoder.part.columns)
        on_bound = None
        if self.bound_levels and complete.any():
            rows = Selection(table, np.flatnonzero(complete))
            sides = sides_of(self.bound_levels, lambda text: self.encoders[0].groups_of(text, rows), len(rows))
            on_bound = in_place(sides, complete)
            complete &= np.isnan(on_bound)

        found = self._encode(table, complete, present, needed)
        flags = [matrix.undetermined for matrix in found.matrices if matrix.undetermined is not None]
        if len(undetermined := np.flatnonzero(complete)[np.any(flags, axis=0)] if flags else ()):
            if not allow_undetermined:
                left_out = [name for encoder in self.encoders for name in encoder.aliases]
                raise DataError(
                    f"The model cannot predict {rows_named(undetermined)}: no training row has such a combination, so "
                    f"{quoted(left_out)} had no estimate. Leave out those rows, or refit without that term."
                )
            complete[undetermined] = False
            found = self._encode(table, complete, present, needed)
        return found._replace(on_bound=on_bound)

    def _encode(self, table: Table, complete: np.ndarray, encoders: list[Encoder], needed: int) -> NewRows:
        if not complete.any():
            empty = [Matrix(names, np.empty((0, len(names))), None) for names in self.columns.values()]
            return NewRows(empty[:needed], complete, (np.empty(0, int),) * len(self.effects))
        rows = Selection(table, np.flatnonzero(complete))
        matrices = [encoder.encode(rows, allow_index=True) for encoder in encoders][:needed]
        for matrix, names in zip(matrices, self.columns.values(), strict=False):
            if matrix.names != names and _spelt_alike(matrix.names) != _spelt_alike(names):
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
