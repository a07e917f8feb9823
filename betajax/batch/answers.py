"""From a batch's arrays to each model's answer, by the likelihood, starts, solvers and ranking of a single fit.

`fit_models` is written once. On the host it takes NumPy arrays with a leading axis of models. In the fused program,
`fit_chunk`, it is traced for one model, and `vmap` adds that axis.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.batch.status import Verdict
from betajax.core import matrices
from betajax.core.design import Dense, Design, cross_products
from betajax.core.families import Family
from betajax.core.likelihood import Evaluation, Likelihood, split
from betajax.core.rows import Block, HostRows, Rows
from betajax.core.small_sample import Correction
from betajax.fitting.correction import correction_at
from betajax.fitting.objective import objective_of
from betajax.fitting.ranking import covariance_root, height, is_maximum, merit, without_plateaus
from betajax.fitting.search import Method
from betajax.fitting.starts import Plan, starts_from
from betajax.runtime.backend import choose, namespace, on_host, per_model
from betajax.runtime.compilation import Program
from betajax.solvers.base import Estimate, Objective
from betajax.solvers.multistart import SEARCHES, Starts, search_each_model

WIDEST_BLOCK = 1024  # rows that a fused program takes at once
_LEAST_PIVOT = 1e-6  # of a shared, whitened design on one model's rows


class Job(NamedTuple):
    """How to fit each model. It is fixed at compile time."""

    method: Method
    rank: Any  # a `ranking.Rank`
    observed: bool  # whether errors come from the observed information, or else the expected
    tests: bool = True  # whether the small-sample correction is wanted


class ModelArrays(NamedTuple):
    """Some models' data, with rows last. An array has a leading axis of models unless they all share it."""

    response: Any  # on the unit scale; NaN in rows that are not used
    weights: Any
    designs: tuple[Design, ...]  # whitened
    offsets: tuple[Any, ...]
    basis: Any  # from whitened coefficients to the user's
    active: Any  # which parameters exist; the others have columns of zeros

    def has_model_axis(self) -> Any:
        """The same tree, with a flag in place of each array."""

        def flags(field: Any, axes_of_one_model: int) -> Any:
            return jax.tree.map(lambda array: array.ndim > axes_of_one_model, field)

        return ModelArrays(
            response=flags(self.response, 1),
            weights=flags(self.weights, 1),
            designs=flags(self.designs, 2),
            offsets=flags(self.offsets, 1),
            basis=flags(self.basis, 2),
            active=flags(self.active, 1),
        )

    def select(self, models: Any) -> "ModelArrays":
        """Some of the models, by a slice or by their indices."""
        return jax.tree.map(lambda array, own: array[models] if own else array, self, self.has_model_axis())


class Answers(NamedTuple):
    """What a batch keeps of each model's fit. Log-likelihoods are on the unit scale."""

    verdict: Any
    loglik: Any
    height: Any  # the log-likelihood that a fit of the family's limit must reach to replace this one
    rows: Any
    weight: Any  # of the rows that have a density
    maxima: Any
    # The remaining fields have a value per parameter.
    params: Any
    stderr: Any
    bias: Any
    inflation: Any
    df: Any

    def flattened(self) -> Any:
        """One row of numbers per model, which is how answers leave a device and are stored in a checkpoint."""
        xp = namespace(self.params)
        scalars = xp.stack(self[:SCALAR_FIELDS], axis=-1)
        return xp.concatenate([scalars, *self[SCALAR_FIELDS:]], axis=-1)


SCALAR_FIELDS = Answers._fields.index("params")
_VECTOR_FIELDS = len(Answers._fields) - SCALAR_FIELDS


def _flattened_width(parameters: int) -> int:
    return SCALAR_FIELDS + _VECTOR_FIELDS * parameters


def unflatten(rows: np.ndarray) -> Answers:
    """Views of flattened answers, so that writing to a field changes the rows."""
    parameters = (rows.shape[1] - SCALAR_FIELDS) // _VECTOR_FIELDS
    return Answers(*rows[:, :SCALAR_FIELDS].T, *split(rows[:, SCALAR_FIELDS:], [parameters] * _VECTOR_FIELDS))


def no_answers(models: int, parameters: int) -> np.ndarray:
    """Flattened answers that hold only NaN."""
    return np.full((models, _flattened_width(parameters)), np.nan)


def _with_unused_rows_masked(models: ModelArrays) -> ModelArrays:
    """A row that a model does not use gets a weight of zero, and a response that every family accepts."""
    xp = namespace(models.response)
    weights = xp.where(xp.isnan(models.response), 0.0, models.weights)
    return models._replace(response=xp.where(weights > 0, models.response, 0.5), weights=weights)


def _rows_of(models: ModelArrays) -> Rows | HostRows:
    whole = Block(models.response, models.weights, models.designs, models.offsets)
    if on_host(models.response):
        return HostRows([whole])
    count = -(-len(models.response) // WIDEST_BLOCK)
    blocks = jax.tree.map(lambda array: jnp.moveaxis(array.reshape(*array.shape[:-1], count, -1), -2, 0), whole)
    return Rows(blocks, np.int32(count))


def _lacks_rank(models: ModelArrays, row_count: Any) -> Any:
    """Whether the rows that a model uses fail to span its designs."""
    xp = namespace(models.weights)
    shares = (models.weights > 0) / per_model(row_count)
    has_rank = row_count > 0
    for design in models.designs:
        if isinstance(design, Dense):
            # An inactive column is exactly zero. One that only these rows lack is not, since it was whitened.
            gram = matrices.filled_diagonal(cross_products(design, [(design, shares)]))
            has_rank &= xp.all(matrices.diagonal(matrices.cholesky(gram)) ** 2 > _LEAST_PIVOT, axis=-1)
    return ~has_rank


def _objective(family: Family, models: ModelArrays) -> Objective:
    """An inactive parameter has no gradient. It gets a curvature of 1, so that it stays at zero."""
    objective = objective_of(Likelihood.of(family, _rows_of(models)))
    padding = namespace(models.active).where(models.active, 0.0, 1.0)

    def evaluate(point: Any, observed: Any) -> Evaluation:
        found = objective.evaluate(point, observed)
        return found._replace(curvature=matrices.plus_diagonal(found.curvature, padding))

    return objective._replace(evaluate=evaluate)


def _search(method: Method, models: ModelArrays, starts: Starts) -> Estimate:
    family, optimizer, policy = method
    if on_host(models.response):
        return search_each_model(lambda running: _objective(family, models.select(running)), starts, policy)
    return SEARCHES[optimizer](_objective(family, models), starts, policy)


def _diagonal_blocks(matrix: Any, sizes: Sequence[int]) -> list[Any]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [matrix[..., start:stop, start:stop] for start, stop in edges]


def fit_models(job: Job, models: ModelArrays, plan: Plan) -> Answers:
    """Search from each start, choose among the maxima, and work out the errors. The host takes Newton steps only."""
    family = job.method.family
    xp = namespace(models.response)
    models = _with_unused_rows_masked(models)
    rows = _rows_of(models)
    row_count = (models.weights > 0).sum(axis=-1)
    weight = models.weights.sum(axis=-1)
    density_weights = models.weights * family.is_density_at(models.response)

    # A start that is not finite ends at once.
    is_collinear = _lacks_rank(models, row_count)
    starts = starts_from(family, rows, plan)
    starts = starts._replace(points=xp.where(per_model(is_collinear), np.nan, starts.points))
    estimates = without_plateaus(family, _search(job.method, models, starts), rows.sizes)

    best_start = merit(estimates, weight, job.rank).argmax(axis=0)
    best = estimates.at((best_start, *np.indices(best_start.shape)))
    if not job.observed:
        best = best._replace(factor=matrices.cholesky(_objective(family, models).evaluate(best.point, 0.0).curvature))
    root = covariance_root(best, models.basis, weight)

    zeros = xp.zeros_like(best.point)
    correction = Correction(zeros, zeros, zeros)
    if job.tests:
        density_rows = (density_weights > 0).sum(axis=-1)
        correction = correction_at(
            Likelihood.of(family, rows),
            best.point,
            rows=xp.where(density_rows > 0, density_rows, row_count),  # a discrete family has no density
            terms=models.active[..., : rows.sizes[0]].sum(axis=-1),
            bases=_diagonal_blocks(models.basis, rows.sizes),
            observed=job.observed,
        )

    verdict = choose(is_maximum(best), Verdict.OK.value, Verdict.NO_MAXIMUM.value)
    return Answers(
        verdict=choose(is_collinear, Verdict.COLLINEAR.value, verdict),
        loglik=weight * best.value,
        height=weight * height(estimates),
        rows=row_count,
        weight=density_weights.sum(axis=-1),
        maxima=is_maximum(estimates).sum(axis=0),
        params=(models.basis @ best.point[..., None])[..., 0],
        stderr=xp.sqrt((root**2).sum(axis=-2)),
        **correction._asdict(),
    )


@Program
def fit_chunk(job_and_lanes: tuple[Job, int], models: ModelArrays, plan: Plan, count: Any) -> Array:
    """The first `count` models' flattened answers. Each lane fits one model, and the lanes advance together.

    The number of models in the arrays is a multiple of the lanes.
    """
    job, lanes = job_and_lanes
    has_model_axis = models.has_model_axis()
    axes = jax.tree.map(lambda own: 0 if own else None, has_model_axis)
    fit_lanes = jax.vmap(lambda model: fit_models(job, model, plan).flattened(), (axes,))

    def add_answers(index: Array, answers: Array) -> Array:
        def of_lanes(array: Array, own: bool) -> Array:
            return lax.dynamic_slice_in_dim(array, index * lanes, lanes) if own else array

        found = fit_lanes(jax.tree.map(of_lanes, models, has_model_axis))
        return lax.dynamic_update_slice_in_dim(answers, found, index * lanes, 0)

    answers = jnp.zeros((len(models.response), _flattened_width(models.active.shape[-1])))
    return lax.fori_loop(np.int32(0), (count + lanes - 1) // lanes, add_answers, answers)
