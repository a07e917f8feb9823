"""What the relatives of the beta family on the closed interval [0, 1] share."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core.families.beta import Beta, BetaStarts, BetaStatistics
from betajax.core.families.row_likelihood import ROUNDING_CURVATURE, RowLikelihood
from betajax.core.families.settings import FamilySettings, Support

_START_DISTANCE_FROM_BOUND = 0.05


class ClosedStatistics(NamedTuple):
    """Where each response lies. The indicators are 0.0 or 1.0, so that they can weight a row's terms."""

    interior: BetaStatistics  # A row on a bound gets the statistics of ½.
    on_lower: Array
    on_upper: Array

    @property
    def inside(self) -> Array:
        return 1 - self.on_lower - self.on_upper


@dataclass(frozen=True)
class ClosedSettings(FamilySettings):
    masses: tuple[bool, bool] = (True, True)  # These say whether the lower and the upper bound can occur.

    support = Support.CLOSED_INTERVAL
    links = Beta.links
    precision_power = Beta.precision_power

    @property
    def beta(self) -> Beta:
        """The beta family with the same links."""
        return Beta(self.link, self.precision_link)


class ClosedLikelihood(ClosedSettings, RowLikelihood):
    least_curvature = ROUNDING_CURVATURE

    def prepare(self, y: Array) -> ClosedStatistics:
        on_lower = y <= 0
        on_upper = y >= 1
        interior = self.beta.prepare(jnp.where(on_lower | on_upper, 0.5, y))
        return ClosedStatistics(interior, on_lower.astype(y.dtype), on_upper.astype(y.dtype))


class ClosedStarts(ClosedSettings, BetaStarts):
    def location_of(self, y: Any) -> Any:
        return y + _START_DISTANCE_FROM_BOUND * (y <= 0) - _START_DISTANCE_FROM_BOUND * (y >= 1)


def cdf_on_closed_interval(y: np.ndarray, cdf_below_one: np.ndarray) -> np.ndarray:
    """Extend a CDF that holds for 0 ≤ y < 1 to every y."""
    return np.where(y < 0, 0.0, np.where(y >= 1, 1.0, cdf_below_one))
