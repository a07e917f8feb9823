"""A batch gives each model the answer of a single fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import betajax as bj
from betajax.core.families import FAMILIES, Support
from tests import simulated
from tests.shared import data, hard_cases, hard_table, needs_shared, reference


def responses(frame, count, seed=0, effect=0.5, slope=0.4):
    generator = np.random.default_rng(seed)
    mu = expit(0.3 + effect * frame[["x", "z"]].to_numpy() @ generator.normal(size=(2, count)))
    phi = np.exp(3 + slope * frame[["z"]].to_numpy())
    return np.clip(generator.beta(mu * phi, (1 - mu) * phi), 1e-12, 1 - 1e-12)


def stretched(Y):
    """Widened and censored, so that every response reaches both bounds."""
    low, high = np.quantile(Y, [0.1, 0.9], axis=0)
    return np.clip((Y - low) / (high - low), 0, 1)


def assert_same(batch, model, single):
    assert batch.status[model] == "ok"
    assert batch.loglik[model] == pytest.approx(single.loglik, rel=1e-10)
    for submodel in single.coef:
        for name in ("coef", "stderr", "pvalues"):
            found = getattr(batch, name)[submodel].loc[model].dropna()
            expected = getattr(single, name)[submodel]
            assert list(found.index) == list(expected.index)
            if name == "pvalues":
                found = np.log(found + 1e-300)
                expected = np.log(expected + 1e-300)
            assert_allclose(found, expected, rtol=1e-6, atol=1e-9)
    assert sum(coef.loc[model].count() for coef in batch.coef.values()) == len(single.params)


FRAME = simulated.table(50)


@pytest.mark.parametrize(
    ("formula", "options", "fitting"),
    [
        ("~ x + z | z", {}, {}),
        ("~ x + z + offset(x / 2)", {"weights": np.arange(50) % 3, "bounds": (-1, 2)}, {"cov": "expected"}),
        ("~ x + z | z + offset(x / 4)", {"family": "logit-normal"}, {"starts": 5, "rank": "loglik"}),
        ("~ x + z", {"family": "gaussian", "precision_link": "sqrt"}, {"optimizer": "lbfgs"}),
    ],
)
def test_many_responses_with_their_own_missing_values(formula, options, fitting):
    Y = responses(FRAME, 11)
    Y[np.random.default_rng(0).random(Y.shape) < 0.1] = np.nan
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.index == 7))
    batch = bj.Batch(Y, formula, frame, **options).fit(**fitting)
    for model in range(11):
        assert_same(batch, model, bj.Model(f"y {formula}", frame.assign(y=Y[:, model]), **options).fit(**fitting))


@pytest.mark.parametrize("formula", ["~ x + z", "~ x + z | z"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_gives_each_model_its_single_fit(family, formula):
    Y = responses(FRAME, 12)
    if FAMILIES[family].support is Support.CLOSED_INTERVAL:
        # Some responses reach both bounds, some one, and the rest neither.
        Y[:, :6] = stretched(Y[:, :6])
        Y[:, 2:4] = 0.9 * Y[:, 2:4]
        Y[:, 4:6] = 1 - 0.9 * Y[:, 4:6]
    Y[:5, ::2] = np.nan
    frame = pd.concat([FRAME.assign(y=Y[:, model], model=model) for model in range(12)])
    by_columns = bj.Batch(Y, formula, FRAME, family=family).fit()
    by_groups = bj.Batch.by_group(f"y {formula}", frame, "model", family=family).fit()
    for model in range(12):
        single = bj.Model(f"y {formula}", FRAME.assign(y=Y[:, model]), family=family).fit()
        assert_same(by_columns, model, single)
        assert_same(by_groups, model, single)


def test_the_limit_replaces_the_extended_beta_only_where_a_single_fit_takes_it():
    frame = simulated.table(30)
    Y = responses(frame, 40, effect=1.0)
    batch = bj.Batch(Y, "~ x + z", frame, family="extended-beta").fit()
    for model in range(40):
        assert_same(batch, model, bj.Model("y ~ x + z", frame.assign(y=Y[:, model]), family="extended-beta").fit())
    at_limit = batch.coef["exceedance"].isna().all(axis=1)
    assert 0 < at_limit.sum() < 40


def test_bad_responses_get_a_status_and_leave_their_neighbours_alone():
    _, X, Z = simulated.arrays(FRAME)
    good = responses(FRAME, 16)
    Y = good.copy()
    Y[:, 1] = np.nan
    Y[:, 3] = 0.4
    Y[:, 5] *= 100
    Y[0, 7] = 1
    Y[3:, 9] = np.nan
    Y[:, 11] = expit(X[:, 1])
    Y[0, 13] = np.inf
    batch = bj.Batch.from_arrays(Y, X, Z).fit()
    clean = bj.Batch.from_arrays(good, X, Z).fit()
    expected = ["empty", "constant", "out of range", "on a bound", "too few rows", "no maximum", "out of range", "ok"]
    assert [status.split(":")[0] for status in batch.status[1::2]] == expected
    assert batch.coef["mean"].iloc[1:15:2].isna().all(axis=None)
    assert_allclose(batch.coef["mean"][::2], clean.coef["mean"][::2], rtol=1e-12)
    assert batch.counts()["ok"] == batch.converged.sum() == 9
    assert_allclose(
        batch.qvalues["mean"]["x1"].dropna(), stats.false_discovery_control(batch.pvalues["mean"]["x1"].dropna())
    )


def test_a_response_that_lacks_a_level():
    Y = responses(FRAME, 3)
    Y[FRAME.g == "a", 0] = Y[FRAME.g == "c", 1] = np.nan
    batch = bj.Batch(Y, "~ g | z", FRAME).fit()
    for model in range(3):
        assert_same(batch, model, bj.Model("y ~ g | z", FRAME.assign(y=Y[:, model])).fit())
    assert batch.table()["note"].tolist() == ["'g' lacks its baseline 'a', so it is 'b'.", "", ""]


def test_groups_of_unequal_size_that_lack_levels():
    frame = simulated.table(300).assign(site=np.repeat(list("pqrstuv"), [60, 25, 140, 40, 3, 30, 2]))
    frame.loc[frame.site == "q", "g"] = "b"
    frame.loc[(frame.site == "s") & (frame.g == "b"), "g"] = "c"
    frame.loc[frame.site == "u", "y"] = 0.5
    frame.loc[frame.site == "v", "z"] = np.nan
    frame = frame.sample(frac=1, random_state=0)
    batch = bj.Batch.by_group("y ~ g | scale(z)", frame, "site").fit(test="g", lr_test=True)
    assert [status.split(":")[0] for status in batch.status[["t", "u", "v"]]] == ["too few rows", "constant", "empty"]
    for site in "pqrs":
        rows = frame[frame.site == site]
        single = bj.Model("y ~ g | scale(z)", rows).fit()
        assert_same(batch, site, single)
        if site != "q":
            reduced = bj.Model("y ~ 1 | scale(z)", rows).fit()
            assert batch.lr_tests["mean.g"].loc[site, "statistic"] == pytest.approx(
                2 * (single.loglik - reduced.loglik)
            )
    assert batch.lr_tests["mean.g"]["df"][:4].tolist() == [2, 0, 2, 1]
    assert bj.Batch.by_group("y ~ x", frame, ["site", "g"])._source.names[0] == ("p", "a")


def test_many_weight_vectors_on_many_rows():
    frame = simulated.table(2500)
    weights = np.random.default_rng(0).poisson(1, (2500, 3))
    batch = bj.Batch.by_weights(simulated.FORMULA, frame, weights).fit()
    by_arrays = bj.Batch.from_arrays(*simulated.arrays(frame), weights=weights).fit()
    assert_allclose(by_arrays.loglik, batch.loglik)
    for model in range(3):
        assert_same(batch, model, bj.Model(simulated.FORMULA, frame, weights=weights[:, model]).fit())
    with pytest.raises(bj.DataError, match="negative"):
        bj.Batch.by_weights(simulated.FORMULA, frame, -weights).fit()


def test_no_failure_in_a_hundred_thousand_problems():
    _, X, Z = simulated.arrays(FRAME)
    assert bj.Batch.from_arrays(responses(FRAME, 100_000), X, Z).fit().converged.all()


@pytest.mark.parametrize(("rows", "formula"), [(10, "~ x + z"), (20, "~ x + z"), (20, "~ x + z | z")])
def test_no_flood_of_false_discoveries(rows, formula):
    frame = simulated.table(rows)
    Y = responses(frame, 30_000, effect=0, slope=0.4 * ("|" in formula))
    table = bj.Batch(Y, formula, frame).fit(test="x", lr_test=True).table()
    # The likelihood-ratio test is documented as slightly conservative with a precision predictor.
    for prefix, least in (("mean.x.", 0.04), ("mean.x.lr_", 0.03 if "|" in formula else 0.04)):
        assert least <= (table[f"{prefix}p"] < 0.05).mean() <= 0.065
        assert (table[f"{prefix}q"] < 0.05).sum() <= 3


@pytest.mark.parametrize("case", hard_cases("two_modes"))
def test_two_modes(case):
    batch = bj.Batch(["y"], case["formula"][1:], hard_table(case["name"]), **case["options"]).fit()
    assert batch.loglik["y"] == pytest.approx(case["expect"]["loglik"], abs=1e-7)
    assert batch.table()["maxima"]["y"] == 2


@needs_shared
def test_methylation_matches_betareg():
    table = data("methylation_hnscc.csv")
    sites = pd.DataFrame(reference("methylation_batch")["extra"]["sites"])
    for cov in ("observed", "expected"):
        batch = bj.Batch(table[sites["site"]], "~ case + age_z | case", table).fit(cov=cov)
        assert_allclose(pd.concat(batch.coef, axis=1), np.stack(sites["coefficients"]), rtol=1e-6)
        assert_allclose(pd.concat(batch.stderr, axis=1), np.stack(sites[f"se_{cov}"]), rtol=1e-6)
        assert_allclose(batch.loglik, sites["loglik"], rtol=0, atol=1e-8)
        assert batch.table()["rows"].tolist() == sites["n"].tolist()
