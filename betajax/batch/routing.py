"""Where a batch runs: on the host, as a fused program on the CPU, or on a GPU. It is decided once, from its size."""

from collections.abc import Callable
from typing import NamedTuple

from betajax.batch.answers import Job
from betajax.batch.sources import Grouped, ModelSource
from betajax.fitting.starts import usual_start_count
from betajax.runtime.routes import Route, fusing_pays

# From whether the batch is large enough to repay a GPU, to the platform that will run it: "cpu" or "gpu".
PlatformChoice = Callable[[bool], str]

# What one evaluation of one model takes on the host, with the solver's step that follows it.
_SECONDS_PER_MODEL = 2e-6
_SECONDS_PER_ROW = 5e-8
_SECONDS_PER_CELL = 2e-9
_SECONDS_PER_COSTLY_ROW = 1e-6
_EVALUATIONS_PER_START = 5

_COMPILE_SECONDS = 2.5
_SHAPES_OF_GROUPS = 3  # groups differ in size, so they usually need several programs
_GPU_SECONDS = 30.0  # work that would take the host less than this does not repay starting a GPU and compiling for it


class Placement(NamedTuple):
    route: Route
    platform: str


def host_seconds(source: ModelSource, fits_per_model: int, starts: int | None) -> float:
    """About how long one core would take over the whole batch on the host."""
    sizes = [len(names) for names in source.columns.values()]
    models = len(source.names)
    rows = len(source.designs.positions)
    if not isinstance(source, Grouped):
        rows *= models
    per_row = _SECONDS_PER_COSTLY_ROW if source.family.is_costly else _SECONDS_PER_ROW
    per_evaluation = models * _SECONDS_PER_MODEL + rows * (per_row + _SECONDS_PER_CELL * sum(sizes))
    if starts is None:
        starts = usual_start_count(source.family, sizes)
    return fits_per_model * starts * _EVALUATIONS_PER_START * per_evaluation


def needs_fused_route(job: Job) -> bool:
    """The host takes Newton steps only."""
    return job.method.optimizer != "newton"


def place(source: ModelSource, job: Job, seconds: float, choose_platform: PlatformChoice) -> Placement:
    """`seconds` is the batch's time on the host.

    The platform sets the size of a checkpoint's chunks, so it depends on this batch alone. The route also depends on
    earlier batches of the same shape, since they share the cost of compiling.
    """
    platform = choose_platform(seconds > _GPU_SECONDS)
    if platform != "cpu" or needs_fused_route(job):
        return Placement("fused", platform)
    is_grouped = isinstance(source, Grouped)
    shape = ("batch", job, is_grouped, len(source.designs.positions), *map(len, source.columns.values()))
    compile_seconds = _COMPILE_SECONDS * _SHAPES_OF_GROUPS if is_grouped else _COMPILE_SECONDS
    return Placement("fused" if fusing_pays(shape, seconds, compile_seconds) else "host", platform)
