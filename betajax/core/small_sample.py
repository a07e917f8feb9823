"""A small-sample correction of Wald tests, for NumPy or JAX arrays. docs/mathematics.md derives it.

With a constant precision it scales standard errors by √(n / (n - p)) and uses t with n - p degrees of freedom.
On the host, counts, slices and bases may have leading axes of models.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from betajax.core.matrices import filled_diagonal
from betajax.runtime.backend import cholesky, per_model, solve_triangular

_RIDGE = 1e-9
_LEAST_VARIANCE_KEPT = 0.02


class Correction(NamedTuple):
    """Per coefficient, (estimate - bias) / (inflation × standard error) is referred to t with `df` degrees."""

    bias: Any
    inflation: Any
    df: Any


class Slice(NamedTuple):
    """Some rows of the normal model that approximates the fit, rows last. Rows that are not used hold zeros."""

    location: Any  # the mean's design, times the square root of each row's information about its predictor
    spread: Any  # the derivatives of each row's log-precision in the second submodel's coefficients
    normality: Any  # how much a row's weight moves with the estimated precision, where a normal row's is 1


Slices = Callable[[], Iterable[Slice]]  # each call goes through all rows


def _uniform(xp: Any, rows: Any, terms: Any, size: int) -> Correction:
    """The correction of a linear model, for `size` coefficients."""
    df = per_model(rows - terms) * xp.ones(size)
    return Correction(0 * df, xp.sqrt(per_model(rows) / df), df)


def _joined(
    xp: Any, rows: Any, terms: Any, sizes: tuple[int, ...], location: Correction, spread: Correction
) -> Correction:
    """Join all submodels. `spread.bias` comes in as the regression of the leverages on the spread's design."""
    # Maximum likelihood overstates each row's log-precision by about its leverage.
    bias_per_leverage = xp.log(rows / (rows - terms)) * rows / terms
    spread = spread._replace(bias=spread.bias * per_model(bias_per_leverage))
    others = _uniform(xp, rows, terms, sum(sizes[2:]))
    return Correction(*(xp.concatenate(parts, axis=-1) for parts in zip(location, spread, others, strict=True)))


def constant_precision(xp: Any, rows: Any, terms: Any, sizes: tuple[int, ...], slope: Any) -> Correction:
    """`terms` counts the mean's. `slope` is the log-precision's derivative in its one coefficient."""
    location = _uniform(xp, rows, terms, sizes[0])
    spread = _uniform(xp, rows, terms, sizes[1])
    spread = spread._replace(bias=spread.bias + per_model(terms / rows / slope))
    return _joined(xp, rows, terms, sizes, location, spread)


def _total(slices: Slices, function: Callable[[Slice], Sequence[Any]]) -> list[Any]:
    """Add up each of the function's results over the slices."""
    totals = functools.reduce(lambda sums, parts: list(map(operator.add, sums, parts)), map(function, slices()))
    return list(totals)


def _inverse_factor(matrix: Any) -> Any:
    """The inverse of the lower Cholesky factor."""
    identity = np.broadcast_to(np.eye(matrix.shape[-1]), matrix.shape)
    return solve_triangular(cholesky(matrix), identity)


def _unit_columns(matrix: Any) -> Any:
    return matrix / (matrix**2).sum(axis=-2, keepdims=True) ** 0.5


def _quadratic_forms(matrix: Any, columns: Any) -> Any:
    """vᵀ matrix v for each column v."""
    return (columns * (matrix @ columns)).sum(axis=-2)


def varying_precision(
    xp: Any, rows: Any, terms: Any, slices: Slices, bases: Sequence[Any], observed: bool
) -> Correction:
    """`bases` take each submodel's coefficients, as `slices` has them, to those that are tested."""
    # Each design is made orthonormal, and each tested coefficient becomes a unit column.
    grams = _total(slices, lambda part: (part.location @ part.location.mT, part.spread @ part.spread.mT))
    to_location, to_spread = (_inverse_factor(filled_diagonal(gram)) for gram in grams)
    location_tests = _unit_columns(to_location @ bases[0].mT)
    spread_tests = _unit_columns(to_spread @ bases[1].mT)
    spread_terms = to_spread.shape[-1]

    def moments(part: Slice) -> tuple[Any, ...]:
        location = to_location @ part.location
        spread = to_spread @ part.spread
        leverage = (location**2).sum(axis=-2)
        weighted_grams = [(location * spread[..., term, None, :]) @ location.mT for term in range(spread_terms)]
        return (
            xp.stack(weighted_grams, axis=-3),
            (spread * leverage[..., None, :]) @ spread.mT,
            (leverage * part.normality).sum(axis=-1) / terms,
            (((spread_tests.mT @ spread) ** 2) ** 2).sum(axis=-1),
        )

    # `gram_slopes` holds the derivative of the mean's Gram matrix in each of the spread's coefficients.
    gram_slopes, leveraged_gram, normality, concentration = _total(slices, moments)
    normality = per_model(normality)
    residual_df = per_model(rows - terms)
    leverage = xp.trace(gram_slopes, axis1=-2, axis2=-1)[..., None]  # regressed on the spread's design

    # This is the spread's covariance once the mean has used up its share of the rows, as in restricted likelihood.
    flat_slopes = gram_slopes.reshape(*gram_slopes.shape[:-2], -1)
    root = _inverse_factor((1 + _RIDGE) * xp.eye(spread_terms) - 2 * leveraged_gram + flat_slopes @ flat_slopes.mT)
    covariance = root.mT @ root
    variance_factor = _quadratic_forms(covariance, spread_tests)
    spread = Correction(
        bias=(bases[1] @ to_spread.mT @ leverage)[..., 0],
        inflation=xp.sqrt(variance_factor),
        df=xp.minimum(residual_df, 4 / (concentration * variance_factor)),
    )

    # Satterthwaite: a coefficient's variance is an average of the rows' variances, as the second submodel sees them.
    test_slopes = gram_slopes @ location_tests[..., None, :, :]
    loadings = (test_slopes * location_tests[..., None, :, :]).sum(axis=-2)
    variance_kept = xp.maximum(1 - (leverage * loadings).sum(axis=-2), _LEAST_VARIANCE_KEPT)
    df = 1 / (normality * _quadratic_forms(covariance, loadings) + (1 - normality) / residual_df)

    # Kenward and Roger: the estimate also moves with the estimated weights. The observed information holds half of it.
    def movement_by_rows(part: Slice) -> tuple[Any]:
        influence = location_tests.mT @ to_location @ part.location
        weight_variance = ((covariance @ to_spread @ part.spread) ** 2).sum(axis=-2)
        return ((influence**2 @ weight_variance[..., None])[..., 0],)

    absorbed = (covariance @ test_slopes.reshape(*test_slopes.shape[:-2], -1)).reshape(test_slopes.shape)
    movement = _total(slices, movement_by_rows)[0] - (absorbed**2).sum(axis=(-3, -2))
    movement = (2 if observed else 4) * normality * xp.maximum(movement, 0)
    location = Correction(0 * df, xp.sqrt((1 + movement / variance_kept) / variance_kept), df)
    return _joined(xp, rows, terms, tuple(basis.shape[-2] for basis in bases), location, spread)
