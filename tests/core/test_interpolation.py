"""The cubic curves against SciPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline, PchipInterpolator

from betajax.core.interpolation import cubic_spline, increasing_cubic


def increasing_points(count):
    x, y = np.random.default_rng(count).exponential(size=(2, count)).cumsum(axis=1)
    return x, y, np.linspace(x[0], x[-1], 50)


@pytest.mark.parametrize("count", [3, 4, 5, 12, 41])
@pytest.mark.parametrize("starts_level", [False, True])
def test_the_spline_matches_scipy(count, starts_level):
    x, y, grid = increasing_points(count)
    expected = CubicSpline(x, np.sin(y), bc_type=("clamped" if starts_level else "not-a-knot", "not-a-knot"))
    assert_allclose(cubic_spline(x, np.sin(y), grid, starts_level=starts_level), expected(grid), atol=1e-9)


@pytest.mark.parametrize("count", [2, 3, 4, 5, 12, 41])
def test_the_increasing_curve_matches_scipy(count):
    x, y, grid = increasing_points(count)
    expected = PchipInterpolator(x, y)
    assert_allclose(increasing_cubic(x, y, grid), expected(grid))
    assert increasing_cubic(x, y, float(grid[7])) == pytest.approx(expected(grid[7]))
