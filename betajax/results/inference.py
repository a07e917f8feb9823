"""Wald tests and confidence intervals."""

import numpy as np

from betajax.core.likelihood import location_information, split
from betajax.core.small_sample import Correction, correct_location
from betajax.data.dataset import Dataset
from betajax.errors import DataError


def no_correction(size: int) -> Correction:
    return Correction(np.zeros(size), np.ones(size), np.full(size, np.inf))


def small_sample_correction(dataset: Dataset, whitened: np.ndarray, observed: bool) -> Correction:
    family, packed, sizes = dataset.schema.family, dataset.packed, dataset.schema.sizes
    rows, location_size = dataset.schema.counts.used, sizes[0]
    residual_df = rows - location_size
    correction = Correction(
        np.zeros(len(whitened)), np.full(len(whitened), np.sqrt(rows / residual_df)), np.full(len(whitened), residual_df, float)
    )
    bias, inflation, df = (split(field, sizes) for field in correction)

    slope = family.precision_power * family.spread_link.dlog(dataset.predictors(whitened)[1])
    spread_basis, upper = np.linalg.qr(packed.matrix(1) * np.reshape(slope, (-1, 1)))
    leverage = np.full(rows, location_size / rows)
    if np.ptp(spread_basis, axis=0).max() > 1e-9:
        information = packed.layout.unpack(np.asarray(location_information(family, packed.rows, whitened)))
        weighted_design = packed.matrix(0) * np.sqrt(information)[:, None]
        inflation[0][:], df[0][:], leverage = correct_location(
            weighted_design, spread_basis, dataset.whitenings[0].basis.T, observed
        )
    # Maximum likelihood overstates each row's log-precision by about its leverage.
    overstatement = leverage * np.log(rows / residual_df) * rows / location_size
    bias[1][:] = dataset.whitenings[1].basis @ np.linalg.solve(upper, spread_basis.T @ overstatement)
    return correction


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise DataError(f"The level must be between 0 and 1, such as 0.95, not {level!r}.")


def wald_table(estimate: np.ndarray, stderr: np.ndarray, correction: Correction, level: float) -> dict[str, np.ndarray]:
    from scipy.special import stdtr, stdtrit

    require_level(level)
    centre, spread = estimate - correction.bias, stderr * correction.inflation
    reach = -stdtrit(correction.df, (1 - level) / 2) * spread
    return {
        "estimate": estimate,
        "stderr": stderr,
        "statistic": centre / spread,
        "df": correction.df,
        "p_value": 2 * stdtr(correction.df, -np.abs(centre / spread)),
        "lower": centre - reach,
        "upper": centre + reach,
    }
