"""`betajax fit`."""

import json as json_format
from typing import Annotated, Any

from typer import Option

from betajax.cli import options
from betajax.cli.config import configurable
from betajax.errors import DataError


def _parse_budgets(texts: list[str]) -> dict[str, float]:
    try:
        return {text.rpartition("=")[0].strip() or "mean": float(text.rpartition("=")[2]) for text in texts}
    except ValueError as error:
        raise DataError(f"Write an L1 budget as 1.5 or precision=0.5, not {texts}.") from error


@configurable
@options.with_file_options
@options.with_model_options
def fit(
    data: options.DataOrConfig,
    formula: options.Formula = None,
    model: Any = None,
    constraint: Annotated[
        list[str] | None, Option(help="Such as 'a + b = 1' or 'precision.z >= 0'. May be repeated.")
    ] = None,
    l1_budget: Annotated[
        list[str] | None, Option(metavar="[SUBMODEL=]BUDGET", help="An L1 budget. May be repeated.")
    ] = None,
    exempt: options.Exempt = None,
    starts: options.Starts = "auto",
    optimizer: options.Optimizer = "auto",
    cov: Annotated[
        str | None, Option(help="Errors: observed (the default), expected, sandwich or sandwich-expected.")
    ] = None,
    cluster: Annotated[str | None, Option(metavar="COLUMN", help="Sandwich errors over these clusters.")] = None,
    bias: Annotated[str | None, Option(help="correct or reduce the small-sample bias.")] = None,
    rank: options.Rank = "mass",
    seed: options.Seed = 0,
    device: options.Device = "auto",
    level: options.Level = 0.95,
    asymptotic: options.Asymptotic = False,
    file: Any = None,
    json: options.Json = False,
    plots: options.Plots = None,
    output: options.ModelOutput = None,
) -> None:
    """Fit a model by maximum likelihood, and print its summary."""
    opened = options.open_model(data, formula, output, plots, model | file)
    result = opened.fit(
        starts=options.number_or_word(starts),
        optimizer=optimizer,
        cov=cov,
        cluster=cluster,
        bias=bias,
        rank=rank,
        seed=seed,
        device=device,
        l1_budget=_parse_budgets(l1_budget) if l1_budget else None,
        exempt=exempt or (),
        constraints=constraint or (),
    )
    if json:
        print(json_format.dumps(result.to_dict(level, asymptotic=asymptotic), indent=2, allow_nan=False))
    else:
        print(result.summary(level, asymptotic=asymptotic))
    options.save_model(result, output)
    options.save_plots(result, ("residuals", "qq", "calibration", "effects"), plots)
