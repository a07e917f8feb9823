"""A progress bar on stderr, for work that takes long enough to wonder about."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

DELAY_SECONDS = 2.0


class _Bar:
    """It counts from the start, and is drawn once `show` has been called, which may be from another thread."""

    def __init__(self, description: str, total: int | None) -> None:
        self._description = description
        self._total = total
        self._done = 0
        self._display: Any = None
        self._closed = False
        self._lock = threading.Lock()

    def show(self) -> None:
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        with self._lock:
            if self._closed:
                return
            columns = list(Progress.get_default_columns())
            if self._total is not None:
                columns.append(MofNCompleteColumn())
            self._display = Progress(*columns, console=Console(stderr=True), redirect_stdout=False, transient=True)
            self._task = self._display.add_task(self._description, total=self._total, completed=self._done)
            self._display.start()

    def advance(self, done: int) -> None:
        with self._lock:
            self._done += done
            if self._display is not None:
                self._display.advance(self._task, done)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._display is not None:
                self._display.stop()


_in_use = threading.Lock()  # a terminal has room for one bar, so work inside other work shows none


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextlib.contextmanager
def progress_bar(description: str, total: int | None, show: bool | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar by some steps.

    With `show` None, the bar appears after a delay, and only in a terminal or a notebook. False also hides the bars
    of any work inside this block.
    """
    with contextlib.ExitStack() as stack:
        bar = _Bar(description, total)
        stack.callback(bar.close)
        if (show is not None or _is_watched()) and _in_use.acquire(blocking=False):
            stack.callback(_in_use.release)
            if show:
                bar.show()
            elif show is None:
                timer = threading.Timer(DELAY_SECONDS, bar.show)
                timer.daemon = True
                timer.start()
                stack.callback(timer.cancel)
        yield bar.advance
