"""`evaluate`: fit any models with each fold held out in turn, and score them all on the same rows."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from betajax.data.folds import assign_folds, label_groups
from betajax.data.formula import split_formula
from betajax.data.inputs import read_weights
from betajax.data.options import ModelOptions
from betajax.data.response import Bounds
from betajax.data.tables import Selection, Table
from betajax.errors import DataError, FitError
from betajax.inference.tests import require_level
from betajax.messages.progress import progress_bar
from betajax.messages.wording import counted, listed, quoted, require_choice
from betajax.model import Model
from betajax.studies.evaluation import Evaluation, crps

_INNER_FOLDS = 5
_DRAWS_FOR_CRPS = 100
_LEAST_SQUARES = "least-squares"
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
    whole: Model  # on every row, which settles the family before the folds are split

    @classmethod
    def of(cls, given: Any, table: Table, shared: Mapping[str, Any]) -> "Candidate":
        if (
            not isinstance(given := {"formula": given} if isinstance(given, str) else given, Mapping)
            or "formula" not in given
        ):
            raise DataError("A model is a formula, a dict with the key 'formula', or a list of those to choose from.")
        settings = dict(given)
        formula, estimator = settings.pop("formula"), settings.pop("estimator", "ml")
        require_choice("estimator", estimator, ESTIMATORS)
        known = set(inspect.signature(ESTIMATORS[estimator]).parameters) - {"self", "method"}
        for key in settings:
            require_choice(
                f"option for '{estimator}':", key, sorted({*known, *ModelOptions.__annotations__} - {"weights"})
            )
        options: Any = {**shared, **{key: settings.pop(key) for key in list(settings) if key not in known}}
        if estimator == _LEAST_SQUARES:
            response, parts = split_formula(formula)
            formula, options = f"{response} ~{parts[0]}", {key: options.get(key) for key in ("bounds", "weights")}
            options["family"] = "gaussian"
        whole = Model(formula, table, **options)
        return cls(formula, options | {"family": whole.family}, estimator, settings, whole)

    def __str__(self) -> str:
        return f"{self.whole.family} {self.formula}"

    def fitted(self, table: Table, rows: np.ndarray, folds: np.ndarray, seed: int) -> Any:
        """`folds` label the rows, for an estimator that cross-validates within them."""
        weights = self.options.get("weights")
        settings: Any = {"seed": seed} | self.settings
        model = Model(
            self.formula, table.take(rows), **self.options | {"weights": None if weights is None else weights[rows]}
        )
        if self.estimator == "l1":
            inner = {} if {"folds", "groups"} & set(settings) else {"folds": _inner_folds(folds, seed)}
            return model.select(**inner | settings).fit
        if self.estimator == "mcmc":
            return model.sample(**{"progress": False} | settings)
        return (
            model.fit(**settings)
            if ESTIMATORS[self.estimator] is Model.fit
            else model.approximate(self.estimator, **settings)
        )


def _inner_folds(outer: np.ndarray, seed: int) -> np.ndarray:
    """The remaining outer folds, so that groups stay whole; or random ones, if only one remains."""
    codes = np.unique(outer, return_inverse=True)[1]
    return (
        codes % (2 * _INNER_FOLDS)
        if codes.any()
        else np.random.default_rng(seed).permutation(len(outer)) % _INNER_FOLDS
    )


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
        schema = candidate.whole.dataset.schema
        if schema.response != self.score and self.score_bounds is None:
            raise DataError(
                f"The response '{schema.response}' is not the score '{self.score}'. Use one response, or give `score` "
                "and `score_bounds`, onto which each model's own bounds are mapped."
            )
        return schema.bounds if schema.response == self.score or self.score_bounds is None else self.score_bounds

    def means(self, candidate: Candidate, result: Any, rows: np.ndarray) -> np.ndarray:
        unit = result.schema.bounds.to_unit(result.predict(self.table.take(rows)))
        limited = candidate.estimator == _LEAST_SQUARES and candidate.options["bounds"] is not None
        return self.scale(candidate).from_unit(np.clip(unit, 0, 1) if limited else unit)

    def inner_error(self, rows: np.ndarray, candidate: Candidate) -> float:
        inner, total = _inner_folds(self.folds[rows], self.seed), 0.0
        for kept, held in ((rows[inner != fold], rows[inner == fold]) for fold in range(inner.max() + 1)):
            try:
                result = candidate.fitted(self.table, kept, self.folds[kept], self.seed)
                total += self.weights[held] @ (self.means(candidate, result, held) - self.observed[held]) ** 2
            except (DataError, FitError):
                return np.inf
        return total

    def scored(self, candidate: Candidate, result: Any, rows: np.ndarray, with_log_score: bool) -> dict[str, Any]:
        new, scale, own = self.table.take(rows), self.scale(candidate), result.schema.bounds
        ends = own.to_unit(result.predict_interval(new, self.level).to_numpy())
        few = {} if hasattr(result, "loglik") else {"most": _DRAWS_FOR_CRPS}
        distribution = result.distribution(new, len(result.schema.sizes), None, **few)[0]
        return {
            "row": rows,
            "weight": self.weights[rows],
            "observed": self.observed[rows],
            "predicted": self.means(candidate, result, rows),
            **dict(zip(("lower", "upper"), scale.from_unit(ends).T, strict=True)),
            "log_score": result.density(new, log=True) if with_log_score else np.nan,
            "crps": scale.width * crps(distribution, scale.to_unit(self.observed[rows])),
        }


def _with_log_scores(candidates: Mapping[str, list[Candidate]], score: str) -> set[str]:
    """The models whose likelihoods are of the score itself, and of one kind: with mass on the bounds, if any has it."""
    schemas = {name: [one.whole.dataset.schema for one in own] for name, own in candidates.items()}
    direct = {
        name: own for name, own in schemas.items() if all(one.response == score and not one.squeezed for one in own)
    }
    kinds = {name: {one.rows_with_density < one.counts.used for one in own} for name, own in direct.items()}
    return {name for name, own in kinds.items() if own == {{True} in kinds.values()}}


def evaluate(
    models: str | Mapping[str, Any],
    table: Any,
    *,
    folds: Any = 5,
    groups: Any = None,
    condition: Any = None,
    level: float = 0.9,
    score: str | None = None,
    score_bounds: tuple[float, float] | None = None,
    seed: int = 0,
    progress: bool | None = None,
    **options: Unpack[ModelOptions],
) -> Evaluation:
    """Cross-validate models, and report their error, correlation, log score, CRPS and coverage.

    models: a formula, or a dict by name. Each is a formula; or a dict with "formula", an "estimator" (ml, l1, mcmc,
        variational, mean-field, laplace or least-squares) and options for `Model` or that estimator; or a list of
        such, of which each fold takes the one with the least squared error in a cross-validation of its training rows.
    folds: how many; or a column or labels, each of whose values is held out in turn, such as a database's name.
    groups: a column or labels whose rows stay in one fold.
    condition: a column or labels. Scores and predictions are also compared as means per condition.
    level: of the prediction intervals.
    score, score_bounds: the column to compare with and its scale, if that is not the models' response.

    Any other options are `Model`'s, for every model.
    """
    require_level(level)
    data = Table(table)
    weights = read_weights(options.get("weights"), data, table)[0]
    shared = {**options, "weights": weights}
    named = {models: models} if isinstance(models, str) else models
    if not isinstance(named, Mapping) or not named or not all(named.values()):
        raise DataError("Give a formula, or a dict of models by name.")
    candidates = {
        str(name): [Candidate.of(one, data, shared) for one in (given if isinstance(given, list | tuple) else [given])]
        for name, given in named.items()
    }
    datasets = [one.whole.dataset for own in candidates.values() for one in own]
    first, used = datasets[0], np.all([one.used for one in datasets], axis=0)
    observed = np.full(data.rows, np.nan)
    observed[first.positions] = first.schema.bounds.from_unit(first.response)
    if score is not None or (first.schema.response in data and (score := first.schema.response)):
        observed = Selection(data, np.arange(data.rows)).numbers(score)
    elif first.schema.squeezed:
        raise DataError("Name the `score` column, since the squeezed response is not what was observed.")
    rows = np.flatnonzero(used & np.isfinite(observed))
    if not len(rows):
        raise DataError("No row is complete for every model.")
    common, codes = replace(first, positions=rows), np.full(data.rows, -1)
    labels, codes[rows] = assign_folds(common, folds, groups, seed)
    scale = None if score_bounds is None else Bounds.parse(score_bounds)
    trial = Trial(
        data,
        observed,
        np.ones(data.rows) if weights is None else weights,
        codes,
        score or first.schema.response,
        scale,
        level,
        seed,
    )
    for own in candidates.values():
        for one in own:
            trial.scale(one)
    conditions = None if condition is None else label_groups(condition, "conditions", common)

    predictions, notes = _run(trial, candidates, rows, labels, progress)
    if conditions is not None:
        predictions["condition"] = np.array(conditions.levels, object)[conditions.codes][
            np.searchsorted(rows, predictions["row"])
        ]
    held_out = f"each value of '{folds}'" if isinstance(folds, str) else counted(len(labels), "fold")
    facts = {
        "Score": trial.score,
        "Rows": f"{len(rows):,}"
        + (f"; {data.rows - len(rows):,} left out of every model" if len(rows) < data.rows else ""),
        "Held out": held_out + (f", keeping each '{groups}' whole" if isinstance(groups, str) else ""),
        "Coverage": f"of {100 * level:g}% prediction intervals",
    }
    return Evaluation(predictions, facts, tuple(notes))


def _run(
    trial: Trial,
    candidates: Mapping[str, list[Candidate]],
    rows: np.ndarray,
    labels: Sequence[Any],
    progress: bool | None,
) -> tuple[pd.DataFrame, list[str]]:
    parts, notes, comparable = [], [], _with_log_scores(candidates, trial.score)
    with progress_bar("Evaluating", len(candidates) * len(labels), progress) as advance:
        for name, own in candidates.items():
            chosen, doubtful = Counter[str](), []
            for fold, label in enumerate(labels):
                kept, held = rows[trial.folds[rows] != fold], rows[trial.folds[rows] == fold]
                best = own[0] if len(own) == 1 else min(own, key=functools.partial(trial.inner_error, kept))
                try:
                    result = best.fitted(trial.table, kept, trial.folds[kept], trial.seed)
                    parts.append(
                        pd.DataFrame(
                            {"model": name, "group": label} | trial.scored(best, result, held, name in comparable)
                        )
                    )
                except (DataError, FitError) as error:
                    raise type(error)(
                        f"In '{name}', with '{label}' held out (rows count within that part): {error}"
                    ) from error
                chosen[str(best)] += 1
                doubtful += [label] * (not result.converged)
                advance(1)
            if len(own) > 1:
                choices = [f"{one} in {counted(count, 'fold')}" for one, count in chosen.most_common()]
                notes.append(f"'{name}' chose {listed(choices)}.")
            if doubtful:
                notes.append(
                    f"'{name}' did not converge, or is a poor approximation, with {quoted(doubtful)} held out."
                )
    if any(one.estimator == _LEAST_SQUARES and one.options["bounds"] for own in candidates.values() for one in own):
        notes.append("Least-squares predictions are limited to the bounds, as is usual in the field.")
    if lacking := [name for name in candidates if name not in comparable]:
        notes.append(
            f"There is no log score for {quoted(lacking)}: a density cannot be compared with a probability on a bound, "
            "or with a density of other data. CRPS compares them all."
        )
    return pd.concat(parts, ignore_index=True), notes
