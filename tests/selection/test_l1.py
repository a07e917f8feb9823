import json
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import betajax as bj
from bench import recovery
from bench.peers import slsqp
from betajax.data.folds import assign_folds
from betajax.selection import fitter, objective
from tests import simulated
from tests.shared import data, hard_cases, hard_table, needs_shared
from tests.simulated import FORMULA

with warnings.catch_warnings(action="ignore"):
    import jaxopt

FRAME = simulated.table()
(Y, X, _), TRUTH = recovery.simulate(0)


def assert_optimal(model, params, design, budget, first=0):
    """In standardised terms, slopes in use share the largest gradient, and the budget is spent if that is not zero."""
    gradient = model.gradient(params)[first : first + design.shape[1]]
    slopes = params[first + 1 : first + design.shape[1]]
    deviations = design[:, 1:].std(axis=0)
    gradients = (gradient[1:] - gradient[0] * design[:, 1:].mean(axis=0)) / deviations
    multiplier = np.abs(gradients).max()
    assert abs(gradient[0]) < 1e-4
    assert_allclose(gradients[slopes != 0], multiplier * np.sign(slopes[slopes != 0]), atol=1e-4)
    assert np.abs(slopes) @ deviations <= budget + 1e-10
    assert multiplier < 1e-4 or np.abs(slopes) @ deviations == pytest.approx(budget, abs=1e-10)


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
        mu = jax.nn.sigmoid(point[0] + standard @ point[2:])
        phi = jnp.exp(point[1])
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
    model = bj.Model(FORMULA, FRAME, family=family)
    _, mean_design, second_design = simulated.arrays(FRAME)
    second = list(model.terms)[1]
    fit = model.fit(l1_budget={"mean": 0.1, second: 0.02})
    assert_optimal(model, fit.params, mean_design, 0.1)
    assert_optimal(model, fit.params, second_design, 0.02, first=3)
    assert_allclose(model.fit(l1_budget=50).params, model.fit().params, atol=1e-7)
    assert np.flatnonzero(model.fit(l1_budget={"mean": 0, second: 0}, exempt="x").params).tolist() == [0, 1, 3]


def test_no_standard_errors_after_selection(tmp_path):
    fit = bj.Model(FORMULA, FRAME).fit(l1_budget=0.1)
    fit.save(tmp_path / "model.json")
    for version in (fit, bj.load(tmp_path / "model.json")):
        assert version.table().drop(columns=["estimate", "df"]).isna().all(axis=None)
        assert "No standard errors" in version.summary()
        assert version.aic == -2 * fit.loglik + 2 * 4
        assert_allclose(version.predict(FRAME), fit.predict())


@pytest.mark.parametrize("case", hard_cases(("two_modes_clusters", "two_modes_n200")))
def test_a_budget_takes_the_higher_of_two_maxima(case):
    fit = bj.Model(case["formula"], hard_table(case["name"])).fit(l1_budget=5)
    assert fit.loglik == pytest.approx(case["expect"]["loglik"], abs=1e-7)


def test_many_uncorrelated_features_take_gradient_steps_to_the_same_conditions(monkeypatch):
    monkeypatch.setattr(fitter, "PROJECTED_NEWTON", None)
    (y, design, _), _ = recovery.simulate(2, rows=600, features=110, correlation=0.0)
    model = bj.Model.from_arrays(y, design)
    chosen = model.select(folds=2, budgets=np.linspace(0.2, 3, 7), **recovery.PLAIN)
    for budget, params in zip(chosen.path["budget.mean"], chosen.coef_path.to_numpy(), strict=True):
        assert_optimal(model, params, design, budget)


def test_many_rows_are_summed_in_pieces(monkeypatch):
    monkeypatch.setattr(objective, "_MOST_PRODUCT_CELLS", 0)
    frame = simulated.table(rows=9000)
    model = bj.Model(FORMULA, frame)
    assert_optimal(model, model.fit(l1_budget=0.5).params, simulated.arrays(frame)[1], 0.5)


def test_the_refit_is_maximum_likelihood_on_the_chosen_terms():
    frame = FRAME.assign(noise=FRAME.x[::-1].to_numpy(), shift=0.1 * FRAME.z**2, w=1 + FRAME.index % 3)
    chosen = bj.Model("y ~ x + z + noise + offset(shift) | z + noise", frame, weights="w").select()
    assert chosen.terms == {"mean": ["x", "z"], "precision": ["z"]}
    expected = bj.Model("y ~ x + z + offset(shift) | z", frame, weights="w").fit()
    assert_allclose(chosen.fit.params[chosen.fit.params != 0], expected.params, atol=1e-8)
    assert chosen.fit.loglik == pytest.approx(expected.loglik, abs=1e-9)


def test_a_path_that_jumps_between_maxima_keeps_the_higher():
    """Traced upwards alone, this path is 0.04 too low at one budget. Single fits search from many starts."""
    model = bj.Model.from_arrays(*recovery.simulate(5, rows=30, features=6, precision_features=4)[0])
    budgets = {"mean": np.linspace(0, 2.5, 21), "precision": [4.0]}
    path = model.select(folds=2, budgets=budgets, **recovery.PLAIN).path
    expected = [model.fit(l1_budget={"mean": budget, "precision": 4.0}).loglik for budget in budgets["mean"][7:12]]
    assert_allclose(path["loglik"][7:12], expected, atol=1e-7)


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
    folds = np.arange(300) % 5
    budgets = [0.5, 4.0]
    design = X.copy()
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
    dataset = bj.Model(FORMULA, FRAME.assign(listener=FRAME.index // 10))._dataset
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
    assert status == 0
    assert json.loads(out)["terms"] == {"mean": ["x"], "precision": []}
    assert {"path.png", "cv.png", "m.json"} <= {path.name for path in Path().iterdir()}
    assert (
        json.loads(betajax("fit", "data.csv", "-f", FORMULA, "--l1-budget", 0, "--json").out)["coef"]["mean"]["x"] == 0
    )
    found = json.loads(betajax("fit", "data.csv", "-f", FORMULA, "--constraint", "x <= 0.25", "--json").out)
    assert (found["coef"]["mean"]["x"], found["active_constraints"]) == (0.25, ["x <= 0.25"])
