"""What the three parts of a family share: its links, its predictors and its support."""

import enum
from abc import ABC
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from betajax.core.links import POSITIVE_LINKS, PositiveLink
from betajax.errors import DataError
from betajax.messages.wording import require_choice


class Support(enum.Enum):
    """Which responses can occur, and where their likelihood is a density or a probability."""

    OPEN_INTERVAL = enum.auto()  # a density strictly between the bounds, which default to 0 and 1
    CLOSED_INTERVAL = enum.auto()  # a density between the bounds, and probabilities on them
    REAL_LINE = enum.auto()  # a density anywhere, though within the bounds if the user gives them
    DISCRETE = enum.auto()  # a probability at every value, from one bound to the other

    def is_density_at(self, y: Any) -> Any:
        """Return whether the likelihood at y is a density, which depends on the units, and not a probability."""
        inside = (y > 0) & (y < 1)
        if self is Support.CLOSED_INTERVAL:
            return inside
        # The answer is the same everywhere. Combining it with `inside` gives it the shape and array type of y.
        return inside & False if self is Support.DISCRETE else inside | True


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


@dataclass(frozen=True)
class FamilySettings(ABC):
    """The fields are the user's choices, and are saved with a model. The class attributes describe the family."""

    link: str
    precision_link: str = "log"
    approximation: str | None = None

    name: ClassVar[str]
    support: ClassVar[Support] = Support.OPEN_INTERVAL
    links: ClassVar[tuple[str, ...]]  # The first is the default.
    approximations: ClassVar[tuple[str, ...]] = ()
    precision_power: ClassVar[float] = 1.0  # The precision is the spread parameter to this power.
    others_submodel: ClassVar[str | None] = None  # Users see the OTHER predictors, all constants, as this one submodel.

    def __post_init__(self) -> None:
        require_choice(f"link for the {self.name} family:", self.link, self.links)
        if self.has_spread:
            require_choice(f"{self.submodels[1]} link", self.precision_link, POSITIVE_LINKS)
        elif self.precision_link != "log":
            raise DataError(f"The {self.name} family has no precision or scale. Omit `precision_link`.")
        if self.approximation is not None:
            if not self.approximations:
                raise DataError(f"The {self.name} family offers no approximation. Omit `approximation`.")
            require_choice("approximation", self.approximation, self.approximations)

    @property
    def declared_predictors(self) -> tuple[Predictor, ...]:
        """The family's linear predictors, in the order in which every method takes their values.

        The location comes first, then the spread if there is one, then any others.
        """
        return (MEAN, PRECISION)

    @property
    def submodels(self) -> tuple[str, ...]:
        """The predictors' names."""
        return tuple(predictor.name for predictor in self.declared_predictors)

    @property
    def has_spread(self) -> bool:
        """Whether the second predictor is a precision or a scale. A binomial, for one, has none."""
        return self.place_of(Role.SPREAD) is not None

    @property
    def formula_submodels(self) -> tuple[str, ...]:
        """The location's and any spread's names. Their terms go in the formula, and they can have random effects."""
        return self.submodels[: 1 + self.has_spread]

    @property
    def other_submodels(self) -> tuple[str, ...]:
        """The names of the predictors whose role is OTHER."""
        return self.submodels[1 + self.has_spread :]

    def place_of(self, role: Role) -> int | None:
        """Return the index of the first predictor with this role, or None if the family has none."""
        for place, predictor in enumerate(self.declared_predictors):
            if predictor.role is role:
                return place
        return None

    def terms_by_submodel(self, terms: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        """Turn the coefficients' names by predictor into their names by submodel, as users see them."""
        if self.others_submodel is None:
            return dict(terms)
        others = self.other_submodels
        shown = {name: names for name, names in terms.items() if name not in others}
        gathered = tuple(name for name in terms if name in others)
        if gathered:
            shown[self.others_submodel] = gathered
        return shown

    def supports(self, y: Any) -> Any:
        """Return whether each response lies in the family's range."""
        if self.support is Support.REAL_LINE:
            return abs(y) < np.inf
        if self.support is Support.OPEN_INTERVAL:
            return (y > 0) & (y < 1)
        return (y >= 0) & (y <= 1)

    def is_density_at(self, y: Any) -> Any:
        return self.support.is_density_at(y)

    @property
    def spread_link(self) -> PositiveLink:
        """The link of the precision or scale."""
        return POSITIVE_LINKS[self.precision_link]

    @property
    def has_invalid_predictors(self) -> bool:
        """Whether some finite predictors lie outside the parameter space."""
        return self.link == "log" or self.precision_link != "log"

    @property
    def is_linear_normal(self) -> bool:
        """Whether some fixed function of y is normal with mean η, which makes the mean's conditional conjugate."""
        return False
