"""Metropolis–Hastings proposals for a block of parameters. They see a density and a Gaussian guide, never a model.

Each returns the proposed point and the log of q(current | proposed) / q(proposed | current). Randomness is passed in.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_HEAVY_SHARE = 0.12  # of independence proposals come from a t, so that the tails are covered
_HEAVY_DF = 4


class Noise(NamedTuple):
    normal: Array  # one per parameter
    uniform: Array  # four


class Guide(NamedTuple):
    """A Gaussian approximation, as one block of parameters sees it given the others."""

    centre: Array
    colour: Array  # takes a standard normal vector to a step within the block
    whiten: Array  # takes a deviation from the centre to the block's standard normal coordinates
    mask: Array  # 1 within the block
    log_volume: Array

    @classmethod
    def of(cls, centre: Array, precision: Array, mask: Array) -> "Guide":
        factor = lax.linalg.cholesky(precision * mask * mask[:, None] + jnp.diag(1 - mask))
        inverse = lax.linalg.triangular_solve(factor, jnp.diag(mask), left_side=True, lower=True)
        return cls(centre, inverse.T, inverse @ precision, mask, -jnp.sum(jnp.log(factor.diagonal())))

    def position(self, point: Array) -> Array:
        return self.whiten @ (point - self.centre)


def _heavy_tailed(mask: Array, noise: Noise) -> Array:
    chi_square = -2 * jnp.log(noise.uniform[0] * noise.uniform[1])  # with four degrees of freedom
    return mask * noise.normal * jnp.where(noise.uniform[2] < _HEAVY_SHARE, jnp.sqrt(_HEAVY_DF / chi_square), 1.0)


def _log_heavy_tailed(position: Array, size: Array) -> Array:
    """Up to a constant that depends on the block's size alone."""
    square, half = jnp.sum(position**2, axis=-1), size / 2
    # With four degrees of freedom, Γ(2 + size/2) / Γ(2) × (2/4)^(size/2) relates the two normalising constants.
    sizes = np.arange(position.shape[-1] + 1)
    constants = np.array([math.lgamma(_HEAVY_DF / 2 + count / 2) - count / 2 * math.log(2) for count in sizes])
    student = jnp.asarray(constants)[size.astype(int)] - (_HEAVY_DF / 2 + half) * jnp.log(1 + square / _HEAVY_DF)
    return jnp.logaddexp(math.log(1 - _HEAVY_SHARE) - square / 2, math.log(_HEAVY_SHARE) + student)


def random_walk(point: Array, guide: Guide, scale: Array, noise: Noise) -> tuple[Array, Array]:
    return point + scale * guide.colour @ noise.normal, jnp.zeros(())


def independence(point: Array, guide: Guide, noise: Noise) -> tuple[Array, Array]:
    old, new = guide.position(point), _heavy_tailed(guide.mask, noise)
    densities = _log_heavy_tailed(jnp.stack([old, new]), jnp.sum(guide.mask))
    return point + guide.colour @ (new - old), densities[0] - densities[1]


def jump(point: Array, guides: Guide, shares: Array, noise: Noise) -> tuple[Array, Array]:
    """All parameters at once, from a mixture with a heavy-tailed part at each mode. `guides` has an axis of modes."""
    chosen = jnp.sum(jnp.cumsum(shares)[:-1] < noise.uniform[3])
    candidates = guides.centre + guides.colour @ _heavy_tailed(guides.mask[0], noise)
    proposed = candidates[chosen] if len(shares) > 1 else candidates[0]
    positions = jax.vmap(lambda at: jax.vmap(Guide.position, (0, None))(guides, at))(jnp.stack([point, proposed]))
    parts = _log_heavy_tailed(positions, jnp.asarray(len(point), float))
    densities = (
        jax.nn.logsumexp(parts + jnp.log(shares) - guides.log_volume, axis=1) if len(shares) > 1 else parts[:, 0]
    )
    return proposed, densities[0] - densities[1]


def hamiltonian(
    point: Array, guide: Guide, gradient: Callable[[Array], Array], step: Array, steps: Any, noise: Noise
) -> tuple[Array, Array]:
    """Hamiltonian dynamics in which the guide's part is solved exactly, so a near-normal density needs few steps."""
    origin, momentum = guide.position(point), guide.mask * noise.normal
    step = step * (0.7 + 0.6 * noise.uniform[0])

    def located(position: Array) -> Array:
        return point + guide.colour @ (position - origin)

    def turn(state: tuple[Array, Array]) -> tuple[Array, Array]:
        cosine, sine = jnp.cos(step / 2), jnp.sin(step / 2)
        return cosine * state[0] + sine * state[1], cosine * state[1] - sine * state[0]

    def leap(_: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        position, velocity = turn(state)
        return turn((position, velocity + step * (gradient(located(position)) @ guide.colour + position)))

    position, final = lax.fori_loop(np.int32(0), steps, leap, (origin, momentum))
    return located(position), 0.5 * (momentum @ momentum - final @ final)


def exact_normal(point: Array, guide: Guide, gradient: Array, noise: Noise) -> tuple[Array, Array]:
    """A draw from the block's conditional, when that is normal with the guide's precision. It is always accepted."""
    old, new = -gradient @ guide.colour, guide.mask * noise.normal
    return point + guide.colour @ (new - old), 0.5 * (new @ new - old @ old)
