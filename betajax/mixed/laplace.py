"""The marginal likelihood, with grouped intercepts integrated out by Laplace's method, and its exact gradient.

An effect is a standard normal times its standard deviation, which may have either sign, so a variance of zero is an
ordinary stationary point. A point holds the coefficients, then the row effects' deviations, then the groupings'.
"""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from betajax.core.families import Family
from betajax.core.families.base import pairs_of
from betajax.core.likelihood import split
from betajax.mixed.data import MixedData
from betajax.mixed.row_effects import NODE_COUNTS, Rule, marginal_terms, rule_of
from betajax.mixed.structure import Factor, Structure
from betajax.runtime.rowwise import over_rows
from betajax.runtime.threads import blas_threads_for

_MOST_STEPS, _SETTLED, _LONGEST_STEP = 100, 1e-7, 2.0
_NUDGE = 2e-7
_NARROWEST = 100


class Kernel(NamedTuple):
    family: Family
    noisy: tuple[int, ...]
    grouped: tuple[int, ...]  # the predictors with grouped effects

    @property
    def predictors(self) -> int:
        return len(self.family.submodels) + len(self.noisy)

    @property
    def thirds(self) -> list[tuple[int, int, int]]:
        return [(k, j, m) for k in self.grouped for j in self.grouped if k <= j for m in range(self.predictors)]


def _row_derivatives(kernel: Kernel, columns: Sequence[Array], rule: Rule) -> list[Array]:
    y, weights, *predictors = columns
    family, response = kernel.family, kernel.family.prepare(y)

    def terms_at(at: Sequence[Array]) -> Any:
        terms = (
            marginal_terms(family, kernel.noisy, response, at, rule) if kernel.noisy else family.row_terms(response, at)
        )
        return {pair: terms.curvature(*pair) + jnp.zeros_like(y) for pair in pairs_of(kernel.predictors)}, terms[:2]

    slopes, found = {}, None
    for k in kernel.grouped:
        moved = lambda one, k=k: terms_at([*predictors[:k], one, *predictors[k + 1 :]])  # noqa: E731
        curvature, slopes[k], rest = jax.jvp(moved, (predictors[k],), (jnp.ones_like(y),), has_aux=True)
        found = found or (curvature, rest)
    curvature, (loglik, score) = found or terms_at(predictors)
    thirds = [slopes[k][min(j, m), max(j, m)] for k, j, m in kernel.thirds]
    return [
        weights * one for one in (loglik, *score, *(curvature[pair] for pair in pairs_of(kernel.predictors)), *thirds)
    ]


class State(NamedTuple):
    """The rows' weighted derivatives at a point and some standardised effects."""

    point: np.ndarray
    effects: np.ndarray
    joint: float  # the log-density of the responses and the effects
    score: np.ndarray  # (predictors, rows)
    curvature: dict[tuple[int, int], np.ndarray]
    thirds: np.ndarray  # the curvature's derivatives, in the order of `Kernel.thirds`


class Marginal:
    """Remembers the last point at which it was finite, and starts the effects from there."""

    def __init__(self, problem: MixedData) -> None:
        self.problem, self.groupings = problem, problem.groupings
        self.kernel = Kernel(
            problem.family, problem.row_effects, tuple(sorted({one.predictor for one in self.groupings}))
        )
        constants = [np.full((len(problem.response), 1), problem.units[k]) for k in problem.row_effects]
        self.designs, self.offsets = [*problem.designs, *constants], [*problem.offsets, *[0.0] * len(constants)]
        self.sizes = [design.shape[1] for design in self.designs]
        self.units = np.array([problem.units[one.predictor] for one in self.groupings])
        self.structure = Structure(self.groupings) if self.groupings else None
        self.nodes = tuple(NODE_COUNTS[0] if k in problem.row_effects else 1 for k in (0, 1))
        self.state: Any = None
        self._factor: Any = None
        self._gradient = np.empty(0)
        self._drift: np.ndarray | None = None  # how the modes move with the point

    def threads(self) -> contextlib.AbstractContextManager[None]:
        """To enter around a run of evaluations."""
        # Products over many rows wake the BLAS threads too, however narrow they are.
        widest = max(self.structure.width if self.structure else 0, sum(self.sizes), _NARROWEST)
        return blas_threads_for(widest)

    def _deviations(self, point: np.ndarray) -> np.ndarray:
        return point[sum(self.sizes) :] * self.units

    def parts(self, effects: np.ndarray) -> list[np.ndarray]:
        return [effects[part] for part in self.structure.slices] if self.structure else []

    def _spread(self, point: np.ndarray, effects: np.ndarray) -> dict[int, np.ndarray]:
        """Z Λ effects, by predictor."""
        sums: dict[int, Any] = dict.fromkeys(self.kernel.grouped, 0.0)
        for one, sd, part in zip(self.groupings, self._deviations(point), self.parts(effects), strict=True):
            sums[one.predictor] += (sd * part)[one.codes]
        return sums

    def _gather(self, point: np.ndarray, by_predictor: Any) -> np.ndarray:
        """Λ Zᵀ values."""
        pairs = zip(self.groupings, self._deviations(point), strict=True)
        return np.concatenate([sd * one.total(by_predictor[one.predictor]) for one, sd in pairs])

    def _linear(self, point: np.ndarray) -> list[np.ndarray]:
        parts = zip(self.designs, split(point, self.sizes), self.offsets, strict=True)
        return [np.dot(design, coef) + offset for design, coef, offset in parts]

    def _state(self, point: np.ndarray, linear: list[np.ndarray], effects: np.ndarray) -> State:
        spread, count = self._spread(point, effects), self.kernel.predictors
        columns = [self.problem.response, self.problem.weights]
        columns += [one + spread[k] if k in spread else one for k, one in enumerate(linear)]
        found = over_rows(_row_derivatives, self.kernel, columns, rule_of(self.nodes) if self.kernel.noisy else None)
        pairs = pairs_of(count)
        curvature = dict(zip(pairs, found[1 + count :], strict=False))
        curvature |= {(j, k): values for (k, j), values in curvature.items()}
        joint = found[0].sum() - 0.5 * effects @ effects if np.isfinite(found.sum()) else -np.inf
        return State(point, effects, joint, found[1 : 1 + count], curvature, found[1 + count + len(pairs) :])

    def factor(self, state: State, safe: bool = False) -> Factor:
        """With `safe`, of a positive definite stand-in for H."""
        assert self.structure is not None
        sd = self._deviations(state.point)

        def weights(c: int, e: int) -> np.ndarray:
            k, j = self.groupings[c].predictor, self.groupings[e].predictor
            return sd[c] * sd[e] * (np.abs(state.curvature[k, j]) * (k == j) if safe else state.curvature[k, j])

        return Factor(self.structure, weights)

    def _modes(self, point: np.ndarray) -> tuple[State, Factor] | None:
        linear, effects = self._linear(point), np.zeros(sum(one.levels for one in self.groupings))
        if self.state is not None:
            effects = self.state.effects + (0.0 if self._drift is None else self._drift @ (point - self.state.point))
        state, sd = self._state(point, linear, effects), self._deviations(point) / self.units
        if state.joint == -np.inf and (state := self._state(point, linear, 0 * effects)).joint == -np.inf:
            return None
        for _ in range(_MOST_STEPS):
            try:
                factor, exact = self.factor(state), True
            except np.linalg.LinAlgError:
                factor, exact = self.factor(state, safe=True), False
            step = factor.solve(self._gather(point, state.score) - state.effects)
            if np.abs(step).max() < _SETTLED:
                return (state, factor) if exact else None
            longest = max(abs(one) * np.abs(part).max() for one, part in zip(sd, self.parts(step), strict=True))
            step /= max(1, longest / _LONGEST_STEP)
            noise = 1e-10 * (abs(state.joint) + self.problem.weights.sum())
            while (trial := self._state(point, linear, state.effects + step)).joint < state.joint - noise:
                if np.abs(step := step / 3).max() < _SETTLED:
                    return None
            state = trial
        return None

    def _laplace(self, state: State, factor: Factor | None) -> tuple[float, np.ndarray]:
        """The value and gradient. Both allow for the last, short Newton step, which is not taken."""
        if factor is None:
            return state.joint, np.concatenate([np.dot(s, x) for s, x in zip(state.score, self.designs, strict=True)])
        point, groupings, sd = state.point, self.groupings, self._deviations(state.point)
        covariances, grouped = factor.row_covariances(), self.kernel.grouped
        uncertainty: dict[tuple[int, int], Any] = dict.fromkeys(itertools.product(grouped, grouped), 0.0)
        for (c, e), values in covariances.items():
            uncertainty[groupings[c].predictor, groupings[e].predictor] += sd[c] * sd[e] * values
        # The log-determinant's slope in each row's predictors, and the adjoint that carries it through the modes.
        effective = state.score.copy()
        for (k, j, m), third in zip(self.kernel.thirds, state.thirds, strict=True):
            effective[m] -= (0.5 if k == j else 1.0) * uncertainty[k, j] * third
        adjoint = factor.solve(self._gather(point, effective) - state.effects)
        residual = self._gather(point, state.score) - state.effects
        for k, moved in self._spread(point, adjoint).items():
            for m in range(len(effective)):
                effective[m] -= state.curvature[m, k] * moved

        in_deviations = []
        for c, (one, own, carried) in enumerate(
            zip(groupings, *map(self.parts, (state.effects, adjoint)), strict=True)
        ):
            k = one.predictor
            trace = sum(
                sd[e] * np.einsum("r,r", state.curvature[k, other.predictor], covariances[c, e])
                for e, other in enumerate(groupings)
            )
            in_deviations.append(one.total(effective[k]) @ own + one.total(state.score[k]) @ carried - trace)
        gradient = [*(np.dot(s, x) for s, x in zip(effective, self.designs, strict=True)), in_deviations * self.units]
        return state.joint - 0.5 * factor.log_determinant + adjoint @ residual, np.concatenate(gradient)

    def value_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        with np.errstate(all="ignore"):
            found = (
                self._modes(point) if self.groupings else (self._state(point, self._linear(point), np.empty(0)), None)
            )
            if found is None or found[0].joint == -np.inf:
                return -np.inf, np.zeros(len(point))
            self.state, self._factor = found
            value, self._gradient = self._laplace(*found)
        return value, self._gradient

    def information(self, state: State, factor: Factor | None) -> tuple[np.ndarray, np.ndarray | None]:
        """XᵀWX less what the effects take up, with each grouping's effects as a further column; and H⁻¹ Λ ZᵀWX."""
        parts = zip(self.groupings, self.units, self.parts(state.effects), strict=True)
        designs = [
            *enumerate(self.designs),
            *((one.predictor, (unit * own)[one.codes, None]) for one, unit, own in parts),
        ]
        blocks: list[list[Any]] = [[None] * len(designs) for _ in designs]
        for i, j in pairs_of(len(designs)):
            (k, left), (m, right) = designs[i], designs[j]
            blocks[i][j] = left.T @ (state.curvature[k, m][:, None] * right)
            blocks[j][i] = blocks[i][j].T
        if factor is None:
            return np.block(blocks), None
        rows, crossed = np.arange(len(self.problem.response) + 1), []
        for one, sd in zip(self.groupings, self._deviations(state.point), strict=True):
            shape, weights = (one.levels, len(one.codes)), [state.curvature[one.predictor, m] for m, _ in designs]
            by_level = (sparse.csc_array((values, one.codes, rows), shape) for values in weights)
            crossed.append([sd * (matrix @ design) for matrix, (_, design) in zip(by_level, designs, strict=True)])
        solved = factor.solve(coupling := np.block(crossed))
        return np.block(blocks) - coupling.T @ solved, solved

    def rough_curvature(self) -> np.ndarray:
        """At the last point, leaving out the log-determinant. The deviations get their average information."""
        state, fixed = self.state, sum(self.sizes)
        curvature, solved = self.information(state, self._factor)
        if solved is None:
            return curvature
        assert self.structure is not None
        direct = np.zeros((len(solved), len(self.groupings)))
        for index, (one, part) in enumerate(zip(self.groupings, self.structure.slices, strict=True)):
            direct[part, index] = self.units[index] * one.total(state.score[one.predictor])
        self._drift = -solved
        self._drift[:, fixed:] += self._factor.solve(direct)
        sd = np.where(state.point[fixed:] == 0, 1.0, state.point[fixed:])
        curvature[:fixed, fixed:], curvature[fixed:, :fixed] = 0, 0
        curvature[fixed:, fixed:] = 2 * curvature[fixed:, fixed:] + np.diag(np.maximum(-self._gradient[fixed:] / sd, 0))
        return curvature

    def exact_curvature(self) -> np.ndarray:
        """At the last point. With groupings, by differences of the gradient along the modes' own path."""
        rough, state = self.rough_curvature(), self.state
        if self._drift is None:
            return rough
        columns = []
        for step, drift in zip(_NUDGE * np.eye(len(rough)), self._drift.T, strict=True):
            point = state.point + step
            nudged = self._state(point, self._linear(point), state.effects + _NUDGE * drift)
            columns.append((self._gradient - self._laplace(nudged, self.factor(nudged))[1]) / _NUDGE)
        return (np.array(columns) + np.transpose(columns)) / 2

    def predicted_effects(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """At the last point, each effect's estimates and their conditional deviations, row effects first."""
        state, found = self.state, []
        deviations = state.point[sum(self.sizes) - len(self.kernel.noisy) :]
        for k, sd in zip(self.kernel.noisy, deviations, strict=False):  # Tweedie's formulas
            variance = (sd * self.problem.units[k]) ** 2
            score, curvature = state.score[k] / self.problem.weights, state.curvature[k, k] / self.problem.weights
            found.append((variance * score, np.sqrt(np.maximum(variance - variance**2 * curvature, 0))))
        covariances = self._factor.row_covariances() if self.groupings else {}
        parts = zip(self.groupings, self._deviations(state.point), self.parts(state.effects), strict=True)
        for c, (one, sd, own) in enumerate(parts):
            variance = np.empty(one.levels)
            variance[one.codes] = covariances[c, c]
            found.append((sd * own + 0.0, abs(sd) * np.sqrt(variance)))
        return found
