"""What a family must supply. A family knows one row; it never sees a design."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jax import Array

from betajax.core.links import POSITIVE_LINKS, Positive, PositiveLink
from betajax.core.row_kernel import pairs_of, row_derivatives
from betajax.errors import DataError
from betajax.messages.wording import require_choice
from betajax.runtime.backend import namespace

Predictors = Sequence[np.ndarray]
Average = Callable[[Callable[[Any], Any]], Any]  # from a function of the response to its mean over the rows
ROUNDING_CURVATURE = 1e-11  # per row
NEVER = 1e30  # log odds against an outcome that cannot occur: infinite in effect, but with finite derivatives


class Support(enum.Enum):
    OPEN_INTERVAL = enum.auto()  # strictly between the bounds, which default to 0 and 1
    CLOSED_INTERVAL = enum.auto()  # a density between the bounds, and probabilities on them
    REAL_LINE = enum.auto()  # anything; within the bounds if the user gives them
    DISCRETE = enum.auto()  # a probability at every value, from one bound to the other


class Role(enum.Enum):
    """What a linear predictor does. A family has one location and at most one spread."""

    LOCATION = enum.auto()
    SPREAD = enum.auto()  # a precision or a scale
    OTHER = enum.auto()


class Predictor(NamedTuple):
    """A family's declaration of one linear predictor. Users know it as the submodel of this name."""

    name: str
    role: Role


MEAN = Predictor("mean", Role.LOCATION)
PRECISION = Predictor("precision", Role.SPREAD)


class RowTerms(NamedTuple):
    """A row's log-density and its derivatives in the predictors. Second derivatives are keyed by (k, l), k ≤ l."""

    loglik: Array
    score: tuple[Array, ...]
    information: dict[tuple[int, int], Any]  # expected, or if that has no closed form, a positive stand-in
    excess: dict[tuple[int, int], Any]  # observed minus expected

    def through(self, spread: Positive) -> "RowTerms":
        """Turn derivatives in the logarithm of the second parameter into derivatives in its predictor."""

        def chain(second: dict[tuple[int, int], Any]) -> dict[tuple[int, int], Any]:
            return {pair: value * spread.dlog ** pair.count(1) for pair, value in second.items()}

        excess = chain(self.excess)
        excess[1, 1] -= spread.d2log * self.score[1]
        score = (self.score[0], self.score[1] * spread.dlog, *self.score[2:])
        return RowTerms(self.loglik, score, chain(self.information), excess)

    def only(self, kept: Sequence[int]) -> "RowTerms":
        """The derivatives in some of the predictors. A second derivative that is not listed is zero."""

        def chosen(second: dict[tuple[int, int], Any]) -> dict[tuple[int, int], Any]:
            return {(k, j): second.get((kept[k], kept[j]), 0.0) for k, j in pairs_of(len(kept))}

        return RowTerms(self.loglik, tuple(self.score[k] for k in kept), chosen(self.information), chosen(self.excess))

    def curvature(self, k: int, j: int, observed: Any = 1.0) -> Any:
        pair = (min(k, j), max(k, j))
        return self.information[pair] + observed * self.excess[pair]


@dataclass(frozen=True)
class Family(ABC):
    """A distribution with one linear predictor per submodel: the location, the spread, then any others.

    Responses are on the unit scale. Instances are hashable, and are static arguments of compiled programs.
    """

    link: str
    precision_link: str = "log"
    approximation: str | None = None

    name: ClassVar[str]
    support: ClassVar[Support] = Support.OPEN_INTERVAL
    links: ClassVar[tuple[str, ...]]  # the first is the default
    approximations: ClassVar[tuple[str, ...]] = ()
    precision_power: ClassVar[float]  # the precision is the spread parameter to this power
    has_expected_information: ClassVar[bool] = True
    accuracy: ClassVar[float] = 1e-8  # of `row_terms`, relative; an integral has less than a closed form
    # Per row: a curvature in the mean below this may be numerical error, on a plateau that has no maximum.
    least_curvature: ClassVar[float] = 0.0
    is_costly: ClassVar[bool] = False  # a row takes tens of times as long as a closed form does
    gathered_as: ClassVar[str | None] = None  # shows the predictors after the second, all constants, as one submodel

    def __post_init__(self) -> None:
        require_choice(f"link for the {self.name} family:", self.link, self.links)
        spread = self.place_of(Role.SPREAD)
        if spread is not None:
            require_choice(f"{self.submodels[spread]} link", self.precision_link, POSITIVE_LINKS)
        elif self.precision_link != "log":
            raise DataError(f"The {self.name} family has no precision or scale. Omit `precision_link`.")
        if self.approximation is not None:
            if not self.approximations:
                raise DataError(f"The {self.name} family offers no approximation. Omit `approximation`.")
            require_choice("approximation", self.approximation, self.approximations)

    @property
    def declared_predictors(self) -> tuple[Predictor, ...]:
        """The family's linear predictors, in the order in which every method takes their values."""
        return (MEAN, PRECISION)

    @property
    def submodels(self) -> tuple[str, ...]:
        """The predictors' names."""
        return tuple(predictor.name for predictor in self.declared_predictors)

    def place_of(self, role: Role) -> int | None:
        """The index of the first predictor with this role, or None if the family has none."""
        for place, predictor in enumerate(self.declared_predictors):
            if predictor.role is role:
                return place
        return None

    @property
    def mean_needs(self) -> int:
        """How many of the predictors the mean depends on."""
        return len(self.submodels)

    @property
    def median_needs(self) -> int:
        return len(self.submodels)

    def settled(self, low: bool, high: bool) -> "Family":
        """The family for data that does or does not reach each bound, less any submodel that would be infinite."""
        return self

    @property
    def limit(self) -> "Family | None":
        """What the family tends to as its last predictor falls without end, if data inside the bounds can ask that."""
        return None

    def shown(self, terms: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        """Coefficients' names as users see them, from the names by predictor."""
        if self.gathered_as is None or len(terms) == 2:
            return dict(terms)
        return dict(list(terms.items())[:2]) | {self.gathered_as: tuple(terms)[2:]}

    def supports(self, y: Any) -> Any:
        if self.support is Support.REAL_LINE:
            return abs(y) < np.inf
        if self.support is Support.OPEN_INTERVAL:
            return (y > 0) & (y < 1)
        return (y >= 0) & (y <= 1)

    def is_density_at(self, y: Any) -> Any:
        """Whether the likelihood at y is a density, which depends on the units, and not a probability."""
        inside = (y > 0) & (y < 1)
        if self.support is Support.DISCRETE:
            return inside & False
        return inside | (self.support is not Support.CLOSED_INTERVAL)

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

    def nearest_valid(self, y: Array, predictors: Sequence[Array]) -> tuple[Sequence[Array], Any]:
        """For training by gradients: predictors at which `row_terms` is finite, and whether its value is the truth."""
        return predictors, True

    @property
    def has_bias_formula(self) -> bool:
        return False

    def excess_per_score(self, predictors: Sequence[Array]) -> tuple[Any, Any, Any]:
        """With a bias formula: the excess at (0, 0) and (0, 1) over the first score, and at (1, 1) over the second."""
        raise NotImplementedError

    # Starting values, for NumPy and JAX arrays alike.

    @abstractmethod
    def location_of(self, y: Any) -> Any:
        """The response on the scale on which it is averaged."""

    @abstractmethod
    def location_target(self, location: Any, average: Any) -> Any:
        """A finite value of the first predictor that would reproduce `location` or come near it."""

    @abstractmethod
    def squared_error(self, location: Any, eta: Any) -> tuple[Any, Any]:
        """The squared residual, and the part of its expectation that does not depend on the precision."""

    def precision_from(self, inverse_dispersion: Any) -> Any:
        """The precision, given the ratio of the sums of `squared_error`'s second and first values."""
        return inverse_dispersion

    def start_weights(self, y: Any) -> Any:
        """How much each row says about the location and the spread, or None if all say the same."""
        return None

    def other_targets(self, average: Average) -> tuple[Any, ...]:
        """A starting value for each predictor after the second."""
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

    def log_density(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        """On a bound of a closed interval, the log-probability."""
        possible = self.supports(y)
        values = row_derivatives(self, np.where(possible, y, 0.5), predictors).loglik
        return np.where(~possible | (values < -NEVER / 2), -np.inf, values)

    def scores(self, y: np.ndarray, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        """The scores as (predictors, rows), and each row's information about its first predictor."""
        found = row_derivatives(self, y, predictors, observed=0.0)
        return np.asarray(found.scores), found.curvatures[0, 0]

    def normal_score(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        """The normal quantile of the CDF. Override it to resolve the upper tail beyond 8 standard deviations."""
        return normal_quantile(self.cdf(y, predictors))

    def deviance_residual(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        """As for a normal variable, unless overridden."""
        return self.normal_score(y, predictors)

    def crps(self, y: np.ndarray, predictors: Predictors) -> np.ndarray | None:
        """The continuous ranked probability score, if it has a closed form."""
        return None

    def point_masses(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        """The probability of each bound."""
        return np.zeros(len(predictors[0])), np.zeros(len(predictors[0]))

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


def normal_quantile(below: np.ndarray, above: np.ndarray | None = None) -> np.ndarray:
    """From the smaller of the two tails. One that has underflowed counts as the least that can be told from none."""
    from scipy.special import ndtri

    above = np.maximum(1 - below, np.finfo(float).epsneg) if above is None else above
    return np.where(below < above, 1, -1) * ndtri(np.maximum(np.minimum(below, above), np.finfo(float).tiny))


def pulled_inside(y: Any, average: Any) -> Any:
    """For starting values only: keep extreme responses from dominating least squares on the link scale."""
    xp = namespace(y, average)
    return xp.minimum(xp.maximum(y, 1e-3 * average), 1 - 1e-3 * (1 - average))
