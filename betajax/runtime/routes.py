"""Which route a job takes: the host, or a fused program.

On the host, only the row kernel is compiled, once per family, and NumPy does the rest. A fused program is faster,
but takes a second or more to compile for each shape of model. So a shape stays on the host until the work done there
has cost about as much as compiling would. Work is estimated from sizes and not timed, so a script always takes the
same routes.
"""

import collections
import contextlib
import contextvars
import threading
from collections.abc import Hashable, Iterator
from typing import Literal

Route = Literal["host", "fused"]

COMPILE_SECONDS = 1.5
_MOST_SHAPES = 32  # fewer than the programs that a process keeps, so that a shape whose program is gone starts anew

_host_seconds: collections.OrderedDict[Hashable, float] = collections.OrderedDict()  # least recently used first
_lock = threading.Lock()
_forced: contextvars.ContextVar[Route | None] = contextvars.ContextVar("route", default=None)


def fusing_pays(shape: Hashable, host_seconds: float, compile_seconds: float = COMPILE_SECONDS) -> bool:
    """Whether a job should run as a fused program.

    `shape` names the program, and `host_seconds` estimates what this job would take on the host.
    """
    if (route := _forced.get()) is not None:
        return route == "fused"
    with _lock:
        total = _host_seconds.pop(shape, 0.0) + host_seconds
        _host_seconds[shape] = total
        if len(_host_seconds) > _MOST_SHAPES:
            _host_seconds.popitem(last=False)
    return total > compile_seconds


@contextlib.contextmanager
def taking_route(route: Route) -> Iterator[None]:
    """Inside this block every job takes one route, so that tests and benchmarks can compare the two."""
    token = _forced.set(route)
    try:
        yield
    finally:
        _forced.reset(token)
