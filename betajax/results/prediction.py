"""What every result can say about new rows, in the user's units."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betajax.data.arrays import as_floats
from betajax.data.dataset import Dataset
from betajax.data.encoding import numbers_of
from betajax.data.expressions import expression
from betajax.data.formula import split_formula
from betajax.data.options import Prediction
from betajax.data.pairing import common_index, in_order_of
from betajax.data.schema import NewRows, Schema, in_place
from betajax.data.sources import TableLike
from betajax.data.tables import Selection, Table
from betajax.errors import DataError
from betajax.fitting.fitted import required
from betajax.inference.distribution import Distribution
from betajax.inference.pvalues import require_level
from betajax.inference.quantities import QUANTITIES, compute, on_a_bound, predictors_needed
from betajax.messages import limits
from betajax.messages.wording import require_choice, require_whole, rows_named

Offsets = Mapping[str, ArrayLike] | None
NewData = TableLike | Table | ArrayLike | tuple[ArrayLike | None, ...] | None
IntervalOf = Literal["response", "mean", "median", "precision", "scale", "variance", "link", "p_lower", "p_upper"]


def _probabilities(what: str, q: Any) -> np.ndarray | None:
    if (q is None) == (what == "quantile"):
        raise DataError("Quantiles take both what='quantile' and q, such as q=0.9 or q=[0.1, 0.9].")
    if q is None:
        return None
    values = np.asarray(q)
    if values.dtype.kind != "f" or values.ndim > 1 or not ((values > 0) & (values < 1)).all():
        raise DataError(f"q must be a probability strictly between 0 and 1, or a list of them, not {q!r}.")
    return values.astype(float)


def _index_of_designs(new: Any) -> pd.Index | None:
    return common_index(new if isinstance(new, tuple) else [new])


class Predictive(ABC):
    """Each method gives one value per row of `new`, and NaN where a predictor is missing.

    A known level gets its own random effect. A new or missing one, and a row effect, is averaged over.
    """

    schema: Schema
    _training_rows: Dataset | None  # a saved model has none

    def _dataset(self, purpose: str) -> Dataset:
        return required(self._training_rows, purpose)

    @abstractmethod
    def _distribution(self, new: NewData, needed: int, offsets: Offsets, seed: int = 0) -> tuple[Distribution, NewRows]:
        """On the unit scale, for the complete rows, given the first `needed` predictors; and which rows those are."""

    def _rows(self, new: NewData, needed: int, offsets: Offsets) -> NewRows:
        if new is not None:
            return self.schema.read(new, needed, offsets)
        rows = self._dataset("Predicting without new rows").as_new_rows()
        return rows._replace(matrices=rows.matrices[:needed])

    def _needed(self, what: str) -> int:
        is_mixture = what == "median" and self.schema.effects
        return predictors_needed(self.schema.family, "quantile" if is_mixture else what)

    def _needed_for_interval(self, of: str, level: float) -> int:
        require_level(level)
        require_choice("interval", of, ["response", *(kind for kind in QUANTITIES if kind != "quantile")])
        return self._needed("quantile" if of == "response" else of)

    def _for_every_row(
        self, values: np.ndarray, rows: NewRows, what: str, certain: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> np.ndarray:
        """From the complete rows' values to all rows'. `certain` gives those of the rows that are on a bound."""
        undefined = np.isnan(values).any(axis=tuple(range(1, values.ndim)))
        if undefined.any():
            family = self.schema.family
            links = zip(family.formula_submodels, (family.link, family.precision_link), strict=False)
            raise DataError(
                f"The model has no {what} for {rows_named(np.flatnonzero(rows.complete)[undefined])}: its predictors "
                f"leave the range of the links ({', '.join(map(': '.join, links))}). "
                "Those rows are far from the data, or need the default links."
            )
        values = in_place(values, rows.complete)
        if rows.on_bound is not None and (held := ~np.isnan(rows.on_bound)).any():
            found = on_a_bound(self.schema, rows.on_bound[held], what) if certain is None else certain(held)
            values[held] = found.reshape(-1, *[1] * (values.ndim - 1))
        return values

    def _interval_table(self, ends: np.ndarray, rows: NewRows, of: str) -> pd.DataFrame:
        return pd.DataFrame(self._for_every_row(ends, rows, of), columns=["lower", "upper"])

    def predict(
        self,
        new: NewData = None,
        what: Prediction = "mean",
        *,
        q: float | Sequence[float] | None = None,
        offsets: Offsets = None,
        seed: int = 0,
    ) -> np.ndarray:
        """Predict one value for each row, or NaN where a predictor is missing.

        Args:
            new: A table or a path. For a model from arrays, X or the tuple (X, Z). The default is the training table.
            what: The quantity. "p_lower" and "p_upper" are the probabilities of the bounds.
            q: For "quantile", a probability, or a list of them that gives a column each.
            offsets: For a model from arrays that has offsets, their values by submodel.
            seed: For a posterior, whose quantiles are simulated.

        Example:
            fit.predict({"snr": [3, 21]}, "quantile", q=[0.1, 0.9])
        """
        needed = self._needed(what)
        probabilities = _probabilities(what, q)
        distribution, rows = self._distribution(new, needed, offsets, seed)
        with np.errstate(all="ignore"):
            return self._for_every_row(compute(self.schema, distribution, what, probabilities), rows, what)

    def _unit_responses(self, new: Any, y: Any, count: int) -> np.ndarray:
        """On the unit scale, for all `count` rows."""
        schema = self.schema
        if y is not None:
            if new is None:
                y = self._dataset("The response").paired(y, "response y")
            else:
                y = (
                    new.paired(y, "response y")
                    if isinstance(new, Table)
                    else in_order_of(_index_of_designs(new), y, "response y")
                )
            values = as_floats(y, "response")
            if values.shape not in ((), (count,)):
                raise DataError(f"`y` has shape {values.shape}, but needs one value, or one per row ({count:,}).")
            return schema.bounds.to_unit(np.broadcast_to(values, count))
        if new is None:
            dataset = self._dataset("The response")
            return np.fmax(
                in_place(dataset.response, dataset.used), np.nan if dataset.on_bound is None else dataset.on_bound
            )
        if schema.formula is None:
            raise DataError("A model from arrays needs the responses as `y`.")
        text = split_formula(schema.formula)[0]
        present = ~new.incomplete(expression(text).columns)
        return schema.response.to_unit(in_place(numbers_of(text, Selection(new, np.flatnonzero(present)), {}), present))

    def _at_responses(self, new: Any, y: Any, offsets: Offsets, what: Literal["density", "cdf"]) -> np.ndarray:
        """The CDF, or the logarithm of the density."""
        schema = self.schema
        if new is not None and schema.formula is not None:
            new = schema.table_of(new)
        distribution, rows = self._distribution(new, len(schema.sizes), offsets)
        responses = self._unit_responses(new, y, len(rows.complete))
        unit = np.nan_to_num(responses[rows.complete], nan=0.5, posinf=np.inf, neginf=-np.inf)

        def certain(held: np.ndarray) -> np.ndarray:
            assert rows.on_bound is not None
            gaps = responses[held] - rows.on_bound[held]
            return 1.0 * (gaps >= 0) if what == "cdf" else np.where(gaps == 0, 0.0, -np.inf)

        with np.errstate(all="ignore"):
            values = (
                distribution.cdf(unit)
                if what == "cdf"
                else distribution.log_density(unit) + schema.response.log_jacobian(unit)
            )
        return np.where(np.isnan(responses), np.nan, self._for_every_row(values, rows, what, certain))

    def density(
        self, new: NewData = None, y: ArrayLike | None = None, *, log: bool = False, offsets: Offsets = None
    ) -> np.ndarray:
        """The density of each row's response. On a bound that has mass, it is that probability.

        Args:
            new: As for `predict`.
            y: One value, or one per row. The default is the rows' own responses.
            log: Whether to return the logarithm.
            offsets: As for `predict`.

        Example:
            fit.density(held_out, log=True).mean()
        """
        values = self._at_responses(new, y, offsets, "density")
        return values if log else np.exp(values)

    def cdf(self, new: NewData = None, y: ArrayLike | None = None, *, offsets: Offsets = None) -> np.ndarray:
        """The probability that each row's response is at most `y`.

        Args:
            new: As for `predict`.
            y: One value, or one per row. The default is the rows' own responses.
            offsets: As for `predict`.

        Example:
            1 - fit.cdf({"snr": [3, 21]}, y=4.0)
        """
        return self._at_responses(new, y, offsets, "cdf")

    def simulate(self, new: NewData = None, draws: int = 1, *, seed: int = 0, offsets: Offsets = None) -> np.ndarray:
        """Simulate responses, as (rows, draws). Each column is one data set.

        Args:
            new: As for `predict`.
            draws: How many data sets.
            seed: The same seed gives the same draws.
            offsets: As for `predict`.

        Example:
            fit.simulate(draws=100).std(axis=0)
        """
        require_whole("number of draws", draws, least=1)
        require_whole("seed", seed, least=0)
        distribution, rows = self._distribution(new, len(self.schema.sizes), offsets)
        limits.require_within(limits.SIMULATED_CELLS, draws * len(rows.complete), "Rows × draws", "Take fewer draws.")
        generator = np.random.default_rng(seed)
        with np.errstate(all="ignore"):
            unit = np.transpose([distribution.simulate(generator) for _ in range(draws)])
        return self._for_every_row(self.schema.bounds.from_unit(unit), rows, "distribution")
