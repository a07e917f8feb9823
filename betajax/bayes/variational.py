"""Gaussian variational Bayes. Quadrature over each row's predictors makes the bound deterministic."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.bayes.prior_density import Prior
from betajax.core.families import Family
from betajax.core.likelihood import Likelihood, split
from betajax.core.rows import Block, Rows
from betajax.runtime.compilation import Program

_NODES_PER_PREDICTOR = 7
_MOST_EVALUATIONS = 2000
_TOLERANCE = 1e-10  # in the bound itself
CONVERGED_BELOW = 1e-6


class Gaussian(NamedTuple):
    mean: Any
    root: Any  # the covariance is root @ root.T


def normal_nodes(dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """(dimensions, nodes) and weights: Gauss–Hermite, or beyond two dimensions, Stroud's rule of degree five."""
    if dimensions <= 2:
        points, weights = np.polynomial.hermite_e.hermegauss(_NODES_PER_PREDICTOR)
        grid = np.array(list(itertools.product(range(len(points)), repeat=dimensions))).T
        return points[grid], np.prod(weights[grid] / weights.sum(), axis=0)
    axes = np.hstack([np.eye(dimensions), -np.eye(dimensions)]) * np.sqrt((dimensions + 2) / 2)
    corners = np.array(list(itertools.product((-1, 1), repeat=dimensions))).T
    shares = np.repeat([4, (dimensions - 2) ** 2 / 2**dimensions], [2 * dimensions, 2**dimensions])
    return np.hstack([axes, corners * np.sqrt((dimensions + 2) / (dimensions - 2))]), shares / shares.sum()


def _expected_loglik(likelihood: Likelihood, block: Block, q: Gaussian) -> Array:
    sizes = likelihood.rows.sizes
    nodes, weights = normal_nodes(len(sizes))
    ones = jnp.ones_like(block.weights)
    # Gram–Schmidt on each row's loadings gives the Cholesky factor of its predictors' covariance.
    axes: list[Array] = []
    predictors = []
    for k, (mean, root) in enumerate(zip(split(q.mean, sizes), split(q.root.T, sizes), strict=True)):
        loading, value = root @ block.designs[k].scaled(ones), block.predictor(k, mean)
        for node, axis in zip(nodes, axes, strict=False):
            along = jnp.sum(loading * axis, axis=0)
            loading, value = loading - along * axis, value + node[:, None] * along
        length = jnp.sqrt(jnp.sum(loading**2, axis=0) + 1e-100)
        axes.append(loading / length)
        predictors.append(value + nodes[k][:, None] * length)

    # The closed-form score stands in for differentiating the density.
    held = lax.stop_gradient(predictors)
    terms = likelihood.family.row_terms(block.response, held)
    changes = (
        block.weigh(score) * (free - fixed) for score, free, fixed in zip(terms.score, predictors, held, strict=True)
    )
    return jnp.sum(weights @ sum(changes, block.weigh(terms.loglik)))


@Program
def maximize_bound(method: tuple[Family, bool], rows: Rows, prior: Prior, laplace: Gaussian, start_root: Any) -> Any:
    """The best Gaussian whose root is `start_root` times a lower-triangular (full-rank) or diagonal matrix.

    Also returns the bound, and the gain that the next step expects.
    """
    from betajax.solvers.lbfgs import run_lbfgs

    family, full_rank = method
    likelihood, size = Likelihood.of(family, rows), len(laplace.mean)

    def unpack(position: Array) -> tuple[Gaussian, Array]:
        """Coordinates in which the bound's curvature is near the identity."""
        log_scales = position[size : 2 * size] / np.sqrt(2)
        factor = jnp.diag(jnp.exp(log_scales))
        if full_rank:
            factor = factor.at[np.tril_indices(size, -1)].set(position[2 * size :])
        return Gaussian(laplace.mean + laplace.root @ position[:size], start_root @ factor), jnp.sum(log_scales)

    def prior_and_entropy(position: Array) -> Array:
        q, entropy = unpack(position)
        return prior.log_density(q.mean) - 0.5 * jnp.sum((prior.matrix @ q.root) ** 2) + entropy

    def bound(position: Array) -> tuple[Array, Array]:
        q, pull_back = jax.vjp(lambda at: unpack(at)[0], position)
        value, slope = likelihood.rows.total(
            lambda block: jax.value_and_grad(_expected_loglik, 2)(likelihood, block, q)
        )
        rest, gradient = jax.value_and_grad(prior_and_entropy)(position)
        return value + rest, pull_back(slope)[0] + gradient

    origin = jnp.zeros(2 * size + full_rank * size * (size - 1) // 2)
    run = run_lbfgs(bound, -np.inf, origin, 1e-13 * likelihood.total_weight(), _TOLERANCE, _MOST_EVALUATIONS)
    return unpack(run.position)[0], run.value, run.slope
