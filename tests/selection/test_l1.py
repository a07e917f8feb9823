import json
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import betajax as bj
from bench import recovery
from bench.peers import slsqp
from betajax.data.folds import assign_folds
from betajax.solvers.projected import Balls
from tests import simulated
from tests.shared import data, hard_cases, hard_table, needs_shared
from tests.simulated import FORMULA

with warnings.catch_warnings(action="ignore"):
    import jaxopt

FRAME = simulated.table()
(Y, X, _), TRUTH = recovery.simulate(0)
project = jax.jit(Balls.project)


@given(st.integers(0, 10**6), st.sampled_from([0.0, 1e-6, 0.5, 3.0, 100.0]))
def test_the_projection_is_the_nearest_point(seed, radius):
    point, weights = np.random.default_rng(seed).normal(size=(2, 12))
    weights = np.abs(weights) * (np.arange(12) > 1)
    with jax.enable_x64(True):
        found = np.asarray(project(Balls(weights[None], np.array([radius]), np.ones(12, bool)), point))
    low, high = 0.0, 1e9  # bisection on the threshold
    for _ in range(200):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if weights @ np.maximum(np.abs(point) - middle * weights, 0) > radius else (low, middle)
        )
    assert_allclose(found, np.sign(point) * np.maximum(np.abs(point) - high * weights, 0), atol=1e-12)


def assert_optimal(model, params, design, budget, first=0):
    """In standardised terms, slopes in use share the largest gradient, and the budget is spent if that is not zero."""
    gradient = model.gradient(params)[first : first + design.shape[1]]
    slopes, spread = params[first + 1 : first + design.shape[1]], design[:, 1:].std(axis=0)
    pulls = (gradient[1:] - gradient[0] * design[:, 1:].mean(axis=0)) / spread
    price = np.abs(pulls).max()
    assert abs(gradient[0]) < 1e-4
    assert_allclose(pulls[slopes != 0], price * np.sign(slopes[slopes != 0]), atol=1e-4)
    assert np.abs(slopes) @ spread <= budget + 1e-10
    assert price < 1e-4 or np.abs(slopes) @ spread == pytest.approx(budget, abs=1e-10)


def test_every_budget_of_a_path_is_optimal_and_no_worse_than_slsqp():
    design = X * np.geomspace(1, 1e3, 51) + np.arange(51)
    model = bj.Model.from_arrays(Y, design)
    chosen = model.select(**recovery.PLAIN)
    budgets = chosen.path["budget.mean"].to_numpy()
    for budget, params in zip(budgets, chosen.coef_path.to_numpy(), strict=True):
        assert_optimal(model, params, design, budget)
    assert (chosen.path["loglik"] >= np.array(slsqp.trace(Y, design[:, 1:], budgets)) - 1e-7).all()
    assert_allclose(model.fit(l1_budget=chosen.budgets).params, chosen.fit.params, atol=1e-7)


def test_jaxopts_projected_gradient_agrees():
    standard = (X[:, 1:] - X[:, 1:].mean(axis=0)) / X[:, 1:].std(axis=0)

    def loss(point):
        mu, phi = jax.nn.sigmoid(point[0] + standard @ point[2:]), jnp.exp(point[1])
        return -jax.scipy.stats.beta.logpdf(Y, mu * phi, (1 - mu) * phi).mean()

    def projection(point, radius):
        return point.at[2:].set(jaxopt.projection.projection_l1_ball(point[2:], radius))

    with jax.enable_x64(True):
        expected = np.asarray(
            jaxopt.ProjectedGradient(loss, projection, tol=1e-8, maxiter=3000).run(jnp.zeros(52), 1.2).params
        )
    found = bj.Model.from_arrays(Y, X).fit(l1_budget={"mean": 1.2}).coef["mean"].to_numpy()[1:] * X[:, 1:].std(axis=0)
    assert_allclose(found, expected[2:], atol=1e-5)
    assert_array_equal(found == 0, expected[2:] == 0)


@pytest.mark.parametrize("family", ["beta", "logit-normal", "gaussian"])
def test_separate_budgets_in_every_family(family):
    model, (_, mean, spread) = bj.Model(FORMULA, FRAME, family=family), simulated.arrays(FRAME)
    second = list(model.terms)[1]
    fit = model.fit(l1_budget={"mean": 0.1, second: 0.02})
    assert_optimal(model, fit.params, mean, 0.1)
    assert_optimal(model, fit.params, spread, 0.02, first=3)
    assert_allclose(model.fit(l1_budget=50).params, model.fit().params, atol=1e-7)
    assert np.flatnonzero(model.fit(l1_budget={"mean": 0, second: 0}, exempt="x").params).tolist() == [0, 1, 3]


def test_no_standard_errors_after_selection(tmp_path):
    fit = bj.Model(FORMULA, FRAME).fit(l1_budget=0.1)
    fit.save(tmp_path / "model.json")
    for one in (fit, bj.load(tmp_path / "model.json")):
        assert one.table().drop(columns=["estimate", "df"]).isna().all(axis=None)
        assert "No standard errors" in one.summary()
        assert one.aic == -2 * fit.loglik + 2 * 4
        assert_allclose(one.predict(FRAME), fit.predict())


@pytest.mark.parametrize("case", hard_cases(("two_modes_clusters", "two_modes_n200")))
def test_a_budget_takes_the_higher_of_two_maxima(case):
    fit = bj.Model(case["formula"], hard_table(case["name"])).fit(l1_budget=5)
    assert fit.loglik == pytest.approx(case["expect"]["loglik"], abs=1e-7)


def test_more_features_than_rows():
    (y, design, _), truth = recovery.simulate(1, rows=150, features=400)
    model = bj.Model.from_arrays(y, design)
    assert_optimal(model, model.fit(l1_budget=1.5).params, design, 1.5)
    found = set(model.select().terms["mean"])
    assert len(found ^ truth["mean"]) <= 2
    with pytest.raises(bj.FitError, match="smaller budget"):
        model.fit(l1_budget=1000)


@needs_shared
def test_highly_correlated_real_features():
    table = data("visqol_audio.csv")
    design = np.column_stack([np.ones(120), table.filter(like="nsim")])
    model = bj.Model.from_arrays(table["y"], design)
    assert_optimal(model, model.fit(l1_budget=4).params, design, 4)
    assert model.select(groups=table["item"]).path["cv_score"].notna().all()


def test_the_defaults_recover_the_true_terms():
    assert recovery.mean_f1({})["mean"] >= 0.95
    assert min(recovery.mean_f1({"precision_features": 20}, seeds=3).values()) > 0.8


def test_scaling_and_weights_are_learnt_inside_each_fold():
    """The scores equal those of separate runs on each fold's training rows, even with a wild held-out row."""
    design, folds, budgets = X.copy(), np.arange(300) % 5, [0.5, 4.0]
    design[0, 1:] *= 4
    for adaptive in (False, True):
        options = {"budgets": budgets, "adaptive": adaptive, "refit": False}
        expected = np.zeros(2)
        for fold in range(5):
            training = bj.Model.from_arrays(Y[folds != fold], design[folds != fold]).select(**options)
            held_out = bj.Model.from_arrays(Y[folds == fold], design[folds == fold])
            expected += [held_out.loglik(params) / 300 for params in training.coef_path.to_numpy()]
        assert_allclose(
            bj.Model.from_arrays(Y, design).select(folds=folds, **options).path["cv_score"], expected, atol=1e-3
        )


def test_groups_stay_together():
    dataset = bj.Model(FORMULA, FRAME.assign(listener=FRAME.index // 10)).dataset
    folds = assign_folds(dataset, 4, "listener", seed=0).codes.reshape(20, 10)
    assert (folds == folds[:, :1]).all()
    assert np.bincount(folds[:, 0]).tolist() == [5] * 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.fit(l1_budget=-1), "0 or more"),
        (lambda model: model.fit(l1_budget={"scale": 1}), "Unknown submodel"),
        (lambda model: model.fit(l1_budget=1, exempt="w"), "Unknown term"),
        (lambda model: model.fit(l1_budget=1, constraints="x >= 0"), "neither"),
        (lambda model: model.select(folds=1), "number of folds"),
        (lambda model: model.select(folds=[1, 2]), "2 labels"),
        (lambda model: model.select(groups="g"), "only 3 groups"),
        (lambda model: model.select(exempt=["x", "z", "precision.z"]), "nothing to select"),
    ],
)
def test_bad_options_are_refused(call, message):
    with pytest.raises(bj.DataError, match=message):
        call(bj.Model(FORMULA, FRAME))


def test_the_commands(betajax):
    FRAME.assign(z=FRAME.z[::-1].to_numpy()).to_csv("data.csv", index=False)
    status, out, _ = betajax(
        "select", "data.csv", "-f", FORMULA, "--folds", "g", "--json", "--plots", ".", "-o", "m.json"
    )
    assert (status, json.loads(out)["terms"]) == (0, {"mean": ["x"], "precision": []})
    assert {"path.png", "cv.png", "m.json"} <= {path.name for path in Path().iterdir()}
    assert (
        json.loads(betajax("fit", "data.csv", "-f", FORMULA, "--l1-budget", 0, "--json").out)["coef"]["mean"]["x"] == 0
    )
    found = json.loads(betajax("fit", "data.csv", "-f", FORMULA, "--constraint", "x <= 0.25", "--json").out)
    assert (found["coef"]["mean"]["x"], found["active_constraints"]) == (0.25, ["x <= 0.25"])
