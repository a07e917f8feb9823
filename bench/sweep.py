"""Every feature's cold and warm time and its peak memory, by family and size. Run with: python bench/sweep.py --help

Each size runs in a process of its own. The last column is the time's growth per tenfold rows, from the size before.
Memory is the peak of NumPy's and Python's allocations during the call.
"""

import argparse
import math
import multiprocessing
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import betajax as bj
from betajax.benchmark import simulate
from betajax.benchmark.suite import Case
from betajax.core.families import FAMILIES


def features(case: Case, folder: Path) -> dict[str, Callable[[], Any]]:
    problem, family = simulate.problem(case), case.family
    (text, table), state = problem.table(), {}
    grouped = simulate.grouped(case)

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


def measure(case: Case, wanted: list[str] | None) -> dict[str, tuple[float, float, float] | str]:
    found: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, run in features(case, Path(folder)).items():
            if wanted and name not in wanted:
                continue
            try:
                times = []
                while len(times) < 2 or (sum(times[1:]) < 0.3 and len(times) < 30):
                    started = time.perf_counter()
                    run()
                    times.append(time.perf_counter() - started)
                tracemalloc.start()
                run() if times[-1] < 3 else None
                found[name] = (times[0], min(times[1:]), tracemalloc.get_traced_memory()[1] / 1e6)
                tracemalloc.stop()
            except (bj.DataError, bj.FitError) as error:
                found[name] = f"refused: {error}"[:70]
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", default=list(FAMILIES))
    parser.add_argument("--rows", nargs="+", type=int, default=[30, 1000, 10_000])
    parser.add_argument("--terms", nargs=2, type=int, default=[5, 2], metavar=("MEAN", "PRECISION"))
    parser.add_argument("--features", nargs="+")
    given = parser.parse_args()
    for family in given.families:
        before: dict[str, tuple[int, float]] = {}
        for rows in given.rows:
            case = Case("fit", rows, *given.terms, family=family, levels=[max(rows // 20, 5)], seed=8)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                results = pool.submit(measure, case, given.features).result()
            for name, result in results.items():
                line = result
                if not isinstance(result, str):
                    cold, warm, memory = result
                    line = f"cold {cold:7.2f} s  warm {1e3 * warm:9.2f} ms  {memory:7.1f} MB"
                    if name in before:
                        line += f"  x{(warm / before[name][1]) ** (1 / math.log10(rows / before[name][0])):.1f}"
                    before[name] = rows, warm
                print(f"{family:14}{rows:>10,}  {name:12}{line}", flush=True)
