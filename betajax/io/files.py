"""Reading and writing whole files, with errors that name the file."""

import contextlib
import importlib
import os
import re
import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from betajax.errors import DataError

PathLike = str | os.PathLike[str]

_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[Path]:
    try:
        yield Path(path).expanduser()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error


@contextlib.contextmanager
def writing(target: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        raise
    except OSError as error:
        raise DataError(f"Cannot write {target}: {error.strerror or error}.") from error


def _descriptor(path: Path) -> int | None:
    """The open file that a path such as /dev/stdout stands for."""
    name = os.path.abspath(path)
    match = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", name)
    return int(match[1]) if match else _STANDARD_STREAMS.get(name)


def is_stream(path: Path) -> bool:
    """Whether a path is written to and never replaced."""
    return _descriptor(path) is not None or path.is_char_device() or path.is_fifo()


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary file to write, which replaces `path` only if the block completes."""
    target = Path(path).expanduser()
    with writing(path), _sending(target) if is_stream(target) else _renaming(target.resolve()) as temporary:
        yield temporary


@contextlib.contextmanager
def _sending(stream: Path) -> Iterator[Path]:
    """Opening /dev/stdout afresh would empty the file behind it, so its own descriptor is used."""
    descriptor = _descriptor(stream)
    with tempfile.TemporaryDirectory(prefix="betajax-") as folder:
        temporary = Path(folder, "output")
        yield temporary
        sys.stdout.flush()
        with temporary.open("rb") as source, open(stream if descriptor is None else os.dup(descriptor), "wb") as sink:
            shutil.copyfileobj(source, sink)


@contextlib.contextmanager
def _renaming(target: Path) -> Iterator[Path]:
    temporary = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.part")
    old = target.stat() if target.exists() else None
    try:
        temporary.touch(mode=0o666 if old is None else 0o600, exist_ok=False)
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        if old is not None:
            _copy_access(old, temporary)
        temporary.replace(target)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _copy_access(old: os.stat_result, file: Path) -> None:
    """Keep the group, the owner and the mode, as far as this user and this file system may."""
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(file, owner, group)
    with contextlib.suppress(OSError):
        file.chmod(stat.S_IMODE(old.st_mode))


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
