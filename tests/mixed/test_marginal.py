"""Marginal likelihood with random effects, against dense algebra, brute-force integrals and statsmodels."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import betajax as bj
from tests import simulated

FRAME = simulated.grouped()
CROSSED = "y ~ x + z + (1 | a) + (1 | b) | z"


def beta_density(y, eta, zeta):
    mu = special.expit(eta)
    phi = np.exp(zeta)
    return stats.beta.pdf(y, mu * phi, special.expit(-eta) * phi)


def fixed_parts(fit, frame):
    _, X, Z = simulated.arrays(frame)
    return X @ fit.params[:3], Z @ fit.params[3:5]


def test_variances_in_both_submodels_are_recovered():
    frame = simulated.grouped(400, sd=(0.5, 0.4, 0.7)).assign(w=np.resize([1, 2, 0.5], 400))
    model = bj.Model("y ~ x + z + (1 | a/b) + (1 | b) | z + (1 | a)", frame, weights="w")
    table = model.fit().variance_components()
    assert list(table.index) == [("mean", "a"), ("mean", "a:b"), ("mean", "b"), ("precision", "a")]
    assert ((table["lower"] <= [0.5, 0, 0.4, 0.7]) & (table["upper"] > [0.5, 0, 0.4, 0.7])).all()


def test_a_balanced_normal_model_has_the_classical_answers():
    import statsmodels.formula.api as smf

    frame = simulated.grouped(240).assign(y=lambda t: 100 * t["y"], x=lambda t: t["a"] % 2, z=lambda t: t["a"] ** 2)
    frame["within"] = np.arange(240) // 12 % 2
    fit = bj.Model("y ~ x + z + (1 | a) | within", frame, family="gaussian").fit(starts=1)
    simple = bj.Model("y ~ x + z + (1 | a)", frame, family="gaussian").fit()
    peer = smf.mixedlm("y ~ x + z", frame, groups=frame["a"]).fit(reml=False, method="powell")
    assert simple.loglik == pytest.approx(peer.llf, abs=1e-6)
    assert fit.loglik > simple.loglik
    assert_allclose(
        simple.effects["mean"]["a"]["effect"], [effect.item() for effect in peer.random_effects.values()], atol=1e-2
    )
    on_means = smf.ols("y ~ x + z", frame.groupby("a")[["y", "x", "z"]].mean()).fit()
    assert_allclose(simple.table().loc["mean", "statistic"], on_means.tvalues, rtol=0.01)
    assert_allclose(simple.table().loc["mean", "df"], on_means.df_resid, rtol=0.01)


def test_prediction_is_conditional_for_known_levels_and_integrates_over_new_ones(tmp_path):
    fit = bj.Model(CROSSED, FRAME).fit()
    new = pd.DataFrame({"x": 0.5, "z": -0.2, "a": [3, 3, 99, None], "b": [1, 99, 1, None]})
    eta, zeta = fixed_parts(fit, new.assign(y=0))
    sd = fit.variance_components()["sd"].to_numpy()
    a = fit.effects["mean"]["a"].loc[3, "effect"]
    b = fit.effects["mean"]["b"].loc[1, "effect"]
    nodes = np.linspace(-8, 8, 1601)[:, None]
    weights = stats.norm.pdf(nodes[:, 0]) / 100
    at = eta + np.array([a + b, a, b, 0]) + nodes * [0, sd[1], sd[0], np.hypot(*sd)]
    mu = special.expit(at)
    phi = np.exp(zeta)
    assert_allclose(fit.predict(new), weights @ mu, rtol=1e-8)
    assert_allclose(
        fit.predict(new, "variance"), weights @ (mu * (1 - mu) / (1 + phi) + mu**2) - (weights @ mu) ** 2, 1e-7
    )
    assert_allclose(fit.density(new, 0.6), weights @ beta_density(0.6, at, zeta), rtol=1e-7)
    assert_allclose(weights @ stats.beta.cdf(fit.predict(new, "quantile", q=0.9), mu * phi, (1 - mu) * phi), 0.9, 1e-7)
    assert_allclose(fit.predict(), fit.predict(FRAME))
    assert np.corrcoef(fit.simulate(new.iloc[[2, 2, 3, 3]], 2000))[[0, 2], [1, 3]] == pytest.approx([0.5, 0], abs=0.2)

    fit.save(tmp_path / "model.json")
    loaded = bj.load(tmp_path / "model.json")
    assert loaded.summary() == fit.summary()
    assert_allclose(loaded.predict(new, "median"), fit.predict(new, "median"))
    with pytest.raises(bj.DataError, match="need the column 'b'"):
        fit.predict(new.drop(columns="b"))


def test_an_interval_ends_where_the_profile_has_fallen_enough():
    model = bj.Model("y ~ x + z + (1 | a) | z", simulated.grouped(600, sd=(0.5, 0, 0)))
    fit = model.fit()
    row = fit.variance_components().iloc[0]
    # With many rows per level, the levels' means are a normal sample, whose restricted likelihood is known.
    variance = fit.effects["mean"]["a"]["effect"].var() * (
        1 + fit.effects["mean"]["a"]["sd"].mean() ** 2 / row["variance"]
    )

    def beyond_cutoff(ratio):
        return 11 * (np.log(ratio) + 1 / ratio - 1) - stats.chi2.ppf(0.95, 1)

    expected = [np.sqrt(variance * optimize.brentq(beyond_cutoff, *bracket)) for bracket in ((0.1, 1), (1, 10))]
    assert_allclose(row[["lower", "upper"]].astype(float), expected, rtol=0.03)


def test_a_variance_at_zero_is_reported_and_changes_nothing(betajax):
    frame = simulated.table().assign(a=lambda t: t["y"].rank().astype(int) % 10)  # every level is alike
    fit = bj.Model("y ~ x + z + (1 | a) | z", frame).fit()
    plain = bj.Model(simulated.FORMULA, frame).fit()
    row = fit.variance_components().iloc[0]
    assert (row["sd"], row["lower"], row["status"]) == (0, 0, "zero")
    assert 0 < row["upper"] < 0.3
    assert_allclose([fit.loglik, fit.aic - 2, *fit.params], [plain.loglik, plain.aic, *plain.params], rtol=1e-7)
    assert_allclose(fit.vcov, plain.vcov, rtol=1e-4, atol=1e-8)
    assert "estimated at zero" in fit.summary()
    frame.to_csv("data.csv", index=False)
    printed = json.loads(betajax("fit", "data.csv", "-f", "y ~ x + z + (1|a) | z", "--json").out)
    assert [(record["group"], record["status"]) for record in printed["random"]] == [("a", "zero")]


def with_row_noise(rows, seed, sd):
    generator = np.random.default_rng([seed, 1])
    frame = simulated.table(rows, seed)
    mu = special.expit(0.3 + 1.3 * frame["x"] + sd[0] * generator.normal(size=rows))
    phi = np.exp(2.8 + 0.8 * frame["z"] + sd[1] * generator.normal(size=rows))
    return frame.assign(y=np.clip(generator.beta(mu * phi, (1 - mu) * phi), 1e-300, 1 - 1e-16))


def test_the_row_level_likelihood_equals_brute_force_integration():
    frame = with_row_noise(40, 0, (0.6, 0.6))
    model = bj.Model(simulated.FORMULA, frame, row_effects=("mean", "precision"))
    nodes = np.arange(-8, 8, 0.04)
    coef = np.array([0.3, 1.2, 0.1, 2.5, 0.6])
    weights = 0.04 * stats.norm.pdf(nodes)
    _, X, Z = simulated.arrays(frame)
    for sd in ([0.6, 0.6], [0.1, 1.2]):
        rows = zip(frame["y"], X @ coef[:3], Z @ coef[3:], strict=True)
        grids = (beta_density(y, eta + sd[0] * nodes[:, None], zeta + sd[1] * nodes[::4]) for y, eta, zeta in rows)
        expected = sum(np.log(weights @ grid @ (4 * weights[::4])) for grid in grids)
        assert model.loglik(coef, sd) == pytest.approx(expected, abs=1e-6)


def test_both_row_deviations_are_recovered():
    fit = bj.Model(simulated.FORMULA, with_row_noise(2000, 1, (0.5, 0.7)), row_effects=["mean", "precision"]).fit()
    assert fit._fitted.random.status == ("estimated", "estimated")
    assert (np.abs(fit._fitted.random.sd - [0.5, 0.7]) < 2.5 * fit._fitted.random.stderr).all()
    assert (fit._fitted.random.stderr < fit._fitted.random.sd / 5).all()
    effects = fit.effects["mean"]["(row)"]
    assert np.mean(effects["effect"] ** 2 + effects["sd"] ** 2) == pytest.approx(
        fit._fitted.random.sd[0] ** 2, rel=1e-6
    )


def test_a_variance_that_the_scale_could_absorb_is_reported_as_that():
    fit = bj.Model("y ~ x + z", FRAME, family="gaussian", row_effects="mean").fit()
    assert fit._fitted.random.status == ("confounded",)
    assert fit.loglik == pytest.approx(bj.Model("y ~ x + z", FRAME, family="gaussian").fit().loglik)
    assert "cannot be told from the scale" in " ".join(fit.notes)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: bj.Model("y ~ (x | a)", FRAME), "Slopes cannot vary"),
        (lambda: bj.Model("y ~ x:(1 | a)", FRAME), r"\+ \(1 \| group\)"),
        (lambda: bj.Model("y ~ (1 | a)", FRAME.assign(a="one")), "single level"),
        (lambda: bj.Model("y ~ x | (1 | a)", FRAME, precision_link="sqrt"), "range of its link"),
        (lambda: bj.Model("y ~ x", FRAME, row_effects="scale"), "Unknown submodel"),
        (lambda: bj.Model(CROSSED, FRAME).select(), "takes no random effects"),
        (lambda: bj.Model(CROSSED, FRAME).approximate(), "takes no random effects"),
        (lambda: bj.Model(CROSSED, FRAME).fit(constraints="x = 0"), "takes no random effects"),
        (lambda: bj.Batch(["y"], CROSSED[1:], FRAME), "takes no random effects"),
    ],
)
def test_refusals_give_the_reason(attempt, message):
    with pytest.raises(bj.DataError, match=message):
        attempt()


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("(1|a)", ["Intercept"]),
        ("x + (1 | a) - 1", ["x"]),
        ("(1|a) - 1 + x", ["x"]),
        ("(1|factor(a)) + .", ["Intercept", "x"]),
    ],
)
def test_random_intercepts_leave_the_fixed_terms_alone(formula, terms):
    assert list(bj.Model(f"y ~ {formula}", FRAME[["y", "x", "a"]]).terms["mean"]) == terms


def test_a_tiny_variance_in_very_precise_data_is_not_taken_for_zero():
    noise = FRAME["y"] - special.expit(0.3 + 0.6 * FRAME["x"])
    plain, steep = (
        bj.Model("y ~ x + z + (1 | a)", FRAME.assign(y=noise + slope * FRAME["x"]), family="gaussian").fit()
        for slope in (0, 3000)
    )
    assert_allclose([steep.loglik, *steep._fitted.random.sd], [plain.loglik, *plain._fitted.random.sd], rtol=1e-5)
    assert_allclose(steep.stderr["mean"], plain.stderr["mean"], rtol=1e-3)


def test_a_profile_passes_over_points_where_the_curvature_cannot_be_factored():
    """With nearly a level for each row, the profile visits precisions so high that rounding spoils the factor."""
    generator = np.random.default_rng(12)
    frame = pd.DataFrame({"x": generator.normal(size=60), "a": np.arange(60) % 58, "b": generator.integers(4, size=60)})
    eta = 2.5 * generator.normal(size=58)[frame["a"]] + 0.5 * frame["b"] + 2e-3 * generator.normal(size=60)
    fit = bj.Model("y ~ x + (1 | a) + (1 | b)", frame.assign(y=special.expit(eta))).fit()
    row = fit.variance_components().loc[("mean", "b")]
    assert row["lower"] < row["sd"] < row["upper"]
