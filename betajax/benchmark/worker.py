"""Runs one case and prints its result as JSON. `suite` starts one such process per case."""

import importlib.util
import json
import platform
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax

import betajax as bj
from betajax.benchmark.suite import Case
from betajax.benchmark.workload import Workload
from betajax.benchmark.workloads import WORKLOADS
from betajax.messages.wording import require_choice
from betajax.runtime.devices import local_devices
from betajax.runtime.threads import core_count

_ROUNDS = 5
_SETTLE_SECONDS = 0.2  # lets the last contestant's BLAS threads stop spinning
_SAME_ANSWER = 1e-6
_SAME_FIGURE = 1e-4  # derived from estimates that a peer has converged loosely


class Contestant:
    """`run` returns a log-likelihood to compare, or None. One that times itself returns that and its seconds."""

    def __init__(self, run: Callable[[], Any]) -> None:
        self.run = run
        self.times: list[float] = []
        started = time.perf_counter()
        self.first_call = max(self._once(), time.perf_counter() - started)
        self._spent = 0.0

    def _once(self) -> float:
        started = time.perf_counter()
        result = self.run()
        self.score, seconds = result if isinstance(result, tuple) else (result, time.perf_counter() - started)
        return seconds

    def warm_up(self, seconds: float) -> None:
        """The first call counts towards these seconds."""
        until = time.perf_counter() + seconds - self.first_call
        while time.perf_counter() < until:
            self._once()

    def take_turn(self, budget: float, share: float) -> None:
        """Run for a share of the budget, and at least once, unless the budget is long spent."""
        if self._spent > 3 * budget:
            return
        time.sleep(_SETTLE_SECONDS)
        started = time.perf_counter()
        self.times.append(self._once())
        while time.perf_counter() < started + budget * share:
            self.times.append(self._once())
        self._spent += time.perf_counter() - started

    @property
    def warm(self) -> float:
        return statistics.median(self.times)


def _peer_contestants(case: Case, workload: Workload, folder: Path) -> dict[str, Contestant | str]:
    """Each file in bench/peers has a function per workload that it offers. A str is why a peer was skipped."""
    files = {path.stem.replace("_", "-"): path for path in sorted((folder / "peers").glob("*.py"), reverse=True)}
    peers: dict[str, Contestant | str] = {}
    for name in files if case.peers is None else case.peers:
        require_choice("peer", name, files)
        spec = importlib.util.spec_from_file_location(f"betajax_peer_{name}", files[name])
        assert spec is not None
        assert spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
            adapter = getattr(module, case.workload.replace("-", "_"), None)
            if adapter and case.family in module.FAMILIES:
                peers[name] = Contestant(adapter(workload.problem, case))
        except ImportError as error:
            peers[name] = str(error)
    return peers


def _peak_memory_mb(children: bool) -> float | None:
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_CHILDREN if children else resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def _machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "processor": model[1] if model else platform.processor() or platform.machine(),
        "cores": core_count(),
        "python": platform.python_version(),
        "jax": jax.__version__,
        "betajax": bj.__version__,
    }


def _compare(name: str, peer: Contestant | str, ours: Contestant, maximises: bool) -> dict[str, Any]:
    if isinstance(peer, str):
        return {"name": name, "skipped": peer}
    answer = "-"
    if ours.score is not None:
        lead = (peer.score - ours.score) / max(abs(ours.score), 1)
        if not maximises:
            answer = "same" if abs(lead) < _SAME_FIGURE else "differs"
        elif abs(lead) <= _SAME_ANSWER:
            answer = "same"
        else:
            answer = "better" if lead > 0 else "worse"
    times = {"first_call_s": peer.first_call, "warm_s": peer.warm, "speedup": peer.warm / ours.warm}
    return {"name": name, **times, "answer": answer}


def measure(case: Case, peers_folder: Path | None, scratch: Path) -> dict[str, Any]:
    require_choice("workload", case.workload, WORKLOADS)
    device = local_devices(case.device)[0]
    workload = WORKLOADS[case.workload](case, scratch)
    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, duration_secs, **_: events.append(event))
    ours = Contestant(workload.run)
    compilations = sum(event.endswith("backend_compile_duration") for event in events)
    memory = _peak_memory_mb(children=not workload.in_process)

    if workload.in_process:
        ours.warm_up(case.warm_up)
    peers = _peer_contestants(case, workload, peers_folder) if peers_folder else {}
    if device.platform != "cpu":
        on_the_cpu = Contestant(WORKLOADS[case.workload](replace(case, device="cpu"), scratch).run)
        on_the_cpu.warm_up(case.warm_up)
        peers = {"betajax on the CPU": on_the_cpu, **peers}
    # Turns alternate, so that a change in the machine's speed touches every contestant alike.
    for _ in range(_ROUNDS):
        for contestant in (ours, *peers.values()):
            if isinstance(contestant, Contestant):
                contestant.take_turn(case.seconds, 1 / _ROUNDS)
    comparisons = [_compare(name, peer, ours, workload.maximises) for name, peer in peers.items()]
    return {
        "label": case.label,
        "case": asdict(case),
        "machine": _machine(),
        "device": device.device_kind,
        "first_call_s": ours.first_call,
        "compile_s": max(ours.first_call - ours.warm, 0.0) if workload.in_process else None,
        "compilations": compilations if workload.in_process else None,
        "warm_s": ours.warm,
        "peak_memory_mb": memory,
        "correct": workload.check() and all(peer.get("answer") not in ("better", "differs") for peer in comparisons),
        "fits_per_s": workload.fits / ours.warm or None,
        "peers": comparisons,
    }


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    with tempfile.TemporaryDirectory(prefix="betajax-bench-") as scratch:
        try:
            outcome = measure(Case(**request["case"]), request["peers"] and Path(request["peers"]), Path(scratch))
        except (bj.DataError, bj.FitError) as error:
            outcome = {"error": str(error)}
    print(json.dumps(outcome))
