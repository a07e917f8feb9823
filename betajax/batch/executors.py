"""Where chunks run: on this machine's cores or GPUs, or on a Dask cluster. Only a few are in flight at a time."""

import collections
import concurrent.futures
import functools
import itertools
import queue
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from betajax.batch.chunks import Chunk, solve
from betajax.errors import FitError
from betajax.messages.wording import require_choice
from betajax.runtime.devices import DEVICES, local_devices
from betajax.runtime.threads import core_count

Tag = TypeVar("Tag")


class Executor(Protocol):
    platform: str
    slots: int

    def submit(self, chunks: Sequence[Chunk]) -> Any:
        """A future of each chunk's results."""

    def result(self, future: Any) -> list[np.ndarray]: ...

    def close(self) -> None: ...


class LocalExecutor:
    """A thread per core, or two per GPU so that transfers overlap with work."""

    def __init__(self, device: str) -> None:
        devices = local_devices(device)
        self.platform = devices[0].platform
        self.slots = max(core_count(), len(devices)) if self.platform == "cpu" else 2 * len(devices)
        self._free: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for one in itertools.islice(itertools.cycle(devices), self.slots):
            self._free.put(one)
        self._pool = concurrent.futures.ThreadPoolExecutor(self.slots, "betajax-batch")

    def _solve(self, chunks: Sequence[Chunk]) -> list[np.ndarray]:
        device = self._free.get()
        try:
            return [solve(chunk, device) for chunk in chunks]
        finally:
            self._free.put(device)

    def submit(self, chunks: Sequence[Chunk]) -> Any:
        return self._pool.submit(self._solve, chunks)

    def result(self, future: Any) -> list[np.ndarray]:
        return future.result()

    def close(self) -> None:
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
        self._client, self._device = client, device
        self._futures: set[Any] = set()
        self.platform = client.submit(_platform_of_worker, device, pure=False).result()
        self.slots = max(sum(client.nthreads().values()), 1)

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
