import jax
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from betajax.core import special
from betajax.core.links import MEAN_LINKS
from betajax.core.quadrature import transformed_normal_moments
from betajax.runtime.compilation import in_one_pass


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def test_remainders_match_mpmath_from_tiny_to_huge():
    x = np.concatenate([np.geomspace(1e-300, 1e-3, 20), np.geomspace(1e-3, 1e3, 200), [8 - 1e-12, 8, 1e9, 1e15, 1e40]])
    with mp.workdps(120):
        expected = [
            (
                mp.loggamma(v) - (v - 0.5) * mp.log(v) + v - mp.log(2 * mp.pi) / 2,
                v * (mp.log(v) - mp.psi(0, v)),
                v * v * mp.psi(1, v) - v,
            )
            for v in map(mp.mpf, x)
        ]
    for function in (special.gamma_remainders, jax.jit(special.gamma_remainders)):
        assert_allclose(np.transpose(function(x, np.log(x))), np.array(expected, float), rtol=1e-14, atol=3e-14)


def test_remainders_have_their_limits_at_underflow_and_near_overflow():
    found = jax.jit(special.gamma_remainders)(np.array([0.0, 1e300, 1e308]), np.array([-2000.0, 690.8, 709.2]))
    assert_allclose(found, [[1000 - special.LOG_2PI / 2, 0, 0], [1, 0.5, 0.5], [1, 0.5, 0.5]], atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_logarithm_is_accurate_down_to_subnormals(dtype):
    limits = np.finfo(dtype)
    x = np.concatenate([np.geomspace(limits.smallest_subnormal, limits.max / 2, 5000), np.linspace(0.5, 2, 999)])
    x = x.astype(dtype)
    assert_allclose(jax.jit(special.log_of_positive)(x), np.log(x.astype(float)), rtol=3 * limits.eps)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_reciprocal_is_accurate_over_its_whole_range(dtype):
    limits = np.finfo(dtype)
    x = np.concatenate([np.geomspace(limits.tiny, 0.5 / limits.tiny, 5000), np.linspace(1, 2, 5000)]).astype(dtype)
    found = jax.jit(special.reciprocal)(x)
    assert found.dtype == dtype
    assert_allclose(found, 1 / x.astype(float), rtol=2 * limits.eps)
    assert jax.jit(jax.hessian(special.reciprocal))(dtype(2)) == 0.25


def test_one_pass_changes_no_value_and_no_derivative():
    values = (np.array([0.1, -3e200, np.inf, np.nan]), np.array([1 / 3, 0.0, 1e-300, 7.0]))
    np.testing.assert_array_equal(jax.jit(in_one_pass)(values), values)
    assert jax.grad(lambda x: sum(in_one_pass((x * x, 3 * x))))(2.0) == 7


EXACT_INVERSES = {
    "logit": lambda t: 1 / (1 + mp.exp(-t)),
    "probit": mp.ncdf,
    "cloglog": lambda t: -mp.expm1(-mp.exp(min(t, 50))),
    "cauchit": lambda t: 0.5 + mp.atan(t) / mp.pi,
}


@pytest.mark.parametrize("link", EXACT_INVERSES)
def test_moments_of_a_transformed_normal_match_mpmath(link):
    cases = [(0.3, 1e-5), (-1.0, 0.4), (1.5, 3.0), (-4.0, 25.0), (20.0, 400.0), (-6.0, 2.0)]
    with np.errstate(over="ignore"):
        found = transformed_normal_moments(MEAN_LINKS[link].inverse, *np.transpose(cases))
    for (eta, sigma), mean, variance in zip(cases, *found, strict=True):
        landmarks = [mark for mark in (-30, -5, 0, 5, 30) if abs(mark - eta) < 12 * sigma]
        knots = sorted({*(eta + sigma * np.arange(-12, 13, 4)), *landmarks})

        def expectation(function, eta=eta, sigma=sigma, knots=knots):
            return float(mp.quad(lambda t: function(EXACT_INVERSES[link](t)) * mp.npdf(t, eta, sigma), knots))

        assert mean == pytest.approx(expectation(lambda y: y), rel=1e-9)
        assert variance == pytest.approx(expectation(lambda y, mean=mean: (y - mean) ** 2), rel=1e-8)
