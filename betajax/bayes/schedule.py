"""Which moves make up an iteration."""

from typing import NamedTuple

import numpy as np

from betajax.bayes.modes import Target
from betajax.bayes.moves import Move
from betajax.core.design import Constant

PROPOSALS = ("auto", "random-walk", "independence")
NEAR_NORMAL, _ALMOST_NORMAL = 0.4, 0.7

Slot = tuple[Move, int]  # a move and its block


class Schedule(NamedTuple):
    always: list[Slot]
    in_turn: list[Slot]  # each iteration takes the next of these

    @property
    def slots(self) -> int:
        return len(self.always) + bool(self.in_turn)

    def at(self, iterations: np.ndarray) -> np.ndarray:
        """(iterations, slots, 2)."""
        cycle = np.array([[*self.always, one] for one in self.in_turn] or [self.always], np.int32)
        return cycle[iterations % len(cycle)]


def plan_schedule(target: Target, proposal: str, several_modes: bool, jump_rate: float) -> Schedule:
    """`jump_rate` is how often the joint independence move is accepted: often, if the posterior is near normal."""
    family, rows = target.family, target.data.rows
    joint = len(rows.sizes)
    exact: list[Slot] = []
    if family.is_linear_normal:
        exact = [(Move.EXACT_NORMAL, 0)]
        if isinstance(rows.blocks.designs[1], Constant) and family.precision_link == "log":
            exact.append((Move.INVERSE_GAMMA, 1))
    walks, leaps = (
        [(move, block) for block in range(len(exact), joint)] for move in (Move.RANDOM_WALK, Move.INDEPENDENCE)
    )
    jump = (Move.JUMP, joint)

    if proposal == "random-walk":
        return Schedule(exact + walks + [jump] * several_modes, [])
    if proposal == "independence" or not walks:
        return Schedule(exact + leaps + [jump] * several_modes, walks)
    if jump_rate >= _ALMOST_NORMAL:
        return Schedule([*exact, jump], [slot for one in leaps + walks for slot in (jump, jump, jump, one)])
    if jump_rate >= NEAR_NORMAL:
        return Schedule([*exact, jump, jump], leaps + walks)
    return Schedule([*exact, jump, *leaps, (Move.HAMILTONIAN, joint)], walks)
