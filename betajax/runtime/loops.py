"""Loops and branches that run in Python on the host, and are traced into a fused program."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from betajax.runtime.backend import on_host, stacked

State = TypeVar("State")


def repeat(step: Callable[[State], State], state: State, count: Any) -> State:
    """Take `count` steps. All models share the count."""
    if not on_host(count):
        return lax.fori_loop(np.int32(0), count, lambda _, current: step(current), state)
    for _ in range(count):
        state = step(state)
    return state


def scan(step: Callable[[State, Any], tuple[State, Any]], state: State, inputs: Any, count: Any) -> tuple[State, Any]:
    """Take a step for each of the first `count` entries of the inputs, and stack what the steps put out.

    In a fused program the outputs are as long as the inputs, and hold zeros after the first `count` entries.
    """
    if on_host(count):
        outputs = []
        for index in range(count):
            state, output = step(state, jax.tree.map(operator.itemgetter(index), inputs))
            outputs.append(output)
        return state, stacked(outputs)

    def step_at(index: Any, current: State) -> tuple[State, Any]:
        return step(current, jax.tree.map(lambda field: lax.dynamic_index_in_dim(field, index, 0, False), inputs))

    traced_once = jax.jit(step_at, inline=True)

    def step_and_store(index: Any, carried: tuple[State, Any]) -> tuple[State, Any]:
        following, output = traced_once(index, carried[0])
        return following, jax.tree.map(
            lambda stored, value: lax.dynamic_update_index_in_dim(stored, value, index, 0), carried[1], output
        )

    capacity = len(jax.tree.leaves(inputs)[0])
    template = jax.eval_shape(traced_once, np.int32(0), state)[1]
    empty = jax.tree.map(lambda field: jnp.zeros((capacity, *field.shape), field.dtype), template)
    return lax.fori_loop(np.int32(0), count, step_and_store, (state, empty))


def switch(index: Any, branches: Sequence[Callable[[], State]]) -> State:
    """Run one of the branches. All models share the index."""
    return branches[index]() if on_host(index) else lax.switch(index, branches)
