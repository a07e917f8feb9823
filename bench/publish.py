"""Rewrites the table and the chart of docs/performance.md from bench/results. Run with: python bench/publish.py"""

import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from betajax.benchmark.report import duration

ROOT = Path(__file__).resolve().parents[1]
SUITES = ("first", "fit", "ratings", "features", "batch", "sample", "select", "optimizers", "scale")
PEERS = {"plain-jax": "plain JAX", "glmmtmb": "glmmTMB", "numpyro": "NumPyro", "ols": "OLS", "slsqp": "SLSQP"}


def peers_of(case: dict[str, Any]) -> list[tuple[str, float]]:
    """Each peer's name and the speed-up over it, the fastest first."""
    timed = [(PEERS.get(peer["name"], peer["name"]), peer["speedup"]) for peer in case["peers"] if "speedup" in peer]
    return sorted(timed, key=lambda pair: pair[1])


def label(case: dict[str, Any]) -> str:
    return case["label"].replace(" x ", " × ")


def table(cases: list[dict[str, Any]]) -> str:
    lines = ["| Case | First call | Warm | Peak memory | Speed-up over each peer | Target |", "|---" * 6 + "|"]
    for case in cases:
        ratios = [f"{ratio:.{2 + (ratio >= 99.5)}g}× {name}" for name, ratio in peers_of(case)]
        marked = [f"**{text}**" if ratio < 1 else text for text, (_, ratio) in zip(ratios, peers_of(case), strict=True)]
        first = (case["peers"] or [{"name": ""}])[0]["name"]
        goal = case["case"]["target"]
        cells = [label(case), duration(case["first_call_s"]), duration(case["warm_s"])]
        cells += [f"{case['peak_memory_mb'] / 1000:.1f} GB", ", ".join(marked)]
        lines.append("| " + " | ".join([*cells, f"{goal:.2g}× {PEERS.get(first, first)}" if goal else ""]) + " |")
    return "\n".join(lines) + "\n"


def chart(cases: list[dict[str, Any]]) -> Figure:
    raced = [case for case in cases if peers_of(case)][::-1]
    figure = Figure((10, 0.24 * len(raced) + 1), layout="constrained")
    warm, cold = figure.subplots(1, 2, sharey=True, width_ratios=(3, 1))
    names, ratios = zip(*(peers_of(case)[0] for case in raced), strict=True)
    colours = ["C0" if ratio >= 1 else "C3" for ratio in ratios]
    warm.barh(list(map(label, raced)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    for row, (name, ratio) in enumerate(zip(names, ratios, strict=True)):
        warm.text(1.08 * max(ratio, 1), row, name, va="center", fontsize=7)
    warm.set(
        xscale="log", xlabel="warm speed-up over the fastest peer", xlim=(0.15, 1000), ylim=(-0.7, len(raced) - 0.3)
    )
    warm.axvline(1, color="black", linewidth=0.8)
    warm.xaxis.set_major_formatter("{x:g}×")
    warm.tick_params(axis="y", labelsize=8)
    cold.barh(range(len(raced)), [case["first_call_s"] for case in raced], color="0.6")
    cold.set_xlabel("first call, seconds")
    for panel in (warm, cold):
        panel.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    cases = [case for name in SUITES for case in json.loads((ROOT / f"bench/results/{name}.json").read_text())["cases"]]
    page = ROOT / "docs/performance.md"
    text = re.sub(r"\| Case \|.*\n(\|.*\n)*", lambda _: table(cases), page.read_text(encoding="utf-8"), count=1)
    page.write_text(text, encoding="utf-8")
    chart(cases).savefig(ROOT / "docs/performance.png", dpi=110)
