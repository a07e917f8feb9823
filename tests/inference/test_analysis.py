"""What follows a fit, against statsmodels' linear model, SciPy and simulation."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import betajax as bj
from tests import simulated
from tests.simulated import FORMULA

FRAME = simulated.table()
SMALL = simulated.table(24).assign(y=lambda t: 10 * t["y"], c=np.arange(24) % 8)


@pytest.fixture(scope="module")
def fit():
    return bj.Model(FORMULA, FRAME.assign(y=1 + 4 * FRAME["y"]), bounds=(1, 5)).fit()


def test_a_gaussian_model_has_the_exact_answers_of_least_squares():
    model, peer = bj.Model("y ~ x + z", SMALL, family="gaussian"), smf.ols("y ~ x + z", SMALL).fit()
    fit, new = model.fit(), SMALL[["x", "z"]][:4] * 2
    expected = peer.get_prediction(new).summary_frame(alpha=0.1)
    assert_allclose(fit.predict_interval(new, 0.9), expected[["obs_ci_lower", "obs_ci_upper"]], rtol=1e-7)
    assert_allclose(fit.predict_interval(new, 0.9, of="mean"), expected[["mean_ci_lower", "mean_ci_upper"]])
    assert fit.wald_test(["x", "z"]).p_value == pytest.approx(peer.f_pvalue, rel=1e-6, abs=0)
    assert fit.lr_test(["x", "z"]).p_value == pytest.approx(peer.f_pvalue, rel=1e-6, abs=0)
    assert_allclose(fit.test_terms()["p_value"], peer.pvalues[1:])
    assert_allclose(fit.leverage(), peer.get_influence().hat_matrix_diag)
    assert_allclose(fit.cooks_distance(), peer.get_influence().cooks_distance[0] * 24 / 21)  # its variance is unbiased
    assert fit.pseudo_r_squared == pytest.approx(peer.rsquared)
    assert_allclose(fit.marginal_effects()[["estimate", "p_value"]].T, [peer.params[1:], peer.pvalues[1:]], rtol=1e-5)
    assert_allclose(model.fit(cov="sandwich").stderr["mean"], peer.HC0_se)
    clustered = peer.get_robustcov_results("cluster", groups=SMALL["c"], use_correction=False).bse * np.sqrt(8 / 7)
    assert_allclose(model.fit(cluster="c").stderr["mean"], clustered)
    # Firth's estimate of ln σ divides the squares by n - p - 1.
    assert np.exp(2 * model.fit(bias="reduce").params[-1]) == pytest.approx(peer.ssr / 20)


def test_weights_count_as_repeated_rows():
    counts = np.resize([1, 3, 2], 60)
    weighted, repeated = (
        bj.Model(FORMULA, FRAME[:60], weights=counts),
        bj.Model(FORMULA, FRAME[:60].loc[np.repeat(range(60), counts)]),
    )
    assert weighted.fit().pseudo_r_squared == pytest.approx(repeated.fit().pseudo_r_squared)
    assert_allclose(weighted.fit(bias="reduce").params, repeated.fit(bias="reduce").params)
    assert_allclose(
        weighted.fit(cluster=np.arange(60)).vcov, repeated.fit(cluster=np.repeat(range(60), counts)).vcov, 1e-6
    )
    assert_allclose(*(one.fit().marginal_effects()[["estimate", "stderr"]] for one in (weighted, repeated)), rtol=1e-6)


def test_the_distribution_is_in_the_users_units(fit):
    new = pd.DataFrame({"x": [0.0, 1.0, None, 0.5], "z": 0.3, "y": [2.0, 6.0, 3.0, None]})
    mu, phi = (fit.predict(new) - 1) / 4, fit.predict(new, "precision")
    expected = stats.beta(mu * phi, (1 - mu) * phi, 1, 4)
    assert_allclose(fit.density(new), expected.pdf(new["y"]))
    assert_allclose(fit.cdf(new, 3.5), expected.cdf(3.5))
    assert_allclose(fit.simulate(new, 4000).mean(axis=1), expected.mean(), atol=0.03)
    assert_allclose(fit.predict_interval(new, 0.8, asymptotic=True).T, expected.interval(0.8))
    assert_allclose(fit.residuals("response"), 1 + 4 * FRAME["y"] - fit.predict())


def test_confidence_intervals_come_from_the_link_scale(fit):
    _, X, Z = simulated.arrays(FRAME[:3])
    for what, design, part, inverse in (
        ("mean", X, slice(3), lambda t: 1 + 4 * special.expit(t)),
        ("precision", Z, slice(3, 5), np.exp),
    ):
        reach = stats.norm.ppf(0.975) * np.sqrt(np.diag(design @ fit.vcov.to_numpy()[part, part] @ design.T))
        expected = inverse(design @ fit.params[part] + [-reach, reach])
        assert_allclose(fit.predict_interval(FRAME[:3], of=what, asymptotic=True).T, expected)


def test_prediction_intervals_hold_their_level_in_small_samples():
    covered = []
    for seed in range(150):
        frame = simulated.table(40, seed, precision=(3.0, 0.0))
        ends = bj.Model("y ~ x + z", frame[:15]).fit().predict_interval(frame[15:], 0.9).to_numpy()
        covered.append(np.mean((ends[:, 0] < frame["y"][15:]) & (frame["y"][15:] < ends[:, 1])))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.02)


def test_marginal_effects_match_differences_of_predictions():
    from dataclasses import replace

    frame = simulated.on_bounds().assign(g=lambda t: np.where(t["z"] > 0, "high", "low"))
    fit = bj.Model("y ~ I(x^3) + g | z", frame, family="ordered-beta", bounds=(0, 1)).fit()

    def effects(params):
        def average(**changes):
            return bj.Fit(replace(fit._fitted, params=params)).predict(frame.assign(**changes)).mean()

        return np.array(
            [
                (average(x=frame["x"] + 1e-4) - average(x=frame["x"] - 1e-4)) / 2e-4,
                average(g="low") - average(g="high"),
                0,
            ]
        )

    jacobian = np.transpose([(effects(fit.params + h) - effects(fit.params - h)) / 2e-4 for h in 1e-4 * np.eye(7)])
    table = fit.marginal_effects()
    assert list(table.index) == [("x", "slope"), ("g", "low - high"), ("z", "slope")]
    assert_allclose(table["estimate"], effects(fit.params), rtol=1e-4, atol=1e-12)
    assert_allclose(table["stderr"][:2], np.sqrt(np.diag(jacobian @ fit.vcov.to_numpy() @ jacobian.T))[:2], rtol=1e-4)
    assert fit.effect_curve("g").loc["low", "estimate"] == pytest.approx(fit.predict(frame.assign(g="low")).mean())
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.001


def test_arrays_give_the_formulas_effects():
    by_formula, by_arrays = bj.Model(FORMULA, FRAME).fit(), bj.Model.from_arrays(*simulated.arrays(FRAME)).fit()
    assert_allclose(by_arrays.marginal_effects(), by_formula.marginal_effects(), rtol=1e-4)


def test_a_far_outlier_keeps_a_finite_residual():
    frame = simulated.table(2000, precision=(8.0, 0.0))
    frame.loc[0, "y"] += 0.15
    fit = bj.Model(FORMULA, frame).fit()
    mu, phi = fit.predict()[0], fit.predict(None, "precision")[0]
    assert fit.residuals()[0] == pytest.approx(stats.norm.isf(stats.beta.sf(frame["y"][0], mu * phi, (1 - mu) * phi)))
    assert fit.residuals()[0] > 9


def test_the_bootstrap_refits_resampled_rows(fit):
    result = fit.bootstrap(400, seed=3)
    counts = np.bincount(np.random.default_rng([3, 7]).integers(200, size=200), minlength=200)
    assert_allclose(result.draws.iloc[7], bj.Model(FORMULA, FRAME, weights=counts).fit().params, rtol=1e-6)
    assert_allclose(result.table()["stderr"], np.sqrt(np.diag(fit.vcov)), rtol=0.25)
    assert_allclose(result.table(0.9, "percentile")[["lower", "upper"]].T, result.draws.quantile([0.05, 0.95]))
    assert_allclose(result.table()[["lower", "upper"]], fit.table()[["lower", "upper"]], atol=0.08)
    doubled = bj.Model(FORMULA, pd.concat([FRAME[:100]] * 2)).fit()
    by_cluster, by_row = (doubled.bootstrap(400, cluster=given).draws.std() for given in (np.arange(200) % 100, None))
    assert_allclose(by_cluster / by_row, np.sqrt(2), rtol=0.2)


def test_a_variance_is_tested_at_the_edge_of_its_range():
    frame = simulated.grouped(sd=(0.15, 0, 0))
    mixed, plain = (bj.Model(formula, frame).fit() for formula in ("y ~ x + z + (1 | a) | z", FORMULA))
    test = mixed.lr_test(plain)
    assert test.p_value == pytest.approx(stats.chi2.sf(2 * (mixed.loglik - plain.loglik), 1) / 2)
    assert_allclose(pickle.loads(pickle.dumps(mixed)).table(), mixed.table())


def test_only_likelihoods_of_the_same_thing_are_compared(fit):
    frame = simulated.on_bounds()
    fits = {name: bj.Model(FORMULA, frame, family=name).fit() for name in ("ordered-beta", "inflated-beta")}
    table = bj.compare(fits)
    assert list(table.index) == sorted(fits, key=lambda name: fits[name].aic)
    assert table["weight"].sum() == pytest.approx(1)
    others = {
        "probability in some": bj.Model("y ~ x + z", frame, family="gaussian"),
        "squeezed": bj.Model(FORMULA, frame, squeeze=True),
        "different rows": bj.Model(FORMULA, frame[1:], family="ordered-beta"),
        "different responses": bj.Model(FORMULA, frame.assign(y=frame["y"] ** 2), family="ordered-beta"),
    }
    for message, model in others.items():
        with pytest.raises(bj.DataError, match=message):
            bj.compare([fits["ordered-beta"], model.fit()])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda model: model.fit().lr_test(bj.Model("y ~ x + I(z^2)", FRAME).fit()), "not nested"),
        (lambda model: model.fit(cluster="g").lr_test("x"), "Use wald_test"),
        (lambda model: model.fit(cluster="g").wald_test(["x", "z", "Intercept"]), "too few clusters"),
        (lambda model: model.fit(cluster="g").bootstrap(), "the same `cluster`"),
        (lambda model: model.fit(bias="reduce").bootstrap(), "plain maximum likelihood"),
        (lambda model: model.fit().without_training().residuals(), "needs the training rows"),
        (lambda _: bj.Model(FORMULA, simulated.on_bounds()).fit(bias="reduce"), "third moments"),
    ],
)
def test_refusals_give_the_reason(attempt, message):
    with pytest.raises(bj.DataError, match=message):
        attempt(bj.Model(FORMULA, FRAME))


def test_plots_and_intervals_from_the_command_line(betajax):
    FRAME.rename(columns={"x": "$x_{"}).to_csv("data.csv", index=False)
    status, out, _ = betajax(
        "fit", "data.csv", "-f", "y ~ `$x_{` + z | z", "--cluster", "g", "--plots", "plots", "-o", "m.json"
    )
    assert (status, "3 clusters" in out) == (0, True)
    assert sorted(path.stem for path in Path("plots").iterdir()) == ["calibration", "effects", "qq", "residuals"]
    header = betajax("predict", "m.json", "data.csv", "--interval", "response", "--interval", "mean").out.split()[0]
    assert header == "mean,response_lower,response_upper,mean_lower,mean_upper"
