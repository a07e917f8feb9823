import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, logit
from statsmodels.othermod.betareg import BetaModel

import betajax as bj
from tests import simulated
from tests.simulated import FORMULA


def assert_at_statsmodels_maximum(fit, y, X, Z, rtol=1e-6):
    peer = BetaModel(y, X, exog_precision=Z)
    covariance = np.linalg.inv(-peer.hessian(fit.params, observed=True))
    score = peer.score(fit.params)
    assert score @ covariance @ score < 1e-14
    assert fit.loglik == pytest.approx(peer.loglike(fit.params), rel=1e-10)
    assert_allclose(np.diag(fit.vcov), np.diag(covariance), rtol=rtol)


@given(st.integers(0, 10**6), st.integers(25, 2000), st.floats(0.5, 9))
def test_random_problems_reach_the_maximum(seed, rows, log_precision):
    y, X, Z = simulated.arrays(simulated.table(rows, seed, precision=(log_precision, 0.3)))
    y = np.clip(y, 1e-9, 1 - 1e-9)
    assert_at_statsmodels_maximum(bj.Model.from_arrays(y, X, Z).fit(), y, X, Z)


@pytest.mark.parametrize("rows", [5000, 40_000])
def test_many_sorted_rows_reach_the_maximum(rows):
    y, X, Z = simulated.arrays(simulated.table(rows).sort_values("y"))
    assert_at_statsmodels_maximum(bj.Model.from_arrays(y, X, Z).fit(), y, X, Z, rtol=1e-5)


def test_a_level_too_rare_for_a_sample_is_fitted():
    y, X, Z = simulated.arrays(simulated.table(40_000))
    X[:, 2] = Z[:, 1] = np.arange(len(y)) < 4
    assert_at_statsmodels_maximum(bj.Model.from_arrays(y, X, Z).fit(), y, X, Z)


@given(st.floats(-30, 30), st.floats(-1e7, 1e7))
def test_the_answer_does_not_depend_on_units(log10_scale, shift):
    frame = simulated.table()
    scale = 10**log10_scale
    plain, moved = bj.Model(FORMULA, frame).fit(), bj.Model(FORMULA, frame.assign(z=(frame.z + shift) * scale)).fit()
    assert moved.loglik == pytest.approx(plain.loglik, abs=1e-6)
    for submodel in plain.coef:
        assert moved.coef[submodel]["z"] * scale == pytest.approx(plain.coef[submodel]["z"], rel=1e-6)
        assert moved.stderr[submodel]["z"] * scale == pytest.approx(plain.stderr[submodel]["z"], rel=1e-6)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_gaussian_with_constant_scale_is_least_squares(unit):
    y, X, _ = simulated.arrays(simulated.table(15))
    fit, peer = bj.Model.from_arrays(unit * (y - 5), X, family="gaussian").fit(), sm.OLS(unit * (y - 5), X).fit()
    assert_allclose(fit.coef["mean"], peer.params, rtol=1e-9)
    assert fit.loglik == pytest.approx(peer.llf, rel=1e-10)
    assert_allclose(fit.pvalues["mean"], peer.pvalues, rtol=1e-6)
    assert_allclose(fit.conf_int(0.9)["mean"], peer.conf_int(0.1), rtol=1e-6)


def test_integer_weights_are_repeated_rows_and_scale_freely():
    frame = simulated.table().assign(w=lambda t: np.arange(len(t)) % 4)
    weighted, repeated = (
        bj.Model(FORMULA, frame, weights="w").fit(),
        bj.Model(FORMULA, frame.loc[frame.index.repeat(frame.w)]).fit(),
    )
    assert weighted.nobs == 150
    assert weighted.loglik == pytest.approx(repeated.loglik, rel=1e-12)
    assert_allclose(weighted.vcov, repeated.vcov, rtol=1e-6)
    for factor in (1e-12, 1e12):
        assert_allclose(bj.Model(FORMULA, frame, weights=frame.w * factor).fit().params, weighted.params, rtol=1e-9)


@pytest.mark.parametrize("exposure", [0.0, 3.0])
def test_the_log_link_stays_below_one(exposure):
    generator = np.random.default_rng(3)
    x, offset = generator.uniform(-3, 0, 150), -exposure * generator.random(150)
    mu = np.exp(-0.05 + x + offset)
    y = np.clip(generator.beta(8 * mu, 8 * (1 - mu)), 1e-12, 1 - 1e-12)
    fit = bj.Model("y ~ x + offset(o)", {"y": y, "x": x, "o": offset}, link="log").fit()

    def loss(p):
        mu = np.exp(p[0] + p[1] * x + offset)
        return -stats.beta.logpdf(y, mu * np.exp(p[2]), (1 - mu) * np.exp(p[2])).sum() if mu.max() < 1 else 1e10

    best = optimize.minimize(loss, [-0.1, 1, 2], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-12})
    assert_allclose(fit.params, best.x, atol=1e-6)


def two_clusters(seed, rows=30):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=rows)
    mu = expit(np.where(x > 0, 0.3 - 0.7 * x, -1 + 0.7 * x))
    return {"y": generator.beta(300 * mu, 300 * (1 - mu)), "x": x}


def test_default_starts_find_what_many_find():
    several = 0
    for seed in range(60):
        model = bj.Model("y ~ x | x", two_clusters(seed))
        default, thorough = model.fit(), model.fit(starts=32, seed=seed)
        assert default.loglik == pytest.approx(thorough.loglik, abs=1e-8)
        several += len(default.optima) > 1
    assert several > 10


def test_two_maxima_are_found_among_many_rows():
    generator = np.random.default_rng(0)
    x = generator.normal(size=6000)
    mu = expit(1 - np.minimum(x * x, 8))
    model = bj.Model("y ~ x | x", {"y": np.clip(generator.beta(60 * mu, 60 * (1 - mu)), 1e-9, 1), "x": x})
    assert sorted(np.sign(optimum.coef["mean"]["x"]) for optimum in model.fit().optima) == [-1, 1]


def test_own_starts_choose_the_maximum():
    model = next(m for seed in range(20) if len((m := bj.Model("y ~ x | x", two_clusters(seed))).fit().optima) == 2)
    higher, lower = model.fit().optima
    assert model.fit(starts=lower.coef).loglik == pytest.approx(lower.loglik)
    assert model.fit(starts=[lower.params + 0.01, higher.coef]).loglik == pytest.approx(higher.loglik)
    for optimum in (higher, lower):
        assert optimum.log_mass == pytest.approx(
            optimum.loglik - np.linalg.slogdet(model.information(optimum.params))[1] / 2
        )


def test_mass_outranks_a_narrow_spike():
    for seed in range(2000):
        model = bj.Model(FORMULA, simulated.table(14, seed))
        try:
            fit = model.fit()
        except bj.FitError:
            continue
        if fit.loglik < max(optimum.loglik for optimum in fit.optima):
            break
    highest = model.fit(rank="loglik")
    assert highest.loglik > fit.loglik
    assert highest.optima[0].log_mass < fit.optima[0].log_mass
    assert "not the highest" in " ".join(fit.summary().split())


def test_a_far_predictor_does_not_hide_the_higher_maximum():
    frame = simulated.table(300, mean=(0.1, 0.9, 0), precision=(5, 0))
    frame.loc[0, ["x", "y"]] = [300, 0.6]
    model = bj.Model("y ~ x", frame)
    assert model.fit().coef["mean"]["x"] == pytest.approx(0.9, abs=0.1)
    assert model.fit().loglik > model.fit(starts=1).loglik + 10


def with_level(level, y, x=None):
    frame = simulated.table(60)
    extra = pd.DataFrame({"y": y, "x": x or np.linspace(-1, 1, len(y)), "z": 0.0, "g": level})
    return pd.concat([frame, extra], ignore_index=True)


@pytest.mark.parametrize(
    ("formula", "frame", "family", "words"),
    [
        ("y ~ g | g", with_level("solo", [0.4]), "beta", ["precision", "level 'solo' of 'g'", "row 61"]),
        ("y ~ g | g", with_level("A", [0.4]), "beta", ["level 'A' of 'g'"]),
        ("y ~ g | g", with_level("flat", [0.5] * 80), "beta", ["level 'flat' of 'g'"]),
        ("y ~ g | g", with_level("flat", [0.3] * 9), "logit-normal", ["scale", "level 'flat' of 'g'"]),
        ("y ~ x * g | g", with_level("pair", [0.2, 0.7]), "beta", ["level 'pair' of 'g'", "rows 61, 62"]),
        (FORMULA, simulated.table().assign(y=lambda t: expit(t.x)), "beta", ["'y' exactly"]),
        (FORMULA, simulated.table().assign(y=lambda t: 0.1 * t.x), "gaussian", ["'y' exactly"]),
        (FORMULA, simulated.table().assign(z=lambda t: 1.0 * (t.index == 3)), "beta", ["column 'z'", "row 4"]),
    ],
)
def test_an_unbounded_likelihood_names_its_cause(formula, frame, family, words):
    with pytest.raises(bj.FitError, match="unbounded") as caught:
        bj.Model(formula, frame, family=family).fit()
    assert all(word in str(caught.value) for word in words), caught.value


def test_a_maximum_at_infinity_is_refused():
    frame = simulated.table().assign(z=lambda t: 1.0 * (t.index < 20))
    frame.loc[:19, "y"] = np.linspace(-0.3, -0.1, 20)
    with pytest.raises(bj.FitError, match="'z' in the mean submodel"):
        bj.Model(FORMULA, frame, family="gaussian", link="logit").fit()


def test_logit_normal_with_constant_scale_is_least_squares_on_the_logit():
    y, X, _ = simulated.arrays(simulated.table())
    y[0] = 5e-324
    assert_allclose(
        bj.Model.from_arrays(y, X, family="logit-normal").fit().coef["mean"], sm.OLS(logit(y), X).fit().params
    )


@pytest.mark.parametrize(
    "options",
    [{"starts": 0}, {"starts": 2.5}, {"starts": 10**9}, {"starts": [1, 2]}, {"starts": {"mean": [0, 0, 0]}},
     {"starts": []}, {"optimizer": "bfgs"}, {"cov": "robust"}, {"rank": "best"}, {"seed": -1}],
    ids=str,
)  # fmt: skip
def test_bad_options_are_refused(options):
    with pytest.raises(bj.DataError):
        bj.Model(FORMULA, simulated.table()).fit(**options)
