"""Starting values: weighted least squares, with each start trusting a different part of the data."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.core.design import Constant, cross_products, filled_diagonal
from betajax.core.families import Family
from betajax.core.likelihood import Likelihood, split
from betajax.core.rows import Block, Rows
from betajax.runtime.compilation import Program
from betajax.solvers.base import newton_step
from betajax.solvers.multistart import Starts

TILT = 2.0  # log-precision per standard deviation of a predictor
_LARGEST_TILT = 4.0  # in any one row, so that a far predictor cannot take all the weight
_MOST_TILTS = 40  # beyond this, tilts mix the predictors rather than take each in turn
_HIGH_LEVERAGE = 0.3
_RIDGE = 1e-10


# A recipe is one row of numbers: these switches, then slopes in the designs' whitened coordinates. The second
# submodel's are log-precision slopes, which weight the least squares and start that submodel.
# The first's only weight the least squares.
_IGNORE_RESPONSE, _DAMP_LEVERAGE, _SWITCHES = 0, 1, 2


class Plan(NamedTuple):
    recipes: Any  # led by the anchor's, if the family needs one
    used: Any  # how many starts to climb from
    spare: Any  # how many more there are for data with a row of high leverage


@functools.lru_cache(maxsize=64)
def plan_starts(family: Family, sizes: tuple[int, ...], varying: tuple[int, ...], count: int | None, seed: int) -> Plan:
    """`varying` indexes the second submodel's non-constant columns.

    An automatic plan for a family with one peak ends in a spare start, for data with a row of high leverage.
    """
    location_size, spread_size = sizes[:2]
    units = np.eye(_SWITCHES + location_size + spread_size)
    plain, flat, damped = 0 * units[0], units[_IGNORE_RESPONSE], units[_DAMP_LEVERAGE]
    axes = TILT * units[-spread_size:][list(varying)]
    tilted = [sign * axis for axis in axes for sign in (1, -1)]
    if count is None and len(tilted) > _MOST_TILTS:
        mixtures = np.random.default_rng(seed).choice([-1, 1], (_MOST_TILTS // 2, len(axes))) / np.sqrt(len(axes))
        tilted = [sign * axis for axis in mixtures @ axes for sign in (1, -1)]
    recipes = [plain, *tilted, damped] + [flat] * (not family.has_one_peak)
    used = len(recipes) - family.has_one_peak if count is None else count

    generator = np.random.default_rng(seed)
    for extra in range(used - len(recipes)):
        recipe = generator.normal(size=len(axes)) @ axes / np.sqrt(max(len(axes), 1)) + generator.integers(2) * damped
        if extra % 2 or not len(axes):
            recipe[_SWITCHES:-spread_size] = TILT * generator.normal(size=location_size) / np.sqrt(location_size)
        recipes.append(recipe)
    return Plan(
        np.array([flat] * family.has_invalid_predictors + recipes[:count]),
        np.int32(used),
        np.int32(count is None and family.has_one_peak),
    )


def with_spare_start(plan: Plan, leverage: float) -> Plan:
    return Plan(plan.recipes, plan.used + plan.spare * (leverage > _HIGH_LEVERAGE), None)


def _least_squares(rows: Rows, submodel: int, problem: Callable[[Block], tuple[Any, Any]]) -> Array:
    """Coefficients whose predictor is nearest a target. `problem` gives a block's target and extra weights."""

    def normal_equations(block: Block) -> Array:
        target, weights = problem(block)
        design, offset = block.designs[submodel], block.offsets[submodel]
        moment = block.weigh(weights * (target if offset is None else target - offset))
        return cross_products(design, [(Constant(), moment), (design, block.weigh(weights))])

    sums = rows.total(normal_equations)
    return newton_step(filled_diagonal(sums[1:] * (1 + _RIDGE * np.eye(len(sums) - 1))), sums[0]).step


def _average(rows: Rows, values: Any) -> Array:
    return jnp.sum(rows.blocks.weigh(values)) / jnp.sum(rows.blocks.weights)


def starts_from(likelihood: Likelihood, plan: Plan) -> Starts:
    family, rows = likelihood
    response = rows.blocks.response
    targets = family.other_targets(response, functools.partial(_average, rows))
    others = [_least_squares(rows, k, lambda _, at=at: (at, 1.0)) for k, at in enumerate(targets, 2)]  # type: ignore[misc]
    if (informative := family.start_weights(response)) is not None:
        rows = rows._replace(blocks=rows.blocks._replace(weights=rows.blocks.weights * informative))
    average = _average(rows, family.location_of(response))

    def one_start(recipe: Array) -> Array:
        switches, *slopes = split(recipe, (_SWITCHES, *rows.sizes[:2]))

        def tilt(block: Block, submodel: int) -> Array:
            return jnp.clip(block.designs[submodel].apply(slopes[submodel]), -_LARGEST_TILT, _LARGEST_TILT)

        def trust(block: Block) -> Array:
            leverage = np.ones(rows.sizes[0]) @ block.designs[0].scaled(jnp.ones_like(block.weights)) ** 2
            damping = jnp.where(switches[_DAMP_LEVERAGE] > 0, 1 / jnp.maximum(leverage, 0.01) ** 2, 1.0)
            return damping * jnp.exp(tilt(block, 1) + tilt(block, 0))

        def location_problem(block: Block) -> tuple[Array, Array]:
            location = jnp.where(switches[_IGNORE_RESPONSE] > 0, average, family.location_of(block.response))
            return family.location_target(location, average), trust(block)

        location = _least_squares(rows, 0, location_problem)

        def error_sums(block: Block) -> Array:
            error, unit = family.squared_error(block.response, block.predictor(0, location))
            tilted = error * jnp.exp(tilt(block, 1))
            return Constant().transpose(jnp.stack([block.weigh(tilted), block.weigh(unit)]))[:, 0]

        error, unit = rows.total(error_sums)
        # An exact fit has no finite precision. A large one lets the climb show that.
        log_precision = jnp.log(family.precision_from(unit / jnp.where(error > 0, error, 1e-20 * unit)))

        def spread_problem(block: Block) -> tuple[Array, float]:
            log_spread = (log_precision + tilt(block, 1)) / family.precision_power
            return family.spread_link.from_log(log_spread), 1.0

        return jnp.concatenate([location, _least_squares(rows, 1, spread_problem), *others])

    anchors = int(family.has_invalid_predictors)
    points = lax.fori_loop(
        np.int32(0),
        plan.used + anchors,
        lambda index, points: points.at[index].set(one_start(jnp.asarray(plan.recipes)[index])),
        jnp.zeros((len(plan.recipes), sum(rows.sizes))),
    )
    # Unused slots repeat the first start, so that a solver that takes all slots at once finds nothing new in them.
    starts = jnp.where(np.arange(len(points) - anchors)[:, None] < plan.used, points[anchors:], points[anchors])
    return Starts(starts, plan.used, points[0] if anchors else jnp.zeros_like(points[0]))


@Program
def make_starts(family: Family, rows: Rows, plan: Plan) -> Starts:
    return starts_from(Likelihood.of(family, rows), plan)


def flat_start(family: Family, rows: Rows) -> np.ndarray:
    """The model with no slopes."""
    flat = np.eye(1, _SWITCHES + sum(rows.sizes[:2]), _IGNORE_RESPONSE)
    plan = Plan(np.repeat(flat, 1 + family.has_invalid_predictors, axis=0), np.int32(1), None)
    return np.asarray(make_starts(family, rows, plan).points)[0]
