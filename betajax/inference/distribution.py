"""The distribution of each row's response, on the unit scale: a family's own, or a mixture of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from betajax.core.families import Family, Support
from betajax.core.families.predictive import normal_quantile
from betajax.core.roots import invert_cdf
from betajax.runtime.threads import CACHED_ROWS, in_pieces

# These set the trapezoid rule over a standard normal effect.
_REACH = 6.6
_WIDEST_STEP = 0.75
_MOST_NODES = 801

Components = Callable[[np.ndarray], list[np.ndarray]]  # from some rows to each predictor, as (rows, components)


def draw_unknown(generator: np.random.Generator, codes: np.ndarray) -> np.ndarray:
    """A standard normal for each row whose level is not known. Rows of one new level share theirs."""
    own = generator.normal(size=len(codes))
    shared = generator.normal(size=-codes.min(initial=-1))
    return np.where(codes >= 0, 0.0, np.where(codes == -1, own, shared[np.clip(-1 - codes, 0, None)]))


@dataclass(frozen=True)
class Distribution:
    """Each row has the family's distribution at its predictors."""

    family: Family
    predictors: Sequence[np.ndarray]

    def __len__(self) -> int:
        return len(self.predictors[0])

    def _by_rows(self, function: Callable[..., np.ndarray], *values: Any) -> np.ndarray:
        """function(*values, predictors). The values broadcast against the rows."""

        def of_piece(rows: slice) -> np.ndarray:
            some = (array[..., rows] if np.shape(array)[-1:] == (len(self),) else array for array in values)
            return function(*some, [predictor[rows] for predictor in self.predictors])

        return in_pieces(of_piece, len(self))

    def expect(self, function: Callable[[Sequence[np.ndarray]], np.ndarray]) -> np.ndarray:
        """The mean of a smooth function of the predictors."""
        return self._by_rows(function)

    def _expect_at(self, function: Callable[..., np.ndarray], y: np.ndarray) -> np.ndarray:
        return self._by_rows(function, y)

    def mean(self) -> np.ndarray:
        return self.expect(self.family.mean)

    def variance(self) -> np.ndarray:
        return self._by_rows(self.family.variance)

    def point_mass(self, bound: int) -> np.ndarray:
        return self._expect_at(lambda _, at: self.family.point_masses(at)[bound], np.zeros(len(self)))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._expect_at(self.family.cdf, y)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return self._by_rows(self.family.log_density, y)

    def normal_score(self, y: np.ndarray) -> np.ndarray:
        return self._by_rows(self.family.normal_score, y)

    def quantile(self, probability: np.ndarray) -> np.ndarray:
        """`probability` broadcasts against the rows."""
        return self._by_rows(self.family.quantile, probability)

    def median(self) -> np.ndarray:
        return self._by_rows(self.family.median)

    def simulate(self, generator: np.random.Generator) -> np.ndarray:
        return self.family.simulate(generator, self.predictors)


class Mixture(Distribution, ABC):
    """Each row mixes the family over several values of its predictors."""

    @abstractmethod
    def components(self, sharp: bool) -> tuple[np.ndarray, Components]:
        """The weights and predictors. `sharp` asks for enough of them to resolve a density, not just a mean."""

    def _average(self, function: Callable[..., np.ndarray], y: np.ndarray, rows: np.ndarray, sharp: bool) -> np.ndarray:
        weights, components = self.components(sharp)

        def of_piece(some: slice) -> np.ndarray:
            flat = [array.ravel() for array in np.broadcast_arrays(y[some, None], *components(rows[some]))]
            return function(flat[0], flat[1:]).reshape(-1, len(weights)) @ weights

        return in_pieces(of_piece, len(rows), max(CACHED_ROWS // len(weights), 1))

    def expect(self, function: Callable[[Sequence[np.ndarray]], np.ndarray]) -> np.ndarray:
        return self._average(lambda _, at: function(at), np.zeros(len(self)), np.arange(len(self)), sharp=False)

    def _expect_at(self, function: Callable[..., np.ndarray], y: np.ndarray) -> np.ndarray:
        return self._average(function, y, np.arange(len(self)), sharp=True)

    def variance(self) -> np.ndarray:
        def squares(centre: np.ndarray, at: Sequence[np.ndarray]) -> np.ndarray:
            return self.family.variance(at) + (self.family.mean(at) - centre) ** 2

        return self._average(squares, self.mean(), np.arange(len(self)), sharp=False)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return np.log(self._expect_at(lambda y, at: np.exp(self.family.log_density(y, at)), y))

    def normal_score(self, y: np.ndarray) -> np.ndarray:
        return normal_quantile(self.cdf(y))

    def quantile(self, probability: np.ndarray) -> np.ndarray:
        wanted, rows = np.broadcast_arrays(probability, np.arange(len(self)))
        low = np.zeros(wanted.shape)
        high = np.ones(wanted.shape)
        if self.family.support is Support.REAL_LINE:  # Chebyshev's inequality
            mean = self.mean()
            reach = np.sqrt(self.variance() / np.minimum(wanted, 1 - wanted))
            low = mean - reach
            high = mean + reach

        def cdf(y: np.ndarray, some: np.ndarray) -> np.ndarray:
            return self._average(self.family.cdf, y, rows.flat[some], sharp=True)

        return invert_cdf(cdf, wanted.ravel(), low.ravel(), high.ravel()).reshape(wanted.shape)

    def median(self) -> np.ndarray:
        return self.quantile(np.array([0.5]))


@dataclass(frozen=True)
class WithNoise(Mixture):
    """The first two predictors each have independent normal noise, integrated by the trapezoid rule."""

    unknown: Sequence[tuple[int, float, np.ndarray]]  # per effect: its predictor, its deviation, the rows' codes

    @cached_property
    def noise(self) -> np.ndarray:
        """(2, rows): standard deviations."""
        variances = np.zeros((2, len(self)))
        for predictor, sd, codes in self.unknown:
            variances[predictor] += sd**2 * (codes < 0)
        return np.sqrt(variances)

    def simulate(self, generator: np.random.Generator) -> np.ndarray:
        predictors = list(self.predictors)
        for predictor, sd, codes in self.unknown:
            predictors[predictor] = predictors[predictor] + sd * draw_unknown(generator, codes)
        return self.family.simulate(generator, predictors)

    def components(self, sharp: bool) -> tuple[np.ndarray, Components]:
        widest = self.noise.max(axis=1, initial=0)
        steps = [0.6, 0.6]
        if sharp:  # given its effects, no row's first predictor is known better than its precision allows
            precision = np.nanmax(self.family.precision(self.predictors), initial=0) * np.exp(2 * widest[1])
            steps = [min(0.6, 1.2 / np.sqrt(precision + 1e-300)), 0.4]
        axes = []
        for sd, step in zip(widest, steps, strict=True):
            half = int(min(np.ceil(_REACH * max(1 / _WIDEST_STEP, sd / step)), _MOST_NODES // 2)) if sd else 0
            axes.append(np.arange(-half, half + 1) * _REACH / max(half, 1))
        nodes = np.reshape(np.meshgrid(*axes), (2, -1))
        nodes = nodes[:, (nodes**2).sum(axis=0) < 1.001 * _REACH**2]
        weights = np.exp(-0.5 * (nodes**2).sum(axis=0))

        def at(rows: np.ndarray) -> list[np.ndarray]:
            shifts = [*(self.noise[:, rows, None] * nodes[:, None]), *[0.0] * len(self.predictors)]
            return [predictor[rows, None] + shift for predictor, shift in zip(self.predictors, shifts, strict=False)]

        return weights / weights.sum(), at
