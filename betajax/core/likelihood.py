"""The likelihood: a family joined to designs, weights and offsets, with closed-form derivatives."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from betajax.core.design import Constant, cross_products
from betajax.core.families import Family, RowTerms
from betajax.core.rows import Block, Rows
from betajax.core.small_sample import Slice
from betajax.runtime.compilation import Program, in_one_pass


class Evaluation(NamedTuple):
    value: Array
    gradient: Array
    curvature: Array  # the information: minus the Hessian, or its expectation


def split(coef: Any, sizes: Sequence[int]) -> list[Any]:
    """One slice of the last axis per submodel."""
    return [coef[..., start:stop] for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


class Likelihood(NamedTuple):
    family: Family
    rows: Rows  # with the response as `family.prepare` returns it

    @classmethod
    def of(cls, family: Family, rows: Rows) -> "Likelihood":
        return cls(family, rows._replace(blocks=rows.blocks._replace(response=family.prepare(rows.blocks.response))))

    def total_weight(self) -> Array:
        return jnp.sum(self.rows.blocks.weights)

    def row_terms(self, block: Block, coef: Array) -> RowTerms:
        predictors = [block.predictor(k, part) for k, part in enumerate(split(coef, self.rows.sizes))]
        return self.family.row_terms(block.response, predictors)

    def value(self, coef: Array) -> Array:
        return self.rows.total(
            lambda block: jnp.sum(lax.optimization_barrier(block.weigh(self.row_terms(block, coef).loglik)))
        )

    def value_and_gradient(self, coef: Array) -> tuple[Array, Array]:
        def of_block(block: Block) -> tuple[Array, Array]:
            terms = self.row_terms(block, coef)
            value, *scores = in_one_pass(tuple(block.weigh(term) for term in (terms.loglik, *terms.score)))
            parts = [design.transpose(score[None])[0] for design, score in zip(block.designs, scores, strict=True)]
            return jnp.sum(value), jnp.concatenate(parts)

        return self.rows.total(of_block)

    def evaluate(self, coef: Array, observed: Any) -> Evaluation:
        """The log-likelihood, its gradient, and the information: observed (1), expected (0) or a blend.

        `observed` may be traced, so that one copy of the kernel serves both Newton and Fisher steps.
        """
        sizes = self.rows.sizes
        count = len(sizes)

        def of_block(block: Block) -> tuple[Array, list[Array]]:
            terms = self.row_terms(block, coef)
            curvatures = {
                pair: expected + observed * terms.excess[pair] for pair, expected in terms.information.items()
            }
            value, *rest = in_one_pass(tuple(map(block.weigh, (terms.loglik, *terms.score, *curvatures.values()))))
            scores, weights = rest[:count], dict(zip(curvatures, rest[count:], strict=True))
            # Submodel k's strip holds its gradient, then its curvature with itself and each later submodel.
            strips = [
                cross_products(
                    design, [(Constant(), scores[k]), *((block.designs[j], weights[k, j]) for j in range(k, count))]
                )
                for k, design in enumerate(block.designs)
            ]
            return jnp.sum(value), strips

        value, strips = self.rows.total(of_block)
        # Assembled by blocks: a triangular mask takes XLA minutes to compile with thousands of parameters.
        transposed = [split(strip[1:].T, sizes[k:]) for k, strip in enumerate(strips)]
        curvature = jnp.block(
            [[transposed[k][j - k] if j >= k else transposed[j][k - j].T for j in range(count)] for k in range(count)]
        )
        return Evaluation(value, jnp.concatenate([strip[0] for strip in strips]), curvature)


@Program
def evaluate(family: Family, rows: Rows, coef: Any, observed: Any) -> Evaluation:
    return Likelihood.of(family, rows).evaluate(coef, observed)


def _normal_block(likelihood: Likelihood, block: Block, coef: Array) -> Slice:
    family = likelihood.family
    information = likelihood.row_terms(block, coef).information
    zeta = block.predictor(1, split(coef, likelihood.rows.sizes)[1])
    slope, used = family.precision_power * family.spread_link.dlog(zeta), block.weights > 0
    return Slice(
        block.designs[0].scaled(jnp.sqrt(block.weigh(information[0, 0]))),
        block.designs[1].scaled(jnp.where(used, slope, 0.0)),
        # A beta row has (1 + 1/φ) times a normal row's information about ln φ, and its weight moves that much less.
        jnp.where(used, jnp.maximum(2 * information[1, 1] / slope**2, 1) ** -3, 0.0),
    )


def normal_slice(likelihood: Likelihood, coef: Array) -> Slice:
    """All rows of the normal model that approximates the fit."""
    blocks = jax.vmap(lambda block: _normal_block(likelihood, block, coef), out_axes=-2)(likelihood.rows.blocks)
    return Slice(*(field.reshape(*field.shape[:-2], -1) for field in blocks))


@Program
def normal_approximation(family: Family, rows: Rows, coef: Any) -> Slice:
    return normal_slice(Likelihood.of(family, rows), coef)
