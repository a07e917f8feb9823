"""The solvers on plain functions with known maxima."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from betajax.core.likelihood import Evaluation
from betajax.solvers.base import Objective, Policy, Status
from betajax.solvers.multistart import SEARCHES, Starts, search_by_newton, search_each_model


def search(optimizer, function, points, anchor=(0.5, 0.5)):
    def evaluate(point, observed):
        curvature = -observed * jax.hessian(function)(point) + (1 - observed) * 10 * jnp.eye(2)
        return Evaluation(*jax.value_and_grad(function)(point), curvature)

    objective = Objective(evaluate, jax.value_and_grad(function))
    with jax.enable_x64(True):
        run = jax.jit(functools.partial(SEARCHES[optimizer], objective, policy=Policy()))
        return jax.device_get(run(Starts(np.array(points, float), np.int32(len(points)), np.array(anchor))))


@pytest.mark.parametrize("optimizer", SEARCHES)
class TestEverySolver:
    def test_each_maximum_is_kept_once_and_a_saddle_is_none(self, optimizer):
        found = search(optimizer, lambda p: -((p[0] ** 2 - 1) ** 2) - p[1] ** 2, [[2, 1], [-3, 1], [0.2, -1], [0, 1]])
        assert found.status.tolist() == [Status.CONVERGED, Status.CONVERGED, Status.MERGED, Status.NOT_A_MAXIMUM]
        assert_allclose(found.point[:2], [[1, 0], [-1, 0]], atol=1e-12)

    def test_an_asymptote_is_no_maximum(self, optimizer):
        assert search(optimizer, lambda p: -jnp.exp(-p[0]) - p[1] ** 2, [[0, 1]]).status[0] != Status.CONVERGED

    def test_a_start_out_of_range_retreats_to_the_anchor(self, optimizer):
        found = search(optimizer, lambda p: jnp.sum(jnp.log(p) - p * jnp.array([1, 50])), [[-40, 3]])
        assert found.status[0] == Status.CONVERGED
        assert_allclose(found.point[0], [1, 0.02], rtol=1e-10)


def two_peaks(centres, calls=None):
    """For each centre c, -(x² - c²)² - y², which has maxima at (±c, 0)."""

    def evaluate(point, observed):
        if calls is not None:
            calls.append(len(point))
        x, y = point.T
        gradient = np.stack([-4 * x * (x**2 - centres**2), -2 * y], axis=-1)
        diagonal = np.stack([12 * x**2 - 4 * centres**2, 2 + 0 * y], axis=-1)
        share = np.asarray(observed)[..., None]
        curvature = (share * diagonal + (1 - share) * 10)[..., None] * np.eye(2)
        return Evaluation(-((x**2 - centres**2) ** 2) - y**2, gradient, curvature)

    return Objective(evaluate)


def test_many_models_end_as_each_does_alone_and_are_evaluated_no_more_often():
    centres = np.array([1.0, 0.7, 1.5, 1.2])
    points = np.random.default_rng(0).normal(size=(4, 4, 2)) * np.array([1, 3, 30, 1])[:, None]
    points[1, 3] = np.nan
    calls = []
    starts = Starts(points, 4, np.full((4, 2), 0.5))
    together = search_each_model(lambda models: two_peaks(centres[models], calls), starts, Policy())
    for model, centre in enumerate(centres):
        alone = search_by_newton(two_peaks(centre), Starts(points[:, model], 4, np.full(2, 0.5)), Policy())
        assert together.status[:, model].tolist() == alone.status.tolist()
        assert together.evaluations[:, model].tolist() == alone.evaluations.tolist()
        maxima = together.point[alone.status == Status.CONVERGED, model]
        assert len(maxima) > 0
        assert_allclose(abs(maxima), [[centre, 0]] * len(maxima), atol=1e-12)
    assert sum(calls) == together.evaluations.sum()
