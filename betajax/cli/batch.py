"""`betajax batch`."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import betajax as bj
from betajax.cli import options
from betajax.cli.config import configurable
from betajax.errors import DataError
from betajax.io.files import import_extra, is_stream


def _connect(scheduler: str | None) -> Any:
    if scheduler is None:
        return contextlib.nullcontext()
    distributed = import_extra("distributed", "dask", "Running on a cluster")
    try:
        return distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error


@configurable
@options.with_file_options
@options.with_model_options
def batch(
    data: options.DataOrConfig,
    formula: options.Formula = None,
    responses: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="DATA's response columns, such as 'cg*'. May be repeated.")
    ] = None,
    design: Annotated[
        Path | None, Option(help="A table with a row per sample. DATA is then a matrix of responses.")
    ] = None,
    by: Annotated[list[str] | None, Option(metavar="COLUMN", help="Fit one model per group. May be repeated.")] = None,
    samples: Annotated[str, Option(help="Whether the matrix has its samples in rows or columns, or auto.")] = "auto",
    id_column: Annotated[str | None, Option(metavar="COLUMN", help="The design's sample identifiers.")] = None,
    by_position: Annotated[bool, Option("--by-position", help="Pair samples by order, not by identifier.")] = False,
    model: Any = None,
    test: Annotated[
        list[str] | None, Option(metavar="TERM", help="A term to test, as case or precision.case. May be repeated.")
    ] = None,
    lr_test: Annotated[bool, Option("--lr-test", help="Add a likelihood-ratio test of each such term.")] = False,
    asymptotic: options.Asymptotic = False,
    starts: options.Starts = "auto",
    optimizer: options.Optimizer = "auto",
    cov: options.Cov = "observed",
    rank: options.Rank = "mass",
    seed: options.Seed = 0,
    device: options.Device = "auto",
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's cluster.")] = None,
    file: Any = None,
    design_sheet: Annotated[str | None, Option(metavar="NAME", help="As --sheet, for the design.")] = None,
    design_header_row: Annotated[int | None, Option(help="As --header-row, for the design.")] = None,
    design_skip_rows: Annotated[
        list[int] | None, Option("--design-skip-row", help="As --skip-row, for the design.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write CSV, TSV or Parquet here. A stopped run then resumes.")
    ] = None,
) -> None:
    """Fit many models, and write one row for each. Give one of --responses, --design and --by."""
    from betajax.batch.checkpoint import remove_checkpoint
    from betajax.data.roles import names_in
    from betajax.data.tables import Table
    from betajax.io.options import FileOptions
    from betajax.io.writing import table_format

    formula = options.required(formula, "formula")
    if sum(map(bool, (responses, design, by))) != 1:
        raise DataError("Give exactly one of --responses (columns of DATA), --design (DATA is a matrix) and --by.")
    design_options = FileOptions.of(
        file["encoding"], file["decimal"], design_sheet, design_header_row, design_skip_rows
    )
    if design is None and design_options != design_options.for_another_file():
        raise DataError("--design-sheet, --design-header-row and --design-skip-row need --design.")
    options.require_safe_output(output, *filter(None, (data, design)))
    checkpoint = None
    if output is not None:
        table_format(output)
        checkpoint = None if is_stream(output.expanduser()) else Path(f"{output.expanduser()}.checkpoint")
    bj.enable_compilation_cache()

    matching: Any = {"samples": samples, "id_column": id_column, "by_position": by_position}
    if by:
        models = bj.Batch.by_group(formula, data, by, **model, **file)
    elif design:
        table: Any = Table(design, design_options, names_in(formula).union(filter(None, [id_column])))
        models = bj.Batch(data, formula, table, **matching, **model, **file)
    else:
        models = bj.Batch(responses or [], formula, data, **matching, **model, **file)
    fitting: Any = {"starts": options.number_or_word(starts), "optimizer": optimizer, "cov": cov, "rank": rank}
    fitting["device"] = device
    with _connect(scheduler) as client:
        result = models.fit(
            test=test or (),
            lr_test=lr_test,
            asymptotic=asymptotic,
            seed=seed,
            client=client,
            checkpoint=checkpoint,
            **fitting,
        )
    result.save(output)
    if checkpoint is not None:
        remove_checkpoint(checkpoint)
    options.note(result.summary())
