"""Work spread over the CPU's cores. Compiled programs and NumPy release the interpreter lock, so threads are enough."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool per process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(core_count(), "betajax")


def map_on_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Results in the items' order. `function` must not itself call this."""
    if len(items) <= 1:
        return [function(item) for item in items]
    return list(_pool(os.getpid()).map(function, items))
