"""Run a planner's tasks through an executor, with retries, checkpoints and progress."""

from collections.abc import Iterator, Mapping

import numpy as np

from betajax.batch.answers import no_answers
from betajax.batch.checkpoint import Checkpoint
from betajax.batch.chunks import Chunk
from betajax.batch.executors import Executor, run_chunks
from betajax.batch.tasks import Planner, Task
from betajax.messages.progress import progress_bar


def run_tasks(
    planner: Planner, executor: Executor, checkpoint: Checkpoint | None, progress: bool | None
) -> tuple[Task, int]:
    """Return every model's results as one task, and how many of them came from the checkpoint."""
    total = len(planner.source.names)
    reduced = np.empty((total, len(planner.variants) - 1))
    whole = Task(0, no_answers(total, len(planner.columns)), reduced, np.empty(total, object))
    resumed = 0

    with progress_bar("Fitting", total, progress) as advance:

        def keep(index: int, arrays: Mapping[str, np.ndarray]) -> None:
            first = index * planner.models_per_task
            for name, values in arrays.items():
                getattr(whole, name)[first : first + len(values)] = values
            advance(len(arrays["notes"]))

        def pending() -> Iterator[tuple[Task, list[Chunk]]]:
            nonlocal resumed
            for index in range(-(-total // planner.models_per_task)):
                if checkpoint is not None and (stored := checkpoint.load(index)):
                    keep(index, stored)
                    resumed += len(stored["notes"])
                else:
                    task = planner.task(index)
                    yield task, task.chunks

        def finish(task: Task, results: list[np.ndarray]) -> None:
            task.absorb(results)
            planner.retry_alone(task)
            if task.chunks:
                task.absorb(executor.result(executor.submit(task.chunks)))
            task.shared = None
            arrays = {"answers": task.answers, "reduced": task.reduced, "notes": task.notes}
            if checkpoint is not None:
                checkpoint.save(task.index, arrays | {"notes": task.notes.astype(str)})
            keep(task.index, arrays)

        run_chunks(executor, pending(), finish)
    return whole, resumed
