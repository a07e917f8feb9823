"""Benchmark results as a table."""

from typing import Any

from betajax.messages.wording import aligned


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def as_table(results: dict[str, Any]) -> str:
    machine = results["machine"]
    rows = [
        ["case", "device", "first call", "compile", "warm", "fits/s", "peak memory", "answer", "speed-up", "target"]
    ]
    notes = []
    for case in results["cases"]:
        times = [duration(case[key]) for key in ("first_call_s", "compile_s", "warm_s")]
        rate = case["fits_per_s"]
        times.append(f"{rate:,.{0 if rate >= 10 else 2}f}" if rate else "-")
        memory = f"{case['peak_memory_mb']:,.0f} MB" if case["peak_memory_mb"] else "-"
        rows.append([case["label"], case["device"], *times, memory, "ok" if case["correct"] else "WRONG", "", ""])
        for index, peer in enumerate(case["peers"]):
            target = f"{case['case']['target']:g}x" if case["case"]["target"] and not index else ""
            if "skipped" in peer:
                notes.append(f"{peer['name']} was skipped: {peer['skipped']}")
            else:
                times = [duration(peer["first_call_s"]), "", duration(peer["warm_s"]), ""]
                rows.append([f"  {peer['name']}", "", *times, "", peer["answer"], f"{peer['speedup']:.3g}x", target])
    heading = (
        f"betajax {machine['betajax']}, jax {machine['jax']}, Python {machine['python']}; "
        f"{machine['processor']}, {machine['cores']} cores"
    )
    return "\n".join([heading, "", *aligned(rows), "", *dict.fromkeys(notes)]).rstrip()
