"""Every feature's time and memory by family and size, and their growth. Run with: python bench/sweep.py --help

Each size runs in a process of its own, in turns with the first tenth of the same rows. Growth is the ratio between the
two. Times are the least of several. Memory is the peak of NumPy's and Python's allocations during the call.
"""

import argparse
import multiprocessing
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import betajax as bj
from betajax.benchmark import simulate
from betajax.benchmark.suite import Case
from betajax.core.families import FAMILIES


def features(case: Case, rows: int, folder: Path) -> dict[str, Callable[[], Any]]:
    problem = simulate.Problem(*(part[:rows] for part in simulate.problem(case)))
    family = case.family
    text, table = problem.table()
    state = {}
    grouped = simulate.grouped(replace(case, rows=rows, levels=[max(rows // 20, 5)]))

    def model() -> bj.Model:
        return bj.Model(text, table, family=family)

    def fit() -> bj.Fit:
        return state.get("fit") or state.setdefault("fit", model().fit())

    return {
        "arrays": lambda: bj.Model.from_arrays(*problem, family=family).fit().stderr,
        "formula": lambda: state.update(fit=model().fit()),
        "summary": lambda: model().fit().summary(),
        "predict": lambda: fit().predict(table),
        "quantile": lambda: fit().predict(table, "quantile", q=0.9),
        "interval": lambda: fit().predict_interval(table),
        "confidence": lambda: fit().predict_interval(table, of="mean"),
        "residuals": lambda: fit().residuals(),
        "cooks": lambda: fit().cooks_distance(),
        "effects": lambda: fit().marginal_effects(),
        "sandwich": lambda: model().fit(cov="sandwich"),
        "bias": lambda: model().fit(bias="reduce"),
        "save": lambda: fit().save(folder / "model.json"),
        "load": lambda: bj.load(folder / "model.json"),
        "mixed": lambda: bj.Model(*grouped, family=family).fit(),
        "evaluate": lambda: bj.evaluate(text, table, family=family).table(),
        "batch": lambda: bj.Batch.from_arrays(np.tile(problem.y[:, None], 20), *problem[1:], family=family).fit(),
        "select": lambda: model().select(),
        "approximate": lambda: model().approximate(),
        "sample": lambda: model().sample(),
    }


def seconds(run: Callable[[], Any]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def megabytes(run: Callable[[], Any]) -> float:
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def figures(whole: Callable[[], Any], tenth: Callable[[], Any]) -> str:
    cold = seconds(whole)
    turns = [(np.inf, seconds(tenth))]
    while len(turns) < 2 or (np.sum(turns[1:]) < 3 and len(turns) < 12):
        turns.append((seconds(whole), seconds(tenth)))
    warm, shorter = np.min(turns, axis=0)
    memory = megabytes(whole)
    growth = f"growth: time {warm / shorter:4.1f}, memory {memory / megabytes(tenth):4.1f}"
    return f"cold {cold:6.2f} s  warm {1e3 * warm:9.2f} ms  {memory:7.1f} MB  {growth}"


def measure(case: Case, wanted: list[str] | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        whole, tenth = (features(case, rows, Path(folder)) for rows in (case.rows, case.rows // 10))
        for name in wanted or whole:
            try:
                line = figures(whole[name], tenth[name])
            except (bj.DataError, bj.FitError) as error:
                line = f"refused: {error}"[:70]
            print(f"{case.family:14}{case.rows:>10,}  {name:12}{line}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", default=list(FAMILIES))
    parser.add_argument("--rows", nargs="+", type=int, default=[300, 30_000])
    parser.add_argument("--terms", nargs=2, type=int, default=[5, 2], metavar=("MEAN", "PRECISION"))
    parser.add_argument("--features", nargs="+")
    given = parser.parse_args()
    for family in given.families:
        for rows in given.rows:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(measure, Case("fit", rows, *given.terms, family=family, seed=8), given.features).result()
