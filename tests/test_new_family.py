"""docs/architecture.md's recipe for a new family, followed for the Kumaraswamy distribution. No estimator changes."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import betajax as bj
from betajax.core.families import FAMILIES, Family, RowTerms
from betajax.core.families.base import pairs_of
from betajax.core.incomplete_beta import expanded
from tests import simulated
from tests.simulated import FORMULA


def shapes(xp, predictors):
    """F(y) = 1 - (1 - yᵃ)ᵇ, with median logistic(η) and a = exp(ζ)."""
    a = xp.exp(predictors[1])
    return a, np.log(0.5) / xp.log1p(-((1 + xp.exp(-predictors[0])) ** -a))


def log_density(xp, y, predictors):
    a, b = shapes(xp, predictors)
    return xp.log(a * b) + (a - 1) * xp.log(y) + (b - 1) * xp.log1p(-(y**a))


class Kumaraswamy(Family):
    name = "kumaraswamy"
    submodels = ("mean", "precision")
    links = ("logit",)
    precision_power = 2.0
    has_expected_information = False

    def prepare(self, y):
        return jnp.where(y > 0, y, 0.5)

    def plain_log_density(self, y, predictors):
        return log_density(jnp, y, predictors)

    def row_terms(self, y, predictors):
        def moved(*steps):
            return log_density(jnp, y, list(map(jnp.add, predictors, steps)))

        value, *score, mean, cross, precision = expanded(moved, 2, y)
        guess = {(0, 0): 1 + (jnp.exp(predictors[1]) / (1 + jnp.exp(predictors[0]))) ** 2, (0, 1): 0.0, (1, 1): 1.5}
        excess = {pair: -bend - guess[pair] for pair, bend in zip(pairs_of(2), (mean, cross, precision), strict=True)}
        return RowTerms(value, tuple(score), guess, excess)

    def location_of(self, y):
        return y.__array_namespace__().log(y / (1 - y))

    def location_target(self, location, average):
        return location

    def squared_error(self, location, eta):
        return (location - eta) ** 2, 1.0

    def _moment(self, order, predictors):
        a, b = shapes(np, predictors)
        return b * special.beta(1 + order / a, b)

    def mean(self, predictors):
        return self._moment(1, predictors)

    def variance(self, predictors):
        return self._moment(2, predictors) - self.mean(predictors) ** 2

    def cdf(self, y, predictors):
        a, b = shapes(np, predictors)
        return 1 - (1 - np.clip(y, 0, 1) ** a) ** b

    def quantile(self, probability, predictors):
        a, b = shapes(np, predictors)
        return (1 - (1 - probability) ** (1 / b)) ** (1 / a)

    def simulate(self, generator, predictors):
        return self.quantile(generator.random(len(predictors[0])), predictors)


FRAME = simulated.grouped(sd=(0, 0, 0))


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setitem(FAMILIES, "kumaraswamy", Kumaraswamy)
    return bj.Model(FORMULA, FRAME, family="kumaraswamy")


def test_maximum_likelihood_and_what_follows_it(model, tmp_path):
    fit, (y, X, Z) = model.fit(), simulated.arrays(FRAME)
    direct = optimize.minimize(lambda at: -log_density(np, y, [X @ at[:3], Z @ at[3:]]).sum(), [0, 0.5, 0, 1.5, 0])
    assert_allclose([fit.loglik, *fit.params], [-direct.fun, *direct.x], atol=1e-4)
    assert_allclose(
        bj.Batch(["y"], FORMULA[1:], FRAME, family="kumaraswamy").fit().estimates.params[0], fit.params, 1e-6
    )
    assert_allclose(model.fit(l1_budget=9).params, fit.params, rtol=1e-5)
    assert bj.Model("y ~ x + z + (1 | a) | z", FRAME, family="kumaraswamy").fit().loglik == pytest.approx(
        fit.loglik, abs=3
    )
    assert fit.residuals().std() == pytest.approx(1, abs=0.1)
    assert bj.evaluate(FORMULA, FRAME, family="kumaraswamy").table()["coverage"].iloc[-1] == pytest.approx(
        0.9, abs=0.06
    )
    fit.save(tmp_path / "model.json")
    assert_allclose(bj.load(tmp_path / "model.json").predict(FRAME), fit.predict())


def test_sampling_and_variational_bayes(model):
    fit = model.fit()
    for posterior in (model.sample(), model.approximate()):
        assert posterior.converged
        assert_allclose(posterior.params.mean(axis=(0, 1)), fit.params, atol=0.03)
        assert_allclose(posterior.params.std(axis=(0, 1)), np.sqrt(np.diag(fit.vcov)), rtol=0.1)
