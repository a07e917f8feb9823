"""Plots of a posterior. Each returns a matplotlib figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betajax.results.figures import panels_for

_CHAINS_SHOWN = 4
_POINTS_SHOWN = 1000


def traces(draws: np.ndarray, titles: Sequence[str]) -> Any:
    figure, panels = panels_for(titles)
    shown = np.arange(0, draws.shape[1], -(-draws.shape[1] // _POINTS_SHOWN))
    for index, panel in enumerate(panels):
        panel.plot(shown, draws[:_CHAINS_SHOWN, shown, index].T, linewidth=0.4, alpha=0.7)
    figure.supxlabel(f"draw ({min(len(draws), _CHAINS_SHOWN)} of {len(draws)} chains)", fontsize=10)
    return figure


def histograms(draws: np.ndarray, titles: Sequence[str]) -> Any:
    figure, panels = panels_for(titles)
    for index, panel in enumerate(panels):
        values = draws[..., index].ravel()
        panel.hist(values, bins=60, range=np.quantile(values, [0.0005, 0.9995]), density=True)
        for edge in np.quantile(values, [0.025, 0.975]):
            panel.axvline(edge, color="black", linestyle=":", linewidth=0.8)
        panel.set_yticks([])
    figure.supxlabel("dotted: the central 95%", fontsize=10)
    return figure


def predictive_check(observed: np.ndarray, replicated: np.ndarray, response: str) -> Any:
    """`replicated` has a column per simulated data set."""
    figure, (panel,) = panels_for(["Posterior predictive check"], 6, 3.8)
    edges = np.linspace(min(observed.min(), np.nanmin(replicated)), max(observed.max(), np.nanmax(replicated)), 26)
    counts = [np.histogram(values, edges)[0] for values in replicated.T]
    low, high = np.quantile(counts, [0.05, 0.95], axis=0)
    panel.stairs(high, edges, baseline=low, fill=True, alpha=0.35, label="90% of replicated data sets")
    panel.stairs(np.histogram(observed, edges)[0], edges, color="black", label="observed")
    panel.set_xlabel(response, parse_math=False)
    panel.set_ylabel("rows")
    panel.legend(frameon=False)
    return figure
