"""`Batch`: the front for fitting many models at once."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import ArrayLike

from betajax.batch import building
from betajax.batch.answers import Job, unflatten
from betajax.batch.checkpoint import open_checkpoint
from betajax.batch.executors import DaskExecutor, Executor, LocalExecutor
from betajax.batch.result import BatchResult
from betajax.batch.running import run_tasks
from betajax.batch.samples import Aligned, Orientation
from betajax.batch.sources import ModelSource, SharedRows
from betajax.batch.tasks import Planner
from betajax.data.names import find_terms, name_terms
from betajax.data.options import (
    Approximation,
    Device,
    FamilyName,
    Information,
    LinkName,
    Optimizer,
    PrecisionLinkName,
    Ranking,
    Specification,
)
from betajax.data.sources import TableLike
from betajax.errors import DataError
from betajax.fitting.options import count_starts, require_fit_options
from betajax.fitting.search import choose_method
from betajax.io.files import PathLike
from betajax.io.options import DecimalMark
from betajax.messages.wording import counted
from betajax.runtime.version import VERSION

if TYPE_CHECKING:
    from distributed import Client


class Batch:
    """Many models of one family. Each gets the answer of a single fit, or a status that says why it has none.

    responses: a matrix with one response per column or row: a table, an array, or a CSV, Excel, Parquet or .npy file.
        Or columns of `table`, as a list or a pattern such as "cg*".
    formula: "~ mean terms | precision terms".
    table: the design, with a row per sample: a pandas, polars or Arrow table, a dict of columns, or a file's path.
    samples: whether the matrix has its samples in "rows" or "columns". With "auto", its labels and shape tell.
    id_column: the table's sample identifiers. The default is any column or index that matches the matrix's labels.
    by_position: pair samples by their order, whatever their identifiers.
    family: "beta" unless it is named, even if a response touches a bound.
    link, precision_link, bounds, weights, approximation, nodes, submodels: as for `Model`.
    squeeze, row_effects: `Model`'s options that a batch refuses.
    encoding, decimal: as for `read_table`, for both files.
    sheet, header_row, skip_rows: as for `read_table`, for the matrix if that is a file and otherwise for the table.

    Example:
        result = bj.Batch("matrix.csv", "~ case + age", "samples.csv").fit(test="case")
    """

    def __init__(
        self,
        responses: TableLike | ArrayLike,
        formula: str,
        table: TableLike,
        *,
        samples: Orientation = "auto",
        id_column: str | None = None,
        by_position: bool = False,
        family: FamilyName | None = None,
        link: LinkName | None = None,
        precision_link: PrecisionLinkName = "log",
        bounds: tuple[float, float] | None = None,
        approximation: Approximation | None = None,
        nodes: int | None = None,
        submodels: Mapping[str, Any] | None = None,
        squeeze: bool = False,
        row_effects: str | Sequence[str] = (),
        weights: str | ArrayLike | None = None,
        encoding: str | None = None,
        decimal: DecimalMark | None = None,
        sheet: str | None = None,
        header_row: int | None = None,
        skip_rows: int | Sequence[int] = (),
    ) -> None:
        matching = building.Matching(samples, id_column, by_position)
        self._source: ModelSource = building.many_responses(
            responses, formula, table, Specification.among(locals()), matching
        )

    @classmethod
    def _of(cls, source: ModelSource) -> "Batch":
        batch = cls.__new__(cls)
        batch._source = source
        return batch

    @classmethod
    def from_arrays(
        cls,
        Y: ArrayLike,
        X: ArrayLike,
        Z: ArrayLike | None = None,
        *,
        offsets: Mapping[str, ArrayLike] | None = None,
        family: FamilyName | None = None,
        link: LinkName | None = None,
        precision_link: PrecisionLinkName = "log",
        bounds: tuple[float, float] | None = None,
        approximation: Approximation | None = None,
        nodes: int | None = None,
        submodels: Mapping[str, Any] | None = None,
        squeeze: bool = False,
        row_effects: str | Sequence[str] = (),
        weights: ArrayLike | None = None,
    ) -> "Batch":
        """Many responses on designs that are used as given, with no intercept added.

        Y: the responses, as (rows, responses). The rows of pandas inputs are paired by their index.
        X: the mean's design.
        Z: the precision's design. With None, the precision is constant.
        offsets: one value per row, by submodel.
        weights: one per row, or (rows, models). Then Y may be a single response.

        The other options are as for `Batch`, and `submodels` holds designs.

        Example:
            result = bj.Batch.from_arrays(Y, np.column_stack([np.ones(len(case)), case])).fit()
        """
        given = Specification.among(locals())
        return cls._of(building.from_arrays(Y, (X, Z), {} if offsets is None else offsets, given))

    @classmethod
    def by_group(
        cls,
        formula: str,
        table: TableLike,
        by: str | Sequence[str],
        *,
        family: FamilyName | None = None,
        link: LinkName | None = None,
        precision_link: PrecisionLinkName = "log",
        bounds: tuple[float, float] | None = None,
        approximation: Approximation | None = None,
        nodes: int | None = None,
        submodels: Mapping[str, Any] | None = None,
        squeeze: bool = False,
        row_effects: str | Sequence[str] = (),
        weights: str | ArrayLike | None = None,
        encoding: str | None = None,
        decimal: DecimalMark | None = None,
        sheet: str | None = None,
        header_row: int | None = None,
        skip_rows: int | Sequence[int] = (),
    ) -> "Batch":
        """One model for each group of rows.

        formula: "y ~ mean terms | precision terms".
        table: the rows of every group.
        by: the column that holds the groups, or several columns whose combinations do.

        The other options are as for `Batch`.

        Example:
            result = bj.Batch.by_group("mos ~ snr", "ratings.csv", "listener", bounds=(1, 5)).fit()
        """
        return cls._of(building.by_group(formula, table, by, Specification.among(locals())))

    @classmethod
    def by_weights(
        cls,
        formula: str,
        table: TableLike,
        weights: TableLike | ArrayLike,
        *,
        family: FamilyName | None = None,
        link: LinkName | None = None,
        precision_link: PrecisionLinkName = "log",
        bounds: tuple[float, float] | None = None,
        approximation: Approximation | None = None,
        nodes: int | None = None,
        submodels: Mapping[str, Any] | None = None,
        squeeze: bool = False,
        row_effects: str | Sequence[str] = (),
        encoding: str | None = None,
        decimal: DecimalMark | None = None,
        sheet: str | None = None,
        header_row: int | None = None,
        skip_rows: int | Sequence[int] = (),
    ) -> "Batch":
        """One model for each set of weights, such as bootstrap counts or the masks of folds.

        formula: "y ~ mean terms | precision terms".
        table: the rows that every model shares.
        weights: a matrix of (rows, models).

        The other options are as for `Batch`.

        Example:
            result = bj.Batch.by_weights("y ~ x", table, generator.poisson(size=(len(table), 500))).fit()
        """
        return cls._of(building.many_weights(formula, table, Specification.among(locals()), building.Matching("rows")))

    def __len__(self) -> int:
        return len(self._source.names)

    def fit(
        self,
        *,
        test: str | Sequence[str] = (),
        lr_test: bool = False,
        asymptotic: bool = False,
        starts: int | Literal["auto"] = "auto",
        optimizer: Optimizer = "auto",
        cov: Information = "observed",
        rank: Ranking = "mass",
        seed: int = 0,
        device: Device = "auto",
        client: "Client | None" = None,
        checkpoint: PathLike | None = None,
        progress: bool | None = None,
    ) -> BatchResult:
        """Fit every model.

        test: the terms whose p and q go in the table, as "case" or "precision.case".
        lr_test: also refit without each of those terms, for likelihood-ratio tests.
        asymptotic: use plain z and chi-squared tests, which are not corrected for the sample size.
        starts, optimizer, cov, rank, seed: as for `Model.fit`.
        device: "cpu", "gpu", or "auto", which takes the GPUs for a batch that is large enough to gain from them.
        client: a Dask `Client` to run the chunks on.
        checkpoint: a folder for finished chunks. The same call then resumes a run that was stopped.
        progress: whether to show a bar. By default, it appears in a terminal or a notebook.

        Example:
            batch.fit(test="case", lr_test=True).save("sites.csv")
        """
        source = self._source
        require_fit_options(source.family, optimizer, cov, rank, seed)
        columns = [(submodel, name) for submodel, names in source.columns.items() for name in names]
        count = count_starts(starts, len(columns))
        terms = source.family.terms_by_submodel(source.columns)
        tested = find_terms(test, name_terms(terms, [matrix.owners for matrix in source.designs.matrices]))
        if lr_test and not tested:
            raise DataError("A likelihood-ratio test needs the terms to test: pass test=[...] (--test).")
        variants = [set(), *({columns[column] for column in term.columns} for term in tested if lr_test)]
        job = Job(choose_method(source.family, optimizer), rank, cov == "observed")

        executor: Executor = LocalExecutor(device) if client is None else DaskExecutor(client, device)
        with contextlib.closing(executor), contextlib.ExitStack() as stack:
            planner = Planner(source, job, variants, count, seed, executor.choose_platform)
            options = {
                "betajax version": VERSION,
                "fitting options": repr((job, count, seed)),
                "likelihood-ratio tests": repr([sorted(variant) for variant in variants]),
                "kind of device": repr(planner.models_per_task),
            }
            store = None
            if checkpoint is not None:
                store = stack.enter_context(open_checkpoint(checkpoint, source.identity() | options))
            whole, resumed = run_tasks(planner, executor, store, progress)

        answers = unflatten(whole.answers)
        jacobian = answers.weight * math.log(source.bounds.width)
        answers.loglik[:] -= jacobian
        reduced = whole.reduced - jacobian[:, None]
        return BatchResult(source.names, terms, self._facts(resumed), answers, tested, reduced, whole.notes, asymptotic)

    def _facts(self, resumed: int) -> dict[str, str]:
        source = self._source
        rows = f"{len(source.designs.positions):,}"
        if source.dropped_rows:
            rows += f"; {counted(source.dropped_rows, 'row')} with missing values dropped"
        facts = {"Family": source.family.name, "Formula": source.formula, "Rows": rows}
        if isinstance(source, SharedRows):
            matrices = (source.responses, source.weights)
            facts["Samples"] = next(matrix.how for matrix in matrices if isinstance(matrix, Aligned))
        left_out = [name for matrix in source.designs.matrices for name in matrix.left_out]
        facts["Left out"] = f"{', '.join(left_out)}, which other columns span" if left_out else None
        facts["Resumed"] = f"{counted(resumed, 'model')} from the checkpoint" if resumed else None
        return {label: value for label, value in facts.items() if value}
