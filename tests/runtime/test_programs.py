"""What is compiled, when, and how much of it a process keeps."""

import io
import subprocess
import sys
import time

import pytest

import betajax as bj
from betajax.messages import progress
from betajax.runtime import routes
from tests import simulated
from tests.shared import ROOT

_COUNTING = """
import jax, numpy as np
import betajax as bj
from tests import simulated
settings, events = dict(jax.config.values), []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
def compiled():
    return sum(event.endswith("backend_compile_duration") for event in events)
table = simulated.grouped()
"""


def printed_by(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, cwd=ROOT, text=True).stdout


def test_a_new_shape_of_model_compiles_nothing_and_no_setting_changes():
    script = """
def afternoon(formula):
    model = bj.Model(formula, table)
    fit = model.fit()
    fit.summary(), fit.test_terms("lr"), fit.residuals(), fit.predict_interval(), fit.marginal_effects()
    fit.cooks_distance(), fit.bootstrap(50), model.fit(cluster="a", cov="expected"), model.fit(constraints="x >= 0")
    model.fit(bias="reduce"), model.select(), model.sample(draws=20), bj.evaluate(formula, table)
    bj.Batch(["y"], formula[1:], table).fit().table()
    bj.Model(formula.replace("~", "~ (1 | a) +"), table).fit()
bj.Model("y ~ 1", table).fit().summary()
print(compiled())
afternoon("y ~ x + z | z")
before = compiled()
afternoon("y ~ x * g + z | g")
print(compiled() - before, all(jax.config.values[key] == value for key, value in settings.items()))
"""
    assert printed_by(_COUNTING + script).split() == ["1", "0", "True"]


def test_a_small_job_puts_nothing_on_the_default_device():
    """The default is a platform that this process lacks, so any use of it is an error."""
    script = """
jax.config.update("jax_default_device", "tpu")
model = bj.Model("y ~ x + z | z", table)
fit = model.fit()
fit.summary(), fit.residuals(), fit.bootstrap(50), model.select(), model.sample(draws=20), model.approximate()
bj.Batch(["y"], "~ x", table).fit(), bj.Model("y ~ x + (1 | a)", table).fit().summary()
try:
    jax.numpy.ones(3)
except RuntimeError:
    print("absent")
"""
    assert printed_by(_COUNTING + script).split() == ["absent"]


def test_a_shape_is_fused_once_its_work_on_the_host_has_cost_as_much_as_compiling():
    shape = object()
    taken = [routes.fusing_pays(shape, routes.COMPILE_SECONDS / 3.5) for _ in range(5)]
    assert taken == [False, False, False, True, True]
    assert routes.fusing_pays(object(), 2 * routes.COMPILE_SECONDS)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_process_keeps_a_bounded_number_of_programs():
    script = """
from pathlib import Path
from betajax.runtime import compilation
compilation.MOST_PROGRAMS = 4
program = compilation.Program(lambda power, x: jax.numpy.sin(x) ** power)
def maps_after(first):
    for index in range(first, first + 20):
        assert np.allclose(program(index % 2 * index, np.ones(index)), np.sin(1) ** (index % 2 * index))
        assert compilation.program_count() <= 4
    return len(Path("/proc/self/maps").read_text().splitlines())
print(maps_after(1), maps_after(21))
"""
    first, later = map(int, printed_by(_COUNTING + script).split())
    assert later < first + 20  # each program that was kept would add at least three


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_child_names_the_remedy():
    script = """
import multiprocessing
def fit():
    return bj.Model("y ~ x", table).fit().loglik
def in_a_child():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(fit).get(60)
assert in_a_child() == fit()
try:
    in_a_child()
except bj.DataError as error:
    print(error)
"""
    assert "get_context('spawn')" in printed_by(_COUNTING + script)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_progress_appears_only_for_slow_work_in_a_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "DELAY_SECONDS", 60)
    bj.Model("y ~ x + (1 | a)", simulated.grouped()).fit()
    assert sys.stderr.getvalue() == ""

    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress_bar("Outer", 3, None), progress.progress_bar("Inner", None, None):
        deadline = time.monotonic() + 60
        while "Outer" not in sys.stderr.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    assert "Outer" in sys.stderr.getvalue()
    assert "Inner" not in sys.stderr.getvalue()
