"""The sampler against integration on a grid, and against simulation-based calibration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit, logit, softmax

import betajax as bj
from bench import calibration
from betajax.bayes import chains
from tests import simulated
from tests.shared import hard_cases, hard_table

X = np.array([-1.2, -0.5, 0.1, 0.4, 0.9, 2.5])
Y = np.array([0.12, 0.45, 0.2, 0.61, 0.33, 0.97])


def on_a_grid(family, slope_log_prior):
    """Means and standard deviations of (intercept, slope, spread), with N(0, 3²) on the first and last."""
    axes = np.linspace(-9, 9, 121), np.linspace(-7, 9, 321), np.linspace(-4, 7, 67)
    a, b, d = (grid[..., None] for grid in np.meshgrid(*axes, indexing="ij", sparse=True))
    if family == "beta":
        loglik = stats.beta.logpdf(Y, expit(a + b * X) * np.exp(d), expit(-a - b * X) * np.exp(d))
    else:
        loglik = stats.norm.logpdf(logit(Y), a + b * X, np.exp(d))
    mass = softmax(loglik.sum(axis=-1, keepdims=True) - (a * a + d * d) / 18 + slope_log_prior(b))
    means = np.array([(mass * value).sum() for value in (a, b, d)])
    return means, np.sqrt([(mass * (value - mean) ** 2).sum() for value, mean in zip((a, b, d), means, strict=True)])


def assert_within_monte_carlo_error(posterior, means, deviations):
    from arviz_stats.base import array_stats

    table = posterior.table()
    assert posterior.converged
    assert (np.abs(table["mean"] - means) < 4 * table["mcse"]).all()
    assert (np.abs(table["sd"] - deviations) < 4 * array_stats.mcse(posterior.params, 0, 1, method="sd")).all()


@pytest.mark.parametrize("family", ["beta", "logit-normal"])
def test_each_proposal_matches_a_grid_on_a_skewed_posterior(family):
    expected = on_a_grid(family, lambda b: -b * b / 18)
    model = bj.Model("y ~ x", {"y": Y, "x": X}, family=family)
    for proposal in ("auto", "random-walk", "independence"):
        posterior = model.sample(prior=bj.Normal(3.0), proposal=proposal, draws=4000)
        assert_within_monte_carlo_error(posterior, *expected)
    if family == "logit-normal":
        assert posterior.acceptance["exact normal (mean)"] == 1
        assert posterior.acceptance["inverse gamma (scale)"] > 0.97


@pytest.mark.parametrize(
    ("prior", "log_density"),
    [
        (bj.Laplace(0.5), lambda b: -np.abs(b) / 0.5),
        (bj.ARD(0.3), lambda b: stats.cauchy.logpdf(b * X.std(), scale=0.3)),
    ],
    ids=["laplace", "ard"],
)
def test_shrinkage_priors_match_a_grid(prior, log_density):
    chosen = {"mean": {"x": prior, "*": bj.Normal(3.0)}, "precision": bj.Normal(3.0)}
    posterior = bj.Model("y ~ x", {"y": Y, "x": X}).sample(prior=chosen, draws=2000)
    assert_within_monte_carlo_error(posterior, *on_a_grid("beta", log_density))


@pytest.mark.parametrize("case", hard_cases(("two_modes_n200", "two_modes_clusters")))
def test_each_mode_gets_its_mass(case):
    table = hard_table(case["name"])
    model, x, y = bj.Model(case["formula"], table), table["x"].to_numpy(), table["y"].to_numpy()
    # Importance sampling with SciPy's density, from a wide t at each maximum.
    laws = [
        stats.multivariate_t(one.params, 2 * np.linalg.inv(model.information(one.params)), df=5, seed=0)
        for one in model.fit().optima
    ]
    points = np.vstack([law.rvs(30_000) for law in laws])
    eta, phi = points[:, :1] + points[:, 1:2] * x, np.exp(np.minimum(points[:, 2:3] + points[:, 3:] * x, 20))
    logliks = stats.beta.logpdf(y, expit(eta) * phi, expit(-eta) * phi).sum(axis=1)
    weights = softmax(
        np.nan_to_num(logliks, nan=-1e9) - (points**2).sum(axis=1) / 200 - np.log(sum(law.pdf(points) for law in laws))
    )
    side = np.sign(laws[1].loc[1])
    for proposal in ("auto", "random-walk", "independence"):
        posterior = model.sample(prior=bj.Normal(10.0), proposal=proposal, draws=4000)
        assert np.mean(side * posterior.draws["mean"][..., 1] > 0) == pytest.approx(
            weights @ (side * points[:, 1] > 0), rel=0.15
        )
    assert "2 modes" in posterior.summary()


@pytest.mark.parametrize("prior", calibration.PRIORS)
@pytest.mark.parametrize("family", ["beta", "logit-normal", "gaussian"])
def test_calibration(family, prior):
    assert calibration.least_p_value(calibration.ranks(family, prior, replicates=30, draws=100)) > 0.001


def test_a_seed_reproduces_a_run_on_any_number_of_cores(monkeypatch):
    model = bj.Model(simulated.FORMULA, simulated.table())
    first = model.sample(chains=5, draws=50, seed=3).params
    assert first.shape == (5, 50, 5)
    assert_array_equal(model.sample(chains=5, draws=50, seed=3).params, first)
    assert not np.allclose(model.sample(chains=5, draws=50, seed=4).params, first)
    monkeypatch.setattr(chains, "core_count", lambda: 1)
    assert_allclose(model.sample(chains=5, draws=50, seed=3).params, first, atol=1e-8)


def test_the_default_prior_does_not_depend_on_units():
    frame = simulated.table()
    plain, moved = (
        bj.Model(simulated.FORMULA, one).sample(draws=50) for one in (frame, frame.assign(z=1e4 * frame.z + 1e9))
    )
    assert_allclose(moved.draws["precision"][..., 1] * 1e4, plain.draws["precision"][..., 1], atol=1e-6)


def test_the_horseshoe_finds_few_slopes_among_more_terms_than_rows():
    generator = np.random.default_rng(0)
    design = np.column_stack([np.ones(40), generator.normal(size=(40, 45))])
    mu = expit(design[:, 1] - design[:, 2])
    posterior = bj.Model.from_arrays(generator.beta(30 * mu, 30 * (1 - mu)), design).sample(
        prior=bj.Horseshoe(0.1), chains=4, draws=300
    )
    assert_allclose(posterior.coef["mean"][1:], [1, -1] + [0] * 43, atol=0.25)
