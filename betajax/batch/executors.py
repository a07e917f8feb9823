"""Where chunks run: on this machine's cores or GPUs, or on a Dask cluster. Only a few are in flight at a time."""

import collections
import concurrent.futures
import functools
import itertools
import queue
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import jax
import numpy as np

from betajax.batch.chunks import Chunk, solve
from betajax.errors import FitError
from betajax.messages.wording import require_choice
from betajax.runtime.devices import DEVICES, local_devices
from betajax.runtime.threads import core_count

Tag = TypeVar("Tag")


class Executor(Protocol):
    slots: int  # how many tasks run at once

    def choose_platform(self, repays_gpu: bool) -> str:
        """Choose the devices for a batch, before its first chunk is submitted. Return "cpu" or "gpu"."""

    def submit(self, chunks: Sequence[Chunk]) -> Any:
        """Start fitting the chunks, and return a future."""

    def result(self, future: Any) -> list[np.ndarray]:
        """Wait for each chunk's flattened answers."""

    def close(self) -> None:
        """Cancel whatever has not begun."""


def _device_for(requested: str, repays_gpu: bool) -> str:
    return "cpu" if requested == "auto" and not repays_gpu else requested


class LocalExecutor:
    """It has a thread per core, or two per GPU so that transfers overlap with work."""

    def __init__(self, device: str) -> None:
        require_choice("device", device, DEVICES)
        self.slots = 0
        self._device = device
        self._free: queue.SimpleQueue[jax.Device] = queue.SimpleQueue()
        self._pool: concurrent.futures.ThreadPoolExecutor | None = None

    def choose_platform(self, repays_gpu: bool) -> str:
        devices = local_devices(_device_for(self._device, repays_gpu))
        platform = devices[0].platform
        self.slots = max(core_count(), len(devices)) if platform == "cpu" else 2 * len(devices)
        for device in itertools.islice(itertools.cycle(devices), self.slots):
            self._free.put(device)
        self._pool = concurrent.futures.ThreadPoolExecutor(self.slots, "betajax-batch")
        return platform

    def _solve(self, chunks: Sequence[Chunk]) -> list[np.ndarray]:
        device = self._free.get()
        try:
            return [solve(chunk, device) for chunk in chunks]
        finally:
            self._free.put(device)

    def submit(self, chunks: Sequence[Chunk]) -> Any:
        assert self._pool is not None
        return self._pool.submit(self._solve, chunks)

    def result(self, future: Any) -> list[np.ndarray]:
        return future.result()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait=False, cancel_futures=True)


_turns = itertools.count()


def _solve_on_worker(chunks: Sequence[Chunk], device: str) -> list[np.ndarray]:
    devices = local_devices(device)
    chosen = devices[next(_turns) % len(devices)]
    return [solve(chunk, chosen) for chunk in chunks]


def _platform_of_worker(device: str) -> str:
    return local_devices(device)[0].platform


class DaskExecutor:
    """Each task carries its own data, so the scheduler can run it again if its worker dies."""

    def __init__(self, client: Any, device: str) -> None:
        require_choice("device", device, DEVICES)
        self._client = client
        self._device = device
        self._futures: set[Any] = set()
        self.slots = max(sum(client.nthreads().values()), 1)

    def choose_platform(self, repays_gpu: bool) -> str:
        self._device = _device_for(self._device, repays_gpu)
        return self._client.submit(_platform_of_worker, self._device, pure=False).result()

    def submit(self, chunks: Sequence[Chunk]) -> Any:
        # Dask would search a list for futures, and rebuild it; it passes a partial function through whole.
        future = self._client.submit(functools.partial(_solve_on_worker, chunks, self._device), pure=False)
        self._futures.add(future)
        return future

    def result(self, future: Any) -> list[np.ndarray]:
        from distributed import KilledWorker

        try:
            return future.result()
        except (KilledWorker, concurrent.futures.CancelledError) as error:
            raise FitError(f"The Dask cluster could not finish a chunk: {error}") from error
        finally:
            self._futures.discard(future)

    def close(self) -> None:
        if self._futures:
            self._client.cancel(list(self._futures))


def run_chunks(
    executor: Executor, tasks: Iterable[tuple[Tag, Sequence[Chunk]]], sink: Callable[[Tag, list[np.ndarray]], None]
) -> None:
    """Fit each task's chunks, and hand their results to `sink` in order, on the calling thread."""
    in_flight: collections.deque[tuple[Tag, Any]] = collections.deque()
    for tag, chunks in tasks:
        in_flight.append((tag, executor.submit(chunks)))
        while in_flight and (len(in_flight) > 3 * executor.slots or in_flight[0][1].done()):
            tag, future = in_flight.popleft()
            sink(tag, executor.result(future))
    for tag, future in in_flight:
        sink(tag, executor.result(future))
