"""The posterior predictive distribution. Rows go a few at a time, so memory does not grow with rows × draws."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betajax.core.likelihood import split
from betajax.data.schema import NewRows, Schema
from betajax.inference.distribution import Components, Mixture, draw_unknown
from betajax.results import storage

_VALUES_AT_ONCE = 1 << 19


def thinned(draws: np.ndarray, most: int) -> np.ndarray:
    """Up to that many draws as rows, spread evenly over chains and time."""
    flat = draws.reshape(-1, draws.shape[-1])
    return flat[np.linspace(0, len(flat) - 1, min(most, len(flat))).astype(int)]


class States(NamedTuple):
    """Joint draws, as rows, of everything that a prediction needs."""

    params: np.ndarray
    sd: np.ndarray
    effects: list[np.ndarray | None]  # None for row effects

    def thinned(self, most: int) -> "States":
        effects = [None if levels is None else thinned(levels, most) for levels in self.effects]
        return States(thinned(self.params, most), thinned(self.sd, most), effects)


class RandomDraws(NamedTuple):
    sd: np.ndarray  # (chains, draws, effects)
    states: States

    @classmethod
    def from_stored(cls, schema: Schema, content: Mapping[str, Any], chains: int, draws: int) -> "RandomDraws":
        params, sd, effects = content["states"]
        count = len(schema.effects)
        levels = [
            storage.array(own, len(sd), len(effect.levels)) if effect.columns else None
            for effect, own in zip(schema.effects, effects, strict=True)
        ]
        states = States(storage.array(params, len(sd), sum(schema.sizes)), storage.array(sd, len(sd), count), levels)
        return cls(storage.array(content["sd"], chains, draws, count), states)


@dataclass(frozen=True)
class Sampled(Mixture):
    """An equal mixture over draws. An effect that is not known takes the normal's quantiles, one for each draw."""

    schema: Schema
    rows: NewRows
    states: States
    seed: int

    @classmethod
    def of(cls, schema: Schema, rows: NewRows, states: States, seed: int) -> "Sampled":
        return cls(
            schema.family, [np.empty(matrix.values.shape[0]) for matrix in rows.matrices], schema, rows, states, seed
        )

    def _at(self, rows: Any, draws: Any, unknown: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each predictor as (rows, draws). `unknown` holds standard normals for the levels that are not known."""
        predictors = []
        for matrix, coef in zip(self.rows.matrices, split(self.states.params[draws], self.schema.sizes), strict=False):
            offset = 0.0 if matrix.offset is None else matrix.offset[rows, None]
            predictors.append(matrix.values[rows] @ coef.T + offset)
        for index, effect in enumerate(self.schema.effects):
            if effect.predictor < len(predictors):
                codes = self.rows.codes[index][rows]
                levels = self.states.effects[index]
                known = 0.0 if levels is None else levels[draws][:, np.maximum(codes, 0)].T
                drawn = self.states.sd[draws, index] * unknown[index]
                predictors[effect.predictor] += np.where(codes[:, None] < 0, drawn, known)
        return predictors

    def components(self, sharp: bool) -> tuple[np.ndarray, Components]:
        from scipy.special import ndtri

        count = len(self.states.params)
        generator = np.random.default_rng(self.seed)
        scores = [generator.permutation(ndtri((np.arange(count) + 0.5) / count)) for _ in self.schema.effects]
        return np.full(count, 1 / count), lambda rows: self._at(rows, slice(None), scores)

    def in_parts(self) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """A few rows, and their predictors under every draw, flattened."""
        weights, components = self.components(sharp=True)
        for rows in np.array_split(np.arange(len(self)), len(self) * len(weights) // _VALUES_AT_ONCE + 1):
            yield rows, [predictor.ravel() for predictor in components(rows)]

    def quantile(self, probability: np.ndarray) -> np.ndarray:
        """Of one simulated response per draw. The probabilities are the same for every row."""
        generator = np.random.default_rng(self.seed)
        count = len(self.states.params)
        parts = (self.family.simulate(generator, at).reshape(-1, count) for _, at in self.in_parts())
        wanted = probability.reshape(probability.shape[:-1])
        return np.concatenate([np.quantile(values, wanted, axis=1) for values in parts], axis=-1)

    def simulate(self, generator: np.random.Generator) -> np.ndarray:
        unknown = [draw_unknown(generator, codes)[:, None] for codes in self.rows.codes]
        draw = generator.integers(len(self.states.params), size=1)
        return self.family.simulate(generator, [predictor[:, 0] for predictor in self._at(slice(None), draw, unknown)])
