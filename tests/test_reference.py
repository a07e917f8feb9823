"""Fits against R's betareg and gamlss on public data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import betajax as bj
from tests.shared import data, in_r_order, joined, reference_coefficients, reference_model, references


def assert_first_rows(fit, case):
    rows, first = data(case["data"]).head(5), case["first_rows"]
    renamed = {"scale": "sigma", "p_lower": "p_zero", "p_upper": "p_one"}
    for what in ("mean", "variance", "precision", "median", *renamed):
        if expected := first.get(renamed.get(what, what)):
            assert_allclose(fit.predict(rows, what), expected, rtol=1e-6)
    assert_allclose(fit.predict(rows, "quantile", q=[0.1, 0.9]), np.transpose([first["q10"], first["q90"]]), rtol=1e-6)
    for key in ("residual_quantile", "residual_pearson", "residual_deviance", "hat"):
        if first.get(key):
            expected = np.array(first[key], float)
            found = (fit.leverage() if key == "hat" else fit.residuals(key.removeprefix("residual_")))[:5]
            assert_allclose(found[~np.isnan(expected)], expected[~np.isnan(expected)], rtol=1e-6, atol=1e-9)
    if "pseudo_r_squared" in case["extra"] and not case["options"].get("weights"):  # betareg's is not of repeated rows
        assert fit.pseudo_r_squared == pytest.approx(case["extra"]["pseudo_r_squared"], rel=1e-6)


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
        assert_allclose(np.log(fit._fitted.random.sd), case["coefficients"]["random"]["values"], rtol=1e-6)
    if modes := case["extra"].get("conditional_modes"):
        assert_allclose(fit.effects["mean"]["condition"].loc[modes["names"], "effect"], modes["values"], atol=1e-6)
        assert_allclose(fit._fitted.random.stderr / fit._fitted.random.sd, errors["random"], rtol=1e-5)
    if case["first_rows"]:
        assert_first_rows(fit, case)


@pytest.mark.parametrize("case", references(lambda case: case["options"].get("type") in ("BC", "BR")))
def test_bias_correction_and_reduction_match_r(case):
    fit = reference_model(case).fit(bias={"BC": "correct", "BR": "reduce"}[case["options"]["type"]])
    assert_allclose(in_r_order(fit.coef, case), reference_coefficients(case), rtol=1e-6)
    assert_allclose(in_r_order(fit.stderr, case), joined(case["standard_errors"], case), rtol=1e-6)
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-7)
    assert_first_rows(fit, case)


@pytest.mark.parametrize("case", references(lambda case: "covariance" in case["options"]))
def test_sandwich_errors_match_r(case):
    expected = {
        "sandwich-expected": case["standard_errors"],
        "sandwich": case["extra"]["standard_errors_observed_bread"],
    }
    for cov, errors in expected.items():
        fit = reference_model(case).fit(cov=cov, cluster=case["options"]["cluster"])
        assert_allclose(in_r_order(fit.stderr, case), joined(errors, case), rtol=1e-6)
    assert_first_rows(fit, case)


@pytest.mark.parametrize("case", references(lambda case: case["kind"] == "test"))
def test_nested_models_match_lmtest(case):
    fit, null = (
        reference_model(case).fit(cov="expected"),
        bj.Model(case["extra"]["null_formula"], data(case["data"])).fit(),
    )
    for test, key in ((fit.lr_test, "likelihood_ratio"), (fit.wald_test, "wald")):
        assert test(null, asymptotic=True)._asdict() == pytest.approx(case["extra"][key], rel=1e-6, abs=0)


@pytest.mark.parametrize("case", references(lambda case: case["kind"] == "cv"))
def test_cross_validation_matches_r(case):
    given = case["options"]
    linear = {
        "formula": f"{given['score_column']} ~{case['formula'].partition('~')[2]}",
        "bounds": given["score_bounds"],
    }
    result = bj.evaluate(
        {"beta": case["formula"], "clipped_least_squares": linear | {"estimator": "least-squares"}},
        data(case["data"]),
        folds=given["fold_column"],
        condition=given["condition_column"],
        score=given["score_column"],
        score_bounds=given["score_bounds"],
    )
    for name, row in result.table().xs("(pooled)", level="group").iterrows():
        expected = [
            case["extra"][name][per][key] for per in ("per_row", "per_condition") for key in ("rmse", "pearson")
        ]
        assert_allclose(row[["rmse", "pearson", "condition_rmse", "condition_pearson"]], expected, rtol=1e-6)
    held_out = result.predictions.query("model == 'beta'").sort_values("row")
    assert_allclose(held_out["predicted"], case["extra"]["out_of_fold"], rtol=1e-6)
