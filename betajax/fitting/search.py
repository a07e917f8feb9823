"""Multi-start maximum likelihood. With many rows, the starts are searched on a sample and finished on all rows."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from betajax.core.families import Family
from betajax.core.families.base import ROUNDING_CURVATURE
from betajax.core.likelihood import Evaluation, Likelihood, evaluate
from betajax.core.rows import SMALL_ROWS, PackedRows, Rows, spread_rows
from betajax.fitting.starts import Plan, make_starts, plan_starts, starts_from, with_spare_start
from betajax.runtime.compilation import Program
from betajax.runtime.devices import is_one_cpu
from betajax.runtime.threads import sum_on_cores
from betajax.solvers.base import Objective, Outcome, Policy, Status
from betajax.solvers.multistart import SEARCHES, Starts, search_from_host

_SAMPLE_ROWS = 512
_SAMPLE_ROWS_PER_PARAMETER = 30
_MOST_DISTORTION = 3.0  # of a design's spread by a sample; more means a rare level or an outlier
_SAMPLE_GROWTH = 4
_DECISIVE_SAMPLE = 30_000
_EVALUATIONS_IF_UNCONTESTED = 8
# The last Newton step squares the error, so the tolerance only sets how stale the Hessian is: about its square root.
_FINISHING = Policy(near=True, tolerance=1e-11)
_TOLERANCE_FOR_RARE_LEVELS = 1e-17  # tolerances are per row, and a few rows among many count for little


def objective_of(likelihood: Likelihood) -> Objective:
    """The log-likelihood per unit of weight."""
    share = 1 / likelihood.total_weight()

    def scaled(coef: jax.Array, observed: Any) -> Evaluation:
        return Evaluation(*(share * part for part in likelihood.evaluate(coef, observed)))

    def value_and_gradient(coef: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, gradient = likelihood.value_and_gradient(coef)
        return share * value, share * gradient

    return Objective(scaled, value_and_gradient)


class Method(NamedTuple):
    family: Family
    optimizer: str
    policy: Policy


def choose_method(family: Family, optimizer: str) -> Method:
    return Method(family, "newton" if optimizer == "auto" else optimizer, Policy())


def search_rows(method: Method, rows: Rows, starts: Starts | Plan) -> tuple[Outcome, Any]:
    """Where each start ended, and the anchor."""
    likelihood = Likelihood.of(method.family, rows)
    if isinstance(starts, Plan):
        starts = starts_from(likelihood, starts)
    return SEARCHES[method.optimizer](objective_of(likelihood), starts, method.policy), starts.anchor


search = Program(search_rows)


def evaluator(family: Family, data: PackedRows) -> Callable[[np.ndarray, Any], Evaluation]:
    """The log-likelihood per unit of weight, for a loop on the host. The shards of the rows share the cores."""
    shards, weight = data.shards(), np.sum(data.rows.blocks.weights[: data.rows.used])

    def per_unit_weight(coef: np.ndarray, observed: Any) -> Evaluation:
        def of_shard(rows: Rows) -> Evaluation:
            return evaluate(family, rows, coef, np.float64(observed))

        return Evaluation(*(part / weight for part in sum_on_cores(of_shard, shards)))

    return per_unit_weight


def _search(method: Method, data: PackedRows, starts: Starts | Plan) -> tuple[Outcome, Any]:
    family = method.family
    if method.optimizer != "newton" or not data.is_sharded:
        outcome, anchor = search(method, data.rows, starts)
        return Outcome(*map(np.asarray, outcome)), anchor  # type: ignore[arg-type]

    if isinstance(starts, Plan):
        starts = make_starts(family, data.rows, starts)
    return search_from_host(evaluator(family, data), starts, method.policy), starts.anchor


def _longest_row(data: PackedRows, submodel: int) -> float:
    """The largest squared length of a whitened row, which is its leverage times the number of rows."""
    columns = data.columns(submodel)
    return np.einsum("btr,btr->br", columns, columns).max()


def plan_for(family: Family, data: PackedRows, count: int | None, seed: int) -> Plan:
    rows = data.layout.count_rows
    # Whitened columns have mean square 1, so a constant one has mean ±1.
    varying = np.flatnonzero(np.abs(data.columns(1).sum(axis=(0, 2))) < 0.999 * rows)
    plan = plan_starts(family, data.rows.sizes, tuple(varying.tolist()), count, seed)
    return with_spare_start(plan, _longest_row(data, 0) / rows)


def starting_points(family: Family, data: PackedRows, starts: int | np.ndarray | None, seed: int) -> np.ndarray:
    if isinstance(starts, np.ndarray):
        return starts
    made = make_starts(family, data.rows, plan_for(family, data, starts, seed))
    return np.asarray(made.points)[: int(made.used)]


@functools.lru_cache(maxsize=8)
def _strata(size: int, seed: int) -> np.ndarray:
    """One random point in each of `size` equal parts of [0, 1)."""
    return (np.arange(size) + np.random.default_rng(seed).random(size)) / size


def _samples(data: PackedRows, seed: int) -> Iterator[PackedRows]:
    """Growing samples that span every design, while they are much smaller than the data."""
    count = data.layout.count_rows
    size = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PARAMETER * sum(data.rows.sizes), min(count // 50, SMALL_ROWS))
    while max(2 * size, SMALL_ROWS) < count:
        sample = data.subset((_strata(size, seed) * count).astype(int))
        designs = map(sample.columns, range(len(data.rows.sizes)))
        spectra = (np.linalg.eigvalsh((one @ one.transpose(0, 2, 1)).sum(axis=0)) / size for one in designs)
        if all(spectrum[0] > 1 / _MOST_DISTORTION and spectrum[-1] < _MOST_DISTORTION for spectrum in spectra):
            yield sample
        size *= _SAMPLE_GROWTH


def _given_starts(points: np.ndarray, anchor: Any) -> Starts:
    padded = np.resize(points, (1 << (len(points) - 1).bit_length(), points.shape[1]))
    return Starts(padded, np.int32(len(points)), anchor)


def reaches(loglik: Any, height: Any) -> Any:
    """Whether a log-likelihood is as high as another, to the accuracy of a family's integrals."""
    return loglik >= height - 1e-6 * (1 + np.abs(np.nan_to_num(height)))


def without_plateaus(family: Family, outcome: Outcome, sizes: tuple[int, ...]) -> Outcome:
    """Where a bound's probability has reached 1, error in the last digits can pass for a maximum. For NumPy or JAX."""
    if not family.least_curvature:
        return outcome
    least = np.repeat([family.least_curvature, 0.0, *[ROUNDING_CURVATURE] * (len(sizes) - 2)], sizes)
    flat = (outcome.factor.diagonal(axis1=-2, axis2=-1) ** 2 < least).any(axis=1) & (outcome.status == Status.CONVERGED)
    return outcome._replace(status=flat.__array_namespace__().where(flat, Status.ASYMPTOTE, outcome.status))


def _all_ended_well(outcome: Outcome) -> bool:
    return set(outcome.status.tolist()) <= {Status.CONVERGED, Status.MERGED, Status.UNUSED}


def maximize(
    method: Method, data: PackedRows, starts: int | np.ndarray | None, seed: int, devices: list[jax.Device]
) -> Outcome:
    """Where each start ended, as NumPy arrays. Designs must be whitened; values are per unit of weight.

    `starts` is a number of starts, their points, or None for as many as the model needs.
    """
    family = method.family
    placed = data if is_one_cpu(devices) else data._replace(rows=spread_rows(data.rows, devices))
    if isinstance(starts, np.ndarray):
        anchor = make_starts(family, placed.rows, plan_for(family, data, 1, seed)).anchor
        return _search(method, placed, _given_starts(starts, anchor))[0]
    if starts is None:
        method = method._replace(policy=Policy(deciding=data.rows.sizes[0]))

    contested = False
    for sample in _samples(data, seed):
        decisive = sample.layout.count_rows >= _DECISIVE_SAMPLE
        if contested and not decisive:
            continue
        rough, anchor = _search(method, sample, plan_for(family, sample, starts, seed))
        peaks = np.asarray(rough.point[rough.status == Status.CONVERGED])
        # Starts that disagree, or are slow to agree, hint at a maximum that a small sample can miss.
        contested = len(peaks) > 1 or int(rough.evaluations.max()) > _EVALUATIONS_IF_UNCONTESTED
        if _all_ended_well(rough) and (decisive or not contested):
            rare = any(_longest_row(sample, k) > 50 + 3 * terms for k, terms in enumerate(data.rows.sizes))
            policy = _FINISHING._replace(tolerance=_TOLERANCE_FOR_RARE_LEVELS) if rare else _FINISHING
            finished, _ = _search(method._replace(policy=policy), placed, _given_starts(peaks, anchor))
            if _all_ended_well(finished):
                return finished
    if data.layout.count_rows > SMALL_ROWS:
        method = method._replace(policy=method.policy._replace(tolerance=_TOLERANCE_FOR_RARE_LEVELS))
    return _search(method, placed, plan_for(family, data, starts, seed))[0]
