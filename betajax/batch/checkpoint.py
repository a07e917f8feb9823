"""Finished chunks on disk, so that a killed run can resume. Files hold plain arrays and are written atomically."""

import contextlib
import json
import os
import sys
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from betajax.errors import DataError
from betajax.io.files import PathLike, replacing, write_text, writing
from betajax.messages.wording import listed

_MANIFEST = "betajax-run.json"
_FILE_BROWSERS_OWN = ("thumbs.db", "desktop.ini")


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep other runs out. The system releases the lock if this process is killed. Windows has no such lock."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    with writing(folder):
        descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DataError(f"Another run is using {folder}. Wait for it, or write somewhere else.") from None
        except OSError:  # this file system has no locks
            pass
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def open_checkpoint(folder: PathLike, identity: Mapping[str, str]) -> Iterator["Checkpoint"]:
    """`identity` describes the data and options. A folder from a run with another identity is refused."""
    path = Path(folder).expanduser()
    with writing(path):
        path.mkdir(exist_ok=True)
    with _locked(path):
        yield Checkpoint(path, identity)


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name.lower() in _FILE_BROWSERS_OWN


class Checkpoint:
    def __init__(self, folder: Path, identity: Mapping[str, str]) -> None:
        self.folder = folder
        manifest = folder / _MANIFEST
        with writing(folder):
            if not manifest.exists():
                if not all(map(_is_hidden, folder.iterdir())):
                    raise DataError(f"{folder} holds other files. Give an empty or new folder for the checkpoint.")
                write_text(manifest, json.dumps(identity, indent=1))
            try:
                stored = dict(json.loads(manifest.read_bytes()))
            except (ValueError, TypeError):
                stored = {}
        if changed := [key for key, value in identity.items() if stored.get(key) != value]:
            raise DataError(
                f"Cannot resume from {self.folder}, because these have changed since that run: {listed(changed, 20)}. "
                "Restore them, or delete that folder to start again."
            )

    def _path(self, index: int) -> Path:
        return self.folder / f"chunk-{index:07}.npz"

    def load(self, index: int) -> dict[str, np.ndarray] | None:
        """None if the chunk is missing or damaged, so that it is fitted again."""
        try:
            with self._path(index).open("rb") as file, np.load(file, allow_pickle=False) as stored:
                return dict(stored)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None

    def save(self, index: int, arrays: Mapping[str, np.ndarray]) -> None:
        with replacing(self._path(index)) as temporary, temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)


def remove_checkpoint(folder: Path) -> None:
    """Delete a checkpoint's own files, and the folder if nothing else is in it. One that is in use is left."""
    with contextlib.suppress(DataError, OSError), _locked(folder):
        for pattern in ("chunk-*.npz", ".*.part", _MANIFEST):
            for path in folder.glob(pattern):
                path.unlink()
        folder.rmdir()
