"""Whether the likelihoods of several models are of the same thing."""

import functools
from collections.abc import Sequence

import numpy as np

from betajax.data.dataset import Dataset
from betajax.data.schema import Schema
from betajax.errors import DataError


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    return bool((np.isclose(first, second, rtol=1e-9, atol=1e-12) | np.isnan(first + second)).all())


def require_comparable(schemas: Sequence[Schema], datasets: Sequence[Dataset | None]) -> None:
    """A saved model has no data set, so only its names can be compared."""
    if len({schema.response.is_squeezed for schema in schemas}) > 1:
        raise DataError(
            "A likelihood of squeezed data is not one of the data itself. Compare by CRPS, with bj.evaluate."
        )
    if len({schema.observations for schema in schemas}) > 1:
        counts = " and ".join(dict.fromkeys(f"{schema.observations:,}" for schema in schemas))
        raise DataError(f"The models use different rows ({counts}). Drop the rows that any of them lacks, and refit.")
    if len({schema.rows_with_density for schema in schemas}) > 1:
        raise DataError(
            "Rows on a bound have a probability in some of these models and a density in others, so their likelihoods "
            "cannot be compared. Compare by CRPS, with bj.evaluate."
        )
    held = [dataset.observed() for dataset in datasets if dataset is not None]
    same_values = all(map(functools.partial(_agree, held[0]), held)) if held else True
    same_names = len({(schema.response.name, schema.weights) for schema in schemas}) == 1
    if not same_values or not (len(held) == len(schemas) or same_names):
        raise DataError(
            "The models have different responses or weights. Fit each to the same column, in the same units."
        )
