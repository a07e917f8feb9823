"""TOML configs. A config's keys are its command's options, and flags override them."""

import functools
import inspect
import tomllib
import types
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from betajax.errors import DataError
from betajax.io.files import reading
from betajax.messages.wording import quoted, suggestion

_TYPE_NAMES = {str: "text", Path: "a path", int: "a whole number", float: "a number", bool: "true or false"}


def read_toml(path: Path) -> dict[str, Any]:
    with reading(path) as file:
        content = file.read_bytes()
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise DataError(f"{path} is not valid TOML in UTF-8: {error}") from error


def checked(settings: dict[str, Any], hints: dict[str, Any], path: Path) -> dict[str, Any]:
    """Settings under their Python names and types. Paths are taken from the config's folder."""
    result = {}
    for key, value in settings.items():
        name = key.replace("-", "_")
        if name not in hints:
            raise DataError(
                f"Unknown key '{key}' in {path}.{suggestion(name, hints)} The keys are {quoted(hints, 40)}."
            )
        try:
            result[name] = _convert(value, hints[name], path.parent)
        except TypeError as error:
            raise DataError(f"'{key}' in {path} must be {error}, not {value!r}.") from error
    return result


def _convert(value: Any, hint: Any, folder: Path) -> Any:
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return _convert(value, arguments[0], folder)
    if origin is typing.Literal:
        if value not in arguments:
            raise TypeError(f"one of {quoted(arguments, 40)}")
        return value
    if origin is tuple:
        if not isinstance(value, list) or len(value) != len(arguments):
            raise TypeError(f"a list of {len(arguments)} values")
        return tuple(_convert(item, arguments[0], folder) for item in value)
    if origin is list:
        if isinstance(value, dict):  # a table stands for NAME=VALUE, repeated
            value = [f"{name}={item}" for name, item in value.items()]
        return [_convert(item, arguments[0], folder) for item in (value if isinstance(value, list) else [value])]
    accepted = {float: (int, float), Path: (str,), str: (str, int, float)}.get(hint, (hint,))
    if type(value) not in accepted:
        raise TypeError(_TYPE_NAMES[hint])
    return folder / Path(value).expanduser() if hint is Path else hint(value)


def configurable(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command's first argument be a TOML file that holds that argument and any of its options."""
    signature = inspect.signature(command)
    first = next(iter(signature.parameters))

    @functools.wraps(command)
    def run(context: typer.Context, **options: Any) -> None:
        path = options[first]
        if path.suffix.lower() == ".toml":
            stored = checked(read_toml(path), typing.get_type_hints(command), path)
            if first not in stored:
                raise DataError(f"{path} needs the key '{first}'.")
            typed = {
                name for name in options if getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE"
            }
            options |= {name: value for name, value in stored.items() if name == first or name not in typed}
        command(**options)

    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
    run.__signature__ = signature.replace(parameters=[context, *signature.parameters.values()])  # type: ignore[attr-defined]
    run.__annotations__ = {"context": typer.Context, **command.__annotations__}
    return run
