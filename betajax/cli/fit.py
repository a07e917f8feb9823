"""`betajax fit`."""

import json as json_format
from pathlib import Path
from typing import Annotated

from typer import Option

import betajax as bj
from betajax.cli import options
from betajax.cli.config import configurable


@configurable
def fit(
    data: options.DataOrConfig,
    formula: options.Formula = None,
    family: options.Family = "beta",
    link: options.Link = None,
    precision_link: options.PrecisionLink = "log",
    bounds: options.Bounds = None,
    weights: options.Weights = None,
    approximation: Annotated[str | None, Option(help="'stirling' for the plain Stirling approximation.")] = None,
    starts: options.Starts = "auto",
    optimizer: options.Optimizer = "auto",
    cov: options.Cov = "observed",
    rank: options.Rank = "mass",
    seed: options.Seed = 0,
    device: options.Device = "auto",
    level: options.Level = 0.95,
    asymptotic: options.Asymptotic = False,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    json: options.Json = False,
    output: Annotated[Path | None, Option("--output", "-o", help="Save the model here, as JSON.")] = None,
) -> None:
    """Fit a model by maximum likelihood, and print its summary."""
    formula = options.required(formula, "formula")
    options.require_safe_output(output, data)
    table = bj.read_table(data, encoding=encoding, decimal=decimal)
    bj.enable_compilation_cache()
    model = bj.Model(
        formula,
        table,
        family=family,
        link=link,
        precision_link=precision_link,
        bounds=bounds,
        weights=weights,
        approximation=approximation,
    )
    result = model.fit(
        starts=options.parse_starts(starts), optimizer=optimizer, cov=cov, rank=rank, seed=seed, device=device
    )
    if json:
        report = json_format.dumps(result.to_dict(level, asymptotic=asymptotic), indent=2, allow_nan=False)
    else:
        report = result.summary(level, asymptotic=asymptotic)
    if output is not None:
        result.save(output)
        options.note(f"Saved the model to {output}")
    print(report)
