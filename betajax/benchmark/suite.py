"""A suite of cases. Each runs in a process of its own, so that compile time and peak memory are its alone."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from betajax.data.options import Device, FamilyName, Optimizer
from betajax.errors import DataError, FitError

# These pin OpenBLAS to slow kernels, which would handicap the peers.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR")
_WITH_OWN_FORMULAS = ("ten-formulas", "next-formulas", "shapes", "first-loop", "first-lr-tests", "first-bootstrap")


@dataclass(frozen=True)
class Case:
    workload: str = "fit"
    rows: int = 200
    mean_terms: int = 5  # intercepts included
    precision_terms: int = 2
    models: int = 20_000  # in a batch
    levels: list[int] | None = None  # of each crossed random intercept, for "mixed"; or of the factor, for "factor"
    device: Device = "cpu"  # with "gpu", the same workload on the CPU is the first peer
    family: FamilyName = "beta"
    optimizer: Optimizer = "auto"
    seed: int = 0
    seconds: float = 3.0  # of timing per contestant
    warm_up: float = 5.0  # seconds of the same work before the timing, in which a fused program can be compiled
    peers: list[str] | None = None  # all of them by default
    target: float | None = None  # the speed-up over the first peer that is aimed for

    @property
    def label(self) -> str:
        if self.workload in _WITH_OWN_FORMULAS:
            return f"{self.workload} on {self.rows:,} rows"
        options: list[str] = [value for value in (self.family, self.optimizer) if value not in ("beta", "auto")]
        if self.workload.startswith("batch"):
            options.append(f"of {self.models:,}:")
        if self.levels:
            options.append(f"with {' x '.join(f'{count:,}' for count in self.levels)} levels:")
        return " ".join([self.workload, *options, f"{self.rows:,} x {self.mean_terms} + {self.precision_terms}"])


DEFAULT_SUITE = [
    Case("ten-formulas", rows=381, target=0.667),
    Case(target=4),
    Case(rows=10_000, mean_terms=10, precision_terms=4, target=15),
    Case(rows=200_000, mean_terms=20, precision_terms=5, target=30),
    Case("batch", precision_terms=1, target=150),
]


def find_peers() -> Path | None:
    """The peers of the checkout that this package runs from, or that an installed package was built from."""
    from importlib import metadata
    from urllib.parse import urlparse
    from urllib.request import url2pathname

    roots = [Path(__file__).resolve().parents[2]]
    for distribution in metadata.distributions(name="betajax"):
        origin = urlparse(json.loads(distribution.read_text("direct_url.json") or "{}").get("url", ""))
        if origin.scheme == "file" and (root := Path(url2pathname(origin.path))).resolve() == Path.cwd().resolve():
            roots.append(root)
    return next((root / "bench" for root in roots if (root / "bench" / "peers" / "statsmodels.py").is_file()), None)


def run_suite(cases: Sequence[Case], peers: Path | None, note: Callable[[str], None]) -> dict[str, Any]:
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
    results = []
    for index, case in enumerate(cases, 1):
        note(f"[{index}/{len(cases)}] {case.label}")
        request = json.dumps({"case": asdict(case), "peers": peers and str(peers)})
        command = [sys.executable, "-P", "-m", "betajax.benchmark.worker", request]
        finished = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)
        if finished.returncode:
            raise FitError(f"The case '{case.label}' stopped with status {finished.returncode}.")
        result = json.loads(finished.stdout.splitlines()[-1])
        if "error" in result:
            raise DataError(f"In the case '{case.label}': {result['error']}")
        results.append(result)
    machine = results[0]["machine"]
    return {
        "machine": machine,
        "cases": [{key: value for key, value in result.items() if key != "machine"} for result in results],
    }
