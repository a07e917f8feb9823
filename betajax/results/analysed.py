"""The methods of a `Fit` that go beyond its estimates. Their modules are imported on use: start-up time counts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from betajax.inference.tests import require_level
from betajax.results.prediction import Predictive, in_place

if TYPE_CHECKING:
    from betajax.batch.bootstrap import Bootstrap
    from betajax.inference.hypotheses import Test
    from betajax.results.fit import Fit


class Analysed(Predictive):
    """Arrays have one value per row of the training table, and NaN where a row was not used."""

    @property
    def _fit(self) -> "Fit":
        return cast("Fit", self)

    def _by_row(self, values: np.ndarray) -> np.ndarray:
        return in_place(values, self._dataset("This").used)

    def wald_test(self, terms: "str | Sequence[str] | Fit", *, asymptotic: bool = False) -> "Test":
        """That all these terms are zero. Name them as "x" or "precision.x", or pass the fit that lacks them."""
        from betajax.inference.hypotheses import wald_test

        return wald_test(self._fit, terms, asymptotic)

    def lr_test(self, terms: "str | Sequence[str] | Fit", *, asymptotic: bool = False) -> "Test":
        """The likelihood-ratio test against a nested fit, or against a refit without these terms."""
        from betajax.inference.hypotheses import lr_test

        return lr_test(self._fit, terms, asymptotic)

    def test_terms(self, test: str = "wald", *, asymptotic: bool = False) -> pd.DataFrame:
        """A "wald" or "lr" test of each term of the formula, given all the others."""
        from betajax.inference.hypotheses import test_terms

        return test_terms(self._fit, test, asymptotic)

    def bootstrap(
        self,
        replicates: int = 2000,
        *,
        cluster: Any = None,
        seed: int = 0,
        device: str = "auto",
        progress: bool | None = None,
    ) -> "Bootstrap":
        """Refit to rows, or to whole clusters, drawn with replacement."""
        from betajax.batch.bootstrap import bootstrap

        return bootstrap(self._fit, replicates, cluster, seed, device, progress)

    def marginal_effects(self, level: float = 0.95, *, asymptotic: bool = False) -> pd.DataFrame:
        """The mean's slope in each numeric variable, and its contrasts in each factor, averaged over the rows."""
        from betajax.inference.marginal import marginal_effects

        return marginal_effects(self._fit, level, asymptotic)

    def effect_curve(self, variable: str, level: float = 0.95) -> pd.DataFrame:
        """The mean, averaged over up to 1,000 rows, as one variable is set to each of its levels or over its range."""
        from betajax.inference.marginal import effect_curve

        return effect_curve(self._fit, variable, level)

    def residuals(self, kind: str = "quantile", *, seed: int = 0) -> np.ndarray:
        """`kind` is quantile, pearson, deviance or response. All but the last carry the root of the row's weight."""
        from betajax.inference.residuals import residuals

        return self._by_row(residuals(self._fit, kind, seed))

    def leverage(self, *, exact: bool = False) -> np.ndarray:
        """Hat values as betareg defines them. `exact` weights by the information, which has φ² where they have φ."""
        from betajax.inference.residuals import leverage

        return self._by_row(leverage(self._fit, exact))

    def cooks_distance(self) -> np.ndarray:
        from betajax.inference.residuals import cooks_distance

        return self._by_row(cooks_distance(self._fit))

    @property
    def pseudo_r_squared(self) -> float:
        """The squared correlation of link(y) with η; or of y with its mean, if y need not lie inside the bounds."""
        from betajax.inference.residuals import pseudo_r_squared

        return pseudo_r_squared(self._fit)

    def plot_residuals(self, seed: int = 0) -> Any:
        from betajax.results import plots

        return plots.residuals(self._fit, seed)

    def plot_qq(self, level: float = 0.95, seed: int = 0) -> Any:
        from betajax.results import plots

        require_level(level)
        return plots.qq(self._fit, level, seed)

    def plot_calibration(self, seed: int = 0) -> Any:
        from betajax.results import plots

        return plots.calibration(self._fit, seed)

    def plot_effects(self, variables: Sequence[str] | None = None, level: float = 0.95) -> Any:
        """An `effect_curve` for each variable; by default, for the first 12."""
        from betajax.results import plots

        return plots.effects(self._fit, variables, level)
