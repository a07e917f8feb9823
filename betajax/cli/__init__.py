"""The command line. Results go to stdout; notes, progress and errors go to stderr."""

import contextlib
import gc
import io
import os
import sys

from betajax.errors import DataError, FitError
from betajax.messages.wording import printable

_INTERRUPTED = 130


def _flush_stdout() -> None:
    """Find out now whether the results can be written, and not again when Python exits."""
    try:
        sys.stdout.flush()
    except OSError:
        with contextlib.suppress(OSError):
            sys.stdout.close()
        raise


def _message(error: Exception) -> str:
    if isinstance(error, OSError):
        return (
            f"Cannot {f'use {error.filename}' if error.filename else 'write the results'}: {error.strerror or error}."
        )
    return str(error)


def main() -> None:
    """Exit with 2 for bad input, and 1 when the input is valid but has no trustworthy fit."""
    # Start-up creates objects that live as long as the process, so frequent collections only cost time.
    gc.set_threshold(1_000_000)
    from betajax.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        try:
            app(prog_name="betajax")
        finally:
            _flush_stdout()
    except BrokenPipeError:
        sys.exit(1)
    except (DataError, FitError, OSError) as error:
        print(f"betajax: error: {printable(_message(error))}", file=sys.stderr)
        sys.exit(1 if isinstance(error, FitError) else 2)
    except SystemExit as stopped:
        if stopped.code == _INTERRUPTED:  # files are already cleaned up; do not wait for threads inside compiled code
            os._exit(_INTERRUPTED)
        raise
    finally:
        gc.freeze()
