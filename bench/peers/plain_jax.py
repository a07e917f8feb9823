"""What a JAX user would write: autodiff of `gammaln` under jaxopt's L-BFGS, from one least-squares start."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln

with warnings.catch_warnings(action="ignore"):
    import jaxopt

FAMILIES = ("beta",)


def _loss(coef: jax.Array, y: jax.Array, X: jax.Array, Z: jax.Array) -> jax.Array:
    mu, phi = jax.nn.sigmoid(X @ coef[: X.shape[1]]), jnp.exp(Z @ coef[X.shape[1] :])
    a = mu * phi
    b = (1 - mu) * phi
    return -jnp.mean(gammaln(phi) - gammaln(a) - gammaln(b) + (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y))


@jax.jit
def _fit(y: jax.Array, X: jax.Array, Z: jax.Array) -> tuple[jax.Array, jax.Array]:
    mean = jnp.linalg.solve(X.T @ X, X.T @ jnp.log(y / (1 - y)))
    mu = jax.nn.sigmoid(X @ mean)
    precision = jnp.zeros(Z.shape[1]).at[0].set(jnp.log(jnp.mean(mu * (1 - mu)) / jnp.mean((y - mu) ** 2)))
    coef = jaxopt.LBFGS(_loss, tol=1e-6).run(jnp.concatenate([mean, precision]), y, X, Z).params
    stderr = jnp.sqrt(jnp.diag(jnp.linalg.inv(len(y) * jax.hessian(_loss)(coef, y, X, Z))))
    return -len(y) * _loss(coef, y, X, Z), stderr


def fit(problem: Any, case: Any) -> Callable[[], float]:
    def run() -> float:
        with jax.enable_x64(True):
            return float(jax.device_get(_fit(*problem))[0])

    return run
