"""Each row's log-likelihood and its first three derivatives in the predictors.

This is the only compiled part of a mixed fit. The predictor in which the curvature is differentiated is an argument
of the program, so one program serves every formula and every grouping.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core.families import Family
from betajax.core.families.base import pairs_of
from betajax.mixed.data import MixedData
from betajax.mixed.row_effects import QuadratureRule, integrated_terms, quadrature_rule
from betajax.runtime.backend import namespace, on_host
from betajax.runtime.rowwise import over_rows


class RowDerivatives(NamedTuple):
    """Weighted values for each row. Pairs of predictors are keys in either order."""

    loglik: Any  # This is summed over the rows. It is -inf if any row has a value that is not finite.
    score: Any  # The axes are (predictors, rows).
    curvature: dict[tuple[int, int], Any]  # This is minus the second derivative.
    curvature_slope: dict[tuple[int, int], Any]  # This is the curvature's derivative in the chosen predictor.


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


def row_derivatives(
    data: MixedData, predictors: Sequence[Any], nodes: tuple[int, ...], slope_in: int | None
) -> RowDerivatives:
    """Evaluate every row.

    `predictors` holds the family's predictors, and then the standard deviation of each row effect. `nodes` counts the
    quadrature nodes for the mean's and the precision's row effect. The curvature is differentiated in the predictor
    `slope_in`, or in none.
    """
    count = len(predictors)
    model = _RowModel(data.family, data.row_effects, has_slopes=slope_in is not None)
    direction = np.array([float(index == slope_in) for index in range(count)])
    shared = (direction, quadrature_rule(nodes) if data.row_effects else None)
    columns = [data.response, data.weights, *predictors]
    xp = namespace(*columns)
    if on_host(*columns):
        outputs = over_rows(_row_outputs, model, columns, shared)
    else:
        outputs = xp.stack(_row_outputs(model, xp.broadcast_arrays(*columns), shared))

    pairs = pairs_of(count)

    def by_pair(start: int) -> dict[tuple[int, int], Any]:
        upper = {pair: outputs[start + index] for index, pair in enumerate(pairs)}
        return upper | {(second, first): values for (first, second), values in upper.items()}

    totals = outputs.sum(axis=1)
    return RowDerivatives(
        loglik=xp.where(xp.isfinite(totals).all(), totals[0], -np.inf),
        score=outputs[1 : 1 + count],
        curvature=by_pair(1 + count),
        curvature_slope=by_pair(1 + count + len(pairs)) if model.has_slopes else {},
    )
