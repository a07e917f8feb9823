"""The mean response, averaged over the rows, as one variable changes: marginal effects and effect curves."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from betajax.data.expressions import expression
from betajax.data.labels import group_rows
from betajax.data.roles import label_columns
from betajax.data.schema import NewRows
from betajax.fitting.fitted import Fitted
from betajax.inference.intervals import slopes
from betajax.inference.quantities import compute, distribution_at, linear_predictors
from betajax.inference.wald import function_table
from betajax.messages.progress import progress_bar
from betajax.messages.wording import require_choice

_PURPOSE = "A marginal effect"
_STEP = 1e-3  # of a variable's standard deviation
_CURVE_POINTS = 40
_CURVE_ROWS = 1000


class Variable(NamedTuple):
    values: Any  # in the rows that are averaged over
    is_factor: bool
    rows_at: Callable[[Any], NewRows]  # those rows, with other values of it

    def examples(self) -> dict[Any, int]:
        """For each level, a row that has it."""
        levels, codes = group_rows(self.values)
        return dict(zip(levels, np.unique(codes, return_index=True)[1].tolist(), strict=True))


def _variables(fitted: Fitted, chosen: np.ndarray) -> dict[str, Variable]:
    """Those that the mean depends on. `chosen` picks from the rows used."""
    schema = fitted.schema
    dataset = fitted.training_for(_PURPOSE).dataset
    needed = schema.family.mean_needs
    if dataset.table is None:
        return _columns_of(dataset.as_new_rows(), chosen, needed)
    table = dataset.table.take(dataset.positions[chosen])
    encoders = schema.encoders[:needed]
    names = [name for encoder in encoders for factor in encoder.part.factors for name in expression(factor).columns]
    factors = {name for encoder in encoders for text in encoder.levels for name in label_columns(text)}

    def rows_at(name: str, values: Any) -> NewRows:
        return schema.read(table.replaced(name, values), needed, allow_undetermined=True)

    variables = {}
    for name in dict.fromkeys(names):
        values = table[name]
        is_factor = name in factors or isinstance(values, pd.Categorical)
        variables[name] = Variable(values, is_factor, functools.partial(rows_at, name))
    return variables


def _columns_of(rows: NewRows, chosen: np.ndarray, needed: int) -> dict[str, Variable]:
    """With arrays, a variable is a column, and moves in every design that has it."""
    matrices = [
        matrix._replace(values=matrix.values[chosen], offset=None if matrix.offset is None else matrix.offset[chosen])
        for matrix in rows.matrices[:needed]
    ]

    def variable(column: np.ndarray) -> Variable:
        copies = [np.abs(matrix.values - column[:, None]).max(axis=0) < 1e-9 * np.ptp(column) for matrix in matrices]

        def rows_at(values: np.ndarray) -> NewRows:
            moved = [
                matrix._replace(values=np.where(is_copy, values[:, None], matrix.values))
                for matrix, is_copy in zip(matrices, copies, strict=True)
            ]
            return NewRows(moved, np.ones(len(chosen), bool), tuple(codes[chosen] for codes in rows.codes))

        return Variable(column, False, rows_at)

    columns = (pair for matrix in matrices for pair in zip(matrix.names, matrix.values.T, strict=True))
    return {name: variable(column) for name, column in columns if np.ptp(column) > 1e-9 * np.abs(column).max()}


def _total(fitted: Fitted, rows: NewRows, weights: np.ndarray) -> np.ndarray:
    """The weighted sum of the rows' means, then its gradient in the coefficients.

    It is NaN if the data does not determine some row's mean, as in a combination of levels that never occurred.
    """
    schema = fitted.schema
    fixed = linear_predictors(schema, rows, fitted.params)

    def mean(at: Sequence[np.ndarray]) -> np.ndarray:
        return compute(schema, distribution_at(fitted, at, rows.codes), "mean")

    means = np.full(len(weights), np.nan) if rows.on_bound is None else schema.bounds.from_unit(rows.on_bound)
    means[rows.complete] = mean(fixed)
    pairs = zip(slopes(fitted, mean, fixed), rows.matrices, strict=True)
    gradients = [(weights[rows.complete] * slope) @ matrix.values for slope, matrix in pairs]
    total = np.concatenate([[weights @ means], *gradients])
    return total if np.isfinite(total[0]) else np.full(len(total), np.nan)


def _table(fitted: Fitted, totals: list[np.ndarray], index: pd.Index, level: float, asymptotic: bool) -> pd.DataFrame:
    schema = fitted.schema
    found = np.reshape(totals, (len(totals), 1 + sum(schema.sizes[: schema.family.mean_needs])))
    if fitted.covariance is None:  # after selection there are estimates, but no errors
        return pd.DataFrame({"estimate": found[:, 0], "lower": np.nan, "upper": np.nan}, index)
    return pd.DataFrame(function_table(fitted, found[:, 0], found[:, 1:], level, asymptotic, _PURPOSE), index)


def _shares(fitted: Fitted, chosen: np.ndarray) -> np.ndarray:
    weights = fitted.training_for(_PURPOSE).dataset.weights[chosen]
    return weights / weights.sum()


def _all_rows(fitted: Fitted) -> np.ndarray:
    return np.arange(fitted.schema.counts.used)


def _effects_of(fitted: Fitted, variable: Variable, shares: np.ndarray) -> dict[str, np.ndarray]:
    """A factor's contrasts with its first level, or a numeric variable's slope."""
    values = variable.values
    if variable.is_factor:
        (baseline, first), *others = (
            (level, _total(fitted, variable.rows_at(values[np.full(len(shares), row)]), shares))
            for level, row in variable.examples().items()
        )
        return {f"{level} - {baseline}": total - first for level, total in others}
    step = _STEP * values.std()
    if step == 0:
        return {}
    # A spline may not be defined beyond the data, so the ends take one-sided differences.
    low = np.maximum(values - step, values.min())
    high = np.minimum(values + step, values.max())
    weights = shares / (high - low)
    return {"slope": _total(fitted, variable.rows_at(high), weights) - _total(fitted, variable.rows_at(low), weights)}


def marginal_effects(fitted: Fitted, level: float, asymptotic: bool) -> pd.DataFrame:
    shares = _shares(fitted, _all_rows(fitted))
    variables = _variables(fitted, _all_rows(fitted))
    found: dict[tuple[str, str], np.ndarray] = {}
    with progress_bar("Marginal effects", len(variables), None) as advance:
        for name, variable in variables.items():
            found |= {(name, contrast): total for contrast, total in _effects_of(fitted, variable, shares).items()}
            advance(1)
    index = pd.MultiIndex.from_tuples(list(found), names=["variable", "contrast"])
    return _table(fitted, list(found.values()), index, level, asymptotic)


def variable_names(fitted: Fitted) -> list[str]:
    return list(_variables(fitted, _all_rows(fitted)))


def effect_curve(fitted: Fitted, name: str, level: float) -> pd.DataFrame:
    variables = _variables(fitted, _all_rows(fitted))
    require_choice("variable", name, variables)
    variable = variables[name]
    chosen = np.sort(np.random.default_rng(0).permutation(fitted.schema.counts.used)[:_CURVE_ROWS])
    if variable.is_factor:
        points = {label: variable.values[np.full(len(chosen), row)] for label, row in variable.examples().items()}
    else:
        grid = np.linspace(variable.values.min(), variable.values.max(), _CURVE_POINTS)
        points = {value: np.full(len(chosen), value) for value in grid}
    rows_at = _variables(fitted, chosen)[name].rows_at
    shares = _shares(fitted, chosen)
    totals = [_total(fitted, rows_at(column), shares) for column in points.values()]
    index = pd.Index(list(points), object if variable.is_factor else float, name=name)
    return _table(fitted, totals, index, level, asymptotic=False)[["estimate", "lower", "upper"]]
