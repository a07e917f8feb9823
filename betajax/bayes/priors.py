"""The priors that users choose from."""

import math
from dataclasses import dataclass
from numbers import Real

from betajax.errors import DataError


@dataclass(frozen=True)
class _Prior:
    scale: float

    def __post_init__(self) -> None:
        if not isinstance(self.scale, Real) or not 0 < self.scale < math.inf:
            raise DataError(f"A prior's scale must be a positive number, not {self.scale!r}.")


@dataclass(frozen=True)
class Normal(_Prior):
    """N(mean, scale²) on each coefficient as you see it."""

    scale: float = 1.0
    mean: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.mean, Real) or not math.isfinite(self.mean):
            raise DataError(f"A prior's mean must be a finite number, not {self.mean!r}.")


@dataclass(frozen=True)
class Laplace(_Prior):
    """A density proportional to exp(-|coefficient| / scale), on each coefficient as you see it."""

    scale: float = 1.0


@dataclass(frozen=True)
class ARD(_Prior):
    """Each slope, per standard deviation of its predictor, has a variance of its own, ~ InvGamma(½, scale²/2)."""

    scale: float = 0.1


@dataclass(frozen=True)
class Horseshoe(_Prior):
    """The horseshoe on slopes per standard deviation. A submodel's global scale is half-Cauchy with this scale."""

    scale: float = 1.0


AnyPrior = Normal | Laplace | ARD | Horseshoe
BY_NAME = {"normal": Normal, "laplace": Laplace, "ard": ARD, "horseshoe": Horseshoe}
