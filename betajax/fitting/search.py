"""Multi-start maximum likelihood. With many rows, the starts are searched on a sample and finished on all rows."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from betajax.core.design import Constant, Indexed
from betajax.core.families import Family
from betajax.core.likelihood import Likelihood
from betajax.core.packing import SMALL_ROWS, PackedRows, spread_rows
from betajax.core.rows import HostRows, Rows
from betajax.fitting.objective import fused_evaluator, host_seconds, objective_of
from betajax.fitting.starts import Plan, fused_starts, plan_starts, starts_from, usual_start_count, with_spare_start
from betajax.runtime.compilation import Program
from betajax.runtime.devices import is_one_cpu, local_devices
from betajax.runtime.routes import fusing_pays
from betajax.solvers.base import Estimate, Objective, Policy, Status
from betajax.solvers.multistart import SEARCHES, Starts, search_by_newton, search_together

_SAMPLE_ROWS = 512
_SAMPLE_ROWS_PER_PARAMETER = 30
_MOST_DISTORTION = 3.0  # of a design's spread by a sample; more means a rare level or an outlier
_SAMPLE_GROWTH = 4
_DECISIVE_SAMPLE = 30_000
_EVALUATIONS_IF_UNCONTESTED = 8
# The last Newton step squares the error, so the tolerance only sets how stale the Hessian is: about its square root.
_FINISHING = Policy(near=True, tolerance=1e-11)
_TOLERANCE_FOR_RARE_LEVELS = 1e-17  # tolerances are per row, and a few rows among many count for little
_ROWS_FOR_A_GPU = 100_000
_USUAL_EVALUATIONS = 5  # of a first start; the others take about half as many


class Method(NamedTuple):
    family: Family
    optimizer: str
    policy: Policy


def choose_method(family: Family, optimizer: str) -> Method:
    return Method(family, "newton" if optimizer == "auto" else optimizer, Policy())


def search_rows(method: Method, rows: Rows | HostRows, starts: Starts | Plan) -> tuple[Estimate, Any]:
    """Where each start ended, and the anchor."""
    if isinstance(starts, Plan):
        starts = starts_from(method.family, rows, starts)
    objective = objective_of(Likelihood.of(method.family, rows))
    if isinstance(rows, HostRows) and rows.suits_together(starts.used - 1):
        return search_together(objective, starts, method.policy), starts.anchor
    return SEARCHES[method.optimizer](objective, starts, method.policy), starts.anchor


fused_search = Program(search_rows)


def _search(method: Method, data: PackedRows, starts: Starts | Plan, fused: bool) -> tuple[Estimate, Any]:
    if not fused:
        return search_rows(method, data.on_host(), starts)
    if method.optimizer != "newton" or not data.is_sharded:
        return jax.tree.map(np.asarray, fused_search(method, data.rows, starts))
    # The shards share the cores, so the solver's loop stays on the host.
    if isinstance(starts, Plan):
        starts = jax.device_get(fused_starts(method.family, data.rows, starts))
    assert isinstance(starts, Starts)
    return search_by_newton(Objective(fused_evaluator(method.family, data)), starts, method.policy), starts.anchor


def _longest_row(data: PackedRows, submodel: int) -> float:
    """The largest squared length of a whitened row, which is its leverage times the number of rows."""
    design = data.rows.blocks.designs[submodel]
    if isinstance(design, Constant | Indexed):
        return np.max(design.squared_lengths())
    columns = data.columns(submodel)
    return np.einsum("btr,btr->br", columns, columns).max()


def _varying_columns(data: PackedRows, submodel: int) -> tuple[int, ...]:
    """Whitened columns have mean square 1, so a constant one has mean ±1."""
    design = data.rows.blocks.designs[submodel]
    if isinstance(design, Constant):
        return ()
    sums = design.columns.sum(axis=1) if isinstance(design, Indexed) else data.columns(submodel).sum(axis=(0, 2))
    return tuple(np.flatnonzero(np.abs(sums) < 0.999 * data.layout.count_rows).tolist())


def plan_for(family: Family, data: PackedRows, count: int | None, seed: int) -> Plan:
    plan = plan_starts(family, data.rows.sizes, _varying_columns(data, 1) if family.has_spread else (), count, seed)
    return with_spare_start(plan, _longest_row(data, 0) / data.layout.count_rows if plan.spare else 0.0)


def starting_points(family: Family, data: PackedRows, starts: int | np.ndarray | None, seed: int) -> np.ndarray:
    if isinstance(starts, np.ndarray):
        return starts
    return starts_from(family, data.on_host(), plan_for(family, data, starts, seed)).points


@functools.lru_cache(maxsize=8)
def _strata(size: int, seed: int) -> np.ndarray:
    """One random point in each of `size` equal parts of [0, 1)."""
    return (np.arange(size) + np.random.default_rng(seed).random(size)) / size


def _first_sample_size(data: PackedRows) -> int:
    count = data.layout.count_rows
    return max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PARAMETER * sum(data.rows.sizes), min(count // 50, SMALL_ROWS))


def _spans_designs(sample: PackedRows) -> bool:
    for submodel in range(len(sample.rows.sizes)):
        columns = sample.columns(submodel)
        spectrum = np.linalg.eigvalsh((columns @ columns.mT).sum(axis=0)) / sample.layout.count_rows
        if not 1 / _MOST_DISTORTION < spectrum[0] <= spectrum[-1] < _MOST_DISTORTION:
            return False
    return True


def _samples(data: PackedRows, seed: int) -> Iterator[PackedRows]:
    """Growing samples that span every design, while they are much smaller than the data."""
    count = data.layout.count_rows
    size = _first_sample_size(data)
    while max(2 * size, SMALL_ROWS) < count and not data.is_indexed:
        sample = data.subset((_strata(size, seed) * count).astype(int))
        if _spans_designs(sample):
            yield sample
        size *= _SAMPLE_GROWTH


def _given_starts(points: np.ndarray, anchor: Any) -> Starts:
    padded = np.resize(points, (1 << (len(points) - 1).bit_length(), points.shape[1]))
    return Starts(padded, np.int32(len(points)), anchor)


def _all_ended_well(estimates: Estimate) -> bool:
    return set(estimates.status.tolist()) <= {Status.CONVERGED, Status.MERGED, Status.UNUSED}


def _takes_fused_route(method: Method, data: PackedRows, starts: int | np.ndarray | None, device: str) -> bool:
    if data.is_indexed:
        return False
    if method.optimizer != "newton" or device == "gpu":
        return True
    is_given = isinstance(starts, np.ndarray)
    count = (
        len(starts) if isinstance(starts, np.ndarray) else starts or usual_start_count(method.family, data.rows.sizes)
    )
    sampled_rows = min(data.layout.count_rows, max(_first_sample_size(data), SMALL_ROWS // 2))
    seconds = _USUAL_EVALUATIONS * (host_seconds(data) + count / 2 * host_seconds(data, sampled_rows))
    return fusing_pays(("search", method, data.shape, count, is_given), seconds)


def maximize(method: Method, data: PackedRows, starts: int | np.ndarray | None, seed: int, device: str) -> Estimate:
    """Where each start ended, as NumPy arrays. Designs must be whitened; values are per unit of weight.

    `starts` is a number of starts, their points, or None for as many as the model needs.
    """
    family = method.family
    fused = _takes_fused_route(method, data, starts, device)
    placed = data
    wants_gpu = device == "gpu" or (device == "auto" and data.layout.count_rows >= _ROWS_FOR_A_GPU)
    if fused and wants_gpu:
        devices = local_devices(device)
        placed = data if is_one_cpu(devices) else data._replace(rows=spread_rows(data.rows, devices))
    if isinstance(starts, np.ndarray):
        anchor = np.zeros(starts.shape[1])
        if family.has_invalid_predictors:
            anchor = starts_from(family, data.on_host(), plan_for(family, data, 1, seed)).anchor
        return _search(method, placed, _given_starts(starts, anchor), fused)[0]
    if starts is None:
        method = method._replace(policy=Policy(basin_parameters=data.rows.sizes[0]))

    contested = False
    for sample in _samples(data, seed):
        decisive = sample.layout.count_rows >= _DECISIVE_SAMPLE
        if contested and not decisive:
            continue
        rough_fused = _takes_fused_route(method, sample, starts, "cpu")
        rough, anchor = _search(method, sample, plan_for(family, sample, starts, seed), rough_fused)
        maxima = rough.point[rough.status == Status.CONVERGED]
        # Starts that disagree, or are slow to agree, hint at a maximum that a small sample can miss.
        contested = len(maxima) > 1 or int(rough.evaluations.max()) > _EVALUATIONS_IF_UNCONTESTED
        if _all_ended_well(rough) and (decisive or not contested):
            rare = any(_longest_row(sample, k) > 50 + 3 * terms for k, terms in enumerate(data.rows.sizes))
            policy = _FINISHING._replace(tolerance=_TOLERANCE_FOR_RARE_LEVELS) if rare else _FINISHING
            finished, _ = _search(method._replace(policy=policy), placed, _given_starts(maxima, anchor), fused)
            if _all_ended_well(finished):
                return finished
    if data.layout.count_rows > SMALL_ROWS:
        method = method._replace(policy=method.policy._replace(tolerance=_TOLERANCE_FOR_RARE_LEVELS))
    return _search(method, placed, plan_for(family, data, starts, seed), fused)[0]
