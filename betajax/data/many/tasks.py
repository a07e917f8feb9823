"""Problems cut into tasks for the batch engine, and the engine's results put back under the models' own terms."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from betajax import limits
from betajax.batch.chunks import Chunk, chunk_capacity, padded_rows
from betajax.batch.kernel import Job, Problem, no_estimates, unflatten
from betajax.batch.status import Verdict, screen
from betajax.data.arrays import constant_value
from betajax.data.encoding import Matrix
from betajax.data.many.packing import Dropped, PackedDesign, Shape, pack_design
from betajax.data.many.problems import Grouped, Member, Problems, SharedRows
from betajax.errors import DataError
from betajax.estimators.starts import plan_starts, with_spare_start

_GROUPS_PER_TASK = 256
_TERMS_ALWAYS_PADDED = 16


@dataclass
class Task:
    """Consecutive models: the chunks to fit, and the results so far."""

    index: int
    estimates: np.ndarray  # a row of flattened `Estimates` per model
    reduced: np.ndarray  # the log-likelihood without each tested term
    notes: np.ndarray
    chunks: list[Chunk] = field(default_factory=list)
    # Per chunk: which variant it is (0 is the full model), its models, and each parameter's column or -1.
    targets: list[tuple[int, np.ndarray, np.ndarray]] = field(default_factory=list)
    shared: tuple[np.ndarray, np.ndarray] | None = None  # responses and weights, kept for a second attempt

    def absorb(self, results: Sequence[np.ndarray]) -> None:
        ours = unflatten(self.estimates)
        for (variant, models, places), result in zip(self.targets, results, strict=True):
            theirs = unflatten(result)
            fitted = theirs.verdict == Verdict.OK
            if variant:
                self.reduced[models, variant - 1] = np.where(fitted, theirs.loglik, np.nan)
                continue
            ours.verdict[models] = theirs.verdict
            model, parameter = np.nonzero((places >= 0) & fitted[:, None])
            column = np.broadcast_to(places, theirs.params.shape)[model, parameter]
            for into, values in zip(ours[1:], theirs[1:], strict=True):
                if values.ndim == 1:
                    into[models[fitted]] = values[fitted]
                else:
                    into[models[model], column] = values[model, parameter]
        self.chunks, self.targets = [], []


class Planner:
    """Makes tasks. `variants` lists the columns to drop for each fit of a model, beginning with none."""

    def __init__(
        self, problems: Problems, job: Job, variants: Sequence[Dropped], starts: int | None, seed: int, platform: str
    ) -> None:
        self._problems, self._job, self._variants = problems, job, variants
        self._starts, self._seed, self._platform = starts, seed, platform
        matrices = problems.designs.matrices
        every = [(index, name) for index, matrix in enumerate(matrices) for name in matrix.names]
        self._columns = {name: column for column, name in enumerate(every)}
        self._sizes = tuple(0 if constant_value(matrix) else len(matrix.names) for matrix in matrices)
        limits.require_within(
            limits.BATCH_RESULT_CELLS, len(problems.names) * len(every), "Models × parameters", "Split the batch."
        )
        self.models_per_task = _GROUPS_PER_TASK
        if isinstance(problems, SharedRows):
            rows = len(problems.designs.positions)
            limits.require_within(limits.PARAMETERS, len(every), "The number of parameters", "Use fewer terms.")
            self.models_per_task = chunk_capacity(platform, rows, len(every))
            self._shape = Shape(*padded_rows(rows, steps_per_doubling=8), self._sizes)
            self._shared = self._pack(matrices, self._shape)
            if defect := self._shared[0].defect:
                raise DataError(defect)

    def _pack(self, matrices: Sequence[Matrix], shape: Shape) -> list[PackedDesign]:
        return [pack_design(matrices, self._problems.family.submodels, shape, dropped) for dropped in self._variants]

    def task(self, index: int) -> Task:
        problems, start = self._problems, index * self.models_per_task
        count = min(self.models_per_task, len(problems.names) - start)
        reduced = np.full((count, len(self._variants) - 1), np.nan)
        task = Task(index, no_estimates(count, len(self._columns)), reduced, np.full(count, "", object))
        if isinstance(problems, Grouped):
            self._add_members(task, {model: problems.member(start + model) for model in range(count)})
            return task

        assert isinstance(problems, SharedRows)
        task.shared = responses, weights = problems.read(start, start + count)
        verdicts, outcome = screen(problems.family, responses, problems.bounds_given), unflatten(task.estimates)
        outcome.rows[:] = responses.shape[1] - np.count_nonzero(np.isnan(responses), axis=1)
        # With too few rows for the whole design, a model may still have enough for the levels that it has.
        outcome.verdict[:] = np.where(
            (verdicts == Verdict.OK) & (outcome.rows < len(self._columns)), Verdict.COLLINEAR, verdicts
        )
        if len(models := np.flatnonzero(outcome.verdict == Verdict.OK)):
            chosen = slice(None) if len(models) == count else models
            data: Any = {
                "response": self._shape.rows(responses[chosen], np.nan),
                "weights": self._shape.rows(weights if weights.ndim == 1 else weights[chosen]),
            }
            for variant, design in enumerate(self._shared):
                self._add_chunk(task, variant, models, [design], design.problem._replace(**data), self.models_per_task)
        return task

    def retry(self, task: Task) -> None:
        """Give a design of their own to the models whose rows do not span the shared one, as a single fit would."""
        if task.shared is None:
            return
        (responses, weights), task.shared = task.shared, None
        members = {}
        for model in np.flatnonzero(unflatten(task.estimates).verdict == Verdict.COLLINEAR).tolist():
            rows = np.flatnonzero(~np.isnan(responses[model]))
            members[model] = Member(
                rows, responses[model, rows], np.broadcast_to(weights, responses.shape)[model, rows]
            )
        self._add_members(task, members)

    def _add_members(self, task: Task, members: dict[int, Member]) -> None:
        outcome = unflatten(task.estimates)
        by_shape: dict[Shape, list[tuple[int, list[PackedDesign]]]] = defaultdict(list)
        for model, member in members.items():
            outcome.rows[model] = len(member.rows)
            outcome.verdict[model], task.notes[model], packed = self._prepare(member)
            if packed:
                by_shape[packed[0]].append((model, packed[1]))
        for shape, entries in by_shape.items():
            parameters = len(entries[0][1][0].names)
            capacity = min(chunk_capacity(self._platform, 2 * shape.blocks * shape.width, parameters), _GROUPS_PER_TASK)
            for first in range(0, len(entries), capacity):
                models, designs = zip(*entries[first : first + capacity], strict=True)
                data = {
                    "response": np.stack([shape.rows(members[model].response, np.nan) for model in models]),
                    "weights": np.stack([shape.rows(members[model].weights) for model in models]),
                }
                for variant, alike in enumerate(zip(*designs, strict=True)):
                    problem = jax.tree.map(lambda *arrays: np.stack(arrays), *(design.problem for design in alike))
                    self._add_chunk(task, variant, np.array(models), alike, problem._replace(**data), capacity)

    def _prepare(self, member: Member) -> tuple[int, str, Any]:
        """A verdict, a note, and unless the verdict rules a fit out, a shape with each variant's design."""
        problems = self._problems
        if verdict := screen(problems.family, member.response[None], problems.bounds_given)[0]:
            return verdict, "", None
        try:
            matrices = problems.designs.rebuild(member.rows)
            own = [len(matrix.names) for matrix in matrices]
            if len(member.rows) < sum(own):
                return Verdict.TOO_FEW_ROWS, "", None
            if any(
                (index, name) not in self._columns for index, matrix in enumerate(matrices) for name in matrix.names
            ):
                raise DataError("Its terms are not among those of the whole table.")
            limits.require_within(limits.PARAMETERS, sum(own), "The number of parameters", "Use fewer terms.")
            sizes = (
                min(size, max(_TERMS_ALWAYS_PADDED, 1 << (terms - 1).bit_length()))
                for size, terms in zip(self._sizes, own, strict=True)
            )
            shape = Shape(*padded_rows(max(len(member.rows), 64), steps_per_doubling=0.5), tuple(sizes))
            designs = self._pack(matrices, shape)
        except DataError as error:
            return Verdict.BAD_DESIGN, str(error), None
        if designs[0].defect:
            return Verdict.COLLINEAR, designs[0].defect, None
        moved = {
            f"'{factor}' lacks its baseline '{whole.groups[factor].levels[0]}', so it is '{groups.levels[0]}'."
            for whole, matrix in zip(problems.designs.matrices, matrices, strict=True)
            for factor, groups in matrix.groups.items()
            if groups.levels[0] != whole.groups[factor].levels[0]
        }
        return Verdict.OK, " ".join(sorted(moved)), (shape, designs)

    def _add_chunk(
        self,
        task: Task,
        variant: int,
        models: np.ndarray,
        designs: Sequence[PackedDesign],
        problem: Problem,
        capacity: int,
    ) -> None:
        family, sizes = self._problems.family, tuple(basis.shape[-1] for basis in problem.bases)
        varying = tuple(sorted({column for design in designs for column in design.varying}))
        plan = plan_starts(family, sizes, varying, self._starts, self._seed)
        plan = with_spare_start(plan, max(design.leverage for design in designs))
        method = self._job.method
        if self._starts is None:
            method = method._replace(policy=method.policy._replace(deciding=sizes[0]))
        task.chunks.append(Chunk(self._job._replace(method=method), problem, plan, capacity))
        places = np.array([[self._columns[name] if name else -1 for name in design.names] for design in designs])
        task.targets.append((variant, models, places))
