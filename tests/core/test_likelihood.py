import concurrent.futures
from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from statsmodels.othermod.betareg import BetaModel

import betajax as bj
from betajax.core.families.beta import Beta
from betajax.runtime.routes import taking_route
from tests import simulated


@pytest.mark.parametrize("rows", [7, 256, 257, 2048, 2049])
def test_derivatives_match_statsmodels_across_block_edges(rows):
    y, X, Z = simulated.arrays(simulated.table(rows))
    model, peer = bj.Model.from_arrays(y, X, Z), BetaModel(y, X, exog_precision=Z)
    coef = np.array([0.1, 0.5, -0.2, 2.5, 0.3])
    assert model.loglik(coef) == pytest.approx(peer.loglike(coef), rel=1e-11)
    assert_allclose(model.gradient(coef), peer.score(coef), rtol=1e-9)
    assert_allclose(model.information(coef), -peer.hessian(coef, observed=True), rtol=1e-9)
    assert_allclose(model.information(coef, "expected"), -peer.hessian(coef, observed=False), rtol=1e-9)


def test_loglik_is_the_weighted_density_in_the_users_units():
    frame = simulated.table().assign(score=lambda t: 1 + 4 * t.y, w=lambda t: np.exp(t.x))
    model = bj.Model("score ~ x + offset(z / 2) | z + offset(x)", frame, bounds=(1, 5), weights="w")
    mu, phi = expit(0.1 + 0.5 * frame.x + frame.z / 2), np.exp(2 + 0.3 * frame.z + frame.x)
    expected = frame.w @ stats.beta.logpdf(frame.score, mu * phi, (1 - mu) * phi, loc=1, scale=4)
    assert model.loglik({"mean": [0.1, 0.5], "precision": {"z": 0.3, "Intercept": 2}}) == pytest.approx(
        expected, rel=1e-12
    )


@pytest.mark.parametrize("options", [{}, {"family": "logit-normal"}, {"family": "gaussian", "link": "logit"}], ids=str)
def test_check_gradients_passes(options):
    check = bj.check_gradients(bj.Model(simulated.FORMULA, simulated.table(), **options))
    assert check
    assert max(check.loglik, check.gradient, check.hessian) < 1e-11


def test_check_gradients_catches_a_wrong_score():
    class Wrong(Beta):
        def row_terms(self, response, predictors):
            terms = super().row_terms(response, predictors)
            return terms._replace(score=(terms.score[0] + 1e-4, terms.score[1]))

    model = bj.Model(simulated.FORMULA, simulated.table())
    model._dataset = replace(model._dataset, schema=replace(model._dataset.schema, family=Wrong("logit")))
    assert "DIFFER" in str(bj.check_gradients(model))


def test_stirling_is_near_at_high_precision_and_says_so():
    frame = simulated.table(precision=(8, 0))
    exact, plain = (bj.Model(simulated.FORMULA, frame, approximation=name).fit() for name in (None, "stirling"))
    assert 0 < np.abs(exact.params - plain.params).max() < 1e-3
    assert "Stirling" in plain.summary()


def test_threads_compute_in_double_precision():
    model = bj.Model(simulated.FORMULA, simulated.table())
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert pool.submit(model.fit).result().loglik == model.fit().loglik
    assert not jax.config.jax_enable_x64


@pytest.mark.timeout(120, method="thread")
@taking_route("fused")
def test_thousands_of_terms_compile():
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(20, 2001)), generator.random(20)
    assert_allclose(bj.Model.from_arrays(y, X, family="gaussian").gradient(np.zeros(2002))[:-1], y @ X, atol=1e-12)
