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
    """A normal prior on each coefficient as you see it, intercepts included.

    scale: the standard deviation.
    mean: the mean.

    Example:
        model.sample(prior={"mean": {"snr": bj.Normal(0.05, mean=0.1)}})
    """

    scale: float = 1.0
    mean: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.mean, Real) or not math.isfinite(self.mean):
            raise DataError(f"A prior's mean must be a finite number, not {self.mean!r}.")


@dataclass(frozen=True)
class Laplace(_Prior):
    """A Laplace prior on each coefficient as you see it, intercepts included.

    scale: the density is proportional to exp(-|coefficient| / scale).

    Example:
        model.sample(prior={"mean": bj.Laplace(0.5)})
    """

    scale: float = 1.0


@dataclass(frozen=True)
class ARD(_Prior):
    """Automatic relevance determination gives each slope, per standard deviation of its predictor, its own variance.

    scale: each variance is distributed as InvGamma(½, scale²/2).

    Example:
        model.sample(prior=bj.ARD(0.1))
    """

    scale: float = 0.1


@dataclass(frozen=True)
class Horseshoe(_Prior):
    """The horseshoe shrinks small slopes and leaves large ones. It takes each per standard deviation of its predictor.

    scale: each submodel's global scale is half-Cauchy with this scale.

    Example:
        model.sample(prior={"mean": bj.Horseshoe()})
    """

    scale: float = 1.0


AnyPrior = Normal | Laplace | ARD | Horseshoe
BY_NAME = {"normal": Normal, "laplace": Laplace, "ard": ARD, "horseshoe": Horseshoe}
