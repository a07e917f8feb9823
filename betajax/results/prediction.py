"""What every result can say about new rows, in the user's units."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from betajax.core.families import Family, Support
from betajax.data.arrays import as_floats
from betajax.data.dataset import Dataset
from betajax.data.encoding import numbers_of
from betajax.data.expressions import expression
from betajax.data.formula import split_formula
from betajax.data.response import squeezed
from betajax.data.schema import NewRows, Schema
from betajax.data.tables import Selection, as_table
from betajax.errors import DataError
from betajax.inference.distribution import Distribution
from betajax.inference.tests import require_level
from betajax.messages import limits
from betajax.messages.wording import require_choice, require_whole, rows_named

KINDS = ("mean", "median", "precision", "scale", "variance", "quantile", "link", "p_lower", "p_upper")
Offsets = Mapping[str, Any] | None


def predictors_needed(family: Family, what: str) -> int:
    require_choice("prediction", what, KINDS)
    if what == "scale" and "scale" not in family.submodels:
        raise DataError(f"The {family.name} family has a precision, not a scale. Ask for 'precision' or 'variance'.")
    needs = {"link": 1, "mean": family.mean_needs, "median": family.median_needs, "precision": 2, "scale": 2}
    return needs.get(what, len(family.submodels))


def probabilities(what: str, q: Any) -> np.ndarray | None:
    if (q is None) == (what == "quantile"):
        raise DataError("Quantiles take both what='quantile' and q, such as q=0.9 or q=[0.1, 0.9].")
    if q is None:
        return None
    values = np.asarray(q)
    if values.dtype.kind != "f" or values.ndim > 1 or not ((values > 0) & (values < 1)).all():
        raise DataError(f"q must be a probability strictly between 0 and 1, or a list of them, not {q!r}.")
    return values.astype(float)


def linear_predictors(rows: NewRows, coef: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [
        matrix.values @ part + (0.0 if matrix.offset is None else matrix.offset)
        for matrix, part in zip(rows.matrices, coef, strict=False)
    ]


def compute(schema: Schema, distribution: Distribution, what: str, q: np.ndarray | None = None) -> np.ndarray:
    family, bounds = schema.family, schema.bounds
    # A spread is in the response's units only if the response itself is what is normal.
    unit = bounds.width if family.support is Support.REAL_LINE else 1.0
    match what:
        case "link":
            return distribution.expect(lambda at: at[0])
        case "precision":
            return distribution.expect(family.precision) / unit**2
        case "scale":
            return distribution.expect(lambda at: family.spread_link.inverse(at[1])) * unit
        case "variance":
            return distribution.variance() * bounds.width**2
        case "mean":
            return bounds.from_unit(distribution.mean())
        case "median":
            return bounds.from_unit(distribution.median())
        case "p_lower" | "p_upper":
            return distribution.point_mass(what == "p_upper")
    assert q is not None
    return bounds.from_unit(distribution.quantile(q[..., None]).T)


class Predictive(ABC):
    """Each method gives one value per row of `new`, and NaN where a predictor is missing.

    For a model from arrays, `new` is X or the tuple (X, Z). Without `new`, it is the training table's rows. A known
    level gets its own random effect; a new or missing one, and a row effect, is averaged over.
    """

    schema: Schema

    @abstractmethod
    def _dataset(self, purpose: str) -> Dataset: ...

    @abstractmethod
    def distribution(self, new: Any, needed: int, offsets: Offsets, seed: int = 0) -> tuple[Distribution, np.ndarray]:
        """On the unit scale, for the complete rows, given the first `needed` predictors; and which rows those are."""

    def _needed(self, what: str) -> int:
        mixed = what == "median" and self.schema.effects
        return predictors_needed(self.schema.family, "quantile" if mixed else what)

    def _needed_for_interval(self, of: str, level: float) -> int:
        require_level(level)
        require_choice("interval", of, ["response", *(kind for kind in KINDS if kind != "quantile")])
        return self._needed("quantile" if of == "response" else of)

    def predict(
        self, new: Any = None, what: str = "mean", *, q: Any = None, offsets: Offsets = None, seed: int = 0
    ) -> np.ndarray:
        """`what` is mean, median, precision, scale, variance, link, p_lower or p_upper (the probability of a bound),
        or quantile with `q` (a list gives a column each). `seed` is for a posterior, whose quantiles are simulated.
        """
        needed, wanted = self._needed(what), probabilities(what, q)
        distribution, complete = self.distribution(new, needed, offsets, seed)
        with np.errstate(all="ignore"):
            return checked_in_place(self.schema, compute(self.schema, distribution, what, wanted), complete, what)

    def _at_responses(self, new: Any, y: Any, offsets: Offsets, what: str) -> np.ndarray:
        schema = self.schema
        if new is not None and schema.formula is not None:
            new = as_table(new, schema.text_columns)
        distribution, complete = self.distribution(new, len(schema.sizes), offsets)
        if y is None and new is None:
            unit = self._dataset("The response").response
        else:
            unit = schema.bounds.to_unit(_responses(schema, new, y, len(complete))[complete])
            unit = squeezed(unit, schema.counts.used) if schema.squeezed and y is None else unit
        known = ~np.isnan(unit)
        unit = np.where(known, unit, 0.5)
        with np.errstate(all="ignore"):
            if what == "cdf":
                values = distribution.cdf(unit)
            else:
                values = distribution.log_density(unit) - schema.family.is_density_at(unit) * np.log(
                    schema.bounds.width
                )
        return np.where(in_place(1.0 * known, complete) > 0, checked_in_place(schema, values, complete, what), np.nan)

    def density(self, new: Any = None, y: Any = None, *, log: bool = False, offsets: Offsets = None) -> np.ndarray:
        """At `y`, or else at the rows' own responses. On a bound that has mass, it is that probability."""
        values = self._at_responses(new, y, offsets, "density")
        return values if log else np.exp(values)

    def cdf(self, new: Any = None, y: Any = None, *, offsets: Offsets = None) -> np.ndarray:
        """The probability of at most `y`, or else of at most the rows' own responses."""
        return self._at_responses(new, y, offsets, "cdf")

    def simulate(self, new: Any = None, draws: int = 1, *, seed: int = 0, offsets: Offsets = None) -> np.ndarray:
        """Simulated responses, as (rows, draws). Each column is one data set."""
        require_whole("number of draws", draws, least=1)
        require_whole("seed", seed, least=0)
        distribution, complete = self.distribution(new, len(self.schema.sizes), offsets)
        limits.require_within(limits.SIMULATED_CELLS, draws * len(complete), "Rows × draws", "Take fewer draws.")
        generator = np.random.default_rng(seed)
        with np.errstate(all="ignore"):
            values = self.schema.bounds.from_unit(
                np.transpose([distribution.simulate(generator) for _ in range(draws)])
            )
        return checked_in_place(self.schema, values, complete, "distribution")


def _responses(schema: Schema, new: Any, y: Any, count: int) -> np.ndarray:
    if y is not None:
        values = as_floats(y, "response")
        if values.shape not in ((), (count,)):
            raise DataError(f"`y` has shape {values.shape}, but needs one value, or one per row ({count:,}).")
        return np.broadcast_to(values, count)
    if schema.formula is None:
        raise DataError("A model from arrays needs the responses as `y`.")
    text = split_formula(schema.formula)[0]
    present = ~new.incomplete(expression(text).columns)
    return in_place(numbers_of(text, Selection(new, np.flatnonzero(present)), {}), present)


def checked_in_place(schema: Schema, values: np.ndarray, complete: np.ndarray, what: str) -> np.ndarray:
    undefined = np.isnan(values).any(axis=tuple(range(1, values.ndim)))
    if undefined.any():
        family = schema.family
        raise DataError(
            f"The model has no {what} for {rows_named(np.flatnonzero(complete)[undefined])}: its predictors leave the "
            f"range of the links (mean: {family.link}, {family.submodels[1]}: {family.precision_link}). "
            "Those rows are far from the data, or need the default links."
        )
    return in_place(values, complete)


def in_place(values: np.ndarray, complete: np.ndarray) -> np.ndarray:
    """Spread the complete rows' values over all rows, with NaN in the others."""
    if complete.all():
        return values
    full = np.full((len(complete), *values.shape[1:]), np.nan)
    full[complete] = values
    return full
