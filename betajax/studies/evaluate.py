"""`evaluate`: fit any models with each fold held out in turn, and score them all on the same rows."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betajax.data.dataset import Dataset
from betajax.data.folds import assign_folds, label_groups
from betajax.data.inputs import read_weights
from betajax.data.options import Approximation, FamilyName, LinkName, PrecisionLinkName
from betajax.data.response import Bounds
from betajax.data.roles import names_in
from betajax.data.sources import TableLike
from betajax.data.tables import Selection, Table
from betajax.errors import DataError, FitError
from betajax.inference.pvalues import require_level
from betajax.io.options import DecimalMark, FileOptions
from betajax.messages.progress import progress_bar
from betajax.messages.wording import counted, listed, quoted
from betajax.studies.candidates import OWN_OPTIONS, Candidate, Trial
from betajax.studies.evaluation import Evaluation

Candidates = Mapping[str, list[Candidate]]


def evaluate(
    models: str | Mapping[str, Any],
    table: TableLike,
    *,
    folds: int | str | ArrayLike = 5,
    groups: str | ArrayLike | None = None,
    condition: str | ArrayLike | None = None,
    level: float = 0.9,
    score: str | None = None,
    score_bounds: tuple[float, float] | None = None,
    seed: int = 0,
    progress: bool | None = None,
    family: FamilyName | None = None,
    link: LinkName | None = None,
    precision_link: PrecisionLinkName = "log",
    bounds: tuple[float, float] | None = None,
    weights: str | ArrayLike | None = None,
    approximation: Approximation | None = None,
    nodes: int | None = None,
    squeeze: bool = False,
    submodels: Mapping[str, str] | None = None,
    row_effects: str | Sequence[str] = (),
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    sheet: str | None = None,
    header_row: int | None = None,
    skip_rows: int | Sequence[int] = (),
) -> Evaluation:
    """Cross-validate models, and report their error, correlation, log score, CRPS and coverage.

    models: a formula, or a dict by name. Each is a formula; or a dict with "formula", an "estimator" (ml, l1, mcmc,
        variational, mean-field, laplace or least-squares) and options for `Model` or that estimator; or a list of
        such, of which each fold takes the one with the least squared error in a cross-validation of its training rows.
    table: a pandas, polars or Arrow table, a dict of columns, or a file's path.
    folds: how many; or a column or labels, each of whose values is held out in turn, such as a database's name.
    groups: a column or labels whose rows stay in one fold.
    condition: a column or labels. Scores and predictions are also compared as means per condition.
    level: the coverage of the prediction intervals.
    score, score_bounds: the column to compare with and its scale, if that is not the models' response.
    seed: for the folds and for the estimators.
    progress: whether to show a bar. By default, it appears in a terminal or a notebook.
    family, link, precision_link, bounds, weights, approximation, nodes, squeeze, submodels, row_effects: as for
        `Model`, for every model.
    encoding, decimal, sheet, header_row, skip_rows: as for `read_table`.

    Example:
        bj.evaluate({"plain": "mos ~ snr", "codec": "mos ~ snr + codec"}, table, groups="listener", bounds=(1, 5))
    """
    arguments = dict(locals())
    require_level(level)
    choices = _choices_by_name(models)
    wanted = _wanted_names(choices, [folds, groups, condition, score, weights])
    data = Table(table, FileOptions.among(arguments), wanted)
    row_weights, _ = read_weights(weights, data)
    shared = {name: arguments[name] for name in OWN_OPTIONS if name in arguments} | {"weights": row_weights}
    candidates = {name: [Candidate.of(given, data, shared) for given in own] for name, own in choices.items()}
    everyone = [candidate for own in candidates.values() for candidate in own]

    first = everyone[0].whole
    observed = _observed(first, data, score)
    used = np.all([candidate.whole.used for candidate in everyone], axis=0)
    rows = np.flatnonzero(used & np.isfinite(observed))
    if not len(rows):
        raise DataError("No row is complete for every model.")
    common = replace(first, positions=rows)
    codes = np.full(data.rows, -1)
    labels, codes[rows] = assign_folds(common, folds, groups, seed)
    trial = Trial(
        table=data,
        observed=observed,
        weights=np.ones(data.rows) if row_weights is None else row_weights,
        folds=codes,
        score=score or first.schema.response.name,
        score_bounds=None if score_bounds is None else Bounds.parse(score_bounds),
        level=level,
        seed=seed,
    )
    for candidate in everyone:
        trial.scale(candidate)  # refuses a model on another scale before any is fitted
    conditions = None if condition is None else label_groups(condition, "conditions", common)

    predictions, notes = _run(trial, candidates, rows, labels, progress)
    if conditions is not None:
        condition_codes = conditions.codes[np.searchsorted(rows, predictions["row"])]
        predictions["condition"] = np.array(conditions.levels, object)[condition_codes]
    held_out = f"each value of '{folds}'" if isinstance(folds, str) else counted(len(labels), "fold")
    left_out = f"; {data.rows - len(rows):,} left out of every model" if len(rows) < data.rows else ""
    facts = {
        "Score": trial.score,
        "Rows": f"{len(rows):,}{left_out}",
        "Held out": held_out + (f", keeping each '{groups}' whole" if isinstance(groups, str) else ""),
        "Coverage": f"of {100 * level:g}% prediction intervals",
    }
    return Evaluation(predictions, facts, tuple(notes))


def _choices_by_name(models: Any) -> dict[str, Sequence[Any]]:
    named = {models: models} if isinstance(models, str) else models
    if not isinstance(named, Mapping) or not named or not all(named.values()):
        raise DataError("Give a formula, or a dict of models by name.")
    return {str(name): given if isinstance(given, list | tuple) else [given] for name, given in named.items()}


def _wanted_names(choices: Mapping[str, Sequence[Any]], columns: Sequence[Any]) -> set[str]:
    """The names that find the table in a file."""
    models = [given for own in choices.values() for given in own]
    formulas = [given.get("formula") if isinstance(given, Mapping) else given for given in models]
    named = {column for column in columns if isinstance(column, str)}
    return named.union(*(names_in(formula) for formula in formulas if isinstance(formula, str)))


def _observed(first: Dataset, table: Table, score: str | None) -> np.ndarray:
    """Each row's score. Unless that is named, it is the first model's response."""
    if score is not None or first.schema.response.name in table:
        return Selection.every_row(table).numbers(score or first.schema.response.name)
    if first.schema.response.is_squeezed:
        raise DataError("Name the `score` column, since the squeezed response is not what was observed.")
    observed = np.full(table.rows, np.nan)
    observed[first.positions] = first.schema.bounds.from_unit(first.response)
    return observed


def _with_log_scores(candidates: Candidates, score: str) -> set[str]:
    """The models whose likelihoods are of the score itself, and of one kind: with mass on the bounds, if any has it."""
    has_mass = {}
    for name, own in candidates.items():
        schemas = [candidate.whole.schema for candidate in own]
        if all(schema.response.name == score and not schema.response.is_squeezed for schema in schemas):
            has_mass[name] = {schema.rows_with_density < schema.counts.used for schema in schemas}
    any_has_mass = {True} in has_mass.values()
    return {name for name, kinds in has_mass.items() if kinds == {any_has_mass}}


def _run(
    trial: Trial, candidates: Candidates, rows: np.ndarray, labels: Sequence[Any], progress: bool | None
) -> tuple[pd.DataFrame, list[str]]:
    parts = []
    notes = []
    comparable = _with_log_scores(candidates, trial.score)
    with progress_bar("Evaluating", len(candidates) * len(labels), progress) as advance:
        for name, own in candidates.items():
            chosen = Counter[str]()
            doubtful = []
            for fold, label in enumerate(labels):
                kept = rows[trial.folds[rows] != fold]
                held = rows[trial.folds[rows] == fold]
                best = own[0] if len(own) == 1 else min(own, key=functools.partial(trial.inner_error, kept))
                try:
                    result = best.fitted(trial.table, kept, trial.folds[kept], trial.seed)
                    scores = trial.scored(best, result, held, name in comparable)
                except (DataError, FitError) as error:
                    raise type(error)(
                        f"In '{name}', with '{label}' held out (rows count within that part): {error}"
                    ) from error
                parts.append(pd.DataFrame({"model": name, "group": label} | scores))
                chosen[str(best)] += 1
                if not result.converged:
                    doubtful.append(label)
                advance(1)
            if len(own) > 1:
                choices = [f"{choice} in {counted(count, 'fold')}" for choice, count in chosen.most_common()]
                notes.append(f"'{name}' chose {listed(choices)}.")
            if doubtful:
                notes.append(
                    f"'{name}' did not converge, or is a poor approximation, with {quoted(doubtful)} held out."
                )
    if any(candidate.is_limited for own in candidates.values() for candidate in own):
        notes.append("Least-squares predictions are limited to the bounds, as is usual in the field.")
    if lacking := [name for name in candidates if name not in comparable]:
        notes.append(
            f"There is no log score for {quoted(lacking)}: a density cannot be compared with a probability on a bound, "
            "or with a density of other data. CRPS compares them all."
        )
    return pd.concat(parts, ignore_index=True), notes
