"""The second part of a family: what least squares needs in order to find starting values."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from betajax.core.families.settings import FamilySettings
from betajax.runtime.backend import namespace

Average = Callable[[Callable[[Any], Any]], Any]  # It maps a function of the response to its mean over the rows.


class StartingValues(FamilySettings):
    """These methods take NumPy and JAX arrays alike."""

    @abstractmethod
    def location_of(self, y: Any) -> Any:
        """Return the response on the scale on which it is averaged."""

    @abstractmethod
    def location_target(self, location: Any, average: Any) -> Any:
        """Return a finite value of the location's predictor that would reproduce `location` or come near it."""

    @abstractmethod
    def squared_error(self, location: Any, eta: Any) -> tuple[Any, Any]:
        """Return the squared residual, and the factor of its expectation that does not depend on the precision."""

    def precision_from(self, inverse_dispersion: Any) -> Any:
        """Return the precision, given the sum of `squared_error`'s factors over the sum of its squared residuals."""
        return inverse_dispersion

    def start_weights(self, y: Any) -> Any:
        """Return how much each row says about the location and the spread, or None if all rows say the same."""
        return None

    def other_targets(self, average: Average) -> tuple[Any, ...]:
        """Return a starting value for each predictor whose role is OTHER."""
        return ()

    @property
    def has_one_maximum(self) -> bool:
        """Whether one start is enough when the spread is constant and no row has high leverage."""
        return False


def pulled_inside(y: Any, average: Any) -> Any:
    """Move extreme responses off the bounds, so that they do not dominate least squares on the link scale."""
    xp = namespace(y, average)
    return xp.minimum(xp.maximum(y, 1e-3 * average), 1 - 1e-3 * (1 - average))
