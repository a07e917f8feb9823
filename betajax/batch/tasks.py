"""Problems cut into tasks for the batch engine, and the engine's results put back under the models' own terms."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from betajax.batch.chunks import Chunk, chunk_capacity, padded_rows
from betajax.batch.kernel import Job, Problem, no_estimates, unflatten
from betajax.batch.packing import Dropped, PackedDesign, Shape, pack_design
from betajax.batch.problems import Grouped, Member, Problems, SharedRows
from betajax.batch.status import Verdict, screen
from betajax.core.families import Family
from betajax.data.arrays import constant_value
from betajax.data.encoding import Matrix
from betajax.errors import DataError
from betajax.fitting.ranking import reaches
from betajax.fitting.starts import plan_starts, with_spare_start
from betajax.messages import limits

_GROUPS_PER_TASK = 256
_TERMS_ALWAYS_PADDED = 16


class Target(NamedTuple):
    """Where a chunk's results go."""

    variant: int  # 0 is the full model
    models: np.ndarray
    places: np.ndarray  # each parameter's column, or -1


@dataclass
class Task:
    """Consecutive models: the chunks to fit, and the results so far."""

    index: int
    estimates: np.ndarray  # a row of flattened `Estimates` per model
    reduced: np.ndarray  # the log-likelihood without each tested term
    notes: np.ndarray
    chunks: list[Chunk] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    shared: tuple[np.ndarray, np.ndarray] | None = None  # responses and weights, kept for further attempts
    # By (variant, model), the height reached without a maximum. A fit of the family's limit must equal it to count.
    reached: dict[tuple[int, int], float] = field(default_factory=dict)

    def absorb(self, results: Sequence[np.ndarray], at_limit: bool = False) -> None:
        ours = unflatten(self.estimates)
        for (variant, models, places), result in zip(self.targets, results, strict=True):
            theirs = unflatten(result)
            fitted = theirs.verdict == Verdict.OK
            if at_limit:
                heights = [self.reached.get((variant, model), np.inf) for model in models.tolist()]
                fitted &= reaches(theirs.loglik, np.array(heights))
            else:
                for at in np.flatnonzero(theirs.verdict == Verdict.NO_MAXIMUM):
                    self.reached[variant, int(models[at])] = theirs.loglik[at]
            if variant:
                self.reduced[models[fitted], variant - 1] = theirs.loglik[fitted]
                continue
            updated = fitted if at_limit else slice(None)
            ours.verdict[models[updated]] = theirs.verdict[updated]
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
        self.problems, self._job, self.variants = problems, job, variants
        self._starts, self._seed, self._platform = starts, seed, platform
        self._matrices = dict(zip(problems.family.submodels, problems.designs.matrices, strict=True))
        every = [(submodel, name) for submodel, names in problems.columns.items() for name in names]
        self.columns = {name: column for column, name in enumerate(every)}
        self._sizes = {
            key: 0 if constant_value(matrix) else len(matrix.names) for key, matrix in self._matrices.items()
        }
        limits.require_within(
            limits.BATCH_RESULT_CELLS, len(problems.names) * len(every), "Models × parameters", "Split the batch."
        )
        self.models_per_task = _GROUPS_PER_TASK
        self._shared: dict[Family, tuple[Shape, list[PackedDesign]]] = {}
        if isinstance(problems, SharedRows):
            limits.require_within(limits.PARAMETERS, len(every), "The number of parameters", "Use fewer terms.")
            self.models_per_task = chunk_capacity(platform, len(problems.designs.positions), len(every))
            if defect := self._shared_designs(problems.family)[1][0].defect:
                raise DataError(defect)

    def _pack(self, family: Family, matrices: Mapping[str, Matrix], shape: Shape) -> list[PackedDesign]:
        own = {submodel: matrices[submodel] for submodel in family.submodels}
        return [pack_design(own, shape, dropped) for dropped in self.variants]

    def _shared_designs(self, family: Family) -> tuple[Shape, list[PackedDesign]]:
        if family not in self._shared:
            rows = padded_rows(len(self.problems.designs.positions), steps_per_doubling=8)
            shape = Shape(*rows, tuple(self._sizes[submodel] for submodel in family.submodels))
            self._shared[family] = shape, self._pack(family, self._matrices, shape)
        return self._shared[family]

    def _by_family(self, responses: np.ndarray, models: np.ndarray) -> dict[Family, np.ndarray]:
        """Each model's family is settled on its own response."""
        family = self.problems.family
        if family.settled(False, False) == family.settled(True, True):
            return {family: models} if len(models) else {}
        pattern = ((responses == 0).any(axis=1) + 2 * (responses == 1).any(axis=1))[models]
        return {family.settled(bool(one & 1), bool(one & 2)): models[pattern == one] for one in np.unique(pattern)}

    def task(self, index: int) -> Task:
        problems, start = self.problems, index * self.models_per_task
        count = min(self.models_per_task, len(problems.names) - start)
        reduced = np.full((count, len(self.variants) - 1), np.nan)
        task = Task(index, no_estimates(count, len(self.columns)), reduced, np.full(count, "", object))
        if not isinstance(problems, SharedRows):
            self._add_members(task, range(count))
            return task

        task.shared = responses, weights = problems.read(start, start + count)
        verdicts, outcome = screen(problems.family, responses, problems.bounds_given), unflatten(task.estimates)
        outcome.rows[:] = responses.shape[1] - np.count_nonzero(np.isnan(responses), axis=1)
        # With too few rows for the whole design, a model may still have enough for the levels that it has.
        outcome.verdict[:] = np.where(
            (verdicts == Verdict.OK) & (outcome.rows < len(self.columns)), Verdict.COLLINEAR, verdicts
        )
        for family, models in self._by_family(responses, np.flatnonzero(outcome.verdict == Verdict.OK)).items():
            (shape, designs), chosen = self._shared_designs(family), slice(None) if len(models) == count else models
            data: Any = {
                "response": shape.rows(responses[chosen], np.nan),
                "weights": shape.rows(weights if weights.ndim == 1 else weights[chosen]),
            }
            for variant, design in enumerate(designs):
                problem = design.problem._replace(**data)
                self._add_chunk(task, family, variant, models, [design], problem, self.models_per_task)
        return task

    def retry_alone(self, task: Task) -> None:
        """Give a design of their own to the models whose rows do not span the shared one, as a single fit would."""
        if task.shared is not None:
            self._add_members(task, np.flatnonzero(unflatten(task.estimates).verdict == Verdict.COLLINEAR).tolist())

    def retry_at_limit(self, task: Task) -> None:
        """A model with no maximum may be heading for the family's limit, as a single fit would find."""
        if (limit := self.problems.family.limit) is not None:
            models = {model for _, model in task.reached}
            inside = [
                model for model in sorted(models) if limit.is_density_at(self._member(task, model).response).all()
            ]
            self._add_members(task, inside, limit)

    def _member(self, task: Task, model: int) -> Member:
        if isinstance(self.problems, Grouped):
            return self.problems.member(task.index * self.models_per_task + model)
        assert task.shared is not None
        responses, weights = task.shared
        rows = np.flatnonzero(~np.isnan(responses[model]))
        return Member(rows, responses[model, rows], np.broadcast_to(weights, responses.shape)[model, rows])

    def _add_members(self, task: Task, models: Iterable[int], limit: Family | None = None) -> None:
        outcome, members = unflatten(task.estimates), {model: self._member(task, model) for model in models}
        by_shape: dict[tuple[Family, Shape], list[tuple[int, list[PackedDesign]]]] = defaultdict(list)
        for model, member in members.items():
            family = limit or self.problems.family.settled(0 in member.response, 1 in member.response)
            verdict, note, packed = self._prepare(family, member)
            if limit is None:
                outcome.rows[model], outcome.verdict[model], task.notes[model] = len(member.rows), verdict, note
            if packed:
                by_shape[family, packed[0]].append((model, packed[1]))
        for (family, shape), entries in by_shape.items():
            parameters = len(entries[0][1][0].names)
            capacity = min(chunk_capacity(self._platform, 2 * shape.blocks * shape.width, parameters), _GROUPS_PER_TASK)
            for first in range(0, len(entries), capacity):
                some, designs = zip(*entries[first : first + capacity], strict=True)
                data = {
                    "response": np.stack([shape.rows(members[model].response, np.nan) for model in some]),
                    "weights": np.stack([shape.rows(members[model].weights) for model in some]),
                }
                for variant, alike in enumerate(zip(*designs, strict=True)):
                    problem = jax.tree.map(lambda *arrays: np.stack(arrays), *(design.problem for design in alike))
                    self._add_chunk(task, family, variant, np.array(some), alike, problem._replace(**data), capacity)

    def _prepare(self, family: Family, member: Member) -> tuple[int, str, Any]:
        """A verdict, a note, and unless the verdict rules a fit out, a shape with each variant's design."""
        problems = self.problems
        if verdict := screen(family, member.response[None], problems.bounds_given)[0]:
            return verdict, "", None
        try:
            matrices = dict(zip(self._matrices, problems.designs.rebuild(member.rows), strict=True))
            own = {submodel: len(matrices[submodel].names) for submodel in family.submodels}
            if len(member.rows) < sum(own.values()):
                return Verdict.TOO_FEW_ROWS, "", None
            if any((key, name) not in self.columns for key, matrix in matrices.items() for name in matrix.names):
                raise DataError("Its terms are not among those of the whole table.")
            limits.require_within(limits.PARAMETERS, sum(own.values()), "The number of parameters", "Use fewer terms.")
            sizes = (
                min(self._sizes[submodel], max(_TERMS_ALWAYS_PADDED, 1 << (terms - 1).bit_length()))
                for submodel, terms in own.items()
            )
            shape = Shape(*padded_rows(max(len(member.rows), 64), steps_per_doubling=0.5), tuple(sizes))
            designs = self._pack(family, matrices, shape)
        except DataError as error:
            return Verdict.BAD_DESIGN, str(error), None
        if designs[0].defect:
            return Verdict.COLLINEAR, designs[0].defect, None
        moved = {
            f"'{factor}' lacks its baseline '{whole.groups[factor].levels[0]}', so it is '{groups.levels[0]}'."
            for whole, matrix in zip(self._matrices.values(), matrices.values(), strict=True)
            for factor, groups in matrix.groups.items()
            if groups.levels[0] != whole.groups[factor].levels[0]
        }
        return Verdict.OK, " ".join(sorted(moved)), (shape, designs)

    def _add_chunk(
        self,
        task: Task,
        family: Family,
        variant: int,
        models: np.ndarray,
        designs: Sequence[PackedDesign],
        problem: Problem,
        capacity: int,
    ) -> None:
        sizes = tuple(basis.shape[-1] for basis in problem.bases)
        varying = tuple(sorted({column for design in designs for column in design.varying}))
        plan = plan_starts(family, sizes, varying, self._starts, self._seed)
        plan = with_spare_start(plan, max(design.leverage for design in designs))
        method = self._job.method._replace(family=family)
        if self._starts is None:
            method = method._replace(policy=method.policy._replace(basin_parameters=sizes[0]))
        task.chunks.append(Chunk(self._job._replace(method=method), problem, plan, capacity))
        places = np.array([[self.columns[name] if name else -1 for name in design.names] for design in designs])
        task.targets.append(Target(variant, models, places))
