"""Warm-started paths of L1-budgeted fits. Folds, and other submodels' budgets, are lanes of one compiled program."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.core.families import Family
from betajax.core.likelihood import Evaluation, Likelihood, split
from betajax.core.rows import Block, Rows, gram_matrix
from betajax.runtime.compilation import Program, in_one_pass
from betajax.runtime.threads import core_count, map_on_cores
from betajax.solvers.projected import Ascent, Balls, ascend
from betajax.solvers.projected_newton import ascend_by_newton

_MOST_LANES = 8
_MOST_FOR_NEWTON = 200
_CORRELATED = 0.08  # the least eigenvalue of the columns' correlations
_NARROWEST = 256  # a design is not cut below this many columns, since each width is compiled
_USABLE = 1e-12  # the residual that still counts when the evaluations run out


class Lane(NamedTuple):
    """One path. Its parameters are the coefficients of predictors standardised on its own training rows."""

    training: Any  # row weights, in blocks
    held_out: Any
    centre: Any  # of each shared column on the training rows
    scale: Any
    penalty: Any  # each parameter's weight in its submodel's budget; 0 is exempt
    free: Any  # false for a parameter that is held at zero
    budgets: Any  # (steps, submodels)
    start: Any
    most_terms: Any  # the path stops once it has more than this many in use
    tolerance: Any
    evaluations: Any


class Route(NamedTuple):
    steps: Any  # how many of the budgets to take
    refit: Any  # also fit each step's terms without the budget
    backwards: Any  # then retrace the path from its end, keeping whichever fit is higher


class Path(NamedTuple):
    """Per step, and per version: the budgeted fit, then its refit. A fit that failed has a value of -inf."""

    point: Any  # in the lane's own coordinates
    coef: Any  # of the shared columns
    value: Any  # per unit of training weight
    held_out: Any  # the held-out rows' total log-likelihood


class Tracer(NamedTuple):
    """What is fixed at compile time."""

    family: Family
    newton: bool

    @classmethod
    def suiting(cls, family: Family, designs: Sequence[np.ndarray]) -> "Tracer":
        """Gradient steps are the cheaper, unless the standardised columns are correlated or the family is costly."""
        size, rows = sum(one.shape[1] for one in designs), len(designs[0])
        if size > min(_MOST_FOR_NEWTON, rows / 2):
            return cls(family, False)
        least = min(np.linalg.eigvalsh(gram_matrix(one) / rows)[0] for one in designs)
        return cls(family, bool(family.is_costly or least < _CORRELATED))


def _trace_lane(newton: bool, likelihood: Likelihood, intercepts: Array, route: Route, lane: Lane) -> Path:
    sizes = likelihood.rows.sizes
    members = np.repeat(np.eye(len(sizes)), sizes, axis=1)
    weight = jnp.sum(lane.training)

    def weighted(weights: Array) -> Likelihood:
        return likelihood._replace(
            rows=likelihood.rows._replace(blocks=likelihood.rows.blocks._replace(weights=weights))
        )

    def shared_coef(point: Array) -> Array:
        slopes = point / lane.scale
        return slopes - intercepts * jnp.sum(members * jnp.sum(members * slopes * lane.centre, axis=1)[:, None], axis=0)

    def objective(point: Array) -> tuple[Array, Array, Array]:
        coef, pull_back = jax.vjp(shared_coef, point)

        def of_block(block: Block) -> tuple[Array, Array]:
            terms = likelihood.row_terms(block, coef)
            diagonal = [terms.information[k, k] for k in range(len(sizes))]
            outputs = in_one_pass(tuple(map(block.weigh, (*terms.score, terms.loglik, *diagonal))))
            parts = [design.transpose(score[None])[0] for design, score in zip(block.designs, outputs, strict=False)]
            return jnp.concatenate(parts), jnp.stack(outputs[len(sizes) :]) @ jnp.ones(len(block.weights))

        gradient, sums = weighted(lane.training).rows.total(of_block)
        return sums[0] / weight, pull_back(gradient / weight)[0], jnp.sum(members * sums[1:, None], axis=0) / weight

    def with_curvature(point: Array, exactness: Any) -> Evaluation:
        to_shared = jax.jacfwd(shared_coef)(point)
        value, gradient, curvature = weighted(lane.training).evaluate(to_shared @ point, exactness)
        return Evaluation(value / weight, gradient @ to_shared / weight, to_shared.T @ curvature @ to_shared / weight)

    solve = partial(ascend_by_newton, with_curvature) if newton else partial(ascend, objective)

    # The visits are: forwards, backwards if asked, then the refits. One loop keeps one copy of the solver.
    retracing = route.steps * route.backwards
    visits = route.steps + retracing + route.steps * route.refit

    def visit(index: Array, carry: tuple[Array, Array, Any]) -> tuple[Array, Array, Any]:
        points, values, last = carry
        refitting, turned = (
            index >= route.steps + retracing,
            (index >= route.steps) & (index < route.steps + retracing),
        )
        step = jnp.where(turned, 2 * route.steps - 1 - index, index % route.steps)
        budgeted, reached = points[step, 0], values[step, 0] > -np.inf
        support = (budgeted != 0) | (lane.penalty == 0)
        balls = Balls(members * lane.penalty * ~refitting, lane.budgets[step], lane.free & (support | ~refitting))
        # With many terms, a budget that has no maximum is followed by no other. With few, the path begins afresh.
        going = last.value > -np.inf
        alive = (going | newton) & (jnp.sum((last.point != 0) & (lane.penalty > 0)) <= lane.most_terms)
        wanted = jnp.where(index < route.steps, alive, reached)
        start = jnp.where(
            index < route.steps,
            jnp.where(alive & ~going, lane.start, last.point),
            jnp.where(going & (index != route.steps + retracing), last.point, budgeted),
        )
        found = solve(start, balls, lane.tolerance, jnp.where(wanted, lane.evaluations, 0))
        found = found._replace(value=jnp.where(found.residual < _USABLE + 1e3 * lane.tolerance, found.value, -np.inf))
        version = refitting.astype(int)
        better = found.value > values[step, version] + 1e-10
        points = points.at[step, version].set(jnp.where(better, found.point, points[step, version]))
        return points, values.at[step, version].set(jnp.where(better, found.value, values[step, version])), found

    steps = len(lane.budgets)
    first = (
        jnp.zeros((steps, 2, sum(sizes))),
        jnp.full((steps, 2), -np.inf, float),
        Ascent(lane.start, np.float64(0), np.float64(0)),
    )
    points, values, _ = lax.fori_loop(np.int32(0), visits, visit, first)
    coef = jax.vmap(jax.vmap(shared_coef))(points)
    scores = lax.map(weighted(lane.held_out).value, coef.reshape(2 * steps, -1)).reshape(steps, 2)
    return Path(points, coef, values, jnp.where((values > -np.inf) & jnp.isfinite(scores), scores, -np.inf))


@Program
def trace_lanes(tracer: Tracer, rows: Rows, intercepts: Any, route: Route, lanes: Lane) -> Path:
    likelihood = Likelihood.of(tracer.family, rows)
    return jax.vmap(lambda lane: _trace_lane(tracer.newton, likelihood, intercepts, route, lane))(lanes)


def trace_paths(
    tracer: Tracer, rows: Rows, intercepts: np.ndarray, route: Route, lanes: list[Lane], width: int | None = None
) -> Path:
    """Every lane's path, as NumPy arrays. `intercepts` is 1 for a column of ones. Groups of lanes share the cores."""
    width = width or lane_width(len(lanes))
    needed = _needed_columns(rows.sizes, np.any([lane.free for lane in lanes], axis=0))
    if not needed.all():
        return _trace_on_columns(tracer, rows, intercepts, route, lanes, width, needed)

    def trace_group(first: int) -> Path:
        group = [lanes[min(index, len(lanes) - 1)] for index in range(first, first + width)]
        stacked = Lane(*map(np.stack, zip(*group, strict=True)))
        return Path(*map(np.asarray, trace_lanes(tracer, rows, intercepts, route, stacked)))

    groups = map_on_cores(trace_group, range(0, len(lanes), width))
    return Path(*(np.concatenate(parts)[: len(lanes)] for parts in zip(*groups, strict=True)))


def _needed_columns(sizes: tuple[int, ...], free: np.ndarray) -> np.ndarray:
    """Each submodel's free columns, with enough others to make one of a few widths."""
    needed = free.copy()
    for part in split(needed, sizes):
        count = int(part.sum())
        part[np.flatnonzero(~part)[: max(_NARROWEST, 1 << (count - 1).bit_length()) - count]] = True
    return needed


def _trace_on_columns(
    tracer: Tracer, rows: Rows, intercepts: np.ndarray, route: Route, lanes: list[Lane], width: int, needed: np.ndarray
) -> Path:
    designs = tuple(
        jax.tree.map(lambda columns, kept=kept: columns.compress(kept, axis=1), design)
        for design, kept in zip(rows.blocks.designs, split(needed, rows.sizes), strict=True)
    )
    per_column = ("centre", "scale", "penalty", "free", "start")
    narrow = [lane._replace(**{name: getattr(lane, name)[needed] for name in per_column}) for lane in lanes]
    path = trace_paths(
        tracer, rows._replace(blocks=rows.blocks._replace(designs=designs)), intercepts[needed], route, narrow, width
    )
    point, coef = np.zeros((2, *path.value.shape, len(needed)))
    point[..., needed], coef[..., needed] = path.point, path.coef
    return path._replace(point=point, coef=coef)


def lane_width(lanes: int) -> int:
    return min(-(-lanes // core_count()), _MOST_LANES)
