"""Predictions that average over draws. Rows go a few at a time, so memory does not grow with rows × draws."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from betajax.core.likelihood import split
from betajax.data.schema import NewRows, Schema
from betajax.results.prediction import compute

_VALUES_AT_ONCE = 1 << 19


def thinned(draws: np.ndarray, most: int) -> np.ndarray:
    """Up to that many draws as rows, spread evenly over chains and time."""
    flat = draws.reshape(-1, draws.shape[-1])
    return flat[np.linspace(0, len(flat) - 1, min(most, len(flat))).astype(int)]


def _predictors(schema: Schema, rows: NewRows, params: np.ndarray) -> Iterator[list[np.ndarray]]:
    """For a few rows at a time, each submodel's predictor as (rows, draws), flattened."""
    step = max(_VALUES_AT_ONCE // len(params), 1)
    for start in range(0, max(len(rows.matrices[0].values), 1), step):
        some = slice(start, start + step)
        yield [
            (matrix.values[some] @ coef.T + (0.0 if matrix.offset is None else matrix.offset[some, None])).ravel()
            for matrix, coef in zip(rows.matrices, split(params, schema.sizes), strict=False)
        ]


def over_draws(
    schema: Schema, rows: NewRows, params: np.ndarray, summarise: Callable[[Sequence[np.ndarray]], np.ndarray]
) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.concatenate([summarise(predictors) for predictors in _predictors(schema, rows, params)])


def simulated(
    schema: Schema, predictors: Sequence[np.ndarray], draws: int, generator: np.random.Generator
) -> np.ndarray:
    return schema.bounds.from_unit(schema.family.simulate(generator, predictors)).reshape(-1, draws)


def predict(
    schema: Schema, rows: NewRows, params: np.ndarray, what: str, q: np.ndarray | None, seed: int
) -> np.ndarray:
    """The predictive distribution's mean, variance, median or quantiles, or another quantity's posterior mean."""
    generator = np.random.default_rng(seed)

    def summarise(predictors: Sequence[np.ndarray]) -> np.ndarray:
        def each(kind: str) -> np.ndarray:
            return compute(schema, predictors, kind, None).reshape(-1, len(params))

        if what in ("median", "quantile"):
            return np.quantile(simulated(schema, predictors, len(params), generator), 0.5 if q is None else q, axis=1).T
        return each(what).mean(axis=1) + (each("mean").var(axis=1) if what == "variance" else 0.0)

    return over_draws(schema, rows, params, summarise)
