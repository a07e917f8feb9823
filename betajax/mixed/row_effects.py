"""A row's likelihood with normal noise in its first two predictors integrated out, by adaptive Gauss–Hermite."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.core.families import Family, RowTerms
from betajax.core.families.base import pairs_of
from betajax.runtime.compilation import in_one_pass

NODE_COUNTS = (7, 11, 17, 27, 43, 69, 111, 175)
_MOST_STEPS, _LONGEST_STEP, _SETTLED = 50, 1.5, 1e-3


class Rule(NamedTuple):
    """For each of the two predictors, nodes and log-weights for an integral over the real line, padded."""

    nodes: Any
    log_weights: Any
    counts: Any


@functools.cache
def rule_of(counts: tuple[int, int]) -> Rule:
    """The weights are such that a standard normal density, without its constant, integrates to 1."""
    nodes, log_weights = np.zeros((2, 2, NODE_COUNTS[-1]))
    for axis, count in enumerate(counts):
        points, weights = np.polynomial.hermite_e.hermegauss(count)
        nodes[axis, :count], log_weights[axis, :count] = points, np.log(weights / weights.sum()) + points**2 / 2
    return Rule(nodes, log_weights, np.array(counts, np.int32))


def _climb(
    terms_at: Callable[[Sequence[Array]], RowTerms], sd: Sequence[Any], start: Sequence[Array], axes: Sequence[int]
) -> tuple[list[Array], list[Array], Array]:
    """Each row's mode of the standardised effects along `axes`, their deviations there, and the log-density."""

    def advance(carry: Any) -> Any:
        (at, deviations, _), steps, _ = carry
        terms, at, deviations, moved = terms_at(at), list(at), list(deviations), jnp.zeros(())
        level = terms.loglik - 0.5 * (at[0] ** 2 + at[1] ** 2)
        for k in axes:
            observed, expected = 1 + sd[k] ** 2 * terms.curvature(k, k), 1 + sd[k] ** 2 * terms.information[k, k]
            step = (sd[k] * terms.score[k] - at[k]) / jnp.maximum(observed, expected)
            step /= jnp.maximum(1, jnp.abs(step) * jnp.sqrt(sd[k] ** 2 / (sd[k] ** 2 + 1)) / _LONGEST_STEP)
            at[k], deviations[k] = at[k] + step, lax.rsqrt(jnp.maximum(observed, 0.5 + 0.1 * expected))
            moved = jnp.maximum(moved, jnp.abs(step) / deviations[k])
        *outputs, level, moved = in_one_pass((*at, *deviations, level, moved))
        return (outputs[:2], outputs[2:], level), steps + 1, jnp.any(moved > _SETTLED) & (steps < _MOST_STEPS)

    ones = jnp.ones_like(start[0])
    return lax.while_loop(lambda carry: carry[2], advance, ((list(start), [ones, ones], ones), 0, np.True_))[0]


def marginal_terms(
    family: Family, noisy: tuple[int, ...], response: Any, predictors: Sequence[Array], rule: Rule
) -> RowTerms:
    """The family's predictors are followed by a standard deviation for each of `noisy`. All curvature is observed."""
    count, zeros = len(family.submodels), jnp.zeros_like(predictors[0])
    owners = [*range(count), *noisy]

    def with_effects(given: Sequence[Array]) -> tuple[Callable[[Sequence[Array]], RowTerms], list[Any]]:
        sd = [given[count + noisy.index(k)] if k in noisy else 0.0 for k in (0, 1)]

        def terms_at(at: Sequence[Array]) -> RowTerms:
            return family.row_terms(response, [given[0] + sd[0] * at[0], given[1] + sd[1] * at[1], *given[2:count]])

        return terms_at, sd

    terms_at, frozen = with_effects(predictors)[0], with_effects(lax.stop_gradient(list(predictors)))
    mode, deviations, peak = _climb(*frozen, [zeros, zeros], noisy)

    def add_line(outer: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        """One node of the precision's effect. The mean's nodes adapt to it, since their spread depends on it."""
        second = mode[1] + deviations[1] * rule.nodes[1, outer]
        (centre, _), (width, _), _ = (
            _climb(*frozen, [mode[0], second], (0,)) if noisy == (0, 1) else (mode, deviations, 0)
        )

        def add_node(inner: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
            at = [centre + width * rule.nodes[0, inner], second]
            terms = terms_at(at)
            level = terms.loglik - 0.5 * (at[0] ** 2 + at[1] ** 2) - peak
            weight = width * deviations[1] * jnp.exp(level + rule.log_weights[0, inner] + rule.log_weights[1, outer])
            loadings = [1.0] * count + [at[k] for k in noisy]
            score = [loading * terms.score[k] for loading, k in zip(loadings, owners, strict=True)]
            bends = (
                loadings[k] * loadings[j] * terms.curvature(owners[k], owners[j]) - score[k] * score[j]
                for k, j in pairs_of(len(owners))
            )
            added = (jnp.where(weight > 1e-200, weight * value, 0.0) for value in (1.0, *score, *bends))
            return in_one_pass(tuple(map(jnp.add, sums, added)))

        return lax.fori_loop(np.int32(0), rule.counts[0], add_node, sums)

    pairs = pairs_of(len(owners))
    total, *sums = lax.fori_loop(np.int32(0), rule.counts[1], add_line, (zeros,) * (1 + len(owners) + len(pairs)))
    score = tuple(one / total for one in sums[: len(owners)])
    curvature = {
        (k, j): one / total + score[k] * score[j] for (k, j), one in zip(pairs, sums[len(owners) :], strict=True)
    }
    return RowTerms(peak + jnp.log(total), score, curvature, dict.fromkeys(pairs, 0.0))
