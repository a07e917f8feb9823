"""Many chains on all cores: dispersed starts, warm-up, then draws in rounds. Adaptation stops with warm-up."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from betajax.bayes.modes import Modes, Target, expansion_at
from betajax.bayes.moves import Chain, Kernel, Move, Randomness, Round, run_round
from betajax.bayes.prior_density import ScaleNoise
from betajax.bayes.schedule import NEAR_NORMAL, plan_schedule
from betajax.runtime.devices import is_one_cpu
from betajax.runtime.threads import core_count, map_on_cores

_MOST_LANES = 16
_LONGEST_ROUND = 125
_ROWS_PER_ROUND = 2e7  # per chain, which keeps a round to seconds, so that progress shows and Ctrl-C works
_COSTLY_ROW = 30  # in ordinary rows
_WARMUP_ROUND = 20
_WARMUP_ROUNDS = 3
_EXTRA_WARMUP_ROUNDS = 16  # when the posterior is far from normal
_TARGET_RATES = {Move.RANDOM_WALK: 0.3, Move.HAMILTONIAN: 0.85}
_TRAJECTORY, _MOST_LEAPS = math.pi / 2, 48
_DISPERSION = 2.0
_LEAST_SHARE = 0.2  # of proposals, spread evenly over the modes


class Sampler:
    def __init__(self, target: Target, modes: Modes, proposal: str, chains: int, seed: int, devices: list[Any]) -> None:
        self._target, self._proposal = target, proposal
        self._modes = modes._replace(share=(1 - _LEAST_SHARE) * modes.share + _LEAST_SHARE / len(modes.share))
        # Each chain has a stream of its own, so the draws do not depend on how chains are grouped.
        self._shared, *self._generators = np.random.default_rng(seed).spawn(chains + 1)
        on_cpu = devices[0].platform == "cpu"
        groups = max(-(-chains // _MOST_LANES), core_count()) if on_cpu else len(devices)
        lanes = -(-chains // groups)
        self._groups = [np.minimum(np.arange(first, first + lanes), chains - 1) for first in range(0, chains, lanes)]
        rows = target.data.trimmed() if on_cpu else target.data.rows._replace(used=None)
        with jax.enable_x64(True):
            self._rows = [rows] if is_one_cpu(devices) else [jax.device_put(rows, device) for device in devices]

        sizes = [*target.data.rows.sizes, sum(target.data.rows.sizes)]
        self._steps = np.ones((len(Move), len(sizes)))
        self._steps[Move.RANDOM_WALK], self._steps[Move.HAMILTONIAN] = 2.4 / np.sqrt(sizes), 0.5
        self._accepted, self._tried = np.zeros((2, *self._steps.shape))
        self._iteration = 0
        self._use_schedule(NEAR_NORMAL if target.prior.is_normal else 0.0)
        starts = [self._dispersed(chain % len(modes.share), one) for chain, one in enumerate(self._generators)]
        scales = jax.tree.map(lambda values: np.tile(values, (chains, 1)), target.prior.unit_scales())
        self._chains = Chain(np.array(starts), scales)

    def _dispersed(self, mode: int, generator: np.random.Generator) -> np.ndarray:
        factor = np.linalg.cholesky(self._modes.curvature[mode] + self._target.prior.precision())
        step = np.linalg.solve(factor.T, generator.normal(size=len(factor)))
        # No start moves the predictors by more than about one unit of the data's own information.
        moved = step @ self._modes.curvature[mode] @ step / self._target.total_weight
        return self._modes.point[mode] + step * min(_DISPERSION, 1 / math.sqrt(max(moved, 1e-300)))

    def _use_schedule(self, jump_rate: float) -> None:
        self._near_normal = jump_rate >= NEAR_NORMAL
        self._schedule = plan_schedule(self._target, self._proposal, len(self._modes.share) > 1, jump_rate)
        used = {move for move, _ in self._schedule.always + self._schedule.in_turn}
        moves = sorted(used | {Move.JUMP, Move.INDEPENDENCE, Move.RANDOM_WALK})  # the cheap ones share one program
        self._kernel = Kernel(self._target.family, tuple(moves), not self._target.prior.is_normal)
        self._slot_capacity = len(self._target.data.rows.sizes) + 3 + self._target.family.is_linear_normal

    def _randomness(self, chains: np.ndarray, length: int) -> Randomness:
        prior, slots = self._target.prior, self._schedule.slots
        size, submodels, weight = len(prior.kind), len(prior.horseshoes), self._target.total_weight

        def drawn(draw: Callable[[np.random.Generator, Any], Any], *shape: int, padded: bool = False) -> np.ndarray:
            values = np.zeros((len(chains), _LONGEST_ROUND, *((self._slot_capacity, *shape[1:]) if padded else shape)))
            for lane, chain in enumerate(dict.fromkeys(chains.tolist())):
                values[lane, :length][:, *map(slice, shape)] = draw(self._generators[chain], (length, *shape))
            return values

        scales = None
        if self._kernel.hierarchical:
            scales = ScaleNoise(
                drawn(np.random.Generator.standard_exponential, 2, size),
                drawn(np.random.Generator.standard_normal, size),
                drawn(np.random.Generator.standard_exponential, submodels),
                drawn(lambda one, shape: one.gamma((prior.horseshoes.sum(axis=1) + 1) / 2, size=shape), submodels),
            )
        return Randomness(
            drawn(np.random.Generator.standard_normal, slots, size, padded=True),
            drawn(np.random.Generator.random, slots, 5, padded=True),
            drawn(lambda one, shape: one.chisquare(weight, shape)),
            scales,
        )

    def _round(self, length: int) -> np.ndarray:
        kernel, count, slots = self._kernel, len(self._generators), self._schedule.slots
        moves, blocks = np.moveaxis(self._schedule.at(self._iteration + np.arange(length)), -1, 0)
        schedule = np.zeros((_LONGEST_ROUND, self._slot_capacity, 3), np.int32)
        guiding = self._shared.choice(len(self._modes.share), moves.shape, p=self._modes.share)
        schedule[:length, :slots] = np.stack([np.searchsorted(kernel.moves, moves), blocks, guiding], axis=-1)
        leaps = min(math.ceil(_TRAJECTORY / self._steps[Move.HAMILTONIAN, -1]), _MOST_LEAPS)
        plan = Round(np.int32(length), np.int32(slots), schedule, self._steps[list(kernel.moves)], np.int32(leaps))

        def run_group(index: int) -> Any:
            chains, rows = self._groups[index], self._rows[index % len(self._rows)]
            state = jax.tree.map(lambda values: values[chains], self._chains)
            result = run_round(
                kernel, rows, self._target.prior, self._modes, plan, state, self._randomness(chains, length)
            )
            return jax.tree.map(np.asarray, result)

        parts = map_on_cores(run_group, range(len(self._groups)))
        self._chains, draws, accepted = jax.tree.map(lambda *values: np.concatenate(values)[:count], *parts)
        self._accepted[list(kernel.moves)] += accepted.sum(axis=0)
        np.add.at(self._tried, (moves, blocks), count)
        self._iteration += length
        return draws[:, :length]

    def draw(self, count: int, report: Callable[[int], None] = lambda _: None) -> np.ndarray:
        """(chains, count, parameters), in whitened coordinates."""
        cost = self._target.data.layout.count_rows * (self._schedule.slots + 20 * (not self._near_normal))
        cost *= _COSTLY_ROW if self._target.family.is_costly else 1
        longest = int(np.clip(_ROWS_PER_ROUND / cost, 1, _LONGEST_ROUND))
        parts = []
        for done in range(0, count, longest):
            parts.append(self._round(min(longest, count - done)))
            report(parts[-1].shape[1])
        return np.concatenate(parts, axis=1)

    def acceptance(self) -> dict[tuple[Move, int], float]:
        """By move and block, since warm-up or its last round."""
        return {(Move(m), int(b)): float(self._accepted[m, b] / self._tried[m, b]) for m, b in np.argwhere(self._tried)}

    def _adapt(self, gain: float) -> tuple[np.ndarray, float]:
        """One round of warm-up. Returns its draws and the joint independence move's acceptance rate."""
        draws, rates = self.draw(_WARMUP_ROUND), self.acceptance()
        for (move, block), rate in rates.items():
            if move in _TARGET_RATES:
                self._steps[move, block] *= math.exp(gain * (rate - _TARGET_RATES[move]))
        self._steps[Move.HAMILTONIAN] = np.minimum(self._steps[Move.HAMILTONIAN], _TRAJECTORY)
        self._accepted[:], self._tried[:] = 0, 0
        return draws, rates.get((Move.JUMP, self._steps.shape[1] - 1), 1.0)

    def _recentre(self, draws: np.ndarray) -> None:
        """Guide the proposals by where the chains are, when the mode has proved a poor guide."""
        points, prior = draws.reshape(-1, draws.shape[-1]), self._target.prior
        mean = points.mean(axis=0)
        moved = np.count_nonzero(np.diff(draws, axis=1).all(axis=-1))
        if prior.is_normal and moved > 100 * len(mean):
            curvature = np.linalg.inv(np.atleast_2d(np.cov(points.T))) - prior.precision()
            self._modes = Modes.single(mean, curvature, -prior.gradient(mean))
        else:
            self._modes = expansion_at(self._target, mean) or self._modes

    def warm_up(self, report: Callable[[int], None]) -> int:
        """Returns the number of iterations."""
        for _ in range(_WARMUP_ROUNDS):
            _, rate = self._adapt(gain=2.0)
            report(_WARMUP_ROUND)
        if self._proposal == "auto" and self._near_normal:
            self._use_schedule(rate)
        if self._proposal == "random-walk" or not self._near_normal:
            recent = []
            for index in range(1, _EXTRA_WARMUP_ROUNDS + 1):
                recent.append(self._adapt(gain=2.0 if index <= 12 else 1.0)[0])
                report(_WARMUP_ROUND)
                if index in (2, 10) and len(self._modes.share) == 1 and not self._near_normal:
                    self._recentre(np.concatenate(recent, axis=1))
                    recent = []
        return self._iteration
