"""Compiled programs kept on disk between processes."""

import os
import stat
from pathlib import Path

import jax


def enable_compilation_cache(folder: str | os.PathLike[str] | None = None) -> Path | None:
    """Keep compiled programs on disk, so that later processes start faster. This changes global JAX settings.

    The default folder is `$BETAJAX_CACHE`, or `betajax` in the user's cache folder. Whoever can write to the
    cache can run code, so it is used only if it is writable by this user alone. Returns the folder, or None.
    """
    try:
        path = Path(
            folder
            or os.environ.get("BETAJAX_CACHE")
            or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "betajax"
        )
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):
        return None
    shared = os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
    if shared or not os.access(path, os.W_OK):
        return None
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return path
