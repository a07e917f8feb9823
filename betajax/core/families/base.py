"""A family joins a row likelihood, starting values and a predictive distribution. It never sees a design."""

import numpy as np

from betajax.core.families.predictive import PredictiveDistribution, Predictors
from betajax.core.families.row_likelihood import NEVER, RowLikelihood
from betajax.core.families.starting_values import StartingValues
from betajax.core.row_kernel import row_derivatives


class Family(RowLikelihood, StartingValues, PredictiveDistribution):
    """A distribution of one row's response, on the unit scale, with one linear predictor per submodel.

    A concrete family writes each part as a class, and inherits from those three and from this class.
    Instances are hashable, because they are static arguments of compiled programs.
    """

    def for_bounds_reached(self, low: bool, high: bool) -> "Family":
        """Return the family for data that does or does not reach each bound.

        It lacks any submodel whose estimate would be infinite for such data.
        """
        return self

    @property
    def limit(self) -> "Family | None":
        """The family that this one tends to as its last predictor falls, if data inside the bounds can favour it."""
        return None

    def log_density(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        is_possible = self.supports(y)
        loglik = row_derivatives(self, np.where(is_possible, y, 0.5), predictors).loglik
        return np.where(~is_possible | (loglik < -NEVER / 2), -np.inf, loglik)

    def scores(self, y: np.ndarray, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores as (predictors, rows), and each row's expected information about its location."""
        derivatives = row_derivatives(self, y, predictors, observed=0.0)
        return np.asarray(derivatives.scores), derivatives.curvatures[0, 0]
