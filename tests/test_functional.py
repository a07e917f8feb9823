import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import betajax as bj
from betajax import functional
from betajax.core.families import FAMILIES, make_family
from tests import simulated

Y, X, Z = simulated.arrays(simulated.table(40))


@pytest.mark.parametrize("name", FAMILIES)
def test_single_precision_under_jit_vmap_and_grad(name):
    family = make_family(name)
    y = np.float32([0.2, 0.7, *([0, 1] if len(family.submodels) > 2 else [0.5, 0.99])])
    at = np.float32([0.4, 2.0 / family.precision_power, -1.0, 1.0])[: len(family.submodels)]
    function = jax.value_and_grad(lambda at, y: functional.log_likelihood(y, *at, family=name))
    values, gradients = jax.jit(jax.vmap(function, (None, 0)))(at, y)
    assert values.dtype == gradients.dtype == np.float32
    assert_allclose(values, family.log_density(y, at), rtol=2e-5, atol=2e-5)
    assert_allclose(gradients.T, family.scores(y, at)[0], rtol=2e-4, atol=2e-4)


def test_single_precision_holds_where_the_textbook_formula_fails():
    y, zeta = np.float32(0.5003), np.float32(np.log(1e6))
    phi = np.exp(np.float64(zeta))
    found = jax.jit(functional.log_likelihood)(y, 0.0, zeta)
    assert found == pytest.approx(stats.beta.logpdf(np.float64(y), phi / 2, phi / 2), abs=1e-4)
    assert_allclose(
        jax.jit(functional.log_likelihood)(np.float32([0, 1.5, np.nan]), 0.0, 1.0), [-np.inf, -np.inf, np.nan]
    )


def test_second_derivatives_in_the_response_and_predictors():
    def plain(at):
        mu, phi = jax.nn.sigmoid(at[1]), jnp.exp(at[2])
        a, b = mu * phi, (1 - mu) * phi
        return (
            jax.lax.lgamma(phi)
            - jax.lax.lgamma(a)
            - jax.lax.lgamma(b)
            + (a - 1) * jnp.log(at[0])
            + (b - 1) * jnp.log1p(-at[0])
        )

    with jax.enable_x64(True):
        at = np.array([0.3, 0.4, 2.0])
        assert_allclose(
            jax.jit(jax.hessian(lambda at: functional.log_likelihood(*at)))(at), jax.jit(jax.hessian(plain))(at)
        )
        x = np.array([0, 0.2, 1, 2])
        assert_allclose(jax.jit(functional.incomplete_beta)(3.0, 8.0, x), special.betainc(3, 8, x), rtol=1e-13)


def test_gradients_through_the_fit_equal_finite_differences():
    generator = np.random.default_rng(0)
    given, combination = (Y, X, Z, np.r_[0.0, generator.uniform(0.5, 2, 39)]), generator.normal(size=5)

    def through_jax(*data):
        estimate = functional.fit(*data)
        return jnp.concatenate([estimate.coef["mean"], estimate.coef["precision"]]) @ combination + estimate.loglik

    def through_the_model(y, X, Z, weights):
        fit = bj.Model.from_arrays(y, X, Z, weights=weights).fit()
        return fit.params @ combination + fit.loglik

    with jax.enable_x64(True):
        value, gradients = jax.jit(jax.value_and_grad(through_jax, range(4)))(*given)
    assert float(value) == pytest.approx(through_the_model(*given), rel=1e-10)
    for index, gradient in enumerate(map(np.asarray, gradients)):
        step = 1e-6 * generator.uniform(size=gradient.shape)
        once, twice = ([one + times * step if at == index else one for at, one in enumerate(given)] for times in (1, 2))
        difference = 2 * through_the_model(*once) - 0.5 * through_the_model(*twice) - 1.5 * through_the_model(*given)
        assert np.sum(gradient * step) == pytest.approx(difference, rel=1e-5)


def test_many_single_precision_fits_under_vmap():
    responses = np.float32([Y, Y**2, np.r_[1, Y[1:]], 0 * Y + 0.5])
    found = jax.vmap(lambda y: functional.fit(y, np.float32(X), np.float32(Z)))(responses)
    assert found.converged.tolist() == [True, True, False, False]
    assert np.isnan(found.coef["mean"][2:]).all()
    assert_allclose(found.coef["mean"][1], bj.Model.from_arrays(Y**2, X, Z).fit().coef["mean"], rtol=1e-4, atol=1e-5)


def test_a_response_that_cannot_occur_spoils_the_gradient():
    y = np.float32([0.3, 0, 1, np.nan, 1.5])
    gradient = jax.jit(jax.grad(lambda eta: functional.log_likelihood(y, eta, 2.0).sum()))(np.zeros(5, np.float32))
    assert np.isnan(gradient).tolist() == [False, True, True, True, True]


def test_equal_cutpoints_are_trained_apart():
    y = np.float32([0, 0.3, 0.8, 1])

    def logliks(cutpoints):
        return functional.log_likelihood(y, 0.0, 1.0, *cutpoints, family="ordered-beta")

    equal = np.zeros(2, np.float32)
    assert_allclose(jax.jit(logliks)(equal), [np.log(0.5), -np.inf, -np.inf, np.log(0.5)], rtol=1e-6)
    stepped = equal + 0.1 * jax.jit(jax.grad(lambda cutpoints: logliks(cutpoints).mean()))(equal)
    assert np.isfinite(jax.jit(logliks)(stepped)).all()


def test_an_extended_beta_with_no_row_on_a_bound_is_the_beta_fit():
    with jax.enable_x64(True):
        found = functional.fit(Y, X, Z, family="extended-beta")
    plain = bj.Model.from_arrays(Y, X, Z).fit()
    assert_allclose([*found.coef["mean"], *found.coef["precision"], found.loglik], [*plain.params, plain.loglik])
    assert found.coef["exceedance"].tolist() == [-np.inf]


def test_strict_promotion_settings_change_nothing():
    def results():
        slope = jax.grad(lambda eta: functional.log_likelihood(np.float32(0.3), eta, 2))(np.float32(0.1))
        return [slope, functional.incomplete_beta(3, 8, 0.2), bj.Model.from_arrays(Y, X, link="cauchit").fit().loglik]

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        strict = results()
    assert strict == results()
