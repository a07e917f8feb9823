"""The uncertainty of predictions, by the delta method."""

from collections.abc import Callable, Sequence

import numpy as np

from betajax.core.row_kernel import pairs_of
from betajax.data.schema import NewRows
from betajax.fitting.covariance import Covariance
from betajax.fitting.fitted import Fitted
from betajax.inference.pvalues import critical_value
from betajax.inference.quantities import compute, distribution_at, linear_predictors
from betajax.inference.wald import Uncertainty

_STEP = 1e-4  # of a predictor's unit, or of its value if the link leaves it the response's units

OfPredictors = Callable[[Sequence[np.ndarray]], np.ndarray]


def slopes(fitted: Fitted, function: OfPredictors, fixed: Sequence[np.ndarray]) -> np.ndarray:
    """(predictors, rows): the function's derivatives, by central differences."""
    family = fitted.schema.family
    found = []
    for k, values in enumerate(fixed):
        step = _STEP
        if k == 0 and family.link in ("identity", "log"):
            step = _STEP * (np.abs(values) + 1e-4)
        elif k == 1 and family.precision_link != "log":
            step = _STEP * np.abs(values)
        above = function([*fixed[:k], values + step, *fixed[k + 1 :]])
        below = function([*fixed[:k], values - step, *fixed[k + 1 :]])
        found.append((above - below) / (2 * step))
    return np.array(found)


def _predictor_covariance(fitted: Fitted, rows: NewRows, covariance: Covariance) -> np.ndarray:
    """(predictors, predictors, rows). A known level's own uncertainty is added as if it were independent."""
    designs = [matrix.values for matrix in rows.matrices]
    ends = np.cumsum([0, *fitted.schema.sizes])
    parts = list(map(slice, ends, ends[1:]))
    found = np.empty((len(designs), len(designs), designs[0].shape[0]))
    for k, j in pairs_of(len(designs)):
        found[k, j] = covariance.between(designs[k], parts[k], designs[j], parts[j])
        found[j, k] = found[k, j]
    for index, (effect, levels) in enumerate(zip(fitted.schema.effects, rows.codes, strict=True)):
        if effect.columns and effect.predictor < len(designs):
            deviations = fitted.random.predicted[index][1, np.maximum(levels, 0)]
            found[effect.predictor, effect.predictor] += np.where(levels < 0, 0.0, deviations**2)
    return found


def confidence_interval(fitted: Fitted, rows: NewRows, what: str, level: float, asymptotic: bool) -> np.ndarray:
    """The quantity at each end of its predictors' interval, along the direction in which it changes fastest."""
    schema = fitted.schema
    columns = range(sum(schema.sizes[: len(rows.matrices)]))
    uncertainty = Uncertainty.of(fitted, columns, asymptotic, "A confidence interval")
    fixed = linear_predictors(schema, rows, uncertainty.params)

    def quantity(at: Sequence[np.ndarray]) -> np.ndarray:
        return compute(schema, distribution_at(fitted, at, rows.codes), what)

    gradient = slopes(fitted, quantity, fixed) if len(fixed) > 1 else np.ones((1, len(fixed[0])))
    direction = np.einsum("kjr,jr->kr", _predictor_covariance(fitted, rows, uncertainty.covariance), gradient)
    move = critical_value(uncertainty.df, level) * direction / np.sqrt((direction * gradient).sum(axis=0) + 1e-300)
    return np.column_stack([quantity(list(fixed - move)), quantity(list(fixed + move))])


def _free_mean_terms(fitted: Fitted) -> int:
    """How many of the mean's coefficients were estimated, and not fixed by selection or constraints."""
    size = fitted.schema.sizes[0]
    if fitted.covariance is None:
        return int(np.count_nonzero(fitted.params[:size]))
    if fitted.free_parameters is None:
        return size
    root = fitted.covariance.root[:size]
    return int(np.linalg.matrix_rank(root / np.maximum(np.linalg.norm(root, axis=1, keepdims=True), 1e-300), tol=1e-7))


def prediction_interval(fitted: Fitted, rows: NewRows, level: float, asymptotic: bool) -> np.ndarray:
    """The fitted quantiles, at probabilities widened as far as would be exact in a normal linear model."""
    from scipy.special import ndtr

    schema = fitted.schema
    fixed = linear_predictors(schema, rows, fitted.params)
    distribution = distribution_at(fitted, fixed, rows.codes)
    tail = np.full(len(fixed[0]), (1 - level) / 2)
    if not asymptotic:
        df = max(schema.residual_rows - _free_mean_terms(fitted), 1)
        widening = 1.0 if fitted.estimator.removes_bias else schema.residual_rows / df
        if fitted.covariance is not None:

            def mean(first: Sequence[np.ndarray]) -> np.ndarray:
                return distribution_at(fitted, [*first, *fixed[1:]], rows.codes).mean()

            slope = slopes(fitted, mean, fixed[:1])[0]
            variance = _predictor_covariance(fitted, rows._replace(matrices=rows.matrices[:1]), fitted.covariance)[0, 0]
            widening *= 1 + slope**2 * variance / (distribution.variance() + 1e-300)
        tail[:] = np.maximum(ndtr(-critical_value(df, level) * np.sqrt(widening)), 1e-15)
    return schema.bounds.from_unit(distribution.quantile(np.array([tail, 1 - tail])).T)
