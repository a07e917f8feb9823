"""The methods of a `Fit` that test it and check it. Their modules are imported on use, since start-up time counts."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betajax.data.options import Device
from betajax.data.schema import in_place
from betajax.errors import DataError
from betajax.fitting.fitted import Fitted
from betajax.inference.pvalues import require_level
from betajax.inference.wald import Test
from betajax.results.bootstrap import Bootstrap

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RowLabels = str | ArrayLike  # a column's name, or one label per row


class Analysis:
    """Arrays have one value per row of the training table, and NaN where a row was not fitted."""

    _fitted: Fitted
    _bootstrap: Callable[..., Bootstrap] | None  # it runs as a batch, which only `Model` can reach

    def _by_row(self, values: np.ndarray) -> np.ndarray:
        return in_place(values, self._fitted.training_for("This").dataset.used)

    def wald_test(self, terms: "str | Sequence[str] | Analysis", *, asymptotic: bool = False) -> Test:
        """Test that all these terms are zero. The result has `statistic`, `df` and `p_value`.

        Args:
            terms: Names such as "x" or "precision.x", or the smaller fit that lacks them.
            asymptotic: Whether to take the plain chi-squared test, with no correction for the sample size.

        Example:
            fit.wald_test(["codec", "precision.snr"]).p_value
        """
        from betajax.inference.hypotheses import wald_test

        return wald_test(self._fitted, terms._fitted if isinstance(terms, Analysis) else terms, asymptotic)

    def lr_test(self, terms: "str | Sequence[str] | Analysis", *, asymptotic: bool = False) -> Test:
        """Test some terms by the likelihood ratio. The result has `statistic`, `df` and `p_value`.

        Args:
            terms: Names of the terms to refit without, or a smaller fit that is nested in this one.
            asymptotic: Whether to take the plain chi-squared test, with no correction for the sample size.

        Example:
            fit.lr_test("codec").p_value
        """
        from betajax.inference.hypotheses import lr_test

        return lr_test(self._fitted, terms._fitted if isinstance(terms, Analysis) else terms, asymptotic)

    def test_terms(self, test: Literal["wald", "lr"] = "wald", *, asymptotic: bool = False) -> pd.DataFrame:
        """Test each term of the formula, given all the others.

        Args:
            test: The Wald test, or the likelihood ratio, which refits once for each term.
            asymptotic: Whether to take plain chi-squared tests, with no correction for the sample size.

        Example:
            fit.test_terms("lr").loc["mean"]
        """
        from betajax.inference.hypotheses import test_terms

        tests = test_terms(self._fitted, test, asymptotic)
        index = pd.MultiIndex.from_tuples(list(tests), names=["submodel", "term"])
        return pd.DataFrame(list(tests.values()), index, Test._fields)

    def bootstrap(
        self,
        replicates: int = 2000,
        *,
        cluster: RowLabels | None = None,
        seed: int = 0,
        device: Device = "auto",
        progress: bool | None = None,
    ) -> Bootstrap:
        """Refit to rows, or to whole clusters, that are drawn with replacement.

        Args:
            replicates: How many times to refit.
            cluster: A column's name, or one label per row.
            seed: The same seed gives the same replicates.
            device: Where the refits run.
            progress: Whether to show a progress bar. By default, a long run in a terminal or notebook shows one.

        Example:
            fit.bootstrap(1000, cluster="listener").table()
        """
        self._fitted.training_for("The bootstrap")
        if self._bootstrap is None:
            raise DataError("The bootstrap refits by plain maximum likelihood, but these terms were selected.")
        return self._bootstrap(self._fitted, replicates, cluster, seed, device, progress)

    def marginal_effects(self, level: float = 0.95, *, asymptotic: bool = False) -> pd.DataFrame:
        """The mean's slope in each numeric variable, and its contrasts in each factor, averaged over the rows.

        An effect is NaN if it needs a combination of levels that the data lacks.

        Args:
            level: The intervals' coverage.
            asymptotic: Whether to leave out the correction for the sample size.

        Example:
            fit.marginal_effects().loc["snr"]
        """
        from betajax.inference.marginal import marginal_effects

        return marginal_effects(self._fitted, level, asymptotic)

    def effect_curve(self, variable: str, level: float = 0.95) -> pd.DataFrame:
        """The mean, averaged over up to 1,000 rows, as one variable is set to each of its levels or over its range.

        Args:
            variable: A column that the mean depends on.
            level: The intervals' coverage.

        Example:
            fit.effect_curve("snr")["estimate"]
        """
        from betajax.inference.marginal import effect_curve

        return effect_curve(self._fitted, variable, level)

    def residuals(
        self, kind: Literal["quantile", "pearson", "deviance", "response"] = "quantile", *, seed: int = 0
    ) -> np.ndarray:
        """One residual per row of the training table, or NaN where a row was not fitted.

        Args:
            kind: Quantile residuals are standard normal if the model is right. All but "response" carry the root of
                the row's weight.
            seed: For the quantile residuals of rows on a bound, which are random.

        Example:
            abs(fit.residuals()) > 3
        """
        from betajax.inference.residuals import residuals

        return self._by_row(residuals(self._fitted, kind, seed))

    def leverage(self, *, exact: bool = False) -> np.ndarray:
        """Each row's hat value, as betareg defines it.

        Args:
            exact: Whether to weight by the information, which has φ² where betareg has φ.

        Example:
            fit.leverage().argmax()
        """
        from betajax.inference.residuals import leverage

        return self._by_row(leverage(self._fitted, exact))

    def cooks_distance(self) -> np.ndarray:
        """Each row's influence on the mean's coefficients, as betareg defines it.

        Example:
            fit.cooks_distance().argmax()
        """
        from betajax.inference.residuals import cooks_distance

        return self._by_row(cooks_distance(self._fitted))

    @property
    def pseudo_r_squared(self) -> float:
        """The squared correlation of link(y) with η; or of y with its mean, if y need not lie inside the bounds."""
        from betajax.inference.residuals import pseudo_r_squared

        return pseudo_r_squared(self._fitted)

    def plot_residuals(self, seed: int = 0) -> "Figure":
        """Plot the quantile residuals against the fitted mean, and in row order.

        Args:
            seed: For the residuals of rows on a bound, and for the sample that is drawn of very many rows.

        Example:
            fit.plot_residuals().savefig("residuals.png")
        """
        from betajax.results import plots

        return plots.residuals(self._fitted, seed)

    def plot_qq(self, level: float = 0.95, seed: int = 0) -> "Figure":
        """Plot the quantile residuals against normal quantiles.

        Args:
            level: The envelope's coverage, point by point.
            seed: For the residuals of rows on a bound.

        Example:
            fit.plot_qq().savefig("qq.png")
        """
        from betajax.results import plots

        require_level(level)
        return plots.qq(self._fitted, level, seed)

    def plot_calibration(self, seed: int = 0) -> "Figure":
        """Plot observed against predicted means, and the histogram of the fitted CDF at the responses.

        Args:
            seed: For the rows on a bound.

        Example:
            fit.plot_calibration().savefig("calibration.png")
        """
        from betajax.results import plots

        return plots.calibration(self._fitted, seed)

    def plot_effects(self, variables: str | Sequence[str] | None = None, level: float = 0.95) -> "Figure":
        """Plot an `effect_curve` for each variable.

        Args:
            variables: The default is the first 12 that the mean depends on.
            level: The bands' coverage.

        Example:
            fit.plot_effects(["snr", "codec"]).savefig("effects.png")
        """
        from betajax.results import plots

        return plots.effects(self._fitted, variables, level)
