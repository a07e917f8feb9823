"""The host and the fused program give the same draws, and each takes the jobs that suit it."""

import collections
import subprocess
import sys

import pytest
from numpy.testing import assert_allclose

import betajax as bj
from betajax.bayes import chains, target
from betajax.runtime import routes
from betajax.runtime.compilation import program_count
from betajax.runtime.routes import taking_route
from tests import simulated

FRAME = simulated.table(60)
GROUPED = simulated.grouped(60)
RUNS = {
    "jumps": lambda: bj.Model(simulated.FORMULA, FRAME).sample(chains=5, draws=300),
    "shrinkage": lambda: bj.Model(simulated.FORMULA, FRAME).sample(chains=3, draws=50, prior=bj.Horseshoe()),
    "conjugate": lambda: bj.Model("y ~ x", FRAME, family="gaussian").sample(chains=3, draws=100),
    "effects": lambda: bj.Model("y ~ x + (1 | a)", GROUPED, row_effects=("mean",)).sample(chains=3, draws=30),
    "variational": lambda: bj.Model(simulated.FORMULA, FRAME).approximate(),
}


@pytest.fixture
def devices_asked_for(monkeypatch):
    """Forget the work that other tests did on the host, and record each look-up of devices."""
    monkeypatch.setattr(routes, "_host_seconds", collections.OrderedDict())
    names = []
    local_devices = target.local_devices
    monkeypatch.setattr(target, "local_devices", lambda name: names.append(name) or local_devices(name))
    return names


@pytest.mark.parametrize("name", RUNS)
def test_both_routes_give_the_same_draws(name):
    with taking_route("host"):
        on_host = RUNS[name]()
    with taking_route("fused"):
        fused = RUNS[name]()
    assert_allclose(fused.params, on_host.params, rtol=0, atol=1e-9)
    assert fused.acceptance == pytest.approx(on_host.acceptance)
    assert fused.pareto_k == pytest.approx(on_host.pareto_k, abs=1e-6)


def test_the_draws_do_not_depend_on_how_chains_are_grouped(monkeypatch):
    with taking_route("host"):
        together = RUNS["jumps"]().params
        monkeypatch.setattr(chains, "_MOST_HOST_CHAINS", 2)
        assert_allclose(RUNS["jumps"]().params, together, rtol=0, atol=1e-9)


def test_another_shape_compiles_nothing_and_looks_for_no_device(devices_asked_for):
    bj.Model("y ~ x", FRAME).sample(draws=10)
    programs = program_count()
    model = bj.Model("y ~ x * z | x + z", simulated.table(300))
    model.sample()
    model.approximate()
    bj.Model("y ~ x + (1 | a)", GROUPED).sample(chains=4, draws=10)
    assert program_count() == programs
    assert not devices_asked_for


def test_repeated_runs_turn_to_the_fused_program(devices_asked_for):
    runs = 0
    while not devices_asked_for and runs < 40:
        RUNS["jumps"]()
        runs += 1
    assert 1 < runs < 40
    assert devices_asked_for == ["cpu"]


def test_an_ordinary_run_imports_no_slow_library():
    script = """
import sys
import betajax as bj
model = bj.Model("y ~ x", {"y": [0.12, 0.45, 0.2, 0.61, 0.33, 0.7] * 9, "x": [0, 1, 2, 3, 4, 5] * 9})
assert model.sample().converged and model.approximate().pareto_k < 1
print([name for name in ("arviz_stats", "optax", "scipy.optimize", "scipy.stats") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"
