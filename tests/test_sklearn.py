import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import betajax as bj
from betajax.sklearn import BetaRegressor
from tests import simulated

FRAME = simulated.table()
NO_MAXIMUM = "its target is an exact function of the features, or has more of them than rows"
INAPPLICABLE = dict.fromkeys(
    [
        "check_sample_weights_shape",
        "check_sample_weights_not_overwritten",
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ],
    NO_MAXIMUM,
)


@parametrize_with_checks([BetaRegressor(bounds=(-500, 500))], expected_failed_checks=lambda _: INAPPLICABLE)
@pytest.mark.filterwarnings("ignore:Some columns")
def test_the_estimator_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_budgets_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), BetaRegressor(precision_features=[1]))
    search = GridSearchCV(pipeline, {"betaregressor__l1_budget": [0.1, None]}, cv=2).fit(FRAME[["x", "z"]], FRAME["y"])
    assert search.best_params_ == {"betaregressor__l1_budget": None}
    assert_allclose(search.predict(FRAME[["x", "z"]]), bj.Model(simulated.FORMULA, FRAME).fit().predict())
    assert np.abs(
        pipeline.set_params(betaregressor__l1_budget=0.1).fit(FRAME[["x", "z"]], FRAME["y"])[-1].coef_
    ).sum() == pytest.approx(0.1)


def test_a_full_one_hot_coding_fits_with_a_warning():
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), ["g"])), BetaRegressor())
    with pytest.warns(UserWarning, match="combinations of earlier ones"):
        pipeline.fit(FRAME, FRAME["y"])
    assert_allclose(pipeline.predict(FRAME), bj.Model("y ~ g", FRAME).fit().predict())


def test_a_sparse_coding_fits_as_the_dense_one():
    pipeline = make_pipeline(OneHotEncoder(drop="first"), BetaRegressor()).fit(FRAME[["g"]], FRAME["y"])
    assert_allclose(pipeline.predict(FRAME[["g"]]), bj.Model("y ~ g", FRAME).fit().predict())
