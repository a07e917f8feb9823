"""The command line. Results go to stdout; notes, progress and errors go to stderr."""

import gc
import io
import os
import sys

from betajax.errors import DataError, FitError
from betajax.messages.wording import printable

_INTERRUPTED = 130


def main() -> None:
    """Exit with 2 for bad input, and 1 when the input is valid but has no trustworthy fit."""
    # Start-up creates objects that live as long as the process, so frequent collections only cost time.
    gc.set_threshold(1_000_000)
    from betajax.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="betajax")
    except (DataError, FitError) as error:
        print(f"betajax: error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, DataError) else 1)
    except SystemExit as stopped:
        if stopped.code == _INTERRUPTED:  # files are already cleaned up; do not wait for threads inside compiled code
            sys.stdout.flush()
            os._exit(_INTERRUPTED)
        raise
    finally:
        gc.freeze()
