"""The response and weights: their checks, and the map between the user's units and the unit interval."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betajax.core.families import Support
from betajax.errors import DataError
from betajax.messages.wording import counted, rows_named


class Bounds(NamedTuple):
    low: float = 0.0
    high: float = 1.0

    @classmethod
    def parse(cls, given: Any) -> "Bounds":
        if given is None:
            return cls()
        try:
            low, high = map(float, () if isinstance(given, str) else given)
        except (TypeError, ValueError) as error:
            raise DataError(f"The bounds must be two numbers, such as (1, 5), not {given!r}.") from error
        if not (low < high and math.isfinite(high - low)):
            raise DataError(f"The bounds must be finite, with the lower one first, not ({low:g}, {high:g}).")
        return cls(low, high)

    @property
    def width(self) -> float:
        return self.high - self.low

    def to_unit(self, values: Any) -> Any:
        return values if self == (0, 1) else (values - self.low) / self.width

    def from_unit(self, values: Any) -> Any:
        upper = values == 1  # the sum can miss the upper bound by rounding
        return np.where(upper, self.high, self.low + self.width * values)

    def __str__(self) -> str:
        return f"({self.low:.12g}, {self.high:.12g})"


@dataclass(frozen=True)
class Response:
    """What a model knows about its response. Families work on the unit scale, and this leads there and back."""

    name: str
    bounds: Bounds
    support: Support
    on_bounds: tuple[int, int] = (0, 0)  # how many rows lay on each bound, before any squeeze
    squeezed_rows: int | None = None  # the n of Smithson and Verkuilen's squeeze, if there was one

    @property
    def is_squeezed(self) -> bool:
        return self.squeezed_rows is not None

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        """From the user's column to what the family was fitted to."""
        unit = self.bounds.to_unit(values)
        return unit if self.squeezed_rows is None else (unit * (self.squeezed_rows - 1) + 0.5) / self.squeezed_rows

    def has_density(self, unit: Any) -> Any:
        """Whether the likelihood there is a density, and not a probability."""
        return self.support.is_density_at(unit)

    def log_jacobian(self, unit: Any) -> Any:
        """What takes each log-likelihood to the user's units. A probability has no units."""
        return -math.log(self.bounds.width) * self.has_density(unit)

    def rows_with_density(self, rows: int) -> int:
        """How many of the rows that were fitted have a density."""
        if not self.has_density(0.5):
            return 0
        return rows if self.is_squeezed or self.has_density(0.0) else rows - sum(self.on_bounds)

    def require_suitable(self, values: np.ndarray, positions: np.ndarray, family: str, bounds_given: bool) -> None:
        """Refuse values that the family, which is named, cannot describe."""
        unit = self.bounds.to_unit(values)
        lowest = unit.min()
        highest = unit.max()
        is_bounded = bounds_given or self.is_squeezed or self.support is not Support.REAL_LINE
        if is_bounded and (lowest < 0 or highest > 1):
            outside = rows_named(positions[(unit < 0) | (unit > 1)])
            raise DataError(
                f"The response '{self.name}' runs from {values.min():g} to {values.max():g}, outside the bounds "
                f"{self.bounds} in {outside}. {_scale_advice(values, bounds_given)}"
            )
        if lowest == highest:
            raise DataError(
                f"The response '{self.name}' is constant ({values[0]:g} in every row used), so the likelihood is "
                "unbounded and there is nothing to fit. Check that this is the right column."
            )
        if self.is_squeezed or not any(self.on_bounds):
            return
        low, high = self.bounds
        if self.support is Support.OPEN_INTERVAL:
            on_bounds = rows_named(positions[(unit == 0) | (unit == 1)])
            raise DataError(
                f"The response '{self.name}' lies on its bounds: {counted(self.on_bounds[0], 'value')} equal to "
                f"{low:g} and {self.on_bounds[1]:,} equal to {high:g} ({on_bounds}), where the {family} family has no "
                "density. If the scale really reaches further, widen the bounds; if the values were rounded, use the "
                "unrounded ones; otherwise use family 'extended-beta', 'ordered-beta' or 'inflated-beta', which give "
                "the bounds a probability."
            )
        if self.support is Support.CLOSED_INTERVAL and sum(self.on_bounds) == len(unit):
            raise DataError(
                f"The response '{self.name}' is {low:g} or {high:g} in every row used, so nothing describes the "
                "values between them. Use logistic regression, or average repeated trials into proportions."
            )


def _scale_advice(values: np.ndarray, bounds_given: bool) -> str:
    if bounds_given:
        return "Correct those rows, or widen the bounds."
    general = "the ends of the scale as bounds=(low, high), or --bounds LOW HIGH."
    if np.mean((values < 0) | (values > 1)) < 0.1:
        return f"Correct those rows. For percentages, divide by 100; for another scale, give {general}"
    if values.min() >= 0 and values.max() <= 100:
        return f"If these are percentages, divide by 100 or pass bounds=(0, 100). For another scale, give {general}"
    return f"Give {general}"


def require_valid_weights(weights: np.ndarray, name: str) -> None:
    """NaN is a missing weight, and passes."""
    bad = np.flatnonzero((weights < 0) | np.isinf(weights))
    if len(bad):
        raise DataError(f"The weights '{name}' are negative or infinite in {rows_named(bad)}. They must be 0 or more.")
