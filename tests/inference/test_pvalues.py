import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import betajax as bj
from tests import simulated


@pytest.mark.parametrize(("rows", "varying"), [(10, False), (20, False), (50, False), (20, True), (50, True)])
def test_five_percent_tests_hold_their_level(rows, varying):
    rejected = []
    for seed in range(2500):
        y, X, Z = simulated.arrays(simulated.table(rows, seed, mean=(0.3, 0, 0), precision=(3, 0.5 * varying)))
        try:
            rejected.append(
                bj.Model.from_arrays(y, X, Z if varying else None).fit().pvalues["mean"].to_numpy()[1:] < 0.05
            )
        except bj.FitError:
            assert varying
    assert len(rejected) > 2490
    assert 0.04 <= np.mean(rejected) <= 0.065


def test_constant_precision_uses_t_and_the_asymptotic_option_uses_z():
    fit = bj.Model("y ~ x + z", simulated.table(12)).fit()
    ratio = (fit.coef["mean"] / fit.stderr["mean"]).abs()
    assert_allclose(fit.pvalues["mean"], 2 * stats.t.sf(ratio * np.sqrt(9 / 12), 9))
    assert_allclose(fit.table(asymptotic=True).loc["mean", "p_value"], 2 * stats.norm.sf(ratio))
    assert_allclose(fit.conf_int(asymptotic=True)["mean"]["upper"], fit.coef["mean"] + 1.959963985 * fit.stderr["mean"])


def test_a_variance_per_group_gives_welchs_test():
    frame = simulated.table(30).assign(first=lambda t: 1.0 * (t.index < 6))
    fit = bj.Model("y ~ first | first", frame, family="gaussian").fit()
    welch = stats.ttest_ind(frame.y[:6], frame.y[6:], equal_var=False)
    row = fit.table().loc["mean", "first"]
    assert row["statistic"] == pytest.approx(welch.statistic, rel=0.005)
    shares = np.array([frame.y[:6].var(ddof=0) / 6, frame.y[6:].var(ddof=0) / 24])
    assert row["df"] == pytest.approx(shares.sum() ** 2 / (shares**2 / [5, 23]).sum())


def test_the_summary_counts_rows_and_keeps_text_as_text():
    frame = simulated.table().assign(g=lambda t: t.g.replace({"c": "c<script>\x1b[2J"}), w=1.0)
    frame.loc[:2, "z"], frame.loc[5, "w"] = np.nan, 0
    summary = bj.Model("y ~ g | z", frame, weights="w").fit().summary()
    assert "196 used; 3 rows with missing values dropped; 1 row of weight zero" in summary
    assert "\x1b" not in summary
    assert "<script>" not in summary._repr_html_()
    assert "c&lt;script&gt;" in summary._repr_html_()
