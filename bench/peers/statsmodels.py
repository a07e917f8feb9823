"""statsmodels' BetaModel with its default optimiser, BFGS, which is its fastest."""

import subprocess
import sys
from collections.abc import Callable
from typing import Any

from statsmodels.othermod.betareg import BetaModel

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
