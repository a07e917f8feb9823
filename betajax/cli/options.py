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

DataOrConfig = Annotated[Path, Argument(help="A CSV, TSV, Parquet or Excel table, or a TOML config.")]
Formula = Annotated[str | None, Option("--formula", "-f", help="'y ~ mean terms | precision terms'.")]
Starts = Annotated[str, Option(metavar="N|auto", help="How many starts to climb from.")]
Optimizer = Annotated[str, Option(help="auto, newton or lbfgs; for a single fit also lbfgsb.")]
Cov = Annotated[str, Option(help="Standard errors from the observed or expected information.")]
Rank = Annotated[str, Option(help="Of several maxima, take the greatest mass or loglik.")]
Asymptotic = Annotated[bool, Option("--asymptotic", help="Plain tests, not corrected for the sample size.")]
Device = Annotated[str, Option(help="auto, cpu or gpu.")]
Seed = Annotated[int, Option(help="Seeds every random choice.")]
Level = Annotated[float, Option(help="The intervals' coverage.")]
Encoding = Annotated[str | None, Option(help="The text file's encoding, if not UTF-8, UTF-16 or Windows-1252.")]
Decimal = Annotated[str | None, Option(help="The text file's decimal mark, '.' or ',', if that is ambiguous.")]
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


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `model` parameter by the options that describe a model, which it then gets as a dict."""
    own, shared = inspect.signature(command), inspect.signature(_model_options).parameters

    @functools.wraps(command)
    def run(**options: Any) -> None:
        model = {name: options.pop(name) for name in shared}
        pairs = (text.partition("=") for text in model["submodels"] or ())
        command(model=model | {"submodels": {name.strip(): terms for name, _, terms in pairs}}, **options)

    parameters = [
        one for name, old in own.parameters.items() for one in (shared.values() if name == "model" else [old])
    ]
    run.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run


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
    if output.is_dir() or not output.parent.is_dir():
        raise DataError(
            f"Cannot write {output}: {'it is a folder' if output.is_dir() else 'its folder does not exist'}."
        )
    if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
        raise DataError(f"The output {output} is also an input. Choose another name.")


def open_model(
    data: Path,
    formula: str | None,
    output: Path | None,
    plots: Path | None,
    encoding: str | None,
    decimal: str | None,
    model: Any,
) -> "bj.Model":
    """Check where results will go, then read the data."""
    formula = required(formula, "formula")
    require_safe_output(output, data)
    if plots is not None:
        import_extra("matplotlib", "plot", "Plotting")
        try:
            plots.expanduser().mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DataError(f"Cannot make the folder {plots}: {error.strerror}.") from error
    table = bj.read_table(data, encoding=encoding, decimal=decimal)
    bj.enable_compilation_cache()
    return bj.Model(formula, table, **model)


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
