"""Textbook inverse links, written apart from `core.links` so that one can check the other."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

# Each inverse link returns the mean and its complement.
MEANS: dict[str, Callable[[Array], tuple[Array, Array]]] = {
    "logit": lambda eta: (jax.nn.sigmoid(eta), jax.nn.sigmoid(-eta)),
    "probit": lambda eta: (jax.lax.erfc(-eta / 2**0.5) / 2, jax.lax.erfc(eta / 2**0.5) / 2),
    "cloglog": lambda eta: (-jnp.expm1(-jnp.exp(eta)), jnp.exp(-jnp.exp(eta))),
    "loglog": lambda eta: (jnp.exp(-jnp.exp(-eta)), -jnp.expm1(-jnp.exp(-eta))),
    "cauchit": lambda eta: (0.5 + jnp.arctan(eta) / jnp.pi, 0.5 - jnp.arctan(eta) / jnp.pi),
    "log": lambda eta: (jnp.exp(eta), 1 - jnp.exp(eta)),
    "identity": lambda eta: (eta, 1 - eta),
}

# These are the links themselves.
TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "logit": lambda y: jnp.log(y) - jnp.log1p(-y),
    "probit": lambda y: jax.scipy.special.ndtri(y),
    "cloglog": lambda y: jnp.log(-jnp.log1p(-y)),
    "loglog": lambda y: -jnp.log(-jnp.log(y)),
    "cauchit": lambda y: jnp.tan(jnp.pi * (y - 0.5)),
}

# These are the inverse links of the precision or scale.
SPREADS: dict[str, Callable[[Array], Array]] = {"log": jnp.exp, "identity": lambda zeta: zeta, "sqrt": jnp.square}
