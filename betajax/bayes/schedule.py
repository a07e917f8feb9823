"""Which moves make up an iteration, for a model without random effects."""

from typing import NamedTuple

import numpy as np

from betajax.bayes.moves import Move
from betajax.bayes.target import Target
from betajax.core.design import Constant

PROPOSALS = ("auto", "random-walk", "independence")
# These are acceptance rates of the jump, which is high when the posterior is close to its Gaussian guide.
NEAR_NORMAL = 0.4
_ALMOST_NORMAL = 0.7
_JUMPS_PER_BLOCK_MOVE = 7


class Step(NamedTuple):
    move: Move
    block: int


class Schedule(NamedTuple):
    always: list[Step]
    in_turn: list[Step]  # Each iteration ends with the next of these.

    @property
    def steps_per_iteration(self) -> int:
        return len(self.always) + bool(self.in_turn)

    @property
    def moves(self) -> set[Move]:
        return {step.move for step in self.always + self.in_turn}

    def steps(self, first: int, iterations: int) -> np.ndarray:
        """Return the move and the block of every step in these iterations, as two rows."""
        cycle = np.array([[*self.always, step] for step in self.in_turn] or [self.always], np.int32)
        return cycle[(first + np.arange(iterations)) % len(cycle)].reshape(-1, 2).T


def _exact_steps(target: Target) -> list[Step]:
    """Return a conjugate draw for each of the first blocks that has one."""
    if not target.family.is_linear_normal:
        return []
    steps = [Step(Move.EXACT_NORMAL, 0)]
    if isinstance(target.data.rows.blocks.designs[1], Constant) and target.family.precision_link == "log":
        steps.append(Step(Move.INVERSE_GAMMA, 1))
    return steps


def plan_schedule(target: Target, proposal: str, several_modes: bool, jump_rate: float) -> Schedule:
    """Choose the moves. `jump_rate` is how often the jump is accepted, and matters only to the "auto" proposal."""
    all_blocks = len(target.data.rows.sizes)
    exact = _exact_steps(target)
    other_blocks = range(len(exact), all_blocks)
    walks = [Step(Move.RANDOM_WALK, block) for block in other_blocks]
    independent = [Step(Move.INDEPENDENCE, block) for block in other_blocks]
    jump = Step(Move.JUMP, all_blocks)
    between_modes = [jump] if several_modes else []
    scales = [] if target.prior.is_normal else [Step(Move.PRIOR_SCALES, all_blocks)]

    if proposal == "random-walk":
        return Schedule(scales + exact + walks + between_modes, [])
    if proposal == "independence":
        return Schedule(scales + exact + independent + between_modes, walks)
    if jump_rate >= _ALMOST_NORMAL:
        cycle = []
        for step in exact + independent + walks:
            cycle.extend([jump] * _JUMPS_PER_BLOCK_MOVE)
            cycle.append(step)
        return Schedule([], cycle)
    if jump_rate >= NEAR_NORMAL:
        return Schedule([jump, jump], exact + independent + walks)
    if not other_blocks:
        return Schedule(scales + exact + between_modes, [])
    return Schedule([*scales, *exact, jump, *independent, Step(Move.HAMILTONIAN, all_blocks)], walks)
