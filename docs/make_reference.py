"""Writes reference.md from the docstrings and the commands' options. Run with: python docs/make_reference.py"""

import functools
import inspect
import typing
from pathlib import Path
from typing import Any

import betajax as bj
from betajax import functional
from betajax.batch.bootstrap import Bootstrap
from betajax.cli.app import app
from betajax.constrained.least_squares import LeastSquares
from betajax.selection.result import Selected
from betajax.sklearn import BetaRegressor
from betajax.studies.evaluation import Evaluation

RESULTS = [bj.Fit, bj.Posterior, bj.BatchResult, Selected, Evaluation, Bootstrap, LeastSquares]


def entry(name: str, member: Any, called: bool = True) -> str:
    if called and callable(member):
        given = inspect.signature(member).parameters.values()
        bare = [item.replace(annotation=item.empty) for item in given if item.name != "self"]
        name += str(inspect.Signature(bare))
    text = inspect.cleandoc(member.__doc__ or "")
    return "\n".join([name, *(f"    {line}".rstrip() for line in text.splitlines())])


def of_class(kind: type) -> str:
    entries = [entry(kind.__name__, kind, called=kind not in RESULTS)]
    for owner in (item for item in kind.__mro__ if item.__module__.startswith("betajax")):
        for name, member in vars(owner).items():
            generated = name.startswith("set_")  # by scikit-learn
            if name[0] == "_" or generated or inspect.getattr_static(kind, name) is not member:
                continue
            if isinstance(member, property | functools.cached_property) or inspect.isroutine(member):
                entries.append(entry(f".{name}", getattr(kind, name)))
    return section(kind.__name__, entries)


def section(title: str, entries: list[str]) -> str:
    body = "\n".join(entries)
    return f"### {title}\n\n```text\n{body}\n```\n"


def of_command(command: Any) -> str:
    lines = [f"### betajax {command.__name__}\n\n{command.__doc__}\n\n| Option | Default | Meaning |\n|---|---|---|"]
    for item in inspect.signature(command).parameters.values():
        if described := typing.get_args(item.annotation)[1:]:
            flag = described[0].default if isinstance(described[0].default, str) else f"--{item.name.replace('_', '-')}"
            name = item.name.upper() if type(described[0]).__name__ == "ArgumentInfo" else flag
            default = (
                "" if item.default is None or item.default is False or item.default is item.empty else item.default
            )
            meaning = described[0].help.replace("|", "\\|")
            lines.append(f"| `{name}` | {default} | {meaning} |")
    return "\n".join(lines) + "\n"


def reference() -> str:
    public = [getattr(bj, name) for name in bj.__all__]
    priors = [bj.Normal, bj.Laplace, bj.ARD, bj.Horseshoe]
    return "\n".join(
        [
            "# Reference\n\nWritten by `docs/make_reference.py`.\n\n## Python\n",
            *map(of_class, [bj.Model, bj.Batch, *RESULTS, BetaRegressor]),
            section("Functions", [entry(item.__name__, item) for item in public if inspect.isfunction(item)]),
            section("Priors", [entry(item.__name__, item) for item in priors]),
            section("betajax.functional", [entry(name, getattr(functional, name)) for name in functional.__all__[1:]]),
            "## Commands\n",
            *(of_command(item.callback) for item in app.registered_commands),
        ]
    )


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
