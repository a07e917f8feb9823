"""`betajax batch`."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import betajax as bj
from betajax.cli import options
from betajax.cli.config import configurable
from betajax.errors import DataError
from betajax.io.files import import_extra


def _connect(scheduler: str | None) -> Any:
    if scheduler is None:
        return contextlib.nullcontext()
    distributed = import_extra("distributed", "dask", "Running on a cluster")
    try:
        return distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error


@configurable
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
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write CSV, TSV or Parquet here. A stopped run then resumes.")
    ] = None,
) -> None:
    """Fit many models, and write one row for each. Give one of --responses, --design and --by."""
    from betajax.batch.checkpoint import remove_checkpoint
    from betajax.io.writing import table_format

    formula = options.required(formula, "formula")
    if sum(map(bool, (responses, design, by))) != 1:
        raise DataError("Give exactly one of --responses (columns of DATA), --design (DATA is a matrix) and --by.")
    options.require_safe_output(output, data, *[design] if design else [])
    if output is not None:
        table_format(output)
    table = bj.read_table(
        design or data, encoding=encoding, decimal=decimal, text_columns=[id_column or "", *(by or [])]
    )
    bj.enable_compilation_cache()

    if by:
        models = bj.Batch.by_group(formula, table, by, **model)
    else:
        model |= {"samples": samples, "id_column": id_column, "by_position": by_position}
        models = bj.Batch(responses or data, formula, table, encoding=encoding, decimal=decimal, **model)
    output = output and output.expanduser()
    checkpoint = None if output is None or (output.exists() and not output.is_file()) else Path(f"{output}.checkpoint")
    with _connect(scheduler) as client:
        result = models.fit(
            test=test or (),
            lr_test=lr_test,
            asymptotic=asymptotic,
            starts=options.number_or_word(starts),
            optimizer=optimizer,
            cov=cov,
            rank=rank,
            seed=seed,
            device=device,
            client=client,
            checkpoint=checkpoint,
        )
    result.save(output)
    if checkpoint is not None:
        remove_checkpoint(checkpoint)
    options.note(result.summary())
