"""The third part of a family: the distribution of a response, given its predictors."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from betajax.core.families.settings import FamilySettings, Role
from betajax.errors import DataError

Predictors = Sequence[np.ndarray]  # It holds one value per row for each predictor, in the declared order.


class PredictiveDistribution(FamilySettings):
    """These methods take and return NumPy arrays, with responses on the unit scale."""

    @abstractmethod
    def mean(self, predictors: Predictors) -> np.ndarray:
        """Return E[y], including any mass on the bounds."""

    @abstractmethod
    def variance(self, predictors: Predictors) -> np.ndarray:
        """Return the variance of y, including any mass on the bounds."""

    @abstractmethod
    def log_density(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        """Return the log-density at y, or the log-probability where y has mass. `Family` supplies this."""

    @abstractmethod
    def cdf(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        """Return the probability of a response of at most y."""

    @abstractmethod
    def quantile(self, probability: Any, predictors: Predictors) -> np.ndarray:
        """Return the least y whose CDF reaches the probability, which broadcasts against the rows."""

    @abstractmethod
    def simulate(self, generator: np.random.Generator, predictors: Predictors) -> np.ndarray:
        """Draw one response for each row."""

    def median(self, predictors: Predictors) -> np.ndarray:
        """Return the median of y."""
        return self.quantile(0.5, predictors)

    @property
    def mean_needs(self) -> int:
        """How many leading predictors the mean depends on. `mean` may be given only those."""
        return len(self.submodels)

    @property
    def median_needs(self) -> int:
        """How many leading predictors the median depends on. `median` may be given only those."""
        return len(self.submodels)

    def precision(self, predictors: Predictors) -> np.ndarray:
        """Return the precision, which for a family with a scale is one over the scale's square."""
        spread = self.place_of(Role.SPREAD)
        if spread is None:
            raise DataError(f"The {self.name} family has no precision or scale. Ask for its variance instead.")
        return self.spread_link.inverse(predictors[spread]) ** self.precision_power

    def point_masses(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities of the lower and the upper bound."""
        eta, *_ = predictors
        return np.zeros(len(eta)), np.zeros(len(eta))

    def normal_score(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        """Return the normal quantile of the CDF. Override this to resolve the upper tail beyond 8 deviations."""
        return normal_quantile(self.cdf(y, predictors))

    def deviance_residual(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        """Return the deviance residual. By default it is that of a normal variable."""
        return self.normal_score(y, predictors)

    def crps(self, y: np.ndarray, predictors: Predictors) -> np.ndarray | None:
        """Return the continuous ranked probability score, or None if it has no closed form."""
        return None


def normal_quantile(below: np.ndarray, above: np.ndarray | None = None) -> np.ndarray:
    """Return the standard normal value that has these probabilities below and above it.

    The smaller tail decides. A tail that has underflowed counts as the least probability that differs from zero.
    """
    from scipy.special import ndtri

    if above is None:
        above = np.maximum(1 - below, np.finfo(float).epsneg)
    smaller_tail = np.maximum(np.minimum(below, above), np.finfo(float).tiny)
    return np.where(below < above, 1, -1) * ndtri(smaller_tail)
