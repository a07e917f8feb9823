"""Fits against R's betareg and gamlss on public data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.shared import data, in_r_order, joined, reference_coefficients, reference_model, references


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

    rows, first = data(case["data"]).head(5), case["first_rows"]
    for what, key in [("mean",) * 2, ("variance",) * 2, ("precision",) * 2, ("median",) * 2, ("scale", "sigma")]:
        if first.get(key):
            assert_allclose(fit.predict(rows, what), first[key], rtol=1e-6)
    assert_allclose(fit.predict(rows, "quantile", q=[0.1, 0.9]), np.transpose([first["q10"], first["q90"]]), rtol=1e-6)
