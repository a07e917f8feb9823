"""The solvers on plain functions with known maxima."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from betajax.core.likelihood import Evaluation
from betajax.solvers.base import Objective, Policy, Status
from betajax.solvers.multistart import SEARCHES, Starts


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
