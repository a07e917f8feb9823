"""The closed-form derivatives against automatic differentiation of the textbook log-density."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core.families import Family
from betajax.core.likelihood import Evaluation
from betajax.data.dataset import Dataset
from betajax.errors import DataError
from betajax.fitting.objective import evaluator
from betajax.fitting.search import plan_for
from betajax.fitting.starts import starts_from
from betajax.runtime.rowwise import over_rows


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


def _textbook_terms(family: Family, columns: Sequence[Array], _: None) -> list[Array]:
    """The log-density, its first derivatives in the predictors, and all its second ones."""
    y, *predictors = columns

    def scores(*at: Array) -> list[Array]:
        return jax.grad(lambda at: family.plain_log_density(y, at).sum())(list(at))

    directions = [[jnp.full_like(y, k == j) for j in range(len(predictors))] for k in range(len(predictors))]
    second = [value for direction in directions for value in jax.jvp(scores, predictors, direction)[1]]
    return [family.plain_log_density(y, predictors), *scores(*predictors), *second]


def by_autodiff(dataset: Dataset, point: np.ndarray) -> Evaluation:
    """The likelihood from the textbook density and plain matrix products, at whitened coefficients."""
    count = len(dataset.schema.sizes)
    terms = over_rows(_textbook_terms, dataset.schema.family, [dataset.response, *dataset.predictors(point)])
    terms = dataset.weights * terms
    designs = [dataset.packed.matrix(submodel) for submodel in range(count)]
    gradient = np.concatenate(list(map(np.matmul, terms[1 : 1 + count], designs)))
    second = terms[1 + count :].reshape(count, count, -1)
    hessian = np.block([[(designs[k].T * second[k, j]) @ designs[j] for j in range(count)] for k in range(count)])
    return Evaluation(terms[0].sum(), gradient, -hessian)


def compare_derivatives(dataset: Dataset, point: np.ndarray) -> GradientCheck:
    family = dataset.schema.family
    ours = evaluator(family, dataset.packed)(point, 1.0).scaled(dataset.total_weight)
    with np.errstate(all="ignore"):
        plain = by_autodiff(dataset, point)
    if not all(np.isfinite(part).all() for part in plain):
        raise DataError(
            "The textbook formula is not finite at these coefficients, so it cannot check them. Pass others."
        )
    weight = dataset.total_weight
    scale = np.sqrt(np.abs(plain.curvature.diagonal()) + 1e-12 * weight)
    tolerance = family.accuracy
    if family.precision_power > 0:  # the textbook formula itself loses digits in proportion to the precision
        tolerance += 1e-13 * family.precision(dataset.predictors(point)).max()
    return GradientCheck(
        float(abs(ours.value - plain.value) / (weight + abs(plain.value))),
        float(np.max(np.abs(ours.gradient - plain.gradient) / (scale * np.sqrt(weight) + np.abs(plain.gradient)))),
        float(np.max(np.abs(ours.curvature - plain.curvature) / np.outer(scale, scale))),
        float(tolerance),
    )


def compare_at_a_start(dataset: Dataset) -> GradientCheck:
    family = dataset.schema.family
    starts = starts_from(family, dataset.packed.on_host(), plan_for(family, dataset.packed, 1, seed=0))
    try:
        return compare_derivatives(dataset, starts.points[0])
    except DataError:  # least squares can leave a link's range, which the anchor does not
        return compare_derivatives(dataset, starts.anchor)
