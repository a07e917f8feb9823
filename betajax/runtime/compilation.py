"""How betajax's programs are compiled: in float64, whatever the caller's settings, and only a bounded number."""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from betajax.errors import DataError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Each compiled program keeps up to 15 MB and 400 memory maps, of which Linux allows a process 65,530.
MOST_PROGRAMS = 48

# Blocks of rows are too small for XLA's threads to pay; `threads` spreads whole calls instead. XLA rejects options
# that it does not know, so they are passed only to releases that are known to have them.
_KNOWN_RELEASE = jax.__version_info__ < (0, 13)
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
_QUICK_OPTIONS = _CPU_OPTIONS | {"xla_backend_optimization_level": 1}


class _Process:
    """JAX's threads do not survive a fork, so a child that used them would wait for ever."""

    has_run_jax = False
    is_forked_from_jax = False

    @classmethod
    def after_fork(cls) -> None:
        cls.is_forked_from_jax = cls.has_run_jax


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Process.after_fork)


def require_usable_process() -> None:
    if _Process.is_forked_from_jax:
        raise DataError(
            "This process was forked after its parent had used JAX, which cannot run in a forked child. Start workers "
            "with multiprocessing.get_context('spawn'), or fit many models at once with bj.Batch."
        )
    _Process.has_run_jax = True


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """Inside this block, the calling thread has NumPy's rules for mixing types and ranks."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


class _Compiled:
    """One function with one static argument. JAX compiles it once for each combination of shapes."""

    def __init__(self, function: Callable[..., Any], static: Hashable, options: dict[str, Any]) -> None:
        traces: list[None] = []  # `traced` must not refer to this object, or dropping it would not free it
        self.traces = traces

        @functools.wraps(function)
        def traced(*args: Any, **kwargs: Any) -> Any:
            traces.append(None)
            with standard_promotion():
                return function(static, *args, **kwargs)

        del traced.__wrapped__  # its signature has one argument fewer
        self.jitted: Any = jax.jit(traced, compiler_options=options if _KNOWN_RELEASE else {})


_compiled: collections.OrderedDict[Hashable, _Compiled] = collections.OrderedDict()  # least recently used first
_lock = threading.Lock()


def program_count() -> int:
    """How many compiled programs this process keeps."""
    return sum(len(entry.traces) for entry in list(_compiled.values()))


def _forget_oldest_programs() -> None:
    with _lock:
        while program_count() > MOST_PROGRAMS:
            _compiled.popitem(last=False)[1].jitted.clear_cache()


class Program(Generic[Arguments, Result]):
    """A jitted entry point. Its first argument is static.

    It runs in float64 in whichever thread calls it, and on the CPU unless its arrays have been placed elsewhere.
    A `quick` program is optimised less, which suits simple loops that someone is waiting for.
    """

    def __init__(self, function: Callable[Arguments, Result], quick: bool = False) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self._options = _QUICK_OPTIONS if quick else _CPU_OPTIONS

    def _entry(self, static: Hashable) -> _Compiled:
        key = (self, static)
        with _lock:
            entry = _compiled.pop(key, None) or _Compiled(self.function, static, self._options)
            _compiled[key] = entry
        return entry

    def jitted(self, static: Hashable) -> Any:
        """The `jax.jit` function of the remaining arguments."""
        return self._entry(static).jitted

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        require_usable_process()
        entry = self._entry(args[0])
        known_shapes = len(entry.traces)
        # Solvers meet NaN and infinity on purpose, and handle them.
        with jax.enable_x64(True), jax.default_device("cpu"), jax.debug_nans(False), jax.debug_infs(False):
            result = entry.jitted(*args[1:], **kwargs)
        if len(entry.traces) > known_shapes:
            _forget_oldest_programs()
        return result


@jax.custom_jvp
def in_one_pass(outputs: tuple[Array, ...]) -> tuple[Array, ...]:
    """Return equally shaped arrays unchanged, having made XLA compute them in one loop.

    On CPU, XLA gives each output a loop of its own and repeats the work that they share. The exception is a
    reduction with several operands, so each value is written as the sum of its two halves, which is exact.
    """
    halves = [lax.broadcast(0.5 * output, (2,)) for output in outputs]
    zeros = [jnp.zeros((), half.dtype) for half in halves]
    return tuple(lax.reduce(halves, zeros, lambda left, right: list(map(lax.add, left, right)), (0,)))


@in_one_pass.defjvp
def _pass_tangents(primals: Any, tangents: Any) -> Any:
    return primals[0], tangents[0]
