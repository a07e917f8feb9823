"""What a cell of a file means as a label, as a number, or as it was written."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>")
# These mean "missing" among numbers, but they can be labels.
MISSING_AMONG_NUMBERS = frozenset(
    {*map(str.casefold, MISSING), "n.a.", "none", "missing", ".", "-", "--", "–", "—", "?"}
)
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
# A spreadsheet runs text that starts like this, so the writer puts one more apostrophe before it.
STARTS_A_FORMULA = re.compile(r"'* *[=+\-@\t\r\n]")

_QUOTED_MARK = "\x02"
_QUOTED_MISSING = re.compile(rf'"(?<!"")(?=(?:{"|".join(MISSING[1:])})"(?!"))')
_WITH_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_SWAP_MARKS = str.maketrans(",.", ".,")


class Notation(NamedTuple):
    """How a file writes its numbers."""

    decimal: str = "."
    thousands: bool = False  # the other mark may separate thousands

    def number(self, cell: str | None) -> float:
        """A cell's number, or NaN if it is missing. Raises ValueError if it is anything else."""
        text = (cell or "").casefold().replace("\N{MINUS SIGN}", "-")
        if text in MISSING_AMONG_NUMBERS:
            return np.nan
        if text in ("true", "false"):
            return float(text == "true")
        if self.decimal == ",":
            text = text.translate(_SWAP_MARKS)
        if self.thousands and _WITH_THOUSANDS.fullmatch(text):
            text = text.replace(",", "")
        if not NUMBER.fullmatch(text):
            raise ValueError(cell)
        return float(text)

    def reads(self, cell: str | None) -> bool:
        try:
            self.number(cell)
        except ValueError:
            return False
        return True

    def numbers(self, labels: np.ndarray) -> np.ndarray:
        """A column of labels as numbers. Raises ValueError at the first that is none."""
        codes, distinct = pd.factorize(labels)
        return np.array([*map(self.number, distinct), np.nan])[codes]

    def numbers_or_labels(self, labels: np.ndarray) -> np.ndarray:
        """What a column is when its role does not say: numbers, if it has some and nothing else."""
        try:
            numbers = self.numbers(labels)
        except ValueError:
            return labels
        return labels if np.isnan(numbers).all() and pd.notna(labels).any() else numbers


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number nor a way to leave one out."""
    return not NUMBER.fullmatch(cell) and cell.casefold() not in MISSING_AMONG_NUMBERS


def mark_quoted_missing(text: str) -> str:
    """Mark each quoted "NA", which is a label. The parser would not tell it from a missing value."""
    return _QUOTED_MISSING.sub(f'"{_QUOTED_MARK}', text) if '"' in text else text


def as_written(cell: str) -> str:
    """A cell without the spaces around it, and without the apostrophe that kept it from being a formula."""
    text = cell.strip().replace(_QUOTED_MARK, "")
    return text[1:] if text.startswith("'") and STARTS_A_FORMULA.match(text) else text


def as_label(cell: str) -> str | None:
    return None if cell.strip() in MISSING else as_written(cell)


def convert_cells(column: Any, convert: Callable[[str], str | None]) -> np.ndarray:
    """Convert each distinct cell once. A cell that the parser found missing gives None."""
    codes, distinct = pd.factorize(column)
    return np.array([*(convert(str(cell)) for cell in distinct.tolist()), None], object)[codes]
