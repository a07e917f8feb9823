import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

import betajax as bj
from tests import simulated
from tests.shared import data, hard_table, needs_shared, reference_coefficients, references
from tests.simulated import FORMULA

FRAME = simulated.table()


@pytest.mark.parametrize("family", ["beta", "logit-normal", "gaussian"])
def test_an_equality_is_a_reparametrised_model(family, tmp_path):
    fit = bj.Model(FORMULA, FRAME, family=family).fit(constraints=["x + 2 * z = 0.1", "x <= 5"])
    expected = bj.Model("y ~ I(z - 2 * x) + offset(0.1 * x) | z", FRAME, family=family).fit()
    assert_allclose(np.delete(fit.params, 1), expected.params, rtol=1e-7)
    assert_allclose(np.delete(fit.table()["stderr"], 1), expected.table()["stderr"], rtol=1e-6)
    assert fit.aic == pytest.approx(expected.aic)
    fit.save(tmp_path / "model.json")
    assert bj.load(tmp_path / "model.json").active_constraints == ("x + 2 * z = 0.1",)


@given(st.integers(0, 10**6))
def test_random_inequalities_are_no_worse_than_slsqp(seed):
    generator, model = np.random.default_rng(seed), bj.Model(FORMULA, FRAME)
    names = ["Intercept", "x", "z", "precision.Intercept", "precision.z"]
    matrix, inside = generator.normal(size=(4, 5)).round(2), np.array([0, 0, 0, 2, 0])
    bound = (matrix @ inside - 0.1).round(2)
    texts = [
        " + ".join(f"{a} * {name}" for a, name in zip(row, names, strict=True)) + f" >= {b}"
        for row, b in zip(matrix, bound, strict=True)
    ]
    fit = model.fit(constraints=texts)
    peer = optimize.minimize(
        lambda p: -model.loglik(p) / 200, inside, jac=lambda p: -model.gradient(p) / 200, method="SLSQP",
        constraints=optimize.LinearConstraint(matrix, bound), tol=1e-13,
    )  # fmt: skip
    assert (matrix @ fit.params >= bound - 1e-10).all()
    assert fit.loglik >= -200 * peer.fun - 1e-7


def test_simple_bounds_by_either_optimizer():
    model = bj.Model(FORMULA, FRAME.assign(x=1e6 * FRAME.x))
    bounds = ["0 <= z <= 1", "x >= 0", "precision.z <= 0.1"]
    newton, quasi = model.fit(constraints=bounds), model.fit(constraints=bounds, optimizer="lbfgsb")
    assert_allclose(quasi.params, newton.params, rtol=1e-7)
    assert (newton.coef["mean"]["z"], newton.coef["precision"]["z"], newton.stderr["mean"]["z"]) == (0, 0.1, 0)
    assert newton.active_constraints == ("0 <= z <= 1", "precision.z <= 0.1")


def test_a_constraint_can_identify_collinear_columns():
    dummies = {level: 1.0 * (FRAME.g == level) for level in "abc"}
    fit = bj.Model("y ~ a + b + c", FRAME.assign(**dummies)).fit(constraints="a + b + c = 0")
    assert_allclose(fit.coef["mean"][:3], bj.Model("y ~ C(g, contr.sum)", FRAME).fit().coef["mean"], rtol=1e-7)


def test_names_with_brackets_and_every_coefficient_fixed():
    fit = bj.Model("y ~ g", FRAME).fit(
        constraints=["g[T.b] = g[T.c] = 0", "Intercept = 0.5", "precision.Intercept = 2"]
    )
    assert (fit.params.tolist(), fit.n_params) == ([0.5, 0, 0, 2], 0)


@needs_shared
def test_a_constraint_can_choose_the_lower_maximum():
    model = bj.Model("y ~ x | x", hard_table("two_modes_clusters"))
    assert model.fit(constraints="x >= 0.3").loglik == pytest.approx(model.fit().optima[1].loglik)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"constraints": ["x >= 1", "z >= 1", "Intercept = 0", "x + z <= 1"]},
            "satisfy 'x >= 1', 'z >= 1', 'x \\+ z <= 1' together",
        ),
        ({"constraints": "w >= 0"}, "'w' in the constraint"),
        ({"constraints": "x * z = 1"}, "not linear"),
        ({"constraints": "x > 0"}, "needs =, <= or >="),
        ({"constraints": "x + z = 1", "optimizer": "lbfgsb"}, "single coefficients"),
    ],
)
def test_bad_constraints_are_explained(options, message):
    with pytest.raises(bj.DataError, match=message):
        bj.Model(FORMULA, FRAME).fit(**options)


@pytest.mark.parametrize("case", references(lambda case: case["kind"] == "constrained_ls"))
def test_least_squares_matches_quadprog(case):
    table, options = data(case["data"]), case["options"]
    equal, at_least = (options[f"A_{kind}"] and (options[f"A_{kind}"], options[f"b_{kind}"]) for kind in ("eq", "ge"))
    found = bj.least_squares(table.filter(like="nsim"), table["mos"], intercept=True, equal=equal, at_least=at_least)
    assert_allclose(found.coef, reference_coefficients(case), rtol=1e-7, atol=1e-10)
    assert np.flatnonzero(found.active).tolist() == case["extra"]["active_ge_rows"]


def correlated(generator, rows, columns):
    return generator.normal(size=(rows, columns)) + 3 * generator.normal(size=(rows, 1))


@given(st.integers(0, 10**6), st.integers(2, 40), st.integers(1, 30))
def test_least_squares_matches_nnls(seed, rows, columns):
    generator = np.random.default_rng(seed)
    X, y = correlated(generator, rows, columns), generator.normal(size=rows)
    found, (expected, residual) = bj.least_squares(X, y, at_least=(np.eye(columns), 0)), optimize.nnls(X, y)
    assert found.rss == pytest.approx(residual**2, abs=1e-9)
    assert found.coef.min() >= -1e-10
    if rows >= columns:
        assert_allclose(found.coef, expected, atol=1e-9)


@given(st.integers(0, 10**6), st.booleans())
def test_the_multipliers_prove_optimality(seed, deficient):
    generator = np.random.default_rng(seed)
    X, Y, weights = correlated(generator, 30, 6), generator.normal(size=(30, 2)), generator.random(30)
    X[:, 0] = X[:, 1] - X[:, 2] if deficient else 1e6 * X[:, 0]
    C, G, inside = generator.normal(size=(2, 6)), generator.normal(size=(9, 6)), generator.normal(size=(6, 2))
    C, G = np.vstack([C, C.sum(axis=0)]), np.vstack([G, G[0]])  # redundant rows
    B, H = C @ inside, G @ inside - generator.random((10, 2)).round()
    found = bj.least_squares(X, Y, weights=weights, equal=(C, B), at_least=(G, H))
    equal, at_least = found.multipliers.values()
    gradient = X.T * weights @ (X @ found.coef - Y)
    assert_allclose(
        gradient + C.T @ equal, G.T @ at_least, atol=1e-7 * np.abs(X.T @ Y).max() + 1e-7 * np.abs(gradient).max()
    )
    assert_allclose(C @ found.coef, B, atol=1e-7)
    assert min(at_least.min(), (G @ found.coef - H).min()) > -1e-7
    assert np.abs(G @ found.coef - H)[at_least > 0].max(initial=0) < 1e-7


def test_a_fixed_constraint_is_released():
    found = bj.least_squares([[-1, 0, 0], [3, -2, 0], [-3, -1, 3]], [1, -1, 3], at_least=(np.eye(3), np.zeros(3)))
    assert_allclose([*found.coef, found.rss], [0, 1 / 2, 7 / 6, 1])


def test_a_deficient_design_gives_the_pseudo_inverse():
    generator = np.random.default_rng(0)
    X, Y = generator.normal(size=(20, 3)) @ generator.normal(size=(3, 5)), generator.normal(size=(20, 4))
    found = bj.least_squares(X, Y)
    assert found.rank == 3
    assert_allclose(found.coef, np.linalg.pinv(X) @ Y)
    assert_allclose(bj.least_squares(X, Y, intercept=True).predict(X).mean(axis=0), Y.mean(axis=0))


def test_infeasible_constraints_are_named():
    with pytest.raises(bj.DataError, match=r"satisfy equal\[0\], at_least\[0\], at_least\[1\] together"):
        bj.least_squares(np.eye(3), np.ones(3), equal=([1, 1, 0], -1), at_least=(np.eye(3), 0))
