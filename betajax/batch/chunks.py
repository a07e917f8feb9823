"""A chunk is some models of one shape. This file sizes chunks, and fits one on the host or on a device."""

from typing import Any, NamedTuple

import jax
import numpy as np

from betajax.batch.answers import WIDEST_BLOCK, Job, ModelArrays, fit_chunk, fit_models
from betajax.core.design import Dense, Shared
from betajax.fitting.starts import Plan
from betajax.runtime.routes import Route
from betajax.runtime.threads import map_on_cores

# These count the numbers in a chunk, in a CPU's lanes, and in the models that the host takes at once.
# A CPU's work must stay in cache, while a GPU takes a whole chunk at once.
_CHUNK_VALUES = {"cpu": 1 << 21, "gpu": 1 << 27}
_LANE_VALUES = 1 << 16
_HOST_VALUES = 1 << 19
_MOST_MODELS = {"cpu": 2048, "gpu": 1 << 17}
_MOST_LANES = 32
_MOST_LANES_WITH_MANY_STARTS = 8  # lanes wait for the slowest, and further starts vary more in length
_VECTOR_WIDTH = 8
_LEAST_COMMON_ROWS = 64


class Chunk(NamedTuple):
    job: Job
    models: ModelArrays
    plan: Plan
    route: Route
    # The fused program is compiled for this many models and rows, of which the chunk may fill part.
    model_capacity: int
    row_capacity: int


def row_capacity(rows: int) -> int:
    """At least that many rows, in equal blocks that fill a CPU's vectors."""
    blocks = -(-rows // WIDEST_BLOCK)
    return blocks * _VECTOR_WIDTH * -(-rows // (blocks * _VECTOR_WIDTH))


def common_row_capacity(rows: int) -> int:
    """At least that many rows, from few enough sizes that groups of unequal size share programs."""
    capacity = _LEAST_COMMON_ROWS
    while capacity < rows:
        capacity *= 4
    return capacity


def _power_of_two_below(value: float, most: int) -> int:
    return min(most, 1 << (max(int(value), 1).bit_length() - 1))


def model_capacity(platform: str, rows: int, parameters: int) -> int:
    """How many models of this size make a chunk."""
    values_per_model = parameters * max(rows / 2, parameters)
    return _power_of_two_below(_CHUNK_VALUES[platform] / values_per_model, _MOST_MODELS[platform])


def padded(values: np.ndarray, rows: int, filler: float = 0.0) -> np.ndarray:
    """The values, with their last axis filled up to that many rows."""
    result = np.empty((*values.shape[:-1], rows))
    result[..., : values.shape[-1]] = values
    result[..., values.shape[-1] :] = filler
    return result


def _with_shared_designs(models: ModelArrays, models_at_once: int) -> ModelArrays:
    """Products of pairs of columns cost as much as one scaled design per term, so they pay for more models."""
    dense = [design for design in models.designs if isinstance(design, Dense)]
    if any(design.columns.ndim > 2 or design.terms > models_at_once for design in dense):
        return models
    designs = tuple(Shared(design.columns) if isinstance(design, Dense) else design for design in models.designs)
    return models._replace(designs=designs)


def solve_on_host(chunk: Chunk) -> np.ndarray:
    """Each model's flattened answers. Nothing is compiled but the family's row kernel."""
    count, rows = chunk.models.response.shape
    parameters = chunk.models.active.shape[-1]
    part_count = min(-(-count * parameters * max(rows, parameters) // _HOST_VALUES), count)
    part_size = -(-count // part_count)
    models = _with_shared_designs(chunk.models, part_size)

    def fit_part(first: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            return fit_models(chunk.job, models.select(slice(first, first + part_size)), chunk.plan).flattened()

    return np.concatenate(map_on_cores(fit_part, range(0, count, part_size)))


def _lanes(chunk: Chunk, platform: str) -> int:
    if platform != "cpu":
        return chunk.model_capacity
    parameters = chunk.models.active.shape[-1]
    values_per_lane = parameters * max(min(chunk.row_capacity, WIDEST_BLOCK), parameters)
    most = _MOST_LANES if len(chunk.plan.recipes) <= 2 else _MOST_LANES_WITH_MANY_STARTS
    return _power_of_two_below(_LANE_VALUES / values_per_lane, min(chunk.model_capacity, most))


def _filled_to_capacity(chunk: Chunk, lanes: int) -> ModelArrays:
    """Spare rows have a weight of zero. Spare lanes repeat the last model, so that they end when it does."""
    models = chunk.models
    count = len(models.response)
    with_rows = {name: getattr(models, name) for name in ("response", "weights", "designs", "offsets")}
    if models.response.shape[-1] < chunk.row_capacity:
        models = models._replace(**jax.tree.map(lambda array: padded(array, chunk.row_capacity), with_rows))
    if count == chunk.model_capacity:
        return models

    def with_spare_models(array: np.ndarray, own: bool) -> np.ndarray:
        if not own:
            return array
        filled = np.zeros((chunk.model_capacity, *array.shape[1:]), array.dtype)
        filled[:count] = array
        filled[count : -(-count // lanes) * lanes] = array[-1]
        return filled

    return jax.tree.map(with_spare_models, models, models.has_model_axis())


def solve_on_device(chunk: Chunk, device: jax.Device) -> np.ndarray:
    """Each model's flattened answers, by one transfer to the device, one fused program, and one transfer back."""
    count = len(chunk.models.response)
    lanes = _lanes(chunk, device.platform)
    models = _filled_to_capacity(chunk, lanes)
    with jax.enable_x64(True):
        arguments: Any = jax.device_put((models, chunk.plan, np.int32(count)), device)
    return np.asarray(fit_chunk((chunk.job, lanes), *arguments))[:count]


def solve(chunk: Chunk, device: jax.Device) -> np.ndarray:
    """Fit a chunk by its route. The host route does not use the device."""
    return solve_on_host(chunk) if chunk.route == "host" else solve_on_device(chunk, device)
