"""Gaussian variational Bayes. Quadrature over each row's predictors makes the bound deterministic.

At the best Gaussian, the expected gradient of the log-posterior is zero, and the precision is its expected curvature.
Natural-gradient steps solve those two equations.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from betajax.bayes.target import Target
from betajax.core.design import coefficient_sums, gradient_and_curvature
from betajax.core.families import Family
from betajax.core.likelihood import Evaluation, Likelihood, split
from betajax.core.row_kernel import row_derivatives, traced_row_derivatives
from betajax.core.rows import Block, HostRows, Rows
from betajax.runtime.backend import cholesky, namespace
from betajax.runtime.compilation import Program

_NODES_PER_PREDICTOR = 7
_MOST_EVALUATIONS = 2000
_USUAL_EVALUATIONS = 8
_SHORTEST_FRACTION = 1e-6
_TOLERANCE = 1e-12  # This is a decrement, which is twice the gain in the bound that a step expects.
_CONVERGED_BELOW = 1e-6


class Gaussian(NamedTuple):
    mean: Any
    root: Any  # The covariance is root @ root.T.


@functools.cache
def normal_nodes(dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes as (dimensions, nodes), and their weights.

    The rule is Gauss–Hermite, or beyond two dimensions, Stroud's rule of degree five.
    """
    if dimensions <= 2:
        points, weights = np.polynomial.hermite_e.hermegauss(_NODES_PER_PREDICTOR)
        grid = np.array(list(itertools.product(range(len(points)), repeat=dimensions))).T
        return points[grid], np.prod(weights[grid] / weights.sum(), axis=0)
    axes = np.hstack([np.eye(dimensions), -np.eye(dimensions)]) * np.sqrt((dimensions + 2) / 2)
    corners = np.array(list(itertools.product((-1, 1), repeat=dimensions))).T
    shares = np.repeat([4, (dimensions - 2) ** 2 / 2**dimensions], [2 * dimensions, 2**dimensions])
    return np.hstack([axes, corners * np.sqrt((dimensions + 2) / (dimensions - 2))]), shares / shares.sum()


def _predictors_at_nodes(block: Block, gaussian: Gaussian, nodes: np.ndarray) -> list[Any]:
    """Return each predictor as (nodes, rows).

    Gram–Schmidt on a row's loadings gives the Cholesky factor of the covariance of its predictors.
    """
    xp = namespace(gaussian.mean)
    means = split(gaussian.mean, block.sizes)
    roots = split(gaussian.root.T, block.sizes)
    axes: list[Any] = []
    predictors = []
    for submodel, design in enumerate(block.designs):
        loading = roots[submodel] @ design.scaled(xp.ones_like(block.weights))
        predictor = block.predictor(submodel, means[submodel])
        for earlier, axis in enumerate(axes):
            along = (loading * axis).sum(axis=0)
            loading = loading - along * axis
            predictor = predictor + nodes[earlier][:, None] * along
        length = xp.sqrt((loading**2).sum(axis=0) + 1e-100)
        axes.append(loading / length)
        predictors.append(predictor + nodes[submodel][:, None] * length)
    return predictors


def _expected_likelihood(family: Family, rows: Rows | HostRows, gaussian: Gaussian) -> Evaluation:
    """Return the log-likelihood, its gradient and its observed curvature, each averaged over the Gaussian."""
    nodes, node_weights = normal_nodes(len(rows.sizes))
    kernel = row_derivatives if isinstance(rows, HostRows) else traced_row_derivatives

    def of_block(block: Block) -> tuple[Any, list[Any]]:
        predictors = _predictors_at_nodes(block, gaussian, nodes)
        weights = namespace(gaussian.mean).broadcast_to(block.weights, predictors[0].shape)
        found = kernel(family, block.response, predictors, weights, 1.0)
        scores = [node_weights @ score for score in found.scores]
        curvatures = {pair: node_weights @ curvature for pair, curvature in found.curvatures.items()}
        return (node_weights @ found.loglik).sum(), coefficient_sums(block.designs, scores, curvatures)

    value, sums = Likelihood.of(family, rows).rows.total(of_block)
    return Evaluation(value, *gradient_and_curvature(sums))


_fused_expected_likelihood = Program(_expected_likelihood)


def _expectation(target: Target, evaluations: int) -> Callable[[Gaussian], Evaluation]:
    """Choose the route for about that many evaluations of the expected likelihood."""
    nodes = len(normal_nodes(len(target.data.rows.sizes))[1])
    rows = target.rows_for("variational", evaluations * nodes)
    if isinstance(rows, HostRows):
        return functools.partial(_expected_likelihood, target.family, rows)
    return lambda gaussian: jax.device_get(_fused_expected_likelihood(target.family, rows, gaussian))


def _covariance_root(precision: np.ndarray) -> np.ndarray:
    """The result holds NaN if the precision is not positive definite."""
    return np.linalg.inv(cholesky(precision)).T


def laplace_gaussian(mean: np.ndarray, precision: np.ndarray) -> Gaussian:
    return Gaussian(mean, _covariance_root(precision))


class Iterate(NamedTuple):
    """A Gaussian on the way to the best one, with the step that leads on from it."""

    gaussian: Gaussian
    precision: np.ndarray  # It is a full matrix even under mean-field, where it only guides the mean's steps.
    bound: float
    mean_step: np.ndarray
    precision_step: np.ndarray
    residual: np.ndarray  # These are both steps as one vector, in units in which the bound's curvature is near 1.

    @property
    def decrement(self) -> float:
        return float(self.residual @ self.residual)

    @property
    def has_converged(self) -> bool:
        return bool(np.isfinite(self.bound) and self.decrement < _CONVERGED_BELOW)


def _iterate_at(
    target: Target,
    expectation: Callable[[Gaussian], Evaluation],
    independent: np.ndarray | None,
    mean: np.ndarray,
    precision: np.ndarray,
) -> Iterate:
    prior = target.prior
    full_root = _covariance_root(precision)
    root = full_root
    if independent is not None:
        root = independent / np.sqrt((independent * (precision @ independent)).sum(axis=0))
    gaussian = Gaussian(mean, root)
    expected = expectation(gaussian)
    expected_log_prior = prior.log_density(mean) - 0.5 * np.sum((prior.matrix @ root) ** 2)
    entropy = np.linalg.slogdet(root)[1]

    whitened_gradient = (expected.gradient + prior.gradient(mean)) @ full_root
    precision_step = expected.curvature + prior.precision() - precision
    relative_step = root.T @ precision_step @ root
    free_entries = relative_step.ravel() if independent is None else relative_step.diagonal()
    return Iterate(
        gaussian,
        precision,
        bound=expected.value + expected_log_prior + entropy,
        mean_step=full_root @ whitened_gradient,
        precision_step=precision_step,
        residual=np.concatenate([whitened_gradient, free_entries / np.sqrt(2)]),
    )


def maximize_bound(
    target: Target,
    mean: np.ndarray,
    precision: np.ndarray,
    independent: np.ndarray | None = None,
    most_evaluations: int = _MOST_EVALUATIONS,
    report: Callable[[int], None] = lambda _: None,
) -> Iterate:
    """Go from the Gaussian with this mean and precision to the one with the greatest bound.

    For mean-field, the columns of `independent` are the directions along which the Gaussian must be independent.
    """
    expectation = _expectation(target, min(most_evaluations, _USUAL_EVALUATIONS))
    iterate_at = functools.partial(_iterate_at, target, expectation, independent)
    fraction = 1.0
    with np.errstate(all="ignore"):
        best = iterate_at(mean, precision)
        for _ in range(most_evaluations - 1):
            report(1)
            if not best.decrement > _TOLERANCE or fraction < _SHORTEST_FRACTION:
                break
            trial = iterate_at(
                best.gaussian.mean + fraction * best.mean_step, best.precision + fraction * best.precision_step
            )
            # The rule's error can hide the last gains in the bound, so a smaller residual counts as progress too.
            is_better = trial.bound > best.bound or trial.decrement < best.decrement
            if not (is_better and np.isfinite(trial.bound + trial.decrement)):
                fraction /= 3
                continue
            # The share of the residual that this step removed says how long the step should have been.
            removed = 1 - trial.residual @ best.residual / best.decrement
            fraction = min(fraction / np.clip(removed, 0.5, 2.0), 1.0)
            best = trial
    return best
