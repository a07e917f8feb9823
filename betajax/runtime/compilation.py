"""How betajax's programs are compiled: in float64, on wide vectors, with few passes over the rows."""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Blocks of rows are too small for XLA's threads to pay; `threads` spreads whole calls instead. XLA rejects options
# that it does not know, so they are passed only to releases that are known to have them.
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
_OPTIONS = _CPU_OPTIONS if jax.__version_info__ < (0, 13) else {}


class Program(Generic[Arguments, Result]):
    """A jitted entry point. Its first argument is static.

    It runs in float64 in whichever thread calls it, and on the CPU unless its arrays have been placed elsewhere.
    """

    def __init__(self, function: Callable[Arguments, Result]) -> None:
        functools.update_wrapper(self, function)
        self.jitted = jax.jit(function, static_argnums=0, compiler_options=_OPTIONS)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.enable_x64(True), jax.default_device("cpu"):
            return self.jitted(*args, **kwargs)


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
