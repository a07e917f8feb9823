"""A fitted model."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from betajax.core.likelihood import split
from betajax.core.small_sample import Correction
from betajax.data.dataset import Dataset
from betajax.data.schema import Schema
from betajax.errors import DataError
from betajax.inference import tests as inference
from betajax.inference.distribution import Distribution, WithNoise
from betajax.io.files import PathLike
from betajax.results import storage
from betajax.results.analysed import Analysed
from betajax.results.labels import as_dicts, by_submodel, full_index
from betajax.results.prediction import Offsets, checked_in_place, linear_predictors
from betajax.results.random_effects import RandomEffects, as_records, effect_tables, require_effects
from betajax.results.summary import Section, Summary, model_facts, number, p_value, statistic, submodel_title
from betajax.results.training import Training, required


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


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Analysed):
    """The estimates of a `Model`, with their uncertainty and predictions. `params` joins all submodels."""

    schema: Schema
    params: np.ndarray
    _: KW_ONLY
    covariance: np.ndarray | None  # None after selection, where the ordinary one would mislead
    loglik: float
    optima: list[Optimum]
    cov: str  # which information the covariance comes from
    method: str
    notes: tuple[str, ...] = ()
    training: Training | None = None
    small_sample: Correction | Callable[[], Correction]  # a function, if it is to be worked out on first use
    free_parameters: int | None = None  # if constraints or selection leave fewer than all
    active_constraints: tuple[str, ...] = ()
    random: RandomEffects | None = None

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
        """Variances count too."""
        return len(self.params) + len(self.schema.effects) if self.free_parameters is None else self.free_parameters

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
        return self.small_sample() if callable(self.small_sample) else self.small_sample

    @property
    def is_likelihood_maximum(self) -> bool:
        """Whether this is the free maximum, with errors that trust the likelihood."""
        return self.free_parameters is None and "bias" not in self.method and "sandwich" not in self.cov

    def known_covariance(self, purpose: str) -> np.ndarray:
        if self.covariance is None:
            raise DataError(
                f"{purpose} needs standard errors, which selection leaves invalid. Fit the terms to new rows."
            )
        return self.covariance

    def without_training(self) -> "Fit":
        """A light copy that holds no rows, as a saved model does."""
        random = self.random and RandomEffects.from_stored(self.schema, self.random.to_stored())
        return replace(self, training=None, small_sample=self.correction, random=random)

    def _dataset(self, purpose: str) -> Dataset:
        return required(self.training, purpose).dataset

    def variance_components(self, level: float = 0.95) -> pd.DataFrame:
        """By (submodel, group): each variance and its root, a profile-likelihood interval for that, and a status."""
        return require_effects(self.random).table(level)

    @property
    def effects(self) -> dict[str, dict[str, pd.DataFrame]]:
        """By submodel and group: each level's predicted effect, with its conditional standard deviation."""
        return effect_tables(self.schema, require_effects(self.random).predicted)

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

    def distribution(self, new: Any, needed: int, offsets: Offsets, seed: int = 0) -> tuple[Distribution, np.ndarray]:
        if new is None:
            dataset, point, _ = required(self.training, "Predicting without new rows")
            return self.given(dataset.predictors(point)[:needed], dataset.codes), dataset.used
        rows = self.schema.read(new, needed, offsets)
        return self.given(linear_predictors(rows, split(self.params, self.schema.sizes)), rows.codes), rows.complete

    def predict_interval(
        self,
        new: Any = None,
        level: float = 0.95,
        *,
        of: str = "response",
        asymptotic: bool = False,
        offsets: Offsets = None,
    ) -> pd.DataFrame:
        """A prediction interval for a new response; or with `of`, a confidence interval for the mean, or for any
        other quantity of `predict` but a quantile. `asymptotic` drops the allowance for a small sample.
        """
        from betajax.inference import intervals

        needed = self._needed_for_interval(of, level)
        rows = (
            self._dataset("Predicting without new rows").as_new_rows()
            if new is None
            else self.schema.read(new, needed, offsets)
        )
        rows = rows._replace(matrices=rows.matrices[:needed])
        with np.errstate(all="ignore"):
            if of == "response":
                ends = intervals.prediction_interval(self, rows, level, asymptotic)
            else:
                ends = intervals.confidence_interval(self, rows, of, level, asymptotic)
        return pd.DataFrame(checked_in_place(self.schema, ends, rows.complete, "interval"), columns=["lower", "upper"])

    def given(self, fixed: Sequence[np.ndarray], codes: Sequence[np.ndarray]) -> Distribution:
        """The distribution at the fixed parts of the predictors, and the rows' levels."""
        predictors, unknown = list(fixed), []
        for index, (effect, own) in enumerate(zip(self.schema.effects, codes, strict=True)):
            random = require_effects(self.random)
            sd, predicted, k = random.sd[index], random.predicted[index], effect.predictor
            if k < len(predictors) and effect.columns and predicted is not None:
                predictors[k] = predictors[k] + np.where(own < 0, 0.0, predicted[0, np.maximum(own, 0)])
            if k < len(predictors) and sd > 0 and (own < 0).any():
                unknown.append((k, sd, own))
        family = self.schema.family
        return WithNoise(family, predictors, unknown) if unknown else Distribution(family, predictors)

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
        sections += [self.random.section(level)] if self.random else []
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
            "random": as_records(self.random.table(level)) if self.random else [],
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
            "random": self.random and self.random.to_stored(),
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
            covariance=covariance,
            loglik=float(content["loglik"]),
            optima=optima,
            cov=str(content["cov"]),
            method=str(content["method"]),
            notes=tuple(map(str, content["notes"])),
            small_sample=correction,
            random=RandomEffects.from_stored(schema, content["random"]) if schema.effects else None,
            free_parameters=None if free is None else int(free),
            active_constraints=tuple(map(str, content["active_constraints"])),
        )
