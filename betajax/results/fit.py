"""A fitted model, as users see it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from betajax.data.schema import NewRows
from betajax.fitting.fitted import Fitted
from betajax.inference.distribution import Distribution
from betajax.inference.quantities import distribution_at, linear_predictors, training_distribution
from betajax.inference.wald import coefficient_table
from betajax.io.files import PathLike
from betajax.results.analysis import Analysis
from betajax.results.bootstrap import Bootstrap
from betajax.results.fit_summary import fit_summary
from betajax.results.labels import as_dicts, as_records, by_submodel, full_index
from betajax.results.prediction import IntervalOf, NewData, Offsets, Predictive
from betajax.results.random_effects import RandomEffects, effect_tables, require_effects
from betajax.results.summary import Summary


@dataclass(frozen=True, eq=False)
class Optimum:
    """One strict local maximum. Its log mass is loglik - ½ ln det(-Hessian)."""

    params: np.ndarray = field(repr=False)
    coef: dict[str, pd.Series] = field(repr=False)
    loglik: float
    log_mass: float


class Fit(Analysis, Predictive):
    """The estimates of a `Model`, with their uncertainty and predictions. `Model.fit` and `load` return one."""

    def __init__(self, fitted: Fitted, bootstrap: Callable[..., Bootstrap] | None = None) -> None:
        self._fitted = fitted
        self._bootstrap = bootstrap
        self._training_rows = None if fitted.training is None else fitted.training.dataset
        self.schema = fitted.schema

    def __repr__(self) -> str:
        return f"<betajax.Fit {self.schema}, loglik {self.loglik:.3f}>"

    @property
    def family(self) -> str:
        """The family's name."""
        return self.schema.family.name

    @property
    def method(self) -> str:
        """How the coefficients were estimated, in words."""
        return self._fitted.estimator.value

    @property
    def converged(self) -> bool:
        """It is always true: anything short of a verified strict maximum raises `FitError`."""
        return True

    @property
    def nobs(self) -> int:
        """How many rows the model describes."""
        return self.schema.observations

    @property
    def n_dropped(self) -> int:
        """How many rows were left out for missing values."""
        return self.schema.counts.missing

    @property
    def n_params(self) -> int:
        """How many parameters are free. Variances count too, and so does each level that lies on a bound."""
        return self._fitted.n_params + len(self.schema.bound_levels)

    @property
    def params(self) -> np.ndarray:
        """All submodels' coefficients as one vector."""
        return self._fitted.params.copy()

    @cached_property
    def coef(self) -> dict[str, pd.Series]:
        """The coefficients, by submodel and term."""
        return by_submodel(self.schema, self._fitted.params)

    @cached_property
    def stderr(self) -> dict[str, pd.Series]:
        """Plain standard errors, with no small-sample correction. They are NaN after selection."""
        return by_submodel(self.schema, self._fitted.stderr)

    @cached_property
    def vcov(self) -> pd.DataFrame:
        """The coefficients' covariance, by (submodel, term)."""
        index = full_index(self.schema)
        covariance = self._fitted.covariance
        return pd.DataFrame(np.nan if covariance is None else covariance.dense(), index, index, copy=True)

    @property
    def pvalues(self) -> dict[str, pd.Series]:
        """Each coefficient's p-value, corrected for the sample size."""
        return by_submodel(self.schema, coefficient_table(self._fitted, 0.95, asymptotic=False)["p_value"])

    @property
    def loglik(self) -> float:
        """The log-likelihood, in the response's own units."""
        return self._fitted.loglik

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return -2 * self.loglik + 2 * self.n_params

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return -2 * self.loglik + math.log(self.nobs) * self.n_params

    @cached_property
    def optima(self) -> list[Optimum]:
        """The distinct local maxima, with the chosen one first. Each has `coef`, `loglik` and `log_mass`."""
        return [
            Optimum(params, by_submodel(self.schema, params), loglik, log_mass)
            for params, loglik, log_mass in self._fitted.maxima
        ]

    @property
    def active_constraints(self) -> tuple[str, ...]:
        """The constraints that hold with equality."""
        return self._fitted.active_constraints

    @property
    def notes(self) -> tuple[str, ...]:
        """The remarks under the summary."""
        return self._fitted.notes

    @property
    def effects(self) -> dict[str, dict[str, pd.DataFrame]]:
        """By submodel and group: each level's predicted effect, with its conditional standard deviation."""
        return effect_tables(self.schema, require_effects(self._fitted.random).predicted)

    def variance_components(self, level: float = 0.95) -> pd.DataFrame:
        """By (submodel, group): each variance and its root, a profile-likelihood interval for that, and a status.

        Args:
            level: The intervals' coverage.

        Example:
            fit.variance_components().loc["mean", "sd"]
        """
        return require_effects(self._fitted.random).table(level)

    def table(self, level: float = 0.95, *, asymptotic: bool = False) -> pd.DataFrame:
        """Estimates, tests and intervals, by (submodel, term).

        Args:
            level: The intervals' coverage.
            asymptotic: Whether to leave out the correction for the sample size, as betareg does.

        Example:
            fit.table().loc["mean", ["estimate", "p_value"]]
        """
        return pd.DataFrame(coefficient_table(self._fitted, level, asymptotic), full_index(self.schema))

    def conf_int(self, level: float = 0.95, *, asymptotic: bool = False) -> dict[str, pd.DataFrame]:
        """By submodel, each coefficient's `lower` and `upper` confidence limits.

        Args:
            level: The intervals' coverage.
            asymptotic: As for `table`.

        Example:
            fit.conf_int(0.9)["mean"]
        """
        table = self.table(level, asymptotic=asymptotic)[["lower", "upper"]]
        return {submodel: table.xs(submodel) for submodel in self.schema.terms}

    def summary(self, level: float = 0.95, *, asymptotic: bool = False) -> Summary:
        """The model, its coefficients and any remarks, as text that a notebook shows as tables.

        Args:
            level: The intervals' coverage.
            asymptotic: As for `table`.

        Example:
            print(fit.summary())
        """
        likelihood = f"{self.loglik:.3f}   AIC {self.aic:.2f}   BIC {self.bic:.2f}"
        return fit_summary(self._fitted, likelihood, level, asymptotic)

    def to_dict(self, level: float = 0.95, *, asymptotic: bool = False) -> dict[str, Any]:
        """The summary as plain Python values, as `betajax fit --json` prints it.

        Args:
            level: The intervals' coverage.
            asymptotic: As for `table`.

        Example:
            json.dumps(fit.to_dict())
        """
        schema = self.schema
        random = self._fitted.random
        table = coefficient_table(self._fitted, level, asymptotic)
        return {
            "family": self.family,
            "formula": schema.formula,
            "rows": schema.counts.as_dict(),
            "converged": self.converged,
            "loglik": self.loglik,
            "aic": self.aic,
            "bic": self.bic,
            "coef": as_dicts(schema, table["estimate"]),
            **{key: as_dicts(schema, table[key]) for key in ("stderr", "p_value", "lower", "upper")},
            "optima": [
                {"loglik": loglik, "coef": as_dicts(schema, params)} for params, loglik, _ in self._fitted.maxima
            ],
            "active_constraints": list(self.active_constraints),
            "random": as_records(random.table(level)) if random else [],
            "notes": [*schema.remarks(), *self.notes],
        }

    def _distribution(self, new: NewData, needed: int, offsets: Offsets, seed: int = 0) -> tuple[Distribution, NewRows]:
        if new is None:
            purpose = "Predicting without new rows"
            dataset = self._dataset(purpose)
            rows = NewRows([], dataset.used, dataset.codes, dataset.on_bound)
            return training_distribution(self._fitted, purpose, needed), rows
        rows = self.schema.read(new, needed, offsets)
        return distribution_at(
            self._fitted, linear_predictors(self.schema, rows, self._fitted.params), rows.codes
        ), rows

    def predict_interval(
        self,
        new: NewData = None,
        level: float = 0.95,
        *,
        of: IntervalOf = "response",
        asymptotic: bool = False,
        offsets: Offsets = None,
    ) -> pd.DataFrame:
        """Each row's `lower` and `upper` limits, in the response's units.

        Args:
            new: As for `predict`.
            level: The intervals' coverage.
            of: "response" gives a prediction interval for a new response. Any other quantity of `predict` but a
                quantile gives a confidence interval for it.
            asymptotic: Whether to leave out the allowance for a small sample.
            offsets: As for `predict`.

        Example:
            fit.predict_interval({"snr": [3, 21]}, 0.9, of="mean")
        """
        from betajax.inference import intervals

        rows = self._rows(new, self._needed_for_interval(of, level), offsets)
        with np.errstate(all="ignore"):
            if of == "response":
                ends = intervals.prediction_interval(self._fitted, rows, level, asymptotic)
            else:
                ends = intervals.confidence_interval(self._fitted, rows, of, level, asymptotic)
        return self._interval_table(ends, rows, of)

    def without_training(self) -> "Fit":
        """A light copy that holds no rows, as a saved model does.

        Example:
            pickle.dumps(fit.without_training())
        """
        fitted = self._fitted
        random = fitted.random and RandomEffects.from_stored(self.schema, fitted.random.to_stored())
        return Fit(replace(fitted, training=None, small_sample=fitted.correction, random=random))

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, atomically. The training rows are not included. `bj.load` opens it.

        Args:
            path: The file to write or replace.

        Example:
            fit.save("model.json")
        """
        from betajax.results import fit_storage, storage

        storage.save(path, "fit", self.schema, fit_storage.to_stored(self._fitted))
