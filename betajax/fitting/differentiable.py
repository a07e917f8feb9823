"""The row likelihood and the multi-start fit as pure JAX functions, with closed-form and implicit derivatives."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.scipy.linalg import solve_triangular

from betajax.core.design import Constant, Dense
from betajax.core.families import Family, RowTerms
from betajax.core.families.row_likelihood import NEVER
from betajax.core.likelihood import split
from betajax.core.rows import Block, Rows
from betajax.fitting.ranking import is_maximum, merit, prefers_limit, without_plateaus
from betajax.fitting.search import Method, search_rows
from betajax.fitting.starts import plan_starts, with_spare_start
from betajax.runtime.compilation import standard_promotion
from betajax.solvers.base import DECREMENT_TOLERANCE, Estimate, Policy

_SINGLE_PRECISION_TOLERANCE = 1e-8


def _terms(family: Family, y: Array, predictors: Sequence[Array]) -> RowTerms:
    return family.row_terms(family.prepare(y), predictors)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
@standard_promotion()
def _with_scores(family: Family, y: Array, *predictors: Array) -> tuple[Array, ...]:
    terms = _terms(family, y, predictors)
    return terms.loglik, *(score + jnp.zeros_like(y) for score in terms.score)


@functools.partial(_with_scores.defjvp, symbolic_zeros=True)
@standard_promotion()
def _closed_forms(family: Family, primals: Any, tangents: Any) -> Any:
    """The score and the curvature are the derivative rules in the predictors. Only y's is left to autodiff."""
    y, *predictors = primals
    outputs = _with_scores(family, *primals)
    terms = _terms(family, y, predictors)
    changes = [jnp.zeros_like(y) for _ in outputs]
    for index, tangent in enumerate(tangents):
        if isinstance(tangent, SymbolicZero):
            continue
        if index:
            slopes = [outputs[index], *(-terms.curvature(k, index - 1) for k in range(len(predictors)))]
        else:
            slopes = jax.jvp(lambda y: _with_scores.fun(family, y, *predictors), (y,), (jnp.ones_like(y),))[1]
        changes = [change + slope * tangent for change, slope in zip(changes, slopes, strict=True)]
    return outputs, tuple(changes)


@jax.custom_jvp
def _undefined_slope_where(undefined: Array, values: Array) -> Array:
    """Zeros, whose derivative in `values` is NaN where `undefined` is 1."""
    return jnp.zeros_like(values)


@_undefined_slope_where.defjvp
def _undefined_slope(primals: Any, tangents: Any) -> Any:
    undefined, values = primals
    return jnp.zeros_like(values), jnp.where(undefined > 0, np.nan, jnp.zeros_like(values)) * tangents[1]


def row_logliks(family: Family, y: Array, predictors: Sequence[Array]) -> Array:
    """Each row's log-likelihood. A response that the family cannot have makes its derivatives NaN."""
    y, *predictors = jnp.broadcast_arrays(y, *predictors)
    supported = family.supports(y)
    valid_predictors, is_valid = family.nearest_valid(y, predictors)
    loglik = _with_scores(family, jnp.where(supported, y, 0.5), *valid_predictors)[0]
    possible = supported & ~(loglik < -NEVER / 2)
    loglik = jnp.where(possible, loglik, jnp.where(jnp.isnan(y), y, -np.inf))
    undefined = (~possible).astype(y.dtype)
    # The derivatives at invalid predictors are those at the nearest valid ones, so that training finds its way there.
    penalty = jnp.where(is_valid, jnp.zeros_like(y), -np.inf)
    return loglik + penalty + _undefined_slope_where(undefined, sum(predictors))


class Maximum(NamedTuple):
    coef: Array  # all submodels joined
    loglik: Array
    converged: Array


def _whitened(design: Array | None, used: Array) -> tuple[Dense | Constant, Array]:
    """The design with orthonormal columns, and the triangular root that gives the user's columns back."""
    if design is None:
        return Constant(), jnp.ones((1, 1))
    columns = jnp.where(used, design.astype(float).T, 0)
    root = jnp.linalg.qr(columns.T, mode="r") / jnp.sqrt(used.sum())
    root *= jnp.sign(root.diagonal())[:, None]
    return Dense(solve_triangular(root, columns, trans=1)[None]), root


def _search(family: Family, y: Array, weights: Array, designs: Sequence[Array | None]) -> tuple[Array, Estimate]:
    """The best maximum by the search of `Model.fit`, or NaN if there is none; and where each start ended."""
    y = y.astype(float)
    weights = weights.astype(float)
    used = weights > 0
    whitened, roots = zip(*(_whitened(design, used) for design in designs), strict=True)
    rows = Rows(Block(jnp.where(used, y, 0.5)[None], weights[None], whitened, (None,) * len(designs)), None)

    varying = () if designs[1] is None else tuple(range(rows.sizes[1]))
    plan = with_spare_start(plan_starts(family, rows.sizes, varying, None, 0), leverage=1.0)
    policy = Policy(tolerance=DECREMENT_TOLERANCE if y.dtype == np.float64 else _SINGLE_PRECISION_TOLERANCE)
    estimates = without_plateaus(family, search_rows(Method(family, "newton", policy), rows, plan)[0], rows.sizes)
    best = estimates.point[jnp.argmax(merit(estimates, weights.sum(), "mass"))]
    coef = jnp.concatenate(list(map(solve_triangular, roots, split(best, rows.sizes))))

    unexplained = jnp.concatenate([jnp.abs(root.diagonal()) / jnp.linalg.norm(root, axis=0) for root in roots])
    full_rank = jnp.all(unexplained > 100 * jnp.finfo(y.dtype).eps)
    valid = full_rank & jnp.all(family.supports(y) | ~used) & jnp.all(weights >= 0)
    return jnp.where(is_maximum(estimates).any() & valid, coef, np.nan), estimates


def _implicit(family: Family, root: Array, y: Array, weights: Array, designs: Sequence[Array | None]) -> Maximum:
    """The maximum at `root`, with the derivatives that the implicit function theorem gives it."""
    matrices = [jnp.ones((len(y), 1), y.dtype) if design is None else design for design in designs]
    sizes = [matrix.shape[1] for matrix in matrices]
    supported = family.supports(y)

    def rows_at(coef: Array) -> list[Array]:
        predictors = map(jnp.matmul, matrices, split(coef, sizes))
        outputs = _with_scores(family, jnp.where(supported, y, 0.5), *predictors)
        return [jnp.where(supported, values, 0) for values in outputs]

    def score(coef: Array) -> Array:
        pairs = zip(rows_at(coef)[1:], matrices, strict=True)
        return jnp.concatenate([(weights * scores) @ matrix for scores, matrix in pairs])

    def solve_linear(linear: Any, right: Array) -> Array:
        return jnp.linalg.solve(jax.jacfwd(linear)(right), right)

    coef = lax.custom_root(score, root.astype(y.dtype), lambda _, known: known, solve_linear)
    logliks = rows_at(coef)[0]
    loglik = weights @ jnp.where((weights == 0) & ~jnp.isfinite(logliks), 0, logliks)
    return Maximum(coef, loglik, jnp.isfinite(root).all())


@functools.partial(jax.jit, static_argnums=0)
@standard_promotion()
def maximum(family: Family, y: Array, weights: Array, designs: list[Array | None]) -> Maximum:
    """At the family's limit, the last coefficient is -inf."""
    fixed_y, fixed_weights, fixed_designs = lax.stop_gradient((y, weights, designs))
    root, estimates = _search(family, fixed_y, fixed_weights, fixed_designs)
    if (limit := family.limit) is None:
        return _implicit(family, root, y, weights, designs)

    limit_root, limit_estimates = _search(limit, fixed_y, fixed_weights, fixed_designs[:-1])
    inside = jnp.all(family.is_density_at(fixed_y) | (fixed_weights == 0))

    def at_limit(y: Array, weights: Array, designs: list[Array | None]) -> Maximum:
        found = _implicit(limit, limit_root, y, weights, designs[:-1])
        return found._replace(coef=jnp.append(found.coef, -np.inf))

    takes_limit = inside & prefers_limit(limit_estimates, estimates, fixed_weights.sum())
    return lax.cond(takes_limit, at_limit, functools.partial(_implicit, family, root), y, weights, designs)
