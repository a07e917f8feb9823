"""Responses on the bounds, through every estimator."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import betajax as bj
from tests import simulated
from tests.shared import data, needs_shared
from tests.simulated import FORMULA

FRAME = simulated.on_bounds()
CLOSED = ["ordered-beta", "inflated-beta", "extended-beta"]


@pytest.mark.parametrize("family", CLOSED)
def test_every_estimator_agrees_with_maximum_likelihood(family, tmp_path):
    scored = FRAME.assign(y=1 + 4 * FRAME["y"])
    model = bj.Model(FORMULA, scored, family=family, bounds=(1, 5))
    fit = model.fit()
    errors, inside = np.sqrt(np.diag(fit.vcov)), np.sum(FRAME["y"] % 1 > 0)
    assert fit.loglik == pytest.approx(bj.Model(FORMULA, FRAME, family=family).fit().loglik - inside * np.log(4))
    assert fit.loglik == pytest.approx(fit.density(log=True).sum())

    batch = bj.Batch(["y"], FORMULA[1:], scored, family=family, bounds=(1, 5)).fit()
    assert_allclose(batch._answers.params[0], fit.params, rtol=1e-6)
    assert batch.loglik.item() == pytest.approx(fit.loglik)
    assert_allclose(batch.pvalues["mean"].iloc[0], fit.pvalues["mean"], rtol=1e-3)
    assert {key: list(frame) for key, frame in batch.coef.items()} == {k: list(v.index) for k, v in fit.coef.items()}
    assert_allclose(model.fit(l1_budget=50).params, fit.params, rtol=1e-5, atol=1e-7)

    for posterior in (model.sample(chains=4, draws=300), model.approximate()):
        assert (np.abs(posterior.params.mean(axis=(0, 1)) - fit.params) < 0.5 * errors).all()
        assert_allclose(posterior.params.std(axis=(0, 1)), errors, rtol=0.25)
    assert_allclose(posterior.predict(scored[:3], "p_upper"), fit.predict(scored[:3], "p_upper"), atol=0.02)

    fit.save(tmp_path / "model.json")
    loaded = bj.load(tmp_path / "model.json")
    assert loaded.summary() == fit.summary()
    assert_allclose(loaded.predict(scored, "quantile", q=[0.1, 0.9]), fit.predict(None, "quantile", q=[0.1, 0.9]))


def test_the_default_family_follows_the_data(betajax):
    assert bj.Model(FORMULA, simulated.table()).family == "beta"
    assert bj.Model.from_arrays(*simulated.arrays(FRAME)).family == "extended-beta"
    FRAME.to_csv("data.csv", index=False)
    lines = betajax("fit", "data.csv", "-f", FORMULA).out.splitlines()
    assert "extended-beta, chosen because the response is on a bound" in lines[1]
    assert "ordered-beta" in betajax("fit", "data.csv", "-f", FORMULA, "--family", "beta").err
    assert bj.Batch(["y"], FORMULA[1:], FRAME).fit().status.item().startswith("on a bound")
    arguments = ["--family", "inflated-beta", "--submodel", "zero = 1", "--json"]
    assert list(json.loads(betajax("fit", "data.csv", "-f", FORMULA, *arguments).out)["coef"])[2:] == ["zero", "one"]


def test_the_squeeze_is_only_on_request():
    fit = bj.Model(FORMULA, FRAME, squeeze=True).fit()
    assert_allclose(fit.params, bj.Model(FORMULA, FRAME.assign(y=(FRAME["y"] * 199 + 0.5) / 200)).fit().params)
    assert (fit.family, "Squeezed" in fit.summary()) == ("beta", True)
    assert fit.density(FRAME, log=True).sum() == pytest.approx(fit.loglik)


def test_a_bound_that_is_never_reached_has_no_submodel():
    frame = FRAME[FRAME["y"] > 0]
    fit = bj.Model(FORMULA, frame, family="inflated-beta", submodels={"zero": "x"}).fit()
    assert list(fit.coef) == ["mean", "precision", "one"]
    assert "without 'zero'" in fit.summary()
    assert_allclose(fit.params[:5], bj.Model(FORMULA, frame[frame["y"] < 1]).fit().params, rtol=1e-7)
    assert fit.coef["one"].item() == pytest.approx(special.logit(np.mean(frame["y"] == 1)))
    assert not fit.predict(frame, "p_lower").any()
    assert fit.density(frame[:1], y=0).item() == 0
    y, X, Z = simulated.arrays(frame)
    with pytest.raises(bj.DataError, match="has only 'mean', 'precision', 'one'"):
        bj.Model.from_arrays(y, X, Z, family="inflated-beta").fit().predict((X, Z, Z, Z))

    both = FRAME.assign(ones=FRAME["y"].where(FRAME["y"] > 0), binary=FRAME["y"].round())
    batch = bj.Batch(["y", "ones", "binary"], FORMULA[1:], both, family="inflated-beta").fit()
    assert np.isnan(batch.coef["zero"].loc["ones"].item())
    assert batch.loglik["ones"] == pytest.approx(fit.loglik)
    assert batch.status["binary"].startswith("only bounds")


def test_an_exceedance_at_zero_gives_the_beta_fit():
    frames = [
        simulated.table(seed=0),
        FRAME[FRAME["y"] % 1 > 0],
        *(simulated.table(seed=seed, precision=(4, 0)) for seed in range(4)),
    ]
    fits = [bj.Model(FORMULA, frame, family="extended-beta").fit() for frame in frames]
    plain = np.array([bj.Model(FORMULA, frame).fit().loglik for frame in frames])
    at_zero = np.array(["exceedance" not in fit.coef for fit in fits])
    assert 0 < at_zero.sum() < 6
    gains = np.array([fit.loglik for fit in fits]) - plain
    assert_allclose(gains[at_zero], 0, atol=1e-9)
    assert (gains[~at_zero] > 0).all()
    assert "estimated at zero" in fits[at_zero.argmax()].summary()

    frame = frames[at_zero.argmax()]
    batch = bj.Batch(["y"], FORMULA[1:], frame, family="extended-beta").fit()
    assert batch.loglik.item() == pytest.approx(plain[at_zero.argmax()])


def test_selection_survives_a_bound_that_one_fold_alone_reaches():
    frame = FRAME.assign(y=FRAME["y"].mask((FRAME["y"] == 0) & ((FRAME["y"] == 0).cumsum() > 1), 0.01))
    chosen = bj.Model(FORMULA, frame, family="ordered-beta").select()
    assert chosen.terms["mean"] == ["x", "z"]
    assert list(chosen.fit.coef["cutpoints"].index) == ["lower", "upper"]


@pytest.mark.parametrize("family", CLOSED)
def test_a_level_wholly_on_a_bound_is_predicted_there(family):
    frame = FRAME.assign(y=FRAME["y"].mask(FRAME["g"] == "c", 1.0))
    assert (bj.Model("y ~ g | z", frame, family=family).fit().predict()[frame["g"] == "c"] == 1).all()
    dummies = frame.assign(x=frame["g"] == "c")
    assert bj.Batch(["y"], FORMULA[1:], dummies, family=family).fit().status.item().startswith("no maximum")


@pytest.mark.parametrize("family", ["ordered-beta", "inflated-beta"])
def test_a_level_with_no_row_between_the_bounds_has_no_precision(family):
    frame = FRAME.assign(y=FRAME["y"].mask(FRAME["g"] == "c", 1.0 * (FRAME["x"] < 0)))
    with pytest.raises(bj.FitError, match="no row with level 'c' of 'g' is between the bounds"):
        bj.Model("y ~ x | g", frame, family=family).fit()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "ordered-beta", "nodes": 20}, "belongs to the extended-beta"),
        ({"family": "ordered-beta", "submodels": {"lower": "x"}}, "takes no terms"),
        ({"family": "inflated-beta", "submodels": {"zeros": "x"}}, "Did you mean 'zero'"),
    ],
)
def test_options_that_do_not_apply_are_refused(options, message):
    with pytest.raises(bj.DataError, match=message):
        bj.Model(FORMULA, FRAME, **options)


def test_what_has_no_answer_is_refused():
    with pytest.raises(bj.DataError, match="logistic regression"):
        bj.Model(FORMULA, FRAME.assign(y=FRAME["y"].round()))
    with pytest.raises(bj.DataError, match="no closed form"):
        bj.Model(FORMULA, FRAME).fit(cov="expected")


@needs_shared
def test_the_default_integral_is_converged_on_clarity():
    """The Newton step that a rule with over ten times the nodes asks for is far below 0.01 standard errors."""
    from betajax.fitting.gradient_check import by_autodiff

    fit = bj.Model("y ~ haspi + hearing_loss + volume | haspi", data("clarity_cpc1.csv")).fit()
    dataset, point, _ = fit._fitted.training
    value, gradient, curvature = by_autodiff(dataset, point)
    assert value == pytest.approx(fit.loglik, abs=1e-5)
    assert np.sqrt(gradient @ np.linalg.solve(curvature, gradient)) < 1e-5
    assert isinstance(fit.coef["exceedance"], pd.Series)


@needs_shared
def test_a_budget_without_a_maximum_does_not_end_the_path():
    """Under a small budget the extended beta can stretch without limit, which magnifies the slopes."""
    chosen = bj.Model("y ~ haspi + volume | volume", data("clarity_cpc1.csv")[:480]).select(
        folds=3, budgets={"mean": 8, "precision": [0]}
    )
    assert chosen.path["loglik"].isna().any()
    assert "haspi" in chosen.terms["mean"]
