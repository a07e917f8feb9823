"""What `Model.sample` and `Model.approximate` do: join the data and a prior to an estimator and a `Posterior`."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from betajax.bayes import variational
from betajax.bayes.diagnostics import GOOD_ESS, pareto_k
from betajax.bayes.modes import Modes, Target, expansion_at, find_modes, logliks
from betajax.bayes.posterior import Posterior
from betajax.bayes.predictive import RandomDraws, States
from betajax.bayes.priors import Normal
from betajax.bayes.resolve_priors import describe_prior, resolve_prior
from betajax.bayes.sampler import Sampler
from betajax.bayes.schedule import PROPOSALS
from betajax.core.rows import spread_rows
from betajax.data.dataset import Dataset
from betajax.errors import DataError, FitError
from betajax.fitting.starts import flat_start
from betajax.messages import limits
from betajax.messages.progress import progress_bar
from betajax.messages.wording import listed, require_choice, require_whole
from betajax.runtime.devices import is_one_cpu

_FIRST_DRAWS, _FIRST_DRAWS_IF_COSTLY, _COSTLY_ROWS = 1000, 250, 5000
_MOST_AUTOMATIC_DRAWS = 512_000  # over all chains
_MINOR_MODES = 0.01  # of the mass
PosteriorOf = Callable[[np.ndarray, str, tuple[str, ...]], Posterior]  # from the draws, the prior and the notes
APPROXIMATIONS = {
    "variational": "full-rank variational Bayes",
    "mean-field": "mean-field variational Bayes",
    "laplace": "the Laplace approximation",
}


def _target(dataset: Dataset, prior: Any, chains: int, draws: int, seed: int) -> Target:
    require_whole("number of draws", draws, least=10)
    require_whole("seed", seed, least=0)
    size = sum(dataset.schema.sizes)
    limits.require_within(limits.BAYESIAN_PARAMETERS, size, "The number of parameters", "Use fewer terms.")
    limits.require_within(limits.CHAINS, chains, "The number of chains", "Use fewer.")
    limits.require_within(limits.DRAW_CELLS, chains * draws * size, "Chains × draws × parameters", "Take fewer draws.")
    return Target(dataset.schema.family, dataset.packed, resolve_prior(prior, dataset))


def _notes(dataset: Dataset, modes: Modes | None) -> list[str]:
    notes = [f"Only the prior settles some coefficients. {one.defect}" for one in dataset.whitenings if one.defect]
    if modes is not None and len(modes.share) > 1:
        shares = listed([f"{share:.1%}" for share in modes.share])
        notes.append(f"The posterior has {len(modes.share)} modes, with roughly {shares} of the mass.")
    return notes


def sample(
    dataset: Dataset,
    prior: Any,
    chains: int,
    draws: int | None,
    proposal: str,
    seed: int,
    devices: list[Any],
    progress: bool | None,
) -> Posterior:
    require_choice("proposal", proposal, PROPOSALS)
    costly = dataset.schema.counts.used > _COSTLY_ROWS or dataset.schema.effects or dataset.schema.family.is_costly
    first = _FIRST_DRAWS_IF_COSTLY if costly else _FIRST_DRAWS
    target = _target(dataset, prior, chains, first if draws is None else draws, seed)
    schema, size = dataset.schema, sum(dataset.schema.sizes)
    # With nearly as many terms as rows, a shrinkage prior's normal stand-in has its mode on a spike.
    crowded = not target.prior.is_normal and 2 * size > schema.counts.used
    modes = None if crowded else find_modes(target, seed)
    guides = modes or expansion_at(target, flat_start(target.family, target.data.rows))
    if guides is None:
        raise FitError("The likelihood is not finite at any starting point. Use the default links.")

    if schema.effects:
        sampler, posterior_of = _with_effects(dataset, target, prior, guides.point, chains, proposal, seed)
    else:
        sampler, posterior_of = _without_effects(dataset, Sampler(target, guides, proposal, chains, seed, devices))
    with progress_bar("Warming up", None, progress) as advance:
        sampler.warm_up(advance)
    cap = max(min(_MOST_AUTOMATIC_DRAWS, limits.DRAW_CELLS // size) // chains, first)
    notes, parts, more = tuple(_notes(dataset, None if schema.effects else modes)), [], draws or first
    while True:
        with progress_bar("Sampling", more, progress) as advance:
            parts.append(sampler.draw(more, advance))
        result = posterior_of(np.concatenate(parts, axis=1), describe_prior(prior), notes)
        more = min(result.params.shape[1], cap - result.params.shape[1])
        if draws is not None or more <= 0 or result.mixing.is_good(GOOD_ESS):
            return result


def _without_effects(dataset: Dataset, sampler: Sampler) -> tuple[Any, PosteriorOf]:
    def posterior_of(draws: np.ndarray, prior: str, notes: tuple[str, ...]) -> Posterior:
        blocks = [*dataset.schema.columns, "all"]
        rates = {
            f"{move.name.lower().replace('_', ' ')} ({blocks[block]})": rate
            for (move, block), rate in sampler.acceptance().items()
        }
        return Posterior(dataset.schema, draws @ dataset.basis.T, "MCMC", prior, rates, None, notes, dataset)

    return sampler, posterior_of


def _with_effects(
    dataset: Dataset, target: Target, given: Any, starts: np.ndarray, chains: int, proposal: str, seed: int
) -> tuple[Any, PosteriorOf]:
    from betajax.bayes.effect_sampler import MixedSampler
    from betajax.mixed.data import mixed_data

    problem, units = mixed_data(dataset)
    on_sd = given.get("random") if isinstance(given, Mapping) else None
    on_sd = on_sd.get("*", on_sd) if isinstance(on_sd, Mapping) else on_sd
    if on_sd is not None and not (isinstance(on_sd, Normal) and on_sd.mean == 0):
        raise DataError("The prior for 'random' must be bj.Normal(scale), which is half-normal on each deviation.")
    if proposal != "auto":
        raise DataError("With random effects the sampler has moves of its own. Leave `proposal` at 'auto'.")
    if problem.row_effects and (problem.weights != 1).any():
        raise DataError("The sampler draws one effect per row, which cannot stand for a weighted row. Use fit().")
    cells = chains * sum(len(effect.levels) or len(problem.response) for effect in dataset.schema.effects)
    limits.require_within(limits.DRAW_CELLS, cells, "Chains × random effects", "Use fewer chains.")
    scaled = target.prior._replace(matrix=target.prior.matrix * units)
    sampler = MixedSampler(problem, scaled, on_sd.scale if on_sd else None, starts / units, chains, seed)

    def posterior_of(draws: np.ndarray, prior: str, notes: tuple[str, ...]) -> Posterior:
        basis, size, (kept, effects) = dataset.basis * units, len(units), sampler.states()
        states = States(kept[:, :size] @ basis.T, kept[:, size:], [*[None] * len(problem.row_effects), *effects])
        params, random = draws[..., :size] @ basis.T, RandomDraws(draws[..., size:], states)
        return Posterior(dataset.schema, params, "MCMC", prior, sampler.acceptance(), None, notes, dataset, random)

    return sampler, posterior_of


def approximate(dataset: Dataset, method: str, prior: Any, draws: int, seed: int, devices: list[Any]) -> Posterior:
    require_choice("approximation", method, APPROXIMATIONS)
    dataset.require_no_effects("A Gaussian approximation")
    target = _target(dataset, prior, 1, draws, seed)
    family = target.family
    if not target.prior.is_normal:
        raise DataError(
            "A shrinkage prior gives a posterior with a sharp peak at zero, which no Gaussian fits. Use sample()."
        )
    if (modes := find_modes(target, seed)) is None:
        raise FitError("The posterior has no mode to approximate. Use stronger priors or fewer terms, or sample().")

    rows = dataset.packed.rows if is_one_cpu(devices) else spread_rows(dataset.packed.rows, devices)
    precision = modes.curvature[0] + target.prior.precision()
    q = variational.Gaussian(modes.point[0], np.linalg.inv(np.linalg.cholesky(precision)).T)
    if method != "laplace":
        # Mean-field factorises over the user's coefficients, each starting from its conditional deviation.
        units = np.linalg.inv(dataset.basis)
        root = (
            q.root
            if method == "variational"
            else units / np.sqrt(np.einsum("ij,ik,kj->j", units, precision, units, optimize=True))
        )
        q, bound, gain = jax.device_get(
            variational.maximize_bound((family, method == "variational"), rows, target.prior, q, root)
        )
        if not (np.isfinite(bound) and abs(gain) < variational.CONVERGED_BELOW):
            raise FitError(
                "The variational bound did not converge to a finite value. A Gaussian may reach outside the range of "
                "the links; use the default links, or sample()."
            )

    normals = np.random.default_rng(seed).normal(size=(max(draws, 4000), len(q.mean)))
    points = q.mean + normals @ q.root.T
    ratios = logliks(family, rows, points) + target.prior.log_density(points) + 0.5 * (normals**2).sum(axis=1)
    check, notes = pareto_k(ratios), _notes(dataset, modes)
    if modes.share[1:].sum() > _MINOR_MODES:
        # Draws from one mode never visit another, so the importance ratios cannot see what is missed.
        check = max(check, 1.0)
        notes.append("The approximation covers only the first mode, so its Pareto k is reported as at least 1.")
    params = points[None, :draws] @ dataset.basis.T
    return Posterior(
        dataset.schema, params, APPROXIMATIONS[method], describe_prior(prior), {}, check, tuple(notes), dataset
    )
