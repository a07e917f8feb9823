"""Figures that no window or global state holds."""

from collections.abc import Sequence
from typing import Any

from betajax.io.files import import_extra


def panels_for(titles: Sequence[str], width: float = 3.6, height: float = 2.3) -> tuple[Any, list[Any]]:
    columns = min(len(titles), 3)
    rows = -(-len(titles) // columns)
    module = import_extra("matplotlib.figure", "plot", "Plotting")
    figure = module.Figure((width * columns, height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title, fontsize=10, parse_math=False)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels
