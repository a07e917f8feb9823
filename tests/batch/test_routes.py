"""A batch's answers do not depend on its route, and it takes the route and the device that suit its size."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import betajax as bj
from betajax.batch import chunks, executors, routing
from betajax.core.families import FAMILIES, Support
from betajax.runtime import routes
from betajax.runtime.compilation import Program
from betajax.runtime.routes import taking_route
from tests import simulated
from tests.batch.test_answers import FRAME, responses, stretched

FORMULA = "~ x + z | z"


@pytest.fixture(autouse=True)
def no_earlier_work(monkeypatch):
    monkeypatch.setattr(routes, "_host_seconds", type(routes._host_seconds)())


@pytest.fixture
def programs_run(monkeypatch):
    """The name of each compiled program that is called."""
    names = []
    call = Program.__call__

    def record(self, *args, **kwargs):
        names.append(self.__name__)
        return call(self, *args, **kwargs)

    monkeypatch.setattr(Program, "__call__", record)
    return names


def assert_same_tables(found, expected):
    assert_array_equal(found[["status", "note", "rows", "maxima"]], expected[["status", "note", "rows", "maxima"]])
    assert_allclose(found.select_dtypes(float), expected.select_dtypes(float), rtol=1e-9, atol=1e-9)


def assert_same_by_both_routes(batch, **options):
    tables = []
    for route in ("host", "fused"):
        with taking_route(route):
            tables.append(batch.fit(**options).table())
    assert_same_tables(*tables)
    return tables[0]


def for_family(family, count):
    Y = responses(FRAME, count)
    return stretched(Y) if FAMILIES[family].support is Support.CLOSED_INTERVAL else Y


@pytest.mark.parametrize("family", FAMILIES)
def test_both_routes_agree_for_every_family(family):
    Y = for_family(family, 40)
    Y[20:][np.random.default_rng(0).random(Y[20:].shape) < 0.1] = np.nan
    Y[:, 1] = np.nan
    table = assert_same_by_both_routes(bj.Batch(Y, FORMULA, FRAME, family=family), test="x", lr_test=True)
    assert (table["status"] == "ok").sum() >= 35


def test_both_routes_agree_on_failures_and_on_rows_in_several_blocks():
    frame = simulated.table(1100)
    Y = responses(frame, 6)
    Y[:, 0] = expit(frame["x"] + frame["z"] / 9)
    Y[frame["g"] == "a", 1] = np.nan
    table = assert_same_by_both_routes(bj.Batch(Y, "~ x + g + offset(z / 9)", frame), cov="expected")
    assert [status.split(":")[0] for status in table["status"]] == ["no maximum", "ok", "ok", "ok", "ok", "ok"]


def test_both_routes_agree_on_groups():
    frame = simulated.table(150).assign(site=np.repeat(list("pqr"), [60, 40, 50]))
    frame.loc[frame["site"] == "q", "g"] = "b"
    table = assert_same_by_both_routes(bj.Batch.by_group("y ~ g + x | z + offset(x / 9)", frame, "site"))
    assert table["mean.g[T.c]"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize("family", FAMILIES)
def test_small_batches_run_only_the_row_kernel(family, programs_run):
    Y = for_family(family, 30)
    Y[FRAME["g"] == "a", 0] = np.nan
    assert bj.Batch(Y, "~ g + x | z", FRAME, family=family).fit(test="x", lr_test=True).converged.any()
    frame = pd.concat([FRAME.assign(y=Y[:, site], site=site) for site in range(3)])
    assert bj.Batch.by_group("y ~ x", frame, "site", family=family).fit().converged.any()
    assert set(programs_run) == {"by_blocks"}


def test_the_bootstrap_runs_only_the_row_kernel(programs_run):
    assert len(bj.Model(simulated.FORMULA, simulated.table()).fit().bootstrap(200).draws) == 200
    assert set(programs_run) == {"by_blocks"}


def test_a_repeated_batch_turns_to_the_fused_program(programs_run, monkeypatch):
    batch = bj.Batch(responses(FRAME, 40), FORMULA, FRAME)
    monkeypatch.setattr(routing, "_COMPILE_SECONDS", 2.5 * routing.host_seconds(batch._source, 1, None))
    programs = []
    for _ in range(4):
        batch.fit()
        programs.append(set(programs_run))
        programs_run.clear()
    assert programs == [{"by_blocks"}, {"by_blocks"}, {"fit_chunk"}, {"fit_chunk"}]


@pytest.mark.parametrize(("first", "second"), [("host", "fused"), ("fused", "host")])
def test_a_run_resumes_by_the_other_route(first, second, tmp_path):
    batch = bj.Batch(responses(FRAME, 2100), FORMULA, FRAME)
    with taking_route(first):
        whole = batch.fit(checkpoint=tmp_path)
    (tmp_path / "chunk-0000001.npz").unlink()
    with taking_route(second):
        resumed = batch.fit(checkpoint=tmp_path)
    assert "2,048 models from the checkpoint" in str(resumed.summary())
    assert_same_tables(resumed.table(), whole.table())


@pytest.mark.parametrize(
    ("device", "gpu_seconds", "expected"),
    [("auto", 30.0, "cpu"), ("auto", 0.0, "gpu"), ("gpu", 30.0, "gpu"), ("cpu", 0.0, "cpu")],
)
def test_a_gpu_is_used_when_it_pays_or_is_asked_for(device, gpu_seconds, expected, monkeypatch):
    class Gpu:
        platform = "gpu"

    looked_up = set()
    sent_to = set()

    def solve_on_device(chunk, device):
        sent_to.add(device.platform)
        return chunks.solve_on_host(chunk)

    def local_devices(name):
        looked_up.add("cpu" if name == "cpu" else "gpu")
        return jax.devices("cpu") if name == "cpu" else [Gpu()]

    monkeypatch.setattr(routing, "_GPU_SECONDS", gpu_seconds)
    monkeypatch.setattr(executors, "local_devices", local_devices)
    monkeypatch.setattr(chunks, "solve_on_device", solve_on_device)
    assert bj.Batch(responses(FRAME, 3), FORMULA, FRAME).fit(device=device).converged.all()
    assert looked_up == {expected}
    assert sent_to == {expected} - {"cpu"}
