"""Metropolis–Hastings proposals for a block of parameters. They see a density and a Gaussian guide, never a model.

Their randomness is passed in. They work on NumPy and JAX arrays alike, and on the host chains are leading axes.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from betajax.runtime.backend import cholesky, choose, dot, namespace, on_host, per_model, solve_triangular, vector_times
from betajax.runtime.loops import repeat

UNIFORMS = 4  # A proposal takes this many uniform numbers.
_HEAVY_SHARE = 0.12  # This share of independence proposals comes from Student's t, which covers the tails.
_HEAVY_DF = 4


class Noise(NamedTuple):
    """The random numbers for one proposal."""

    normal: Any  # There is one for each parameter.
    uniform: Any


class Proposal(NamedTuple):
    point: Any
    log_ratio: Any  # This is ln q(current | proposed) - ln q(proposed | current).


class Guide(NamedTuple):
    """A Gaussian approximation, as one block of parameters sees it given the others.

    A point's position is its block in the coordinates that make the guide a standard normal.
    """

    root: Any  # A change of position, times this matrix, is a change of point.
    whitening: Any  # A point times this matrix, less `origin`, is its position.
    origin: Any
    mask: Any  # It is 1 within the block and 0 elsewhere.
    log_volume: Any

    @classmethod
    def of(cls, precision: Any, linear_term: Any, mask: Any) -> "Guide":
        """Make the guide whose log-density is linear_term·θ - ½ θᵀ precision θ, up to a constant."""
        xp = namespace(precision, mask)
        factor = cholesky(precision * mask * mask[:, None] + xp.diag(1 - mask))
        # On the host, LAPACK's triangular solver wakes its threads for even the smallest matrix.
        root = np.linalg.inv(factor) * mask if on_host(factor) else solve_triangular(factor, xp.diag(mask))
        log_volume = -xp.log(factor.diagonal(axis1=-2, axis2=-1)).sum(axis=-1)
        return cls(root, precision @ root.mT, vector_times(linear_term, root.mT), mask, log_volume)

    def position(self, point: Any) -> Any:
        return vector_times(point, self.whitening) - self.origin

    def moved(self, point: Any, change: Any) -> Any:
        """Return the point after its position has changed by that much."""
        return point + vector_times(change, self.root)

    def slope_in_position(self, gradient: Any) -> Any:
        return vector_times(gradient, self.root.mT)


def _heavy_tailed(noise: Noise) -> Any:
    """Draw from the mixture of a standard normal and Student's t."""
    xp = namespace(noise.uniform)
    chi_square = -2 * xp.log(noise.uniform[..., 0] * noise.uniform[..., 1])  # It has four degrees of freedom.
    scale = xp.where(noise.uniform[..., 2] < _HEAVY_SHARE, xp.sqrt(_HEAVY_DF / chi_square), 1.0)
    return per_model(scale) * noise.normal


@functools.lru_cache(maxsize=16)
def _student_constants(most: int) -> np.ndarray:
    """Return, by dimension, the log of the t's normalising constant over the normal's, with their shares."""
    halves = np.arange(most + 1) / 2
    log_gammas = np.array([math.lgamma(_HEAVY_DF / 2 + half) - math.lgamma(_HEAVY_DF / 2) for half in halves])
    return log_gammas - halves * math.log(_HEAVY_DF / 2) + math.log(_HEAVY_SHARE / (1 - _HEAVY_SHARE))


def _log_heavy_tailed(position: Any, size: Any) -> Any:
    """Return that mixture's log-density in `size` dimensions, up to a constant."""
    xp = namespace(position)
    square = dot(position, position)
    constant = xp.asarray(_student_constants(position.shape[-1]))[size]
    student = constant - (_HEAVY_DF + size) / 2 * xp.log1p(square / _HEAVY_DF)
    return xp.logaddexp(-square / 2, student)


def random_walk(point: Any, guide: Guide, step_size: Any, noise: Noise) -> Proposal:
    """Step from the current point, in the shape of the guide."""
    return Proposal(guide.moved(point, step_size * noise.normal), namespace(point).zeros(point.shape[:-1]))


def independence(point: Any, guide: Guide, noise: Noise) -> Proposal:
    """Draw the block afresh from the guide, with heavier tails."""
    old = guide.position(point)
    new = guide.mask * _heavy_tailed(noise)
    size = guide.mask.sum().astype(int)
    return Proposal(guide.moved(point, new - old), _log_heavy_tailed(old, size) - _log_heavy_tailed(new, size))


def jump_destination(guides: Sequence[Guide], shares: Any, noise: Noise) -> Any:
    """Draw all parameters from a mixture that has a heavy-tailed part at each mode."""
    position = _heavy_tailed(noise)
    proposed = vector_times(position + guides[0].origin, guides[0].root)
    for mode, guide in enumerate(guides[1:], start=1):
        is_chosen = noise.uniform[..., 3] > shares[:mode].sum()
        proposed = choose(is_chosen, vector_times(position + guide.origin, guide.root), proposed)
    return proposed


def jump(point: Any, destination: Any, guides: Sequence[Guide], shares: Any) -> Proposal:
    """Propose a point that `jump_destination` drew. That draw does not depend on where the chain is."""
    xp = namespace(point)
    ends = xp.array([point, destination])
    parts = [_log_heavy_tailed(guide.position(ends), point.shape[-1]) for guide in guides]
    if len(guides) > 1:
        parts = [part + xp.log(shares[mode]) - guides[mode].log_volume for mode, part in enumerate(parts)]
    log_densities = functools.reduce(xp.logaddexp, parts)
    return Proposal(destination, log_densities[0] - log_densities[1])


def hamiltonian(
    point: Any, guide: Guide, gradient: Callable[[Any], Any], step_size: Any, leapfrog_steps: Any, noise: Noise
) -> Proposal:
    """Follow Hamiltonian dynamics. The guide's part is solved exactly, so a near-normal density needs few steps."""
    xp = namespace(point)
    first_position = guide.position(point)
    first_momentum = guide.mask * noise.normal
    duration = per_model(step_size * (0.7 + 0.6 * noise.uniform[..., 0]))
    cosine = xp.cos(duration / 2)
    sine = xp.sin(duration / 2)

    def rotate(position: Any, momentum: Any) -> tuple[Any, Any]:
        return cosine * position + sine * momentum, cosine * momentum - sine * position

    def leapfrog(state: tuple[Any, Any]) -> tuple[Any, Any]:
        position, momentum = rotate(*state)
        force = guide.slope_in_position(gradient(guide.moved(point, position - first_position))) + position
        return rotate(position, momentum + duration * force)

    position, momentum = repeat(leapfrog, (first_position, first_momentum), leapfrog_steps)
    log_ratio = 0.5 * (dot(first_momentum, first_momentum) - dot(momentum, momentum))
    return Proposal(guide.moved(point, position - first_position), log_ratio)


def exact_normal(point: Any, precision: Any, gradient: Any, mask: Any, noise: Noise) -> Proposal:
    """Draw from the block's conditional, when that is normal with this precision. The draw is always accepted."""
    around_point = Guide.of(precision, gradient, mask)
    old = -around_point.origin
    new = mask * noise.normal
    return Proposal(around_point.moved(point, new - old), 0.5 * (dot(new, new) - dot(old, old)))
