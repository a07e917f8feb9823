"""`betajax select`."""

import json as json_format
from typing import Annotated, Any

from typer import Option

from betajax.cli import options
from betajax.cli.config import configurable


@configurable
@options.with_file_options
@options.with_model_options
def select(
    data: options.DataOrConfig,
    formula: options.Formula = None,
    model: Any = None,
    folds: Annotated[str, Option(metavar="N|COLUMN", help="How many folds, or the column that holds them.")] = "5",
    groups: Annotated[str | None, Option(metavar="COLUMN", help="Keep rows with the same value in one fold.")] = None,
    budgets: Annotated[int, Option(help="How many budgets to try for the mean.")] = 30,
    rule: Annotated[str, Option(help="one-se or best.")] = "one-se",
    adaptive: Annotated[bool, Option(help="Weight each term by the reciprocal of a pilot estimate.")] = True,
    refit: Annotated[bool, Option(help="Refit the chosen terms without the budget.")] = True,
    exempt: options.Exempt = None,
    seed: options.Seed = 0,
    file: Any = None,
    json: options.Json = False,
    plots: options.Plots = None,
    output: options.ModelOutput = None,
) -> None:
    """Choose terms by cross-validated L1 budgets, and print the chosen model."""
    opened = options.open_model(data, formula, output, plots, model | file)
    chosen = opened.select(
        folds=options.number_or_word(folds),
        groups=groups,
        budgets=budgets,
        rule=rule,
        adaptive=adaptive,
        refit=refit,
        exempt=exempt or (),
        seed=seed,
    )
    print(json_format.dumps(chosen.to_dict(), indent=2, allow_nan=False) if json else chosen.summary())
    options.save_model(chosen.fit, output)
    options.save_plots(chosen, ("path", "cv"), plots)
