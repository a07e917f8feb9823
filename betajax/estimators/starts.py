"""Starting values: weighted least squares, with each start trusting a different part of the data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.core.compilation import Program
from betajax.core.design import Constant, cross_products
from betajax.core.families import Family
from betajax.core.likelihood import Likelihood
from betajax.core.rows import Block, Rows
from betajax.solvers.base import newton_step
from betajax.solvers.multistart import Starts

TILT = 2.0  # log-precision per standard deviation of a predictor
_LARGEST_TILT = 6.0  # in any one row, so that a far predictor cannot take all the weight
_MOST_AUTOMATIC_STARTS = 25
_RIDGE = 1e-10


class Recipes(NamedTuple):
    """One row per start. Directions are in the designs' whitened coordinates."""

    spread_tilt: Any  # log-precision slopes: they weight the least squares, and start the second submodel
    location_tilt: Any  # log-weight slopes along the mean's predictors, for the least squares alone
    damping: Any  # 1 gives little weight to rows of high leverage
    signal: Any  # 1 regresses on the response, and 0 on its average


def plan_starts(
    family: Family, sizes: tuple[int, ...], varying: np.ndarray, high_leverage: bool, count: int | None, seed: int
) -> Recipes:
    """The anchor (a flat model), then the starts. `varying` indexes the second submodel's non-constant columns."""
    location_size, spread_size = sizes[:2]
    plain = (np.zeros(spread_size), np.zeros(location_size), 0.0, 1.0)
    flat = (*plain[:3], 0.0)
    planned = [plain]
    if high_leverage or not family.has_one_peak:
        planned.append((*plain[:2], 1.0, 1.0))
    if not family.has_one_peak:
        planned.append(flat)
    axes = TILT * np.eye(spread_size)[varying]
    planned += [(sign * axis, *plain[1:]) for axis in axes for sign in (1, -1)]

    count = min(len(planned), _MOST_AUTOMATIC_STARTS) if count is None else count
    if count > len(planned):
        generator = np.random.default_rng(seed)
        for extra in range(count - len(planned)):
            spread = generator.normal(size=len(axes)) @ axes / np.sqrt(max(len(axes), 1))
            location = TILT * generator.normal(size=location_size) / np.sqrt(location_size)
            along_location = extra % 2 or not len(axes)
            planned.append((spread, along_location * location, generator.choice([0.0, 1.0]), 1.0))
    return Recipes(*map(np.array, zip(flat, *planned[:count], strict=True)))


def _least_squares(rows: Rows, submodel: int, problem: Callable[[Block], tuple[Any, Any]]) -> Array:
    """Coefficients whose predictor is nearest a target. `problem` gives a block's target and extra weights."""

    def normal_equations(block: Block) -> Array:
        target, weights = problem(block)
        design, offset = block.designs[submodel], block.offsets[submodel]
        moment = block.weigh(weights * (target if offset is None else target - offset))
        return cross_products(design, [(Constant(), moment), (design, block.weigh(weights))])

    sums = rows.total(normal_equations)
    return newton_step(sums[1:] * (1 + _RIDGE * np.eye(len(sums) - 1)), sums[0]).step


def starts_from(likelihood: Likelihood, recipes: Recipes) -> Starts:
    family, rows = likelihood
    average = jnp.sum(rows.blocks.weigh(family.location_of(rows.blocks.response))) / likelihood.total_weight()

    def one_start(recipe: Recipes) -> Array:
        def tilt(block: Block, submodel: int, slopes: Array) -> Array:
            return jnp.clip(block.designs[submodel].apply(slopes), -_LARGEST_TILT, _LARGEST_TILT)

        def trust(block: Block) -> Array:
            leverage = jnp.mean(block.designs[0].scaled(jnp.ones_like(block.weights)) ** 2, axis=0)
            damping = jnp.where(recipe.damping > 0, 1 / jnp.maximum(leverage, 0.01) ** 2, 1.0)
            return damping * jnp.exp(tilt(block, 1, recipe.spread_tilt) + tilt(block, 0, recipe.location_tilt))

        def location_problem(block: Block) -> tuple[Array, Array]:
            location = jnp.where(recipe.signal > 0, family.location_of(block.response), average)
            return family.location_target(location, average), trust(block)

        location = _least_squares(rows, 0, location_problem)

        def error_sums(block: Block) -> Array:
            error, unit = family.squared_error(block.response, block.predictor(0, location))
            tilted = error * jnp.exp(tilt(block, 1, recipe.spread_tilt))
            return Constant().transpose(jnp.stack([block.weigh(tilted), block.weigh(unit)]))[:, 0]

        error, unit = rows.total(error_sums)
        # An exact fit has no finite precision. A large one lets the climb show that.
        log_precision = jnp.log(family.precision_from(unit / jnp.where(error > 0, error, 1e-20 * unit)))

        def spread_problem(block: Block) -> tuple[Array, float]:
            log_spread = (log_precision + tilt(block, 1, recipe.spread_tilt)) / family.precision_power
            return family.spread_link.from_log(log_spread), 1.0

        others = [
            _least_squares(rows, k, lambda block, k=k: (family.other_targets(block.response)[k - 2], 1.0))  # type: ignore[misc]
            for k in range(2, len(family.submodels))
        ]
        return jnp.concatenate([location, _least_squares(rows, 1, spread_problem), *others])

    points = lax.map(one_start, recipes)
    return Starts(points[1:], np.int32(len(points) - 1), points[0], np.False_)


@Program
def make_starts(family: Family, rows: Rows, recipes: Recipes) -> Starts:
    return starts_from(Likelihood.of(family, rows), recipes)
