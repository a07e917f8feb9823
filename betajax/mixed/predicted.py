"""The predicted value of each random effect, given the data."""

import numpy as np

from betajax.mixed.laplace import Evaluation
from betajax.mixed.marginal import Marginal


def predicted_effects(marginal: Marginal, at: Evaluation) -> list[np.ndarray]:
    """Return each effect's estimates and conditional standard deviations, as (2, levels). Row effects come first."""
    data = marginal.data
    rows = at.joint.rows
    sds = at.point[marginal.sd_positions] * marginal.sd_units
    predicted = []

    # Tweedie's formulas give a row effect's mean and variance from the derivatives of the integrated likelihood.
    for predictor, sd in zip(data.row_effects, sds, strict=False):
        mean = sd**2 * rows.score[predictor] / data.weights
        variance = sd**2 - sd**4 * rows.curvature[predictor, predictor] / data.weights
        predicted.append(np.array([mean, np.sqrt(np.maximum(variance, 0))]))

    covariances = marginal.solver.row_covariances(at.factor)
    modes = marginal.by_grouping(at.joint.effects)
    for index, (grouping, sd) in enumerate(zip(data.groupings, marginal.grouping_sds(at.point), strict=True)):
        variance = np.empty(grouping.levels)
        variance[grouping.codes] = covariances[index, index]
        mode = sd * modes[index] + 0.0  # The addition turns -0.0 into 0.0.
        predicted.append(np.array([mode, abs(sd) * np.sqrt(variance)]))
    return predicted
