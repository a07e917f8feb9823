"""A progress bar on stderr."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(description: str, total: int | None, show: bool | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. With `show` None, it appears only in a terminal or a notebook."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules if show is None else show):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.advance(task, done)
