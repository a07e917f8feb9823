"""The commands, gathered."""

from typing import Annotated

import typer

import betajax as bj
from betajax.cli import batch, bench, evaluate, fit, predict, sample, select

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (fit.fit, predict.predict, batch.batch, sample.sample, select.select, evaluate.evaluate, bench.bench):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"betajax {bj.__version__}")
        raise typer.Exit


@app.callback()
def _betajax(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Regression on bounded responses: scores, proportions and rates."""
