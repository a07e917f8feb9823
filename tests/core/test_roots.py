import numpy as np
from numpy.testing import assert_allclose
from scipy import special

from betajax.core.roots import invert_cdf


def test_beta_quantiles_match_scipy_in_few_steps():
    generator = np.random.default_rng(0)
    a, b = np.exp(generator.uniform(-1, 9, (2, 500)))
    probability = generator.uniform(0.001, 0.999, 500)
    sizes = []

    def cdf(y, rows):
        sizes.append(len(rows))
        return special.betainc(a[rows], b[rows], y)

    found = invert_cdf(cdf, probability, np.zeros(500), np.ones(500))
    assert_allclose(found, special.betaincinv(a, b, probability), rtol=1e-9)
    assert sum(sizes) / 500 < 20  # Bisection would need about 40.


def test_mass_on_the_ends_and_missing_rows():
    def cdf(y, rows):
        return np.where(rows == 4, np.nan, np.where(y >= 1, 1, 0.2 + 0.5 * y))

    found = invert_cdf(cdf, np.array([0.1, 0.2, 0.3, 0.8, 0.5]), np.zeros(5), np.ones(5))
    assert_allclose(found, [0, 0, 0.2, 1, np.nan])


def test_quantiles_on_either_side_of_zero():
    probability = np.array([1e-4, 0.5, 0.975])
    found = invert_cdf(lambda y, rows: special.ndtr(y), probability, np.full(3, -90.0), np.full(3, 100.0))
    assert_allclose(found, special.ndtri(probability), atol=1e-9)
