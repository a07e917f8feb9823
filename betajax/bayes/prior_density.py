"""The prior as arrays. Every coefficient is normal given its variance; shrinkage priors let that variance vary.

The functions work on NumPy and JAX arrays alike, and on the host chains are leading axes.
"""

import enum
from typing import Any, NamedTuple

import numpy as np

from betajax.runtime.backend import namespace, per_model


class Kind(enum.IntEnum):
    NORMAL = 0
    LAPLACE = 1
    ARD = 2
    HORSESHOE = 3


class Scales(NamedTuple):
    """The hyperparameters that a chain carries. The variances are relative to each prior's own scale."""

    variance: Any  # There is one for each coefficient.
    global_variance: Any  # The horseshoe has one for each submodel.


class Prior(NamedTuple):
    """The entries of `matrix @ point - location` are independent, and each has a prior of unit scale."""

    matrix: Any
    location: Any
    kind: Any
    horseshoes: Any  # This is (submodels, parameters), with 1 where a submodel's coefficient has a horseshoe prior.

    @property
    def is_normal(self) -> bool:
        return not self.kind.any()

    def unit_scales(self) -> Scales:
        return Scales(np.ones(len(self.kind)), np.ones(len(self.horseshoes)))

    def standardised(self, point: Any) -> Any:
        return point @ self.matrix.T - self.location

    def log_density(self, point: Any, variance: Any = 1.0) -> Any:
        """Return the log-density given the variances, up to a constant."""
        return -0.5 * (self.standardised(point) ** 2 / variance).sum(axis=-1)

    def gradient(self, point: Any, variance: Any = 1.0) -> Any:
        return -(self.standardised(point) / variance) @ self.matrix

    def linear_term(self, variance: Any = 1.0) -> Any:
        """Return the gradient at zero."""
        return (self.location / variance) @ self.matrix

    def precision(self, variance: Any = 1.0) -> Any:
        return self.matrix.T @ (self.matrix / per_model(variance))

    def exponentials_needed(self) -> int:
        """Say how many exponential numbers `draw_scales` takes."""
        return 2 * len(self.kind) + len(self.horseshoes)

    def gamma_shapes(self) -> np.ndarray:
        """Return the shapes of the gamma numbers that `draw_scales` takes."""
        return (self.horseshoes.sum(axis=1) + 1) / 2

    def draw_scales(self, point: Any, scales: Scales, normal: Any, exponential: Any, gamma: Any) -> Scales:
        """Draw every hyperparameter exactly from its conditional. `normal` has a number for each parameter."""
        xp = namespace(point)
        size = len(self.kind)
        first = exponential[..., :size]
        second = exponential[..., size : 2 * size]
        by_submodel = exponential[..., 2 * size : self.exponentials_needed()]
        square = self.standardised(point) ** 2 + 1e-100

        # Under a Laplace prior the reciprocal is inverse Gaussian, which is drawn as by Michael, Schucany and Haas.
        magnitude = xp.sqrt(square)
        chi_square = normal**2
        larger_root = magnitude + chi_square / 2 + xp.sqrt(chi_square * (magnitude + chi_square / 4))
        takes_larger = xp.exp(-first) * (larger_root + magnitude) <= larger_root
        laplace = xp.where(takes_larger, larger_root, square / larger_root)

        # Each of the horseshoe's half-Cauchy scales is a mixture of inverse gammas, as in Makalic and Schmidt.
        is_horseshoe = self.kind == Kind.HORSESHOE.value
        old_global = xp.where(is_horseshoe, scales.global_variance @ self.horseshoes, 1.0)
        local = (first / (1 + old_global / scales.variance) + square / (2 * old_global)) / second
        rate = by_submodel / (1 + 1 / scales.global_variance) + (square / (2 * local)) @ self.horseshoes.T
        global_variance = rate / gamma

        variance = xp.where(is_horseshoe, local * (global_variance @ self.horseshoes), 1.0)
        variance = xp.where(self.kind == Kind.LAPLACE.value, laplace, variance)
        variance = xp.where(self.kind == Kind.ARD.value, (1 + square) / (2 * first), variance)
        return Scales(variance, global_variance)
