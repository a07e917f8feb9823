"""Bias correction and Firth's bias reduction, for a family whose observed information is linear in its scores."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core.families import Family
from betajax.core.likelihood import evaluate, split
from betajax.core.rows import Block, PackedRows, Rows
from betajax.runtime.compilation import Program, in_one_pass
from betajax.runtime.threads import sum_on_cores

_MOST_STEPS, _SETTLED, _SHORTEST_FRACTION = 2000, 1e-16, 1e-4


@Program
def score_adjustment(family: Family, rows: Rows, coef: Any, covariance: Any) -> Array:
    """½ tr(covariance (P + Q)) for each coefficient, with P and Q as in Kosmidis and Firth's notation."""
    sizes, both = rows.sizes, (0, 1)

    def of_block(block: Block) -> Array:
        ones, response = jnp.ones_like(block.weights), family.prepare(block.response)
        at = [block.predictor(k, part) * ones for k, part in enumerate(split(coef, sizes))]

        def information(*predictors: Array) -> dict[tuple[int, int], Array]:
            found = family.row_terms(response, predictors).information
            return {(k, j): found[min(k, j), max(k, j)] * ones for k in both for j in both}

        expected, slopes = zip(*(jax.jvp(information, at, [ones * (k == m) for k in both]) for m in both), strict=True)
        excess: Any = family.excess_per_score(at)

        def bend(k: int, j: int, m: int) -> Array:
            """E[∂²ℓ/∂k∂j × ∂ℓ/∂m]."""
            return -excess[k + j] * expected[0][k * j, m]

        columns = [design.scaled(ones) for design in block.designs]
        blocks = [split(strip.T, sizes) for strip in split(covariance, sizes)]
        variances = {(k, j): jnp.sum((blocks[k][j] @ columns[j]) * columns[k], axis=0) for k in both for j in both}
        per_row = (
            sum(
                variances[k, j] * (slopes[m][k, j] - bend(k, m, j) - bend(j, m, k) + bend(k, j, m))
                for k, j in itertools.product(both, both)
            )
            for m in both
        )
        halves = in_one_pass(tuple(block.weigh(0.5 * one) for one in per_row))
        return jnp.concatenate([own @ half for own, half in zip(columns, halves, strict=True)])

    return rows.total(of_block)


def _step(family: Family, data: PackedRows, point: np.ndarray) -> tuple[np.ndarray, float]:
    """Fisher's step on the adjusted score, and its squared length in standard errors."""
    shards = data.shards()
    value, gradient, information = sum_on_cores(lambda rows: evaluate(family, rows, point, np.float64(0)), shards)
    if not (np.isfinite(value) and np.isfinite(information).all()):
        return point, np.inf
    covariance = np.linalg.inv(information)
    adjusted = gradient + sum_on_cores(lambda rows: [score_adjustment(family, rows, point, covariance)], shards)[0]
    return covariance @ adjusted, float(adjusted @ covariance @ adjusted)


def without_bias(family: Family, data: PackedRows, maximum: np.ndarray, reduce: bool) -> np.ndarray | None:
    """One step from the maximum corrects the bias; the adjusted score's root reduces it. None if there is none."""
    point, (step, length), fraction = maximum, _step(family, data, maximum), 1.0
    if not reduce:
        return point + step if _step(family, data, point + step)[1] < np.inf else None
    move = step
    for _ in range(_MOST_STEPS):
        if length < _SETTLED or fraction < _SHORTEST_FRACTION:
            break
        onward, remaining = _step(family, data, point + move)
        # The way to the root can climb for a while; a step is too long only if it turns back or runs away.
        if remaining < length or (remaining < 4 * length and onward @ step > 0):
            point, change, step, length = point + move, onward - step, onward, remaining
            secant = onward @ change / (change @ change + 1e-300) * (move + fraction * change)  # Anderson's
            move = fraction * step - secant * (length < 1)
        else:
            fraction /= 1 + np.array_equal(move, fraction * step)
            move = fraction * step
    return point if length < 1e-10 else None
