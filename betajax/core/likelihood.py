"""The likelihood: a family joined to designs, weights and offsets, with closed-form derivatives.

With `HostRows` it runs in NumPy around the compiled row kernel. With `Rows` it is traced into a fused program.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from betajax.core import matrices
from betajax.core.design import coefficient_sums, gradient_and_curvature
from betajax.core.families import Family, RowTerms
from betajax.core.row_kernel import RowDerivatives, row_derivatives, traced_row_derivatives
from betajax.core.rows import Block, HostRows, Rows
from betajax.core.small_sample import Slice
from betajax.runtime.backend import namespace, per_model
from betajax.runtime.compilation import Program, in_one_pass


class Evaluation(NamedTuple):
    value: Any
    gradient: Any
    curvature: matrices.Matrix  # the information: minus the Hessian, or its expectation

    def scaled(self, factor: Any) -> "Evaluation":
        curvature = matrices.scaled(self.curvature, factor)
        return Evaluation(factor * self.value, per_model(factor) * self.gradient, curvature)


def split(coef: Any, sizes: Sequence[int]) -> list[Any]:
    """One slice of the last axis per submodel."""
    return [coef[..., start:stop] for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


class Likelihood(NamedTuple):
    family: Family
    rows: Any  # `HostRows`, or `Rows` with the response as `family.prepare` returns it

    @classmethod
    def of(cls, family: Family, rows: Rows | HostRows) -> "Likelihood":
        if isinstance(rows, HostRows):
            return cls(family, rows)
        return cls(family, rows._replace(blocks=rows.blocks._replace(response=family.prepare(rows.blocks.response))))

    def total_weight(self) -> Any:
        return self.rows.total_weight()

    def predictors(self, block: Block, coef: Any) -> list[Any]:
        return [block.predictor(k, part) for k, part in enumerate(split(coef, self.rows.sizes))]

    def row_derivatives(self, block: Block, coef: Any, observed: Any) -> RowDerivatives:
        kernel = row_derivatives if isinstance(self.rows, HostRows) else traced_row_derivatives
        return kernel(self.family, block.response, self.predictors(block, coef), block.weights, per_model(observed))

    def evaluate(self, coef: Any, observed: Any) -> Evaluation:
        """The log-likelihood, its gradient, and the information: observed (1), expected (0) or a blend.

        `observed` may be traced, so that one copy of the kernel serves both Newton and Fisher steps.
        """

        def of_block(block: Block) -> tuple[Any, list[Any]]:
            loglik, scores, curvatures = self.row_derivatives(block, coef, observed)
            return loglik.sum(axis=-1), coefficient_sums(block.designs, scores, curvatures)

        value, sums = self.rows.total(of_block)
        return Evaluation(value, *gradient_and_curvature(sums))

    def row_terms(self, block: Block, coef: Array) -> RowTerms:
        """For a fused program only."""
        return self.family.row_terms(block.response, self.predictors(block, coef))

    def value(self, coef: Any) -> Any:
        """The log-likelihood alone. A fused program leaves out the work on the derivatives."""

        def of_block(block: Block) -> Any:
            if isinstance(self.rows, HostRows):
                return self.row_derivatives(block, coef, 0.0).loglik.sum(axis=-1)
            return jnp.sum(lax.optimization_barrier(block.weigh(self.row_terms(block, coef).loglik)))

        return self.rows.total(of_block)

    def value_and_gradient(self, coef: Any) -> tuple[Any, Any]:
        def of_block(block: Block) -> tuple[Any, Any]:
            if isinstance(self.rows, HostRows):
                loglik, scores, _ = self.row_derivatives(block, coef, 0.0)
            else:
                terms = self.row_terms(block, coef)
                loglik, *scores = in_one_pass(tuple(map(block.weigh, (terms.loglik, *terms.score))))
            pairs = zip(block.designs, scores, strict=True)
            parts = [design.transpose(score[..., None, :])[..., 0, :] for design, score in pairs]
            return loglik.sum(axis=-1), namespace(loglik).concatenate(parts, axis=-1)

        return self.rows.total(of_block)

    def normal_approximation(self, block: Block, coef: Any) -> Slice:
        """Some rows of the normal model that approximates the fit."""
        family = self.family
        information = self.row_derivatives(block, coef, 0.0).curvatures
        xp = namespace(information[0, 0])
        used = block.weights > 0
        slope = family.precision_power * family.spread_link.dlog(self.predictors(block, coef)[1])
        # A beta row has (1 + 1/φ) times a normal row's information about ln φ, and its weight moves that much less.
        relative_information = 2 * information[1, 1] / (xp.where(used, block.weights, 1.0) * slope**2)
        return Slice(
            block.designs[0].scaled(xp.sqrt(information[0, 0])),
            block.designs[1].scaled(xp.where(used, slope, 0.0)),
            xp.where(used, xp.maximum(relative_information, 1) ** -3, 0.0),
        )


@Program
def evaluate(family: Family, rows: Rows, coef: Any, observed: Any) -> Evaluation:
    return Likelihood.of(family, rows).evaluate(coef, observed)


def normal_slice(likelihood: Likelihood, coef: Array) -> Slice:
    """In a fused program, all rows of the normal model that approximates the fit."""
    blocks = jax.vmap(lambda block: likelihood.normal_approximation(block, coef), out_axes=-2)(likelihood.rows.blocks)
    return Slice(*(field.reshape(*field.shape[:-2], -1) for field in blocks))
