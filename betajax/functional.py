"""Pure functions for your own JAX code: they work under jit, vmap and grad, in float32 or float64.

Responses are on the unit scale. Nothing here raises on bad values, which cannot be seen under jit: a response outside
the support has a log-likelihood of -inf, and a fit without a maximum is NaN.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from betajax.core.design import Constant, Dense
from betajax.core.families import Family, RowTerms, make_family
from betajax.core.families.base import NEVER
from betajax.core.incomplete_beta import log_incomplete_beta
from betajax.core.likelihood import split
from betajax.core.rows import Block, Rows
from betajax.errors import DataError
from betajax.fitting.search import Method, search_rows, without_plateaus
from betajax.fitting.starts import plan_starts, with_spare_start
from betajax.solvers.base import DECREMENT_TOLERANCE, Policy, Status
from betajax.solvers.multistart import log_mass

__all__ = ["Estimate", "fit", "incomplete_beta", "log_likelihood"]

_SINGLE_PRECISION_TOLERANCE = 1e-8


def _terms(family: Family, y: Array, predictors: Sequence[Array]) -> RowTerms:
    return family.row_terms(family.prepare(y), predictors)


def _moving(tangents: Sequence[Any]) -> list[tuple[int, Array]]:
    return [(index, tangent) for index, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_score(family: Family, y: Array, *predictors: Array) -> tuple[Array, ...]:
    terms = _terms(family, y, predictors)
    return terms.loglik, *(score + jnp.zeros_like(y) for score in terms.score)


@functools.partial(_with_score.defjvp, symbolic_zeros=True)
def _closed_forms(family: Family, primals: Any, tangents: Any) -> Any:
    """The score and the curvature are the derivative rules in the predictors. Only y's is left to autodiff."""
    (y, *predictors), found = primals, _with_score(family, *primals)
    changes, terms = [jnp.zeros_like(y) for _ in found], _terms(family, y, predictors)
    for index, tangent in _moving(tangents):
        if index:
            slopes = [found[index], *(-terms.curvature(k, index - 1) for k in range(len(predictors)))]
        else:
            slopes = jax.jvp(lambda y: _with_score.fun(family, y, *predictors), (y,), (jnp.ones_like(y),))[1]
        changes = [change + slope * tangent for change, slope in zip(changes, slopes, strict=True)]
    return found, tuple(changes)


def _floats(*arrays: Any) -> list[Array]:
    dtype = jnp.promote_types(jnp.result_type(*(jnp.asarray(one) for one in arrays), float), jnp.float32)
    return [jnp.asarray(one, dtype) for one in arrays]


def _rows(family: Family, y: Array, predictors: Sequence[Array]) -> tuple[Array, ...]:
    """The log-likelihood and the scores."""
    y, *predictors = jnp.broadcast_arrays(y, *predictors)
    possible = family.supports(y)
    loglik, *scores = _with_score(family, jnp.where(possible, y, 0.5), *predictors)
    impossible = jnp.where(jnp.isnan(y), y, -np.inf)
    return jnp.where(possible & ~(loglik < -NEVER / 2), loglik, impossible), *(
        jnp.where(possible, one, 0) for one in scores
    )


def log_likelihood(
    y: Any, *predictors: Any, family: str = "beta", link: str | None = None, precision_link: str = "log"
) -> Array:
    """Each row's log-likelihood, given its linear predictors, which broadcast against y.

    They are the mean's and the precision's (or scale's); then `lower` and `upper` for ordered-beta, `zero` and `one`
    for inflated-beta, or ln ν for extended-beta.
    """
    chosen = make_family(family, link, precision_link)
    if len(predictors) != len(chosen.submodels):
        raise DataError(f"The {family} family takes the predictors {chosen.submodels}, but got {len(predictors)}.")
    y, *given = _floats(y, *predictors)
    return _rows(chosen, y, given)[0]


def incomplete_beta(a: Any, b: Any, x: Any) -> Array:
    """The regularised I_x(a, b), with first and second derivatives in all three arguments."""
    a, b, x = _floats(a, b, x)
    inside = (x > 0) & (x < 1)
    value = jnp.where(inside, jnp.exp(log_incomplete_beta(a, b, jnp.where(inside, x, 0.5))), lax.stop_gradient(x))
    return jnp.where((a > 0) & (b > 0) & (x >= 0) & (x <= 1), value, np.nan)


class Estimate(NamedTuple):
    coef: dict[str, Array]  # by predictor, in the order of each design's columns
    loglik: Array
    converged: Array


def _maximum(family: Family, y: Array, weights: Array, designs: Sequence[Array | None]) -> Array:
    """By the multi-start search of `Model.fit`, on designs that are whitened here."""
    dtype = jnp.result_type(float)
    y, weights, used = y.astype(dtype), weights.astype(dtype), weights > 0
    packed, roots = [], []
    for design in designs:
        columns = None if design is None else jnp.where(used, design.astype(dtype).T, 0)
        root = jnp.ones((1, 1)) if columns is None else jnp.linalg.qr(columns.T, mode="r") / jnp.sqrt(used.sum())
        root *= jnp.sign(root.diagonal())[:, None]
        roots.append(root)
        packed.append(
            Constant() if columns is None else Dense(jax.scipy.linalg.solve_triangular(root, columns, trans=1)[None])
        )
    rows = Rows(Block(jnp.where(used, y, 0.5)[None], weights[None], tuple(packed), (None,) * len(packed)), None)
    varying = () if designs[1] is None else tuple(range(rows.sizes[1]))
    plan = with_spare_start(plan_starts(family, rows.sizes, varying, None, 0), leverage=1.0)
    policy = Policy(tolerance=DECREMENT_TOLERANCE if dtype == np.float64 else _SINGLE_PRECISION_TOLERANCE)
    outcome, _ = search_rows(Method(family, "newton", policy), rows, plan)
    peaks = without_plateaus(family, outcome, rows.sizes).status == Status.CONVERGED
    best = outcome.point[jnp.argmax(jnp.where(peaks, log_mass(weights.sum() * outcome.value, outcome.factor), -np.inf))]
    coef = jnp.concatenate(list(map(jax.scipy.linalg.solve_triangular, roots, split(best, rows.sizes))))
    shares = jnp.concatenate([jnp.abs(root.diagonal()) / jnp.linalg.norm(root, axis=0) for root in roots])
    valid = jnp.all(family.supports(y) | ~used) & jnp.all(weights >= 0) & jnp.all(shares > 100 * jnp.finfo(dtype).eps)
    return jnp.where(peaks.any() & valid, coef, np.nan)


@functools.partial(jax.jit, static_argnums=0)
def _fit(family: Family, y: Array, weights: Array, designs: list[Array | None]) -> Estimate:
    sizes = [1 if design is None else design.shape[1] for design in designs]
    matrices = [jnp.ones((len(y), 1), y.dtype) if design is None else design for design in designs]

    def at(coef: Array) -> tuple[Array, ...]:
        return _rows(family, y, [matrix @ part for matrix, part in zip(matrices, split(coef, sizes), strict=True)])

    def score(coef: Array) -> Array:
        return jnp.concatenate([(weights * one) @ matrix for one, matrix in zip(at(coef)[1:], matrices, strict=True)])

    found = _maximum(family, *lax.stop_gradient((y, weights, designs))).astype(y.dtype)
    coef = lax.custom_root(
        score, found, lambda _, root: root, lambda linear, to: jnp.linalg.solve(jax.jacfwd(linear)(to), to)
    )
    rows = at(coef)[0]
    loglik = weights @ jnp.where((weights == 0) & ~jnp.isfinite(rows), 0, rows)
    return Estimate(dict(zip(family.submodels, split(coef, sizes), strict=True)), loglik, jnp.isfinite(found).all())


def fit(
    y: Any,
    X: Any,
    Z: Any = None,
    weights: Any = None,
    *,
    family: str = "beta",
    link: str | None = None,
    precision_link: str = "log",
    masses: tuple[bool, bool] = (True, True),
) -> Estimate:
    """Maximum likelihood, differentiable in y, X, Z and the weights by the implicit function theorem.

    Columns are used as given; Z=None is a constant precision, and any further predictors are constants. For a family
    with mass on the bounds, `masses` says whether y reaches the lower and the upper one.
    """
    chosen = make_family(family, link, precision_link, masses=masses)
    y, weights, *designs = _floats(
        y, np.ones(np.shape(y), np.float32) if weights is None else weights, X, *[Z] * (Z is not None)
    )
    if (
        y.ndim != 1
        or weights.shape != y.shape
        or any(one.ndim != 2 or not one.shape[1] < len(one) == len(y) for one in designs)
    ):
        raise DataError("y and the weights must be (rows,), and X and Z (rows, terms) with more rows than terms.")
    return _fit(chosen, y, weights, [*designs, *[None] * (len(chosen.submodels) - len(designs))])
