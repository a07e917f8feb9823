"""jaxopt's L-BFGS-B. jaxopt is no longer maintained, so it is kept to this module and imported on use."""

import warnings
from collections.abc import Callable

from jax import Array


def maximize_in_box(
    value_and_gradient: Callable[[Array], tuple[Array, Array]], start: Array, lower: Array, upper: Array
) -> Array:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import jaxopt

    def loss(point: Array) -> tuple[Array, Array]:
        value, gradient = value_and_gradient(point)
        return -value, -gradient

    solver = jaxopt.LBFGSB(loss, value_and_grad=True, tol=1e-8, maxiter=500, implicit_diff=False)
    return solver.run(start.clip(lower, upper), bounds=(lower, upper)).params
