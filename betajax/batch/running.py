"""A planner's tasks through an executor, with retries, checkpoints and progress."""

from collections.abc import Iterator, Mapping

import numpy as np

from betajax.batch.checkpoint import Checkpoint
from betajax.batch.chunks import Chunk
from betajax.batch.executors import Executor, run_chunks
from betajax.batch.kernel import no_estimates
from betajax.batch.tasks import Planner, Task
from betajax.messages.progress import progress_bar


def run_tasks(
    planner: Planner, executor: Executor, store: Checkpoint | None, progress: bool | None
) -> tuple[Task, int]:
    """Every model's results as one task, and how many of them came from the checkpoint."""
    total, resumed = len(planner.problems.names), 0
    reduced = np.empty((total, len(planner.variants) - 1))
    whole = Task(0, no_estimates(total, len(planner.columns)), reduced, np.empty(total, object))
    with progress_bar("Fitting", total, progress) as advance:

        def keep(index: int, arrays: Mapping[str, np.ndarray]) -> None:
            for name, values in arrays.items():
                getattr(whole, name)[index * planner.models_per_task :][: len(values)] = values
            advance(len(arrays["notes"]))

        def pending() -> Iterator[tuple[Task, list[Chunk]]]:
            nonlocal resumed
            for index in range(-(-total // planner.models_per_task)):
                if store is not None and (stored := store.load(index)):
                    keep(index, stored)
                    resumed += len(stored["notes"])
                else:
                    task = planner.task(index)
                    yield task, task.chunks

        def finish(task: Task, results: list[np.ndarray]) -> None:
            task.absorb(results)
            for retry, at_limit in ((planner.retry_alone, False), (planner.retry_at_limit, True)):
                retry(task)
                if task.chunks:
                    task.absorb(executor.result(executor.submit(task.chunks)), at_limit)
            task.shared = None
            arrays = {"estimates": task.estimates, "reduced": task.reduced, "notes": task.notes}
            if store is not None:
                store.save(task.index, arrays | {"notes": task.notes.astype(str)})
            keep(task.index, arrays)

        run_chunks(executor, pending(), finish)
    return whole, resumed
