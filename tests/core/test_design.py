import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from betajax.core.design import Constant, Dense, cross_products


@pytest.mark.parametrize("terms", [3, 803])
def test_cross_products_of_narrow_and_wide_designs(terms):
    generator = np.random.default_rng(terms)
    X, Z, weights = (generator.normal(size=(rows, 16)) for rows in (terms, 2, 3))

    def products(design, other):
        return cross_products(design, list(zip((Constant(), design, other), weights, strict=True)))

    with jax.enable_x64(True):
        found = jax.jit(products)(Dense(X), Dense(Z))
    assert_allclose(found, np.vstack([weights[0], X * weights[1], Z * weights[2]]) @ X.T, atol=1e-12)
