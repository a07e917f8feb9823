"""The small inputs on which other tools fail."""

import pytest

import betajax as bj
from tests.shared import SHARED, hard_cases


def assert_coefficients(found, expected, errors):
    for submodel, values in expected.items():
        for name, value in values.items():
            assert found[submodel][name] == pytest.approx(value, abs=1e-5 * errors[submodel][name], rel=0)


@pytest.mark.parametrize("optimizer", ["auto", "lbfgs"])
@pytest.mark.parametrize("case", hard_cases())
def test_hard_case(case, optimizer):
    options = {key: value for key, value in case["options"].items() if key != "missing"}
    expect = case["expect"]

    def fit(**more):
        return bj.Model(case["formula"], SHARED / "hard-cases" / f"{case['name']}.csv", **options).fit(
            optimizer=optimizer, **more
        )

    if refusal := expect.get("error") or expect.get("diagnosis"):
        with pytest.raises((bj.DataError, bj.FitError)) as caught:
            fit()
        assert all(word in str(caught.value) for word in refusal["must_name"]), caught.value
        return

    result = fit()
    assert result.converged
    assert result.nobs == expect["rows_used"]
    assert result.loglik == pytest.approx(expect["loglik"], abs=1e-7, rel=0)
    assert_coefficients(result.coef, expect["coef"], expect["se_observed"])
    assert_coefficients(result.stderr, expect["se_observed"], expect["se_observed"])
    assert_coefficients(fit(cov="expected").stderr, expect["se_expected"], expect["se_expected"])
    lower = [optimum["loglik"] for optimum in expect.get("lower_maxima", [])]
    assert [optimum.loglik for optimum in result.optima[1:]] == pytest.approx(lower, abs=1e-7)
    assert ("several local maxima" in result.summary()) == bool(lower)
