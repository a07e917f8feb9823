"""Triangular systems on the host, for one model and for many."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from betajax.runtime.backend import solve_triangular


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("columns", [0, 1, 3])
@pytest.mark.parametrize("models", [(), (5,)])
def test_the_solution_satisfies_the_system(models, columns, transposed):
    generator = np.random.default_rng(0)
    factor = np.tril(generator.random((*models, 4, 4))) + np.eye(4)
    right = generator.normal(size=(*models, 4, columns))
    solution = solve_triangular(factor, right, transposed=transposed)
    assert_allclose((factor.mT if transposed else factor) @ solution, right, atol=1e-14)


def test_a_singular_factor_gives_nan():
    assert np.isnan(solve_triangular(np.diag([1.0, 0.0]), np.ones((2, 2)))).all()
