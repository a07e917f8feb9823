"""A data set with random effects, as their estimators take it."""

import numpy as np

from betajax.data.dataset import Dataset
from betajax.data.scales import natural_scale
from betajax.messages import limits
from betajax.mixed.laplace import Problem
from betajax.mixed.structure import Grouping, leaders


def mixed_problem(dataset: Dataset) -> tuple[Problem, np.ndarray]:
    """Also the size of each whitened coefficient's unit in the problem."""
    schema, packed = dataset.schema, dataset.packed
    units = [float(natural_scale(dataset, k)[1]) for k in range(len(schema.sizes))]
    pairs = list(zip(schema.effects, dataset.codes, strict=True))
    problem = Problem(
        schema.family,
        dataset.response,
        dataset.weights,
        [unit * packed.matrix(k) for k, unit in enumerate(units)],
        [0.0 if one is None else packed.layout.unpack(one) for one in packed.rows.blocks.offsets],
        units,
        [Grouping(effect.predictor, codes, len(effect.levels)) for effect, codes in pairs if effect.columns],
        tuple(effect.predictor for effect in schema.effects if not effect.columns),
    )
    return problem, np.repeat(units, schema.sizes)


def require_factorable(problem: Problem) -> None:
    lead = leaders(problem.groupings) if problem.groupings else []
    levels = sum(one.levels for index, one in enumerate(problem.groupings) if index not in lead)
    limits.require_within(
        limits.CROSSED_LEVELS, levels, "The levels of all groupings but the largest", "Use fewer, or use sample()."
    )
