"""Two more operations that, like those of `runtime.backend`, work on NumPy and JAX arrays alike."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from betajax.runtime.backend import on_host

Result = TypeVar("Result")


def segment_sum(values: Any, codes: Any, count: int) -> Any:
    """Add each value to one of `count` totals, which its code picks."""
    if on_host(values, codes):
        return np.bincount(codes, values, count)
    return jax.ops.segment_sum(values, codes, count)


def branch(condition: Any, if_true: Callable[[], Result], if_false: Callable[[], Result]) -> Result:
    """Call one of two functions. Under `jax.vmap` both run, and each model keeps the result that it asked for."""
    if on_host(condition):
        return if_true() if condition else if_false()
    return jax.lax.cond(condition, if_true, if_false)
