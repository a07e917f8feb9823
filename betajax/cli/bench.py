"""`betajax bench`."""

import json as json_format
import typing
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from betajax.benchmark import report, suite
from betajax.cli import options
from betajax.cli.config import checked, read_toml
from betajax.errors import DataError
from betajax.io.files import write_text
from betajax.messages.wording import require_choice


def _read_suite(path: Path) -> list[suite.Case]:
    document = read_toml(path)
    for key in document:
        require_choice(f"key in {path}:", key, ["case"])
    cases = document.get("case")
    if not isinstance(cases, list) or not cases or not all(isinstance(case, dict) for case in cases):
        raise DataError(f"{path} needs one or more [[case]] tables.")
    return [suite.Case(**checked(case, typing.get_type_hints(suite.Case), path)) for case in cases]


def bench(
    config: Annotated[
        Path | None, Argument(help="A TOML suite of [[case]] tables. The default is a short suite.")
    ] = None,
    peers: Annotated[bool, Option(help="In a checkout, also time the peers in bench/.")] = True,
    json: options.Json = False,
    output: Annotated[Path | None, Option("--output", "-o", help="Also write the JSON here.")] = None,
) -> None:
    """Time betajax on simulated data and check its answers. Exits with 1 if one is wrong."""
    cases = suite.DEFAULT_SUITE if config is None else _read_suite(config)
    options.require_safe_output(output, *[config] if config else [])
    results = suite.run_suite(cases, suite.find_peers() if peers else None, options.note)
    document = json_format.dumps(results, indent=1) + "\n"
    if output is not None:
        write_text(output, document)
    print(document if json else report.as_table(results))
    if not all(result["correct"] for result in results["cases"]):
        raise Exit(1)
