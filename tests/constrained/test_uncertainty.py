"""A constrained fit's errors and intervals, against a fit whose parameters have the constraints built in."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit

import betajax as bj
from tests import simulated

FRAME = simulated.table(60)
LEVEL = 0.9


class Case(NamedTuple):
    """The constrained model's coefficients are `fixed + directions @ free`, where `free` are the reduced model's."""

    formula: str
    constraints: list[str]
    reduced: str
    fixed: list[float]
    directions: list[list[float]]


CASES = {
    "a sum": Case(
        "y ~ x + z",
        ["x + z = 0.1"],
        "y ~ I(x - z) + offset(0.1 * z)",
        [0, 0, 0.1, 0],
        [[1, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, 1]],
    ),
    "a fixed coefficient": Case(
        "y ~ x + z",
        ["x = 0.5"],
        "y ~ z + offset(0.5 * x)",
        [0, 0.5, 0, 0],
        [[1, 0, 0], [0, 0, 0], [0, 1, 0], [0, 0, 1]],
    ),
    "a ratio, with a varying precision": Case(
        simulated.FORMULA,
        ["x + 2 * z = 0"],
        "y ~ I(z - 2 * x) | z",
        [0, 0, 0, 0, 0],
        [[1, 0, 0, 0], [0, -2, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
    ),
    "a fixed precision term": Case(
        simulated.FORMULA,
        ["precision.z = 0.3"],
        "y ~ x + z | offset(0.3 * z)",
        [0, 0, 0, 0, 0.3],
        np.eye(5, 4).tolist(),
    ),
    "a bound far away": Case(simulated.FORMULA, ["x >= -10"], simulated.FORMULA, [0] * 5, np.eye(5).tolist()),
}
for_each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def by_scipy(case):
    """Maximise the textbook likelihood over the free parameters. Return all coefficients and their covariance."""
    directions = np.array(case.directions, float)
    x, z, y = (FRAME[name].to_numpy() for name in "xzy")

    def loss(free):
        coef = case.fixed + directions @ free
        mean = expit(coef[0] + coef[1] * x + coef[2] * z)
        precision = np.exp(np.polynomial.polynomial.polyval(z, coef[3:]))
        return -stats.beta.logpdf(y, mean * precision, (1 - mean) * precision).sum()

    free = optimize.minimize(loss, np.zeros(directions.shape[1]), jac="3-point", tol=1e-7).x
    step = 1e-4
    moves = step * np.eye(len(free))
    differences = [
        [loss(free + a + b) - loss(free + a - b) - loss(free - a + b) + loss(free - a - b) for a in moves]
        for b in moves
    ]
    covariance = np.linalg.inv(np.array(differences) / (4 * step**2))
    return case.fixed + directions @ free, directions @ covariance @ directions.T


@for_each_case
def test_errors_and_asymptotic_intervals_match_an_independent_fit(case):
    fit = bj.Model(case.formula, FRAME).fit(constraints=case.constraints)
    coef, covariance = by_scipy(case)
    stderr = np.sqrt(covariance.diagonal())
    assert_allclose(fit.params, coef, atol=1e-5)
    assert_allclose(fit.vcov, covariance, rtol=1e-4, atol=1e-7)
    assert_allclose(np.concatenate(list(fit.stderr.values())), stderr, rtol=1e-4, atol=1e-9)

    free = stderr > 0
    table = fit.table(LEVEL, asymptotic=True)[free]
    expected = stats.norm.interval(LEVEL, coef[free], stderr[free])
    assert_allclose(table[["lower", "upper"]].T, expected, atol=1e-4)


def corrected_widths(case):
    """Return the widths of the constrained fit's intervals, and those that the reduced model implies."""
    tables = (
        bj.Model(case.formula, FRAME).fit(constraints=case.constraints).table(LEVEL),
        bj.Model(case.reduced, FRAME).fit().table(LEVEL),
    )
    found, reduced = ((table["upper"] - table["lower"]).to_numpy() for table in tables)
    expected = np.abs(case.directions) @ reduced
    return found[expected > 0], expected[expected > 0]


@pytest.mark.parametrize("name", ["a sum", "a fixed coefficient", "a fixed precision term"])
def test_corrected_intervals_are_as_wide_as_the_reduced_models(name):
    assert_allclose(*corrected_widths(CASES[name]), rtol=1e-6)


@pytest.mark.parametrize("name", ["a ratio, with a varying precision", "a bound far away"])
def test_corrected_intervals_equal_the_reduced_models_when_the_precision_varies(name):
    assert_allclose(*corrected_widths(CASES[name]), rtol=1e-6)


def test_corrected_tests_and_intervals_count_the_free_coefficients():
    case = CASES["a sum"]
    table = bj.Model(case.formula, FRAME).fit(constraints=case.constraints).table(LEVEL).loc["mean"]
    coef, covariance = by_scipy(case)
    residual_df = len(FRAME) - 2
    stderr = np.sqrt(covariance.diagonal()[:3] * len(FRAME) / residual_df)
    assert_allclose(table[["lower", "upper"]].T, stats.t.interval(LEVEL, residual_df, coef[:3], stderr), atol=1e-4)
    assert_allclose(np.log(table["p_value"]), np.log(2 * stats.t.sf(np.abs(coef[:3]) / stderr, residual_df)), rtol=1e-3)


@pytest.mark.parametrize(
    ("of", "asymptotic"),
    [
        ("mean", True),
        ("mean", False),
        ("response", True),
        ("response", False),
    ],
)
def test_intervals_for_new_rows_match_the_reduced_models(of, asymptotic):
    case = CASES["a sum"]
    new = {"x": [-1.0, 0.0, 2.0], "z": [1.0, 0.5, 2.0]}
    fits = (bj.Model(case.formula, FRAME).fit(constraints=case.constraints), bj.Model(case.reduced, FRAME).fit())
    found, expected = (fit.predict_interval(new, LEVEL, of=of, asymptotic=asymptotic) for fit in fits)
    assert_allclose(found, expected, rtol=1e-6)
