"""Compiled programs kept on disk between processes."""

import contextlib
import os
import stat
from pathlib import Path

import jax

CACHE_BYTES = 500_000_000
_own_folders: set[str] = set()  # those that betajax gave to JAX


def enable_compilation_cache(folder: str | os.PathLike[str] | None = None) -> Path | None:
    """Keep compiled programs on disk, so that later processes start faster. This changes global JAX settings.

    Whoever can write to the cache can run code, so it is used only if this user alone can. Each call deletes the
    programs that were used longest ago, down to 500 MB. Returns the folder, or None if it cannot be used.

    folder: the default is `$BETAJAX_CACHE`, or `betajax` in the user's cache folder. But if JAX has been given a
        folder already, that one stays, and nothing is changed or deleted.

    Example:
        bj.enable_compilation_cache()
    """
    current = jax.config.values["jax_compilation_cache_dir"]
    if folder is None and current and current not in _own_folders:
        return Path(current)
    try:
        path = Path(folder or os.environ.get("BETAJAX_CACHE") or _default_folder()).expanduser()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):
        return None
    shared = os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
    if shared or not os.access(path, os.W_OK):
        return None
    _trim(path)
    if folder is None:
        _own_folders.add(str(path))
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return path


def _default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "betajax"


def _trim(folder: Path) -> None:
    """JAX's own limit needs another package, and takes a lock for every program that it reads."""
    with contextlib.suppress(OSError):  # another process may be trimming too
        entries = [entry for entry in os.scandir(folder) if entry.name.endswith("-cache") and entry.is_file()]
        entries.sort(key=lambda entry: max(entry.stat().st_atime, entry.stat().st_mtime), reverse=True)
        total = 0
        for entry in entries:
            total += entry.stat().st_size
            if total > CACHE_BYTES:
                os.unlink(entry)
