"""The Gibbs sweep for a model with random effects, written once for both routes. One step of a chain is one sweep.

docs/random-effects.md says why each move is there. The moves that evaluate the likelihood take a step along the local
Newton direction, with noise. With a step size of 1, such a step is an exact draw if the target is normal.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from betajax.bayes.chains import Noise, NoiseNeeds, Plan, Trace
from betajax.bayes.prior_density import Prior, Scales
from betajax.core.design import Dense, coefficient_sums, gradient_and_curvature
from betajax.core.families import Family
from betajax.core.likelihood import split
from betajax.core.matrices import diagonal, solve_lower, squared_length
from betajax.core.row_kernel import RowDerivatives, pairs_of, row_derivatives, traced_row_derivatives
from betajax.runtime.backend import choose, dot, namespace, on_host, per_model
from betajax.runtime.loops import scan, switch
from betajax.solvers.base import NewtonStep, newton_step


class Effect(NamedTuple):
    """The data of one random intercept."""

    unit: Any  # Its standard deviation is counted in this unit of its predictor.
    codes: Any  # These are the rows' levels, or None if every row is a level.
    level_means: Any  # This is its predictor's design averaged by level, as (all coefficients, levels).
    centred_design: Any  # This is that design less each row's level mean.


class Data(NamedTuple):
    response: Any
    weights: Any
    designs: list[Any]  # Each is (terms, rows).
    offsets: list[Any]
    effects: list[Effect]
    clusters: list[tuple[Any, Any]]  # For each pair of effects, these give the cluster of each level of either.
    prior: Prior  # It covers the standard deviations too.

    @property
    def sizes(self) -> list[int]:
        return [len(design) for design in self.designs]


class State(NamedTuple):
    point: Any  # It holds the coefficients, and then the standard deviations, which may have either sign.
    effects: list[Any]  # Each effect's levels are divided by its standard deviation.
    scales: Scales

    def sd(self, effect: int) -> Any:
        """Return one standard deviation, shaped to broadcast against the levels."""
        return per_model(self.point[..., effect - len(self.effects)])


class Evaluated(NamedTuple):
    state: State
    rows: RowDerivatives


class Setting(NamedTuple):
    """How one sweep moves."""

    step_sizes: Any
    is_greedy: Any  # Early in warm-up any gain is taken, since from far out the way back is too unlikely to pass.


class EffectPair(NamedTuple):
    """Two effects in one predictor. Their levels form clusters that no row joins."""

    first: int
    second: int
    clusters: int


def _at_rows(codes: Any, values: Any) -> Any:
    return values if codes is None else values[..., codes]


def _by_level(codes: Any, values: Any, levels: int) -> Any:
    """Sum the last axis within each level."""
    if codes is None:
        return values
    if not on_host(values):
        return jax.ops.segment_sum(values, codes, levels)
    chains = math.prod(values.shape[:-1])
    cells = levels * np.arange(chains)[:, None] + codes
    return np.bincount(cells.ravel(), values.ravel(), chains * levels).reshape(*values.shape[:-1], levels)


def _replaced(items: list[Any], index: int, item: Any) -> list[Any]:
    return [*items[:index], item, *items[index + 1 :]]


def _accepts(gain: Any, log_ratio: Any, exponential: Any, is_greedy: Any) -> Any:
    log_acceptance = gain + log_ratio
    return namespace(gain).isfinite(log_acceptance) & ((log_acceptance > -exponential) | (is_greedy & (gain > 0)))


def _noise_scale(step_size: Any) -> Any:
    """With this much noise, a partial Newton step leaves a normal target as it is."""
    return (step_size * (2 - step_size)) ** 0.5


class _LevelMove(NamedTuple):
    """It moves all of one effect's levels at once, and accepts or rejects each by itself."""

    data: Data
    effect: int
    predictor: int
    step_size: Any
    is_greedy: Any
    noise: Noise

    def _total(self, values: Any) -> Any:
        return _by_level(self.data.effects[self.effect].codes, values, self.noise.normal.shape[-1])

    def _centre_and_precision(self, at: Evaluated) -> tuple[Any, Any]:
        levels = at.state.effects[self.effect]
        sd = self.data.effects[self.effect].unit * at.state.sd(self.effect)
        precision = 1 + sd**2 * self._total(at.rows.curvatures[self.predictor, self.predictor])
        gradient = sd * self._total(at.rows.scores[self.predictor]) - levels
        return levels + self.step_size * gradient / precision, precision

    def _with_levels(self, state: State, levels: Any) -> State:
        return state._replace(effects=_replaced(state.effects, self.effect, levels))

    def propose(self, current: Evaluated) -> tuple[State, Any]:
        """Return the proposed state, and the log-density of proposing it."""
        xp = namespace(current.state.point)
        centre, precision = self._centre_and_precision(current)
        levels = centre + _noise_scale(self.step_size) * self.noise.normal / xp.sqrt(precision)
        return self._with_levels(current.state, levels), 0.5 * (xp.log(precision) - self.noise.normal**2)

    def decide(self, current: Evaluated, trial: Evaluated, log_forward: Any) -> tuple[Evaluated, Any]:
        """Return where the chain goes, and the share of the proposal that was accepted."""
        xp = namespace(current.state.point)
        old = current.state.effects[self.effect]
        new = trial.state.effects[self.effect]
        centre, precision = self._centre_and_precision(trial)
        log_backward = 0.5 * (xp.log(precision) - precision * ((old - centre) / _noise_scale(self.step_size)) ** 2)
        gain = self._total(trial.rows.loglik - current.rows.loglik) - 0.5 * (new**2 - old**2)
        accepted = _accepts(gain, log_backward - log_forward, self.noise.exponential, self.is_greedy)
        in_rows = _at_rows(self.data.effects[self.effect].codes, accepted)
        rows = jax.tree.map(functools.partial(xp.where, in_rows), trial.rows, current.rows)
        state = self._with_levels(current.state, xp.where(accepted, new, old))
        return Evaluated(state, rows), accepted.mean(axis=-1, dtype=float)


class _CoefficientMove(NamedTuple):
    """It moves all coefficients, in one of two ways.

    In the non-centred move, the standard deviations move too, and the standardised effects are held. In a centred
    move, one effect offsets the change in each of its levels' means.
    """

    data: Data
    centred_effect: int | None
    predictors: tuple[int, ...]
    step_size: Any
    is_greedy: Any
    noise: Noise

    def _sd(self, state: State, effect: int) -> Any:
        return self.data.effects[effect].unit * state.sd(effect)

    def _newton_step(self, at: Evaluated) -> NewtonStep:
        data = self.data
        state = at.state
        designs = list(data.designs)
        predictors = list(range(len(designs)))
        gradient = data.prior.gradient(state.point, state.scales.variance)
        precision = data.prior.precision(state.scales.variance)
        if self.centred_effect is None:
            # A standard deviation is the coefficient of its standardised effect.
            for effect, levels in zip(data.effects, state.effects, strict=True):
                designs.append(_at_rows(effect.codes, effect.unit * levels)[..., None, :])
            predictors.extend(self.predictors)
        else:
            effect = data.effects[self.centred_effect]
            designs[self.predictors[self.centred_effect]] = effect.centred_design
            means = effect.level_means
            count = len(means)
            sd = self._sd(state, self.centred_effect)
            gradient = gradient[..., :count] + state.effects[self.centred_effect] @ means.T / sd
            precision = precision[..., :count, :count] + means @ means.T / per_model(sd**2)

        scores = [at.rows.scores[predictor] for predictor in predictors]
        curvatures = {
            (i, j): at.rows.curvatures[min(predictors[i], predictors[j]), max(predictors[i], predictors[j])]
            for i, j in pairs_of(len(predictors))
        }
        sums = coefficient_sums([Dense(design) for design in designs], scores, curvatures)
        score, information = gradient_and_curvature(sums)
        return newton_step(precision + information, gradient + score)

    def _log_prior(self, state: State) -> Any:
        squares = sum(dot(levels, levels) for levels in state.effects)
        return self.data.prior.log_density(state.point, state.scales.variance) - 0.5 * squares

    def propose(self, current: Evaluated) -> tuple[State, Any]:
        """Return the proposed state, and the log-density of proposing it."""
        state = current.state
        xp = namespace(state.point)
        normal = self.noise.normal
        newton = self._newton_step(current)
        scatter = _noise_scale(self.step_size) * solve_lower(newton.factor, normal, transposed=True)
        change = self.step_size * newton.step + scatter
        effects = state.effects
        if (centred := self.centred_effect) is not None:
            offsetting = change @ self.data.effects[centred].level_means / self._sd(state, centred)
            effects = _replaced(effects, centred, effects[centred] - offsetting)
            change = xp.concatenate([change, xp.zeros((*change.shape[:-1], len(effects)))], axis=-1)
        log_forward = xp.log(diagonal(newton.factor)).sum(axis=-1) - 0.5 * dot(normal, normal)
        return State(state.point + change, effects, state.scales), log_forward

    def decide(self, current: Evaluated, trial: Evaluated, log_forward: Any) -> tuple[Evaluated, Any]:
        """Return where the chain goes, and 1 or 0 for whether the proposal was accepted."""
        xp = namespace(log_forward)
        newton = self._newton_step(trial)
        way_back = (current.state.point - trial.state.point)[..., : newton.step.shape[-1]]
        scatter = (way_back - self.step_size * newton.step) / _noise_scale(self.step_size)
        log_backward = xp.log(diagonal(newton.factor)).sum(axis=-1) - 0.5 * squared_length(newton.factor, scatter)
        gain = (trial.rows.loglik - current.rows.loglik).sum(axis=-1)
        gain += self._log_prior(trial.state) - self._log_prior(current.state)
        accepted = _accepts(gain, log_backward - log_forward, self.noise.exponential[..., 0], self.is_greedy)
        return jax.tree.map(functools.partial(choose, accepted), trial, current), accepted.astype(float)


def _draw_sd(prior: Prior, state: State, effect: int, noise: Noise) -> State:
    """Draw a standard deviation given its effects, from an inverse gamma that the prior may reject."""
    xp = namespace(state.point)
    levels = state.effects[effect]
    size = state.point.shape[-1]
    place = size - len(state.effects) + effect
    ratio = xp.sqrt(dot(levels, levels) / (2 * noise.gamma[..., 0]))
    prior_loss = 0.5 * (ratio**2 - 1) * prior.standardised(state.point)[..., place] ** 2
    ratio = per_model(xp.where(prior_loss < noise.exponential[..., 0], ratio, 1.0))
    point = xp.where(np.arange(size) == place, ratio * state.point, state.point)
    return State(point, _replaced(state.effects, effect, levels / ratio), state.scales)


def _trade_off(state: State, pair: EffectPair, clusters: tuple[Any, Any], noise: Noise) -> State:
    """In each cluster, raise one effect and lower the other by an amount that is drawn from its conditional."""
    xp = namespace(state.point)
    sides = [
        (pair.first, clusters[0], 1 / state.sd(pair.first)),
        (pair.second, clusters[1], -1 / state.sd(pair.second)),
    ]
    precision = 0.0
    gradient = 0.0
    for effect, labels, slope in sides:
        precision += slope**2 * _by_level(labels, xp.ones(len(labels)), pair.clusters)
        gradient -= slope * _by_level(labels, state.effects[effect], pair.clusters)
    shift = gradient / precision + noise.normal / xp.sqrt(precision)
    effects = state.effects
    for effect, labels, slope in sides:
        effects = _replaced(effects, effect, effects[effect] + slope * shift[..., labels])
    return state._replace(effects=effects)


def _split_noise(noise: Noise, needs: Sequence[NoiseNeeds]) -> list[Noise]:
    normal = split(noise.normal, [need.normals for need in needs])
    exponential = split(noise.exponential, [need.exponentials for need in needs])
    gamma = split(noise.gamma, [len(need.gamma_shapes) for need in needs])
    return list(map(Noise, normal, exponential, gamma))


class SweepTransition(NamedTuple):
    family: Family
    predictors: tuple[int, ...]  # Each effect enters this predictor.
    pairs: tuple[EffectPair, ...]
    has_shrinkage: bool

    def needs_by_move(self, data: Data) -> list[NoiseNeeds]:
        """List the random numbers that each move takes, in the order of a sweep."""
        levels = [effect.level_means.shape[1] for effect in data.effects]
        parameters = sum(data.sizes) + len(levels)
        no_gammas = np.zeros(0)
        needs = [NoiseNeeds(count, count, no_gammas) for count in levels]
        needs.append(NoiseNeeds(parameters, 1, no_gammas))
        needs.extend(NoiseNeeds(sum(data.sizes), 1, no_gammas) for _ in levels)
        needs.extend(NoiseNeeds(0, 1, np.array([(count - 1) / 2])) for count in levels)
        needs.extend(NoiseNeeds(pair.clusters, 0, no_gammas) for pair in self.pairs)
        if self.has_shrinkage:
            needs.append(NoiseNeeds(parameters, data.prior.exponentials_needed(), data.prior.gamma_shapes()))
        return needs

    def _evaluate(self, data: Data, state: State) -> Evaluated:
        submodels = zip(split(state.point, data.sizes), data.designs, data.offsets, strict=True)
        predictors = [coef @ design + offset for coef, design, offset in submodels]
        for index, effect in enumerate(data.effects):
            values = effect.unit * state.sd(index) * state.effects[index]
            predictors[self.predictors[index]] += _at_rows(effect.codes, values)
        kernel = row_derivatives if on_host(state.point) else traced_row_derivatives
        rows = kernel(self.family, data.response, predictors, data.weights, 0.0)
        return Evaluated(state, rows._replace(scores=list(rows.scores)))

    def _evaluated_moves(
        self, data: Data, current: Evaluated, moves: Sequence[_LevelMove | _CoefficientMove]
    ) -> tuple[Evaluated, Any]:
        """Make each move in turn. They share one evaluation of the likelihood, so a fused program compiles it once."""
        xp = namespace(current.state.point)
        # Branches must agree in shape, so each fills its own place in a list of all moves' forward densities.
        blank = [xp.zeros(levels.shape) for levels in current.state.effects]
        blank.extend(xp.zeros(current.state.point.shape[:-1]) for _ in moves[len(blank) :])

        def make_move(at: Evaluated, index: Any) -> tuple[Evaluated, Any]:
            def propose(place: int) -> tuple[State, list[Any]]:
                state, log_forward = moves[place].propose(at)
                return state, _replaced(blank, place, log_forward)

            def decide(place: int) -> tuple[Evaluated, Any]:
                return moves[place].decide(at, trial, log_forward[place])

            proposed, log_forward = switch(index, [functools.partial(propose, place) for place in range(len(moves))])
            trial = self._evaluate(data, proposed)
            return switch(index, [functools.partial(decide, place) for place in range(len(moves))])

        current, accepted = scan(make_move, current, xp.arange(len(moves)), xp.int32(len(moves)))
        return current, accepted.T

    def _sweep(self, data: Data, current: Evaluated, inputs: tuple[Setting, Noise]) -> tuple[Evaluated, Trace]:
        (step_sizes, is_greedy), noise = inputs
        noises = iter(_split_noise(noise, self.needs_by_move(data)))
        effects = range(len(self.predictors))
        moves: list[_LevelMove | _CoefficientMove] = []
        for effect, predictor in enumerate(self.predictors):
            moves.append(_LevelMove(data, effect, predictor, step_sizes[len(moves)], is_greedy, next(noises)))
        for centred in itertools.chain([None], effects):
            moves.append(
                _CoefficientMove(data, centred, self.predictors, step_sizes[len(moves)], is_greedy, next(noises))
            )
        (state, rows), accepted = self._evaluated_moves(data, current, moves)

        # The remaining moves leave every predictor as it is, so they need no likelihood.
        for effect in effects:
            state = _draw_sd(data.prior, state, effect, next(noises))
        for pair, clusters in zip(self.pairs, data.clusters, strict=True):
            state = _trade_off(state, pair, clusters, next(noises))
        if self.has_shrinkage:
            state = state._replace(scales=data.prior.draw_scales(state.point, state.scales, *next(noises)))
        params, levels = _draws_of(data, state)
        return Evaluated(state, rows), Trace(params, accepted, levels)

    def advance(self, data: Data, plan: Plan, state: State, noise: Noise) -> tuple[State, Trace]:
        if not on_host(data.response):
            data = data._replace(response=self.family.prepare(data.response))
        sweep = functools.partial(self._sweep, data)
        last, trace = scan(sweep, self._evaluate(data, state), (plan.settings, noise), plan.steps)
        return last.state, trace


def _draws_of(data: Data, state: State) -> tuple[Any, list[Any]]:
    """Return the parameters, and the levels of each grouped effect. Both are on their predictors' scales."""
    sds = [effect.unit * state.sd(index) for index, effect in enumerate(data.effects)]
    xp = namespace(state.point)
    coef = state.point[..., : sum(data.sizes)]
    params = xp.concatenate([coef, *(abs(sd).reshape(*coef.shape[:-1], 1) for sd in sds)], axis=-1)
    by_effect = zip(data.effects, sds, state.effects, strict=True)
    return params, [sd * levels for effect, sd, levels in by_effect if effect.codes is not None]
