"""Pure functions for your own JAX code: they work under jit, vmap and grad, in float32 or float64.

Responses are on the unit scale. Nothing here raises on bad values, which cannot be seen under jit. Instead they
show in the result: a response outside the support has a log-likelihood of -inf and a gradient of NaN, and a fit
without a maximum is NaN.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from betajax.core.families import make_family
from betajax.core.incomplete_beta import log_incomplete_beta
from betajax.core.likelihood import split
from betajax.data.options import FamilyName, LinkName, PrecisionLinkName
from betajax.errors import DataError
from betajax.fitting import differentiable
from betajax.runtime.compilation import standard_promotion

__all__ = ["Estimate", "fit", "incomplete_beta", "log_likelihood"]


class Estimate(NamedTuple):
    coef: dict[str, Array]  # by predictor, in the order of each design's columns
    loglik: Array
    converged: Array


def _floats(*arrays: ArrayLike) -> list[Array]:
    dtype = jnp.promote_types(jnp.result_type(*map(jnp.asarray, arrays), float), jnp.float32)
    return [jnp.asarray(array, dtype) for array in arrays]


@standard_promotion()
def log_likelihood(
    y: ArrayLike,
    *predictors: ArrayLike,
    family: FamilyName = "beta",
    link: LinkName | None = None,
    precision_link: PrecisionLinkName = "log",
) -> Array:
    """Each row's log-likelihood, given its linear predictors.

    Args:
        y: The responses. To leave rows out of a loss, first replace their y by 0.5, and then mask the result.
        predictors: The mean's and the precision's (or scale's); then `lower` and `upper` for ordered-beta, `zero` and
            `one` for inflated-beta, or ln ν for extended-beta. They broadcast against y. Cutpoints that are equal or
            crossed give -inf where they leave y no chance, with a gradient that moves them apart.
        family: As for `Model`.
        link: The mean's link, as for `Model`.
        precision_link: The precision's or scale's link.

    Example:
        loss = -functional.log_likelihood(y, eta, zeta).mean()
    """
    chosen = make_family(family, link, precision_link)
    if len(predictors) != len(chosen.submodels):
        raise DataError(f"The {family} family takes the predictors {chosen.submodels}, but got {len(predictors)}.")
    response, *given = _floats(y, *predictors)
    return differentiable.row_logliks(chosen, response, given)


@standard_promotion()
def incomplete_beta(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function, with first and second derivatives in all three arguments.

    Args:
        a: The first shape, above 0.
        b: The second shape, above 0.
        x: The upper limit, from 0 to 1.

    Example:
        jax.grad(functional.incomplete_beta)(3.0, 8.0, 0.2)
    """
    a, b, x = _floats(a, b, x)
    inside = (x > 0) & (x < 1)
    value = jnp.where(inside, jnp.exp(log_incomplete_beta(a, b, jnp.where(inside, x, 0.5))), lax.stop_gradient(x))
    return jnp.where((a > 0) & (b > 0) & (x >= 0) & (x <= 1), value, np.nan)


@standard_promotion()
def fit(
    y: ArrayLike,
    X: ArrayLike,
    Z: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    *,
    family: FamilyName = "beta",
    link: LinkName | None = None,
    precision_link: PrecisionLinkName = "log",
    masses: tuple[bool, bool] = (True, True),
) -> Estimate:
    """Maximum likelihood, differentiable in y, X, Z and the weights by the implicit function theorem.

    An extended beta whose maximum is the plain beta has an exceedance of -inf.

    Args:
        y: One response per row.
        X: The mean's design, as (rows, terms). Columns are used as given.
        Z: The precision's design, or None for a constant. Any further predictors are constants.
        weights: They multiply the rows' log-likelihoods.
        family: As for `Model`.
        link: The mean's link, as for `Model`.
        precision_link: The precision's or scale's link.
        masses: For a family with mass on the bounds, whether y reaches the lower and the upper one.

    Example:
        slopes = jax.vmap(lambda y: functional.fit(y, X).coef["mean"])(responses)
    """
    chosen = make_family(family, link, precision_link, masses=masses)
    weights = np.ones(np.shape(y), np.float32) if weights is None else weights
    y, weights, *given = _floats(y, weights, X) if Z is None else _floats(y, weights, X, Z)
    designs_fit = y.ndim == 1 and all(design.ndim == 2 and design.shape[1] < len(design) == len(y) for design in given)
    if not designs_fit or weights.shape != y.shape:
        raise DataError("y and the weights must be (rows,), and X and Z (rows, terms) with more rows than terms.")
    designs = [*given, *[None] * (len(chosen.submodels) - len(given))]
    found = differentiable.maximum(chosen, y, weights, designs)
    parts = split(found.coef, [1 if design is None else design.shape[1] for design in designs])
    return Estimate(dict(zip(chosen.submodels, parts, strict=True)), found.loglik, found.converged)
