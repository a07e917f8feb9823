"""Users' budgets, checked and laid out by submodel."""

import itertools
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import require_choice, require_whole
from betajax.selection.standardised import Standardised

_MEAN_BUDGETS = 30
_OTHER_BUDGETS = 7
_SPACING_POWER = 2.3  # budgets lie closer together near zero, where terms enter quickly


def _by_submodel(given: Any, submodels: Sequence[str]) -> Mapping[str, Any]:
    """A bare value is the first submodel's."""
    if not isinstance(given, Mapping):
        return {submodels[0]: given}
    for submodel in given:
        require_choice("submodel", submodel, submodels)
    return given


def _checked(budget: Any, submodel: str) -> float:
    if not isinstance(budget, Real) or not float(budget) >= 0:
        raise DataError(f"The {submodel} budget must be a number, 0 or more, not {budget!r}.")
    return float(budget)


def read_budget(given: Any, submodels: Sequence[str]) -> np.ndarray:
    """One budget per submodel, which is infinite where none is given."""
    budgets = _by_submodel(given, submodels)
    return np.array([_checked(budgets.get(submodel, np.inf), submodel) for submodel in submodels])


class Grid(NamedTuple):
    """The budgets to try for each submodel, in rising order."""

    values: list[np.ndarray]
    is_relative: list[bool]  # whether the values are shares of what a pilot estimate spends

    @property
    def size(self) -> int:
        return math.prod(len(values) for values in self.values)

    def scaled(self, pilot_spending: np.ndarray) -> "Grid":
        values = [
            np.unique(values * spent) if is_relative else values
            for values, is_relative, spent in zip(self.values, self.is_relative, pilot_spending, strict=True)
        ]
        return Grid(values, [False for _ in values])

    def combinations(self) -> np.ndarray:
        """(combinations, submodels), with the first submodel's budget varying fastest."""
        return np.array(list(itertools.product(*self.values[::-1])))[:, ::-1]


def read_grid(given: Any, data: Standardised) -> Grid:
    """`given` is a number of budgets, their values, or a dict of either by submodel."""
    submodels = list(data.dataset.schema.columns)
    requests = _by_submodel(given, submodels)
    grid = Grid([], [])
    for index, submodel in enumerate(submodels):
        request = requests.get(submodel, _OTHER_BUDGETS if index else _MEAN_BUDGETS)
        is_count = not np.ndim(request)
        if is_count:
            require_whole("number of budgets", request, least=2)
            limits.require_within(limits.PATH_FITS, request, "The number of budgets", "Use fewer.")
            values = np.linspace(0, 1, request) ** _SPACING_POWER
        else:
            values = np.unique([_checked(budget, submodel) for budget in request])
        is_used = bool(data.has_budget[index]) and len(values) > 0
        grid.values.append(values if is_used else np.zeros(1))
        grid.is_relative.append(is_used and is_count)
    return grid
