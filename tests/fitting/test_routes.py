"""Every route to the same maximum gives the same estimates, errors, tests and intervals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betajax as bj
from betajax.core.families import FAMILIES
from betajax.core.rows import HostRows
from betajax.fitting.search import choose_method, maximize
from betajax.runtime.routes import taking_route
from betajax.solvers.base import Status
from tests import simulated
from tests.simulated import FORMULA


def small_table(family):
    return simulated.on_bounds(40, seed=3) if family.endswith("-beta") else simulated.table(20, seed=3)


def assert_same_inference(found, expected, rtol):
    assert found.loglik == pytest.approx(expected.loglik, abs=rtol)
    assert found.table().index.equals(expected.table().index)
    assert_allclose(found.table(), expected.table(), rtol=rtol, atol=rtol / 100)
    assert_allclose(found.test_terms("lr"), expected.test_terms("lr"), rtol=rtol, atol=rtol / 100)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_constraint_that_never_binds_changes_nothing(family):
    model = bj.Model(FORMULA, small_table(family), family=family)
    assert_same_inference(model.fit(constraints="x <= 50"), model.fit(), 1e-6)


@pytest.mark.parametrize("optimizer", ["lbfgs", "lbfgsb"])
def test_the_optimizer_changes_nothing(optimizer):
    model = bj.Model(FORMULA, small_table("beta"))
    assert_allclose(model.fit(optimizer=optimizer).table(), model.fit().table(), rtol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_variance_of_zero_changes_nothing(family):
    """Two groups that hold the same rows cannot differ."""
    table = pd.concat([small_table(family).assign(half=half) for half in "ab"], ignore_index=True)
    mixed = bj.Model("y ~ x + z + (1 | half) | z", table, family=family).fit()
    assert mixed.variance_components()["sd"].tolist() == [0]
    assert_same_inference(mixed, bj.Model(FORMULA, table, family=family).fit(), 1e-5)


def test_every_estimator_falls_back_to_the_extended_betas_limit():
    table = simulated.table(20, seed=3)
    plain = bj.Model(FORMULA, table).fit()
    model = bj.Model(FORMULA, table, family="extended-beta")
    for constraints in ((), "x <= 50", "exceedance.Intercept <= 3"):
        assert_allclose(model.fit(constraints=constraints).table(), plain.table(), rtol=1e-6)
    held = model.fit(constraints="exceedance.Intercept >= -3")
    assert held.coef["exceedance"].tolist() == [-3]


@pytest.mark.parametrize(
    ("constraint", "formula"),
    [("precision.z = 0", "y ~ x + z"), ("mean.z = 0", "y ~ x | z")],
    ids=["precision", "mean"],
)
def test_an_equality_gives_the_inference_of_the_smaller_model(constraint, formula):
    table = simulated.table(25, seed=4)
    smaller = bj.Model(formula, table).fit().table()
    constrained = bj.Model(FORMULA, table).fit(constraints=constraint).table()
    assert_allclose(constrained.loc[smaller.index], smaller, rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "rows"), [*((family, 200) for family in FAMILIES), ("beta", 5000), ("beta", 40_000)]
)
def test_the_host_and_a_fused_program_agree(family, rows):
    table = simulated.on_bounds(rows) if family.endswith("-beta") else simulated.table(rows)
    model = bj.Model(FORMULA, table, family=family)
    with taking_route("host"):
        on_host = model.fit()
    with taking_route("fused"):
        fused = model.fit()
    assert on_host.loglik == pytest.approx(fused.loglik, rel=1e-11)
    assert_allclose(on_host.params, fused.params, rtol=1e-9, atol=1e-10)
    assert_allclose(on_host.vcov, fused.vcov, rtol=1e-9, atol=1e-9 * np.diag(fused.vcov).min())


@pytest.mark.parametrize("seed", range(20))
def test_starts_end_together_as_they_do_in_turn(seed, monkeypatch):
    """Two hidden groups on few rows often give several maxima."""
    table = simulated.table(14, seed=seed)
    table["y"] = np.where(table.g == "a", 1 - table.y, table.y)
    dataset = bj.Model("y ~ x + z | x + z", table)._dataset
    method = choose_method(dataset.schema.family, "auto")
    with taking_route("host"):
        together = maximize(method, dataset.packed, 12, seed, "cpu")
        monkeypatch.setattr(HostRows, "suits_together", lambda *_: False)
        in_turn = maximize(method, dataset.packed, 12, seed, "cpu")
    found = in_turn.status == Status.CONVERGED
    assert (together.status == Status.CONVERGED).tolist() == found.tolist()
    assert_allclose(together.point[found], in_turn.point[found], rtol=1e-9, atol=1e-10)
