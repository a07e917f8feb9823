"""Chunks: how they are sized for a device, and how one is moved there and fitted."""

from typing import Any, NamedTuple

import jax
import numpy as np

from betajax.batch.kernel import Job, Problem, fit_chunk, per_model
from betajax.fitting.starts import Plan

_WIDEST_BLOCK = 1024
# Numbers per chunk, and per group of lanes. A CPU's lanes must stay in cache; a GPU takes a whole chunk at once.
_CHUNK_VALUES = {"cpu": 1 << 21, "gpu": 1 << 27}
_LANE_VALUES = 1 << 16
_MOST_MODELS = {"cpu": 2048, "gpu": 1 << 17}
_MOST_LANES = 32
_MOST_LANES_WITH_TILTS = 8  # lanes wait for the slowest, and tilted starts vary more in length


class Chunk(NamedTuple):
    job: Job
    problem: Problem
    plan: Plan
    capacity: int  # the number of models that the compiled program takes, of which the chunk may fill part


def padded_rows(rows: int, steps_per_doubling: float) -> tuple[int, int]:
    """(blocks, width) for at least that many rows, from few enough sizes that programs are reused."""
    size = 2 ** (np.ceil(np.log2(max(rows, 16) / 16) * steps_per_doubling) / steps_per_doubling) * 16
    blocks = int(np.ceil(size / _WIDEST_BLOCK))
    return blocks, 8 * int(np.ceil(size / blocks / 8))


def _power_of_two_below(value: float, most: int) -> int:
    return min(most, 1 << (max(int(value), 1).bit_length() - 1))


def chunk_capacity(platform: str, rows: int, parameters: int) -> int:
    return _power_of_two_below(
        _CHUNK_VALUES[platform] / (parameters * max(rows / 2, parameters)), _MOST_MODELS[platform]
    )


def solve(chunk: Chunk, device: jax.Device) -> np.ndarray:
    """One transfer to the device, one call, and one transfer back."""
    job, problem, plan, capacity = chunk
    count, width, parameters = len(problem.response), problem.response.shape[-1], problem.active.shape[-1]
    lanes = capacity
    if device.platform == "cpu":
        most = _MOST_LANES if len(plan.recipes) <= 2 else _MOST_LANES_WITH_TILTS
        lanes = _power_of_two_below(_LANE_VALUES / (max(width, parameters) * parameters), min(capacity, most))

    def filled(array: np.ndarray, own: bool) -> np.ndarray:
        """Spare lanes repeat the last model, so that they end when it does."""
        if not own or count == capacity:
            return array
        padded = np.zeros((capacity, *array.shape[1:]), array.dtype)
        padded[:count], padded[count : -(-count // lanes) * lanes] = array, array[-1]
        return padded

    arrays: Any = (jax.tree.map(filled, problem, per_model(problem)), plan, np.int32(count))
    with jax.enable_x64(True):
        arrays = jax.device_put(arrays, device)
    return np.asarray(fit_chunk(job._replace(lanes=lanes), *arrays))[:count]
