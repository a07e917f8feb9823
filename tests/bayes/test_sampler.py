"""The sampler and the approximations against posteriors that quadrature or conjugacy gives."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import expit, gammaln, logit, ndtr, polygamma, psi, softmax

import betajax as bj
from betajax.runtime.routes import taking_route
from tests import simulated
from tests.bayes.exact import assert_moments, moments, moments_of_draws
from tests.shared import hard_cases, hard_table

X = np.array([-1.2, -0.5, 0.1, 0.4, 0.9, 2.5])
Y = np.array([0.12, 0.45, 0.2, 0.61, 0.33, 0.97])
SLOPES = np.linspace(-7, 9, 321)


@pytest.fixture(autouse=True)
def on_the_host():
    """Nothing has to compile there, and test_routes.py holds the fused route to the same draws."""
    with taking_route("host"):
        yield


def grid_of(*axes):
    return np.meshgrid(*axes, indexing="ij", sparse=True)


def row_loglik(family, y, eta, zeta):
    if family == "logit-normal":
        return stats.norm.logpdf(logit(y), eta, np.exp(zeta))
    a = expit(eta) * np.exp(zeta)
    b = expit(-eta) * np.exp(zeta)
    return gammaln(np.exp(zeta)) - gammaln(a) - gammaln(b) + (a - 1) * np.log(y) + (b - 1) * np.log1p(-y)


@functools.cache
def skewed_likelihood(family):
    """A grid of (intercept, slope, ln precision or ln scale), and the log-likelihood of the six rows on it."""
    grid = grid_of(np.linspace(-9, 9, 121), SLOPES, np.linspace(-4, 7, 45))
    return grid, sum(row_loglik(family, y, grid[0] + grid[1] * x, grid[2]) for x, y in zip(X, Y, strict=True))


def skewed_posterior(family, slope_log_prior):
    """The other two parameters have N(0, 3²) priors."""
    grid, loglik = skewed_likelihood(family)
    return moments(softmax(loglik - (grid[0] ** 2 + grid[2] ** 2) / 18 + slope_log_prior[:, None]), grid)


@pytest.mark.parametrize(("proposal", "draws"), [("auto", 700), ("random-walk", 2500), ("independence", 1000)])
@pytest.mark.parametrize("family", ["beta", "logit-normal"])
def test_each_proposal_matches_a_grid_on_a_skewed_posterior(family, proposal, draws):
    model = bj.Model("y ~ x", {"y": Y, "x": X}, family=family)
    posterior = model.sample(prior=bj.Normal(3.0), proposal=proposal, chains=64, draws=draws)
    assert_moments(moments_of_draws(posterior.params), skewed_posterior(family, -(SLOPES**2) / 18))


def test_jumps_match_a_grid_on_a_nearly_normal_posterior():
    generator = np.random.default_rng(0)
    x = generator.normal(size=40)
    y = generator.beta(12 * expit(0.3 + x), 12 * expit(-0.3 - x))
    grid = grid_of(np.linspace(-0.5, 1.1, 33), np.linspace(0, 2, 33), np.linspace(0.8, 4.2, 33))
    loglik = sum(row_loglik("beta", y[row], grid[0] + grid[1] * x[row], grid[2]) for row in range(40))
    mass = softmax(loglik - sum(axis**2 for axis in grid) / 18)

    posterior = bj.Model("y ~ x", {"y": y, "x": x}).sample(prior=bj.Normal(3.0), draws=500)
    assert posterior.acceptance["jump (all)"] > 0.7
    assert_moments(moments_of_draws(posterior.params), moments(mass, grid))


@pytest.mark.parametrize("proposal", ["auto", "independence"])
def test_a_gaussian_model_matches_its_conjugate_posterior(proposal):
    """With flat priors the coefficients follow Student's t, and the variance an inverse gamma."""
    frame = simulated.table(20)
    design = np.column_stack([np.ones(20), frame.x, frame.z])
    coef, (squares,), *_ = np.linalg.lstsq(design, frame.y)
    df = 17
    means = [*coef, (np.log(squares / 2) - psi(df / 2)) / 2]
    variances = [*np.linalg.inv(design.T @ design).diagonal() * squares / (df - 2), polygamma(1, df / 2) / 4]

    model = bj.Model("y ~ x + z", frame, family="gaussian")
    posterior = model.sample(prior=bj.Normal(1000.0), proposal=proposal, chains=64, draws=300)
    assert_moments(moments_of_draws(posterior.params), (np.array(means), np.sqrt(variances)))
    assert posterior.acceptance["exact normal (mean)"] == 1
    assert posterior.acceptance["inverse gamma (scale)"] > 0.99


def horseshoe_log_prior(scale):
    """The mass in each slope's cell, since the density has a pole. A product of two half-Cauchys scales a normal."""
    log_products = np.linspace(-20, 20, 800)
    weights = softmax(np.log(log_products / np.sinh(log_products)))
    edges = np.append(SLOPES - 0.025, SLOPES[-1] + 0.025)
    return np.log(np.diff(ndtr(edges[:, None] / (scale * np.exp(log_products))) @ weights))


@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [
        (bj.Laplace(0.5), -np.abs(SLOPES) / 0.5),
        (bj.ARD(0.3), stats.cauchy.logpdf(SLOPES * X.std(), scale=0.3)),
        (bj.Horseshoe(0.3), horseshoe_log_prior(0.3 / X.std())),
    ],
    ids=["laplace", "ard", "horseshoe"],
)
def test_shrinkage_priors_match_a_grid(prior, log_prior):
    chosen = {"mean": {"x": prior, "*": bj.Normal(3.0)}, "precision": bj.Normal(3.0)}
    posterior = bj.Model("y ~ x", {"y": Y, "x": X}).sample(prior=chosen, chains=64, draws=600)
    assert_moments(moments_of_draws(posterior.params), skewed_posterior("beta", log_prior))


@pytest.mark.parametrize("method", ["variational", "mean-field"])
def test_variational_bayes_maximises_the_bound_on_a_skewed_posterior(method):
    """For a normal model with a constant scale the bound has a closed form, which SciPy maximises here."""
    design = np.column_stack([np.ones(6), X])

    def root_of(entries):
        root = np.diag(np.exp(entries[3:6]))
        if method == "variational":
            root[np.tril_indices(3, -1)] = entries[6:]
        return root

    def loss(entries):
        mean = entries[:3]
        root = root_of(entries)
        cov = root @ root.T
        residuals = logit(Y) - design @ (mean[:2] - 2 * cov[:2, 2])
        squares = residuals @ residuals + np.sum((design @ root[:2]) ** 2)
        loglik = -6 * mean[2] - squares * np.exp(2 * cov[2, 2] - 2 * mean[2]) / 2
        return -(loglik - (mean @ mean + np.trace(cov)) / 18 + entries[3:6].sum())

    size = 9 if method == "variational" else 6
    best = optimize.minimize(loss, np.zeros(size), bounds=[(-2, 2)] * size, tol=1e-12).x
    model = bj.Model("y ~ x", {"y": Y, "x": X}, family="logit-normal")
    means, deviations = moments_of_draws(model.approximate(method, prior=bj.Normal(3.0), draws=100_000).params)
    assert_allclose(means, best[:3], atol=0.005)
    assert_allclose(deviations, np.linalg.norm(root_of(best), axis=1), rtol=0.01)


@pytest.mark.parametrize("case", hard_cases(("two_modes_n200", "two_modes_clusters")))
def test_each_mode_gets_its_mass(case):
    table = hard_table(case["name"])
    model = bj.Model(case["formula"], table)
    x = table["x"].to_numpy()
    y = table["y"].to_numpy()
    # Importance sampling with SciPy's density, from a wide t at each maximum.
    laws = [
        stats.multivariate_t(optimum.params, 2 * np.linalg.inv(model.information(optimum.params)), df=5, seed=0)
        for optimum in model.fit().optima
    ]
    points = np.vstack([law.rvs(30_000) for law in laws])
    eta = points[:, :1] + points[:, 1:2] * x
    phi = np.exp(np.minimum(points[:, 2:3] + points[:, 3:] * x, 20))
    logliks = stats.beta.logpdf(y, expit(eta) * phi, expit(-eta) * phi).sum(axis=1)
    weights = softmax(
        np.nan_to_num(logliks, nan=-1e9) - (points**2).sum(axis=1) / 200 - np.log(sum(law.pdf(points) for law in laws))
    )
    side = np.sign(laws[1].loc[1])
    for proposal in ("auto", "random-walk", "independence"):
        with taking_route("fused"):
            posterior = model.sample(prior=bj.Normal(10.0), proposal=proposal, draws=4000)
        assert np.mean(side * posterior.draws["mean"][..., 1] > 0) == pytest.approx(
            weights @ (side * points[:, 1] > 0), rel=0.15
        )
    assert "2 modes" in posterior.summary()


def test_a_seed_reproduces_a_run():
    model = bj.Model(simulated.FORMULA, simulated.table())
    first = model.sample(chains=5, draws=50, seed=3).params
    assert first.shape == (5, 50, 5)
    assert_array_equal(model.sample(chains=5, draws=50, seed=3).params, first)
    assert not np.allclose(model.sample(chains=5, draws=50, seed=4).params, first)


def test_the_default_prior_does_not_depend_on_units():
    frame = simulated.table()
    plain = bj.Model(simulated.FORMULA, frame).sample(draws=50)
    moved = bj.Model(simulated.FORMULA, frame.assign(z=1e4 * frame.z + 1e9)).sample(draws=50)
    assert_allclose(moved.draws["precision"][..., 1] * 1e4, plain.draws["precision"][..., 1], atol=1e-6)


def test_the_horseshoe_finds_few_slopes_among_more_terms_than_rows():
    generator = np.random.default_rng(0)
    design = np.column_stack([np.ones(40), generator.normal(size=(40, 45))])
    mu = expit(design[:, 1] - design[:, 2])
    posterior = bj.Model.from_arrays(generator.beta(30 * mu, 30 * (1 - mu)), design).sample(
        prior=bj.Horseshoe(0.1), chains=4, draws=200
    )
    assert_allclose(posterior.coef["mean"][1:], [1, -1] + [0] * 43, atol=0.25)
