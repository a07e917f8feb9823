"""The replicates of a bootstrap, and their intervals."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from betajax.inference.pvalues import require_level
from betajax.messages.wording import require_choice


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """What `Fit.bootstrap` returns.

    Attributes:
        estimate: The fit's own coefficients, by (submodel, term).
        draws: A row per replicate that had a maximum. A bound that a replicate lacks leaves NaN.
        failed: How many replicates had none.
    """

    estimate: pd.Series
    draws: pd.DataFrame
    failed: int

    def table(
        self, level: float = 0.95, method: Literal["bias-corrected", "percentile"] = "bias-corrected"
    ) -> pd.DataFrame:
        """Standard errors and intervals, by (submodel, term).

        Args:
            level: The intervals' coverage.
            method: Efron's bias-corrected intervals, or plain percentiles.

        Example:
            fit.bootstrap().table(0.9)
        """
        from scipy.special import ndtr, ndtri

        require_level(level)
        require_choice("method", method, ("bias-corrected", "percentile"))
        shifts = np.zeros(len(self.estimate))
        if method == "bias-corrected":
            below = ((self.draws < self.estimate).sum() + 0.5) / (self.draws.count() + 1)
            shifts = 2 * ndtri(below.to_numpy())
        shares = ndtr(shifts[:, None] + ndtri([(1 - level) / 2, (1 + level) / 2]))
        lower, upper = np.transpose(list(map(np.nanquantile, self.draws.to_numpy().T, shares)))
        columns = {"estimate": self.estimate, "stderr": self.draws.std(), "lower": lower, "upper": upper}
        return pd.DataFrame(columns | {"replicates": self.draws.count()})

    def __repr__(self) -> str:
        return f"Bootstrap of {len(self.draws):,} replicates; {self.failed:,} more had no maximum\n{self.table()}"
