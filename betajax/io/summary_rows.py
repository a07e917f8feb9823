"""Rows of totals or means at the foot of a table. They would pass every other check as data."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from betajax.errors import DataError

LAST_ROWS = 8
_LEAST_ROWS_ABOVE = 3
_WORDS = frozenset(
    {"grand total", "std dev", "standard deviation"}
    | set("total totals sum overall mean means average averages avg median sd std stdev".split())
    | set("summe gesamt mittelwert somme moyenne suma media promedio".split())
)


def names_a_summary(label: object) -> bool:
    return isinstance(label, str) and label.casefold().strip(":. ") in _WORDS


def refuse_summary_rows(labels: Iterable[Sequence[object]], numbers: Sequence[np.ndarray]) -> None:
    """Refuse a table that ends in a row with a summary's name and a summary's values. Both are given by column."""
    for column in labels:
        count = len(column)
        for row in range(max(count - LAST_ROWS, _LEAST_ROWS_ABOVE), count):
            if names_a_summary(column[row]) and column[row] not in list(column[:row]) and _sums_up(numbers, row):
                skipped = list(range(row - count, 0))
                flags = " ".join(f"--skip-row={place}" for place in skipped)
                raise DataError(
                    f"Row {row + 1:,}, '{column[row]}', sums up the rows above it, and is not data. Delete it, or pass "
                    f"skip_rows={skipped} ({flags}). If it is data, give it another name."
                )


def _sums_up(numbers: Sequence[np.ndarray], row: int) -> bool:
    """Whether one column holds its sum, or most columns hold their mean, median or deviation."""
    agreeing = []
    for column in numbers:
        above = pd.Series(column[:row], dtype=float)
        value = float(column[row])
        if np.isfinite(value) and not np.isinf(above).any() and above.max() > above.min():
            if value > above.max() and _rounds_to(above.sum(), value):
                return True
            statistics = (above.sum(), above.mean(), above.median(), above.std())
            agreeing.append(any(_rounds_to(statistic, value) for statistic in statistics))
    return 2 * sum(agreeing) > len(agreeing)


def _rounds_to(statistic: float, value: float) -> bool:
    """The rows above may be rounded too, so the last digit has some play."""
    decimals = len(np.format_float_positional(value).partition(".")[2])
    return abs(statistic - value) <= max(0.6 * 10.0**-decimals, 1e-3 * abs(value))
