"""The log-likelihood as the solvers see it, on whichever route is quicker."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from betajax.core.families import Family
from betajax.core.likelihood import Evaluation, Likelihood, evaluate
from betajax.core.packing import PackedRows
from betajax.runtime.backend import per_model
from betajax.runtime.routes import fusing_pays
from betajax.runtime.threads import sum_on_cores
from betajax.solvers.base import Objective

Evaluator = Callable[[np.ndarray, Any], Evaluation]  # from whitened coefficients, and the blend of the curvature

# What an evaluation takes on the host, with the solver's step that follows it.
_SECONDS_PER_CALL = 2e-4
_SECONDS_PER_ROW = 3e-8
_SECONDS_PER_CELL = 3e-9


def host_seconds(data: PackedRows, rows: int | None = None) -> float:
    """About how long the host takes to evaluate the likelihood once, on all rows or on that many."""
    rows = data.layout.count_rows if rows is None else rows
    return _SECONDS_PER_CALL + rows * (_SECONDS_PER_ROW + _SECONDS_PER_CELL * sum(data.rows.sizes))


def objective_of(likelihood: Likelihood) -> Objective:
    """The log-likelihood per unit of weight."""
    share = 1 / likelihood.total_weight()

    def with_curvature(coef: Any, observed: Any) -> Evaluation:
        return likelihood.evaluate(coef, observed).scaled(share)

    def value_and_gradient(coef: Any) -> tuple[Any, Any]:
        value, gradient = likelihood.value_and_gradient(coef)
        return share * value, per_model(share) * gradient

    return Objective(with_curvature, value_and_gradient)


def fused_evaluator(family: Family, data: PackedRows) -> Evaluator:
    """The log-likelihood per unit of weight, for a loop on the host. The shards of the rows share the cores."""
    shards = data.shards()
    share = 1 / np.sum(data.rows.blocks.weights[: data.rows.used])

    def per_unit_weight(coef: np.ndarray, observed: Any) -> Evaluation:
        def of_shard(rows: Any) -> Evaluation:
            return jax.tree.map(np.asarray, evaluate(family, rows, coef, np.float64(observed)))

        return sum_on_cores(of_shard, shards).scaled(share)

    return per_unit_weight


def evaluator(family: Family, data: PackedRows) -> Evaluator:
    """The log-likelihood per unit of weight, as NumPy arrays. It turns to a fused program once that pays."""
    shape = ("evaluate", family, data.shape)
    routes: dict[bool, Evaluator] = {}

    def by_either_route(coef: np.ndarray, observed: Any) -> Evaluation:
        fused = not data.is_indexed and fusing_pays(shape, host_seconds(data))
        if fused not in routes:
            routes[fused] = (
                fused_evaluator(family, data) if fused else objective_of(Likelihood(family, data.on_host())).evaluate
            )
        with np.errstate(all="ignore"):
            return routes[fused](coef, observed)

    return by_either_route
