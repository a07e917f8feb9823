"""The natural size of each linear predictor."""

import numpy as np

from betajax.core.families import Support
from betajax.data.dataset import Dataset


def natural_scale(dataset: Dataset, index: int) -> tuple[float, float]:
    """Where a submodel's predictor is expected to lie, and what counts as one unit of it."""
    family, response = dataset.schema.family, dataset.response
    in_own_units = family.support is Support.REAL_LINE
    if index == 0 and family.link == "identity":
        return response.mean(), response.std()
    if index == 1 and family.precision_link != "log":
        typical = response.std() if in_own_units else 1e3 if family.precision_power > 0 else 1.0
        return 0.0, typical**family.spread_link.power
    return (np.log(response.std()) if index == 1 and in_own_units else 0.0), 1.0
