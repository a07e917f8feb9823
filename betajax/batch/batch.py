"""`Batch`: the front for fitting many models at once."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, Unpack, cast

from betajax import __version__
from betajax.batch import building
from betajax.batch.checkpoint import Checkpoint
from betajax.batch.executors import DaskExecutor, Executor, LocalExecutor
from betajax.batch.kernel import Job, unflatten
from betajax.batch.problems import Problems
from betajax.batch.result import BatchResult
from betajax.batch.running import run_tasks
from betajax.batch.tasks import Planner
from betajax.data.names import find_terms, name_terms
from betajax.data.options import ModelOptions, Specification
from betajax.errors import DataError
from betajax.fitting.search import choose_method
from betajax.io.files import PathLike
from betajax.messages.wording import counted
from betajax.model import count_starts, require_fit_options


class Batch:
    """Many models of one family. Each gets the answer of a single fit, or a status that says why it has none.

    responses: a matrix with one response per column or row (a table, an array, or a CSV, Parquet or .npy file), or
        columns of `table`, as a list or a pattern such as "cg*".
    formula: "~ mean terms | precision terms".
    samples: whether the matrix has its samples in "rows" or "columns"; "auto" tells from labels and shape.
    id_column: the table's sample identifiers. By default, any column or index that matches the matrix's labels.
    by_position: pair samples by their order, whatever their identifiers.

    The other options are `Model`'s and `read_table`'s. The family is "beta" unless it is named.
    """

    problems: Problems

    def __init__(
        self,
        responses: Any,
        formula: str,
        table: Any,
        *,
        samples: str = "auto",
        id_column: str | None = None,
        by_position: bool = False,
        encoding: str | None = None,
        decimal: str | None = None,
        **options: Unpack[ModelOptions],
    ) -> None:
        matching = building.Matching(samples, id_column, by_position, encoding, decimal)
        self.problems = building.many_responses(responses, formula, table, Specification.of(options), matching)

    @classmethod
    def _of(cls, problems: Problems) -> "Batch":
        batch = cls.__new__(cls)
        batch.problems = problems
        return batch

    @classmethod
    def from_arrays(
        cls, Y: Any, X: Any, Z: Any = None, *, offsets: Mapping[str, Any] | None = None, **options: Unpack[ModelOptions]
    ) -> "Batch":
        """Y is (rows, responses). `weights` is one vector, or (rows, models); then Y may be a single response."""
        return cls._of(building.from_arrays(Y, (X, Z), {} if offsets is None else offsets, Specification.of(options)))

    @classmethod
    def by_group(cls, formula: str, table: Any, by: str | Sequence[str], **options: Unpack[ModelOptions]) -> "Batch":
        """One model for each level of a column, or each combination of several columns' levels."""
        return cls._of(building.by_group(formula, table, by, Specification.of(options)))

    @classmethod
    def by_weights(cls, formula: str, table: Any, weights: Any, **options: Any) -> "Batch":
        """One model per column of `weights`, which is (rows, models): bootstrap counts, or masks of folds."""
        given = Specification.of(cast(ModelOptions, options))._replace(weights=weights)
        return cls._of(building.many_weights(formula, table, given, building.Matching("rows")))

    def __len__(self) -> int:
        return len(self.problems.names)

    def fit(
        self,
        *,
        test: str | Sequence[str] = (),
        lr_test: bool = False,
        asymptotic: bool = False,
        starts: int | str = "auto",
        optimizer: str = "auto",
        cov: str = "observed",
        rank: str = "mass",
        seed: int = 0,
        device: str = "auto",
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool | None = None,
    ) -> BatchResult:
        """Fit every model. The options that `Model.fit` also has mean the same.

        test: the terms whose p and q go in the table, as "case" or "precision.case".
        lr_test: also refit without each of those terms, for likelihood-ratio tests.
        asymptotic: plain z and chi-squared tests, not corrected for the sample size.
        client: a Dask `Client` to run the chunks on.
        checkpoint: a folder for finished chunks. The same call then resumes a run that was stopped.
        """
        problems = self.problems
        require_fit_options(problems.family, optimizer, cov, rank, seed)
        columns = [(submodel, name) for submodel, names in problems.columns.items() for name in names]
        count, terms = count_starts(starts, len(columns)), problems.family.shown(problems.columns)
        tested = find_terms(test, name_terms(terms, [matrix.owners for matrix in problems.designs.matrices]))
        if lr_test and not tested:
            raise DataError("A likelihood-ratio test needs the terms to test: pass test=[...] (--test).")
        variants = [set(), *({columns[column] for column in one.columns} for one in tested if lr_test)]
        job = Job(choose_method(problems.family, optimizer), rank, cov == "observed")

        executor: Executor = LocalExecutor(device) if client is None else DaskExecutor(client, device)
        with contextlib.closing(executor):
            planner = Planner(problems, job, variants, count, seed, executor.platform)
            options = {
                "betajax version": __version__,
                "fitting options": repr((job, count, seed)),
                "likelihood-ratio tests": repr([sorted(variant) for variant in variants]),
                "kind of device": repr(planner.models_per_task),
            }
            store = None if checkpoint is None else Checkpoint(checkpoint, problems.identity() | options)
            whole, resumed = run_tasks(planner, executor, store, progress)

        estimates = unflatten(whole.estimates)
        jacobian = estimates.weight * math.log(problems.bounds.width)
        estimates.loglik[:] -= jacobian
        reduced = whole.reduced - jacobian[:, None]
        return BatchResult(
            problems.names, terms, self._facts(resumed), estimates, tested, reduced, whole.notes, asymptotic
        )

    def _facts(self, resumed: int) -> dict[str, str]:
        problems = self.problems
        rows = f"{len(problems.designs.positions):,}"
        if problems.dropped_rows:
            rows += f"; {counted(problems.dropped_rows, 'row')} with missing values dropped"
        facts = {"Family": problems.family.name, "Formula": problems.formula, "Rows": rows}
        facts["Resumed"] = f"{counted(resumed, 'model')} from the checkpoint" if resumed else None
        return {label: value for label, value in facts.items() if value}
