"""What a mixed fit costs and shows while it runs, and that its result can be passed around."""

import contextlib
import pickle

import jax
import pytest
from numpy.testing import assert_array_equal

import betajax as bj
from betajax.mixed import profile, run
from tests import simulated

FRAME = simulated.grouped(sd=(0.5, 0.4, 0.7))


def test_a_second_model_of_a_family_compiles_nothing(caplog):
    bj.Model("y ~ x + (1 | a)", FRAME).fit().summary()
    other = simulated.grouped(333, seed=1, sd=(0.5, 0.4, 0.7))
    with jax.log_compiles():
        for formula in ("y ~ x * z + (1 | a) + (1 | b)", "y ~ x + (1 | a) | z + (1 | a)", "y ~ 1 | (1 | a)"):
            bj.Model(formula, other).fit().summary()
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
    assert "Compiling" in caplog.text  # The log would have shown it.


@pytest.mark.parametrize("formula", ["y ~ x + (1 | a) | (1 | a)", "y ~ x + (1 | a) + (1 | b)"])
def test_a_pickled_fit_works_out_the_same_intervals_and_tests(formula):
    fit = bj.Model(formula, FRAME).fit()
    restored = pickle.loads(pickle.dumps(fit))
    # The two are asked in opposite orders, which must not matter either.
    tests = fit.table()
    intervals = fit.variance_components()
    assert_array_equal(restored.variance_components(), intervals)
    assert_array_equal(restored.table(), tests)


def test_the_fit_and_its_profile_report_progress(monkeypatch):
    steps = {}

    @contextlib.contextmanager
    def recorded(description, total, show):
        assert show is None
        yield steps.setdefault(description, []).append

    monkeypatch.setattr(run, "progress_bar", recorded)
    monkeypatch.setattr(profile, "progress_bar", recorded)
    bj.Model("y ~ x + (1 | a)", FRAME).fit().variance_components()
    assert list(steps) == ["Fitting random effects", "Profiling a variance"]
    assert all(sum(advances) > 3 for advances in steps.values())
