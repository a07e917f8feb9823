"""The models that `evaluate` compares, and how each is fitted and scored on some rows."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from betajax.data.dataset import Dataset
from betajax.data.formula import split_formula
from betajax.data.options import ModelOptions
from betajax.data.response import Bounds
from betajax.data.tables import Table
from betajax.errors import DataError, FitError
from betajax.io.options import FileOptions
from betajax.messages.wording import require_choice
from betajax.model import Model
from betajax.studies.evaluation import crps

_INNER_FOLDS = 5
_DRAWS_FOR_CRPS = 100
_LEAST_SQUARES = "least-squares"
# Every model is fitted to the same rows with the same weights.
OWN_OPTIONS = [name for name in ModelOptions.__annotations__ if name not in ("weights", *FileOptions._fields)]
ESTIMATORS: dict[str, Callable[..., Any]] = {
    "ml": Model.fit,
    _LEAST_SQUARES: Model.fit,
    "l1": Model.select,
    "mcmc": Model.sample,
    **dict.fromkeys(("variational", "mean-field", "laplace"), Model.approximate),
}


@dataclass(frozen=True)
class Candidate:
    formula: str
    options: Any
    estimator: str
    settings: dict[str, Any]
    whole: Dataset  # on every row, which settles the family before the folds are split

    @classmethod
    def of(cls, given: Any, table: Table, shared: Mapping[str, Any]) -> "Candidate":
        given = {"formula": given} if isinstance(given, str) else given
        if not isinstance(given, Mapping) or "formula" not in given:
            raise DataError("A model is a formula, a dict with the key 'formula', or a list of those to choose from.")
        settings = dict(given)
        formula = settings.pop("formula")
        estimator = settings.pop("estimator", "ml")
        require_choice("estimator", estimator, ESTIMATORS)
        known = set(inspect.signature(ESTIMATORS[estimator]).parameters) - {"self", "method"}
        for key in settings:
            require_choice(f"option for '{estimator}':", key, sorted({*known, *OWN_OPTIONS}))
        options: Any = {**shared, **{key: settings.pop(key) for key in list(settings) if key not in known}}
        if estimator == _LEAST_SQUARES:
            response, parts = split_formula(formula)
            formula = f"{response} ~{parts[0]}"
            options = {key: options.get(key) for key in ("bounds", "weights")}
            options["family"] = "gaussian"
        dataset = Model(formula, cast(Any, table), **options)._dataset
        whole = dataset.full if isinstance(dataset.full, Dataset) else dataset
        return cls(formula, options | {"family": whole.schema.family.name}, estimator, settings, whole)

    @property
    def is_limited(self) -> bool:
        """Whether its predictions are cut off at the bounds."""
        return self.estimator == _LEAST_SQUARES and self.options["bounds"] is not None

    def __str__(self) -> str:
        return f"{self.whole.schema.family.name} {self.formula}"

    def fitted(self, table: Table, rows: np.ndarray, folds: np.ndarray, seed: int) -> Any:
        """`folds` label the rows, for an estimator that cross-validates within them."""
        weights = self.options.get("weights")
        settings: Any = {"seed": seed} | self.settings
        training: Any = table.take(rows)
        model = Model(self.formula, training, **self.options | {"weights": None if weights is None else weights[rows]})
        if self.estimator == "l1":
            inner = {} if {"folds", "groups"} & set(settings) else {"folds": _inner_folds(folds, seed)}
            return model.select(**inner | settings).fit
        if self.estimator == "mcmc":
            return model.sample(**{"progress": False} | settings)
        if ESTIMATORS[self.estimator] is Model.fit:
            return model.fit(**settings)
        return model.approximate(**settings | {"method": self.estimator})


def _inner_folds(outer: np.ndarray, seed: int) -> np.ndarray:
    """The remaining outer folds, so that groups stay whole; or random ones, if only one remains."""
    codes = np.unique(outer, return_inverse=True)[1]
    if codes.any():
        return codes % (2 * _INNER_FOLDS)
    return np.random.default_rng(seed).permutation(len(outer)) % _INNER_FOLDS


class Trial(NamedTuple):
    """What every model is scored on."""

    table: Table
    observed: np.ndarray  # each of these has a value per row of the table
    weights: np.ndarray
    folds: np.ndarray
    score: str
    score_bounds: Bounds | None
    level: float
    seed: int

    def scale(self, candidate: Candidate) -> Bounds:
        """What takes the candidate's unit interval to the score's units."""
        schema = candidate.whole.schema
        if schema.response.name != self.score and self.score_bounds is None:
            raise DataError(
                f"The response '{schema.response.name}' is not the score '{self.score}'. Use one response, or give "
                "`score` and `score_bounds`, onto which each model's own bounds are mapped."
            )
        return schema.bounds if schema.response.name == self.score or self.score_bounds is None else self.score_bounds

    def means(self, candidate: Candidate, result: Any, rows: np.ndarray) -> np.ndarray:
        unit = result.schema.bounds.to_unit(result.predict(self.table.take(rows)))
        return self.scale(candidate).from_unit(np.clip(unit, 0, 1) if candidate.is_limited else unit)

    def inner_error(self, rows: np.ndarray, candidate: Candidate) -> float:
        inner = _inner_folds(self.folds[rows], self.seed)
        total = 0.0
        for fold in range(inner.max() + 1):
            kept = rows[inner != fold]
            held = rows[inner == fold]
            try:
                result = candidate.fitted(self.table, kept, self.folds[kept], self.seed)
                total += self.weights[held] @ (self.means(candidate, result, held) - self.observed[held]) ** 2
            except (DataError, FitError):
                return np.inf
        return total

    def scored(self, candidate: Candidate, result: Any, rows: np.ndarray, with_log_score: bool) -> dict[str, Any]:
        new = self.table.take(rows)
        scale = self.scale(candidate)
        ends = result.schema.bounds.to_unit(result.predict_interval(new, self.level).to_numpy())
        few = {} if hasattr(result, "loglik") else {"most": _DRAWS_FOR_CRPS}
        distribution, read = result._distribution(new, len(result.schema.sizes), None, **few)
        unit = scale.to_unit(self.observed[rows])
        # A level that lies on a bound is predicted with certainty, so its CRPS is the distance from that bound.
        scores = np.zeros(len(rows)) if read.on_bound is None else np.abs(unit - read.on_bound)
        scores[read.complete] = crps(distribution, unit[read.complete])
        return {
            "row": rows,
            "weight": self.weights[rows],
            "observed": self.observed[rows],
            "predicted": self.means(candidate, result, rows),
            **dict(zip(("lower", "upper"), scale.from_unit(ends).T, strict=True)),
            "log_score": result.density(new, log=True) if with_log_score else np.nan,
            "crps": scale.width * scores,
        }
