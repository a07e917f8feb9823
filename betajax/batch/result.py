"""The results of a batch: one row per model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from betajax.batch.answers import Answers
from betajax.batch.status import Verdict
from betajax.core.likelihood import split
from betajax.core.small_sample import Correction
from betajax.data.names import Term
from betajax.fitting.correction import no_correction
from betajax.inference import pvalues
from betajax.io.files import PathLike
from betajax.io.writing import ROWS_AT_ONCE, write_parts
from betajax.messages.wording import counted
from betajax.results.summary import Section, Summary

STATUS_WORDS = {
    Verdict.OK: "ok",
    Verdict.EMPTY: "empty: every value is missing; leave this response out",
    Verdict.OUT_OF_RANGE: "out of range: values lie outside the bounds; correct them or give the scale's bounds",
    Verdict.CONSTANT: "constant: the response does not vary; leave it out",
    Verdict.ON_BOUND: "on a bound: values equal a bound; use the extended-, ordered- or inflated-beta family",
    Verdict.TOO_FEW_ROWS: "too few rows: fewer rows than parameters; use fewer terms",
    Verdict.COLLINEAR: "collinear: its rows cannot tell the terms apart; remove the term that the note names",
    Verdict.BAD_DESIGN: "bad design: its terms cannot be built; see the note",
    Verdict.NO_MAXIMUM: "no maximum: the likelihood is unbounded or flat; use fewer terms, or fit it alone to see why",
    Verdict.ONLY_BOUNDS: "only bounds: no value lies between the bounds; use logistic regression",
}


@dataclass(frozen=True, eq=False, repr=False)
class BatchResult:
    """The results of `Batch.fit`, with a row per model.

    A model without an estimate has NaN, and so has a term that a model's rows lack.
    """

    names: pd.Index
    terms: Mapping[str, tuple[str, ...]]
    _facts: Mapping[str, str]
    _answers: Answers  # with log-likelihoods in the user's units
    _tested: Sequence[Term]
    _reduced: np.ndarray  # the log-likelihood without each tested term, if asked for
    _notes: np.ndarray
    asymptotic: bool

    def _by_submodel(self, values: np.ndarray) -> dict[str, pd.DataFrame]:
        parts = split(values, [len(names) for names in self.terms.values()])
        return {
            key: pd.DataFrame(part, self.names, list(names))
            for (key, names), part in zip(self.terms.items(), parts, strict=True)
        }

    @cached_property
    def coef(self) -> dict[str, pd.DataFrame]:
        """The estimates by submodel, with a column per coefficient."""
        return self._by_submodel(self._answers.params)

    @cached_property
    def stderr(self) -> dict[str, pd.DataFrame]:
        """The standard errors, shaped like `coef`."""
        return self._by_submodel(self._answers.stderr)

    @cached_property
    def loglik(self) -> pd.Series:
        """Each model's log-likelihood, in the response's own units."""
        return pd.Series(self._answers.loglik, self.names, name="loglik")

    @cached_property
    def converged(self) -> pd.Series:
        """Whether each model has an estimate."""
        return pd.Series(self._answers.verdict == Verdict.OK, self.names, name="converged")

    @cached_property
    def status(self) -> pd.Series:
        """'ok', or in words why there is no estimate and what to do."""
        words = np.array([STATUS_WORDS[verdict] for verdict in Verdict], object)
        return pd.Series(words[self._answers.verdict.astype(int)], self.names, object, name="status")

    def counts(self) -> dict[str, int]:
        """How many models have each status."""
        totals = np.bincount(self._answers.verdict.astype(int), minlength=len(Verdict))
        return {STATUS_WORDS[verdict]: int(totals[verdict]) for verdict in Verdict if totals[verdict]}

    def _correction(self, columns: Sequence[int]) -> Correction:
        if self.asymptotic:
            return no_correction(len(columns))
        return Correction(
            *(field[:, columns] for field in (self._answers.bias, self._answers.inflation, self._answers.df))
        )

    def _p_values(self, columns: Sequence[int]) -> np.ndarray:
        params = self._answers.params[:, columns]
        stderr = self._answers.stderr[:, columns]
        return pvalues.wald_test(params, stderr, self._correction(columns))[1]

    @cached_property
    def pvalues(self) -> dict[str, pd.DataFrame]:
        """The Wald tests' p-values, shaped like `coef`."""
        return self._by_submodel(self._p_values(range(self._answers.params.shape[1])))

    @cached_property
    def qvalues(self) -> dict[str, pd.DataFrame]:
        """Benjamini–Hochberg, for each term over the models that have it."""
        return {submodel: frame.apply(pvalues.q_values, raw=True) for submodel, frame in self.pvalues.items()}

    def _likelihood_ratios(self) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
        for tested, reduced in zip(self._tested, self._reduced.T, strict=False):
            present = ~np.isnan(self._answers.params[:, tested.columns])
            correction = None if self.asymptotic else self._correction(tested.columns)
            test = pvalues.likelihood_ratio_test(self._answers.loglik, reduced, present.sum(axis=1), correction)
            yield f"{tested.submodel}.{tested.name}", test | {"q": pvalues.q_values(test["p"])}

    @cached_property
    def lr_tests(self) -> dict[str, pd.DataFrame]:
        """For each tested term, as 'submodel.term': the statistic, its degrees of freedom, p and q."""
        return {name: pd.DataFrame(test, self.names) for name, test in self._likelihood_ratios()}

    def _columns(self) -> dict[str, np.ndarray]:
        answers = self._answers
        columns = {
            "status": self.status.to_numpy(),
            "rows": answers.rows.astype(int),
            "loglik": answers.loglik,
            "maxima": np.nan_to_num(answers.maxima).astype(int),
        }
        every = [(submodel, name) for submodel, names in self.terms.items() for name in names]
        chosen = {column for tested in self._tested for column in tested.columns}
        for column, (submodel, name) in enumerate(every):
            label = f"{submodel}.{name}"
            columns |= {label: answers.params[:, column], f"{label}.stderr": answers.stderr[:, column]}
            if column in chosen or (not chosen and name != "Intercept"):
                p_values = self._p_values([column])[:, 0]
                columns |= {f"{label}.p": p_values, f"{label}.q": pvalues.q_values(p_values)}
        for label, test in self._likelihood_ratios():
            columns |= {f"{label}.lr_{key}": values for key, values in test.items()}
        return columns | {"note": self._notes}

    def table(self) -> pd.DataFrame:
        """Everything, with one row per model. The tested terms, or else all but the intercepts, have p and q."""
        return pd.DataFrame(self._columns(), self.names)

    def save(self, path: PathLike | None) -> None:
        """Write `table()` atomically as CSV, TSV or Parquet, or as CSV to stdout."""
        labels = self.names.to_frame(index=False)
        labels.columns = pd.Index([name or "model" for name in self.names.names])
        columns = self._columns()

        def part(start: int) -> pd.DataFrame:
            rows = slice(start, start + ROWS_AT_ONCE)
            values = pd.DataFrame({key: column[rows] for key, column in columns.items()})
            return pd.concat([labels[rows].reset_index(drop=True), values], axis=1)

        write_parts(map(part, range(0, len(labels), ROWS_AT_ONCE)), path)

    def summary(self) -> Summary:
        """How the samples were matched, and how many models have each status."""
        rows = [[status, f"{count:,}"] for status, count in self.counts().items()]
        notes = []
        if several := int(np.sum(self._answers.maxima > 1)):
            notes.append(f"{counted(several, 'model')} with several local maxima: see the column 'maxima'.")
        if noted := int(np.sum(self._notes != "")):
            notes.append(f"{counted(noted, 'model')} with a remark in the column 'note'.")
        return Summary.of(
            f"Batch of {counted(len(self.names), 'model')}",
            self._facts,
            [Section("Status", ["", "models"], rows)],
            notes,
        )

    def __repr__(self) -> str:
        return f"<betajax.BatchResult: {int(self.converged.sum()):,} of {counted(len(self.names), 'model')} ok>"
