"""Wald inference on any smooth function of the parameters: a coefficient, a joint hypothesis or a marginal mean."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betajax.core.small_sample import Correction
from betajax.errors import DataError
from betajax.fitting.correction import no_correction
from betajax.fitting.covariance import Covariance
from betajax.fitting.fitted import Fitted
from betajax.inference.pvalues import wald_table


class Test(NamedTuple):
    """The statistic is the plain chi-squared one, on `df` degrees of freedom, whether or not p is corrected."""

    statistic: float
    df: int
    p_value: float


class Uncertainty(NamedTuple):
    """Some coefficients and their covariance, after the small-sample correction."""

    params: np.ndarray
    covariance: Covariance
    df: float

    @classmethod
    def of(cls, fitted: Fitted, columns: Sequence[int], asymptotic: bool, purpose: str) -> "Uncertainty":
        columns = list(columns)
        covariance = fitted.covariance_for(purpose).of(columns)
        if asymptotic:
            return cls(fitted.params[columns], covariance, np.inf)
        bias, inflation, df = (field[columns] for field in fitted.correction)
        # Coefficients' errors can cancel in a function, which they would no longer do if they were inflated unequally.
        submodels = np.repeat(np.arange(len(fitted.schema.sizes)), fitted.schema.sizes)[columns]
        for submodel in np.unique(submodels):
            inflation[submodels == submodel] = inflation[submodels == submodel].max()
        return cls(fitted.params[columns] - bias, covariance.inflated(inflation), float(df.min(initial=np.inf)))

    def stderr_along(self, gradients: np.ndarray) -> np.ndarray:
        """By the delta method, for each row of gradients."""
        everything = slice(None)
        return np.sqrt(self.covariance.between(gradients, everything, gradients, everything))


def coefficient_table(fitted: Fitted, level: float, asymptotic: bool) -> dict[str, np.ndarray]:
    correction = no_correction(len(fitted.params)) if asymptotic else fitted.correction
    return wald_table(fitted.params, fitted.stderr, correction, level)


def function_table(
    fitted: Fitted, values: np.ndarray, gradients: np.ndarray, level: float, asymptotic: bool, purpose: str
) -> dict[str, np.ndarray]:
    """Tests and intervals for functions with these values, and these gradients in the first few coefficients."""
    columns = range(gradients.shape[1])
    stderr = Uncertainty.of(fitted, columns, True, purpose).stderr_along(gradients)
    corrected = Uncertainty.of(fitted, columns, asymptotic, purpose)
    inflation = corrected.stderr_along(gradients) / np.where(stderr > 0, stderr, np.nan)
    return wald_table(values, stderr, Correction(0.0, inflation, np.full(len(values), corrected.df)), level)


def joint_test(fitted: Fitted, columns: Sequence[int], asymptotic: bool) -> Test:
    """The test that all these coefficients are zero."""
    from scipy.special import chdtrc, fdtrc

    count = len(columns)
    plain = Uncertainty.of(fitted, columns, True, "A Wald test")
    statistic = plain.covariance.squared_length(plain.params)
    if np.isnan(statistic):
        raise DataError(
            "These coefficients' covariance is singular: constraints fix them, or there are too few clusters."
        )
    if asymptotic:
        return Test(statistic, count, float(chdtrc(count, statistic)))
    corrected = Uncertainty.of(fitted, columns, False, "A Wald test")
    ratio = corrected.covariance.squared_length(corrected.params) / count
    return Test(statistic, count, float(fdtrc(count, corrected.df, ratio)))
