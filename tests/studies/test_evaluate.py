import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import betajax as bj
from betajax.core.families import make_family
from tests import simulated
from tests.simulated import FORMULA

FRAME = simulated.table().assign(y=lambda t: 1 + 4 * t["y"], condition=np.arange(200) % 24)


def test_the_scores_match_a_loop_written_by_hand():
    result = bj.evaluate(
        {"normal": {"formula": "y ~ x + z", "family": "gaussian"}}, FRAME, folds="g", condition="condition"
    )
    for group, held in FRAME.groupby("g"):
        fit = bj.Model("y ~ x + z", FRAME[FRAME["g"] != group], family="gaussian").fit()
        mean, sigma, ends = fit.predict(held), fit.predict(held, "scale"), fit.predict_interval(held, 0.9).to_numpy()
        z, means = (held["y"] - mean) / sigma, held.assign(mean=mean).groupby("condition")[["y", "mean"]].mean()
        expected = [
            len(held),
            np.sqrt(np.mean((held["y"] - mean) ** 2)),
            stats.pearsonr(held["y"], mean)[0],
            np.sqrt(np.mean((means["y"] - means["mean"]) ** 2)),
            means.corr().iloc[0, 1],
            np.mean(stats.norm.logpdf(z) - np.log(sigma)),
            np.mean(sigma * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)),
            np.mean(held["y"].between(*ends.T)),
        ]
        assert_allclose(result.table().loc["normal", group], expected, rtol=1e-7)
    assert_allclose(result.table().loc["normal", "(mean)"], result.table().iloc[:3].mean())


def test_every_estimator_is_scored_on_the_same_rows():
    models = {name: {"formula": FORMULA, "estimator": name} for name in ("ml", "l1", "mcmc", "variational")}
    models["mcmc"] |= {"draws": 100}
    models["choice"] = ["y ~ z + noise | z", FORMULA]
    frame = FRAME.assign(noise=np.r_[np.nan, np.arange(199) % 7])
    result = bj.evaluate(models, frame, folds=2, groups="condition", bounds=(1, 5))
    pooled = result.table().xs("(pooled)", level="group")
    assert (pooled["rows"] == 199).all()
    assert_allclose(pooled[["rmse", "crps"]], pooled.loc[["ml"] * 5, ["rmse", "crps"]], rtol=0.03)
    assert_allclose(pooled["log_score"], pooled.loc["ml", "log_score"], atol=0.05)
    assert f"'choice' chose beta {FORMULA} in 2 folds." in result.notes
    assert (
        result.predictions.assign(condition=lambda t: t["row"] % 24).groupby("condition")["group"].nunique() == 1
    ).all()


def test_the_family_is_settled_before_the_folds_and_crps_spans_the_families():
    frame = simulated.on_bounds().assign(fold=lambda t: np.where(t["y"] % 1 == 0, 0, np.arange(200) % 3))
    frame.loc[frame.index[frame["y"] % 1 == 0][::2], "fold"] = 1
    models = {"default": FORMULA, "squeezed": {"formula": FORMULA, "squeeze": True}}
    result = bj.evaluate(models, frame, folds="fold")
    assert result.table()["log_score"].groupby("model").count().to_dict() == {"default": 5, "squeezed": 0}
    held = frame[frame["fold"] == 0]
    draws = bj.Model(FORMULA, frame[frame["fold"] != 0]).fit().simulate(held, 3000)
    expected = np.abs(draws - held[["y"]].to_numpy()).mean() - np.abs(np.diff(draws)).mean() / 2
    assert result.table().loc[("default", "0"), "crps"] == pytest.approx(expected, rel=0.01)


def test_a_failing_fold_is_named():
    with pytest.raises(bj.DataError, match="with 'a' held out.*unknown level 'a'"):
        bj.evaluate("y ~ x + g | z", FRAME, folds="g", bounds=(1, 5))
    with pytest.raises(bj.DataError, match="Did you mean 'chains'"):
        bj.evaluate({"m": {"formula": FORMULA, "estimator": "mcmc", "chain": 2}}, FRAME, bounds=(1, 5))


def test_from_a_config(betajax):
    FRAME.to_csv("data.csv", index=False)
    Path("run.toml").write_text(
        f'data = "data.csv"\nbounds = [1, 5]\nfolds = 2\n[models.beta]\nformula = "{FORMULA}"\n'
        f'[models.bayes]\nformula = "{FORMULA}"\nestimator = "laplace"\nprior = "normal(10)"\n'
    )
    status, out, _ = betajax("evaluate", "run.toml", "--json", "--output", "scores.csv", "--predictions", "rows.csv")
    assert (status, len(pd.read_csv("rows.csv"))) == (0, 400)
    assert_allclose([one["rmse"] for one in json.loads(out)["scores"]], pd.read_csv("scores.csv")["rmse"])
    assert "All held-out rows together" in betajax("evaluate", "run.toml", "--folds", "g").out


def test_the_beta_familys_crps_matches_its_integral():
    at, y = [np.array([0.5, -2.0, 1.0]), np.array([2.0, 0.0, 7.0])], np.array([0.3, 0.0, 1.2])
    grid = (np.arange(300_000)[:, None] + 0.5) / 250_000
    expected = np.sum((make_family().cdf(grid, at) - (grid >= y)) ** 2, axis=0) / 250_000
    assert_allclose(make_family().crps(y, at), expected, rtol=1e-5)
