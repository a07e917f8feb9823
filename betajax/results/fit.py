"""A fitted model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from betajax.core.likelihood import split
from betajax.core.small_sample import Correction
from betajax.data.dataset import Dataset
from betajax.data.schema import Schema
from betajax.errors import DataError
from betajax.files import PathLike
from betajax.results import inference, prediction, storage
from betajax.results.labels import as_dicts, by_submodel, full_index
from betajax.results.summary import Section, Summary, model_facts, number, p_value, statistic, submodel_title


@dataclass(frozen=True, eq=False)
class Optimum:
    """One strict local maximum. Its log mass is loglik - ½ ln det(-Hessian)."""

    schema: Schema = field(repr=False)
    params: np.ndarray = field(repr=False)
    loglik: float
    log_mass: float

    @property
    def coef(self) -> dict[str, pd.Series]:
        return by_submodel(self.schema, self.params)


def missing_training(purpose: str) -> DataError:
    return DataError(f"{purpose} needs the training rows, which a saved model does not hold. Fit it again.")


class Training(NamedTuple):
    """The data behind a fit, and its estimate in that data's whitened coordinates. It is not saved."""

    dataset: Dataset
    point: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The estimates of a `Model`, with their uncertainty and predictions. `params` joins all submodels."""

    schema: Schema
    params: np.ndarray
    covariance: np.ndarray | None  # None after selection, where the ordinary one would mislead
    loglik: float
    optima: list[Optimum]
    cov: str  # which information the covariance comes from
    method: str
    notes: tuple[str, ...] = ()
    training: Training | None = None
    stored_correction: Correction | None = None
    free_parameters: int | None = None  # if constraints or selection leave fewer than all
    active_constraints: tuple[str, ...] = ()

    converged = True  # anything short of a verified strict maximum raises FitError

    @property
    def family(self) -> str:
        return self.schema.family.name

    @property
    def nobs(self) -> int:
        return self.schema.counts.used

    @property
    def n_dropped(self) -> int:
        """Rows left out for missing values."""
        return self.schema.counts.missing

    @cached_property
    def coef(self) -> dict[str, pd.Series]:
        return by_submodel(self.schema, self.params)

    @property
    def _errors(self) -> np.ndarray:
        return np.full(len(self.params), np.nan) if self.covariance is None else np.sqrt(self.covariance.diagonal())

    @property
    def n_params(self) -> int:
        return len(self.params) if self.free_parameters is None else self.free_parameters

    @cached_property
    def stderr(self) -> dict[str, pd.Series]:
        """Plain standard errors, with no small-sample correction. They are NaN after selection."""
        return by_submodel(self.schema, self._errors)

    @cached_property
    def vcov(self) -> pd.DataFrame:
        index = full_index(self.schema)
        return pd.DataFrame(np.nan if self.covariance is None else self.covariance.copy(), index, index)

    @property
    def aic(self) -> float:
        return -2 * self.loglik + 2 * self.n_params

    @property
    def bic(self) -> float:
        return -2 * self.loglik + math.log(self.nobs) * self.n_params

    @cached_property
    def correction(self) -> Correction:
        if self.stored_correction is not None:
            return self.stored_correction
        return inference.small_sample_correction(*self._training("A small-sample test"), self.cov == "observed")

    def _training(self, purpose: str) -> Training:
        if self.training is None:
            raise missing_training(purpose)
        return self.training

    def _wald(self, level: float, asymptotic: bool) -> dict[str, np.ndarray]:
        correction = inference.no_correction(len(self.params)) if asymptotic else self.correction
        return inference.wald_table(self.params, np.where(self._errors > 0, self._errors, np.nan), correction, level)

    def table(self, level: float = 0.95, *, asymptotic: bool = False) -> pd.DataFrame:
        """Estimates, tests and intervals by (submodel, term), corrected for small samples unless `asymptotic`."""
        return pd.DataFrame(self._wald(level, asymptotic), full_index(self.schema))

    @property
    def pvalues(self) -> dict[str, pd.Series]:
        return by_submodel(self.schema, self._wald(0.95, asymptotic=False)["p_value"])

    def conf_int(self, level: float = 0.95, *, asymptotic: bool = False) -> dict[str, pd.DataFrame]:
        table = self.table(level, asymptotic=asymptotic)[["lower", "upper"]]
        return {submodel: table.xs(submodel) for submodel in self.schema.terms}  # type: ignore[misc]

    def predict(
        self, new: Any = None, what: str = "mean", *, q: Any = None, offsets: Mapping[str, Any] | None = None
    ) -> np.ndarray:
        """One value per row of `new`, in the user's units; NaN where a predictor is missing.

        `what` is mean, median, precision, scale, variance, link, or quantile with `q` (a list gives a column each).
        For a model from arrays, `new` is X or the tuple (X, Z). Without `new`, it is the training table's rows.
        """
        needed = prediction.predictors_needed(self.schema.family, what)
        probabilities = prediction.probabilities(what, q)
        if new is None:
            dataset, point = self._training("Predicting without new rows")
            predictors, complete = dataset.predictors(point), dataset.used
        else:
            rows = self.schema.read(new, needed, offsets)
            predictors = prediction.linear_predictors(rows, split(self.params, self.schema.sizes))
            complete = rows.complete
        return prediction.predict(self.schema, predictors, complete, what, probabilities)

    def summary(self, level: float = 0.95, *, asymptotic: bool = False) -> Summary:
        facts = model_facts(self.schema) | {
            "Log-likelihood": f"{self.loglik:.3f}   AIC {self.aic:.2f}   BIC {self.bic:.2f}"
        }
        if len(self.optima) > 1:
            facts["Maxima"] = f"{len(self.optima)} distinct local maxima; see the notes below"
        title = f"{self.family.capitalize()} regression by {self.method}"
        if self.covariance is None:
            kept = [
                Section(
                    f"{submodel_title(self.schema, submodel)}: {(coef != 0).sum():,} of {len(coef):,} not zero",
                    ["", "estimate"],
                    [[name, number(value)] for name, value in coef[coef != 0].items()],
                )
                for submodel, coef in self.coef.items()
            ]
            return Summary.of(title, facts, kept, self.notes)
        header = ["", "estimate", "std err", "z" if asymptotic else "t", "df", "p", f"{100 * level:g}% low", "high"]
        formats = (number, number, statistic, "{:.0f}".format, p_value, number, number)
        cells = iter(zip(*map(map, formats, self._wald(level, asymptotic).values()), strict=True))
        sections = [
            Section(submodel_title(self.schema, submodel), header, [[name, *next(cells)] for name in names])
            for submodel, names in self.schema.terms.items()
        ]
        tests = "are asymptotic" if asymptotic else "are corrected for the sample size"
        notes = [*self.notes, f"Standard errors use the {self.cov} information. Tests and intervals {tests}."]
        return Summary.of(title, facts, sections, notes)

    def to_dict(self, level: float = 0.95, *, asymptotic: bool = False) -> dict[str, Any]:
        """The summary as plain Python values, as `betajax fit --json` prints it."""
        wald = self._wald(level, asymptotic)
        columns = {"coef": "estimate", "stderr": "stderr", "p_value": "p_value", "lower": "lower", "upper": "upper"}
        return {
            "family": self.family,
            "formula": self.schema.formula,
            "rows": self.schema.counts._asdict(),
            "converged": self.converged,
            "loglik": self.loglik,
            "aic": self.aic,
            "bic": self.bic,
            **{key: as_dicts(self.schema, wald[column]) for key, column in columns.items()},
            "optima": [{"loglik": one.loglik, "coef": as_dicts(self.schema, one.params)} for one in self.optima],
            "active_constraints": list(self.active_constraints),
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        return f"<betajax.Fit {self.schema}, loglik {self.loglik:.3f}>"

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, atomically. The training rows are not included."""
        content = {
            "params": self.params,
            "covariance": self.covariance,
            "loglik": self.loglik,
            "optima": [
                [optimum.params, optimum.loglik, None if math.isnan(optimum.log_mass) else optimum.log_mass]
                for optimum in self.optima
            ],
            "cov": self.cov,
            "method": self.method,
            "notes": self.notes,
            "correction": None if self.covariance is None else self.correction._asdict(),
            "free_parameters": self.free_parameters,
            "active_constraints": self.active_constraints,
        }
        storage.save(path, "fit", self.schema, content)

    @classmethod
    def from_stored(cls, schema: Schema, content: Mapping[str, Any]) -> "Fit":
        size, free = sum(schema.sizes), content["free_parameters"]
        covariance, correction = None, inference.no_correction(size)
        if content["covariance"] is not None:
            covariance = storage.array(content["covariance"], size, size)
            correction = Correction(*(storage.array(content["correction"][key], size) for key in Correction._fields))
        optima = [
            Optimum(schema, storage.array(params, size), float(loglik), math.nan if mass is None else float(mass))
            for params, loglik, mass in content["optima"]
        ]
        return cls(
            schema,
            storage.array(content["params"], size),
            covariance,
            float(content["loglik"]),
            optima,
            str(content["cov"]),
            str(content["method"]),
            tuple(map(str, content["notes"])),
            stored_correction=correction,
            free_parameters=None if free is None else int(free),
            active_constraints=tuple(map(str, content["active_constraints"])),
        )
