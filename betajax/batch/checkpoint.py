"""Finished chunks on disk, so that a killed run can resume. Files hold plain arrays and are written atomically."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from betajax.errors import DataError
from betajax.io.files import PathLike, reading, replacing, write_text
from betajax.messages.wording import listed

_MANIFEST = "betajax-run.json"


class Checkpoint:
    def __init__(self, folder: PathLike, identity: Mapping[str, str]) -> None:
        """`identity` describes the data and options. A folder from a run with another identity is refused."""
        self.folder = Path(folder).expanduser()
        manifest = self.folder / _MANIFEST
        with reading(self.folder):
            self.folder.mkdir(exist_ok=True)
            if not manifest.exists():
                if any(not path.name.endswith(".part") for path in self.folder.iterdir()):
                    raise DataError(f"{self.folder} holds other files. Give an empty or new folder for the checkpoint.")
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
    """Delete a checkpoint's own files, and the folder if nothing else is in it."""
    for pattern in ("chunk-*.npz", ".*.part", _MANIFEST):
        for path in folder.glob(pattern):
            path.unlink()
    if not any(folder.iterdir()):
        folder.rmdir()
