"""Fits against R's betareg and gamlss on public data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.shared import data, in_r_order, joined, reference_coefficients, reference_model, references


def assert_first_rows(fit, case):
    rows, first = data(case["data"]).head(5), case["first_rows"]
    renamed = {"scale": "sigma", "p_lower": "p_zero", "p_upper": "p_one"}
    for what in ("mean", "variance", "precision", "median", *renamed):
        if expected := first.get(renamed.get(what, what)):
            assert_allclose(fit.predict(rows, what), expected, rtol=1e-6)
    assert_allclose(fit.predict(rows, "quantile", q=[0.1, 0.9]), np.transpose([first["q10"], first["q90"]]), rtol=1e-6)


def is_maximum_likelihood(case):
    plain = case["kind"] in ("fit", "test") and case["options"]["type"] == "ML" and "covariance" not in case["options"]
    return plain and case["family"] in ("beta", "logit_normal")


@pytest.mark.parametrize("case", references(is_maximum_likelihood))
def test_maximum_likelihood_matches_r(case):
    model = reference_model(case)
    fit = model.fit()
    assert fit.converged
    assert fit.nobs == case["n"]
    assert_allclose(in_r_order(fit.coef, case), reference_coefficients(case), rtol=1e-6)
    assert_allclose([fit.loglik, fit.aic], [case["loglik"], case["aic"]], rtol=0, atol=2e-8)
    if "bic" in case["extra"]:
        assert fit.bic == pytest.approx(case["extra"]["bic"], abs=2e-8)
    assert_allclose(in_r_order(fit.stderr, case), joined(case["extra"]["standard_errors_observed"], case), rtol=1e-6)
    expected = model.fit(cov="expected")
    assert_allclose(in_r_order(expected.stderr, case), joined(case["standard_errors"], case), rtol=1e-6)
    assert_first_rows(fit, case)


def has_bounds_or_groups(case):
    return case["family"] in ("xbetax", "ordered_beta", "zero_one_inflated_beta", "beta_mixed")


@pytest.mark.parametrize("case", references(has_bounds_or_groups))
def test_bounds_and_random_intercepts_match_r(case):
    fit = reference_model(case).fit()
    assert_allclose(in_r_order(fit.coef, case), reference_coefficients(case), rtol=1e-6)
    assert_allclose([fit.loglik, fit.aic], [case["loglik"], case["aic"]], rtol=0, atol=2e-8)
    if errors := case["extra"].get("standard_errors_observed") or case["standard_errors"]:
        assert_allclose(in_r_order(fit.stderr, case), joined(errors, case), rtol=1e-5)
    if "random" in case["coefficients"]:
        assert_allclose(np.log(fit.random.sd), case["coefficients"]["random"]["values"], rtol=1e-6)
    if modes := case["extra"].get("conditional_modes"):
        assert_allclose(fit.effects["mean"]["condition"].loc[modes["names"], "effect"], modes["values"], atol=1e-6)
        assert_allclose(fit.random.stderr / fit.random.sd, errors["random"], rtol=1e-5)
    if case["first_rows"]:
        assert_first_rows(fit, case)
