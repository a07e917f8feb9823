"""What a family must supply. A family knows one row; it never sees a design."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core.links import POSITIVE_LINKS, Positive, PositiveLink
from betajax.errors import DataError
from betajax.wording import require_choice

Predictors = Sequence[np.ndarray]


class Support(enum.Enum):
    OPEN_INTERVAL = enum.auto()  # strictly between the bounds, which default to 0 and 1
    REAL_LINE = enum.auto()  # anything; within the bounds if the user gives them


class RowTerms(NamedTuple):
    """A row's log-density and its derivatives in the predictors. Second derivatives are keyed by (k, l), k ≤ l."""

    loglik: Array
    score: tuple[Array, ...]
    information: dict[tuple[int, int], Any]  # expected
    excess: dict[tuple[int, int], Any]  # observed minus expected

    def through(self, spread: Positive) -> "RowTerms":
        """Turn derivatives in the logarithm of the second parameter into derivatives in its predictor."""

        def chain(second: dict[tuple[int, int], Any]) -> dict[tuple[int, int], Any]:
            return {pair: value * spread.dlog ** pair.count(1) for pair, value in second.items()}

        excess = chain(self.excess)
        excess[1, 1] -= spread.d2log * self.score[1]
        score = (self.score[0], self.score[1] * spread.dlog, *self.score[2:])
        return RowTerms(self.loglik, score, chain(self.information), excess)


@dataclass(frozen=True)
class Family(ABC):
    """A distribution with one linear predictor per submodel: the location, the spread, then any others.

    Responses are on the unit scale. Instances are hashable, and are static arguments of compiled programs.
    """

    link: str
    precision_link: str = "log"
    approximation: str | None = None

    name: ClassVar[str]
    submodels: ClassVar[tuple[str, ...]]
    support: ClassVar[Support] = Support.OPEN_INTERVAL
    links: ClassVar[tuple[str, ...]]  # the first is the default
    approximations: ClassVar[tuple[str, ...]] = ()
    precision_power: ClassVar[float]  # the precision is the spread parameter to this power
    mean_needs: ClassVar[int]  # how many of the predictors the mean depends on
    median_needs: ClassVar[int]

    def __post_init__(self) -> None:
        require_choice(f"link for the {self.name} family:", self.link, self.links)
        require_choice(f"{self.submodels[1]} link", self.precision_link, POSITIVE_LINKS)
        if self.approximation is not None:
            if not self.approximations:
                raise DataError(f"The {self.name} family has no gamma function to approximate. Omit `approximation`.")
            require_choice("approximation", self.approximation, self.approximations)

    @property
    def spread_link(self) -> PositiveLink:
        return POSITIVE_LINKS[self.precision_link]

    @property
    def has_invalid_predictors(self) -> bool:
        """Whether some finite predictors lie outside the parameter space."""
        return self.link == "log" or self.precision_link != "log"

    # The likelihood, in JAX.

    @abstractmethod
    def prepare(self, y: Array) -> Any:
        """The functions of the response that no parameter affects, computed once per fit."""

    @abstractmethod
    def row_terms(self, response: Any, predictors: Sequence[Array]) -> RowTerms:
        """Closed forms, themselves differentiable. Outside the parameter space the log-density is not finite."""

    @abstractmethod
    def plain_log_density(self, y: Array, predictors: Sequence[Array]) -> Array:
        """The textbook formula, sharing no code with `row_terms`, for `check_gradients` to differentiate."""

    # Starting values, in JAX.

    @abstractmethod
    def location_of(self, response: Any) -> Array:
        """The response on the scale on which it is averaged."""

    @abstractmethod
    def location_target(self, location: Array, average: Array) -> Array:
        """A finite value of the first predictor that would reproduce `location` or come near it."""

    @abstractmethod
    def squared_error(self, response: Any, eta: Array) -> tuple[Array, Any]:
        """The squared residual, and the part of its expectation that does not depend on the precision."""

    def precision_from(self, inverse_dispersion: Array) -> Array:
        """The precision, given the ratio of the sums of `squared_error`'s second and first values."""
        return inverse_dispersion

    def other_targets(self, response: Any) -> tuple[Array, ...]:
        """A value for each predictor after the second; least squares on it gives that submodel's start."""
        return ()

    @property
    def has_one_peak(self) -> bool:
        """Whether one start is enough when the spread is constant and no row has high leverage."""
        return False

    @property
    def is_linear_normal(self) -> bool:
        """Whether some fixed function of y is normal with mean η, which makes the mean's conditional conjugate."""
        return False

    # The fitted distribution, in NumPy and SciPy.

    def precision(self, predictors: Predictors) -> np.ndarray:
        return self.spread_link.inverse(predictors[1]) ** self.precision_power

    @abstractmethod
    def mean(self, predictors: Predictors) -> np.ndarray: ...

    @abstractmethod
    def variance(self, predictors: Predictors) -> np.ndarray: ...

    @abstractmethod
    def cdf(self, y: np.ndarray, predictors: Predictors) -> np.ndarray: ...

    @abstractmethod
    def quantile(self, probability: Any, predictors: Predictors) -> np.ndarray: ...

    def median(self, predictors: Predictors) -> np.ndarray:
        return self.quantile(0.5, predictors)

    @abstractmethod
    def simulate(self, generator: np.random.Generator, predictors: Predictors) -> np.ndarray: ...


def pulled_inside(y: Array, average: Array) -> Array:
    """For starting values only: keep extreme responses from dominating least squares on the link scale."""
    return jnp.clip(y, 1e-3 * average, 1 - 1e-3 * (1 - average))
