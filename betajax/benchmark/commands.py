"""Workloads of the command line and of batches."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import betajax as bj
from betajax.benchmark import simulate
from betajax.benchmark.suite import Case
from betajax.benchmark.workload import Workload, fit_arrays, is_at_maximum

_MODELS_AT_ONCE = 5000
_MODELS_FOR_PEERS = 400  # their time is scaled up to the whole batch


def _run_command(case: Case, scratch: Path, *arguments: Any) -> bytes:
    shared = ["--family", case.family, "--optimizer", case.optimizer, "--device", case.device]
    command = [sys.executable, "-P", "-m", "betajax", *map(str, arguments), *shared]
    finished = subprocess.run(command, env={**os.environ, "BETAJAX_CACHE": str(scratch / "cache")}, capture_output=True)
    if finished.returncode:
        raise bj.DataError(finished.stderr.decode(errors="replace").strip())
    return finished.stdout


def fit_command(case: Case, scratch: Path, keep_cache: bool) -> Workload:
    problem = simulate.problem(case)
    text, table = problem.table()
    path = scratch / "data.csv"
    table.to_csv(path, index=False)

    def run() -> float:
        output = _run_command(case, scratch, "fit", path, "--formula", text, "--json")
        if not keep_cache:
            shutil.rmtree(scratch / "cache")
        return float(json.loads(output)["loglik"])

    def check() -> bool:
        expected = fit_arrays(case, problem)
        return is_at_maximum(expected) and bool(np.isclose(run(), expected.loglik, rtol=1e-9))

    return Workload(run, check, (path, text), in_process=False)


def _fill_responses(case: Case, problem: simulate.Problem, append: Callable[[np.ndarray], Any]) -> None:
    generator = np.random.default_rng(case.seed)
    for first in range(0, case.models, _MODELS_AT_ONCE):
        append(
            simulate.responses(generator, case.family, problem.X, problem.Z, min(_MODELS_AT_ONCE, case.models - first))
        )


def _matches_single_fits(case: Case, problem: simulate.Problem, Y: np.ndarray, table: pd.DataFrame) -> bool:
    """Every model has an estimate, and a few spread over the batch equal checked single fits on the CPU."""
    for model in np.linspace(0, case.models - 1, 10).astype(int):
        single = fit_arrays(replace(case, device="cpu"), problem._replace(y=np.array(Y[:, model])))
        found = table.iloc[model].filter(regex=r"^\w+\.\w+(\.stderr)?$").to_numpy(float)
        expected = np.column_stack([single.params, np.sqrt(np.diag(single.vcov))]).ravel()
        if not (is_at_maximum(single) and np.allclose(found, expected, rtol=1e-6, atol=1e-9)):
            return False
    return bool((table["status"] == "ok").all())


def batch(case: Case, scratch: Path) -> Workload:
    problem = simulate.problem(case)
    parts: list[np.ndarray] = []
    _fill_responses(case, problem, parts.append)
    Y = np.concatenate(parts).T

    def fitting() -> bj.BatchResult:
        result = bj.Batch.from_arrays(Y, problem.X, problem.Z, family=case.family).fit(
            optimizer=case.optimizer, device=case.device, progress=False
        )
        assert result.stderr
        return result

    return Workload(
        lambda: float(fitting().loglik[:_MODELS_FOR_PEERS].sum()),
        lambda: _matches_single_fits(case, problem, Y, fitting().table()),
        problem._replace(y=Y[:, :_MODELS_FOR_PEERS]),
        case.models,
    )


def batch_command(case: Case, scratch: Path) -> Workload:
    """The whole `betajax batch` process, from a .npy file to CSV, with its checkpoints."""
    problem = simulate.problem(case)
    text, table = problem.table()
    matrix, design, output = (scratch / name for name in ("responses.npy", "design.csv", "results.csv"))
    table.to_csv(design, index=False)
    with matrix.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (case.models, case.rows)}
        )
        _fill_responses(case, problem, lambda part: file.write(part.astype("<f8").data))
    arguments = [matrix, "--design", design, "--formula", text[1:], "--samples", "columns", "--output", output]

    def run() -> None:
        _run_command(case, scratch, "batch", *arguments)

    def check() -> bool:
        return _matches_single_fits(case, problem, np.load(matrix, mmap_mode="r").T, pd.read_csv(output))

    return Workload(run, check, None, case.models, in_process=False)
