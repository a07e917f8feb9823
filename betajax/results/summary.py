"""Summaries that read well in a terminal and in a notebook."""

import html
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from betajax.data.schema import Schema
from betajax.messages.wording import aligned, counted, printable

_WIDTH = 100


class Section(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class Summary(str):
    """Plain text that a notebook shows as tables."""

    _html: str

    @classmethod
    def of(cls, title: str, facts: Mapping[str, str], sections: Sequence[Section], notes: Sequence[str]) -> "Summary":
        label_width = max(map(len, facts), default=0) + 2
        lines = [title, *(f"{label:<{label_width}}{printable(value)}" for label, value in facts.items())]
        for section in sections:
            lines += ["", section.title, *aligned([section.header, *section.rows])]
        if notes:
            lines += ["", *(textwrap.fill(printable(note), _WIDTH) for note in notes)]
        summary = cls("\n".join(lines))
        summary._html = "\n".join(
            [
                f"<div><h4>{html.escape(title)}</h4>",
                _html_table("", [], list(facts.items()), "left"),
                *(_html_table(*section, "right") for section in sections),
                *(f"<p>{html.escape(note)}</p>" for note in notes),
                "</div>",
            ]
        )
        return summary

    def followed_by(self, other: "Summary") -> "Summary":
        joined = Summary(f"{self}\n\n{other}")
        joined._html = self._html + other._html
        return joined

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def _html_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], align: str) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        sides = ["left", *[align] * len(cells)]
        inner = (
            f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=False)
        )
        return f"<tr>{''.join(inner)}</tr>" if cells else ""

    caption = (
        f'<caption style="text-align:left;caption-side:top"><b>{html.escape(title)}</b></caption>' if title else ""
    )
    return f"<table>{caption}{line(header, 'th')}{''.join(line(row, 'td') for row in rows)}</table>"


def number(value: float) -> str:
    if math.isnan(value):
        return "-"
    return f"{value:.4f}" if value == 0 or 0.01 <= abs(value) < 1e5 else f"{value:.3e}"


def statistic(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.2f}"


def p_value(value: float) -> str:
    if math.isnan(value):
        return "-"
    return f"{value:.4f}" if value >= 1e-4 else f"{value:.1e}" if value >= 1e-16 else "<1e-16"


def model_facts(schema: Schema) -> dict[str, str]:
    """The opening lines that every kind of result shares."""
    counts = schema.counts
    family = schema.family
    rows = f"{counts.used:,} used"
    if counts.missing:
        rows += f"; {counted(counts.missing, 'row')} with missing values dropped"
    if counts.zero_weight:
        rows += f"; {counted(counts.zero_weight, 'row')} of weight zero left out"
    if counts.used > schema.rows_with_density and any(schema.response.on_bounds):
        rows += "; {:,} on the lower bound and {:,} on the upper".format(*schema.response.on_bounds)
    if schema.bound_levels:
        rows += f"; {schema.observations - counts.used:,} more in levels that lie wholly on a bound"
    facts: dict[str, Any] = {
        "Family": schema.family_note and f"{family.name}, {schema.family_note}",
        "Formula": schema.formula and " ".join(schema.formula.split()),
        "Response": schema.response.name + (f", with bounds {schema.bounds}" if schema.bounds != (0, 1) else ""),
        "Squeezed": schema.response.is_squeezed
        and f"y became (y (n - 1) + 1/2) / n, with n = {counts.used:,}, and is predicted so",
        "Weights": schema.weights,
        "Rows": rows,
        "Left out": " ".join(
            f"'{factor}' has the single level '{levels[0]}'."
            for factor, levels in {
                key: value for encoder in schema.encoders for key, value in encoder.levels.items()
            }.items()
            if len(levels) == 1
        ),
        "Approximation": family.approximation and "plain Stirling; inexact unless both shapes are large",
    }
    return {label: value for label, value in facts.items() if value}


def submodel_title(schema: Schema, submodel: str) -> str:
    links = dict(zip(schema.family.formula_submodels, (schema.family.link, schema.family.precision_link), strict=False))
    return submodel.capitalize() + (f" ({links[submodel]} link)" if submodel in links else "")
