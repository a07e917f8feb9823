"""statsmodels' BetaModel with its default optimiser, BFGS, which is its fastest."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri
from statsmodels.othermod.betareg import BetaModel

from betajax.runtime.threads import core_count

FAMILIES = ("beta",)
Run = Callable[[], float]

_SCRIPT = """
import sys
import pandas as pd
from statsmodels.othermod.betareg import BetaModel
mean, precision = sys.argv[2].split("|")
fit = BetaModel.from_formula(mean, pd.read_csv(sys.argv[1]), exog_precision_formula=precision).fit(disp=0)
print(fit.summary())
print(fit.llf)
"""


def _loglik(model: BetaModel) -> float:
    result = model.fit(disp=0)
    assert len(result.bse)
    return result.llf


def fit(problem: Any, case: Any) -> Run:
    return lambda: _loglik(BetaModel(problem.y, problem.X, exog_precision=problem.Z))


def _from_formula(text: str, table: Any) -> BetaModel:
    mean, precision = text.split("|")
    return BetaModel.from_formula(mean, table, exog_precision_formula=precision)


def factor(problem: Any, case: Any) -> Run:
    return lambda: _loglik(_from_formula(*problem))


def formula(problem: Any, case: Any) -> Run:
    return factor(problem.table(), case)


def predict(problem: Any, case: Any) -> Run:
    text, table = problem.table()
    result = _from_formula(text, table).fit(disp=0)
    return lambda: result.predict(table).mean()


def interval(problem: Any, case: Any) -> Run:
    """From arrays, since statsmodels does not apply a precision formula to new rows."""
    result = BetaModel(problem.y, problem.X, exog_precision=problem.Z).fit(disp=0)
    return lambda: np.mean(result.get_distribution(problem.X, problem.Z).interval(0.95))


def residuals(problem: Any, case: Any) -> Run:
    result = BetaModel(problem.y, problem.X, exog_precision=problem.Z).fit(disp=0)

    def run() -> float:
        assert len(result.get_influence().cooks_distance)
        return np.abs(ndtri(result.get_distribution().cdf(problem.y))).mean()

    return run


def save_load(problem: Any, case: Any) -> Run:
    """A pickle without the rows."""
    result, folder = (
        BetaModel(problem.y, problem.X, exog_precision=problem.Z).fit(disp=0),
        tempfile.TemporaryDirectory(),
    )

    def run() -> float:
        result.save(path := os.path.join(folder.name, "model.pickle"), remove_data=True)
        return result.load(path).params[0]

    return run


def evaluate(problem: Any, case: Any) -> Run:
    text, table = problem

    def run() -> float:
        errors = []
        for fold, held in table.groupby("fold"):
            result = _from_formula(text, table[table["fold"] != fold]).fit(disp=0)
            designs = (np.column_stack([np.ones(len(held)), held.filter(regex=f"^{prefix}")]) for prefix in "xz")
            distribution = result.get_distribution(*designs, transform=False)
            assert np.isfinite([*distribution.interval(0.9), distribution.logpdf(held["y"])]).all()
            errors.append(held["y"] - distribution.mean())
        return np.sqrt(np.mean(np.concatenate(errors) ** 2))

    return run


def loop(problems: Any, case: Any) -> Run:
    return lambda: sum(fit(problem, case)() for problem in problems)


def command(problem: Any, case: Any) -> Run:
    arguments = [sys.executable, "-c", _SCRIPT, *map(str, problem)]
    return lambda: float(subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout.split()[-1])


first_command = command

_FORMULAS = """
import sys, time
import pandas as pd
from statsmodels.othermod.betareg import BetaModel
table = pd.read_csv(sys.argv[1])
def fitted(formula):
    mean, precision = formula.split("|")
    return BetaModel.from_formula(mean, table, exog_precision_formula=precision).fit(disp=0)
def summarised(formula):
    fit = fitted(formula)
    assert str(fit.summary())
    return fit
formulas = sys.argv[2:]
{prepare}
started = time.perf_counter()
answer = {timed}
print(answer, time.perf_counter() - started)
"""
_EACH_FORMULA = "sum(summarised(formula).llf for formula in formulas)"


def _in_a_new_process(problem: Any, prepare: str = "", timed: str = _EACH_FORMULA) -> Callable[[], tuple[float, ...]]:
    path, formulas = problem
    command = [sys.executable, "-W", "ignore", "-c", _FORMULAS.format(prepare=prepare, timed=timed), path, *formulas]
    return lambda: tuple(map(float, subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()))


def ten_formulas(problem: Any, case: Any) -> Run:
    run = _in_a_new_process(problem)
    return lambda: run()[0]


def next_formulas(problem: Any, case: Any) -> Any:
    return _in_a_new_process(problem, prepare="summarised(formulas.pop(0))")


def shapes(problem: Any, case: Any) -> Any:
    return _in_a_new_process(problem)


def first_loop(problem: Any, case: Any) -> Any:
    return _in_a_new_process(problem, timed="sum(fitted(formulas[0]).llf for _ in range(1000))")


_LOOP = """
import pickle, sys, time
from statsmodels.othermod.betareg import BetaModel
print(flush=True)
Y, X, Z = pickle.load(sys.stdin.buffer)
started = time.perf_counter()
fits = [BetaModel(y.copy(), X, exog_precision=Z).fit(disp=0) for y in Y.T]
errors = [fit.bse for fit in fits]
print(sum(fit.llf for fit in fits), time.perf_counter() - started)
"""


def batch(problem: Any, case: Any) -> Callable[[], tuple[float, float]]:
    """A loop in one process per core, over the first responses. Its time is scaled up to all of them."""
    shares = np.array_split(problem.y, core_count(), axis=1)
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}

    def run() -> tuple[float, float]:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        workers = [subprocess.Popen([sys.executable, "-c", _LOOP], env=environment, **pipes) for _ in shares]
        for worker in workers:
            worker.stdout.readline()  # its imports are done
        for worker, share in zip(workers, shares, strict=True):
            worker.stdin.write(pickle.dumps((share, problem.X, problem.Z)))
            worker.stdin.flush()
        logliks, seconds = np.array([worker.communicate()[0].split() for worker in workers], float).T
        return logliks.sum(), seconds.mean() * case.models / problem.y.shape[1]

    return run
