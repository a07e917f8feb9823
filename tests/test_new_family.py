"""docs/architecture.md's recipe for a new family, followed for continuous and discrete ones. No estimator changes."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import betajax as bj
from betajax.core.families import FAMILIES, Family, Predictor, Role, RowTerms, Support
from betajax.core.families.predictive import PredictiveDistribution
from betajax.core.families.row_likelihood import RowLikelihood
from betajax.core.families.starting_values import StartingValues, pulled_inside
from betajax.core.incomplete_beta import jet_at_zero
from betajax.core.row_kernel import pairs_of
from tests import simulated
from tests.simulated import FORMULA

TRIALS = 10


class DifferentiatedLikelihood(RowLikelihood):
    """Autodiff stands in for the closed forms that a real family would have."""

    has_expected_information = False

    def row_terms(self, y, predictors):
        def moved(*steps):
            return self.plain_log_density(y, list(map(jnp.add, predictors, steps)))

        value, *score, mean, cross, precision = jet_at_zero(moved, 2, y)
        guess = self.rough_information(predictors)
        excess = {pair: -bend - guess[pair] for pair, bend in zip(pairs_of(2), (mean, cross, precision), strict=True)}
        return RowTerms(value, tuple(score), guess, excess)


class LogitStarts(StartingValues):
    def location_of(self, y):
        inside = pulled_inside(y, 0.5)
        return y.__array_namespace__().log(inside / (1 - inside))

    def location_target(self, location, average):
        return location

    def squared_error(self, location, eta):
        return (location - eta) ** 2, 1.0


def shapes(xp, predictors):
    """F(y) = 1 - (1 - yᵃ)ᵇ, with median logistic(η) and a = exp(ζ)."""
    a = xp.exp(predictors[1])
    return a, np.log(0.5) / xp.log1p(-((1 + xp.exp(-predictors[0])) ** -a))


def log_density(xp, y, predictors):
    a, b = shapes(xp, predictors)
    return xp.log(a * b) + (a - 1) * xp.log(y) + (b - 1) * xp.log1p(-(y**a))


class KumaraswamyLikelihood(DifferentiatedLikelihood):
    def prepare(self, y):
        return jnp.where(y > 0, y, 0.5)

    def plain_log_density(self, y, predictors):
        return log_density(jnp, y, predictors)

    def rough_information(self, predictors):
        return {(0, 0): 1 + (jnp.exp(predictors[1]) / (1 + jnp.exp(predictors[0]))) ** 2, (0, 1): 0.0, (1, 1): 1.5}


class KumaraswamyDistribution(PredictiveDistribution):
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


class Kumaraswamy(KumaraswamyLikelihood, LogitStarts, KumaraswamyDistribution, Family):
    name = "kumaraswamy"
    links = ("logit",)
    precision_power = 2.0


def counts_at(predictors):
    mean = special.expit(predictors[0])
    return stats.betabinom(TRIALS, mean * np.exp(predictors[1]), (1 - mean) * np.exp(predictors[1]))


class BetaBinomialLikelihood(DifferentiatedLikelihood):
    def prepare(self, y):
        return y

    def plain_log_density(self, y, predictors):
        hits = TRIALS * y
        misses = TRIALS - hits
        a = jnp.exp(predictors[1]) / (1 + jnp.exp(-predictors[0]))
        b = jnp.exp(predictors[1]) - a
        ways = gammaln(TRIALS + 1.0) - gammaln(hits + 1) - gammaln(misses + 1)
        posterior = gammaln(a + hits) + gammaln(b + misses) - gammaln(a + b + TRIALS)
        return ways + posterior - gammaln(a) - gammaln(b) + gammaln(a + b)

    def rough_information(self, predictors):
        return {(0, 0): 1.5 + 0 * predictors[0], (0, 1): 0.0, (1, 1): 0.2}


class BetaBinomialDistribution(PredictiveDistribution):
    def counts(self, predictors):
        return counts_at(predictors)

    def mean(self, predictors):
        return special.expit(predictors[0])

    def variance(self, predictors):
        return self.counts(predictors).var() / TRIALS**2

    def cdf(self, y, predictors):
        return self.counts(predictors).cdf(np.round(TRIALS * y, 9))

    def quantile(self, probability, predictors):
        return self.counts(predictors).ppf(probability) / TRIALS

    def simulate(self, generator, predictors):
        return self.counts(predictors).rvs(random_state=generator) / TRIALS


class BetaBinomial(BetaBinomialLikelihood, LogitStarts, BetaBinomialDistribution, Family):
    name = "beta-binomial"
    support = Support.DISCRETE
    links = ("logit",)
    precision_power = 1.0


class BinomialLikelihood(RowLikelihood):
    def prepare(self, y):
        return y

    def plain_log_density(self, y, predictors):
        ways = gammaln(TRIALS + 1.0) - gammaln(TRIALS * y + 1) - gammaln(TRIALS * (1 - y) + 1)
        return ways + TRIALS * (y * predictors[0] - jnp.logaddexp(0, predictors[0]))

    def row_terms(self, y, predictors):
        mean = 1 / (1 + jnp.exp(-predictors[0]))
        information = {(0, 0): TRIALS * mean * (1 - mean)}
        return RowTerms(self.plain_log_density(y, predictors), (TRIALS * (y - mean),), information, {(0, 0): 0.0})


class BinomialDistribution(BetaBinomialDistribution):
    def counts(self, predictors):
        return stats.binom(TRIALS, special.expit(predictors[0]))


class Binomial(BinomialLikelihood, LogitStarts, BinomialDistribution, Family):
    name = "binomial"
    support = Support.DISCRETE
    links = ("logit",)
    declared_predictors = (Predictor("mean", Role.LOCATION),)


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
        bj.Batch(["y"], FORMULA[1:], FRAME, family="kumaraswamy").fit()._answers.params[0], fit.params, 1e-6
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


def test_a_discrete_family_has_probabilities_and_no_jacobian(monkeypatch):
    monkeypatch.setitem(FAMILIES, "beta-binomial", BetaBinomial)
    generator = np.random.default_rng(0)
    x = generator.normal(size=300)
    counts = counts_at([0.3 + x, np.full(300, 1.5)]).rvs(random_state=generator)
    table = pd.DataFrame({"correct": counts, "x": x})
    assert {0, TRIALS} <= set(counts)
    direct = optimize.minimize(lambda at: -counts_at([at[0] + at[1] * x, at[2]]).logpmf(counts).sum(), [0, 0, 1])

    options = {"family": "beta-binomial", "bounds": (0, TRIALS)}
    fit = bj.Model("correct ~ x", table, **options).fit()
    assert_allclose([fit.loglik, *fit.params], [-direct.fun, *direct.x], atol=1e-4)
    assert np.log(fit.density(table)).sum() == pytest.approx(-direct.fun)
    assert bj.Batch(["correct"], "~ x", table, **options).fit().loglik.iloc[0] == pytest.approx(-direct.fun)


def test_a_family_needs_no_spread(monkeypatch, tmp_path):
    monkeypatch.setitem(FAMILIES, "binomial", Binomial)
    table = FRAME.assign(correct=np.random.default_rng(0).binomial(TRIALS, special.expit(0.3 + FRAME.x)))
    outcomes = np.column_stack([table.correct, TRIALS - table.correct])
    glm = sm.GLM(outcomes, sm.add_constant(table.x), sm.families.Binomial()).fit(tol=1e-12)

    options = {"family": "binomial", "bounds": (0, TRIALS)}
    model = bj.Model("correct ~ x", table, **options)
    fit = model.fit()
    assert_allclose([fit.loglik, *fit.params, *fit.stderr["mean"]], [glm.llf, *glm.params, *glm.bse], rtol=1e-6)
    assert_allclose(fit.pvalues["mean"], glm.pvalues, rtol=1e-3)
    assert "precision" not in fit.summary()
    fit.save(tmp_path / "model.json")
    assert_allclose(bj.load(tmp_path / "model.json").predict(table), TRIALS * glm.predict(), rtol=1e-6)

    batch = bj.Batch(["correct"], "~ x", table, **options).fit()
    assert_allclose(batch.stderr["mean"].iloc[0], glm.bse, rtol=1e-6)
    arrays = bj.Model.from_arrays(table.correct, sm.add_constant(table.x), **options)
    assert_allclose(arrays.fit(starts=5).params, glm.params, rtol=1e-6)
    assert_allclose(model.fit(l1_budget=9).params, glm.params, rtol=1e-5)
    assert model.fit(constraints="x <= 0.5").coef["mean"]["x"] == pytest.approx(0.5)
    assert_allclose(model.sample().params.mean(axis=(0, 1)), glm.params, atol=0.02)
    assert bj.Model("correct ~ x + (1 | a)", table, **options).fit().loglik == pytest.approx(glm.llf, abs=2)
    with pytest.raises(bj.DataError, match="Write 'y ~ mean terms'"):
        bj.Model("correct ~ x | z", table, **options)
