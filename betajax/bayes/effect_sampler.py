"""Many chains of the Gibbs sampler with random effects, on all cores. Adaptation stops with warm-up."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from betajax.bayes.effect_moves import Chain, Data, Kernel, Noise, noise_sizes, run_sweeps
from betajax.bayes.prior_density import Prior
from betajax.mixed.data import Grouping, MixedData
from betajax.runtime.threads import core_count, map_on_cores

_LANE_ROWS, _MOST_LANES = 8192, 16
_ROWS_PER_ROUND, _LONGEST_ROUND = 500_000, 25
_GREEDY, _WARMUP = 25, 250  # sweeps
_TARGET_RATE = 0.6
_SHORT_SHARE, _SHORT_STEP = 0.1, 0.1  # some steps are short, for chains in a tail where the local guide is poor
_KEPT_STATES, _KEPT_CELLS = 2000, 20_000_000


def _clusters(first: Grouping, second: Grouping) -> tuple[int, tuple[np.ndarray, np.ndarray]]:
    """Sets of levels that no row joins to any other. One effect can rise there as the other falls."""
    size = first.levels + second.levels
    links = sparse.coo_array((np.ones(len(first.codes)), (first.codes, first.levels + second.codes)), (size, size))
    count, labels = connected_components(links, directed=False)
    return count, (labels[: first.levels], labels[first.levels :])


class MixedSampler:
    """Coefficients are the problem's; deviations and effects are on their predictors' scales."""

    def __init__(
        self, problem: MixedData, prior: Prior, sd_scale: float | None, starts: np.ndarray, chains: int, seed: int
    ) -> None:
        rows = len(problem.response)
        groupings = [*(Grouping(k, np.arange(rows), rows) for k in problem.row_effects), *problem.groupings]
        pairs = {
            (c, e): _clusters(first, second)
            for (c, first), (e, second) in itertools.combinations(enumerate(groupings), 2)
            if first.predictor == second.predictor
        }
        self._lanes = int(np.clip(min(_LANE_ROWS // rows, -(-chains // core_count())), 1, _MOST_LANES))
        predictors = tuple(one.predictor for one in groupings)
        counts = tuple((*pair, count) for pair, (count, _) in pairs.items())
        self._kernel = Kernel(problem.family, predictors, counts, not prior.is_normal)
        units, designs = np.array(problem.units)[list(predictors)], [one.T.copy() for one in problem.designs]
        self._data = Data(
            problem.response,
            problem.weights,
            designs,
            problem.offsets,
            units,
            [None] * len(problem.row_effects) + [one.codes for one in problem.groupings],
            [np.array([*map(one.total, designs[one.predictor])]) / one.total(np.ones(rows)) for one in groupings],
            [labels for _, labels in pairs.values()],
            prior,
            np.full(len(units), 2.5) if sd_scale is None else sd_scale / units,
        )
        self._shared, *self._generators = np.random.default_rng(seed).spawn(chains + 1)
        levels = [one.levels for one in groupings]
        self._noise_size = sum(noise_sizes(self._kernel, starts.shape[1], levels))
        self._length = int(np.clip(_ROWS_PER_ROUND // rows, 1, _LONGEST_ROUND))
        self._steps = np.full(2 * len(groupings) + 1, 0.5)
        self._rates: list[np.ndarray] = []
        self._kept: list[tuple[np.ndarray, list[np.ndarray]]] = []
        self._most_kept = max(min(_KEPT_STATES, _KEPT_CELLS // max(sum(levels[len(problem.row_effects) :]), 1)), 100)
        self._stride, self._sweeps = 1, 0

        def dispersed(index: int, generator: np.random.Generator) -> Chain:
            coef = starts[index % len(starts)] + generator.normal(size=starts.shape[1]) * 2 / np.sqrt(rows)
            sd = np.exp(generator.uniform(-2.5, -0.5, len(levels)))
            return Chain(coef, sd, [0.3 * generator.normal(size=one) for one in levels], prior.unit_scales())

        self._chains = jax.tree.map(
            lambda *own: np.stack(own), *itertools.starmap(dispersed, enumerate(self._generators))
        )

    def _round(self, greedy: bool = False) -> Any:
        count, lanes, shape = len(self._generators), self._lanes, (self._length, self._noise_size)
        short = self._shared.random((self._length, len(self._steps))) < _SHORT_SHARE
        steps = self._steps * np.where(short, _SHORT_STEP, 1.0)

        def run_group(first: int) -> Any:
            chains, noise = np.minimum(np.arange(first, first + lanes), count - 1), np.ones((2, lanes, *shape))
            for lane, generator in enumerate(self._generators[first : first + lanes]):
                noise[:, lane] = generator.standard_normal(shape), generator.standard_exponential(shape)
            state = jax.tree.map(lambda values: values[chains], self._chains)
            return jax.device_get(run_sweeps(self._kernel, self._data, steps, np.bool_(greedy), state, Noise(*noise)))

        parts = map_on_cores(run_group, range(0, count, lanes))
        self._chains, kept = jax.tree.map(lambda *values: np.concatenate(values)[:count], *parts)
        return kept

    def warm_up(self, report: Callable[[int], None]) -> None:
        for done in range(0, _WARMUP, self._length):
            rates = self._round(greedy=done < _GREEDY)[2].mean(axis=(0, 1))
            self._steps = np.minimum(self._steps * np.exp(3 * np.sqrt(self._length / 25) * (rates - _TARGET_RATE)), 1)
            report(self._length)

    def draw(self, count: int, report: Callable[[int], None]) -> np.ndarray:
        """(chains, count, coefficients then deviations)."""
        parts = []
        for done in range(0, count, self._length):
            params, effects, rates = self._round()
            parts.append(params[:, : count - done])
            self._rates.append(rates.mean(axis=(0, 1)))
            for sweep in range(parts[-1].shape[1]):
                self._keep(params[:, sweep], [one[:, sweep] for one in effects])
            report(parts[-1].shape[1])
        return np.concatenate(parts, axis=1)

    def _keep(self, params: np.ndarray, effects: list[np.ndarray]) -> None:
        """Whole states are large, so only an evenly spaced few are kept, for prediction."""
        if self._sweeps % self._stride == 0:
            self._kept.append((params.copy(), [one.copy() for one in effects]))
            if len(self._kept) * len(params) > self._most_kept and len(self._kept) > 1:
                self._kept, self._stride = self._kept[::2], 2 * self._stride
        self._sweeps += 1

    def states(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """Some draws of the parameters as rows, and of each grouped effect's levels."""
        return jax.tree.map(lambda *values: np.concatenate(values), *self._kept)

    def acceptance(self) -> dict[str, float]:
        rates, count = np.mean(self._rates, axis=0), len(self._kernel.predictors)
        parts = {"effects": rates[:count], "non-centred": rates[count], "centred": rates[count + 1 :]}
        return {name: float(np.min(values)) for name, values in parts.items()}
