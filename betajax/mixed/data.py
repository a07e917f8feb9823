"""A data set with random effects, in the form that its estimators take."""

from typing import Any, NamedTuple

import numpy as np

from betajax.core.families import Family
from betajax.data.dataset import Dataset
from betajax.data.scales import natural_scale
from betajax.mixed.operations import segment_sum


class Grouping(NamedTuple):
    """One random intercept: the predictor that it enters, each row's level, and the number of levels."""

    predictor: int
    codes: np.ndarray
    levels: int

    def total(self, values: Any) -> Any:
        """Sum the rows' values within each level."""
        return segment_sum(values, self.codes, self.levels)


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

    @property
    def coefficient_units(self) -> np.ndarray:
        """For each coefficient, the factor that turns it into the data set's whitened coefficient."""
        return np.repeat(self.units, [design.shape[1] for design in self.designs])


def mixed_data(dataset: Dataset) -> tuple[MixedData, np.ndarray]:
    """Return the data and its `coefficient_units`."""
    schema = dataset.schema
    packed = dataset.packed
    units = [float(natural_scale(dataset, predictor)[1]) for predictor in range(len(schema.sizes))]
    data = MixedData(
        family=schema.family,
        response=dataset.response,
        weights=dataset.weights,
        designs=[np.multiply(unit, packed.matrix(predictor), order="F") for predictor, unit in enumerate(units)],
        offsets=[0.0 if offset is None else packed.layout.unpack(offset) for offset in packed.rows.blocks.offsets],
        units=units,
        groupings=[
            Grouping(effect.predictor, codes, len(effect.levels))
            for effect, codes in zip(schema.effects, dataset.codes, strict=True)
            if effect.columns
        ],
        row_effects=tuple(effect.predictor for effect in schema.effects if not effect.columns),
    )
    return data, data.coefficient_units
