import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit

import betajax as bj
from betajax.runtime.threads import CACHED_ROWS
from tests import simulated

FRAME = simulated.table().assign(score=lambda t: 1 + 4 * t.y)


def fit_of(family):
    fit = bj.Model("score ~ x + z | z", FRAME, bounds=(1, 5), family=family).fit()
    _, X, Z = simulated.arrays(FRAME)
    return fit, X @ fit.params[:3], np.exp(Z @ fit.params[3:])


@pytest.mark.parametrize("family", ["beta", "gaussian"])
def test_predictions_are_scipys_in_the_users_units(family):
    fit, eta, spread = fit_of(family)
    if family == "beta":
        law, precision = stats.beta(expit(eta) * spread, expit(-eta) * spread, loc=1, scale=4), spread
    else:
        law, precision = stats.norm(1 + 4 * eta, 4 * spread), (4 * spread) ** -2
    expected = {"mean": law.mean(), "median": law.median(), "variance": law.var(), "precision": precision, "link": eta}
    for what, values in expected.items():
        assert_allclose(fit.predict(FRAME, what), values, rtol=1e-9)
        assert_allclose(fit.predict(what=what), values, rtol=1e-9)
    assert_allclose(fit.predict(FRAME, "quantile", q=0.9), law.ppf(0.9))
    assert_allclose(fit.predict(FRAME, "quantile", q=[0.1, 0.9]), law.ppf([[0.1], [0.9]]).T)
    assert fit.loglik == pytest.approx(law.logpdf(FRAME.score).sum())


def test_the_logit_normal_mean_is_not_its_median():
    fit, eta, sigma = fit_of("logit-normal")
    assert_allclose(fit.predict(FRAME, "median"), 1 + 4 * expit(eta))
    assert fit.predict(FRAME)[0] == pytest.approx(1 + 4 * stats.norm(eta[0], sigma[0]).expect(expit), rel=1e-8)


def test_missing_predictors_give_nan_in_place():
    fit = bj.Model("y ~ g | z", FRAME).fit()
    new = pd.DataFrame({"g": ["a", None, "c", "c"], "z": [0.1, 0.2, np.nan, 0.1]}, index=[7, 7, 2, 0])
    assert_array_equal(np.isnan(fit.predict(new)), [False, True, True, False])
    assert fit.predict(new)[3] == fit.predict({"g": ["c"]})[0]
    assert np.isnan(fit.predict(new.iloc[1:3], "quantile", q=[0.2, 0.8])).all()
    assert fit.predict(new.iloc[:0]).shape == (0,)


def test_training_rows_keep_their_places():
    frame = FRAME.copy()
    frame.loc[3, "y"] = np.nan
    assert np.flatnonzero(np.isnan(bj.Model(simulated.FORMULA, frame).fit().predict())).tolist() == [3]


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        ({"g": ["a", "B"], "z": [0, 0]}, {}, "unknown level 'B' in row 2. Did you mean 'b'"),
        ({"g": ["a"]}, {"what": "variance"}, "no column 'z'"),
        ({"g": ["a"], "z": ["high"]}, {}, "'z' must be numeric"),
        ({"g": ["a"], "z": [np.inf]}, {}, "'z' is infinite"),
        ({"g": ["a"], "z": [0]}, {"what": "mode"}, "Unknown prediction"),
        ({"g": ["a"], "z": [0]}, {"what": "scale"}, "has a precision"),
        ({"g": ["a"], "z": [0]}, {"what": "quantile"}, "q=0.9"),
        ({"g": ["a"], "z": [0]}, {"what": "quantile", "q": 90}, "between 0 and 1"),
    ],
)
def test_bad_new_rows_are_refused(new, options, message):
    with pytest.raises(bj.DataError, match=message):
        bj.Model("y ~ g | z", FRAME).fit().predict(new, **options)


def test_a_negative_precision_is_refused():
    fit = bj.Model(simulated.FORMULA, FRAME, precision_link="sqrt").fit()
    with pytest.raises(bj.DataError, match="no variance for row 2"):
        fit.predict({"x": [0, 0], "z": [0, -100]}, "variance")


def test_arrays_predict_as_formulas_do():
    y, X, Z = simulated.arrays(FRAME)
    offset = FRAME.x.to_numpy() ** 2 / 10
    by_arrays = bj.Model.from_arrays(y, X, Z, offsets={"mean": offset}).fit()
    by_formula = bj.Model("y ~ x + z + offset(x^2 / 10) | z", FRAME).fit()
    assert_allclose(
        by_arrays.predict((X, Z), "variance", offsets={"mean": offset}), by_formula.predict(FRAME, "variance")
    )
    with pytest.raises(bj.DataError, match="fitted with an offset"):
        by_arrays.predict(X)
    with pytest.raises(bj.DataError, match=r"\(X, Z\)"):
        by_arrays.predict(X, "variance", offsets={"mean": offset})


def test_named_array_columns_are_matched_by_name():
    design = FRAME[["x", "z"]].assign(one=1.0)
    fit = bj.Model.from_arrays(FRAME.y, design).fit()
    assert list(fit.coef["mean"].index) == ["x", "z", "one"]
    assert_allclose(fit.predict(design[["one", "z", "x"]], "variance"), fit.predict(what="variance"))


@pytest.mark.parametrize("family", ["beta", "logit-normal"])
def test_many_rows_get_the_answers_of_few(family):
    fit, copies = fit_of(family)[0], 2 * CACHED_ROWS // len(FRAME) + 1
    many = pd.concat([FRAME] * copies)
    for use in (
        lambda rows: fit.predict(rows, "variance"),
        lambda rows: fit.predict(rows, "quantile", q=[0.1, 0.9]),
        lambda rows: fit.predict_interval(rows).to_numpy(),
        fit.predict,
        fit.cdf,
        fit.density,
    ):
        assert_allclose(use(many), np.concatenate([use(FRAME)] * copies), rtol=1e-12)
