"""The sampler for a model without random effects: where its chains start, what guides them, and its warm-up."""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np

from betajax.bayes.chains import Chains, NoiseNeeds, Plan, Report, Tuning
from betajax.bayes.modes import Modes, expansion_at, logliks
from betajax.bayes.moves import BlockTransition, Data, Move, Setting, State, block_masks, guide_at_mode
from betajax.bayes.schedule import NEAR_NORMAL, plan_schedule
from betajax.bayes.target import Target
from betajax.bayes.variational import maximize_bound
from betajax.runtime.backend import stacked
from betajax.runtime.devices import is_one_cpu

_ROWS_PER_SEGMENT = 2e7  # This counts one chain's evaluations.
_PILOT_ROUNDS = 3
_PILOT_ITERATIONS = 15  # Each round of warm-up makes this many, and then tunes the step sizes.
_EXTRA_ROUNDS = 16  # These follow when the posterior is far from normal.
_EXTRA_ITERATIONS = 20
_FINE_TUNING_FROM = 12  # This and the next count extra rounds.
_RECENTRING_AFTER = (1, 9)
_VARIATIONAL_EVALUATIONS = 3
_TRAJECTORY = math.pi / 2
_MOST_LEAPFROG_STEPS = 48
_DISPERSION = 2.0  # Starts lie this many of the guide's standard deviations from a mode.
_EVEN_SHARE = 0.2  # This share of proposals is divided evenly among the modes.
_CHEAP_MOVES = {Move.JUMP, Move.INDEPENDENCE, Move.RANDOM_WALK}  # Every program holds them, so schedules can share it.
_HOST_SECONDS_PER_STEP = 2e-4
_HOST_SECONDS_PER_PIVOT = 4e-5  # A step that factorises each chain's precision takes this for every parameter.


def _first_tuning(sizes: tuple[int, ...]) -> Tuning:
    """A move's number is its place in a flattened table of moves by blocks."""
    block_sizes = np.array([*sizes, sum(sizes)])
    shape = (len(Move), len(block_sizes))
    tuning = Tuning(np.ones(shape), np.full(shape, np.nan), np.full(shape, np.inf))
    tuning.step_sizes[Move.RANDOM_WALK] = 2.4 / np.sqrt(block_sizes)
    tuning.target_rates[Move.RANDOM_WALK] = 0.3
    tuning.step_sizes[Move.HAMILTONIAN] = 0.5
    tuning.target_rates[Move.HAMILTONIAN] = 0.85
    tuning.largest_steps[Move.HAMILTONIAN] = _TRAJECTORY
    return Tuning(*(table.ravel() for table in tuning))


def _refined(target: Target, modes: Modes) -> Modes:
    """Take a few variational steps from a lone mode. They move the guide to the posterior's mean, if it is skewed."""
    if len(modes.share) > 1 or not target.prior.is_normal:
        return modes
    precision = modes.curvature[0] + target.prior.precision()
    found = maximize_bound(target, modes.point[0], precision, most_evaluations=_VARIATIONAL_EVALUATIONS)
    return Modes.of_gaussian(target, found.gaussian.mean, found.precision)


class Sampler(Chains):
    """Its draws are whitened coefficients."""

    _transition: BlockTransition
    _segment_capacity = 250
    _compile_seconds = 2.5

    def __init__(
        self, target: Target, modes: Modes, proposal: str, submodels: Sequence[str], chains: int, seed: int
    ) -> None:
        super().__init__(target, chains, seed)
        self._proposal = proposal
        self._block_names = [*submodels, "all"]
        self._host_rows = target.data.on_host()
        self._device_rows: dict[int, Any] = {}
        self._use_modes(modes._replace(share=(1 - _EVEN_SHARE) * modes.share + _EVEN_SHARE / len(modes.share)))
        self._use_schedule(NEAR_NORMAL if target.prior.is_normal else 0.0)
        self._start(_first_tuning(target.data.rows.sizes))
        found = logliks(target.family, target.rows_for("logliks", chains), self._states.point)
        self._states = self._states._replace(loglik=np.where(np.isfinite(found), found, -np.inf))
        self._use_modes(_refined(target, self._modes))

    def _use_modes(self, modes: Modes) -> None:
        prior = self._target.prior
        self._modes = modes
        self._guides = None
        if prior.is_normal:
            masks = block_masks(self._host_rows.sizes)
            by_mode = [[guide_at_mode(modes, prior, mode, mask) for mask in masks] for mode in range(len(modes.share))]
            self._guides = stacked([stacked(by_block) for by_block in by_mode])

    def _use_schedule(self, jump_rate: float) -> None:
        self._is_near_normal = jump_rate >= NEAR_NORMAL
        self._schedule = plan_schedule(self._target, self._proposal, len(self._modes.share) > 1, jump_rate)
        self._steps_per_iteration = self._schedule.steps_per_iteration
        self._transition = BlockTransition(self._target.family, tuple(sorted(self._schedule.moves | _CHEAP_MOVES)))

    def _starting_state(self, chain: int, generator: np.random.Generator) -> State:
        prior = self._target.prior
        mode = chain % len(self._modes.share)
        curvature = self._modes.curvature[mode]
        factor = np.linalg.cholesky(curvature + prior.precision())
        step = np.linalg.solve(factor.T, generator.normal(size=len(factor)))
        # No start moves the predictors by more than about one unit of the data's own information.
        squared_distance = step @ curvature @ step / self._target.total_weight
        scale = min(_DISPERSION, 1 / math.sqrt(max(squared_distance, 1e-300)))
        return State(self._modes.point[mode] + scale * step, -np.inf, prior.unit_scales())

    def _rows_on_device(self, devices: list[jax.Device], index: int) -> Any:
        data = self._target.data
        rows = data.trimmed() if devices[0].platform == "cpu" else data.rows._replace(used=None)
        if is_one_cpu(devices):
            return rows
        with jax.enable_x64(True):
            return jax.device_put(rows, devices[index])

    def _data(self, device: int) -> Data:
        if self._devices is not None and device not in self._device_rows:
            self._device_rows[device] = self._rows_on_device(self._devices, device)
        rows = self._host_rows if self._devices is None else self._device_rows[device]
        return Data(rows, self._target.prior, self._modes, self._guides)

    def _number(self, move: Any, block: Any) -> Any:
        return move * len(self._block_names) + block

    def _joint_number(self, move: Move) -> int:
        return self._number(move, len(self._block_names) - 1)

    def _leapfrog_steps(self) -> int:
        step_size = self._tuning.step_sizes[self._joint_number(Move.HAMILTONIAN)]
        return min(math.ceil(_TRAJECTORY / step_size), _MOST_LEAPFROG_STEPS)

    def _plan(self, iterations: int) -> Plan:
        moves, blocks = self._schedule.steps(self._iteration, iterations)
        numbers = self._number(moves, blocks)
        settings = Setting(
            branch=np.searchsorted(self._transition.moves, moves).astype(np.int32),
            block=blocks,
            mode=self._plan_generator.choice(len(self._modes.share), len(moves), p=self._modes.share),
            step_size=self._tuning.step_sizes[numbers],
            leapfrog_steps=np.full(len(moves), self._leapfrog_steps(), np.int32),
        )
        return Plan(len(moves), numbers, settings)

    def _noise_needs(self) -> NoiseNeeds:
        return self._transition.noise_needs(self._target.prior, self._target.total_weight)

    def _evaluations(self) -> int:
        """Count one chain's evaluations of the likelihood in an iteration."""
        extra = {Move.HAMILTONIAN: self._leapfrog_steps(), Move.EXACT_NORMAL: 1, Move.INVERSE_GAMMA: 1}
        return self._steps_per_iteration + sum(extra.get(step.move, 0) for step in self._schedule.always)

    def _segment_iterations(self) -> int:
        return int(_ROWS_PER_SEGMENT / (self._target.row_cost * self._evaluations()))

    def _host_seconds(self) -> float:
        seconds = self._evaluations() * (_HOST_SECONDS_PER_STEP + self._target.host_seconds(len(self._generators)))
        factorising = [step for step in self._schedule.always if self._guides is None or step.move is Move.EXACT_NORMAL]
        return seconds + len(factorising) * _HOST_SECONDS_PER_PIVOT * sum(self._host_rows.sizes)

    def _program_name(self) -> Hashable:
        return "sample", self._target.prior.is_normal, len(self._modes.share)

    def acceptance(self) -> dict[str, float]:
        rates = {}
        for (move, block), rate in zip(itertools.product(Move, self._block_names), self._rates(), strict=True):
            if move is not Move.PRIOR_SCALES and not np.isnan(rate):
                rates[f"{move.name.lower().replace('_', ' ')} ({block})"] = float(rate)
        return rates

    def _recentre(self, draws: np.ndarray) -> None:
        """Guide the proposals by where the chains are, when the mode has proved a poor guide."""
        points = draws.reshape(-1, draws.shape[-1])
        mean = points.mean(axis=0)
        fresh_draws = np.count_nonzero(np.diff(draws, axis=1).all(axis=-1))
        if self._target.prior.is_normal and fresh_draws > 100 * len(mean):
            self._use_modes(Modes.of_gaussian(self._target, mean, np.linalg.inv(np.atleast_2d(np.cov(points.T)))))
        else:
            self._use_modes(expansion_at(self._target, mean) or self._modes)

    def warm_up(self, draws: int, report: Report) -> None:
        pilot_sets_schedule = self._proposal == "auto" and self._is_near_normal
        if pilot_sets_schedule:
            # The route is first chosen for the best case, in which each draw will take one step.
            self.choose_route(_PILOT_ROUNDS * _PILOT_ITERATIONS + draws // self._steps_per_iteration)
        else:
            self.choose_route(_PILOT_ROUNDS * _PILOT_ITERATIONS + self._extra_rounds() * _EXTRA_ITERATIONS + draws)
        for _ in range(_PILOT_ROUNDS):
            _, rates = self._tune(_PILOT_ITERATIONS, 2.0, report)
        if pilot_sets_schedule:
            self._use_schedule(rates[self._joint_number(Move.JUMP)])
            if self._steps_per_iteration > 1:
                self.choose_route(self._extra_rounds() * _EXTRA_ITERATIONS + draws)
        self._warm_up_further(report)

    def _extra_rounds(self) -> int:
        return _EXTRA_ROUNDS if self._proposal == "random-walk" or not self._is_near_normal else 0

    def _warm_up_further(self, report: Report) -> None:
        recent = []
        for number in range(self._extra_rounds()):
            recent.append(self._tune(_EXTRA_ITERATIONS, 2.0 if number < _FINE_TUNING_FROM else 1.0, report)[0])
            if number in _RECENTRING_AFTER and len(self._modes.share) == 1 and not self._is_near_normal:
                self._recentre(np.concatenate(recent, axis=1))
                recent = []
