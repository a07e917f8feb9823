"""The sampler for a model with random effects: its data, its starts, its warm-up and the states that it keeps."""

import itertools
from collections.abc import Hashable

import jax
import numpy as np

from betajax.bayes.chains import Chains, NoiseNeeds, Plan, Report, Trace, Tuning
from betajax.bayes.effect_moves import Data, Effect, EffectPair, Setting, State, SweepTransition
from betajax.bayes.prior_density import Kind, Prior
from betajax.bayes.target import Target
from betajax.mixed.data import Grouping, MixedData

_DEFAULT_SD_SCALE = 2.5  # This is in the units of the effect's predictor.
_ROWS_PER_GROUP = 8192  # In a fused program, the chains of a group have about this many rows together.
_ROWS_PER_SEGMENT = 500_000
_LONGEST_SEGMENT = 25
_GREEDY_SWEEPS = 25
_WARMUP_SWEEPS = 250
_TARGET_RATE = 0.6
# Some steps are short, for the sake of chains in a tail, where the local guide is poor.
_SHORT_SHARE = 0.1
_SHORT_STEP = 0.1
_MOST_KEPT_STATES = 2000
_MOST_KEPT_CELLS = 20_000_000
_HOST_SECONDS_PER_MOVE = 5e-4
_HOST_SECONDS_PER_PIVOT = 5e-5
_HOST_SECONDS_PER_PRODUCT = 3e-10  # A move of the coefficients takes this for every row and pair of parameters.


def _clusters(first: Grouping, second: Grouping) -> tuple[int, tuple[np.ndarray, np.ndarray]]:
    """Find the sets of levels that no row joins to any other. Return their number, and each level's set."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    size = first.levels + second.levels
    links = sparse.coo_array((np.ones(len(first.codes)), (first.codes, first.levels + second.codes)), (size, size))
    count, labels = connected_components(links, directed=False)
    return count, (labels[: first.levels], labels[first.levels :])


def _effect(mixed: MixedData, designs: list[np.ndarray], grouping: Grouping, is_row_effect: bool) -> Effect:
    design = designs[grouping.predictor]
    own_means = np.array([grouping.total(column) for column in design]) / np.bincount(grouping.codes).clip(1)
    means = [
        own_means if other is design else np.zeros((len(other), grouping.levels))  # Other predictors have no part.
        for other in designs
    ]
    return Effect(
        unit=np.float64(mixed.units[grouping.predictor]),
        codes=None if is_row_effect else grouping.codes,
        level_means=np.concatenate(means),
        centred_design=design - own_means[:, grouping.codes],
    )


def _joint_prior(prior: Prior, coefficient_units: np.ndarray, sd_scales: np.ndarray) -> Prior:
    """Add a normal prior for each standard deviation. Their signs do not matter, so it is half-normal in effect."""
    count = len(coefficient_units)
    matrix = np.diag(np.concatenate([np.zeros(count), 1 / sd_scales]))
    matrix[:count, :count] = prior.matrix * coefficient_units
    added = (0, len(sd_scales))
    return Prior(
        matrix,
        location=np.pad(prior.location, added),
        kind=np.pad(prior.kind, added, constant_values=Kind.NORMAL),
        horseshoes=np.pad(prior.horseshoes, ((0, 0), added)),
    )


class MixedSampler(Chains):
    """Its draws are the coefficients of `MixedData`, and then the standard deviations on their predictors' scales."""

    _transition: SweepTransition
    _compile_seconds = 3.0

    def __init__(
        self, target: Target, mixed: MixedData, sd_scale: float | None, modes: np.ndarray, chains: int, seed: int
    ) -> None:
        """`modes` are the whitened coefficients at the modes of the model without its effects."""
        super().__init__(target._replace(device="cpu"), chains, seed)
        self._rows = len(mixed.response)
        self._modes = modes / mixed.coefficient_units
        groupings = [Grouping(predictor, np.arange(self._rows), self._rows) for predictor in mixed.row_effects]
        groupings.extend(mixed.groupings)
        self._levels = [grouping.levels for grouping in groupings]

        pairs = []
        clusters = []
        for first, second in itertools.combinations(range(len(groupings)), 2):
            if groupings[first].predictor == groupings[second].predictor:
                count, labels = _clusters(groupings[first], groupings[second])
                pairs.append(EffectPair(first, second, count))
                clusters.append(labels)
        predictors = tuple(grouping.predictor for grouping in groupings)
        self._transition = SweepTransition(mixed.family, predictors, tuple(pairs), not target.prior.is_normal)

        designs = [np.ascontiguousarray(design.T) for design in mixed.designs]
        effects = [
            _effect(mixed, designs, grouping, is_row_effect=index < len(mixed.row_effects))
            for index, grouping in enumerate(groupings)
        ]
        sd_scales = np.array([_DEFAULT_SD_SCALE if sd_scale is None else sd_scale / effect.unit for effect in effects])
        prior = _joint_prior(target.prior, mixed.coefficient_units, sd_scales)
        self._sweep_data = Data(mixed.response, mixed.weights, designs, mixed.offsets, effects, clusters, prior)
        self._segment_capacity = int(np.clip(_ROWS_PER_SEGMENT // self._rows, 1, _LONGEST_SEGMENT))

        grouped_levels = max(sum(grouping.levels for grouping in mixed.groupings), 1)
        self._most_kept = int(np.clip(_MOST_KEPT_CELLS // grouped_levels, 100, _MOST_KEPT_STATES))
        self._kept: list[tuple[np.ndarray, list[np.ndarray]]] = []
        self._keep_every = 1
        self._sweeps_drawn = 0

        moves = 2 * len(groupings) + 1
        self._start(Tuning(np.full(moves, 0.5), np.full(moves, _TARGET_RATE), np.ones(moves)))

    def _starting_state(self, chain: int, generator: np.random.Generator) -> State:
        mode = self._modes[chain % len(self._modes)]
        coef = mode + generator.normal(size=len(mode)) * 2 / np.sqrt(self._rows)
        sds = np.exp(generator.uniform(-2.5, -0.5, len(self._levels)))
        effects = [0.3 * generator.normal(size=count) for count in self._levels]
        return State(np.concatenate([coef, sds]), effects, self._sweep_data.prior.unit_scales())

    def _data(self, device: int) -> Data:
        return self._sweep_data

    def _plan(self, iterations: int) -> Plan:
        step_sizes = self._tuning.step_sizes
        is_short = self._plan_generator.random((iterations, len(step_sizes))) < _SHORT_SHARE
        is_greedy = self._iteration + np.arange(iterations) < _GREEDY_SWEEPS
        settings = Setting(step_sizes * np.where(is_short, _SHORT_STEP, 1.0), is_greedy)
        return Plan(iterations, np.tile(np.arange(len(step_sizes)), (iterations, 1)), settings)

    def _noise_needs(self) -> NoiseNeeds:
        normals, exponentials, shapes = zip(*self._transition.needs_by_move(self._sweep_data), strict=True)
        return NoiseNeeds(sum(normals), sum(exponentials), np.concatenate(shapes))

    def _segment_iterations(self) -> int:
        return self._segment_capacity

    def _most_fused_chains(self) -> int:
        return int(np.clip(_ROWS_PER_GROUP // self._rows, 1, super()._most_fused_chains()))

    def _host_seconds(self) -> float:
        chains = len(self._generators)
        parameters = len(self._sweep_data.prior.kind)
        per_move = _HOST_SECONDS_PER_MOVE + 1.5 * self._target.host_seconds(chains)
        per_parameter = _HOST_SECONDS_PER_PIVOT + _HOST_SECONDS_PER_PRODUCT * chains * self._rows * parameters
        return len(self._tuning.step_sizes) * per_move + (len(self._levels) + 1) * parameters * per_parameter

    def _program_name(self) -> Hashable:
        return self._transition, self._rows, tuple(self._levels)

    def warm_up(self, draws: int, report: Report) -> None:
        self.choose_route(_WARMUP_SWEEPS + draws)
        gain = 3 * np.sqrt(self._segment_capacity / _LONGEST_SEGMENT)
        while self._iteration < _WARMUP_SWEEPS:
            self._tune(self._segment_capacity, gain, report)

    def _keep(self, trace: Trace) -> None:
        """Whole states are large, so only an evenly spaced few are kept, for prediction."""
        for sweep, by_chain in enumerate(trace.params):
            if self._sweeps_drawn % self._keep_every == 0:
                self._kept.append((by_chain.copy(), [levels[sweep].copy() for levels in trace.effects]))
                if len(self._kept) * len(by_chain) > self._most_kept and len(self._kept) > 1:
                    self._kept = self._kept[::2]
                    self._keep_every *= 2
            self._sweeps_drawn += 1

    def states(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return some draws of the parameters as rows, and the same draws of each grouped effect's levels."""
        return jax.tree.map(lambda *by_sweep: np.concatenate(by_sweep), *self._kept)

    def acceptance(self) -> dict[str, float]:
        rates = self._rates()
        count = len(self._levels)
        by_kind = {"effects": rates[:count], "non-centred": rates[count], "centred": rates[count + 1 :]}
        return {name: float(np.min(values)) for name, values in by_kind.items()}
