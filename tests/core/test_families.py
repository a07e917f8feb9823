"""Every family and link must have the same properties. The oracle is written here, once, for JAX and for mpmath."""

import itertools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from betajax.core.families import FAMILIES, make_family
from betajax.core.links import MEAN_LINKS, POSITIVE_LINKS

JAX = SimpleNamespace(
    exp=jnp.exp, expm1=jnp.expm1, log=jnp.log, atan=jnp.arctan, tan=jnp.tan, pi=np.pi, ncdf=jax.scipy.special.ndtr,
    loggamma=jax.scipy.special.gammaln, erfinv=lambda u: jax.scipy.special.ndtri((u + 1) / 2) / 2**0.5,
)  # fmt: skip

INVERSE = {
    "logit": lambda m, t: 1 / (1 + m.exp(-t)),
    "probit": lambda m, t: m.ncdf(t),
    "cloglog": lambda m, t: -m.expm1(-m.exp(t)),
    "loglog": lambda m, t: m.exp(-m.exp(-t)),
    "cauchit": lambda m, t: 0.5 + m.atan(t) / m.pi,
    "log": lambda m, t: m.exp(t),
    "identity": lambda m, t: t,
}
MIRROR = {"cloglog": "loglog", "loglog": "cloglog"}
COMPLEMENT = {link: lambda m, t, link=link: INVERSE[MIRROR.get(link, link)](m, -t) for link in INVERSE}
COMPLEMENT["log"] = lambda m, t: -m.expm1(t)
# Each returns the link, and the inverse link's derivative there.
FORWARD = {
    "logit": lambda m, y: (m.log(y / (1 - y)), y * (1 - y)),
    "probit": lambda m, y: (t := 2**0.5 * m.erfinv(2 * y - 1), m.exp(-t * t / 2) / (2 * m.pi) ** 0.5),
    "cloglog": lambda m, y: (m.log(-m.log(1 - y)), -(1 - y) * m.log(1 - y)),
    "loglog": lambda m, y: (-m.log(-m.log(y)), -y * m.log(y)),
    "cauchit": lambda m, y: (t := m.tan(m.pi * (y - 0.5)), 1 / (m.pi * (1 + t * t))),
}
POWER = {"identity": 1, "sqrt": 2}


def oracle(m, family, y, eta, zeta):
    spread = m.exp(zeta) if family.precision_link == "log" else zeta ** POWER[family.precision_link]
    if family.name == "beta":

        def stirling(x):
            return (x - 0.5) * m.log(x) - x + m.log(2 * m.pi) / 2

        log_gamma = stirling if family.approximation == "stirling" else m.loggamma
        a = INVERSE[family.link](m, eta) * spread
        b = COMPLEMENT[family.link](m, eta) * spread
        return log_gamma(spread) - log_gamma(a) - log_gamma(b) + (a - 1) * m.log(y) + (b - 1) * m.log(1 - y)
    if family.name == "gaussian":
        residual = y - INVERSE[family.link](m, eta)
        slope = 1.0
    else:
        value, slope = FORWARD[family.link](m, y)
        residual = value - eta
    return -((residual / spread) ** 2) / 2 - m.log(spread * slope) - m.log(2 * m.pi) / 2


TWO_PREDICTORS = {name: family for name, family in FAMILIES.items() if len(make_family(name).submodels) == 2}
EVERY = [
    make_family(name, link, spread_link)
    for name, family in TWO_PREDICTORS.items()
    for link, spread_link in itertools.product(family.links, POSITIVE_LINKS)
] + [make_family("beta", approximation="stirling")]
every_family = pytest.mark.parametrize(
    "family", EVERY, ids=lambda f: "-".join(filter(None, [f.name, *vars(f).values()]))
)


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def predictors_for(family, precision, generator):
    eta = generator.uniform(-2, -0.1 if family.link == "log" else 1.5, len(precision))
    if family.link == "identity":
        eta = generator.uniform(0.2, 0.8, len(precision))
    elif family.link != "log":
        eta[0] = 0.0  # The symmetric links change branch here.
    spread = precision ** (1 / family.precision_power)
    return eta, np.log(spread) if family.precision_link == "log" else spread ** (1 / POWER[family.precision_link])


def sample(family, precision, seed=0):
    generator = np.random.default_rng(seed)
    predictors = predictors_for(family, precision, generator)
    return np.clip(family.simulate(generator, predictors), 1e-6, 1 - 1e-6), *predictors


def closed_forms(family, y, eta, zeta):
    """Return the log-density, its two first derivatives and its three second ones."""
    terms = family.row_terms(family.prepare(jnp.asarray(y)), [jnp.asarray(eta), jnp.asarray(zeta)])
    return [terms.loglik, *terms.score, *(-terms.curvature(*pair) for pair in terms.information)]


def partial(function, axis):
    """Return the elementwise derivative in one of the two predictors."""
    return lambda *at: jax.jvp(function, at, tuple(jnp.full_like(at[0], k == axis) for k in range(2)))[1]


ROWS = 16


@every_family
def test_closed_forms_match_autodiff_to_the_third_derivative(family):
    y, *at = sample(family, np.geomspace(0.3, 300, ROWS))

    def plain(eta, zeta):
        return oracle(JAX, family, y, eta, zeta)

    first = [partial(plain, axis) for axis in (0, 1)]
    second = [partial(first[0], 0), partial(first[0], 1), partial(first[1], 1)]
    expected = [function(*at) for function in (plain, *first, *second)]
    assert_allclose(closed_forms(family, y, *at), expected, rtol=1e-8, atol=1e-9)
    assert_allclose(family.plain_log_density(jnp.asarray(y), at), expected[0], rtol=1e-8, atol=1e-9)
    for axis in (0, 1):
        third = partial(lambda *at: closed_forms(family, y, *at)[3], axis)(*at)
        assert_allclose(third, partial(second[0], axis)(*at), rtol=1e-7, atol=1e-7)


def by_mpmath(family, y, eta, zeta):
    orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
    return [float(mp.diff(lambda *at: oracle(mp, family, mp.mpf(y), *at), (eta, zeta), order)) for order in orders]


@every_family
def test_closed_forms_match_mpmath_at_precisions_from_a_thousandth_to_a_trillion(family):
    precision = np.geomspace(1e-3, 1e12, ROWS)
    y, eta, zeta = sample(family, precision, seed=1)
    with mp.workdps(40):
        expected = np.transpose([by_mpmath(family, *row) for row in zip(y, eta, zeta, strict=True)])
    # Errors are judged against the size of each derivative. Rounding μ alone moves the residual by √φ ulps.
    in_mean = np.sqrt(1 + precision)
    in_spread = np.abs(family.spread_link.dlog(zeta))
    sizes = np.abs(expected) + np.broadcast_arrays(1, in_mean, in_spread, in_mean**2, in_mean * in_spread, in_spread**2)
    errors = np.abs(np.array(closed_forms(family, y, eta, zeta)) - expected) / sizes
    assert (errors < 1e-11 + 3e-15 * in_mean).all(), errors.max(axis=1)


@pytest.mark.parametrize(
    ("link", "eta"),
    [("logit", -800), ("logit", 50), ("probit", -45), ("probit", 12), ("cloglog", 7), ("cloglog", -60), ("loglog", -7)],
)
def test_saturated_links_are_not_clipped(link, eta):
    family = make_family("beta", link)
    expected = by_mpmath(family, 0.3, eta, 2)
    assert_allclose(np.ravel(closed_forms(family, [0.3], [float(eta)], [2.0])), expected, rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("eta", [-11.999, -12.001, 12.001, -30.0])
def test_the_probit_link_is_accurate_on_both_sides_of_its_series(eta):
    mean = MEAN_LINKS["probit"].expand(jnp.array(eta))
    with mp.workdps(40):
        expected = [
            mp.log(mp.ncdf(eta)),
            mp.log(mp.ncdf(-eta)),
            mp.npdf(eta) / mp.ncdf(eta),
            -mp.npdf(eta) / mp.ncdf(-eta),
        ]
    found = [mean.log_mu, mean.log_complement, mean.dlog_mu, mean.dlog_complement]
    assert_allclose(found, np.array(expected, float), rtol=1e-13, atol=1e-16)


def test_the_mean_score_keeps_its_factor_of_phi():
    expected = [-0.51372798270722, -2.32213631308, -0.871602680375, -1.60243451, -2.205480831, -1.441449408]
    assert_allclose(np.ravel(closed_forms(make_family(), [0.3], [0.4], [2.0])), expected, rtol=1e-8)


@pytest.mark.parametrize("family", [f for f in EVERY if f.precision_link == "log" and not f.approximation], ids=str)
def test_the_distribution_agrees_with_its_density(family):
    """Integrals over the quantile function give the moments, a zero mean score and the expected information."""
    count = 4001
    grid = np.linspace(-3, 3, count)
    probability = 1 / (1 + np.exp(-1.1 * np.sinh(grid) * 2))
    weights = probability * (1 - probability) * np.cosh(grid)
    weights /= weights.sum()
    zeta = np.log(30.0) / family.precision_power
    at = [np.full(count, -0.4), np.full(count, zeta)]
    y = family.quantile(probability, at)
    assert_allclose(family.cdf(y, at), probability, rtol=1e-7)
    assert_allclose(family.median(at), y[count // 2])
    assert_allclose(family.mean(at), weights @ y, rtol=1e-7)
    assert_allclose(family.variance(at), weights @ (y - weights @ y) ** 2, rtol=1e-6)
    assert_allclose(family.precision(at), 30)

    terms = family.row_terms(family.prepare(jnp.asarray(y)), list(map(jnp.asarray, at)))
    assert_allclose(np.array(terms.score) @ weights, 0, atol=1e-6)
    for (k, j), information in terms.information.items():
        assert_allclose(information, weights @ (terms.score[k] * terms.score[j]), rtol=1e-5, atol=1e-5)
    draws = family.simulate(np.random.default_rng(0), at)
    assert np.abs(np.sort(family.cdf(draws, at)) - np.linspace(0, 1, count)).max() < 0.03
