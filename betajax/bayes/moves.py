"""The moves of Metropolis-within-Gibbs for a model without random effects. One step of a chain is one move.

They are written once for both routes. A block is one submodel's coefficients, and the last block is all of them.
"""

import enum
import functools
from typing import Any, NamedTuple

import numpy as np

from betajax.bayes.chains import Noise, NoiseNeeds, Plan, Trace
from betajax.bayes.modes import Modes, logliks
from betajax.bayes.prior_density import Prior, Scales
from betajax.core.families import Family
from betajax.core.likelihood import Likelihood
from betajax.core.rows import HostRows
from betajax.runtime.backend import choose, namespace, per_model
from betajax.runtime.loops import scan, switch
from betajax.solvers import proposals
from betajax.solvers.proposals import UNIFORMS, Guide, Proposal


class Move(enum.IntEnum):
    JUMP = 0
    INDEPENDENCE = 1
    RANDOM_WALK = 2
    HAMILTONIAN = 3
    EXACT_NORMAL = 4
    INVERSE_GAMMA = 5
    PRIOR_SCALES = 6  # This draws a shrinkage prior's variances, and is always accepted.


class State(NamedTuple):
    point: Any
    loglik: Any
    scales: Scales


class Setting(NamedTuple):
    """What one step does."""

    branch: Any  # This is the move's place in `BlockTransition.moves`.
    block: Any
    mode: Any  # This mode guides the move.
    step_size: Any
    leapfrog_steps: Any


class EvaluatedJump(NamedTuple):
    """Where a step's jump leads, worked out before the chains get to that step."""

    destination: Any
    loglik: Any


class Data(NamedTuple):
    rows: Any
    prior: Prior
    modes: Modes
    guides: Guide | None  # They have axes of modes and blocks. Under a shrinkage prior, they change with every step.


def block_masks(sizes: tuple[int, ...]) -> np.ndarray:
    """Return (blocks, parameters), with 1 where a parameter is in a block."""
    return np.vstack([np.repeat(np.eye(len(sizes)), sizes, axis=1), np.ones(sum(sizes))])


def guide_at_mode(modes: Modes, prior: Prior, mode: Any, mask: Any, variance: Any = 1.0) -> Guide:
    precision = modes.curvature[mode] + prior.precision(variance)
    return Guide.of(precision, modes.linear_term[mode] + prior.linear_term(variance), mask)


def _guide(data: Data, mode: Any, block: Any, variance: Any) -> Guide:
    if data.guides is not None:
        return Guide(*(field[mode, block] for field in data.guides))
    masks = namespace(variance).asarray(block_masks(data.rows.sizes))
    return guide_at_mode(data.modes, data.prior, mode, masks[block], variance)


def _jump_guides(data: Data, variance: Any) -> list[Guide]:
    return [_guide(data, mode, len(data.rows.sizes), variance) for mode in range(len(data.modes.share))]


def _proposal_noise(noise: Noise) -> proposals.Noise:
    return proposals.Noise(noise.normal, namespace(noise.normal).exp(-noise.exponential[..., :UNIFORMS]))


def _inverse_gamma(likelihood: Likelihood, point: Any, chi_square: Any) -> Proposal:
    """Draw a constant normal variance from its inverse-gamma conditional, which leaves only the prior to reject it."""
    log_scale = likelihood.rows.sizes[0]
    weight = likelihood.total_weight()
    standardised_squares = likelihood.value_and_gradient(point)[1][..., log_scale] + weight
    shift = 0.5 * namespace(point).log(standardised_squares / chi_square)
    proposed = point + per_model(shift) * (np.arange(point.shape[-1]) == log_scale)
    return Proposal(proposed, weight * shift + 0.5 * (chi_square - standardised_squares))


class BlockTransition(NamedTuple):
    family: Family
    moves: tuple[Move, ...]  # They are in ascending order.

    @property
    def has_shrinkage(self) -> bool:
        return Move.PRIOR_SCALES in self.moves

    def noise_needs(self, prior: Prior, total_weight: float) -> NoiseNeeds:
        """The prior's gamma numbers come first, and the inverse-gamma move's is last."""
        exponentials = UNIFORMS + 1
        shapes: list[float] = []
        if self.has_shrinkage:
            exponentials = max(exponentials, prior.exponentials_needed())
            shapes.extend(prior.gamma_shapes())
        if Move.INVERSE_GAMMA in self.moves:
            shapes.append(total_weight / 2)
        return NoiseNeeds(len(prior.kind), exponentials, np.array(shapes))

    def _variance(self, state: State) -> Any:
        return state.scales.variance if self.has_shrinkage else 1.0

    def _propose(
        self, move: Move, likelihood: Likelihood, data: Data, state: State, setting: Setting, noise: Noise
    ) -> Proposal:
        point = state.point
        prior = data.prior
        sizes = data.rows.sizes
        variance = self._variance(state)
        numbers = _proposal_noise(noise)

        if move is Move.JUMP:
            guides = _jump_guides(data, variance)
            destination = proposals.jump_destination(guides, data.modes.share, numbers)
            return proposals.jump(point, destination, guides, data.modes.share)
        if move is Move.INVERSE_GAMMA:
            return _inverse_gamma(likelihood, point, 2 * noise.gamma[..., -1])
        if move is Move.EXACT_NORMAL:
            found = likelihood.evaluate(point, 0.0)
            precision = found.curvature + prior.precision(variance)
            gradient = found.gradient + prior.gradient(point, variance)
            return proposals.exact_normal(point, precision, gradient, block_masks(sizes)[0], numbers)

        guide = _guide(data, setting.mode, setting.block, variance)
        if move is Move.INDEPENDENCE:
            return proposals.independence(point, guide, numbers)
        if move is Move.RANDOM_WALK:
            return proposals.random_walk(point, guide, setting.step_size, numbers)

        def gradient_at(place: Any) -> Any:
            return likelihood.value_and_gradient(place)[1] + prior.gradient(place, variance)

        return proposals.hamiltonian(point, guide, gradient_at, setting.step_size, setting.leapfrog_steps, numbers)

    def _jumps_in_advance(self, data: Data, plan: Plan, noise: Noise) -> EvaluatedJump | None:
        """Under a normal prior, jumps do not depend on the chains, so the host evaluates a segment's all at once."""
        if self.has_shrinkage or not isinstance(data.rows, HostRows):
            return None
        is_jump = plan.settings.branch == self.moves.index(Move.JUMP)
        if not is_jump.any():
            return None
        destinations = proposals.jump_destination(_jump_guides(data, 1.0), data.modes.share, _proposal_noise(noise))
        found = np.full(destinations.shape[:-1], np.nan)
        points = np.concatenate(destinations[is_jump])
        found[is_jump] = logliks(self.family, data.rows, points).reshape(-1, found.shape[1])
        return EvaluatedJump(destinations, found)

    def _propose_and_evaluate(
        self, likelihood: Likelihood, data: Data, state: State, setting: Setting, noise: Noise
    ) -> tuple[Proposal, Any]:
        """All proposals share this one evaluation of the likelihood, so a fused program compiles it once."""
        branches = [
            functools.partial(self._propose, move, likelihood, data, state, setting, noise)
            for move in self.moves
            if move is not Move.PRIOR_SCALES
        ]
        proposal = switch(setting.branch, branches)
        return proposal, likelihood.value(proposal.point)

    def _accept_or_reject(
        self, prior: Prior, state: State, proposal: Proposal, loglik: Any, noise: Noise
    ) -> tuple[State, Any]:
        proposed, log_ratio = proposal
        variance = self._variance(state)
        prior_gain = prior.log_density(proposed, variance) - prior.log_density(state.point, variance)
        log_acceptance = loglik - state.loglik + prior_gain + log_ratio
        accepted = namespace(loglik).isfinite(loglik) & (log_acceptance > -noise.exponential[..., UNIFORMS])
        point = choose(accepted, proposed, state.point)
        return State(point, choose(accepted, loglik, state.loglik), state.scales), accepted

    def advance(self, data: Data, plan: Plan, state: State, noise: Noise) -> tuple[State, Trace]:
        likelihood = Likelihood.of(self.family, data.rows)

        def draw_scales(current: State, numbers: Noise) -> tuple[State, Any]:
            gamma = numbers.gamma[..., : len(data.prior.horseshoes)]
            scales = data.prior.draw_scales(current.point, current.scales, numbers.normal, numbers.exponential, gamma)
            return current._replace(scales=scales), namespace(current.point).ones(current.point.shape[:-1], bool)

        def metropolis(
            current: State, setting: Setting, numbers: Noise, jump: EvaluatedJump | None
        ) -> tuple[State, Any]:
            if jump is not None and self.moves[setting.branch] is Move.JUMP:
                proposal = proposals.jump(current.point, jump.destination, _jump_guides(data, 1.0), data.modes.share)
                loglik = jump.loglik
            else:
                proposal, loglik = self._propose_and_evaluate(likelihood, data, current, setting, numbers)
            return self._accept_or_reject(data.prior, current, proposal, loglik, numbers)

        def step(current: State, inputs: tuple[Setting, Noise, EvaluatedJump | None]) -> tuple[State, Trace]:
            setting, numbers, _ = inputs
            if self.has_shrinkage:
                draws_scales = (setting.branch == self.moves.index(Move.PRIOR_SCALES)).astype(np.int32)
                branches = [lambda: metropolis(current, *inputs), lambda: draw_scales(current, numbers)]
                following, accepted = switch(draws_scales, branches)
            else:
                following, accepted = metropolis(current, *inputs)
            return following, Trace(following.point, accepted)

        return scan(step, state, (plan.settings, noise, self._jumps_in_advance(data, plan, noise)), plan.steps)
