"""Wald tests and confidence intervals."""

from collections.abc import Iterator

import numpy as np

from betajax.core.likelihood import normal_approximations
from betajax.core.small_sample import Correction, Slice, constant_precision, varying_precision
from betajax.data.dataset import Dataset
from betajax.errors import DataError


def no_correction(size: int) -> Correction:
    return Correction(np.zeros(size), np.ones(size), np.full(size, np.inf))


def small_sample_correction(dataset: Dataset, point: np.ndarray, observed: bool) -> Correction:
    family, packed, sizes = dataset.schema.family, dataset.packed, dataset.schema.sizes
    rows, bases = dataset.schema.counts.used, [whitening.basis for whitening in dataset.whitenings]
    if packed.rows.blocks.has_constant_spread:
        slope = family.precision_power * family.spread_link.dlog(point[sizes[0]])
        return constant_precision(np, rows, sizes, slope / bases[1][0, 0])

    def slices() -> Iterator[Slice]:
        return (Slice(*map(np.asarray, normal_approximations(family, shard, point))) for shard in packed.shards())

    return varying_precision(np, rows, slices, bases, observed)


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
