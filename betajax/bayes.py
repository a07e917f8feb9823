"""What `Model.sample` and `Model.approximate` do: join the data and a prior to an estimator and a `Posterior`."""

from typing import Any

import jax
import numpy as np

from betajax import limits
from betajax.core.devices import is_one_cpu, spread_rows
from betajax.data.dataset import Dataset
from betajax.data.priors import describe_prior, resolve_prior
from betajax.errors import DataError, FitError
from betajax.estimators.bayes import variational
from betajax.estimators.bayes.modes import Modes, Target, expansion_at, find_modes, logliks
from betajax.estimators.bayes.sampler import Sampler
from betajax.estimators.bayes.schedule import PROPOSALS
from betajax.estimators.starts import flat_start
from betajax.progress import progress_bar
from betajax.results.bayes.diagnostics import GOOD_ESS, pareto_k
from betajax.results.bayes.posterior import Posterior
from betajax.wording import listed, require_choice, require_whole

_FIRST_DRAWS, _FIRST_DRAWS_IF_COSTLY, _COSTLY_ROWS = 1000, 250, 5000
_MOST_AUTOMATIC_DRAWS = 512_000  # over all chains
_MINOR_MODES = 0.01  # of the mass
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
    first = _FIRST_DRAWS if dataset.schema.counts.used <= _COSTLY_ROWS else _FIRST_DRAWS_IF_COSTLY
    target = _target(dataset, prior, chains, first if draws is None else draws, seed)
    schema, size = dataset.schema, sum(dataset.schema.sizes)
    # With nearly as many terms as rows, a shrinkage prior's normal stand-in has its mode on a spike.
    crowded = not target.prior.is_normal and 2 * size > schema.counts.used
    modes = None if crowded else find_modes(target, seed)
    guides = modes or expansion_at(target, flat_start(target.family, target.data.rows))
    if guides is None:
        raise FitError("The likelihood is not finite at any starting point. Use the default links.")

    sampler = Sampler(target, guides, proposal, chains, seed, devices)
    with progress_bar("Warming up", None, progress) as advance:
        sampler.warm_up(advance)
    cap = max(min(_MOST_AUTOMATIC_DRAWS, limits.DRAW_CELLS // size) // chains, first)
    params, more = np.empty((chains, 0, size)), draws or first
    blocks = [*schema.terms, "all"]
    while True:
        with progress_bar("Sampling", more, progress) as advance:
            params = np.concatenate([params, sampler.draw(more, advance) @ dataset.basis.T], axis=1)
        rates = {
            f"{move.name.lower().replace('_', ' ')} ({blocks[block]})": rate
            for (move, block), rate in sampler.acceptance().items()
        }
        result = Posterior(
            schema, params, "MCMC", describe_prior(prior), rates, None, tuple(_notes(dataset, modes)), dataset
        )
        more = min(params.shape[1], cap - params.shape[1])
        if draws is not None or more <= 0 or result.mixing.is_good(GOOD_ESS):
            return result


def approximate(dataset: Dataset, method: str, prior: Any, draws: int, seed: int, devices: list[Any]) -> Posterior:
    require_choice("approximation", method, APPROXIMATIONS)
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
    ratios = (
        np.asarray(logliks(family, rows, points)) + target.prior.log_density(points) + 0.5 * (normals**2).sum(axis=1)
    )
    check, notes = pareto_k(ratios), _notes(dataset, modes)
    if modes.share[1:].sum() > _MINOR_MODES:
        # Draws from one mode never visit another, so the importance ratios cannot see what is missed.
        check = max(check, 1.0)
        notes.append("The approximation covers only the first mode, so its Pareto k is reported as at least 1.")
    params = points[None, :draws] @ dataset.basis.T
    return Posterior(
        dataset.schema, params, APPROXIMATIONS[method], describe_prior(prior), {}, check, tuple(notes), dataset
    )
