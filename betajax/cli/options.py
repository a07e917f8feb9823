"""Options that several commands share."""

import sys
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Option

from betajax.errors import DataError

Value = TypeVar("Value")

DataOrConfig = Annotated[Path, Argument(help="A CSV, TSV, Parquet or Excel table, or a TOML config.")]
Formula = Annotated[str | None, Option("--formula", "-f", help="'y ~ mean terms | precision terms'.")]
Family = Annotated[str, Option(help="beta, logit-normal or gaussian.")]
Link = Annotated[str | None, Option(help="The mean's link: logit, probit, cloglog, loglog, cauchit, log or identity.")]
PrecisionLink = Annotated[str, Option(help="The precision's or scale's link: log, identity or sqrt.")]
Bounds = Annotated[tuple[float, float] | None, Option(metavar="LOW HIGH", help="The ends of the response's scale.")]
Weights = Annotated[str | None, Option(metavar="COLUMN", help="Weights that multiply the rows' log-likelihoods.")]
Starts = Annotated[str, Option(metavar="N|auto", help="How many starts to climb from.")]
Optimizer = Annotated[str, Option(help="auto, newton or lbfgs.")]
Cov = Annotated[str, Option(help="Standard errors from the observed or expected information.")]
Rank = Annotated[str, Option(help="Of several maxima, take the greatest mass or loglik.")]
Asymptotic = Annotated[bool, Option("--asymptotic", help="Plain tests, not corrected for the sample size.")]
Device = Annotated[str, Option(help="auto, cpu or gpu.")]
Seed = Annotated[int, Option(help="Seeds every random choice.")]
Level = Annotated[float, Option(help="The intervals' coverage.")]
Encoding = Annotated[str | None, Option(help="The text file's encoding, if not UTF-8, UTF-16 or Windows-1252.")]
Decimal = Annotated[str | None, Option(help="The text file's decimal mark, '.' or ',', if that is ambiguous.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def required(value: Value | None, name: str) -> Value:
    if value is None:
        raise DataError(f"Give --{name}, or `{name}` in a config.")
    return value


def parse_starts(starts: str) -> int | str:
    return int(starts) if starts.isdecimal() else starts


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


def make_folder(folder: Path) -> None:
    try:
        folder.expanduser().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"Cannot make the folder {folder}: {error.strerror}.") from error


def note(message: str) -> None:
    print(message, file=sys.stderr)
