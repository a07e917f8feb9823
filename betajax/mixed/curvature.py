"""The curvature of the marginal log-likelihood in the parameters, which is minus its Hessian. This runs on the host."""

from typing import Any, NamedTuple

import numpy as np

from betajax.core.row_kernel import pairs_of
from betajax.mixed.laplace import Evaluation, value_and_gradient
from betajax.mixed.marginal import Marginal
from betajax.mixed.modes import Joint, factor_curvature, joint_density

_DIFFERENCE_STEP = 2e-7


class Products(NamedTuple):
    """Cross-products of the designs, weighted by the rows' curvature.

    X holds every predictor's design, and then each grouping's effects as one more term.
    """

    among_terms: np.ndarray  # This is Xᵀ W X.
    with_levels: list[np.ndarray]  # This is Xᵀ W Z for each grouping, as (terms, levels).


def weighted_products(marginal: Marginal, joint: Joint) -> Products:
    """Take the sums over rows that the information needs. They do not involve the standard deviations."""
    curvature = joint.rows.curvature
    designs = list(enumerate(marginal.designs))
    for grouping, effects in zip(marginal.groupings, marginal.by_grouping(joint.effects), strict=True):
        in_units = marginal.data.units[grouping.predictor] * effects
        designs.append((grouping.predictor, in_units[grouping.codes][None]))

    blocks: list[list[Any]] = [[None for _ in designs] for _ in designs]
    for first, second in pairs_of(len(designs)):
        left_predictor, left = designs[first]
        right_predictor, right = designs[second]
        blocks[first][second] = left @ (curvature[left_predictor, right_predictor] * right).T
        blocks[second][first] = blocks[first][second].T

    with_levels = []
    for grouping in marginal.groupings:
        weighted = (curvature[grouping.predictor, predictor] * term for predictor, design in designs for term in design)
        with_levels.append(np.array([grouping.total(values) for values in weighted]))
    return Products(np.concatenate([np.concatenate(row, axis=1) for row in blocks]), with_levels)


def information(
    marginal: Marginal, products: Products, point: np.ndarray, factor: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return Xᵀ W X less the part that the effects take up, and Xᵀ W Z Λ H⁻¹."""
    parts = zip(marginal.grouping_sds(point), products.with_levels, strict=True)
    coupling = np.concatenate([sd * with_levels for sd, with_levels in parts], axis=1)
    solved = marginal.solver.solve(factor, coupling)
    return products.among_terms - coupling @ solved.T, solved


def approximate_curvature(marginal: Marginal, at: Evaluation) -> tuple[np.ndarray, Evaluation]:
    """Return the curvature without the log-determinant's part, and the evaluation with its sensitivity renewed.

    The groupings' standard deviations get their average information. With no groupings the result is exact.
    """
    products = weighted_products(marginal, at.joint)
    if not marginal.groupings:
        return products.among_terms, at
    curvature, solved = information(marginal, products, at.point, at.factor)
    first_sd = sum(marginal.sizes)

    # A standard deviation moves the modes through the rows' predictors, as a coefficient does, and also directly.
    direct = np.zeros_like(solved[first_sd:])
    for index, grouping in enumerate(marginal.groupings):
        score_totals = grouping.total(at.joint.rows.score[grouping.predictor])
        marginal.by_grouping(direct[index])[index][:] = marginal.data.units[grouping.predictor] * score_totals
    sensitivity = -solved
    sensitivity[first_sd:] += marginal.solver.solve(at.factor, direct)

    sds = np.where(at.point[first_sd:] == 0, 1.0, at.point[first_sd:])
    curvature[:first_sd, first_sd:] = 0
    curvature[first_sd:, :first_sd] = 0
    curvature[first_sd:, first_sd:] *= 2
    curvature[first_sd:, first_sd:] += np.diag(np.maximum(-at.gradient[first_sd:] / sds, 0))
    return curvature, at._replace(sensitivity=sensitivity)


def exact_curvature(marginal: Marginal, at: Evaluation) -> tuple[np.ndarray, Evaluation]:
    """Return the whole curvature, and the evaluation with its sensitivity renewed.

    With groupings it takes differences of the gradient. The modes follow their sensitivity, so none is searched for.
    The result holds NaN if the likelihood does not exist right beside the point.
    """
    approximate, at = approximate_curvature(marginal, at)
    if not marginal.groupings:
        return approximate, at
    rows = []
    for step in _DIFFERENCE_STEP * np.eye(len(at.point)):
        point = at.point + step
        joint = joint_density(marginal, point, at.warm_start.guess(point), marginal.fixed_predictors(point))
        with np.errstate(all="ignore"):
            value, gradient = value_and_gradient(
                marginal, joint, factor_curvature(marginal, point, joint.rows.curvature)
            )
        rows.append(np.where(np.isfinite(value), at.gradient - gradient, np.nan) / _DIFFERENCE_STEP)
    differences = np.array(rows)
    return (differences + differences.T) / 2, at
