"""Workloads that someone at a keyboard waits for. Every run is a new process with no compilation cache."""

import itertools
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import betajax as bj
from betajax.benchmark import simulate
from betajax.benchmark.suite import Case
from betajax.benchmark.workload import Workload, is_at_maximum

# A script gets a table's path and some formulas. It prints a number for peers to match, and the seconds that it timed.
_SCRIPT = """
import sys, time
import pandas as pd
import betajax as bj
table = pd.read_csv(sys.argv[1])
Model = bj.Model
def summarised(formula):
    fit = Model(formula, table).fit()
    assert fit.summary()
    return fit
formulas = sys.argv[2:]
{prepare}
started = time.perf_counter()
answer = {timed}
print(answer, time.perf_counter() - started)
"""

_TEN_FORMULAS = [
    "y ~ x1 | 1",
    "y ~ x1 | x1",
    "y ~ x1 + codec | 1",
    "y ~ x1 + codec | x1",
    "y ~ x1 * codec | 1",
    "y ~ x1 + talker | 1",
    "y ~ x1 + I(x1**2) | codec",
    "y ~ x1 + codec + talker | x1",
    "y ~ x1 * codec + talker | x1 + codec",
    "y ~ codec + talker | talker",
]


def _shapes() -> list[str]:
    """400 models, each with its own numbers of terms."""
    names = [f"x{index}" for index in range(1, simulate.LISTENING_FEATURES + 1)]
    sizes = itertools.product(range(1, 41), range(10))
    return [f"y ~ {' + '.join(names[:mean])} | {' + '.join(names[:spread]) or 1}" for mean, spread in sizes]


class Analysis(NamedTuple):
    formulas: Callable[[], list[str]]
    timed: str = "sum(summarised(formula).loglik for formula in formulas)"
    prepare: str = ""
    counts_imports: bool = False


_AFTER_A_FIT = "fit = summarised(formulas[0])"
ANALYSES = {
    "ten-formulas": Analysis(_TEN_FORMULAS.copy, counts_imports=True),
    "next-formulas": Analysis(_TEN_FORMULAS.copy, prepare="summarised(formulas.pop(0))"),
    "shapes": Analysis(_shapes),
    "first-loop": Analysis(
        lambda: _TEN_FORMULAS[1:2], "sum(Model(formulas[0], table).fit().loglik for _ in range(1000))"
    ),
    "first-lr-tests": Analysis(lambda: _TEN_FORMULAS[7:8], "fit.test_terms('lr')['statistic'].sum()", _AFTER_A_FIT),
    "first-bootstrap": Analysis(lambda: _TEN_FORMULAS[3:4], "fit.bootstrap(1000).failed", _AFTER_A_FIT),
}


def workload(name: str, case: Case, scratch: Path) -> Workload:
    analysis = ANALYSES[name]
    formulas = analysis.formulas()
    path = scratch / "listening_test.csv"
    simulate.listening_test(case).to_csv(path, index=False)
    script = _SCRIPT.format(prepare=analysis.prepare, timed=analysis.timed)

    def run() -> float | tuple[float, float]:
        command = [sys.executable, "-P", "-c", script, str(path), *formulas]
        answer, seconds = map(float, subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split())
        return answer if analysis.counts_imports else (answer, seconds)

    def check() -> bool:
        checked = np.linspace(0, len(formulas) - 1, min(len(formulas), 10)).astype(int)
        return all(is_at_maximum(bj.Model(formulas[index], path).fit()) for index in checked)

    return Workload(run, check, (path, formulas), fits=0, in_process=False)
