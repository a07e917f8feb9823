"""Options that several commands share."""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

import betajax as bj
from betajax.errors import DataError
from betajax.io.files import import_extra, replacing

Value = TypeVar("Value")
Command = Callable[..., None]

DataOrConfig = Annotated[Path, Argument(help="A CSV, TSV, Parquet or Excel table, or a TOML config.")]
Formula = Annotated[str | None, Option("--formula", "-f", help="'y ~ mean terms | precision terms'.")]
Starts = Annotated[str, Option(metavar="N|auto", help="How many starts to search from.")]
Optimizer = Annotated[str, Option(help="auto, newton or lbfgs; for a single fit also lbfgsb.")]
Cov = Annotated[str, Option(help="Standard errors from the observed or expected information.")]
Rank = Annotated[str, Option(help="Of several maxima, take the greatest mass or loglik.")]
Asymptotic = Annotated[bool, Option("--asymptotic", help="Plain tests, not corrected for the sample size.")]
Device = Annotated[str, Option(help="auto, cpu or gpu.")]
Seed = Annotated[int, Option(help="Seeds every random choice.")]
Level = Annotated[float, Option(help="The intervals' coverage.")]
Exempt = Annotated[list[str] | None, Option(metavar="TERM", help="A term outside the L1 budget. May be repeated.")]
Plots = Annotated[Path | None, Option(metavar="FOLDER", help="Write the plots here, as PNG.")]
ModelOutput = Annotated[Path | None, Option("--output", "-o", help="Save the model here, as JSON.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def _model_options(
    family: Annotated[
        str | None,
        Option(
            help="beta, extended-beta, ordered-beta, inflated-beta, logit-normal or gaussian. The default is beta, "
            "or outside a batch extended-beta if the response touches a bound."
        ),
    ] = None,
    link: Annotated[
        str | None, Option(help="The mean's: logit, probit, cloglog, loglog, cauchit, log or identity.")
    ] = None,
    precision_link: Annotated[str, Option(help="The precision's or scale's link: log, identity or sqrt.")] = "log",
    bounds: Annotated[tuple[float, float] | None, Option(metavar="LOW HIGH", help="The ends of the scale.")] = None,
    weights: Annotated[str | None, Option(metavar="COLUMN", help="These multiply the rows' log-likelihoods.")] = None,
    submodels: Annotated[
        list[str] | None, Option("--submodel", metavar="NAME=TERMS", help="Such as 'zero=x + z'. May be repeated.")
    ] = None,
    row_effects: Annotated[
        list[str] | None, Option(metavar="SUBMODEL", help="Noise in this predictor in every row. May be repeated.")
    ] = None,
    nodes: Annotated[int | None, Option(help="For extended-beta: Gauss-Laguerre nodes, as betareg's 20.")] = None,
    squeeze: Annotated[bool, Option("--squeeze", help="Replace y by (y (n - 1) + 1/2) / n.")] = False,
    approximation: Annotated[str | None, Option(help="'stirling' for the plain Stirling approximation.")] = None,
) -> None:
    """Only its signature is used."""


def _file_options(
    encoding: Annotated[
        str | None, Option(help="A text file's encoding, if not UTF-8, UTF-16 or Windows-1252.")
    ] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark, '.' or ',', if that is ambiguous.")] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet.")] = None,
    header_row: Annotated[int | None, Option(help="The file's row that names the columns, from 1. 0 for none.")] = None,
    skip_rows: Annotated[
        list[int] | None,
        Option("--skip-row", help="Leave out this row, from 1 below the header, or -1 for the last. May be repeated."),
    ] = None,
) -> None:
    """Only its signature is used."""


def _gathering(placeholder: str, template: Command) -> Callable[[Command], Command]:
    """A decorator that replaces a command's parameter by the template's options, which it then gets as a dict."""
    shared = inspect.signature(template).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**options: Any) -> None:
            gathered = {name: options.pop(name) for name in shared}
            if "submodels" in gathered:
                pairs = (text.partition("=") for text in gathered["submodels"] or ())
                gathered["submodels"] = {name.strip(): terms for name, _, terms in pairs}
            command(**options, **{placeholder: gathered})

        own = inspect.signature(command)
        parameters: list[inspect.Parameter] = []
        for name, parameter in own.parameters.items():
            parameters += shared.values() if name == placeholder else [parameter]
        run.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


with_model_options = _gathering("model", _model_options)
with_file_options = _gathering("file", _file_options)


def required(value: Value | None, name: str) -> Value:
    if value is None:
        raise DataError(f"Give --{name}, or `{name}` in a config.")
    return value


def number_or_word(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def require_safe_output(output: Path | None, *inputs: Path) -> None:
    """Fail before the work rather than after it, and never write over an input."""
    if output is None:
        return
    output = output.expanduser()
    if output.is_dir():
        raise DataError(f"Cannot write {output}: it is a folder.")
    if not output.parent.is_dir():
        raise DataError(f"Cannot write {output}: its folder does not exist.")
    if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
        raise DataError(f"The output {output} is also an input. Choose another name.")


def open_model(data: Path, formula: str | None, output: Path | None, plots: Path | None, options: Any) -> Any:
    """Check where results will go, then read the data."""
    formula = required(formula, "formula")
    require_safe_output(output, data)
    if plots is not None:
        import_extra("matplotlib", "plot", "Plotting")
        try:
            plots.expanduser().mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DataError(f"Cannot make the folder {plots}: {error.strerror}.") from error
    bj.enable_compilation_cache()
    return bj.Model(formula, data, **options)


def save_model(result: Any, output: Path | None) -> None:
    if output is not None:
        result.save(output)
        note(f"Saved the model to {output}")


def save_plots(result: Any, names: tuple[str, ...], folder: Path | None) -> None:
    if folder is not None:
        for name in names:
            with replacing(folder / f"{name}.png") as temporary:
                getattr(result, f"plot_{name}")().savefig(temporary, format="png", dpi=120)


def note(message: str) -> None:
    print(message, file=sys.stderr)
