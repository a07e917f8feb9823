"""statsmodels' least squares: the closed form of a Gaussian fit with a constant scale."""

from collections.abc import Callable
from typing import Any

from statsmodels.regression.linear_model import OLS

FAMILIES = ("gaussian",)


def fit(problem: Any, case: Any) -> Callable[[], float]:
    def run() -> float:
        result = OLS(problem.y, problem.X).fit()
        assert len(result.bse)
        return result.llf

    return run
