"""The uncertainty of predictions, by the delta method."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from betajax.core.likelihood import split
from betajax.data.schema import NewRows
from betajax.results.fit import Fit
from betajax.results.prediction import compute, linear_predictors

_NUDGE = 1e-4  # of a predictor's unit, or of its standard error if that is larger

Quantity = Callable[[Sequence[np.ndarray]], np.ndarray]


class Inference(NamedTuple):
    """Estimates, covariance and degrees of freedom for the first few submodels, with the small-sample correction."""

    params: np.ndarray
    covariance: np.ndarray
    df: float

    @classmethod
    def of(cls, fit: Fit, needed: int, asymptotic: bool, purpose: str) -> "Inference":
        size = sum(fit.schema.sizes[:needed])
        covariance = fit.known_covariance(purpose)[:size, :size]
        if asymptotic:
            return cls(fit.params[:size], covariance, np.inf)
        bias, inflation, df = (field[:size] for field in fit.correction)
        return cls(fit.params[:size] - bias, covariance * inflation * inflation[:, None], float(df.min()))

    def reach(self, level: float) -> float:
        from scipy.special import stdtrit

        return float(-stdtrit(self.df, (1 - level) / 2))


def slopes(fit: Fit, quantity: Quantity, fixed: Sequence[np.ndarray]) -> np.ndarray:
    """(predictors, rows): the quantity's derivatives, by central differences."""
    found = []
    for k, values in enumerate(fixed):
        family = fit.schema.family
        relative = (k == 1 and family.precision_link != "log") or (k == 0 and family.link in ("identity", "log"))
        step = _NUDGE * (np.abs(values) + 1e-4 * (k == 0) if relative else 1.0)
        up, down = (quantity([*fixed[:k], values + move, *fixed[k + 1 :]]) for move in (step, -step))
        found.append((up - down) / (2 * step))
    return np.array(found)


def _predictor_covariance(fit: Fit, rows: NewRows, covariance: np.ndarray, with_levels: bool) -> np.ndarray:
    """(predictors, predictors, rows). A known level's own uncertainty is added as if it were independent."""
    designs, sizes = [matrix.values for matrix in rows.matrices], fit.schema.sizes[: len(rows.matrices)]
    blocks = [split(strip.T, sizes) for strip in split(covariance[: sum(sizes), : sum(sizes)], sizes)]
    found = np.empty((len(sizes), len(sizes), len(designs[0])))
    for k, j in itertools.combinations_with_replacement(range(len(sizes)), 2):
        found[k, j] = found[j, k] = np.einsum("rt,rt->r", designs[k] @ blocks[k][j], designs[j])
    for effect, codes, own in zip(
        fit.schema.effects, rows.codes, fit.random.predicted if fit.random else (), strict=True
    ):
        if with_levels and effect.columns and own is not None and effect.predictor < len(sizes):
            found[effect.predictor, effect.predictor] += np.where(codes < 0, 0.0, own[1, np.maximum(codes, 0)] ** 2)
    return found


def confidence_interval(fit: Fit, rows: NewRows, what: str, level: float, asymptotic: bool) -> np.ndarray:
    """The quantity at each end of its predictors' interval, along the direction in which it changes fastest."""
    inference = Inference.of(fit, len(rows.matrices), asymptotic, "A confidence interval")
    fixed = linear_predictors(rows, split(inference.params, fit.schema.sizes))

    def quantity(at: Sequence[np.ndarray]) -> np.ndarray:
        return compute(fit.schema, fit.given(at, rows.codes), what)

    gradient = slopes(fit, quantity, fixed) if len(fixed) > 1 else np.ones((1, len(fixed[0])))
    direction = np.einsum("kjr,jr->kr", _predictor_covariance(fit, rows, inference.covariance, True), gradient)
    move = inference.reach(level) * direction / np.sqrt((direction * gradient).sum(axis=0) + 1e-300)
    return np.column_stack([quantity(list(fixed - move)), quantity(list(fixed + move))])


def prediction_interval(fit: Fit, rows: NewRows, level: float, asymptotic: bool) -> np.ndarray:
    """The fitted quantiles, at probabilities widened as far as would be exact in a normal linear model."""
    from scipy.special import ndtr, stdtrit

    schema, fixed = fit.schema, linear_predictors(rows, split(fit.params, fit.schema.sizes))
    distribution, tail = fit.given(fixed, rows.codes), np.full(len(fixed[0]), (1 - level) / 2)
    if not asymptotic:
        df = max(schema.rows_with_density - int(np.count_nonzero(fit.params[: schema.sizes[0]])), 1)
        widening = 1.0 if "bias" in fit.method else schema.rows_with_density / df
        if fit.covariance is not None:
            slope = slopes(fit, lambda at: fit.given([*at, *fixed[1:]], rows.codes).mean(), fixed[:1])[0]
            variance = _predictor_covariance(fit, rows._replace(matrices=rows.matrices[:1]), fit.covariance, True)[0, 0]
            widening *= 1 + slope**2 * variance / (distribution.variance() + 1e-300)
        tail = np.maximum(ndtr(stdtrit(df, tail) * np.sqrt(widening)), 1e-15)
    return schema.bounds.from_unit(distribution.quantile(np.array([tail, 1 - tail])).T)
