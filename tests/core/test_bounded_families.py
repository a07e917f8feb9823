"""These tests check the families with mass on the bounds against densities written here with SciPy and mpmath."""

import collections
import itertools

import jax
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from betajax.core.families import make_family
from betajax.core.incomplete_beta import log_incomplete_beta
from betajax.core.row_kernel import pairs_of
from betajax.runtime.compilation import program_count
from betajax.runtime.routes import taking_route
from betajax.runtime.rowwise import over_rows

CASES = {
    "ordered": (make_family("ordered-beta"), [-1.5, 1.0]),
    "ordered-probit-upper": (make_family("ordered-beta", "probit", masses=(False, True)), [1.0]),
    "inflated": (make_family("inflated-beta"), [-1.5, -0.5]),
    "inflated-zero": (make_family("inflated-beta", masses=(True, False)), [-1.5]),
    "extended": (make_family("extended-beta"), [-1.0]),
    "extended-20": (make_family("extended-beta", nodes=20), [-1.0]),
}
every_case = pytest.mark.parametrize(("family", "others"), CASES.values(), ids=CASES)


def given_exceedance(y, a, b, u):
    if y in (0, 1):
        return special.betainc(*((a, b) if y == 0 else (b, a)), u / (1 + 2 * u))
    return stats.beta.pdf((y + u) / (1 + 2 * u), a, b) / (1 + 2 * u)


def oracle(family, y, eta, zeta, *others):
    mu = special.ndtr(eta) if family.link == "probit" else special.expit(eta)
    a = mu * np.exp(zeta)
    b = (1 - mu) * np.exp(zeta)
    if family.name == "extended-beta":
        log_t = np.arange(-45, 4.5, 0.002)
        nodes = np.exp(log_t)
        weights = 0.002 * np.exp(log_t - nodes)
        if hasattr(family, "nodes"):
            nodes, weights = special.roots_laguerre(family.nodes)
        return np.log(weights @ given_exceedance(y, a, b, nodes * np.exp(others[0])))
    named = dict(zip(family.submodels[2:], others, strict=True))
    if family.name == "ordered-beta":
        low, high = special.expit([named.get("lower", -np.inf) - eta, eta - named.get("upper", np.inf)])
    else:
        _, low, high = special.softmax([0, named.get("zero", -np.inf), named.get("one", -np.inf)])
    return np.log(low if y == 0 else high if y == 1 else (1 - low - high) * stats.beta.pdf(y, a, b))


def all_terms(family, columns, _):
    terms = family.row_terms(family.prepare(columns[0]), columns[1:])
    pairs = pairs_of(len(columns) - 1)
    return [terms.loglik, *terms.score, *(terms.curvature(*at) for at in pairs), *map(terms.information.get, pairs)]


@every_case
def test_derivatives_match_differences_of_the_density(family, others):
    count = len(family.submodels)
    step = 1e-3
    steps = step * np.eye(count)
    responses = [0.02, 0.5, 0.93, *itertools.compress([0.0, 1.0], family.masses)]
    for y, (eta, zeta) in itertools.product(responses, [(0.4, 2.0), (-1.5, -0.5)]):
        at = np.array([eta, zeta, *others])

        def density(*moves, y=y, at=at):
            return oracle(family, y, *(at + sum(moves)))

        first = [(density(move) - density(-move)) / (2 * step) for move in steps]
        second = [
            (density(k, -j) + density(-k, j) - density(k, j) - density(-k, -j)) / (4 * step**2)
            for k, j in itertools.combinations_with_replacement(steps, 2)
        ]
        found = over_rows(all_terms, family, [[y], *at])[:, 0]
        assert found[0] == pytest.approx(density(), abs=1e-8)
        assert_allclose(found[1 : 1 + count + len(second)], first + second, rtol=1e-5, atol=3e-6)


@every_case
def test_the_distribution_agrees_with_its_density(family, others):
    points, weights = np.polynomial.legendre.leggauss(400)
    y = np.r_[0, 1, np.sin(np.pi * (points + 1) / 4) ** 2]
    weights = weights * np.pi / 4 * np.cos(np.pi * points / 2)
    at = [np.full(len(y), value) for value in (0.3, 2.0, *others)]
    mass = np.exp(family.log_density(y, at)) * np.r_[1, 1, weights]
    assert mass.sum() == pytest.approx(1, abs=1e-8)
    assert_allclose(np.array(family.point_masses(at))[:, 0], mass[:2], atol=1e-9)
    assert_allclose([family.mean(at)[0], family.variance(at)[0]], [mass @ y, mass @ (y - mass @ y) ** 2], rtol=1e-7)

    first_row = [values[:1] for values in at]
    below = integrate.quad(lambda t: np.exp(oracle(family, t, 0.3, 2.0, *others)), 0, 0.7)[0] + mass[0]
    assert family.cdf(np.array([0.7]), first_row)[0] == pytest.approx(below, abs=1e-8)
    wanted = np.array([[below], [mass[0] / 2], [1 - mass[1] / 2]])
    assert_allclose(family.quantile(wanted, first_row)[:, 0], [0.7, 0, 1], atol=1e-7)

    count = len(at)
    found = over_rows(all_terms, family, [y, *at])[:, mass > 0]
    scores = found[1 : 1 + count]
    mass = mass[mass > 0]
    products = [mass @ (scores[k] * scores[j]) for k, j in pairs_of(count)]
    assert_allclose(scores @ mass, 0, atol=1e-7)
    assert_allclose(found[1 + count :][: len(products)] @ mass, products, atol=1e-6)
    if family.has_expected_information:
        assert_allclose(found[-len(products) :, 0], products, atol=1e-6)
    draws = family.simulate(np.random.default_rng(0), [np.resize(values, 20_000) for values in at])
    assert np.mean(draws <= 0.7) == pytest.approx(below, abs=0.012)
    assert_allclose([np.mean(draws == 0), np.mean(draws == 1)], np.ravel(family.point_masses(first_row)), atol=0.012)


def test_the_default_integral_holds_at_extreme_precisions_and_exceedances():
    family = make_family("extended-beta")
    generator = np.random.default_rng(0)
    at = [generator.normal(size=60), generator.uniform(-1, 10, 60), generator.uniform(-7, 3.5, 60)]
    y = family.simulate(generator, at)
    assert {0, 1} < set(y)
    assert_allclose(family.log_density(y, at), [oracle(family, *row) for row in zip(y, *at, strict=True)], atol=1e-6)


def test_a_small_prediction_compiles_nothing_and_agrees_with_the_compiled_integral(monkeypatch):
    monkeypatch.setattr("betajax.runtime.routes._host_seconds", collections.OrderedDict())
    family = make_family("extended-beta", "probit")
    generator = np.random.default_rng(1)
    at = [generator.normal(size=60), generator.uniform(-1, 10, 60), generator.uniform(-7, 2, 60)]
    y = generator.random(60)

    def predictions():
        return [family.mean(at), family.variance(at), family.cdf(y, at), *family.point_masses(at)]

    programs_before = program_count()
    on_host = predictions()
    assert program_count() == programs_before
    with taking_route("fused"):
        # At a large exceedance, the variance is a small difference of terms of size ν².
        assert_allclose(predictions(), on_host, rtol=0, atol=1e-10)


def test_the_incomplete_beta_and_its_derivatives_match_mpmath():
    rows = [(3, 8, 0.2), (2, 1, 0.3), (0.01, 40, 0.03), (0.4, 0.3, 0.999), (300, 5, 0.2), (900, 2100, 0.31)]

    def exact(a, b, x):
        return mp.log(mp.betainc(a, b, 0, x, regularized=True))

    def with_derivatives(row):
        def function(row):
            return log_incomplete_beta(*row)

        return function(row), jax.grad(function)(row)

    with jax.enable_x64(True), mp.workdps(40):
        values, gradients = jax.jit(jax.vmap(with_derivatives))(np.array([*rows, (3e6, 7e6, 0.3001)]))
        assert_allclose(values[:-1], [float(exact(*row)) for row in rows], rtol=0, atol=1e-12)
        expected = [[float(mp.diff(exact, row, order)) for order in np.eye(3, dtype=int).tolist()] for row in rows]
        assert_allclose(gradients[:-1], expected, rtol=1e-9)
        assert np.exp(values[-1]) == pytest.approx(special.betainc(3e6, 7e6, 0.3001), rel=1e-10)
