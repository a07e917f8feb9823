"""statsmodels' BetaModel with its default optimiser, BFGS, which is its fastest."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from statsmodels.othermod.betareg import BetaModel

from betajax.core.threads import core_count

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


def formula(problem: Any, case: Any) -> Run:
    text, table = problem.table()
    mean, precision = text.split("|")
    return lambda: _loglik(BetaModel.from_formula(mean, table, exog_precision_formula=precision))


def loop(problems: Any, case: Any) -> Run:
    return lambda: sum(fit(problem, case)() for problem in problems)


def command(problem: Any, case: Any) -> Run:
    arguments = [sys.executable, "-c", _SCRIPT, *map(str, problem)]
    return lambda: float(subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout.split()[-1])


first_command = command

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
