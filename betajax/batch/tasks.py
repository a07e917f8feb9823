"""A batch cut into tasks and chunks, and the chunks' answers put back under the models' own terms."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from betajax.batch.answers import SCALAR_FIELDS, Answers, Job, ModelArrays, no_answers, unflatten
from betajax.batch.chunks import Chunk, common_row_capacity, model_capacity, row_capacity
from betajax.batch.packing import CONSTANT, Dropped, PackedDesign, pack_design, with_own_designs, with_shared_design
from betajax.batch.routing import PlatformChoice, host_seconds, needs_fused_route, place
from betajax.batch.sources import Grouped, Member, ModelSource, SharedRows
from betajax.batch.status import Verdict, screen
from betajax.core.families import Family
from betajax.data.arrays import constant_value
from betajax.data.encoding import Matrix
from betajax.errors import DataError
from betajax.fitting.ranking import prefers_limit
from betajax.fitting.starts import plan_starts, with_spare_start
from betajax.messages import limits
from betajax.runtime.routes import Route
from betajax.solvers.base import Estimate, Status

_GROUPS_PER_TASK = 256
_TERMS_ALWAYS_PADDED = 16
_FULL_MODEL = 0  # the first variant, which drops nothing


class Target(NamedTuple):
    """Where a chunk's answers go."""

    variant: int
    models: np.ndarray  # among the task's
    columns: np.ndarray  # each parameter's column in the batch's table, or -1 if it is inactive
    is_limit: bool  # the chunk fits the limit of the models' family


class _Shape(NamedTuple):
    """Models with their own rows can share a chunk if they agree in this."""

    family: Family
    is_limit: bool
    sizes: tuple[int, ...]
    row_capacity: int


def _as_estimates(verdicts: np.ndarray, heights: np.ndarray) -> Estimate:
    """Each model's search as the ranking sees it: one start, which ended at the search's height."""
    status = np.where(verdicts == Verdict.OK, Status.CONVERGED.value, Status.STALLED.value)
    return Estimate(point=None, value=heights[None], factor=None, status=status[None], evaluations=None)


@dataclass
class Task:
    """Consecutive models: the chunks to fit, and the results so far. A checkpoint stores one task per file."""

    index: int
    answers: np.ndarray  # each model's flattened `Answers`
    reduced: np.ndarray  # the log-likelihood without each tested term
    notes: np.ndarray
    chunks: list[Chunk] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    shared: tuple[np.ndarray, np.ndarray] | None = None  # responses and weights, kept for a second attempt

    def absorb(self, results: Sequence[np.ndarray]) -> None:
        """Take in the chunks' flattened answers. Those of a family's limit come after the family's own."""
        verdicts = np.full((1 + self.reduced.shape[1], len(self.notes)), np.nan)
        heights = np.full(verdicts.shape, np.nan)
        for target, flattened in zip(self.targets, results, strict=True):
            answers = unflatten(flattened)
            fits = (target.variant, target.models)
            if target.is_limit:
                at_limit = _as_estimates(answers.verdict, answers.height)
                accepted = prefers_limit(at_limit, _as_estimates(verdicts[fits], heights[fits]), 1.0)
            else:
                accepted = answers.verdict == Verdict.OK
                verdicts[fits] = answers.verdict
                heights[fits] = answers.height
                if target.variant == _FULL_MODEL:
                    unflatten(self.answers).verdict[target.models] = answers.verdict
            self._keep(target, answers, accepted)
        self.chunks = []
        self.targets = []

    def _keep(self, target: Target, answers: Answers, accepted: np.ndarray) -> None:
        models = target.models[accepted]
        if target.variant != _FULL_MODEL:
            self.reduced[models, target.variant - 1] = answers.loglik[accepted]
            return
        if target.is_limit:
            self.answers[models] = np.nan  # the limit lacks a parameter of the fit that it replaces
        kept = unflatten(self.answers)
        for into, values in zip(kept[:SCALAR_FIELDS], answers[:SCALAR_FIELDS], strict=True):
            into[models] = values[accepted]
        model, parameter = np.nonzero((target.columns >= 0) & accepted[:, None])
        column = np.broadcast_to(target.columns, answers.params.shape)[model, parameter]
        for into, values in zip(kept[SCALAR_FIELDS:], answers[SCALAR_FIELDS:], strict=True):
            into[target.models[model], column] = values[model, parameter]


def _families_to_fit(family: Family, responses: np.ndarray) -> Iterator[tuple[Family, bool, np.ndarray]]:
    """Each family that some of the responses need, whether it is the limit, and which responses those are.

    As in a single fit, a family depends on the bounds that the response reaches. The limit comes last.
    """
    if family.limit is None and family.for_bounds_reached(False, False) == family.for_bounds_reached(True, True):
        yield family, False, np.ones(len(responses), bool)
        return
    reaches_low = (responses == 0).any(axis=1)
    reaches_high = (responses == 1).any(axis=1)
    needed: dict[Family, np.ndarray] = {}
    for low, high in sorted(set(zip(reaches_low.tolist(), reaches_high.tolist(), strict=True))):
        own = family.for_bounds_reached(low, high)
        needed[own] = needed.get(own, False) | ((reaches_low == low) & (reaches_high == high))
    for own, needs_it in needed.items():
        yield own, False, needs_it
    if family.limit is not None:
        yield family.limit, True, ~reaches_low & ~reaches_high


def _require_few_parameters(count: int) -> None:
    limits.require_within(limits.PARAMETERS, count, "The number of parameters", "Use fewer terms.")


class Planner:
    """Makes a batch's tasks. `variants` lists the columns to drop for each fit of a model, beginning with none."""

    def __init__(
        self,
        source: ModelSource,
        job: Job,
        variants: Sequence[Dropped],
        starts: int | None,
        seed: int,
        choose_platform: PlatformChoice,
    ) -> None:
        self.source = source
        self.variants = variants
        self._job = job
        self._starts = starts
        self._seed = seed
        self._matrices = dict(zip(source.family.submodels, source.designs.matrices, strict=True))
        self._sizes = {
            submodel: CONSTANT if constant_value(matrix) else len(matrix.names)
            for submodel, matrix in self._matrices.items()
        }
        self._shared_designs: dict[Family, list[PackedDesign]] = {}
        parameters = [(submodel, name) for submodel, names in source.columns.items() for name in names]
        self.columns = {parameter: column for column, parameter in enumerate(parameters)}
        cells = len(source.names) * len(parameters)
        limits.require_within(limits.BATCH_RESULT_CELLS, cells, "Models × parameters", "Split the batch.")

        self.placement = place(source, job, host_seconds(source, len(variants), starts), choose_platform)
        self.models_per_task = _GROUPS_PER_TASK
        if isinstance(source, SharedRows):
            _require_few_parameters(len(parameters))
            rows = len(source.designs.positions)
            self.models_per_task = model_capacity(self.placement.platform, rows, len(parameters))
            if defect := self._shared_variants(source.family)[_FULL_MODEL].defect:
                raise DataError(defect)

    def task(self, index: int) -> Task:
        """The task with this index, with its models screened and its chunks ready to fit."""
        start = index * self.models_per_task
        count = min(self.models_per_task, len(self.source.names) - start)
        reduced = np.full((count, len(self.variants) - 1), np.nan)
        task = Task(index, no_answers(count, len(self.columns)), reduced, np.full(count, "", object))
        if isinstance(self.source, SharedRows):
            task.shared = self.source.read(start, start + count)
            self._add_shared(task, *task.shared)
        else:
            self._add_members(task, range(count), self.placement.route)
        return task

    def retry_alone(self, task: Task) -> None:
        """Give a design of their own to the models whose rows do not span the shared one, as a single fit would."""
        if task.shared is not None:
            models = np.flatnonzero(unflatten(task.answers).verdict == Verdict.COLLINEAR)
            # Building these designs takes longer than fitting them, so another program would not pay.
            self._add_members(task, models.tolist(), "fused" if needs_fused_route(self._job) else "host")

    def _variants(self, family: Family, matrices: Mapping[str, Matrix], sizes: Sequence[int]) -> list[PackedDesign]:
        own = {submodel: matrices[submodel] for submodel in family.submodels}
        return [pack_design(own, sizes, dropped) for dropped in self.variants]

    def _shared_variants(self, family: Family) -> list[PackedDesign]:
        if family not in self._shared_designs:
            sizes = [self._sizes[submodel] for submodel in family.submodels]
            self._shared_designs[family] = self._variants(family, self._matrices, sizes)
        return self._shared_designs[family]

    def _add_shared(self, task: Task, responses: np.ndarray, weights: np.ndarray) -> None:
        count, rows = responses.shape
        answers = unflatten(task.answers)
        answers.rows[:] = rows - np.count_nonzero(np.isnan(responses), axis=1)
        answers.verdict[:] = screen(self.source.family, responses, self.source.bounds_given)
        # With too few rows for the whole design, a model may still have enough for the levels that it has.
        answers.verdict[(answers.verdict == Verdict.OK) & (answers.rows < len(self.columns))] = Verdict.COLLINEAR

        capacity = (self.models_per_task, row_capacity(rows))
        for family, is_limit, needs_it in _families_to_fit(self.source.family, responses):
            models = np.flatnonzero(needs_it & (answers.verdict == Verdict.OK))
            if not len(models):
                continue
            chosen = slice(None) if len(models) == count else models
            data = (responses[chosen], weights if weights.ndim == 1 else weights[chosen])
            for variant, design in enumerate(self._shared_variants(family)):
                arrays = with_shared_design(design, *data)
                task.chunks.append(self._chunk(family, [design], arrays, self.placement.route, capacity))
                task.targets.append(Target(variant, models, self._columns_of([design]), is_limit))

    def _member(self, task: Task, model: int) -> Member:
        if isinstance(self.source, Grouped):
            return self.source.member(task.index * self.models_per_task + model)
        assert task.shared is not None
        responses, weights = task.shared
        rows = np.flatnonzero(~np.isnan(responses[model]))
        return Member(rows, responses[model, rows], np.broadcast_to(weights, responses.shape)[model, rows])

    def _add_members(self, task: Task, models: Iterable[int], route: Route) -> None:
        answers = unflatten(task.answers)
        members = {model: self._member(task, model) for model in models}
        by_shape: dict[_Shape, dict[int, list[PackedDesign]]] = defaultdict(dict)
        for model, member in members.items():
            answers.rows[model] = len(member.rows)
            answers.verdict[model], task.notes[model], fits = self._prepare(member)
            for shape, variants in fits.items():
                by_shape[shape][model] = variants

        for shape in sorted(by_shape, key=lambda shape: shape.is_limit):
            variants_of = by_shape[shape]
            parameters = sum(max(size, 1) for size in shape.sizes)
            most_models = model_capacity(self.placement.platform, 2 * shape.row_capacity, parameters)
            most_models = min(most_models, _GROUPS_PER_TASK)
            alike = list(variants_of)
            for first in range(0, len(alike), most_models):
                chosen = alike[first : first + most_models]
                responses = [members[model].response for model in chosen]
                weights = [members[model].weights for model in chosen]
                for variant in range(len(self.variants)):
                    designs = [variants_of[model][variant] for model in chosen]
                    arrays = with_own_designs(designs, responses, weights)
                    capacity = (most_models, shape.row_capacity)
                    task.chunks.append(self._chunk(shape.family, designs, arrays, route, capacity))
                    task.targets.append(Target(variant, np.array(chosen), self._columns_of(designs), shape.is_limit))

    def _prepare(self, member: Member) -> tuple[int, str, dict[_Shape, list[PackedDesign]]]:
        """A verdict, a note, and each variant's design for each family that the model is to be fitted with."""
        source = self.source
        if verdict := screen(source.family, member.response[None], source.bounds_given)[0]:
            return verdict, "", {}
        rows = common_row_capacity(len(member.rows))
        fits = {}
        try:
            matrices = dict(zip(self._matrices, source.designs.rebuild(member.rows), strict=True))
            for family, is_limit, needs_it in _families_to_fit(source.family, member.response[None]):
                if not needs_it[0]:
                    continue
                parameters = [(submodel, name) for submodel in family.submodels for name in matrices[submodel].names]
                if len(member.rows) < len(parameters):
                    return Verdict.TOO_FEW_ROWS, "", {}
                if not self.columns.keys() >= set(parameters):
                    raise DataError("Its terms are not among those of the whole table.")
                _require_few_parameters(len(parameters))
                sizes = tuple(self._padded_size(submodel, matrices[submodel]) for submodel in family.submodels)
                variants = self._variants(family, matrices, sizes)
                if defect := variants[_FULL_MODEL].defect:
                    return Verdict.COLLINEAR, defect, {}
                fits[_Shape(family, is_limit, sizes, rows)] = variants
        except DataError as error:
            return Verdict.BAD_DESIGN, str(error), {}
        return Verdict.OK, self._note_on_design(matrices), fits

    def _padded_size(self, submodel: str, matrix: Matrix) -> int:
        power_of_two = 1 << (len(matrix.names) - 1).bit_length()
        return min(self._sizes[submodel], max(_TERMS_ALWAYS_PADDED, power_of_two))

    def _note_on_design(self, matrices: Mapping[str, Matrix]) -> str:
        notes = set()
        for submodel, matrix in matrices.items():
            for name in set(matrix.left_out) - set(self._matrices[submodel].left_out):
                notes.add(f"'{name}' is left out, as other columns span it.")
            for factor, groups in matrix.groups.items():
                baseline = self._matrices[submodel].groups[factor].levels[0]
                if groups.levels[0] != baseline:
                    notes.add(f"'{factor}' lacks its baseline '{baseline}', so it is '{groups.levels[0]}'.")
        return " ".join(sorted(notes))

    def _columns_of(self, designs: Sequence[PackedDesign]) -> np.ndarray:
        return np.array([[self.columns[name] if name else -1 for name in design.names] for design in designs])

    def _chunk(
        self,
        family: Family,
        designs: Sequence[PackedDesign],
        arrays: ModelArrays,
        route: Route,
        capacity: tuple[int, int],
    ) -> Chunk:
        """`capacity` counts the models and the rows that a fused program is compiled for."""
        sizes = tuple(design.terms for design in arrays.designs)
        varying = tuple(sorted({column for design in designs for column in design.varying}))
        plan = plan_starts(family, sizes, varying, self._starts, self._seed)
        plan = with_spare_start(plan, max(design.leverage for design in designs))
        method = self._job.method._replace(family=family)
        if self._starts is None:
            method = method._replace(policy=method.policy._replace(basin_parameters=sizes[0]))
        return Chunk(self._job._replace(method=method), arrays, plan, route, *capacity)
