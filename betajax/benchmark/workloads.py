"""What is timed. A workload prepares its data, runs through the public API, and checks its own answer."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import betajax as bj
from betajax.benchmark import simulate
from betajax.benchmark.suite import Case
from betajax.results.gradient_check import by_autodiff


@dataclass
class Workload:
    run: Callable[[], float]  # returns the log-likelihood, or another score where higher is better
    check: Callable[[], bool]
    problem: Any  # what the peers' adapters are given
    figures: dict[str, float] = field(default_factory=dict)
    in_process: bool = True


def is_at_maximum(fit: bj.Fit) -> bool:
    """Autodiff of the textbook density must confirm the log-likelihood, the maximum and the standard errors."""
    assert fit.training is not None
    dataset, point = fit.training
    value, gradient, curvature = map(np.asarray, by_autodiff(fit.schema.family, dataset.packed.rows, point))
    covariance = np.linalg.inv(curvature)
    return bool(
        np.isclose(value + dataset.log_jacobian, fit.loglik, rtol=1e-9, atol=1e-8)
        and gradient @ covariance @ gradient < 1e-10
        and np.allclose(np.diag(dataset.basis @ covariance @ dataset.basis.T), fit.covariance.diagonal(), 2e-5, 0)
    )


def _fit_arrays(case: Case, problem: simulate.Problem) -> bj.Fit:
    return bj.Model.from_arrays(*problem, family=case.family).fit(optimizer=case.optimizer)


def _loglik_with_errors(fit: bj.Fit) -> float:
    assert fit.stderr
    return fit.loglik


def _one_fit(fitting: Callable[[], bj.Fit], problem: simulate.Problem) -> Workload:
    return Workload(lambda: _loglik_with_errors(fitting()), lambda: is_at_maximum(fitting()), problem)


def fit(case: Case, scratch: Path) -> Workload:
    problem = simulate.problem(case)
    return _one_fit(lambda: _fit_arrays(case, problem), problem)


def formula(case: Case, scratch: Path) -> Workload:
    problem = simulate.problem(case)
    text, table = problem.table()
    return _one_fit(lambda: bj.Model(text, table, family=case.family).fit(optimizer=case.optimizer), problem)


def loop(case: Case, scratch: Path) -> Workload:
    """100 data sets, from a tenth of the rows to all of them."""
    sizes = np.linspace(case.rows // 10, case.rows, 100).astype(int).tolist()
    problems = [simulate.problem(replace(case, rows=rows), index) for index, rows in enumerate(sizes)]
    return Workload(
        lambda: sum(_loglik_with_errors(_fit_arrays(case, problem)) for problem in problems),
        lambda: all(is_at_maximum(_fit_arrays(case, problem)) for problem in problems),
        problems,
    )


def _command(case: Case, scratch: Path, keep_cache: bool) -> Workload:
    problem = simulate.problem(case)
    text, table = problem.table()
    path = scratch / "data.csv"
    table.to_csv(path, index=False)
    command = [
        sys.executable,
        "-P",
        "-m",
        "betajax",
        "fit",
        str(path),
        "--formula",
        text,
        "--family",
        case.family,
        "--json",
    ]

    def run() -> float:
        cache = scratch / "cache"
        environment = {**os.environ, "BETAJAX_CACHE": str(cache)}
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
        if not keep_cache:
            shutil.rmtree(cache)
        return float(json.loads(output)["loglik"])

    def check() -> bool:
        expected = _fit_arrays(case, problem)
        return is_at_maximum(expected) and bool(np.isclose(run(), expected.loglik, rtol=1e-9))

    return Workload(run, check, (path, text), in_process=False)


WORKLOADS: dict[str, Callable[[Case, Path], Workload]] = {
    "fit": fit,
    "formula": formula,
    "loop": loop,
    "command": lambda case, scratch: _command(case, scratch, keep_cache=True),
    "first-command": lambda case, scratch: _command(case, scratch, keep_cache=False),
}
