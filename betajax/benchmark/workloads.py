"""The workloads of single models, and the list of all workloads."""

import functools
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import betajax as bj
from betajax.benchmark import commands, first_answers, simulate
from betajax.benchmark.suite import Case
from betajax.benchmark.workload import Workload, fit_arrays, is_at_maximum
from betajax.data.options import Device

_SIDES = ((1, 0), (-1, 0), (0, 1), (0, -1))


def _loglik_with_errors(fit: bj.Fit) -> float:
    assert fit.stderr
    return fit.loglik


def _one_fit(fitting: Callable[[], bj.Fit], problem: Any) -> Workload:
    return Workload(lambda: _loglik_with_errors(fitting()), lambda: is_at_maximum(fitting()), problem)


def fit(case: Case, scratch: Path) -> Workload:
    problem = simulate.problem(case)
    return _one_fit(lambda: fit_arrays(case, problem), problem)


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
        fit = model.fit()
        sd = fit._fitted.random.sd
        step = 0.01 * np.sqrt(np.diag(fit.vcov)) * np.random.default_rng(0).normal(size=len(fit.params))
        nearby = [model.loglik(fit.params + sign * step, sd * (1 + other * 1e-3)) for sign, other in _SIDES]
        return bool(max(nearby) < fit.loglik and np.isclose(model.loglik(fit.params, sd), fit.loglik, rtol=1e-9))

    return Workload(lambda: _loglik_with_errors(bj.Model(text, table, family=case.family).fit()), check, (text, table))


def factor(case: Case, scratch: Path) -> Workload:
    text, table = simulate.grouped(case)
    text = text.replace("(1 | g0)", "g0")
    table = table.assign(g0="level" + table["g0"].astype(str))

    def fitting() -> bj.Fit:
        return bj.Model(text, table, family=case.family).fit()

    def check() -> bool:
        """At the maximum, autodiff's scores sum to zero within each level."""
        fit = fitting()
        predictors = [fit.predict(table, "link"), np.log(fit.predict(table, "precision"))]
        with jax.enable_x64(True):
            scores = jax.grad(lambda at: fit.schema.family.plain_log_density(table["y"].to_numpy(), at).sum())(
                predictors
            )
        return bool(pd.Series(np.asarray(scores[0])).groupby(table["g0"]).sum().abs().max() < 1e-6)

    return Workload(lambda: _loglik_with_errors(fitting()), check, (text, table))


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

    def fitting(kind: Any) -> bj.Fit:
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
        lambda: sum(_loglik_with_errors(fit_arrays(case, problem)) for problem in problems),
        lambda: all(is_at_maximum(fit_arrays(case, problem)) for problem in problems),
        problems,
        len(problems),
    )


def _posterior_workload(case: Case, method: str) -> Workload:
    """The sampler and variational Bayes check each other; the one that is not timed runs on the CPU."""
    problem = simulate.problem(case)
    prior = bj.Normal(10.0)

    def posterior(method: str, device: Device) -> bj.Posterior:
        model = bj.Model.from_arrays(*problem, family=case.family)
        if method == "sample":
            return model.sample(prior=prior, device=device, progress=False)
        return model.approximate(prior=prior, device=device)

    def run() -> tuple[None, float] | None:
        started = time.perf_counter()
        result = posterior(method, case.device)
        if method != "sample":
            return None
        return None, 1000 * (time.perf_counter() - started) / result._mixing.ess_bulk.min()

    def check() -> bool:
        timed = posterior(method, case.device)
        ours = timed.table()
        theirs = posterior("variational" if method == "sample" else "sample", "cpu").table()
        close = (ours["mean"] - theirs["mean"]).abs().div(theirs["sd"]).max() < 0.1
        return bool(timed.converged and close and np.allclose(ours["sd"], theirs["sd"], rtol=0.1))

    return Workload(run, check, problem, fits=0)


def _selection(case: Case, plain: bool) -> Workload:
    """Six true mean terms. The plain path is 30 budgets in five folds and on all rows, with nothing else."""
    generator = np.random.default_rng(case.seed)
    problem = simulate.problem(case)
    true = np.linspace(1, case.mean_terms - 1, 6).astype(int)
    eta = problem.X[:, true] @ (generator.uniform(0.2, 0.5, 6) * [1, -1, 1, -1, 1, -1])
    problem = problem._replace(y=simulate.simulated(generator, case.family, eta, 3.0))
    folds = np.arange(case.rows) % 5
    budgets = np.linspace(0.1, 3, 30)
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
        slopes = gradient[1 : case.mean_terms] / problem.X[:, 1:].std(axis=0)
        used = fit.params[1 : case.mean_terms] != 0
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
    "batch": commands.batch,
    "path": lambda case, _: _selection(case, plain=True),
    "select": lambda case, _: _selection(case, plain=False),
    "sample": lambda case, _: _posterior_workload(case, "sample"),
    "variational": lambda case, _: _posterior_workload(case, "variational"),
    "batch-command": commands.batch_command,
    "command": lambda case, scratch: commands.fit_command(case, scratch, keep_cache=True),
    "first-command": lambda case, scratch: commands.fit_command(case, scratch, keep_cache=False),
    **{name: functools.partial(first_answers.workload, name) for name in first_answers.ANALYSES},
}
