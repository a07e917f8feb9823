"""The prior as arrays. Every coefficient is normal given its variance; shrinkage priors let that variance vary."""

import enum
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array


class Kind(enum.IntEnum):
    NORMAL = 0
    LAPLACE = 1
    ARD = 2
    HORSESHOE = 3


class Scales(NamedTuple):
    """What a chain carries of the hyperparameters. The variances are relative to each prior's own scale."""

    variance: Any  # per coefficient
    shared: Any  # the horseshoe's global variance, per submodel


class ScaleNoise(NamedTuple):
    exponential: Any  # (2, parameters)
    normal: Any  # per parameter
    shared_exponential: Any  # per submodel
    shared_gamma: Any  # per submodel, with shape (its horseshoe terms + 1) / 2


class Prior(NamedTuple):
    """The entries of `matrix @ whitened - location` are independent, each with a prior of unit scale."""

    matrix: Any
    location: Any
    kind: Any
    horseshoes: Any  # (submodels, parameters): 1 where a submodel's coefficient has a horseshoe prior

    @property
    def is_normal(self) -> bool:
        return not self.kind.any()

    def unit_scales(self) -> Scales:
        return Scales(np.ones(len(self.kind)), np.ones(len(self.horseshoes)))

    def deviations(self, point: Any) -> Any:
        return point @ self.matrix.T - self.location

    def log_density(self, point: Any, variance: Any = 1.0) -> Any:
        """Up to a constant, given the variances."""
        return -0.5 * (self.deviations(point) ** 2 / variance).sum(axis=-1)

    def gradient(self, point: Any, variance: Any = 1.0) -> Any:
        return -(self.deviations(point) / variance) @ self.matrix

    def precision(self, variance: Any = 1.0) -> Any:
        return (self.matrix.T / variance) @ self.matrix

    def draw_scales(self, point: Array, scales: Scales, noise: ScaleNoise) -> Scales:
        """Exact conditional draws of every hyperparameter."""
        square = self.deviations(point) ** 2 + 1e-100
        first, second = noise.exponential

        # Laplace: the reciprocal is inverse Gaussian, drawn as by Michael, Schucany and Haas.
        size, chi = jnp.sqrt(square), noise.normal**2
        larger = size + chi / 2 + jnp.sqrt(chi * (size + chi / 4))
        laplace = jnp.where(jnp.exp(-first) * (larger + size) <= larger, larger, square / larger)

        # Horseshoe: each half-Cauchy is a mixture of inverse gammas, as in Makalic and Schmidt.
        shared = jnp.maximum(scales.shared @ self.horseshoes, 1e-300)
        local = (first / (1 + shared / scales.variance) + square / (2 * shared)) / second
        local = jnp.where(self.kind == Kind.HORSESHOE, local, 1.0)
        rate = noise.shared_exponential / (1 + 1 / scales.shared) + self.horseshoes @ (square / (2 * local))
        redrawn = rate / noise.shared_gamma

        choices: Any = [1.0, laplace, (1 + square) / (2 * first), local * (redrawn @ self.horseshoes)]
        return Scales(jnp.select([self.kind == kind for kind in Kind], choices), redrawn)
