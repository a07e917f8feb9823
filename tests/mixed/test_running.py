"""What a mixed fit costs and shows while it runs, and that its result can be passed around."""

import collections
import contextlib
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import betajax as bj
from betajax.mixed import profile, run
from betajax.mixed.data import mixed_data
from betajax.mixed.derivatives import prefers_differences
from betajax.runtime import routes
from betajax.runtime.routes import taking_route
from tests import simulated

FRAME = simulated.grouped(sd=(0.5, 0.4, 0.7))
FORMULAS = ("y ~ x * z + (1 | a) + (1 | b)", "y ~ x + (1 | a) | z + (1 | a)", "y ~ 1 | (1 | a)")


def compiles_something(caplog, work):
    caplog.clear()
    with jax.log_compiles():
        work()
    return "Compiling" in caplog.text


def test_after_a_plain_fit_small_mixed_fits_compile_nothing(caplog):
    assert compiles_something(caplog, lambda: jax.jit(lambda x: x + 1)(1.0))
    other = simulated.grouped(333, seed=1, sd=(0.5, 0.4, 0.7))
    # No other test fits random effects with this link, so none has compiled their program.
    with taking_route("host"):
        bj.Model("y ~ x", FRAME, link="loglog").fit()
        for formula in FORMULAS:
            model = bj.Model(formula, other, link="loglog")
            assert not compiles_something(caplog, lambda model=model: model.fit().summary())


def test_one_program_of_third_derivatives_serves_every_model_and_gives_the_same_fit(caplog, monkeypatch):
    models = [bj.Model(formula, FRAME[: 200 - 7 * index]) for index, formula in enumerate(FORMULAS)]
    with taking_route("host"):
        expected = [model.fit() for model in models]
        monkeypatch.setattr(run, "prefers_differences", lambda data, evaluations: False)
        fits = [models[0].fit()]
        assert not compiles_something(caplog, lambda: fits.extend(model.fit() for model in models[1:]))
    for fit, other in zip(fits, expected, strict=True):
        assert_allclose(
            [fit.loglik, *fit.params, *fit._fitted.random.sd],
            [other.loglik, *other.params, *other._fitted.random.sd],
            1e-9,
        )
        assert_allclose(np.diag(fit.vcov), np.diag(other.vcov), rtol=1e-6)


def test_differences_give_way_to_the_program_once_they_have_cost_as_much(monkeypatch):
    monkeypatch.setattr(routes, "_host_seconds", collections.OrderedDict())
    data, _ = mixed_data(bj.Model(FORMULAS[0], FRAME)._dataset)
    choices = [prefers_differences(data, evaluations=60) for _ in range(1000)]
    assert all(choices[:50])
    assert not any(choices[500:])


def test_the_degrees_of_freedom_do_not_depend_on_asking_for_intervals_first():
    """The intercept varies between four groups only, so it has about three degrees of freedom."""
    generator = np.random.default_rng(31)
    frame = FRAME[:60].assign(a=np.arange(60) % 58, b=np.arange(60) % 4)
    frame["y"] = special.expit(np.array([-2, 0, 1, 2.0])[frame["b"]] + generator.normal(size=60))
    model = bj.Model("y ~ x + (1 | a) + (1 | b)", frame)
    with taking_route("host"):
        fit = model.fit()
        untouched = model.fit()
    fit.variance_components()
    assert_array_equal(fit.table()["df"], untouched.table()["df"])
    assert 2 < fit.table()["df"].iloc[0] < 4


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
