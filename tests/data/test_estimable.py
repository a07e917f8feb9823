"""Ordinary designs fit: columns that earlier ones span, and levels that lie wholly on a bound."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betajax as bj
from tests import simulated

FULL = simulated.table(120).assign(h=np.resize(["u", "v"], 120))
EMPTY_CELL = FULL[(FULL.g != "c") | (FULL.h != "v")].reset_index(drop=True)


def saved_and_loaded(fit, folder):
    fit.save(folder / "model.json")
    return bj.load(folder / "model.json")


@pytest.mark.parametrize("missing", [("c", "v"), ("a", "u"), ("a", "v"), ("b", "u")])
def test_an_empty_cell_fits_as_the_cells_that_occur(missing, tmp_path):
    table = FULL[(FULL.g != missing[0]) | (FULL.h != missing[1])]
    fit = bj.Model("y ~ g * h + x | g * h", table).fit()
    cells = bj.Model("y ~ cell + x | cell", table.assign(cell=table.g + table.h)).fit()
    assert (fit.loglik, fit.aic) == pytest.approx((cells.loglik, cells.aic))
    assert_allclose(saved_and_loaded(fit, tmp_path).predict(table), cells.predict())
    assert fit.test_terms().loc[("mean", "g:h"), "df"] == 1
    assert "Left out of the mean submodel" in fit.summary()
    assert "Left out of the precision submodel" in fit.summary()
    for model in (fit, saved_and_loaded(fit, tmp_path)):
        with pytest.raises(bj.DataError, match="cannot predict row 2: no training row has such a combination"):
            model.predict({"g": [table.g.iloc[0], missing[0]], "h": [table.h.iloc[0], missing[1]], "x": 0.0})


def test_an_effect_that_needs_the_empty_cell_is_not_given():
    effects = bj.Model("y ~ g * h + x", EMPTY_CELL).fit().marginal_effects()["estimate"]
    assert effects.isna().to_dict() == {
        ("g", "b - a"): False,
        ("g", "c - a"): True,
        ("h", "v - u"): True,
        ("x", "slope"): False,
    }


def test_the_last_of_several_dependent_columns_is_left_out():
    fit = bj.Model("y ~ poly(x, 2) + g + x:g", FULL).fit()
    assert fit.loglik == pytest.approx(bj.Model("y ~ x * g + I(x^2)", FULL).fit().loglik)
    assert [name for name in fit.coef["mean"].index if ":" in name] == ["x:g[a]", "x:g[b]"]
    assert "'x:g[c]'" in fit.summary()
    assert np.isfinite(fit.predict({"x": [9.0, -0.3], "g": ["c", "a"]})).all()


def test_a_term_that_would_be_left_empty_is_an_error():
    with pytest.raises(bj.DataError, match="'twice' is a linear combination of 'x'"):
        bj.Model("y ~ g * h + x + twice", EMPTY_CELL.assign(twice=2 * EMPTY_CELL.x)).fit()


def test_batches_leave_out_the_same_columns():
    fit = bj.Model("y ~ g * h", EMPTY_CELL).fit()
    batch = bj.Batch(["y"], "~ g * h", EMPTY_CELL).fit()
    assert_allclose(batch.coef["mean"].iloc[0], fit.coef["mean"], rtol=1e-7)
    assert "g[T.c]:h[T.v]" in batch.summary()
    both = pd.concat([EMPTY_CELL.assign(site="lacking"), FULL.assign(site="whole")])
    grouped = bj.Batch.by_group("y ~ g * h", both, "site").fit()
    assert_allclose(grouped.coef["mean"].loc["lacking"].dropna(), fit.coef["mean"], rtol=1e-7)
    assert "g[T.c]:h[T.v]" in grouped.table().loc["lacking", "note"]


def test_a_prior_or_a_constraint_keeps_every_column():
    model = bj.Model("y ~ g * h", EMPTY_CELL)
    assert "g[T.c]:h[T.v]" in model.approximate("laplace").terms["mean"]
    assert model.fit(constraints="g[T.c]:h[T.v] = 0").loglik == pytest.approx(model.fit().loglik)


@pytest.mark.parametrize("precision", ["1", "z"])
def test_unix_times_and_their_squares_give_the_intervals_of_centred_times(precision, tmp_path):
    table = FULL.assign(t=1.7e9 + 3e4 * FULL.x)
    raw = bj.Model(f"y ~ t + I(t^2) | {precision}", table).fit()
    centred = bj.Model(f"y ~ x + I(x^2) | {precision}", table).fit()
    expected = centred.predict_interval(table, of="mean", asymptotic=True)
    assert_allclose(raw.predict_interval(of="mean", asymptotic=True), expected, atol=1e-5)
    assert_allclose(
        saved_and_loaded(raw, tmp_path).predict_interval(table, of="mean", asymptotic=True), expected, atol=1e-5
    )
    widths = [np.ptp(fit.predict_interval(table, of="mean").to_numpy(), axis=1) for fit in (raw, centred)]
    assert_allclose(*widths, rtol=0.02)  # the small-sample correction is by coefficient


def with_reference(family, label):
    """Scores from 0 to 100, of which one system's are all 100."""
    rest = simulated.on_bounds(120) if family and family.endswith("-beta") else simulated.table(120)
    rest = rest.assign(y=100 * rest.y, listener=np.arange(120) // 10)
    return rest, pd.concat([rest.iloc[::3].assign(g=label, y=100.0), rest], ignore_index=True)


@pytest.mark.parametrize("family", [None, "beta", "logit-normal", "extended-beta", "ordered-beta", "inflated-beta"])
def test_a_level_on_a_bound_is_predicted_there_and_the_rest_is_fitted(family, tmp_path):
    rest, table = with_reference(family, "reference")
    fit = bj.Model("y ~ g + x | g", table, bounds=(0, 100), family=family).fit()
    expected = bj.Model("y ~ g + x | g", rest, bounds=(0, 100), family=family).fit()
    assert_allclose(fit.table(), expected.table())
    assert_allclose(fit.test_terms("lr"), expected.test_terms("lr"))
    assert (fit.nobs, fit.n_dropped, fit.loglik) == (160, 0, pytest.approx(expected.loglik))
    assert "level 'reference' of 'g' lies on the upper bound, 100 (40 rows)" in fit.summary()
    for model, new in ((fit, None), (fit, table), (saved_and_loaded(fit, tmp_path), table)):
        assert_allclose(model.predict(new), [*[100] * 40, *expected.predict()])
        assert_allclose(model.density(new), [*[1] * 40, *expected.density()])
        assert_allclose(model.predict_interval(new), np.vstack([[[100, 100]] * 40, expected.predict_interval()]))
    only = {"g": ["reference"], "x": [0.0]}
    kinds = ["median", "variance", "p_lower", "p_upper"]
    assert [fit.predict(only, what)[0] for what in kinds] == [100, 0, 0, 1]
    assert (fit.cdf(only, 99)[0], fit.cdf(only, 100)[0], fit.density(only, 99)[0]) == (0, 1, 0)
    assert (fit.simulate(only, 3) == 100).all()
    assert fit.predict_interval(only, of="mean").to_numpy().tolist() == [[100, 100]]


@pytest.mark.parametrize(("term", "label", "baseline"), [("g", "Ref", "a"), ("C(g, ref='b2')", "b2", "c")])
def test_the_next_level_takes_over_as_the_baseline(term, label, baseline):
    rest, table = with_reference("ordered-beta", label)
    options = {"bounds": (0, 100), "family": "ordered-beta"}
    fit = bj.Model(f"y ~ {term} + (1 | listener)", table, **options).fit()
    expected = bj.Model(f"y ~ C(g, ref='{baseline}') + (1 | listener)", rest, **options).fit()
    assert_allclose(fit.params, expected.params)
    assert f"so it is now '{baseline}'" in " ".join(fit.summary().split())
    assert_allclose(fit.predict(table)[38:42], [100, 100, *expected.predict()[:2]])


def test_a_cell_on_a_bound_and_a_level_on_the_other():
    table = FULL.assign(y=FULL.y.mask((FULL.g == "c") & (FULL.h == "v"), 1.0))
    table = pd.concat([table, FULL[:6].assign(g="anchor", y=0.0)], ignore_index=True)
    fit = bj.Model("y ~ g * h", table).fit()
    assert fit.loglik == pytest.approx(bj.Model("y ~ g * h", EMPTY_CELL).fit().loglik)
    assert fit.predict({"g": ["c", "anchor"], "h": "v"}).tolist() == [1, 0]
    assert np.isfinite(fit.marginal_effects()).all(axis=None)


def test_models_with_and_without_the_level_are_compared_and_evaluated_on_all_rows():
    _, table = with_reference("ordered-beta", "reference")
    options = {"bounds": (0, 100), "family": "ordered-beta"}
    fits = {formula: bj.Model(formula, table, **options).fit() for formula in ("y ~ x", "y ~ x + g")}
    assert bj.compare(fits).index.tolist() == ["y ~ x + g", "y ~ x"]
    held_out = bj.evaluate("y ~ x + g", table, **options).predictions.sort_values("row")
    assert len(held_out) == 160
    assert held_out[["predicted", "crps", "log_score"]].iloc[:40].drop_duplicates().to_numpy().tolist() == [[100, 0, 0]]
    posterior = bj.Model("y ~ x + g", table, **options).approximate("laplace")
    assert "g[T.reference]" in posterior.terms["mean"]
