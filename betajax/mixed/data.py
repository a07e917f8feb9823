"""A data set with random effects, in the form that its estimators take."""

from typing import Any, NamedTuple

import numpy as np

from betajax.core.families import Family
from betajax.data.dataset import Dataset
from betajax.data.scales import natural_scale


class Grouping(NamedTuple):
    """One random intercept: the predictor that it enters, each row's level, and the number of levels."""

    predictor: int
    codes: np.ndarray
    levels: int

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sum the rows' values within each level."""
        return np.bincount(self.codes, values, self.levels)


class MixedData(NamedTuple):
    """The rows, designs and groupings of a model with random effects."""

    family: Family
    response: np.ndarray
    weights: np.ndarray
    designs: list[np.ndarray]  # Each is (rows, terms), scaled so that a coefficient of 1 is a large effect.
    offsets: list[Any]
    units: list[float]  # A predictor's coefficients and standard deviations are counted in its unit.
    groupings: list[Grouping]
    row_effects: tuple[int, ...]  # These predictors have a random effect in every row.


def mixed_data(dataset: Dataset) -> tuple[MixedData, np.ndarray]:
    """Return the data, and for each coefficient the factor that turns it into the data set's whitened coefficient."""
    schema = dataset.schema
    packed = dataset.packed
    units = [float(natural_scale(dataset, predictor)[1]) for predictor in range(len(schema.sizes))]
    data = MixedData(
        family=schema.family,
        response=dataset.response,
        weights=dataset.weights,
        designs=[unit * packed.matrix(predictor) for predictor, unit in enumerate(units)],
        offsets=[0.0 if offset is None else packed.layout.unpack(offset) for offset in packed.rows.blocks.offsets],
        units=units,
        groupings=[
            Grouping(effect.predictor, codes, len(effect.levels))
            for effect, codes in zip(schema.effects, dataset.codes, strict=True)
            if effect.columns
        ],
        row_effects=tuple(effect.predictor for effect in schema.effects if not effect.columns),
    )
    return data, np.repeat(units, schema.sizes)
