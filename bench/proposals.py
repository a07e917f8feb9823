"""Draws docs/proposals.png: the two proposals on one simulated model. Run with: python bench/proposals.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import betajax as bj

ROOT = Path(__file__).resolve().parents[1]


def report(proposal: str, posterior: bj.Posterior) -> None:
    ess_per_draw = posterior._mixing.ess_bulk.min() / posterior.params[..., 0].size
    print(proposal, f"{ess_per_draw:.3f}", posterior.acceptance)


model = bj.Model("mos ~ snr + codec | snr", ROOT / "configs/simulated_listening_test.csv", bounds=(1, 5))
long_run = model.sample(draws=10_000)
report("auto", long_run)
figure = Figure((9, 4.6), layout="constrained")
for panels, proposal in zip(figure.subplots(2, 2, sharex="col"), ("random-walk", "independence"), strict=True):
    posterior = model.sample(proposal=proposal)
    report(proposal, posterior)
    for panel, submodel in zip(panels, model.terms, strict=True):
        density, edges = np.histogram(long_run.draws[submodel][..., 1], 40, density=True)
        panel.hist(posterior.draws[submodel][0, :1000, 1], edges, density=True, label="one chain, 1,000 draws")
        panel.stairs(density, edges, color="black", label="320,000 draws")
        panel.set(title=f"{proposal}: {submodel}.snr", yticks=[])
panel.legend(frameon=False, fontsize=8)
figure.savefig(ROOT / "docs/proposals.png", dpi=90, metadata={"Software": None})
