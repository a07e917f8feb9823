"""The chain driver, which serves the samplers with and without random effects.

It seeds the chains, advances them in segments on the host or in a fused program, shares them among cores or devices,
counts what was accepted, and tunes the step sizes during warm-up.
"""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from betajax.bayes.target import Target
from betajax.runtime.backend import stacked
from betajax.runtime.compilation import Program
from betajax.runtime.devices import is_one_cpu
from betajax.runtime.threads import core_count, map_on_cores

Report = Callable[[int], None]  # It is told how many iterations have just been made.

_MOST_HOST_CHAINS = 64  # These are limits on the chains of one group, which advance together.
_MOST_FUSED_CHAINS = 16


class Noise(NamedTuple):
    """Standard random numbers of three kinds. A segment's are shaped (steps, chains, numbers)."""

    normal: Any
    exponential: Any
    gamma: Any


class NoiseNeeds(NamedTuple):
    """What one step of one chain takes."""

    normals: int
    exponentials: int
    gamma_shapes: np.ndarray

    def draw(self, generators: list[np.random.Generator], steps: int, capacity: int) -> Noise:
        """Draw for each chain from its own generator, into arrays with room for `capacity` steps."""
        sizes = (self.normals, self.exponentials, len(self.gamma_shapes))
        noise = Noise(*(np.zeros((capacity, len(generators), size)) for size in sizes))
        for chain, generator in enumerate(generators):
            noise.normal[:steps, chain] = generator.standard_normal((steps, self.normals))
            noise.exponential[:steps, chain] = generator.standard_exponential((steps, self.exponentials))
            if len(self.gamma_shapes):
                noise.gamma[:steps, chain] = generator.standard_gamma(self.gamma_shapes, (steps, sizes[2]))
        return noise


class Plan(NamedTuple):
    """What all chains do in a segment. A step is the unit that a sampler's loop repeats."""

    steps: Any
    moves: Any  # These are the numbers of the moves that each step makes. They index the step sizes and the counts.
    settings: Any  # This is whatever else the transition needs to know of each step.


class Trace(NamedTuple):
    """What the chains did in a segment. Each array is shaped (steps, chains, ...)."""

    params: Any
    accepted: Any  # This is the share of each of a step's moves that was accepted.
    effects: Any = None  # These are the levels of each grouped random effect.


class Transition(Hashable, Protocol):
    """The moves of a sampler. It is fixed when a program is compiled."""

    def advance(self, data: Any, plan: Plan, state: Any, noise: Noise) -> tuple[Any, Trace]:
        """Take the plan's steps: for one chain in a fused program, and for a leading axis of chains on the host."""


@Program
def _fused_segment(transition: Transition, data: Any, plan: Plan, states: Any, noise: Noise) -> tuple[Any, Trace]:
    return jax.vmap(functools.partial(transition.advance, data, plan), in_axes=(0, 1), out_axes=(0, 1))(states, noise)


class Tuning(NamedTuple):
    """Each array has an entry for each move."""

    step_sizes: np.ndarray
    target_rates: np.ndarray  # A move that is not tuned has NaN.
    largest_steps: np.ndarray


class Chains(ABC):
    """Many chains on one posterior. Their draws do not depend on the route, nor on how the chains are grouped."""

    _transition: Transition
    _tuning: Tuning
    _steps_per_iteration = 1
    _segment_capacity: int  # This is the most steps that a segment has room for.
    _compile_seconds: float

    def __init__(self, target: Target, chains: int, seed: int) -> None:
        self._target = target
        # Each chain has a stream of its own, and the plans that they share have another.
        self._plan_generator, *self._generators = np.random.default_rng(seed).spawn(chains + 1)
        self._devices: list[jax.Device] | None = None  # The chains are on the host until this is set.
        self._iteration = 0

    @abstractmethod
    def _starting_state(self, chain: int, generator: np.random.Generator) -> Any: ...

    @abstractmethod
    def _data(self, device: int) -> Any:
        """Return what the transition needs on the current route, for the device with this index."""

    @abstractmethod
    def _plan(self, iterations: int) -> Plan:
        """Plan the next iterations."""

    @abstractmethod
    def _noise_needs(self) -> NoiseNeeds: ...

    @abstractmethod
    def _segment_iterations(self) -> int:
        """Say how many iterations keep a segment to seconds, so that progress shows and Ctrl-C works."""

    @abstractmethod
    def _host_seconds(self) -> float:
        """Estimate how long the host takes over one iteration of all chains."""

    @abstractmethod
    def _program_name(self) -> Hashable:
        """Name the fused program, among others on the same rows."""

    @abstractmethod
    def warm_up(self, draws: int, report: Report) -> None:
        """Tune the moves, which never change afterwards. The route is chosen for this and `draws` more iterations."""

    @abstractmethod
    def acceptance(self) -> dict[str, float]:
        """Return the acceptance rates since warm-up, under the names that users see."""

    def _most_fused_chains(self) -> int:
        return _MOST_FUSED_CHAINS

    def _keep(self, trace: Trace) -> None:  # noqa: B027
        """Store what is wanted of a segment after warm-up, besides its draws."""

    def _start(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self._accepted = np.zeros(len(tuning.step_sizes))
        self._tried = np.zeros(len(tuning.step_sizes))
        self._states = stacked([self._starting_state(*numbered) for numbered in enumerate(self._generators)])

    def choose_route(self, iterations: int) -> None:
        """Turn to the fused program if that many more iterations repay it, counting earlier runs of this shape."""
        if self._devices is None:
            chains = len(self._generators)
            program = (self._program_name(), chains)
            seconds = iterations * self._host_seconds()
            self._devices = self._target.fused_devices(program, seconds, self._compile_seconds, chains)

    def _group_size(self) -> int:
        chains = len(self._generators)
        if self._devices is None:
            groups = -(-chains // _MOST_HOST_CHAINS)  # The row kernel shares each call among the cores.
        elif self._devices[0].platform == "cpu":
            groups = max(-(-chains // self._most_fused_chains()), core_count())
        else:
            groups = len(self._devices)
        return -(-chains // groups)

    def _advance_group(self, plan: Plan, first: int, size: int, data: Any) -> tuple[Any, Trace]:
        generators = self._generators[first : first + size]
        states = jax.tree.map(operator.itemgetter(slice(first, first + size)), self._states)
        if self._devices is None:
            noise = self._noise_needs().draw(generators, plan.steps, plan.steps)
            with np.errstate(all="ignore"):
                return self._transition.advance(data, plan, states, noise)

        # Every call has the same shapes, so the last group is filled up with copies of its last chain.
        noise = self._noise_needs().draw(generators, plan.steps, self._segment_capacity)
        if len(generators) < size:
            filled = np.minimum(np.arange(size), len(generators) - 1)
            states = jax.tree.map(lambda field: field[filled], states)
            noise = Noise(*(field[:, filled] for field in noise))
        per_step = jax.tree.map(lambda field: np.resize(field, (self._segment_capacity, *field.shape[1:])), plan[1:])
        padded_plan = Plan(np.int32(plan.steps), *per_step)
        return jax.tree.map(np.asarray, _fused_segment(self._transition, data, padded_plan, states, noise))

    def _segment(self, iterations: int) -> Trace:
        """Advance all chains, and return the trace of each iteration's last step."""
        plan = self._plan(iterations)
        chains = len(self._generators)
        size = self._group_size()
        device_count = 1 if self._devices is None or is_one_cpu(self._devices) else len(self._devices)
        groups = [(first, size, self._data(first // size % device_count)) for first in range(0, chains, size)]
        states, traces = zip(*map_on_cores(lambda group: self._advance_group(plan, *group), groups), strict=True)

        self._states = jax.tree.map(lambda *parts: np.concatenate(parts)[:chains], *states)
        trace = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1)[: plan.steps, :chains], *traces)
        np.add.at(self._accepted, plan.moves, trace.accepted.mean(axis=1))
        np.add.at(self._tried, plan.moves, 1)
        self._iteration += iterations
        last_steps = slice(self._steps_per_iteration - 1, None, self._steps_per_iteration)
        return jax.tree.map(operator.itemgetter(last_steps), trace)

    def _in_segments(self, count: int, report: Report, is_warming_up: bool) -> np.ndarray:
        longest = int(np.clip(self._segment_iterations(), 1, self._segment_capacity // self._steps_per_iteration))
        parts = []
        for done in range(0, count, longest):
            iterations = min(longest, count - done)
            trace = self._segment(iterations)
            parts.append(trace.params.swapaxes(0, 1))
            if not is_warming_up:
                self._keep(trace)
            report(iterations)
        return np.concatenate(parts, axis=1)

    def draw(self, count: int, report: Report) -> np.ndarray:
        """Return the next draws as (chains, count, parameters)."""
        return self._in_segments(count, report, is_warming_up=False)

    def _rates(self) -> np.ndarray:
        """Return each move's acceptance rate since the last tuning, or NaN if it was not tried."""
        with np.errstate(invalid="ignore"):
            return self._accepted / self._tried

    def _tune(self, iterations: int, gain: float, report: Report) -> tuple[np.ndarray, np.ndarray]:
        """Make some iterations, and adjust the step sizes by how they went. Return their draws and their rates."""
        draws = self._in_segments(iterations, report, is_warming_up=True)
        rates = self._rates()
        step_sizes, target_rates, largest_steps = self._tuning
        step_sizes = step_sizes * np.exp(gain * np.nan_to_num(rates - target_rates))
        self._tuning = self._tuning._replace(step_sizes=np.minimum(step_sizes, largest_steps))
        self._accepted[:] = 0
        self._tried[:] = 0
        return draws, rates
