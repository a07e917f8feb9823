"""The compiled program that fits a chunk of models, on the likelihood, starts and solvers of a single fit."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.batch.status import Verdict
from betajax.core import small_sample
from betajax.core.design import Constant, Dense, cross_products
from betajax.core.likelihood import Evaluation, Likelihood, normal_slice, split
from betajax.core.matrices import filled_diagonal
from betajax.core.rows import Block, Rows
from betajax.fitting.objective import objective_of
from betajax.fitting.ranking import merit, without_plateaus
from betajax.fitting.search import Method
from betajax.fitting.starts import Plan, starts_from
from betajax.runtime.compilation import Program
from betajax.solvers.base import Status
from betajax.solvers.multistart import SEARCHES

_LEAST_PIVOT = 1e-6  # of a shared, whitened design on one model's rows


class Job(NamedTuple):
    """What is fixed at compile time."""

    method: Method
    rank: Any
    observed: bool
    tests: bool = True  # whether the small-sample correction is wanted
    lanes: int = 1  # how many models advance together


class Problem(NamedTuple):
    """One model's arrays, with rows as (blocks, width). In a chunk, any of them may have a leading axis of models."""

    response: Any  # on the unit scale; NaN in rows that are not used
    weights: Any
    columns: tuple[Any, ...]  # per submodel (blocks, terms, width), whitened; None for a constant
    offsets: tuple[Any, ...]
    bases: tuple[Any, ...]  # per submodel, from whitened coefficients to the user's
    active: Any  # which parameters exist; the others have columns of zeros


_AXES = Problem(2, 2, (3,), (2,), (2,), 1)  # how many axes each field has for one model


class Estimates(NamedTuple):
    """One model's results, or with a leading axis a chunk's."""

    verdict: Any
    loglik: Any  # on the unit scale. Without a maximum, the highest that was reached
    rows: Any
    weight: Any  # of the rows that have a density
    maxima: Any
    params: Any
    stderr: Any
    bias: Any
    inflation: Any
    df: Any


def _lacks_rank(rows: Rows, used: Array) -> Any:
    def gram(block: Block) -> list[Array]:
        present = jnp.where(block.weights > 0, 1.0, 0.0)
        return [cross_products(design, [(design, present)]) for design in block.designs if isinstance(design, Dense)]

    # A column that is inactive is exactly zero; one that only these rows lack is not, since it was whitened.
    pivots = [lax.linalg.cholesky(filled_diagonal(one / used)).diagonal() for one in rows.total(gram)]
    return ~jnp.all(jnp.concatenate([jnp.ones(1), *pivots]) ** 2 > _LEAST_PIVOT)


def _correction(job: Job, likelihood: Likelihood, problem: Problem, point: Array, used: Array) -> Any:
    if not job.tests:
        return [jnp.zeros_like(point)] * 3
    family, rows = likelihood
    terms = jnp.sum(problem.active[: rows.sizes[0]])
    used = jnp.maximum(used, terms + 1)
    if rows.blocks.has_constant_spread:
        slope = family.precision_power * family.spread_link.dlog(point[rows.sizes[0]]) / problem.bases[1][0, 0]
        return small_sample.constant_precision(jnp, used, terms, rows.sizes, slope)
    everything = normal_slice(likelihood, point)
    return small_sample.varying_precision(jnp, used, terms, lambda: [everything], problem.bases, job.observed)


def fit_one(job: Job, problem: Problem, plan: Plan) -> Estimates:
    family, optimizer, policy = job.method
    weights = jnp.where(jnp.isnan(problem.response), 0.0, problem.weights)
    designs = tuple(Constant() if columns is None else Dense(columns) for columns in problem.columns)
    block = Block(jnp.where(weights > 0, problem.response, 0.5), weights, designs, problem.offsets)
    rows = Rows(block, np.int32(len(weights)))
    likelihood = Likelihood.of(family, rows)
    used, weight = jnp.sum(weights > 0).astype(float), likelihood.total_weight()
    deficient, dense = _lacks_rank(likelihood.rows, used), weights * family.is_density_at(block.response)

    plain = objective_of(likelihood)

    def evaluate(point: Array, exactness: Any) -> Evaluation:
        found = plain.evaluate(point, exactness)
        return found._replace(curvature=found.curvature + jnp.diag(jnp.where(problem.active, 0.0, 1.0)))

    starts = starts_from(family, rows, plan)
    starts = starts._replace(points=jnp.where(deficient, np.nan, starts.points))  # such a start ends at once
    outcome = SEARCHES[optimizer](plain._replace(evaluate=evaluate), starts, policy)
    outcome = without_plateaus(family, outcome, likelihood.rows.sizes)

    peaks, logliks = outcome.status == Status.CONVERGED, weight * outcome.value
    best = jnp.argmax(merit(outcome, weight, job.rank))
    point, factor = outcome.point[best], outcome.factor[best]
    if not job.observed:
        factor = lax.linalg.cholesky(evaluate(point, 0.0).curvature)
    basis = jax.scipy.linalg.block_diag(*problem.bases)
    root = lax.linalg.triangular_solve(factor, basis.T, left_side=True, lower=True)
    verdict = jnp.where(deficient, Verdict.COLLINEAR, jnp.where(peaks.any(), Verdict.OK, Verdict.NO_MAXIMUM))
    return Estimates(
        verdict,
        jnp.where(peaks.any(), logliks[best], logliks.max()),
        used,
        jnp.sum(dense),
        jnp.sum(peaks),
        basis @ point,
        jnp.sqrt(jnp.sum(root**2, axis=0) / weight),
        *_correction(job, likelihood, problem, point, jnp.sum(dense > 0).astype(float)),
    )


def per_model(problem: Problem) -> Problem:
    """For each array, whether it has an axis of models."""
    return Problem(
        *(
            jax.tree.map(lambda array, axes=axes: array.ndim > np.max(axes), field)
            for field, axes in zip(problem, _AXES, strict=True)
        )
    )


@Program
def fit_chunk(job: Job, problem: Problem, plan: Plan, count: Any) -> Array:
    """The first `count` models' `Estimates`, each flattened to a row. The capacity is a multiple of the lanes."""
    varies = per_model(problem)
    capacity = len(problem.response)

    def flat(problem: Problem) -> Array:
        return jnp.concatenate([jnp.ravel(field).astype(float) for field in fit_one(job, problem, plan)])

    def fit_lanes(index: Array, results: Array) -> Array:
        first = index * job.lanes
        some = jax.tree.map(lambda x, own: lax.dynamic_slice_in_dim(x, first, job.lanes) if own else x, problem, varies)
        axes = jax.tree.map(lambda own: 0 if own else None, varies)
        return lax.dynamic_update_slice_in_dim(results, jax.vmap(flat, (axes,))(some), first, 0)

    results = jnp.zeros((capacity, sum(_widths(problem.active.shape[-1]))))
    return lax.fori_loop(np.int32(0), (count + job.lanes - 1) // job.lanes, fit_lanes, results)


def _widths(parameters: int) -> list[int]:
    return [1] * 5 + [parameters] * 5


def unflatten(results: np.ndarray) -> Estimates:
    """Views of `fit_chunk`'s rows."""
    fields = split(results, _widths(results.shape[1] // 5 - 1))
    return Estimates(*(field[:, 0] for field in fields[:5]), *fields[5:])


def no_estimates(count: int, parameters: int) -> np.ndarray:
    return np.full((count, sum(_widths(parameters))), np.nan)
