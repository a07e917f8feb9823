"""The compiled Gibbs sweep for a model with random effects. docs/random-effects.md says why each move is there."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from betajax.bayes.prior_density import Prior, ScaleNoise, Scales
from betajax.core.families import Family
from betajax.core.families.base import pairs_of
from betajax.core.likelihood import split
from betajax.runtime.compilation import Program, in_one_pass
from betajax.solvers.base import newton_step, solve_lower


class Kernel(NamedTuple):
    family: Family
    predictors: tuple[int, ...]  # of each effect
    pairs: tuple[tuple[int, int, int], ...]  # two effects in one predictor, and how many clusters their levels form
    hierarchical: bool


class Data(NamedTuple):
    response: Any
    weights: Any
    designs: list[Any]  # (terms, rows)
    offsets: list[Any]
    units: Any  # per effect
    codes: list[Any]  # per effect; None for a row effect
    level_means: list[Any]  # per effect: its predictor's design averaged by level, as (terms, levels)
    clusters: list[tuple[Any, Any]]  # per pair: the cluster of each level of either effect
    prior: Prior
    sd_scale: Any  # of each deviation's half-normal prior


class Chain(NamedTuple):
    coef: Any
    sd: Any  # may have either sign
    effects: list[Any]  # standardised
    scales: Scales


class Rows(NamedTuple):
    loglik: Array
    score: tuple[Array, ...]
    information: dict[tuple[int, int], Array]


class Noise(NamedTuple):
    """For one sweep. `noise_sizes` gives the layout."""

    normal: Any
    exponential: Any


def noise_sizes(kernel: Kernel, size: int, levels: Sequence[int]) -> list[int]:
    """Of each part of either kind of noise: the moves that evaluate the likelihood, then those that do not."""
    linear = [size + len(levels)] + [size] * len(levels)
    return [*levels, *linear, *levels, *(count for *_, count in kernel.pairs), *[3 * size + 8] * kernel.hierarchical]


def _at_rows(codes: Any, values: Array) -> Array:
    return values if codes is None else values[..., codes]


def _by_level(codes: Any, values: Array, levels: int) -> Array:
    return values if codes is None else jax.ops.segment_sum(values, codes, levels)


def _evaluate(kernel: Kernel, data: Data, chain: Chain) -> Rows:
    parts = zip(data.designs, split(chain.coef, [len(one) for one in data.designs]), data.offsets, strict=True)
    predictors = [coef @ design + offset for design, coef, offset in parts]
    for c, k in enumerate(kernel.predictors):
        predictors[k] += _at_rows(data.codes[c], data.units[c] * chain.sd[c] * chain.effects[c])
    terms, pairs = kernel.family.row_terms(data.response, predictors), pairs_of(len(predictors))
    values = (terms.loglik, *terms.score, *(terms.information[pair] for pair in pairs))
    loglik, *rest = in_one_pass(tuple(data.weights * one for one in values))
    return Rows(loglik, tuple(rest[: len(predictors)]), dict(zip(pairs, rest[len(predictors) :], strict=True)))


def _choose(accept: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(accept, a, b), new, old)


def _accepts(gain: Array, correction: Array, exponential: Array, greedy: Any) -> Array:
    """Early in warm-up any gain is taken, since from far out the way back is too unlikely to pass the test."""
    return jnp.isfinite(gain + correction) & ((gain + correction > -exponential) | (greedy & (gain > 0)))


class Move(NamedTuple):
    """A step along the local Newton direction, with noise. With a step size of 1 it is exact for a normal target."""

    propose: Callable[[Chain, Rows], tuple[Chain, Any]]  # also returns what `decide` needs of the way there
    decide: Callable[[Chain, Rows, Chain, Rows, Any], tuple[Chain, Rows, Array]]


def _level_move(kernel: Kernel, data: Data, c: int, size: Array, noise: Noise, greedy: Any) -> Move:
    """All of one effect's levels at once, each accepted or not by itself."""
    k, codes, spread = kernel.predictors[c], data.codes[c], jnp.sqrt(size * (2 - size))
    total = functools.partial(_by_level, codes, levels=len(noise.normal))

    def local(chain: Chain, rows: Rows) -> tuple[Array, Array]:
        sd = data.units[c] * chain.sd[c]
        precision = 1 + sd**2 * total(rows.information[k, k])
        return size * (sd * total(rows.score[k]) - chain.effects[c]) / precision, jnp.sqrt(precision)

    def with_effects(chain: Chain, values: Array) -> Chain:
        return chain._replace(effects=[*chain.effects[:c], values, *chain.effects[c + 1 :]])

    def propose(chain: Chain, rows: Rows) -> tuple[Chain, Array]:
        drift, root = local(chain, rows)
        return with_effects(chain, chain.effects[c] + drift + spread * noise.normal / root), root

    def decide(chain: Chain, rows: Rows, trial: Chain, found: Rows, root: Array) -> tuple[Chain, Rows, Array]:
        old, new, (drift, back) = chain.effects[c], trial.effects[c], local(trial, found)
        gain = total(found.loglik - rows.loglik) - 0.5 * (new**2 - old**2)
        correction = jnp.log(back / root) + 0.5 * (noise.normal**2 - ((old - new - drift) * back / spread) ** 2)
        accept = _accepts(gain, correction, noise.exponential, greedy)
        rate = jnp.mean(accept, dtype=float)
        return with_effects(chain, jnp.where(accept, new, old)), _choose(_at_rows(codes, accept), found, rows), rate

    return Move(propose, decide)


def _linear_move(kernel: Kernel, data: Data, c: int | None, size: Array, noise: Noise, greedy: Any) -> Move:
    """All coefficients. The effect `c` offsets their change in each level's mean; with None, the deviations move."""
    prior, sizes, spread = data.prior, [len(one) for one in data.designs], jnp.sqrt(size * (2 - size))
    count = sum(sizes)

    def shear(chain: Chain, c: int) -> Array:
        """(coefficients, levels): minus each standardised effect's change."""
        means, own = data.level_means[c] / (data.units[c] * chain.sd[c]), kernel.predictors[c]
        return jnp.concatenate([means if k == own else jnp.zeros((one, means.shape[1])) for k, one in enumerate(sizes)])

    def local(chain: Chain, rows: Rows) -> Any:
        columns = list(enumerate(data.designs))
        gradient, precision = prior.gradient(chain.coef, chain.scales.variance), prior.precision(chain.scales.variance)
        if c is None:
            own = zip(kernel.predictors, data.codes, data.units, chain.effects, strict=True)
            columns += [(k, _at_rows(codes, unit * values)[None]) for k, codes, unit, values in own]
            gradient = jnp.append(gradient, -chain.sd / data.sd_scale**2)
            precision = jax.scipy.linalg.block_diag(precision, jnp.diag(data.sd_scale**-2.0))
        else:
            k, moved = kernel.predictors[c], shear(chain, c)
            columns[k] = (k, data.designs[k] - _at_rows(data.codes[c], data.level_means[c]))
            gradient, precision = gradient + moved @ chain.effects[c], precision + moved @ moved.T
        blocks: dict[tuple[int, int], Array] = {}
        for i, j in pairs_of(len(columns)):
            (k, left), (m, right) = columns[i], columns[j]
            blocks[i, j] = (left * rows.information[min(k, m), max(k, m)]) @ right.T
            blocks[j, i] = blocks[i, j].T
        precision += jnp.block([[blocks[i, j] for j in range(len(columns))] for i in range(len(columns))])
        return newton_step(precision, gradient + jnp.concatenate([design @ rows.score[k] for k, design in columns]))

    def log_prior(chain: Chain) -> Array:
        squares = sum(one @ one for one in (*chain.effects, chain.sd / data.sd_scale))
        return prior.log_density(chain.coef, chain.scales.variance) - 0.5 * squares

    def propose(chain: Chain, rows: Rows) -> tuple[Chain, Array]:
        newton = local(chain, rows)
        step = size * newton.step + spread * solve_lower(newton.factor, noise.normal, transposed=True)
        effects = [one - step @ shear(chain, e) if e == c else one for e, one in enumerate(chain.effects)]
        sd = chain.sd + step[count:] if c is None else chain.sd
        return Chain(chain.coef + step[:count], sd, effects, chain.scales), newton.factor.diagonal()

    def decide(chain: Chain, rows: Rows, trial: Chain, found: Rows, pivots: Array) -> tuple[Chain, Rows, Array]:
        newton = local(trial, found)
        back = jnp.append(chain.coef - trial.coef, chain.sd - trial.sd)[: len(pivots)] - size * newton.step
        gain = jnp.sum(found.loglik - rows.loglik) + log_prior(trial) - log_prior(chain)
        squares = noise.normal**2 - (back @ newton.factor / spread) ** 2
        accept = _accepts(
            gain, jnp.sum(jnp.log(newton.factor.diagonal() / pivots) + 0.5 * squares), noise.exponential[0], greedy
        )
        return _choose(accept, trial, chain), _choose(accept, found, rows), accept.astype(float)

    return Move(propose, decide)


def _free_moves(kernel: Kernel, data: Data, chain: Chain, noises: Sequence[Noise]) -> Chain:
    """The draws that leave every predictor as it is, and so need no likelihood."""
    sd, effects, scales = list(chain.sd), list(chain.effects), chain.scales
    for c, (normal, exponential) in enumerate(noises[: len(sd)]):  # inverse gamma, corrected for the prior
        ratio = jnp.sqrt(effects[c] @ effects[c] / (normal[1:] @ normal[1:]))
        ratio = jnp.where((ratio**2 - 1) * (sd[c] / data.sd_scale[c]) ** 2 < 2 * exponential[0], ratio, 1.0)
        sd[c], effects[c] = sd[c] * ratio, effects[c] / ratio
    for (c, e, count), labels, noise in zip(kernel.pairs, data.clusters, noises[len(sd) :], strict=False):
        slopes = (1 / sd[c], -1 / sd[e])
        sides = list(zip((c, e), labels, slopes, strict=True))
        precision = sum(slope**2 * jnp.bincount(own, length=count) for _, own, slope in sides)
        pull = sum(slope * _by_level(own, effects[index], count) for index, own, slope in sides)
        shift = noise.normal * lax.rsqrt(precision) - pull / precision
        for index, own, slope in sides:
            effects[index] += slope * shift[own]
    if kernel.hierarchical:
        (normal, exponential), size, members = noises[-1], len(chain.coef), data.prior.horseshoes
        gamma = 0.5 * (members @ normal[size : 2 * size] ** 2 + normal[-len(members) :] ** 2)
        drawn = ScaleNoise(exponential[: 2 * size].reshape(2, size), normal[:size], exponential[-len(members) :], gamma)
        scales = data.prior.draw_scales(chain.coef, scales, drawn)
    return Chain(chain.coef, jnp.stack(sd), effects, scales)


def _run_chain(kernel: Kernel, data: Data, steps: Array, greedy: Any, chain: Chain, noise: Noise) -> Any:
    count = len(kernel.predictors)
    sizes = noise_sizes(kernel, len(chain.coef), [len(one) for one in chain.effects])
    longest = max(sizes)

    def sweep(carry: tuple[Chain, Rows], drawn: tuple[Noise, Array]) -> Any:
        noises, step = list(map(Noise, *(split(one, sizes) for one in drawn[0]))), drawn[1]
        moves = [_level_move(kernel, data, c, step[c], noises[c], greedy) for c in range(count)]
        for at, c in enumerate([None, *range(count)], count):
            moves.append(_linear_move(kernel, data, c, step[at], noises[at], greedy))

        # One loop with two switches keeps one copy of the family's kernel.
        def propose(at: int, chain: Chain, rows: Rows) -> tuple[Chain, Array]:
            trial, memo = moves[at].propose(chain, rows)
            return trial, jnp.pad(memo, (0, longest - sizes[at]))

        def decide(at: int, chain: Chain, rows: Rows, trial: Chain, found: Rows, memo: Array) -> Any:
            return moves[at].decide(chain, rows, trial, found, memo[: sizes[at]])

        def make_move(state: tuple[Chain, Rows], slot: Array) -> Any:
            trial, memo = lax.switch(slot, [functools.partial(propose, at) for at in range(len(moves))], *state)
            found, deciders = (
                _evaluate(kernel, data, trial),
                [functools.partial(decide, at) for at in range(len(moves))],
            )
            chain, rows, rate = lax.switch(slot, deciders, *state, trial, found, memo)
            return (chain, rows), rate

        (chain, rows), rates = lax.scan(make_move, carry, jnp.arange(len(moves)))
        chain = _free_moves(kernel, data, chain, noises[len(moves) :])
        sd = data.units * chain.sd
        grouped = [sd[c] * chain.effects[c] for c in range(count) if data.codes[c] is not None]
        return (chain, rows), (jnp.append(chain.coef, jnp.abs(sd)), grouped, rates)

    (chain, _), kept = lax.scan(sweep, (chain, _evaluate(kernel, data, chain)), (noise, steps))
    return chain, kept


@Program
def run_sweeps(kernel: Kernel, data: Data, steps: Any, greedy: Any, chains: Chain, noise: Noise) -> Any:
    """Each chain's last state; and per sweep its parameters, its grouped effects and each move's acceptance."""
    data = data._replace(response=kernel.family.prepare(data.response))
    return jax.vmap(functools.partial(_run_chain, kernel, data, steps, greedy))(chains, noise)
