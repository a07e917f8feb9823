"""`betajax predict`."""

import json as json_format
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import betajax as bj
from betajax.cli import options
from betajax.errors import DataError
from betajax.messages.wording import counted


@options.with_file_options
def predict(
    model: Annotated[Path, Argument(help="A model saved by `betajax fit --output`.")],
    data: Annotated[Path, Argument(help="A table of new rows.")],
    what: Annotated[
        list[str] | None,
        Option(
            help="mean (the default), median, precision, scale, variance, link, p_lower or p_upper. May be repeated."
        ),
    ] = None,
    quantile: Annotated[
        list[float] | None, Option("--quantile", "-q", help="A quantile's probability. May be repeated.")
    ] = None,
    interval: Annotated[
        list[str] | None,
        Option(metavar="OF", help="response, or such as mean for a confidence interval. May be repeated."),
    ] = None,
    level: options.Level = 0.95,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy a column to the output. May be repeated.")
    ] = None,
    file: Any = None,
    json: options.Json = False,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write CSV, TSV or Parquet here, not to stdout.")
    ] = None,
) -> None:
    """Predict each row of a table, in the response's own units. A row with a missing predictor is left empty."""
    import pandas as pd

    from betajax.data.tables import Table
    from betajax.io.options import FileOptions

    options.require_safe_output(output, model, data)
    fitted: Any = bj.load(model)
    kept = keep or []
    table = Table(data, FileOptions.of(**file), {*fitted.schema.wanted_names, *kept}, every_row=True)
    default = [] if quantile else ["mean"]
    kinds = [kind for kind in what or default if kind != "quantile" or not quantile]
    predictions = {kind: fitted.predict(table, kind) for kind in kinds}
    if quantile:
        names = [f"q{probability:g}" for probability in quantile]
        predictions |= zip(names, fitted.predict(table, "quantile", q=quantile).T, strict=True)
    for kind in interval or ():
        predictions |= {
            f"{kind}_{end}": values for end, values in fitted.predict_interval(table, level, of=kind).items()
        }
    result = pd.DataFrame(predictions)
    if missing := int(result.isna().any(axis=1).sum()):
        options.note(f"No prediction for {counted(missing, 'row')} with a missing predictor.")

    for name in kept:
        if name in result:
            raise DataError(f"The column '{name}' has the same name as a prediction. Rename it.")
    if kept:
        result = pd.concat([pd.DataFrame({name: table.written(name) for name in kept}), result], axis=1)
    if json:
        print(json_format.dumps(result.astype(object).where(result.notna(), None).to_dict("list"), default=str))
    if output is not None or not json:
        bj.write_table(result, output)
