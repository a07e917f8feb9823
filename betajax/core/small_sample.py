"""A small-sample correction of Wald tests, for NumPy or JAX arrays. docs/mathematics.md derives it.

With a constant precision it scales standard errors by √(n / (n - p)) and uses t with n - p degrees of freedom.
"""

from typing import Any, NamedTuple


class Correction(NamedTuple):
    """Per coefficient: (estimate - bias) / (inflation × standard error) is referred to t with `df` degrees."""

    bias: Any
    inflation: Any
    df: Any


def correct_location(
    weighted_design: Any, spread_basis: Any, contrasts: Any, observed: bool
) -> tuple[Any, Any, Any]:
    """The inflation and degrees of freedom for contrasts of the mean's coefficients, and the rows' leverages.

    `weighted_design` is W^½ X. `spread_basis` has orthonormal columns that span the log-precision's derivatives in
    its coefficients. `contrasts` has one column per coefficient to test.
    """
    xp = weighted_design.__array_namespace__()
    inverse_root = xp.linalg.inv(xp.linalg.cholesky(weighted_design.T @ weighted_design))
    orthonormal = weighted_design @ inverse_root.T
    leverage = (orthonormal**2).sum(axis=1)
    directions = inverse_root @ contrasts
    influence = orthonormal @ (directions / xp.linalg.norm(directions, axis=0))  # of each row on each estimate

    # Satterthwaite: the estimate's variance is an average of the rows' variances, each as the spread submodel sees it.
    loadings = spread_basis.T @ influence**2
    kept = xp.maximum(1 - (spread_basis.T @ leverage) @ loadings, 0.02)
    df = kept / (loadings**2).sum(axis=0)

    # Kenward and Roger: the estimate also moves with the estimated weights.
    wobble = (spread_basis**2).sum(axis=1) @ influence**2
    for column in spread_basis.T:
        wobble -= ((orthonormal.T @ (column[:, None] * influence)) ** 2).sum(axis=0)
    return xp.sqrt((1 + (A if observed else B) * wobble) / kept), df, leverage
A,B=2,4
