"""The mean response, averaged over the rows, as one variable changes: marginal effects and effect curves."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from betajax.core.likelihood import split
from betajax.core.small_sample import Correction
from betajax.data.expressions import expression
from betajax.data.labels import group_rows
from betajax.data.schema import NewRows
from betajax.inference import tests as inference
from betajax.inference.intervals import Inference, slopes
from betajax.messages.wording import require_choice
from betajax.results.fit import Fit
from betajax.results.prediction import compute, linear_predictors
from betajax.results.training import required

_NUDGE = 1e-3  # of a variable's standard deviation
_CURVE_POINTS, _CURVE_ROWS = 40, 1000


class Variable(NamedTuple):
    values: Any  # in the rows that are averaged over
    is_factor: bool
    rows_at: Callable[[Any], NewRows]  # those rows, with other values of it

    def at_levels(self) -> dict[Any, Any]:
        levels, codes = group_rows(self.values)
        examples = np.unique(codes, return_index=True)[1]
        return {level: self.values[np.full(len(codes), row)] for level, row in zip(levels, examples, strict=True)}


def _variables(fit: Fit, chosen: np.ndarray) -> dict[str, Variable]:
    """Those that the mean depends on. `chosen` picks from the rows used."""
    schema, dataset, needed = (
        fit.schema,
        required(fit.training, "A marginal effect").dataset,
        fit.schema.family.mean_needs,
    )
    if dataset.table is None:
        return _columns_of(dataset.as_new_rows(), chosen, needed)
    table, encoders = dataset.table.take(dataset.positions[chosen]), schema.encoders[:needed]
    names = [name for one in encoders for factor in one.part.factors for name in expression(factor).columns]
    factors = {name for one in encoders for factor in one.levels for name in expression(factor).columns}
    return {
        name: Variable(
            table[name],
            name in factors or isinstance(table[name], pd.Categorical),
            lambda values, name=name: schema.read(table.replaced(name, values), needed),  # type: ignore[misc]
        )
        for name in names
    }


def _columns_of(rows: NewRows, chosen: np.ndarray, needed: int) -> dict[str, Variable]:
    """With arrays, a variable is a column, and moves in every design that has it."""
    matrices = [
        one._replace(values=one.values[chosen], offset=None if one.offset is None else one.offset[chosen])
        for one in rows.matrices[:needed]
    ]

    def variable(column: np.ndarray) -> Variable:
        same = [np.abs(one.values - column[:, None]).max(axis=0) < 1e-9 * np.ptp(column) for one in matrices]

        def rows_at(values: np.ndarray) -> NewRows:
            moved = [
                one._replace(values=np.where(own, values[:, None], one.values))
                for one, own in zip(matrices, same, strict=True)
            ]
            return NewRows(moved, rows.complete, tuple(codes[chosen] for codes in rows.codes))

        return Variable(column, False, rows_at)

    columns = (pair for one in matrices for pair in zip(one.names, one.values.T, strict=True))
    return {name: variable(column) for name, column in columns if np.ptp(column) > 1e-9 * np.abs(column).max()}


def _total(fit: Fit, rows: NewRows, weights: np.ndarray) -> np.ndarray:
    """The weighted sum of the rows' means, then its gradient in the coefficients."""
    fixed = linear_predictors(rows, split(fit.params, fit.schema.sizes))

    def mean(at: Sequence[np.ndarray]) -> np.ndarray:
        return compute(fit.schema, fit.given(at, rows.codes), "mean")

    gradient = (
        (weights * slope) @ one.values for slope, one in zip(slopes(fit, mean, fixed), rows.matrices, strict=True)
    )
    return np.concatenate([[weights @ mean(fixed)], *gradient])


def _table(fit: Fit, totals: list[np.ndarray], index: pd.Index, level: float, asymptotic: bool) -> pd.DataFrame:
    needed = fit.schema.family.mean_needs
    found = np.reshape(totals, (len(totals), 1 + sum(fit.schema.sizes[:needed])))
    if fit.covariance is None:  # after selection there are estimates, but no errors
        return pd.DataFrame({"estimate": found[:, 0], "lower": np.nan, "upper": np.nan}, index)
    plain, used = (Inference.of(fit, needed, choice, "A marginal effect") for choice in (True, asymptotic))
    stderr, widened = (np.sqrt(((found[:, 1:] @ one.covariance) * found[:, 1:]).sum(axis=1)) for one in (plain, used))
    stderr = np.where(stderr > 0, stderr, np.nan)
    correction = Correction(0.0, widened / stderr, np.full(len(found), used.df))
    return pd.DataFrame(inference.wald_table(found[:, 0], stderr, correction, level), index)


def _shares(fit: Fit, chosen: np.ndarray) -> np.ndarray:
    weights = required(fit.training, "A marginal effect").dataset.weights[chosen]
    return weights / weights.sum()


def marginal_effects(fit: Fit, level: float, asymptotic: bool) -> pd.DataFrame:
    everything = np.arange(fit.nobs)
    shares = _shares(fit, everything)
    found: dict[tuple[str, str], np.ndarray] = {}
    for name, variable in _variables(fit, everything).items():
        if variable.is_factor:
            totals = {
                key: _total(fit, variable.rows_at(values), shares) for key, values in variable.at_levels().items()
            }
            (baseline, first), *others = totals.items()
            found |= {(name, f"{key} - {baseline}"): total - first for key, total in others}
        elif (step := _NUDGE * (values := variable.values).std()) > 0:
            # A spline may not be defined beyond the data, so the ends take one-sided differences.
            low, high = np.maximum(values - step, values.min()), np.minimum(values + step, values.max())
            up, down = (_total(fit, variable.rows_at(end), shares / (high - low)) for end in (high, low))
            found[name, "slope"] = up - down
    index = pd.MultiIndex.from_tuples(list(found), names=["variable", "contrast"])
    return _table(fit, list(found.values()), index, level, asymptotic)


def _curve_rows(fit: Fit) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(fit.nobs)[:_CURVE_ROWS])


def variable_names(fit: Fit) -> list[str]:
    return list(_variables(fit, np.arange(fit.nobs)))


def effect_curve(fit: Fit, name: str, level: float) -> pd.DataFrame:
    whole, chosen = _variables(fit, np.arange(fit.nobs)), _curve_rows(fit)
    require_choice("variable", name, whole)
    values, rows_at, shares = whole[name].values, _variables(fit, chosen)[name].rows_at, _shares(fit, chosen)
    if whole[name].is_factor:
        points = {key: column[: len(chosen)] for key, column in whole[name].at_levels().items()}
    else:
        points = {at: np.full(len(chosen), at) for at in np.linspace(values.min(), values.max(), _CURVE_POINTS)}
    totals = [_total(fit, rows_at(column), shares) for column in points.values()]
    index = pd.Index(list(points), object if whole[name].is_factor else float, name=name)
    return _table(fit, totals, index, level, asymptotic=False)[["estimate", "lower", "upper"]]
