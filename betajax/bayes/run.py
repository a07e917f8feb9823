"""What `Model.sample` and `Model.approximate` do: join the data and a prior to an estimator and a `Posterior`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from betajax.bayes import variational
from betajax.bayes.chains import Chains
from betajax.bayes.diagnostics import GOOD_ESS, pareto_k
from betajax.bayes.modes import Modes, expansion_at, find_modes, logliks
from betajax.bayes.posterior import Posterior
from betajax.bayes.predictive import RandomDraws, States
from betajax.bayes.resolve_priors import describe_prior, resolve_prior, sd_prior_scale
from betajax.bayes.sampler import Sampler
from betajax.bayes.schedule import PROPOSALS
from betajax.bayes.target import Target
from betajax.data.dataset import Dataset
from betajax.errors import DataError, FitError
from betajax.fitting.starts import flat_start
from betajax.messages import limits
from betajax.messages.progress import progress_bar
from betajax.messages.wording import listed, require_choice, require_whole
from betajax.runtime.devices import DEVICES

APPROXIMATIONS = {
    "variational": "full-rank variational Bayes",
    "mean-field": "mean-field variational Bayes",
    "laplace": "the Laplace approximation",
}
_FIRST_DRAWS = 1000
_FIRST_DRAWS_IF_COSTLY = 250
_COSTLY_ROWS = 5000
_MOST_AUTOMATIC_DRAWS = 512_000  # This counts all chains.
_DRAWS_FOR_PARETO_K = 4000
_NEGLIGIBLE_MASS = 0.01

PosteriorOf = Callable[[np.ndarray], Posterior]  # It takes the sampler's draws.


def _target(dataset: Dataset, prior: Any, chains: int, draws: int, seed: int, device: str) -> Target:
    require_choice("device", device, DEVICES)
    require_whole("number of chains", chains, least=1)
    require_whole("number of draws", draws, least=10)
    require_whole("seed", seed, least=0)
    size = sum(dataset.schema.sizes)
    limits.require_within(limits.BAYESIAN_PARAMETERS, size, "The number of parameters", "Use fewer terms.")
    limits.require_within(limits.CHAINS, chains, "The number of chains", "Use fewer.")
    limits.require_within(limits.DRAW_CELLS, chains * draws * size, "Chains × draws × parameters", "Take fewer draws.")
    return Target(dataset.schema.family, dataset.packed, resolve_prior(prior, dataset), device)


def _notes(dataset: Dataset, modes: Modes | None = None) -> tuple[str, ...]:
    defects = [whitening.defect for whitening in dataset.whitenings if whitening.defect]
    notes = [f"Only the prior settles some coefficients. {defect}" for defect in defects]
    if modes is not None and len(modes.share) > 1:
        shares = listed([f"{share:.1%}" for share in modes.share])
        notes.append(f"The posterior has {len(modes.share)} modes, with roughly {shares} of the mass.")
    return tuple(notes)


def _guiding_modes(dataset: Dataset, target: Target, seed: int) -> Modes:
    """Return the posterior's modes, or failing those, an expansion about the model with no slopes."""
    # With nearly as many terms as rows, a shrinkage prior's normal stand-in has its mode on a spike.
    is_crowded = not target.prior.is_normal and 2 * sum(dataset.schema.sizes) > dataset.schema.counts.used
    modes = None if is_crowded else find_modes(target, seed)
    modes = modes or expansion_at(target, flat_start(target.family, target.data.on_host()))
    if modes is None:
        raise FitError("The likelihood is not finite at any starting point. Use the default links.")
    return modes


def _without_effects(
    dataset: Dataset, target: Target, prior: Any, chains: int, proposal: str, seed: int
) -> tuple[Chains, PosteriorOf]:
    modes = _guiding_modes(dataset, target, seed)
    sampler = Sampler(target, modes, proposal, list(dataset.schema.columns), chains, seed)

    def posterior_of(draws: np.ndarray) -> Posterior:
        params = draws @ dataset.basis.T
        notes = _notes(dataset, modes)
        return Posterior(
            dataset.schema, params, "MCMC", describe_prior(prior), sampler.acceptance(), None, notes, dataset
        )

    return sampler, posterior_of


def _with_effects(
    dataset: Dataset, target: Target, prior: Any, chains: int, proposal: str, seed: int
) -> tuple[Chains, PosteriorOf]:
    from betajax.bayes.effect_sampler import MixedSampler
    from betajax.mixed.data import mixed_data

    mixed, units = mixed_data(dataset)
    if target.device == "gpu":
        raise DataError("The sampler for random effects runs on the CPU. Use device 'auto' or 'cpu'.")
    if proposal != "auto":
        raise DataError("With random effects the sampler has moves of its own. Leave `proposal` at 'auto'.")
    if mixed.row_effects and (mixed.weights != 1).any():
        raise DataError("The sampler draws one effect per row, which cannot stand for a weighted row. Use fit().")
    cells = chains * sum(len(effect.levels) or len(mixed.response) for effect in dataset.schema.effects)
    limits.require_within(limits.DRAW_CELLS, cells, "Chains × random effects", "Use fewer chains.")
    sd_scale = sd_prior_scale(prior)
    sampler = MixedSampler(target, mixed, sd_scale, _guiding_modes(dataset, target, seed).point, chains, seed)

    def posterior_of(draws: np.ndarray) -> Posterior:
        basis = dataset.basis * units
        size = len(units)
        kept, grouped_effects = sampler.states()
        effects = [*(None for _ in mixed.row_effects), *grouped_effects]
        random = RandomDraws(draws[..., size:], States(kept[:, :size] @ basis.T, kept[:, size:], effects))
        params = draws[..., :size] @ basis.T
        rates = sampler.acceptance()
        notes = _notes(dataset)
        return Posterior(dataset.schema, params, "MCMC", describe_prior(prior), rates, None, notes, dataset, random)

    return sampler, posterior_of


def sample(
    dataset: Dataset,
    prior: Any,
    chains: int,
    draws: int | None,
    proposal: str,
    seed: int,
    device: str,
    progress: bool | None,
) -> Posterior:
    """Take that many draws in each chain. With None, double the draws until the diagnostics are good."""
    require_choice("proposal", proposal, PROPOSALS)
    schema = dataset.schema
    is_costly = schema.counts.used > _COSTLY_ROWS or schema.effects or schema.family.is_costly
    usual_draws = _FIRST_DRAWS_IF_COSTLY if is_costly else _FIRST_DRAWS
    count = usual_draws if draws is None else draws
    target = _target(dataset, prior, chains, count, seed, device)
    most_draws = min(_MOST_AUTOMATIC_DRAWS, limits.DRAW_CELLS // sum(schema.sizes)) // chains

    prepare = _with_effects if schema.effects else _without_effects
    with progress_bar("Warming up", None, progress) as advance:
        sampler, posterior_of = prepare(dataset, target, prior, chains, proposal, seed)
        sampler.warm_up(count, advance)
    parts = []
    with progress_bar("Sampling", draws, progress) as advance:
        while True:
            parts.append(sampler.draw(count, advance))
            posterior = posterior_of(np.concatenate(parts, axis=1))
            drawn = posterior.params.shape[1]
            count = min(drawn, most_draws - drawn)
            if draws is not None or count <= 0 or posterior._mixing.is_good(GOOD_ESS):
                return posterior
            sampler.choose_route(count)


def _gaussian(
    dataset: Dataset, target: Target, modes: Modes, method: str, report: Callable[[int], None]
) -> variational.Gaussian:
    precision = modes.curvature[0] + target.prior.precision()
    if method == "laplace":
        return variational.laplace_gaussian(modes.point[0], precision)
    # Mean-field treats the user's coefficients as independent, and not the whitened ones.
    independent = np.linalg.inv(dataset.basis) if method == "mean-field" else None
    found = variational.maximize_bound(target, modes.point[0], precision, independent, report=report)
    if not found.has_converged:
        raise FitError(
            "The variational bound did not converge to a finite value. A Gaussian may reach outside the range of "
            "the links; use the default links, or sample()."
        )
    return found.gaussian


def approximate(dataset: Dataset, method: str, prior: Any, draws: int, seed: int, device: str) -> Posterior:
    """Fit a Gaussian to the posterior, draw from it, and check it by the draws' importance ratios."""
    require_choice("approximation", method, APPROXIMATIONS)
    dataset.require_no_effects("A Gaussian approximation")
    target = _target(dataset, prior, 1, draws, seed, device)
    if not target.prior.is_normal:
        raise DataError(
            "A shrinkage prior gives a posterior with a sharp peak at zero, which no Gaussian fits. Use sample()."
        )
    with progress_bar("Approximating", None, None) as advance:
        modes = find_modes(target, seed)
        if modes is None:
            raise FitError("The posterior has no mode to approximate. Use stronger priors or fewer terms, or sample().")
        gaussian = _gaussian(dataset, target, modes, method, advance)

    normals = np.random.default_rng(seed).normal(size=(max(draws, _DRAWS_FOR_PARETO_K), len(gaussian.mean)))
    points = gaussian.mean + normals @ gaussian.root.T
    with progress_bar("Checking the approximation", len(points), None) as advance:
        rows = target.rows_for("logliks", len(points))
        log_posterior = logliks(target.family, rows, points, advance) + target.prior.log_density(points)
    tail_shape = pareto_k(log_posterior + 0.5 * (normals**2).sum(axis=1))
    notes = _notes(dataset, modes)
    if modes.share[1:].sum() > _NEGLIGIBLE_MASS:
        # Draws from one mode never visit another, so the importance ratios cannot see what is missed.
        tail_shape = max(tail_shape, 1.0)
        notes += ("The approximation covers only the first mode, so its Pareto k is reported as at least 1.",)
    params = points[None, :draws] @ dataset.basis.T
    return Posterior(
        dataset.schema, params, APPROXIMATIONS[method], describe_prior(prior), {}, tail_shape, notes, dataset
    )
