"""The sampler with random effects, against posteriors that quadrature gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax

import betajax as bj
from betajax.bayes import effect_sampler
from betajax.runtime.routes import taking_route
from tests import simulated
from tests.bayes.exact import assert_moments, moments, moments_of_draws


@pytest.fixture(autouse=True)
def on_the_host():
    with taking_route("host"):
        yield


def moments_of_sds(posterior):
    return posterior.variance_components()[["mean", "sd"]].to_numpy().T


def test_crossed_effects_match_the_exact_normal_posterior(tmp_path, monkeypatch):
    """Given its three standard deviations a normal model is conjugate, so a grid over those is exact."""
    monkeypatch.setattr(effect_sampler, "_MOST_KEPT_STATES", 30_000)
    frame = simulated.grouped(60).assign(y=lambda t: 4 * t["y"], a=lambda t: t["a"] % 5, b=lambda t: t["b"] % 4)
    model = bj.Model("y ~ x + (1 | a) + (1 | b)", frame, family="gaussian")
    posterior = model.sample(prior=dict.fromkeys(["mean", "scale", "random"], bj.Normal(1.0)), chains=64, draws=400)

    y = frame["y"].to_numpy()
    design = np.column_stack([np.ones(60), frame["x"], np.eye(5)[frame["a"]], np.eye(4)[frame["b"]]])
    log_sd = np.linspace(-7, 1.5, 45)
    grid = np.exp(np.reshape(np.meshgrid(log_sd, log_sd, np.linspace(-1.3, 0.3, 21)), (3, -1)).T)
    sds = grid[:, :2]
    sigma = grid[:, 2]
    scales = np.column_stack([np.ones((len(grid), 2)), np.repeat(sds, [5, 4], axis=1)])
    precision = design.T @ design / sigma[:, None, None] ** 2 + np.eye(11) / scales[:, None] ** 2
    covariance = np.linalg.inv(precision)
    linear_term = design.T @ y / sigma[:, None] ** 2
    means = (covariance @ linear_term[..., None])[..., 0]
    evidence = 0.5 * ((linear_term * means).sum(1) - y @ y / sigma**2 - np.linalg.slogdet(precision)[1])
    evidence -= np.log(scales).sum(1) + 60 * np.log(sigma)
    mass = softmax(evidence + (np.log(sds) - sds**2 / 2).sum(1) - np.log(sigma) ** 2 / 2)
    centres, between = moments(mass, means.T)
    deviations = np.sqrt(between**2 + mass @ covariance.diagonal(axis1=1, axis2=2))

    assert_moments(moments_of_draws(posterior.params[..., :2]), (centres[:2], deviations[:2]))
    assert_moments(moments_of_draws(posterior.params[..., 2:]), moments(mass, [np.log(sigma)]))
    assert_moments(moments_of_sds(posterior), moments(mass, sds.T))
    assert_moments(posterior.effects["mean"]["a"].to_numpy().T, (centres[2:7], deviations[2:7]))
    assert_allclose(posterior.predict(), design @ (mass @ means), atol=0.03)
    assert posterior.predict({"x": [0], "a": [None], "b": [None]}).item() == pytest.approx(mass @ means[:, 0], abs=0.03)
    assert np.isfinite(posterior.loo().elpd)

    posterior.save(tmp_path / "posterior.json")
    loaded = bj.load(tmp_path / "posterior.json")
    assert loaded.summary() == posterior.summary()
    assert_allclose(loaded.predict(frame), posterior.predict())


@pytest.mark.parametrize(
    ("formula", "row_effects", "rows_per_level"),
    [("y ~ 1 + (1 | level)", (), 5), ("y ~ 1", ("mean",), 1), ("y ~ 1 | 1 + (1 | level)", (), 5)],
    ids=["mean", "rows", "precision"],
)
def test_a_beta_model_matches_quadrature_over_its_effects(formula, row_effects, rows_per_level):
    in_precision = formula.count("|") == 2
    generator = np.random.default_rng(1)
    level = np.arange(30) // rows_per_level
    effects = 0.6 * generator.normal(size=30)[level]
    mu = expit(0.4 + (0 if in_precision else effects))
    phi = np.exp(3 + effects if in_precision else np.full(30, 3))
    y = generator.beta(mu * phi, (1 - mu) * phi)

    # The last axis holds the value that a level's predictor takes. Its density given the rest sums the effect out.
    intercept, log_precision, sd, predictor = np.meshgrid(
        np.linspace(-1.5, 2.3, 96),
        np.linspace(1.6, 4.4, 29),
        np.arange(0.02, 3, 0.04),
        np.linspace(-4, 8, 601) if in_precision else np.linspace(-3, 4, 351),
        indexing="ij",
        sparse=True,
    )
    centre = log_precision if in_precision else intercept
    effect_density = np.exp(-0.5 * ((predictor - centre) / sd) ** 2) / sd
    mu = expit(intercept if in_precision else predictor)
    phi = np.exp(predictor if in_precision else log_precision)
    log_mass = -(intercept**2) / 2 - ((log_precision - 3) / 0.3) ** 2 / 2 - sd**2 / 2
    for responses in y.reshape(-1, rows_per_level):
        loglik = sum(stats.beta.logpdf(response, mu * phi, (1 - mu) * phi) for response in responses)
        marginal = np.einsum("...e,...e->...", np.exp(loglik), effect_density, optimize=True)
        log_mass = log_mass + np.log(marginal + 1e-300)[..., None]
    mass = softmax(log_mass)

    prior = {"mean": bj.Normal(1.0), "precision": bj.Normal(0.3, mean=3.0), "random": bj.Normal(1.0)}
    model = bj.Model(formula, {"y": y, "level": level}, row_effects=row_effects)
    posterior = model.sample(prior=prior, chains=64, draws=400)
    assert_moments(moments_of_draws(posterior.params), moments(mass, [intercept, log_precision]))
    assert_moments(moments_of_sds(posterior), moments(mass, [sd]))


def test_a_shrinkage_prior_is_drawn_beside_the_effects():
    """With a prior that holds the effects at zero, the posterior is that of the model without them."""
    frame = simulated.grouped(30)
    prior = {"mean": {"x": bj.Laplace(0.1)}}
    plain = bj.Model("y ~ x", frame).sample(prior=prior, chains=64, draws=200)
    model = bj.Model("y ~ x + (1 | a)", frame)
    mixed = model.sample(prior=prior | {"random": bj.Normal(1e-4)}, chains=64, draws=300)
    assert_moments(moments_of_draws(mixed.params), moments_of_draws(plain.params))


def test_row_effects_have_no_leave_one_out():
    posterior = bj.Model("y ~ x", simulated.table(30), row_effects=("mean", "precision")).sample(chains=2, draws=10)
    with pytest.raises(bj.DataError, match="frees its row effect"):
        posterior.loo()
