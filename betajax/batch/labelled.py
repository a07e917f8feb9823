"""A matrix of numbers with optional labels."""

import mmap
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class LabelledMatrix(NamedTuple):
    values: np.ndarray  # may be a memory map, of any numeric type
    row_labels: pd.Index | None = None
    column_labels: pd.Index | None = None
    frame: pd.DataFrame | None = None  # while this holds the values, pandas copies them before the user's edits

    def transposed(self) -> "LabelledMatrix":
        return LabelledMatrix(self.values.T, self.column_labels, self.row_labels, self.frame)

    def read_columns(self, start: int, stop: int) -> np.ndarray:
        """A float64 copy of some columns, as rows."""
        copy = np.array(self.values[:, start:stop].T, float, order="C")
        source: Any = self.values
        while isinstance(source, np.ndarray):
            source = source.base
        if isinstance(source, mmap.mmap) and memoryview(source).readonly and hasattr(mmap, "MADV_DONTNEED"):
            source.madvise(mmap.MADV_DONTNEED)  # or the pages already read would count as this process's memory
        return copy
