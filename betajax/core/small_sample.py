"""A small-sample correction of Wald tests, for NumPy or JAX arrays. docs/mathematics.md derives it.

With a constant precision it scales standard errors by √(n / (n - p)) and uses t with n - p degrees of freedom.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from betajax.core.matrices import filled_diagonal

_RIDGE = 1e-9


class Correction(NamedTuple):
    """Per coefficient: (estimate - bias) / (inflation × standard error) is referred to t with `df` degrees."""

    bias: Any
    inflation: Any
    df: Any


class Slice(NamedTuple):
    """Some rows of the normal model that approximates the fit, rows last. Rows that are not used hold zeros."""

    location: Any  # the mean's design, times the square root of each row's information about its predictor
    spread: Any  # the derivatives of each row's log-precision in the second submodel's coefficients
    normality: Any  # how much a row's weight moves with the estimated precision, where a normal row's is 1


def _uniform(xp: Any, rows: Any, terms: Any, size: int) -> Correction:
    ones = xp.ones(size)
    return Correction(0 * ones, xp.sqrt(rows / (rows - terms)) * ones, (rows - terms) * ones)


def _joined(
    xp: Any, rows: Any, terms: Any, sizes: tuple[int, ...], location: Correction, spread: Correction
) -> Correction:
    """`spread.bias` comes in as the regression of the rows' leverages on the log-precision's derivatives."""
    # Maximum likelihood overstates each row's log-precision by about its leverage.
    spread = spread._replace(bias=spread.bias * xp.log(rows / (rows - terms)) * rows / terms)
    others = _uniform(xp, rows, terms, sum(sizes[2:]))
    return Correction(*map(xp.concatenate, zip(location, spread, others, strict=True)))


def constant_precision(xp: Any, rows: Any, terms: Any, sizes: tuple[int, ...], slope: Any) -> Correction:
    """`terms` counts the mean's. `slope` is the log-precision's derivative in its one coefficient."""
    location, spread = (_uniform(xp, rows, terms, size) for size in sizes[:2])
    return _joined(xp, rows, terms, sizes, location, spread._replace(bias=spread.bias + terms / rows / slope))


def varying_precision(
    xp: Any, rows: Any, terms: Any, slices: Callable[[], Iterable[Slice]], bases: Sequence[Any], observed: bool
) -> Correction:
    """`bases` take each submodel's coefficients, as `slices` has them, to those that are tested."""

    def total(function: Callable[[Slice], tuple[Any, ...]]) -> list[Any]:
        sums: Any = None
        for some in slices():
            sums = function(some) if sums is None else [a + b for a, b in zip(sums, function(some), strict=True)]
        return sums

    # Each design is made orthonormal, and each tested coefficient becomes a unit vector.
    grams = total(lambda some: (some.location @ some.location.T, some.spread @ some.spread.T))
    to_location, to_spread = (xp.linalg.inv(xp.linalg.cholesky(filled_diagonal(gram))) for gram in grams)
    means, spreads = (
        vectors / xp.sqrt((vectors**2).sum(axis=0)) for vectors in (to_location @ bases[0].T, to_spread @ bases[1].T)
    )

    def moments(some: Slice) -> tuple[Any, ...]:
        location, spread = to_location @ some.location, to_spread @ some.spread
        leverage = (location**2).sum(axis=0)
        return (
            xp.stack([(location * one) @ location.T for one in spread]),
            (spread * leverage) @ spread.T,
            leverage @ some.normality / terms,
            ((spreads.T @ spread) ** 4).sum(axis=1),
        )

    tilted, leveraged, normality, concentration = total(moments)
    flat, leverage = tilted.reshape(len(tilted), -1), xp.trace(tilted, axis1=1, axis2=2)
    residual_df = rows - terms
    # The spread's covariance once the mean has used up its share of the rows, as in restricted likelihood.
    covariance = xp.linalg.inv((1 + _RIDGE) * xp.eye(len(tilted)) - 2 * leveraged + flat @ flat.T)
    widening = (spreads * (covariance @ spreads)).sum(axis=0)
    spread_df = xp.minimum(residual_df, 4 / (concentration * widening))
    spread = Correction(bases[1] @ to_spread.T @ leverage, xp.sqrt(widening), spread_df)

    # Satterthwaite: a coefficient's variance is an average of the rows' variances, as the second submodel sees them.
    moved = tilted @ means
    loadings = (moved * means).sum(axis=1)
    kept = xp.maximum(1 - leverage @ loadings, 0.02)
    df = 1 / (normality * (loadings * (covariance @ loadings)).sum(axis=0) + (1 - normality) / residual_df)

    # Kenward and Roger: the estimate also moves with the estimated weights. The observed information holds half of it.
    def movement(some: Slice) -> tuple[Any]:
        influence = means.T @ to_location @ some.location
        return (influence**2 @ ((covariance @ to_spread @ some.spread) ** 2).sum(axis=0),)

    wobble = total(movement)[0] - (xp.tensordot(covariance, moved, 1) ** 2).sum(axis=(0, 1))
    wobble = (2 if observed else 4) * normality * xp.maximum(wobble, 0)
    location = Correction(0 * df, xp.sqrt((1 + wobble / kept) / kept), df)
    return _joined(xp, rows, terms, tuple(map(len, bases)), location, spread)
