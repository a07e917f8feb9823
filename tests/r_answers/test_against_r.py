"""Fits against betareg and glmmTMB on simulated data. make_answers.R stores their answers."""

import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betajax as bj

R = json.loads(Path(__file__).with_name("answers.json").read_text())
TABLE = pd.DataFrame(R["table"])
SHOWN = 8  # R's predictions and residuals are stored for this many rows
FORMULA = "y ~ x + z | z"

for_each_link = pytest.mark.parametrize("case", R["links"], ids=lambda case: f"{case['link']}-{case['precision_link']}")


def joined(by_submodel):
    return np.concatenate(list(by_submodel.values()))


def assert_estimates(fit, case, rtol=1e-6):
    assert_allclose(joined(fit.coef), case["params"], rtol=rtol)
    assert_allclose(joined(fit.stderr), case["stderr"], rtol=rtol)
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-6)


@functools.cache
def as_betareg(link="logit", precision_link="log"):
    return bj.Model(FORMULA, TABLE, link=link, precision_link=precision_link).fit(cov="expected")


@for_each_link
def test_estimates(case):
    fit = as_betareg(case["link"], case["precision_link"])
    assert_estimates(fit, case)
    assert_allclose([fit.aic, fit.bic], [case["aic"], case["bic"]], rtol=1e-8)
    assert fit.pseudo_r_squared == pytest.approx(case["pseudo_r_squared"], rel=1e-6)


@for_each_link
def test_predictions(case):
    fit = as_betareg(case["link"], case["precision_link"])
    new = TABLE.head(SHOWN)
    for what in ("mean", "variance", "precision"):
        assert_allclose(fit.predict(new, what), case[what], rtol=1e-6)
    assert_allclose(fit.predict(new, "quantile", q=[0.05, 0.5, 0.9]), case["quantiles"], rtol=1e-6)
    assert_allclose(fit.density(new, y=0.3), case["density"], rtol=1e-6)
    assert_allclose(fit.cdf(new, y=0.3), case["cdf"], rtol=1e-6)


@for_each_link
def test_residuals_and_influence(case):
    fit = as_betareg(case["link"], case["precision_link"])
    for kind, expected in case["residuals"].items():
        assert_allclose(fit.residuals(kind)[:SHOWN], expected, atol=1e-6)
    assert_allclose(fit.leverage()[:SHOWN], case["leverage"], rtol=1e-6)
    assert_allclose(fit.cooks_distance()[:SHOWN], case["cooks_distance"], rtol=1e-5)


def test_errors_from_the_observed_information():
    assert_allclose(joined(bj.Model(FORMULA, TABLE).fit().stderr), R["observed_stderr"], rtol=1e-6)


def test_asymptotic_intervals_and_p_values():
    table = as_betareg().table(level=0.9, asymptotic=True)
    assert_allclose(table[["lower", "upper"]], R["intervals"], rtol=1e-6)
    assert_allclose(table["p_value"], R["p_values"], rtol=1e-4)


def test_weights_that_average_one():
    assert TABLE.w.mean() == 1
    fit = bj.Model(FORMULA, TABLE, weights="w").fit()
    assert_allclose(joined(fit.coef), R["weights"]["params"], rtol=1e-6)
    assert fit.loglik == pytest.approx(R["weights"]["loglik"], abs=1e-6)


def test_offsets_in_both_submodels():
    fit = bj.Model("y ~ x + z + offset(shift) | z + offset(-2 * shift)", TABLE).fit(cov="expected")
    assert_estimates(fit, R["offsets"])


@pytest.mark.parametrize("bias", R["bias"])
def test_bias_correction_and_reduction(bias):
    assert_estimates(bj.Model(FORMULA, TABLE).fit(bias=bias), R["bias"][bias])


@pytest.mark.parametrize(("cluster", "key"), [(None, "sandwich"), ("a", "cluster")])
def test_sandwich_errors(cluster, key):
    fit = bj.Model(FORMULA, TABLE).fit(cov="sandwich-expected", cluster=cluster)
    assert_allclose(joined(fit.stderr), R[key], rtol=1e-6)


@pytest.mark.parametrize("smaller", R["tests"])
def test_likelihood_ratio_and_wald_tests(smaller):
    null = bj.Model(smaller, TABLE).fit()
    for kind, test in (("lr", as_betareg().lr_test), ("wald", as_betareg().wald_test)):
        found = test(null, asymptotic=True)
        expected = R["tests"][smaller][kind]
        assert found.df == expected["df"]
        assert found.statistic == pytest.approx(expected["statistic"], rel=1e-6)
        assert found.p_value == pytest.approx(expected["p_value"], rel=1e-4, abs=0)


def test_the_extended_beta_with_twenty_nodes():
    """betareg fits this family by BFGS with a numerical Hessian, which gives about four digits."""
    fit = bj.Model("bounded ~ x + z | z", TABLE, family="extended-beta", nodes=20).fit()
    assert_estimates(fit, R["extended"], rtol=1e-4)
    for what in ("mean", "p_lower"):
        assert_allclose(fit.predict(TABLE.head(SHOWN), what), R["extended"][what], rtol=1e-4)


def test_the_ordered_beta():
    assert_estimates(bj.Model("bounded ~ x + z | z", TABLE, family="ordered-beta").fit(), R["ordered"])


@pytest.mark.parametrize("intercepts", R["random"])
def test_random_intercepts(intercepts):
    expected = R["random"][intercepts]
    fit = bj.Model(f"grouped ~ x + z + {intercepts} | z", TABLE).fit()
    assert_estimates(fit, expected, rtol=1e-5)
    assert_allclose(fit.variance_components()["sd"], expected["sd"], rtol=1e-5)
    effects = np.concatenate([levels["effect"] for levels in fit.effects["mean"].values()])
    assert_allclose(effects, expected["effects"], atol=1e-5)
