"""The small-sample correction of the coefficients' tests in a model with groupings."""

import numpy as np

from betajax.core.small_sample import Correction
from betajax.mixed.curvature import information, weighted_products
from betajax.mixed.maximum import Maximum
from betajax.mixed.modes import factor_curvature
from betajax.solvers.quasi_newton import positive_definite

_DIFFERENCE_STEP = 1e-5
_LEAST_VARIANCE_RATIO = 0.05


def correction_for_groups(best: Maximum, basis: np.ndarray, plain: Correction) -> Correction:
    """Find Satterthwaite's degrees of freedom, and take one step from the variances to their restricted maximum.

    `basis` turns a point's coefficients into the user's, and `plain` is the correction without effects. In a balanced
    normal model with one grouping, the result is close to the exact t test of a between-groups term.
    """
    marginal = best.marginal
    joint = best.evaluation.joint
    products = weighted_products(marginal, joint)
    size = len(basis)
    first_sd = sum(marginal.sizes)

    def log_variances_and_volume(point: np.ndarray) -> np.ndarray:
        """Return each coefficient's log-variance, and then the restricted likelihood's adjustment."""
        factor = factor_curvature(marginal, point, joint.rows.curvature)
        precision = positive_definite(information(marginal, products, point, factor)[0][:size, :size])
        variances = np.einsum("ij,ji->i", basis, np.linalg.solve(precision, basis.T))
        return np.append(np.log(variances), -0.5 * np.linalg.slogdet(precision)[1])

    steps = _DIFFERENCE_STEP * np.eye(len(best.point))[first_sd:]
    moved = np.array([log_variances_and_volume(best.point + step) for step in steps])
    slopes = (moved - log_variances_and_volume(best.point)) / _DIFFERENCE_STEP
    variance_slopes = slopes[:, :-1]
    adjustment_slopes = slopes[:, -1]

    # These are the covariances of the standard deviations with each coefficient's log-variance.
    covariances = best.covariance[first_sd:, first_sd:] @ variance_slopes
    # This is each coefficient's variance at the maximum, over its variance at the restricted maximum.
    variance_ratio = np.clip(1 - adjustment_slopes @ covariances, _LEAST_VARIANCE_RATIO, 1)
    df = 2 * variance_ratio / np.maximum((variance_slopes * covariances).sum(axis=0), 1e-300)
    return Correction(plain.bias, np.maximum(plain.inflation, variance_ratio**-0.5), np.clip(df, 1, plain.df))
