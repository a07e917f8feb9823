"""The data behind a result. It is not saved."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from betajax.data.dataset import Dataset
from betajax.errors import DataError

Held = TypeVar("Held")


class Training(NamedTuple):
    dataset: Dataset
    point: np.ndarray  # the estimate, in the data's whitened coordinates
    refit: Callable[[Dataset], Any] | None = None  # the same estimator on other data, if it is maximum likelihood


def required(held: Held | None, purpose: str) -> Held:
    if held is None:
        raise DataError(f"{purpose} needs the training rows, which a saved model does not hold. Fit it again.")
    return held
