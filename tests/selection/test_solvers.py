"""The projected solvers on quadratics, whose maxima can be checked without any model."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from betajax.solvers import projected_newton
from betajax.solvers.projected import Balls, ascend
from betajax.solvers.projected_gradient import PROJECTED_GRADIENT
from betajax.solvers.projected_newton import PROJECTED_NEWTON

SEEDS = st.integers(0, 10**6)
MODELS = 4


@given(SEEDS, st.sampled_from([0.0, 1e-6, 0.5, 3.0, 100.0, np.inf]))
def test_the_projection_is_the_nearest_point(seed, radius):
    point, weights = np.random.default_rng(seed).normal(size=(2, 12))
    weights = np.abs(weights) * (np.arange(12) > 1)
    found = Balls.of(weights[None, None], np.array([[radius]]), np.ones((1, 12), bool)).project(point[None])[0]

    def shrunk(threshold):
        return np.maximum(np.abs(point) - threshold * weights, 0)

    low = 0.0
    high = 1e9
    for _ in range(200):
        middle = (low + high) / 2
        if weights @ shrunk(middle) > radius:
            low = middle
        else:
            high = middle
    assert_allclose(found, np.sign(point) * shrunk(high), atol=1e-12)


def assert_maximises_quadratics(solver, seed, size, correlation):
    """With two balls, an exempt coordinate and a held one, the optimality conditions hold for every model."""
    generator = np.random.default_rng(seed)
    factors = generator.normal(size=(MODELS, 3 * size, size))
    factors = np.sqrt(1 - correlation) * factors + np.sqrt(correlation) * generator.normal(size=(MODELS, 3 * size, 1))
    curvature = factors.mT @ factors / (3 * size)
    linear = (curvature @ generator.normal(size=(MODELS, size, 1)))[..., 0]
    ball_of = np.r_[-1, generator.integers(2, size=size - 1)]
    weights = generator.uniform(0.2, 3, (MODELS, 1, size)) * (ball_of == np.arange(2)[:, None])
    radii = generator.choice([0.01, 1.0, 5.0, 1e4], (MODELS, 2))
    free = np.tile(np.arange(size) != 1, (MODELS, 1))

    def objective(models, points, observed):
        gradient = linear[models] - (curvature[models] @ points[..., None])[..., 0]
        return SimpleNamespace(
            value=((linear[models] + gradient) * points).sum(axis=1) / 2,
            gradient=gradient,
            curvature=lambda columns: curvature[models][:, columns][..., columns],
            metric=lambda: np.ones(points.shape),
        )

    starts = generator.normal(size=(MODELS, size))
    with np.errstate(all="ignore"):
        found = ascend(solver, objective, starts, Balls.of(weights, radii, free), np.full(MODELS, 1e-17))
    expected = objective(np.arange(MODELS), found.point, None)
    assert_allclose(found.value, expected.value, atol=1e-10)
    assert (found.point[:, 1] == 0).all()
    assert_allclose(expected.gradient[:, 0], 0, atol=1e-7)
    for model, ball in np.ndindex(MODELS, 2):
        members = (ball_of == ball) & free[model]
        point = found.point[model, members]
        gradients = expected.gradient[model, members] / weights[model, ball, members]
        multiplier = np.abs(gradients).max(initial=0)
        assert_allclose(gradients[point != 0], multiplier * np.sign(point[point != 0]), atol=1e-6)
        unspent = radii[model, ball] - np.abs(point) @ weights[model, ball, members]
        assert unspent > -1e-9
        assert unspent < 1e-9 or multiplier < 1e-6


@given(SEEDS, st.sampled_from([3, 12, 40]), st.sampled_from([0.0, 0.9, 0.9999]))
def test_newton_steps_reach_the_maximum(seed, size, correlation):
    assert_maximises_quadratics(PROJECTED_NEWTON, seed, size, correlation)


@given(SEEDS, st.sampled_from([3, 12]), st.sampled_from([0.0, 0.99]))
def test_the_cautious_exchanges_reach_it_alone(seed, size, correlation):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(projected_newton, "_BOLD_EXCHANGES", 0)
        assert_maximises_quadratics(PROJECTED_NEWTON, seed, size, correlation)


@given(SEEDS, st.sampled_from([3, 12, 40]))
def test_gradient_steps_reach_the_maximum(seed, size):
    assert_maximises_quadratics(PROJECTED_GRADIENT, seed, size, correlation=0.0)
