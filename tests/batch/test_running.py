"""Resuming, devices, clusters and the command line."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import betajax as bj
from betajax.batch import chunks, executors
from betajax.runtime.compilation import Program
from betajax.runtime.routes import taking_route
from tests import simulated
from tests.batch.test_answers import FRAME, responses
from tests.shared import ROOT, SHARED, needs_shared

FORMULA = "~ x + z | z"
Y = responses(FRAME, 50_000)  # enough for the fused route, whose answers repeat to the last digit


@pytest.fixture(scope="module")
def expected():
    return bj.Batch(Y, FORMULA, FRAME).fit().table()


def test_a_killed_run_resumes_and_refuses_changes(betajax, expected):
    np.save("y.npy", Y)
    FRAME.to_csv("design.csv", index=False)
    command = ["batch", "y.npy", "--design", "design.csv", "-f", FORMULA, "-o", "out.parquet"]
    with subprocess.Popen([sys.executable, "-m", "betajax", *command]) as process:
        while not list(Path().glob("*.checkpoint/chunk-0000002.npz")) and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not Path("out.parquet").exists()

    assert "changed since that run: fitting options" in betajax(*command, "--cov", "expected").err
    changed = Y.copy()
    changed[-1, -1] = 0.5
    np.save("y.npy", changed)
    status, _, err = betajax(*command)
    assert (status, "changed since that run: responses" in err) == (2, True)

    np.save("y.npy", Y)
    Path("out.parquet.checkpoint/chunk-0000001.npz").write_bytes(b"damaged")
    status, _, err = betajax(*command)
    assert (status, "models from the checkpoint" in err) == (0, True)
    assert_array_equal(pd.read_parquet("out.parquet").drop(columns="model"), expected)
    assert sorted(os.listdir()) == ["design.csv", "out.parquet", "y.npy"]


def test_a_checkpoint_keeps_out_of_other_folders(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(bj.DataError, match="holds other files"):
        bj.Batch(Y[:, :2], FORMULA, FRAME).fit(checkpoint=tmp_path)


def test_a_cluster_survives_the_loss_of_a_worker(betajax, expected, monkeypatch):
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster) as client,
    ):
        client.run(bj.enable_compilation_cache)
        victims = [next(iter(client.run(os.getpid).values()))]
        result = executors.DaskExecutor.result

        def kill_after_the_first_chunk(self, future):
            value = result(self, future)
            if victims:
                os.kill(victims.pop(), signal.SIGKILL)
            return value

        monkeypatch.setattr(executors.DaskExecutor, "result", kill_after_the_first_chunk)
        assert bj.Batch(Y, FORMULA, FRAME).fit(client=client).table().equals(expected)
        assert not victims

        FRAME.assign(a=Y[:, 0], b=Y[:, 1]).to_csv("data.csv", index=False)
        flags = ["--responses", "a", "--responses", "b", "--scheduler", cluster.scheduler_address, "-o", "out.csv"]
        assert betajax("batch", "data.csv", "-f", FORMULA, *flags).status == 0
        assert_allclose(pd.read_csv("out.csv")["loglik"], expected["loglik"][:2])


def test_several_devices_give_the_same_answers(expected):
    script = """
import jax, betajax as bj
from betajax.batch import executors
from tests.batch.test_running import *
bj.enable_compilation_cache()
used = set()
solve = executors.solve
executors.solve = lambda chunk, device: used.add(device) or solve(chunk, device)
with taking_route("fused"):
    batch = bj.Batch(Y[:, :9000], FORMULA, FRAME).fit(device="cpu")
    single = bj.Model(simulated.FORMULA, simulated.table(20_000)).fit(device="cpu")
print(len(used), batch.loglik.sum(), single.loglik)
"""
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "2"}
    output = subprocess.run(
        [sys.executable, "-c", script], env=environment, cwd=ROOT, stdout=subprocess.PIPE, check=True
    )
    single = bj.Model(simulated.FORMULA, simulated.table(20_000)).fit()
    assert_allclose(
        list(map(float, output.stdout.split())), [2, expected["loglik"][:9000].sum(), single.loglik], rtol=1e-12
    )


def every_program():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("betajax.")]
    return {value for module in modules for value in vars(module).values() if isinstance(value, Program)}


def test_every_program_lowers_for_cuda(monkeypatch):
    lowered = set()
    call = Program.__call__

    def lower_too(self, *args):
        if self not in lowered or self.__name__ == "search_rows":
            with jax.enable_x64(True):
                text = self.jitted(args[0]).trace(*args[1:]).lower(lowering_platforms=("cuda",)).as_text()
            assert "lapack" not in text
            assert "callback" not in text  # no host round trip
            lowered.add(self)
        return call(self, *args)

    monkeypatch.setattr(Program, "__call__", lower_too)
    model = bj.Model(simulated.FORMULA, FRAME)
    # No sample of these rows spans the design, so the starts are made on all of them, in a program of their own.
    many_rows = simulated.table(17_000).assign(rare=1.0 * (np.arange(17_000) == 5))
    with taking_route("fused"):
        model.fit(cov="expected").summary()
        model.fit(optimizer="lbfgs")
        model.fit(bias="correct")
        bj.check_gradients(model)
        bj.Model("y ~ x + rare", many_rows).fit()
        bj.Batch(Y[:, :2], FORMULA, FRAME).fit()
        model.fit(optimizer="lbfgsb", constraints="x >= 0")
        model.sample(draws=20)
        model.approximate()
    programs = every_program()
    assert {program.__name__ for program in programs} >= {"fit_chunk", "search_rows"}
    assert [program.__name__ for program in programs - lowered] == []


def test_a_whole_chunk_at_once_as_on_a_gpu(expected, monkeypatch):
    monkeypatch.setitem(chunks._MOST_MODELS, "cpu", 64)
    monkeypatch.setattr(chunks, "_MOST_LANES_WITH_MANY_STARTS", 64)
    with taking_route("fused"):
        batch = bj.Batch(Y[:, :100], FORMULA, FRAME).fit()
    assert_allclose(batch.loglik, expected["loglik"][:100], rtol=1e-12)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="a GPU is present")
def test_an_absent_gpu_is_an_error():
    for unfitted in (bj.Model(simulated.FORMULA, FRAME), bj.Batch(Y[:, :2], FORMULA, FRAME)):
        with pytest.raises(bj.DataError, match="JAX finds none"):
            unfitted.fit(device="gpu")


def test_groups_from_a_config(betajax):
    simulated.table(150).assign(g=lambda t: t.g.replace({"a": "=a", "b": "007"})).to_csv("data.csv", index=False)
    Path("batch.toml").write_text('data = "data.csv"\nformula = "y ~ x + z | z"\nby = "g"\ntest = ["precision.z"]')
    status, out, err = betajax("batch", "batch.toml")
    assert status == 0
    assert [line.split(",")[:3] for line in out.splitlines()[1:]] == [[g, "ok", "50"] for g in ("007", "'=a", "c")]
    assert "precision.z.q" in out
    assert "mean.x.q" not in out
    assert err.split()[-2:] == ["ok", "3"]
    assert "Did you mean 'precision.z'" in betajax("batch", "batch.toml", "--test", "precison.z").err


@needs_shared
def test_a_thousand_sites_by_one_command(betajax):
    arguments = ["--responses", "cg*", "--formula", "~ case + age_z | case", "--output", "sites.csv"]
    assert betajax("batch", SHARED / "data/methylation_hnscc.csv", *arguments).status == 0
    assert pd.read_csv("sites.csv")["status"].tolist() == ["ok"] * 1000
