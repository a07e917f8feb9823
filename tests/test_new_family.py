"""A family with a third submodel works in every estimator, with no change to any."""

import pytest
from numpy.testing import assert_allclose

import betajax as bj
from betajax.core.families import FAMILIES, RowTerms
from betajax.core.families.beta import Beta
from tests import simulated

FRAME = simulated.table(100)


class Shifted(Beta):
    """A beta whose mean's intercept is a submodel of its own, so that it can be checked against the plain beta."""

    name = "shifted"
    submodels = ("mean", "precision", "shift")
    mean_needs = median_needs = 3

    def row_terms(self, response, predictors):
        terms = super().row_terms(response, [predictors[0] + predictors[2], predictors[1]])

        def extended(second):
            return second | {(0, 2): second[0, 0], (1, 2): second[0, 1], (2, 2): second[0, 0]}

        return RowTerms(
            terms.loglik, (*terms.score, terms.score[0]), extended(terms.information), extended(terms.excess)
        )

    def other_targets(self, response, average):
        return (0.0,)

    def _shares(self, predictors):
        return super()._shares([predictors[0] + predictors[2]])


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(FAMILIES, "shifted", Shifted)


def test_maximum_likelihood_batches_and_budgets():
    model, expected = bj.Model("y ~ 0 + x + z | z", FRAME, family="shifted"), bj.Model(simulated.FORMULA, FRAME).fit()
    batch = bj.Batch(["y"], "~ 0 + x + z | z", FRAME, family="shifted").fit()
    for params in (model.fit().params, batch.estimates.params[0], model.fit(l1_budget=9).params):
        assert_allclose(params[[4, 0, 1, 2, 3]], expected.params, rtol=1e-6)
    assert_allclose(model.fit().predict(FRAME), expected.predict())
    assert "Shift" in model.fit().summary()


def test_sampling_and_variational_bayes():
    model, expected = bj.Model("y ~ 0 + x + z | z", FRAME, family="shifted"), bj.Model(simulated.FORMULA, FRAME).fit()
    for posterior in (model.sample(), model.approximate()):
        assert posterior.converged
        assert posterior.coef["shift"].item() == pytest.approx(expected.params[0], abs=0.01)
        assert posterior.sd["shift"].item() == pytest.approx(expected.stderr["mean"]["Intercept"], rel=0.1)
