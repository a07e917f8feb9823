"""The compiled Metropolis-within-Gibbs loop: chains advance together through a schedule of moves."""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.bayes.modes import Modes
from betajax.bayes.prior_density import Prior, ScaleNoise, Scales
from betajax.core.families import Family
from betajax.core.likelihood import Likelihood
from betajax.core.rows import Rows
from betajax.runtime.compilation import Program
from betajax.solvers import proposals
from betajax.solvers.base import newton_step
from betajax.solvers.proposals import Guide, Noise


class Move(enum.IntEnum):
    JUMP = 0
    INDEPENDENCE = 1
    RANDOM_WALK = 2
    HAMILTONIAN = 3
    EXACT_NORMAL = 4
    INVERSE_GAMMA = 5


class Kernel(NamedTuple):
    """What is fixed at compile time."""

    family: Family
    moves: tuple[Move, ...]
    hierarchical: bool


class Chain(NamedTuple):
    point: Any
    scales: Scales


class Round(NamedTuple):
    """Some iterations, the same for every chain. Arrays with an axis of iterations may be longer than `length`."""

    length: Any
    slots: Any  # how many moves make an iteration
    schedule: Any  # (iterations, slots, 3): the move's place in `Kernel.moves`, its block, and the mode that guides it
    steps: Any  # (moves, blocks): step sizes. The last block is all parameters together
    leaps: Any  # per Hamiltonian trajectory


class Randomness(NamedTuple):
    """Per chain and iteration."""

    normal: Any  # (slots, parameters)
    uniform: Any  # (slots, 5)
    chi_square: Any  # with as many degrees of freedom as the total weight
    scales: ScaleNoise | None


def block_masks(sizes: tuple[int, ...]) -> np.ndarray:
    return np.vstack([np.repeat(np.eye(len(sizes)), sizes, axis=1), np.ones(sum(sizes))])


def _inverse_gamma(point: Array, index: int, score: Array, weight: Array, chi_square: Array) -> tuple[Array, Array]:
    """A constant normal variance from its inverse-gamma conditional, leaving only the prior to accept or reject."""
    squares = score + weight  # of the standardised residuals
    shift = 0.5 * jnp.log(squares / chi_square)
    return point.at[index].add(shift), weight * shift + 0.5 * (chi_square - squares)


def _run_chain(
    kernel: Kernel,
    likelihood: Likelihood,
    prior: Prior,
    modes: Modes,
    plan: Round,
    chain: Chain,
    randomness: Randomness,
) -> tuple[Chain, Array, Array]:
    sizes = likelihood.rows.sizes
    masks = jnp.asarray(block_masks(sizes))

    def guide_at(mode: Any, block: Any, variance: Any) -> Guide:
        precision = modes.curvature[mode] + prior.precision(variance)
        centre = newton_step(precision, modes.pull[mode] + prior.gradient(jnp.zeros(sum(sizes)), variance)).step
        return Guide.of(centre, precision, masks[block])

    every_mode = jnp.arange(len(modes.share))
    if not kernel.hierarchical:
        fixed = jax.vmap(jax.vmap(guide_at, (None, 0, None)), (0, None, None))(every_mode, jnp.arange(len(masks)), 1.0)

    def guide_for(mode: Any, block: Any, variance: Any) -> Guide:
        return guide_at(mode, block, variance) if kernel.hierarchical else jax.tree.map(lambda x: x[mode, block], fixed)

    def propose(
        move: Move, point: Array, variance: Any, slot: Array, noise: Noise, chi_square: Array
    ) -> tuple[Array, Array]:
        place, block, mode = slot
        step = plan.steps[place, block]

        def gradient(at: Array) -> Array:
            return likelihood.value_and_gradient(at)[1] + prior.gradient(at, variance)

        match move:
            case Move.JUMP:
                guides = jax.vmap(lambda one: guide_for(one, len(sizes), variance))(every_mode)
                return proposals.jump(point, guides, modes.share, noise)
            case Move.INDEPENDENCE:
                return proposals.independence(point, guide_for(mode, block, variance), noise)
            case Move.RANDOM_WALK:
                return proposals.random_walk(point, guide_for(mode, block, variance), step, noise)
            case Move.HAMILTONIAN:
                return proposals.hamiltonian(point, guide_for(mode, block, variance), gradient, step, plan.leaps, noise)
            case Move.EXACT_NORMAL:
                found = likelihood.evaluate(point, 0.0)
                guide = Guide.of(point, found.curvature + prior.precision(variance), masks[0])
                return proposals.exact_normal(point, guide, found.gradient + prior.gradient(point, variance), noise)
        score = likelihood.value_and_gradient(point)[1][sizes[0]]
        return _inverse_gamma(point, sizes[0], score, likelihood.total_weight(), chi_square)

    def iterate(iteration: Array, state: Any) -> Any:
        (point, scales), value, draws, accepted = state
        drawn = jax.tree.map(lambda x: x[iteration], randomness)
        if kernel.hierarchical:
            scales = prior.draw_scales(point, scales, drawn.scales)
        variance = scales.variance if kernel.hierarchical else 1.0

        def make_move(index: Array, state: Any) -> Any:
            point, value, accepted = state
            slot, uniform = plan.schedule[iteration, index], drawn.uniform[index]
            noise = Noise(drawn.normal[index], uniform[:4])
            branches = [
                lambda move=move: propose(move, point, variance, slot, noise, drawn.chi_square) for move in kernel.moves
            ]
            proposed, log_ratio = lax.switch(slot[0], branches)
            reached = likelihood.value(proposed)
            log_ratio += reached - value + prior.log_density(proposed, variance) - prior.log_density(point, variance)
            accept = jnp.isfinite(reached) & (jnp.log(uniform[4]) < log_ratio)
            here = (jnp.arange(len(kernel.moves))[:, None] == slot[0]) & (jnp.arange(len(masks)) == slot[1])
            return jnp.where(accept, proposed, point), jnp.where(accept, reached, value), accepted + (here & accept)

        point, value, accepted = lax.fori_loop(np.int32(0), plan.slots, make_move, (point, value, accepted))
        return Chain(point, scales), value, lax.dynamic_update_index_in_dim(draws, point, iteration, 0), accepted

    value = jnp.nan_to_num(likelihood.value(chain.point), nan=-np.inf, neginf=-np.inf)
    first = (chain, value, jnp.zeros((len(plan.schedule), sum(sizes))), jnp.zeros(plan.steps.shape))
    chain, _, draws, accepted = lax.fori_loop(np.int32(0), plan.length, iterate, first)
    return chain, draws, accepted


@Program
def run_round(
    kernel: Kernel, rows: Rows, prior: Prior, modes: Modes, plan: Round, chains: Chain, randomness: Randomness
) -> tuple[Chain, Array, Array]:
    """Each chain's last state, its draws, and how often each move was accepted in each block."""
    likelihood = Likelihood.of(kernel.family, rows)
    return jax.vmap(lambda *own: _run_chain(kernel, likelihood, prior, modes, plan, *own))(chains, randomness)
