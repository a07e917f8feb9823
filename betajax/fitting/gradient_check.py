"""The closed-form derivatives against automatic differentiation of the textbook log-density."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from betajax.core.families import Family
from betajax.core.likelihood import Evaluation, evaluate, split
from betajax.core.rows import Block, Rows
from betajax.data.dataset import Dataset
from betajax.errors import DataError
from betajax.runtime.compilation import Program


class GradientCheck(NamedTuple):
    """The largest relative differences. The check is true when all are within the tolerance."""

    loglik: float
    gradient: float
    hessian: float
    tolerance: float

    @property
    def ok(self) -> bool:
        return all(error <= self.tolerance for error in (self.loglik, self.gradient, self.hessian))

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return (
            f"Closed forms {'agree with' if self.ok else 'DIFFER from'} autodiff (tolerance {self.tolerance:.0e}): "
            f"log-likelihood {self.loglik:.1e}, gradient {self.gradient:.1e}, Hessian {self.hessian:.1e}"
        )


@Program
def by_autodiff(family: Family, rows: Rows, coef: Any) -> Evaluation:
    def of_block(block: Block) -> Evaluation:
        def loglik(coef: jax.Array) -> jax.Array:
            predictors = [block.predictor(k, part) for k, part in enumerate(split(coef, rows.sizes))]
            # Padding takes the first row's values, since autodiff would turn its 0 × infinity into NaN.
            y, *predictors = (
                jnp.where(block.weights > 0, values, jnp.ravel(values)[0]) for values in (block.response, *predictors)
            )
            return block.weights @ family.plain_log_density(y, predictors)

        return Evaluation(*jax.value_and_grad(loglik)(coef), -jax.hessian(loglik)(coef))

    return rows.total(of_block)


def compare_derivatives(dataset: Dataset, point: np.ndarray) -> GradientCheck:
    family, rows = dataset.schema.family, dataset.packed.rows
    ours, plain = jax.device_get((evaluate(family, rows, point, np.float64(1)), by_autodiff(family, rows, point)))
    if not all(np.isfinite(part).all() for part in plain):
        raise DataError(
            "The textbook formula is not finite at these coefficients, so it cannot check them. Pass others."
        )
    weight = dataset.total_weight
    scale = np.sqrt(np.abs(plain.curvature.diagonal()) + 1e-12 * weight)
    # The textbook formula itself loses digits in proportion to the precision.
    tolerance = family.accuracy + 1e-13 * family.precision(dataset.predictors(point)).max() * (
        family.precision_power > 0
    )
    return GradientCheck(
        float(abs(ours.value - plain.value) / (weight + abs(plain.value))),
        float(np.max(np.abs(ours.gradient - plain.gradient) / (scale * np.sqrt(weight) + np.abs(plain.gradient)))),
        float(np.max(np.abs(ours.curvature - plain.curvature) / np.outer(scale, scale))),
        float(tolerance),
    )
