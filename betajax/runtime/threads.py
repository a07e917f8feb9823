"""Work spread over the CPU's cores. Compiled programs and NumPy release the interpreter lock, so threads are enough."""

import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")

CACHED_ROWS = 1 << 15
_SLOW_VALUES_PER_THREAD = 1000
_MIDDLING = range(48, 1000)  # BLAS leaves smaller matrices to one thread by itself
_BLAS_LIMIT = threading.RLock()
_ON_A_CORE = contextvars.ContextVar("on a core", default=False)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool per process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(core_count(), "betajax")


def map_on_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Results in the items' order. The threads keep the caller's `np.errstate`, and a nested call stays in its own."""
    if len(items) <= 1 or _ON_A_CORE.get():
        return [function(item) for item in items]
    context = contextvars.copy_context()
    context.run(_ON_A_CORE.set, True)
    return list(_pool(os.getpid()).map(lambda item: context.copy().run(function, item), items))


def in_pieces(function: Callable[[slice], np.ndarray], count: int, size: int = CACHED_ROWS) -> np.ndarray:
    """A function of some of `count` rows, taken on all cores in pieces that stay in cache. Rows are its last axis."""
    pieces = map_on_cores(function, [slice(first, first + size) for first in range(0, max(count, 1), size)])
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1)


def sum_on_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> Result:
    """The sum of the function's results, which are pytrees of NumPy arrays. They are always added in the same order."""
    if len(items) == 1:
        return function(items[0])

    def total(parts: Iterable[Result]) -> Result:
        return functools.reduce(functools.partial(jax.tree.map, np.add), parts)

    shares = [items[first :: core_count()] for first in range(min(core_count(), len(items)))]
    return total(map_on_cores(lambda share: total(map(function, share)), shares))


def elementwise_on_cores(function: Callable[..., Any], *arrays: Any) -> np.ndarray:
    """A slow ufunc, such as the incomplete beta function, with its last axis shared among the cores."""
    shaped = np.broadcast_arrays(*arrays)
    if (parts := min(core_count(), shaped[0].size // _SLOW_VALUES_PER_THREAD)) < 2:
        return function(*arrays)
    count = shaped[0].shape[-1]
    return in_pieces(lambda rows: function(*(array[..., rows] for array in shaped)), count, -(-count // parts))


@functools.cache
def _blas_libraries() -> Any:
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def blas_threads_for(size: int) -> Iterator[None]:
    """One BLAS thread for matrices of a middling size, where more would only spin on the cores that kernels need.

    The limit is the whole process's, so only the thread that set it restores it.
    """
    with contextlib.ExitStack() as stack:
        if size in _MIDDLING and _BLAS_LIMIT.acquire(blocking=False):
            stack.callback(_BLAS_LIMIT.release)
            stack.enter_context(_blas_libraries().limit(limits=1))
        yield
