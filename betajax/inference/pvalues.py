"""From estimates and likelihoods to p-values, intervals and false discovery rates, for single fits and batches."""

from typing import Any

import numpy as np

from betajax.core.small_sample import Correction
from betajax.errors import DataError


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise DataError(f"The level must be between 0 and 1, such as 0.95, not {level!r}.")


def critical_value(df: Any, level: float) -> Any:
    """How many standard errors a central interval reaches to each side."""
    from scipy.special import stdtrit

    require_level(level)
    return -stdtrit(df, (1 - level) / 2)


def wald_test(estimate: np.ndarray, stderr: np.ndarray, correction: Correction) -> tuple[np.ndarray, np.ndarray]:
    """The statistics and their p-values."""
    from scipy.special import stdtr

    statistic = (estimate - correction.bias) / (stderr * correction.inflation)
    return statistic, 2 * stdtr(correction.df, -np.abs(statistic))


def wald_table(estimate: np.ndarray, stderr: np.ndarray, correction: Correction, level: float) -> dict[str, np.ndarray]:
    """A quantity that is fixed, with an error of zero, has no test and no interval."""
    stderr = np.where(stderr > 0, stderr, np.nan)
    statistic, p_value = wald_test(estimate, stderr, correction)
    half_width = critical_value(correction.df, level) * stderr * correction.inflation
    return {
        "estimate": estimate,
        "stderr": stderr,
        "statistic": statistic,
        "df": correction.df,
        "p_value": p_value,
        "lower": estimate - correction.bias - half_width,
        "upper": estimate - correction.bias + half_width,
    }


def likelihood_ratio_test(
    full: np.ndarray, reduced: np.ndarray, restrictions: np.ndarray, correction: Correction | None
) -> dict[str, np.ndarray]:
    """One test per model. `correction` has a column for each tested coefficient; None is the chi-squared test.

    The statistic is turned into the F that it would equal in a normal model with the correction's degrees of freedom.
    """
    from scipy.special import chdtrc, fdtrc

    # A reduced model can stand higher, on a spike that the ranking by mass passed over. That is no evidence.
    statistic = np.where(restrictions > 0, np.maximum(2 * (full - reduced), 0), np.nan)
    if correction is None:
        return {"statistic": statistic, "df": restrictions, "p": chdtrc(restrictions, statistic)}
    df = np.fmin.reduce(correction.df, axis=1)
    inflation = np.fmax.reduce(correction.inflation, axis=1)
    with np.errstate(over="ignore", invalid="ignore"):
        ratio = np.expm1(statistic / (df * inflation**2)) * df / restrictions
    return {"statistic": statistic, "df": restrictions, "p": fdtrc(restrictions, df, ratio)}


def q_values(p_values: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's adjustment. NaN stays NaN, and is not counted."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = p_values[order] * len(order) / np.arange(1, len(order) + 1)
    result = np.full(len(p_values), np.nan)
    result[order] = np.minimum.accumulate(adjusted[::-1])[::-1]
    return result
