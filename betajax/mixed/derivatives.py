"""Each row's log-likelihood and its first three derivatives in the predictors.

Laplace's gradient needs the third derivatives, which are the slopes of the curvature. There are two routes to them:

- Differences of the plain fit's row kernel need no other program, so a first answer comes sooner.
- Automatic differentiation is faster once it is compiled. The predictor to differentiate in is an argument of that
  program, so one program serves every formula and every grouping.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core.families import Family
from betajax.core.row_kernel import pairs_of, row_derivatives
from betajax.mixed.data import MixedData
from betajax.mixed.marginal import Marginal
from betajax.mixed.row_effects import QuadratureRule, integrated_terms, quadrature_rule
from betajax.runtime.routes import fusing_pays
from betajax.runtime.rowwise import over_rows

ByPair = dict[tuple[int, int], Any]  # It holds each pair of predictors in both orders.

# Differences of the fourth order with this step, in a predictor's units, are right to about 1e-12 of the curvature.
_STEP = 1e-3
_STEP_MULTIPLES = np.array([[1.0], [-1.0], [2.0], [-2.0]])

_SECONDS_PER_ROW = 3e-7  # This is what the differences take.
_SECONDS_PER_COSTLY_ROW = 3e-6
_COMPILE_SECONDS = 0.9


class Derivatives(NamedTuple):
    """The rows' weighted log-likelihood and its derivatives."""

    loglik: Any  # This is summed over the rows. It is -inf if any row has a value that is not finite.
    score: Sequence[Any]
    curvature: ByPair  # This is minus the second derivative.
    curvature_slopes: dict[int, ByPair]  # These are keyed by predictor, and hold only what the same pass gave.


def prefers_differences(data: MixedData, evaluations: int) -> bool:
    """Whether differences, with all those taken so far, will cost less than compiling the other route."""
    if data.row_effects:  # The quadrature has a program of its own in any case.
        return False
    seconds_per_row = _SECONDS_PER_COSTLY_ROW if data.family.is_costly else _SECONDS_PER_ROW
    seconds = evaluations * len(data.response) * seconds_per_row
    return not fusing_pays(("curvature slopes", data.family), seconds, _COMPILE_SECONDS)


def derivatives_at(marginal: Marginal, predictors: Sequence[Any]) -> Derivatives:
    """Evaluate every row. `predictors` holds the family's, and then the standard deviation of each row effect."""
    if not marginal.uses_differences:
        return _by_program(marginal, predictors, slope_in=min(marginal.grouped_predictors, default=None))
    data = marginal.data
    loglik, score, curvature = row_derivatives(data.family, data.response, predictors, data.weights)
    totals = np.array([values.sum() for values in (loglik, *score, *curvature.values())])
    return Derivatives(_total_loglik(np, totals), score, _in_both_orders(curvature), {})


def curvature_slope(marginal: Marginal, predictors: Sequence[Any], known: Derivatives, predictor: int) -> ByPair:
    """Differentiate the curvature in one predictor, unless the derivatives `known` at these predictors have that."""
    if predictor in known.curvature_slopes:
        return known.curvature_slopes[predictor]
    if not marginal.uses_differences:
        return _by_program(marginal, predictors, slope_in=predictor).curvature_slopes[predictor]
    data = marginal.data
    step = _STEP * data.units[predictor]
    moved = list(predictors)
    moved[predictor] = predictors[predictor] + step * _STEP_MULTIPLES
    curvatures = row_derivatives(data.family, data.response, moved, data.weights).curvatures
    slopes = {
        pair: (8 * (above - below) - (far_above - far_below)) / (12 * step)
        for pair, (above, below, far_above, far_below) in curvatures.items()
    }
    return _in_both_orders(slopes)


def _total_loglik(xp: Any, totals: Any) -> Any:
    """`totals` holds the sum over rows of the log-likelihood, and then of each derivative."""
    return xp.where(xp.isfinite(totals).all(), totals[0], -np.inf)


def _in_both_orders(by_pair: ByPair) -> ByPair:
    return by_pair | {(second, first): values for (first, second), values in by_pair.items()}


class _RowModel(NamedTuple):
    """Everything that the compiled program depends on."""

    family: Family
    row_effects: tuple[int, ...]
    has_slopes: bool


def _row_outputs(model: _RowModel, columns: Sequence[Array], shared: tuple[Any, QuadratureRule | None]) -> list[Array]:
    y, weights, *predictors = columns
    direction, rule = jax.tree.map(jnp.asarray, shared)
    response = model.family.prepare(y)

    def curvature_at(values: list[Array]) -> tuple[list[Array], list[Array]]:
        if model.row_effects:
            terms = integrated_terms(model.family, model.row_effects, response, values, rule)
        else:
            terms = model.family.row_terms(response, values)
        curvature = [terms.curvature(*pair) + jnp.zeros_like(y) for pair in pairs_of(len(values))]
        return curvature, [terms.loglik, *terms.score]

    if model.has_slopes:
        tangents = [direction[index] * jnp.ones_like(y) for index in range(len(predictors))]
        curvature, slopes, lower_orders = jax.jvp(curvature_at, (predictors,), (tangents,), has_aux=True)
    else:
        curvature, lower_orders = curvature_at(predictors)
        slopes = []
    return [weights * values for values in (*lower_orders, *curvature, *slopes)]


def _by_program(marginal: Marginal, predictors: Sequence[Any], slope_in: int | None) -> Derivatives:
    """Take all derivatives in one pass, with the curvature's slope in the predictor `slope_in`, if one is given."""
    xp = marginal.xp
    data = marginal.data
    count = len(predictors)
    model = _RowModel(data.family, data.row_effects, has_slopes=slope_in is not None)
    direction = np.array([float(index == slope_in) for index in range(count)])
    shared = (direction, quadrature_rule(marginal.nodes) if data.row_effects else None)
    columns = [data.response, data.weights, *predictors]
    if xp is np:
        outputs = over_rows(_row_outputs, model, columns, shared)
    else:
        outputs = xp.stack(_row_outputs(model, xp.broadcast_arrays(*columns), shared))

    pairs = pairs_of(count)

    def by_pair(start: int) -> ByPair:
        return _in_both_orders({pair: outputs[start + index] for index, pair in enumerate(pairs)})

    return Derivatives(
        loglik=_total_loglik(xp, outputs.sum(axis=1)),
        score=list(outputs[1 : 1 + count]),
        curvature=by_pair(1 + count),
        curvature_slopes={} if slope_in is None else {slope_in: by_pair(1 + count + len(pairs))},
    )
