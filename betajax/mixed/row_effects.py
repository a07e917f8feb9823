"""A row's likelihood with normal effects in its first two predictors integrated out, by adaptive Gauss–Hermite.

Each row has a standardised effect on two axes: 0 for the mean's predictor, and 1 for the precision's. An axis that has
no effect in the model has a standard deviation of zero and a single node.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.core.families import Family, RowTerms
from betajax.core.row_kernel import pairs_of
from betajax.runtime.compilation import in_one_pass

NODE_COUNTS = (7, 11, 17, 27, 43, 69, 111, 175)
_MOST_STEPS = 50
_LONGEST_STEP = 1.5
_MODE_TOLERANCE = 1e-3  # This is counted in conditional standard deviations.
_LEAST_WEIGHT = 1e-200  # A node with less weight is left out, since its derivatives may not be finite.


class QuadratureRule(NamedTuple):
    """The nodes and log-weights of each axis. They are padded, so that one program serves every number of nodes."""

    nodes: Any
    log_weights: Any
    counts: Any


@functools.cache
def quadrature_rule(counts: tuple[int, ...]) -> QuadratureRule:
    """Make a rule under which a standard normal density, without its constant, integrates to 1."""
    nodes = np.zeros((2, NODE_COUNTS[-1]))
    log_weights = np.zeros_like(nodes)
    for axis, count in enumerate(counts):
        points, weights = np.polynomial.hermite_e.hermegauss(count)
        nodes[axis, :count] = points
        log_weights[axis, :count] = np.log(weights / weights.sum()) + points**2 / 2
    return QuadratureRule(nodes, log_weights, np.array(counts, np.int32))


class _Integrand(NamedTuple):
    """The joint density of each row's response and its two standardised effects."""

    family: Family
    response: Any
    predictors: Sequence[Array]
    sd: Sequence[Any]

    def at(self, effects: Sequence[Array]) -> tuple[Array, RowTerms]:
        """Return the joint log-density, and the family's terms."""
        shifted = [self.predictors[axis] + self.sd[axis] * effects[axis] for axis in (0, 1)]
        terms = self.family.row_terms(self.response, [*shifted, *self.predictors[2:]])
        return terms.loglik - 0.5 * (effects[0] ** 2 + effects[1] ** 2), terms


class _Mode(NamedTuple):
    """Where the integrand peaks on each axis, its width on each axis, and its logarithm there."""

    effects: list[Array]
    widths: list[Array]
    log_density: Array


def _find_mode(integrand: _Integrand, start: Sequence[Array], axes: Sequence[int]) -> _Mode:
    """Take damped Newton steps along `axes` until no row moves."""

    def advance(state: tuple[_Mode, Any, Any]) -> tuple[_Mode, Any, Any]:
        mode, steps, _ = state
        log_density, terms = integrand.at(mode.effects)
        effects = list(mode.effects)
        widths = list(mode.widths)
        moved = jnp.zeros(())
        for axis in axes:
            sd = integrand.sd[axis]
            observed = 1 + sd**2 * terms.curvature(axis, axis)
            expected = 1 + sd**2 * terms.information[axis, axis]
            step = (sd * terms.score[axis] - effects[axis]) / jnp.maximum(observed, expected)
            step /= jnp.maximum(1, jnp.abs(step) * jnp.sqrt(sd**2 / (sd**2 + 1)) / _LONGEST_STEP)
            effects[axis] += step
            widths[axis] = lax.rsqrt(jnp.maximum(observed, 0.5 + 0.1 * expected))
            moved = jnp.maximum(moved, jnp.abs(step) / widths[axis])
        *fused, log_density, moved = in_one_pass((*effects, *widths, log_density, moved))
        is_moving = jnp.any(moved > _MODE_TOLERANCE) & (steps < _MOST_STEPS)
        return _Mode(fused[:2], fused[2:], log_density), steps + 1, is_moving

    ones = jnp.ones_like(start[0])
    first = _Mode(list(start), [ones, ones], ones)
    return lax.while_loop(lambda state: state[2], advance, (first, 0, np.True_))[0]


def integrated_terms(
    family: Family, row_effects: tuple[int, ...], response: Any, predictors: Sequence[Array], rule: QuadratureRule
) -> RowTerms:
    """Return the logarithm of each row's integral, with its score and its observed curvature.

    `predictors` holds the family's predictors, and then a standard deviation for each of `row_effects`. The
    derivatives are in all of these.
    """
    count = len(family.submodels)
    acts_on = [*range(count), *row_effects]  # Each of `predictors` moves this predictor of the family.
    pairs = pairs_of(len(acts_on))

    def integrand_at(values: Sequence[Array]) -> _Integrand:
        sd = dict(zip(row_effects, values[count:], strict=True))
        return _Integrand(family, response, values[:count], [sd.get(axis, 0.0) for axis in (0, 1)])

    integrand = integrand_at(predictors)
    # The integral does not depend on where its nodes lie, so their placement is not differentiated.
    frozen = integrand_at(lax.stop_gradient(list(predictors)))
    zeros = jnp.zeros_like(predictors[0])
    mode = _find_mode(frozen, [zeros, zeros], row_effects)

    def add_line(outer: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        """Add the nodes that share one value of the precision's effect. Their spread depends on that value."""
        precision_effect = mode.effects[1] + mode.widths[1] * rule.nodes[1, outer]
        line = _find_mode(frozen, [mode.effects[0], precision_effect], (0,)) if row_effects == (0, 1) else mode

        def add_node(inner: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
            effects = [line.effects[0] + line.widths[0] * rule.nodes[0, inner], precision_effect]
            log_density, terms = integrand.at(effects)
            log_weight = log_density - mode.log_density + rule.log_weights[0, inner] + rule.log_weights[1, outer]
            weight = line.widths[0] * mode.widths[1] * jnp.exp(log_weight)
            loadings = [effects[axis] if index >= count else 1.0 for index, axis in enumerate(acts_on)]
            score = [loading * terms.score[axis] for loading, axis in zip(loadings, acts_on, strict=True)]
            second_moments = (
                loadings[k] * loadings[j] * terms.curvature(acts_on[k], acts_on[j]) - score[k] * score[j]
                for k, j in pairs
            )
            added = (jnp.where(weight > _LEAST_WEIGHT, weight * value, 0.0) for value in (1.0, *score, *second_moments))
            return in_one_pass(tuple(map(jnp.add, sums, added)))

        return lax.fori_loop(np.int32(0), rule.counts[0], add_node, sums)

    empty = tuple(zeros for _ in range(1 + len(acts_on) + len(pairs)))
    total, *sums = lax.fori_loop(np.int32(0), rule.counts[1], add_line, empty)
    means = [value / total for value in sums]
    score = tuple(means[: len(acts_on)])
    curvature = {(k, j): mean + score[k] * score[j] for (k, j), mean in zip(pairs, means[len(acts_on) :], strict=True)}
    return RowTerms(mode.log_density + jnp.log(total), score, curvature, dict.fromkeys(pairs, 0.0))
