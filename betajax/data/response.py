"""The response and weights: their checks, and the map between the user's units and the unit interval."""

import math
from typing import Any, NamedTuple

import numpy as np

from betajax.core.families import Family, Support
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


def unit_response(
    values: np.ndarray,
    name: str,
    positions: np.ndarray,
    family: Family,
    bounds: Bounds,
    bounds_given: bool,
    squeeze: bool = False,
) -> np.ndarray:
    """The response on the unit scale, once it is known to suit the family."""
    unit = bounds.to_unit(values)
    lowest, highest = unit.min(), unit.max()
    if (lowest < 0 or highest > 1) and (bounds_given or squeeze or family.support is not Support.REAL_LINE):
        outside = positions[(unit < 0) | (unit > 1)]
        raise DataError(
            f"The response '{name}' runs from {values.min():g} to {values.max():g}, outside the bounds {bounds} in "
            f"{rows_named(outside)}. {_scale_advice(values, bounds_given)}"
        )
    if lowest == highest:
        raise DataError(
            f"The response '{name}' is constant ({values[0]:g} in every row used), so the likelihood is unbounded and "
            "there is nothing to fit. Check that this is the right column."
        )
    if squeeze:
        return squeezed(unit, len(unit))
    if (lowest == 0 or highest == 1) and family.support is Support.OPEN_INTERVAL:
        at_low, at_high = positions[unit == 0], positions[unit == 1]
        raise DataError(
            f"The response '{name}' lies on its bounds: {counted(len(at_low), 'value')} equal to {bounds.low:g} and "
            f"{len(at_high):,} equal to {bounds.high:g} ({rows_named(np.union1d(at_low, at_high))}), where the "
            f"{family.name} family has no density. If the scale really reaches further, widen the bounds; if the "
            "values were rounded, use the unrounded ones; otherwise use family 'extended-beta', 'ordered-beta' or "
            "'inflated-beta', which give the bounds a probability."
        )
    if family.support is Support.CLOSED_INTERVAL and not family.is_density_at(unit).any():
        raise DataError(
            f"The response '{name}' is {bounds.low:g} or {bounds.high:g} in every row used, so nothing describes the "
            "values between them. Use logistic regression, or average repeated trials into proportions."
        )
    return unit


def squeezed(unit: np.ndarray, rows: int) -> np.ndarray:
    """Smithson and Verkuilen's shrinkage towards ½."""
    return (unit * (rows - 1) + 0.5) / rows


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
