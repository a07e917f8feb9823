"""The row kernel: each row's weighted log-likelihood and its derivatives in the linear predictors.

It is the only part of an ordinary analysis that is compiled, and its shape depends on the family alone.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from betajax.runtime.compilation import in_one_pass
from betajax.runtime.rowwise import over_rows


def pairs_of(count: int) -> list[tuple[int, int]]:
    """The pairs (k, j) of predictors with k ≤ j, in the order in which second derivatives are listed."""
    return list(itertools.combinations_with_replacement(range(count), 2))


class RowDerivatives(NamedTuple):
    """Each array is multiplied by the rows' weights, and is zero where the weight is."""

    loglik: Any
    scores: Sequence[Any]  # per predictor
    curvatures: dict[tuple[int, int], Any]  # per pair of predictors: minus the second derivative, or its expectation

    @classmethod
    def of(cls, outputs: Any, count: int) -> "RowDerivatives":
        return cls(outputs[0], outputs[1 : 1 + count], dict(zip(pairs_of(count), outputs[1 + count :], strict=True)))


def _weighted_terms(
    family: Any, response: Any, weights: Array, observed: Any, predictors: Sequence[Any]
) -> list[Array]:
    terms = family.row_terms(response, predictors)
    curvatures = [terms.curvature(k, j, observed) for k, j in pairs_of(len(predictors))]
    used = weights > 0
    return [jnp.where(used, weights * values, 0.0) for values in (terms.loglik, *terms.score, *curvatures)]


def traced_row_derivatives(
    family: Any, response: Any, predictors: Sequence[Any], weights: Array, observed: Any
) -> RowDerivatives:
    """For use inside a fused program, with the response as `family.prepare` returns it."""
    outputs = in_one_pass(tuple(_weighted_terms(family, response, weights, observed, predictors)))
    return RowDerivatives.of(outputs, len(predictors))


def _kernel(family: Any, columns: Sequence[Array], _: None) -> list[Array]:
    y, weights, observed, *predictors = columns
    return _weighted_terms(family, family.prepare(y), weights, observed, predictors)


def row_derivatives(
    family: Any, y: Any, predictors: Sequence[Any], weights: Any = 1.0, observed: Any = 1.0
) -> RowDerivatives:
    """For NumPy arrays, which broadcast against each other to any shape.

    `observed` blends the curvature, from the expected information (0) to the observed one (1).
    """
    return RowDerivatives.of(over_rows(_kernel, family, [y, weights, observed, *predictors]), len(predictors))
