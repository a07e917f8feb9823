"""What is timed. A workload prepares its data, runs through the public API, and checks its own answer."""

import functools
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import betajax as bj
from betajax.benchmark import simulate
from betajax.benchmark.suite import Case
from betajax.fitting.gradient_check import by_autodiff

_MODELS_AT_ONCE = 5000
_SIDES = ((1, 0), (-1, 0), (0, 1), (0, -1))
_MODELS_FOR_PEERS = 400  # their time is scaled up to the whole batch


@dataclass
class Workload:
    run: Callable[[], Any]  # see `Contestant`
    check: Callable[[], bool]
    problem: Any  # what the peers' adapters are given
    fits: int = 1  # per run
    in_process: bool = True
    maximises: bool = True  # its score is a log-likelihood, which a peer may fall short of but must not beat


def is_at_maximum(fit: bj.Fit) -> bool:
    """Autodiff of the textbook density must confirm the log-likelihood, the maximum and the standard errors."""
    assert fit.training is not None
    dataset, point, _ = fit.training
    value, gradient, curvature = by_autodiff(dataset, point)
    covariance = np.linalg.inv(curvature)
    return bool(
        np.isclose(value + dataset.log_jacobian, fit.loglik, rtol=1e-9, atol=1e-8)
        and gradient @ covariance @ gradient < 1e-10
        and np.allclose(np.diag(dataset.basis @ covariance @ dataset.basis.T), np.diag(fit.vcov), 2e-5, 0)
    )


def _fit_arrays(case: Case, problem: simulate.Problem) -> bj.Fit:
    return bj.Model.from_arrays(*problem, family=case.family).fit(optimizer=case.optimizer, device=case.device)


def _loglik_with_errors(fit: bj.Fit) -> float:
    assert fit.stderr
    return fit.loglik


def _one_fit(fitting: Callable[[], bj.Fit], problem: Any) -> Workload:
    return Workload(lambda: _loglik_with_errors(fitting()), lambda: is_at_maximum(fitting()), problem)


def fit(case: Case, scratch: Path) -> Workload:
    problem = simulate.problem(case)
    return _one_fit(lambda: _fit_arrays(case, problem), problem)


def formula(case: Case, scratch: Path) -> Workload:
    problem = simulate.problem(case)
    text, table = problem.table()
    return _one_fit(
        lambda: bj.Model(text, table, family=case.family).fit(optimizer=case.optimizer, device=case.device), problem
    )


def mixed(case: Case, scratch: Path) -> Workload:
    text, table = simulate.grouped(case)

    def check() -> bool:
        """The marginal likelihood falls on both sides, along a random direction and in the deviations."""
        model = bj.Model(text, table, family=case.family)
        fit, generator = model.fit(), np.random.default_rng(0)
        assert fit.random is not None
        step, sd = 0.01 * np.sqrt(np.diag(fit.vcov)) * generator.normal(size=len(fit.params)), fit.random.sd
        nearby = [model.loglik(fit.params + sign * step, sd * (1 + other * 1e-3)) for sign, other in _SIDES]
        return bool(max(nearby) < fit.loglik and np.isclose(model.loglik(fit.params, sd), fit.loglik, rtol=1e-9))

    return Workload(lambda: _loglik_with_errors(bj.Model(text, table, family=case.family).fit()), check, (text, table))


def factor(case: Case, scratch: Path) -> Workload:
    text, table = simulate.grouped(case)
    text, table = text.replace("(1 | g0)", "g0"), table.assign(g0="level" + table["g0"].astype(str))
    return _one_fit(lambda: bj.Model(text, table, family=case.family).fit(), (text, table))


def _using_a_fit(use: Callable[[bj.Fit, pd.DataFrame, Path], float], case: Case, scratch: Path) -> Workload:
    """The fit is not timed. `use` returns a number that the peers must match."""
    problem = simulate.problem(case)
    text, table = problem.table()
    fitted = bj.Model(text, table, family=case.family).fit()
    return Workload(lambda: use(fitted, table, scratch), lambda: is_at_maximum(fitted), problem, 0, maximises=False)


def _saved_and_loaded(fitted: bj.Fit, table: pd.DataFrame, scratch: Path) -> float:
    fitted.save(scratch / "model.json")
    return float(bj.load(scratch / "model.json").params[0])


def _residuals_and_influence(fitted: bj.Fit, table: pd.DataFrame, scratch: Path) -> float:
    assert len(fitted.cooks_distance())
    return float(np.abs(fitted.residuals()).mean())


_USES: dict[str, Callable[[bj.Fit, pd.DataFrame, Path], float]] = {
    "predict": lambda fitted, table, _: fitted.predict(table).mean(),
    "interval": lambda fitted, table, _: fitted.predict_interval(table, asymptotic=True).to_numpy().mean(),
    "residuals": _residuals_and_influence,
    "save-load": _saved_and_loaded,
}


def bias(case: Case, scratch: Path) -> Workload:
    problem = simulate.problem(case)

    def fitting(kind: str | None) -> bj.Fit:
        return bj.Model.from_arrays(*problem, family=case.family).fit(bias=kind)

    def check() -> bool:
        """To first order, reduction moves the estimate as correction does."""
        plain, corrected, reduced = (fitting(kind).params for kind in (None, "correct", "reduce"))
        return bool(np.abs(reduced - corrected).max() < 0.5 * np.abs(corrected - plain).max())

    return Workload(lambda: _loglik_with_errors(fitting("reduce")), check, problem, maximises=False)


def evaluate(case: Case, scratch: Path) -> Workload:
    """Five folds, with intervals and the log score."""
    text, table = simulate.problem(case).table()
    table["fold"] = np.arange(case.rows) % 5

    def pooled() -> pd.Series:
        return bj.evaluate(text, table, folds="fold", family=case.family, progress=False).table().iloc[-1]

    def check() -> bool:
        return bool(pooled()["coverage"] > 0.9 - 4 * np.sqrt(0.09 / case.rows))

    return Workload(lambda: pooled()["rmse"], check, (text, table), 5, maximises=False)


def loop(case: Case, scratch: Path) -> Workload:
    """100 data sets, from a tenth of the rows to all of them."""
    sizes = np.linspace(case.rows // 10, case.rows, 100).astype(int).tolist()
    problems = [simulate.problem(replace(case, rows=rows), index) for index, rows in enumerate(sizes)]
    return Workload(
        lambda: sum(_loglik_with_errors(_fit_arrays(case, problem)) for problem in problems),
        lambda: all(is_at_maximum(_fit_arrays(case, problem)) for problem in problems),
        problems,
        len(problems),
    )


def _run_command(case: Case, scratch: Path, *arguments: Any) -> bytes:
    shared = ["--family", case.family, "--optimizer", case.optimizer, "--device", case.device]
    command = [sys.executable, "-P", "-m", "betajax", *map(str, arguments), *shared]
    finished = subprocess.run(command, env={**os.environ, "BETAJAX_CACHE": str(scratch / "cache")}, capture_output=True)
    if finished.returncode:
        raise bj.DataError(finished.stderr.decode(errors="replace").strip())
    return finished.stdout


def _command(case: Case, scratch: Path, keep_cache: bool) -> Workload:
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
        expected = _fit_arrays(case, problem)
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
        single = _fit_arrays(replace(case, device="cpu"), problem._replace(y=np.array(Y[:, model])))
        found = table.iloc[model].filter(regex=r"^\w+\.\w+(\.stderr)?$").to_numpy(float)
        expected = np.column_stack([single.params, np.sqrt(np.diag(single.vcov))]).ravel()
        if not (is_at_maximum(single) and np.allclose(found, expected, rtol=1e-6, atol=1e-9)):
            return False
    return bool((table["status"] == "ok").all())


def batch(case: Case, scratch: Path) -> Workload:
    problem, parts = simulate.problem(case), list[np.ndarray]()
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


def _posterior_workload(case: Case, method: str) -> Workload:
    """The sampler and variational Bayes check each other; the one that is not timed runs on the CPU."""
    problem, prior = simulate.problem(case), bj.Normal(10.0)

    def posterior(method: str, device: str) -> bj.Posterior:
        model = bj.Model.from_arrays(*problem, family=case.family)
        if method == "sample":
            return model.sample(prior=prior, device=device, progress=False)
        return model.approximate(prior=prior, device=device)

    def run() -> tuple[None, float] | None:
        started = time.perf_counter()
        result = posterior(method, case.device)
        return (
            (None, 1000 * (time.perf_counter() - started) / result.mixing.ess_bulk.min())
            if method == "sample"
            else None
        )

    def check() -> bool:
        timed, other = (
            posterior(method, case.device),
            posterior("variational" if method == "sample" else "sample", "cpu"),
        )
        ours, theirs = timed.table(), other.table()
        close = (ours["mean"] - theirs["mean"]).abs().div(theirs["sd"]).max() < 0.1
        return bool(timed.converged and close and np.allclose(ours["sd"], theirs["sd"], rtol=0.1))

    return Workload(run, check, problem, fits=0)


def _selection(case: Case, plain: bool) -> Workload:
    """Six true mean terms. The plain path is 30 budgets in five folds and on all rows, with nothing else."""
    generator, problem = np.random.default_rng(case.seed), simulate.problem(case)
    true = np.linspace(1, case.mean_terms - 1, 6).astype(int)
    eta = problem.X[:, true] @ (generator.uniform(0.2, 0.5, 6) * [1, -1, 1, -1, 1, -1])
    problem = problem._replace(y=simulate.simulated(generator, case.family, eta, 3.0))
    folds, budgets = np.arange(case.rows) % 5, np.linspace(0.1, 3, 30)
    options: Any = {"budgets": budgets, "adaptive": False, "refit": False} if plain else {}

    def selecting() -> Any:
        return bj.Model.from_arrays(*problem, family=case.family).select(folds=folds, **options)

    def run() -> float | None:
        chosen = selecting()
        return float(chosen.path["loglik"].sum()) if plain else None

    def check() -> bool:
        """The chosen fit is the maximum on its terms, or is stationary within its budget."""
        fit = selecting().fit
        gradient = np.abs(bj.Model.from_arrays(*problem, family=case.family).gradient(fit.params))
        slopes, used = (
            gradient[1 : case.mean_terms] / problem.X[:, 1:].std(axis=0),
            fit.params[1 : case.mean_terms] != 0,
        )
        return bool(
            used.any() and np.allclose(slopes[used], slopes.max() if plain else 0, atol=1e-4) and gradient[0] < 1e-4
        )

    return Workload(run, check, (problem, folds, budgets), 0)


WORKLOADS: dict[str, Callable[[Case, Path], Workload]] = {
    "fit": fit,
    "formula": formula,
    "mixed": mixed,
    "factor": factor,
    "bias": bias,
    "evaluate": evaluate,
    **{name: functools.partial(_using_a_fit, use) for name, use in _USES.items()},
    "loop": loop,
    "batch": batch,
    "path": lambda case, _: _selection(case, plain=True),
    "select": lambda case, _: _selection(case, plain=False),
    "sample": lambda case, _: _posterior_workload(case, "sample"),
    "variational": lambda case, _: _posterior_workload(case, "variational"),
    "batch-command": batch_command,
    "command": lambda case, scratch: _command(case, scratch, keep_cache=True),
    "first-command": lambda case, scratch: _command(case, scratch, keep_cache=False),
}
