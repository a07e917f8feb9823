"""Reading and writing whole files, with errors that name the file."""

import contextlib
import importlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from betajax.errors import DataError

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[Path]:
    try:
        yield Path(path).expanduser()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary file to write, which replaces `path` only if the block completes."""
    target = Path(path).expanduser()
    if target.is_char_device() or target.is_fifo():  # such as /dev/stdout, which must not be replaced
        yield target
        return
    target = target.resolve()
    temporary = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        temporary.touch(mode=target.stat().st_mode & 0o777 if target.exists() else 0o666, exist_ok=False)
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DataError(
            f'{purpose} needs the `{extra}` extra. In the betajax checkout, run: pip install ".[{extra}]"'
        ) from error
