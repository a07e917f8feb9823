"""What a selection compiles and shows, and what its answer does not depend on."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import betajax as bj
from bench import recovery
from betajax.data.scales import column_moments
from betajax.runtime import compilation
from betajax.runtime.routes import taking_route
from betajax.selection import cross_validation, fitter, run
from tests import simulated
from tests.simulated import FORMULA

FRAME = simulated.table()


def test_another_shape_of_model_compiles_nothing(monkeypatch):
    bj.Model(FORMULA, FRAME).select()
    traced = []
    monkeypatch.setattr(compilation, "standard_promotion", lambda: traced.append(1) or contextlib.nullcontext())
    model = bj.Model("y ~ x * g + z | g", FRAME[:131])
    with taking_route("host"):
        assert "x" in model.select().terms["mean"]
        assert model.fit(l1_budget=0.3).coef["mean"]["x"] > 0
    assert not traced


def test_the_answer_does_not_depend_on_the_route():
    model = bj.Model("y ~ x * g + z | z", FRAME)
    with taking_route("host"):
        on_host = model.select()
        within_on_host = model.fit(l1_budget=0.3)
    with taking_route("fused"):
        fused = model.select()
        within_fused = model.fit(l1_budget=0.3)
    assert on_host.terms == fused.terms
    assert_allclose(on_host.coef_path, fused.coef_path, rtol=0, atol=1e-9)
    assert_allclose(on_host.fit.params, fused.fit.params, rtol=0, atol=1e-9)
    assert_allclose(within_on_host.params, within_fused.params, rtol=0, atol=1e-9)


def test_the_folds_looser_tolerance_is_small_beside_the_scores_errors(monkeypatch):
    model = bj.Model.from_arrays(*recovery.simulate(0, features=20)[0])
    usual = model.select()
    monkeypatch.setattr(fitter, "FOLD_ERROR", 1e-7)
    precise = model.select()
    assert usual.terms == precise.terms
    assert_allclose(usual.path["cv_score"], precise.path["cv_score"], atol=0.05 * precise.path["cv_stderr"].median())


@pytest.mark.parametrize(
    "call",
    [
        lambda: bj.Model(FORMULA, FRAME).select(),
        lambda: bj.Model(FORMULA, FRAME).select(**recovery.PLAIN),
        lambda: bj.Model.from_arrays(*recovery.simulate(0, rows=40, features=60)[0]).select(),
        lambda: bj.Model(FORMULA, FRAME).fit(l1_budget=0.3),
    ],
)
def test_the_progress_bar_ends_at_its_total(monkeypatch, call):
    totals = []
    steps = []

    @contextlib.contextmanager
    def recording_bar(description, total, show):
        totals.append(total)
        yield steps.append

    monkeypatch.setattr(cross_validation, "progress_bar", recording_bar)
    monkeypatch.setattr(run, "progress_bar", recording_bar)
    call()
    assert totals == [sum(steps)]
    assert len(steps) > 2


def test_the_plots_show_the_path_at_the_other_chosen_budget():
    pytest.importorskip("matplotlib")
    selected = bj.Model(FORMULA, FRAME).select()
    rows = selected.path[selected.path["budget.precision"] == selected.budgets["precision"]]
    lines = {line.get_label(): line for line in selected.plot_path().axes[0].lines}
    assert_allclose(lines["x"].get_xdata(), rows["budget.mean"])
    assert_allclose(lines["x"].get_ydata(), selected.coef_path.loc[rows.index, ("mean", "x")] * FRAME.x.std(ddof=0))
    assert lines["chosen"].get_xdata()[0] == selected.budgets["mean"]
    scores = selected.plot_cv().axes[0].containers[0].lines[0]
    assert_allclose(np.asarray(scores.get_ydata(), float), rows["cv_score"])


def test_column_moments_count_weights_as_repeated_rows():
    varying = np.array([1.0, 4.0, 9.0])
    design = np.column_stack([np.zeros(3), varying, np.full(3, 0.1), np.ones(3), 1e6 + varying])
    repeated = np.repeat(design, [1, 2, 3], axis=0)
    for moments in (column_moments(design, np.array([1.0, 2.0, 3.0])), column_moments(repeated)):
        assert_allclose(moments.means, repeated.mean(axis=0))
        assert_allclose(moments.deviations, repeated.std(axis=0), atol=1e-15)
        assert moments.varies.tolist() == [False, True, False, False, True]
        assert moments.is_intercept.tolist() == [False, False, True, False, False]
