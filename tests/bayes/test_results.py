import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import betajax as bj
from betajax.bayes.diagnostics import Mixing, array_stats, pareto_k
from betajax.bayes.modes import logliks
from betajax.bayes.variational import normal_nodes
from tests import simulated
from tests.shared import data, hard_table, needs_shared
from tests.simulated import FORMULA

FRAME = simulated.table()
SMALL = simulated.table(25).assign(score=lambda t: 1 + 4 * t.y)


@pytest.fixture(scope="module")
def posterior():
    return bj.Model(FORMULA, FRAME).sample()


def test_a_gaussian_model_matches_the_textbook_predictive_and_leave_one_out():
    """With flat priors, both are Student's t."""
    found = bj.Model("score ~ x + z", SMALL, family="gaussian", bounds=(1, 5)).sample(prior=bj.Normal(100.0))
    _, X, _ = simulated.arrays(SMALL)
    hat = X @ np.linalg.pinv(X)
    fitted, leverage = hat @ SMALL.score, hat.diagonal()
    residuals = SMALL.score - fitted
    law = stats.t(22, fitted, np.sqrt(residuals @ residuals / 22 * (1 + leverage)))
    assert_allclose(found.predict(SMALL), law.mean(), atol=0.02)
    assert_allclose(found.predict(what="variance"), law.var(), rtol=0.04)
    assert_allclose(law.cdf(found.predict_interval(SMALL, 0.8).T), [[0.1] * 25, [0.9] * 25], atol=0.02)

    others = (residuals @ residuals - residuals**2 / (1 - leverage)) / 21
    exact = stats.t(21, scale=np.sqrt(others / (1 - leverage))).logpdf(residuals / (1 - leverage))
    assert found.loo().elpd == pytest.approx(exact.sum(), abs=0.3)
    assert np.median(np.abs(found.loo().pointwise - exact)) < 0.02


@pytest.mark.parametrize("count", [1000, 301])
def test_the_diagnostics_are_those_of_arviz(posterior, count):
    draws = posterior.params[:4, :count]
    expected = [array_stats().rhat(draws, 0, 1), array_stats().ess(draws, 0, 1, method="bulk")]
    assert_allclose(Mixing.of(draws)[:2], expected, rtol=1e-10)


def test_pareto_k_is_the_ratios_tail_shape():
    assert pareto_k(0.9 * np.random.default_rng(0).exponential(size=40_000)) == pytest.approx(0.9, abs=0.15)


def test_it_samples_until_the_diagnostics_are_good_and_says_when_they_are_not():
    model = bj.Model(FORMULA, FRAME)
    slow = model.sample(proposal="random-walk", chains=4)
    assert slow.params.shape[1] > 1000
    assert slow._mixing.is_good(1000)
    assert slow.summary().startswith("Beta regression")
    assert model.sample(proposal="random-walk", chains=4, draws=20).summary().startswith("NOT CONVERGED")


def test_approximations_are_near_the_sampler(posterior):
    model = bj.Model(FORMULA, FRAME)
    expected = posterior.table()
    for method, reach in (("variational", 0.1), ("mean-field", 0.1), ("laplace", 0.35)):
        found = model.approximate(method)
        assert found.converged or method == "mean-field"
        assert (np.abs(found.table()["mean"] - expected["mean"]) < reach * expected["sd"]).all()
        conditional = np.linalg.inv(np.cov(posterior.params.reshape(-1, 5).T)).diagonal() ** -0.5
        assert_allclose(found.table()["sd"], conditional if method == "mean-field" else expected["sd"], rtol=0.06)


@needs_shared
def test_full_rank_variational_bayes_on_tcd_voip():
    model = bj.Model("mos ~ vnsim * degradation | vnsim + degradation", data("tcd_voip.csv"), bounds=(1, 5))
    chains, found = model.sample(draws=2000).table(), model.approximate().table()
    assert (np.abs(found["mean"] - chains["mean"]) < 0.1 * chains["sd"]).all()
    assert_allclose(found["sd"], chains["sd"], rtol=0.1)


@pytest.mark.parametrize("dimensions", range(1, 6))
def test_the_variational_rule_has_the_normal_moments_up_to_the_fifth(dimensions):
    nodes, weights = normal_nodes(dimensions)
    direction = np.random.default_rng(dimensions).normal(size=dimensions)
    along = direction @ nodes / np.linalg.norm(direction)
    assert_allclose([weights @ along**power for power in range(6)], [1, 0, 1, 0, 3, 0], atol=1e-12)
    assert weights.min() > 0


def test_the_likelihood_at_many_points():
    model = bj.Model(FORMULA, simulated.table())
    dataset, points = model._dataset, np.random.default_rng(0).normal(size=(1001, 5))
    found = logliks(dataset.schema.family, dataset.packed.rows, points)
    assert_allclose(found[::125], [model.loglik(dataset.basis @ point) for point in points[::125]], rtol=1e-12)


@needs_shared
def test_an_approximation_that_misses_a_mode_says_so():
    assert bj.Model("y ~ x | x", hard_table("two_modes_n200")).approximate("laplace").summary().startswith("UNRELIABLE")


def test_save_and_load(posterior, tmp_path):
    posterior.save(tmp_path / "posterior.json")
    loaded = bj.load(tmp_path / "posterior.json")
    assert loaded.summary() == posterior.summary()
    new = {"x": [0.5, np.nan], "z": [1, 1]}
    assert_array_equal(loaded.predict_interval(new), posterior.predict_interval(new))
    assert np.isnan(loaded.predict(new)).tolist() == [False, True]
    with pytest.raises(bj.DataError, match="training rows"):
        loaded.loo()


def test_to_arviz(posterior):
    exported = posterior.to_arviz().posterior
    assert_array_equal(exported["precision"].sel(precision_term="z"), posterior.draws["precision"][..., 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": 10}, "must be bj.Normal"),
        ({"prior": {"scale": bj.Normal()}}, "Unknown submodel 'scale'"),
        ({"prior": {"mean": {"w": bj.Normal()}}}, "Unknown term in the mean submodel"),
        ({"proposal": "nuts"}, "Unknown proposal"),
        ({"chains": 0}, "number of chains"),
        ({"draws": 10**9}, "over the limit"),
        ({"device": "tpu"}, "Unknown device"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(bj.DataError, match=message):
        bj.Model(FORMULA, FRAME).sample(**options)


def test_an_approximation_refuses_a_shrinkage_prior():
    with pytest.raises(bj.DataError, match="Use sample"):
        bj.Model(FORMULA, FRAME).approximate(prior=bj.Horseshoe())


def test_the_command(betajax):
    FRAME.to_csv("data.csv", index=False)
    flags = [
        "--prior",
        "mean.x=normal(0.001, 2)",
        "--prior",
        "normal(5)",
        "--json",
        "-o",
        "post.json",
        "--plots",
        "plots",
    ]
    status, out, _ = betajax("sample", "data.csv", "-f", FORMULA, *flags)
    assert (status, json.loads(out)["converged"]) == (0, True)
    assert json.loads(out)["coef"]["mean"]["x"] == pytest.approx(2, abs=0.001)
    assert sorted(path.name for path in Path("plots").iterdir()) == ["histogram.png", "predictive.png", "trace.png"]
    assert betajax("predict", "post.json", "data.csv", "-q", 0.9).out.count("\n") == 201
    assert betajax("sample", "data.csv", "-f", FORMULA, "--draws", 10).status == 1
    assert betajax("sample", "data.csv", "-f", FORMULA, "--prior", "normal(-1)").status == 2
