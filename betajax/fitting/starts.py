"""Starting values: weighted least squares, with each start trusting a different part of the data."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from betajax.core import matrices
from betajax.core.design import Constant, coefficient_sums, gradient_and_curvature
from betajax.core.families import Family
from betajax.core.likelihood import split
from betajax.core.rows import Block, HostRows, Rows
from betajax.runtime.backend import choose, namespace, per_model
from betajax.runtime.compilation import Program
from betajax.solvers.base import newton_step
from betajax.solvers.multistart import Starts

_TRIAL_SLOPE = 2.0  # log-precision per standard deviation of a predictor
_LARGEST_LOG_WEIGHT = 4.0  # of any one row, so that a far predictor cannot take all the weight
_MOST_SLOPES = 40  # beyond this, trial slopes mix the predictors rather than take each in turn
_HIGH_LEVERAGE = 0.3
_RIDGE = 1e-10

# A recipe is one row of numbers: these switches, then slopes in the designs' whitened coordinates. The second
# submodel's are log-precision slopes, which weight the least squares and start that submodel.
# The first's only weight the least squares.
_IGNORE_RESPONSE = 0
_DAMP_LEVERAGE = 1
_SWITCHES = 2


class Plan(NamedTuple):
    """Which starts to make. It depends on the model's shape and not on its response."""

    recipes: Any  # led by the anchor's, if the family needs one
    used: Any  # how many starts to ascend from
    spare: Any  # how many more there are for data with a row of high leverage


def _slope_counts(family: Family, sizes: Sequence[int]) -> tuple[int, int]:
    """How many slopes a recipe has for the location and for the spread."""
    return sizes[0], sizes[1] if family.has_spread else 0


def usual_start_count(family: Family, sizes: Sequence[int]) -> int:
    """About how many starts an automatic plan has."""
    return max(2 * _slope_counts(family, sizes)[1] - 1, 1)


@functools.lru_cache(maxsize=64)
def plan_starts(family: Family, sizes: tuple[int, ...], varying: tuple[int, ...], count: int | None, seed: int) -> Plan:
    """`varying` indexes the second submodel's non-constant columns. A `count` of None takes as many as are needed.

    An automatic plan for a family with one maximum ends in a spare start, for data with a row of high leverage.
    """
    location_size, spread_size = _slope_counts(family, sizes)
    length = _SWITCHES + location_size + spread_size
    plain = np.zeros(length)
    flat = np.eye(1, length, _IGNORE_RESPONSE)[0]
    damped = np.eye(1, length, _DAMP_LEVERAGE)[0]
    axes = _TRIAL_SLOPE * np.eye(spread_size, length, length - spread_size)[list(varying[:spread_size])]
    directions = axes
    if count is None and 2 * len(axes) > _MOST_SLOPES:
        mixtures = np.random.default_rng(seed).choice([-1, 1], (_MOST_SLOPES // 2, len(axes))) / np.sqrt(len(axes))
        directions = mixtures @ axes
    recipes = [plain, *(sign * direction for direction in directions for sign in (1, -1)), damped]
    if not family.has_one_maximum:
        recipes.append(flat)
    spare = 1 if count is None and family.has_one_maximum else 0
    used = len(recipes) - spare if count is None else count

    if used > len(recipes):
        generator = np.random.default_rng(seed)
        for extra in range(used - len(recipes)):
            recipe = generator.normal(size=len(axes)) @ axes / np.sqrt(max(len(axes), 1))
            recipe += generator.integers(2) * damped
            if extra % 2 or not len(axes):
                slopes = generator.normal(size=location_size)
                recipe[_SWITCHES : _SWITCHES + location_size] = _TRIAL_SLOPE * slopes / np.sqrt(location_size)
            recipes.append(recipe)
    anchor = [flat] if family.has_invalid_predictors else []
    return Plan(np.array(anchor + recipes[:count]), np.int32(used), np.int32(spare))


def with_spare_start(plan: Plan, leverage: float) -> Plan:
    """The plan for data whose greatest leverage is known. That may be a traced number."""
    return Plan(plan.recipes, plan.used + plan.spare * (leverage > _HIGH_LEVERAGE), None)


def _least_squares(rows: Rows | HostRows, submodel: int, target_of: Callable[[Block], tuple[Any, Any]]) -> Any:
    """The coefficients whose predictor is nearest a target. `target_of` gives a block's target and extra weights."""

    def normal_equations(block: Block) -> list[Any]:
        target, weights = target_of(block)
        if (offset := block.offsets[submodel]) is not None:
            target = target - offset
        design = block.designs[submodel]
        moments = block.weigh(weights * target)
        weights = namespace(moments).broadcast_to(block.weigh(weights), moments.shape)
        return coefficient_sums([design], [moments], {(0, 0): weights})

    moments, gram = gradient_and_curvature(rows.total(normal_equations))
    diagonal = matrices.diagonal(gram)
    # A batch pads its designs with columns of zeros, whose coefficients are to be zero.
    return newton_step(matrices.plus_diagonal(gram, _RIDGE * diagonal + (diagonal == 0)), moments).step


class _Recipes(NamedTuple):
    """What turns a recipe into a point, for one data set or for each model of a batch."""

    family: Family
    rows: Rows | HostRows  # weighted by what each says about the location; the response is the family's location
    average: Any
    others: list[Any]  # the start of each predictor whose role is OTHER

    @classmethod
    def of(cls, family: Family, rows: Rows | HostRows) -> "_Recipes":
        targets = family.other_targets(rows.average)
        others = [
            _least_squares(rows, submodel, lambda _, target=target: (target, 1.0))  # type: ignore[misc]
            for submodel, target in enumerate(targets, len(family.formula_submodels))
        ]

        def as_locations(block: Block) -> Block:
            informative = family.start_weights(block.response)
            weights = block.weights if informative is None else block.weights * informative
            return block._replace(response=family.location_of(block.response), weights=weights)

        rows = rows.map(as_locations)
        return cls(family, rows, rows.average(lambda location: location), others)

    def point(self, recipe: Any) -> Any:
        """On the host, one model may take several recipes at once, on a leading axis."""
        family, rows, average, others = self
        switches, *slopes = split(recipe, (_SWITCHES, *_slope_counts(family, rows.sizes)))
        xp = namespace(average)

        def log_weight(block: Block, submodel: int) -> Any:
            if not slopes[submodel].size or (xp is np and not slopes[submodel].any()):
                return 0.0
            unlimited = block.designs[submodel].apply(slopes[submodel])
            return xp.minimum(xp.maximum(unlimited, -_LARGEST_LOG_WEIGHT), _LARGEST_LOG_WEIGHT)

        def location_target(block: Block) -> tuple[Any, Any]:
            weights = xp.exp(log_weight(block, 1) + log_weight(block, 0))
            if xp is not np or switches[..., _DAMP_LEVERAGE].any():
                leverage = xp.maximum(block.designs[0].squared_lengths(), 0.01)
                weights = weights * xp.where(switches[..., _DAMP_LEVERAGE, None] > 0, 1 / leverage**2, 1.0)
            location = xp.where(switches[..., _IGNORE_RESPONSE, None] > 0, average, block.response)
            return family.location_target(location, average), weights

        location = _least_squares(rows, 0, location_target)
        others = [xp.broadcast_to(other, (*location.shape[:-1], other.shape[-1])) for other in others]
        if not family.has_spread:
            return xp.concatenate([location, *others], axis=-1)

        def error_sums(block: Block) -> Any:
            error, unit = family.squared_error(block.response, block.predictor(0, location))
            weighted = xp.broadcast_arrays(block.weigh(error * xp.exp(log_weight(block, 1))), block.weigh(unit))
            return Constant().transpose(xp.array(weighted))[..., 0]

        error, unit = rows.total(error_sums)
        # An exact fit has no finite precision. A large one lets the ascent show that.
        log_precision = per_model(xp.log(family.precision_from(unit / choose(error > 0, error, 1e-20 * unit))))

        def spread_target(block: Block) -> tuple[Any, float]:
            log_spread = (log_precision + log_weight(block, 1)) / family.precision_power
            return family.spread_link.from_log(log_spread), 1.0

        return xp.concatenate([location, _least_squares(rows, 1, spread_target), *others], axis=-1)


def starts_from(family: Family, rows: Rows | HostRows, plan: Plan) -> Starts:
    """The plan's starts: in NumPy for `HostRows`, and inside a fused program for `Rows`."""
    anchors = int(family.has_invalid_predictors)
    if isinstance(rows, HostRows):
        with np.errstate(all="ignore"):
            recipes = _Recipes.of(family, rows)
            used = plan.recipes[: plan.used + anchors]
            points = recipes.point(used) if rows.suits_together(len(used)) else np.array(list(map(recipes.point, used)))
        return Starts(points[anchors:], plan.used, points[0] if anchors else np.zeros_like(points[0]))

    recipes = _Recipes.of(family, rows)
    traced = lax.fori_loop(
        np.int32(0),
        plan.used + anchors,
        lambda index, points: points.at[index].set(recipes.point(jnp.asarray(plan.recipes)[index])),
        jnp.zeros((len(plan.recipes), sum(rows.sizes))),
    )
    # Unused slots repeat the first start, so that a solver that takes all slots at once finds nothing new in them.
    starts = jnp.where(np.arange(len(traced) - anchors)[:, None] < plan.used, traced[anchors:], traced[anchors])
    return Starts(starts, plan.used, traced[0] if anchors else jnp.zeros_like(traced[0]))


fused_starts = Program(starts_from)


def flat_start(family: Family, rows: Rows | HostRows) -> np.ndarray:
    """The point of the model with no slopes."""
    flat = np.eye(1, _SWITCHES + sum(_slope_counts(family, rows.sizes)), _IGNORE_RESPONSE)
    plan = Plan(np.repeat(flat, 1 + family.has_invalid_predictors, axis=0), np.int32(1), None)
    return starts_from(family, rows if isinstance(rows, HostRows) else rows.on_host(), plan).points[0]
