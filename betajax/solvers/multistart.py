"""Ascend from several starts, and keep each maximum once."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.runtime.backend import on_host, stacked
from betajax.solvers.ascent import Ascent, BasinTest, ascend, iterate, newton_direction
from betajax.solvers.base import Estimate, Objective, Policy, Status, enters_basin


class Starts(NamedTuple):
    points: Any  # (capacity, parameters); on the host, axes of models may lie between the two
    used: Any  # how many of them to ascend from
    anchor: Any  # a point where the objective is finite


def _collect(starts: Starts, estimate_from: Callable[[Array, Estimate], Estimate]) -> Estimate:
    """In a fused program, gather the estimates in turn, and show each start those that came before it."""
    capacity, size = starts.points.shape
    none_yet = Estimate(
        point=jnp.zeros((capacity, size)),
        value=jnp.full(capacity, -np.inf, float),
        factor=jnp.zeros((capacity, size, size)),
        status=jnp.full(capacity, Status.UNUSED.value, np.int32),
        evaluations=jnp.zeros(capacity, np.int32),
    )

    def record(index: Array, known: Estimate) -> Estimate:
        store = functools.partial(lax.dynamic_update_index_in_dim, index=index, axis=0)
        return jax.tree.map(store, known, estimate_from(index, known))

    return lax.fori_loop(np.int32(0), starts.used, record, none_yet)


def _basin_test(maxima: list[Estimate], policy: Policy) -> BasinTest:
    def in_known_basin(point: np.ndarray, step: np.ndarray) -> Any:
        entered = (enters_basin(known, point, step, policy.basin_parameters) for known in maxima)
        return functools.reduce(operator.or_, entered, np.False_)

    return in_known_basin


def _search_on_host(starts: Starts, ascend_from: Callable[[np.ndarray, list[Estimate]], Estimate]) -> Estimate:
    """Gather the estimates in turn, and show each start the maxima that were found before it."""
    estimates: list[Estimate] = []
    maxima: list[Estimate] = []
    with np.errstate(all="ignore"):
        for start in starts.points[: starts.used]:
            estimate = ascend_from(start, maxima)
            estimates.append(estimate)
            if (estimate.status == Status.CONVERGED.value).any():
                maxima.append(estimate)
    return stacked(_with_factors(estimates))


def _with_factors(estimates: list[Estimate]) -> list[Estimate]:
    """A start that never moved has no factor. It gets zeros in the form of the others' factors."""
    factors = [estimate.factor for estimate in estimates if not np.isscalar(estimate.factor)]
    if len(factors) == len(estimates):
        return estimates
    point = estimates[0].point
    zeros = jax.tree.map(np.zeros_like, factors[0]) if factors else np.zeros((*point.shape, point.shape[-1]))
    return [estimate._replace(factor=zeros) if np.isscalar(estimate.factor) else estimate for estimate in estimates]


def search_by_newton(objective: Objective, starts: Starts, policy: Policy) -> Estimate:
    """Take one start after another, so that each can stop on entering a basin that an earlier one found.

    With NumPy starts the loops run in Python, and the objective must return NumPy arrays.
    """
    if on_host(starts.points):

        def ascend_from(start: np.ndarray, maxima: list[Estimate]) -> Estimate:
            state = Ascent.begin(start, starts.anchor, policy, factor=np.float64(0))
            return ascend(objective, newton_direction, state, policy, _basin_test(maxima, policy))

        return _search_on_host(starts, ascend_from)

    def estimate_from(index: Array, known: Estimate) -> Estimate:
        def in_known_basin(point: Array, step: Array) -> Array:
            return jnp.any(enters_basin(known, point, step, policy.basin_parameters))

        start = lax.dynamic_index_in_dim(starts.points, index, keepdims=False)
        state = Ascent.begin(start, starts.anchor, policy, np.eye(len(start)))
        return ascend(objective, newton_direction, state, policy, in_known_basin)

    return _collect(starts, estimate_from)


def _ascend_together(
    setting_of: Callable[[np.ndarray], tuple[Objective, BasinTest]], points: np.ndarray, anchor: Any, policy: Policy
) -> Estimate:
    """Ascend from all points at once, on the host.

    `setting_of` takes the indices of those that are still running, so that a slow one costs the others nothing.
    """
    anchors = np.broadcast_to(anchor, points.shape)
    state = Ascent.begin(points, anchors, policy, factor=np.zeros((*points.shape, points.shape[-1])))
    ends = jax.tree.map(np.array, state.estimate)
    indices = np.arange(len(points))
    while (running := state.is_running()).any():
        indices = indices[running]
        state = jax.tree.map(operator.itemgetter(running), state)
        objective, in_known_basin = setting_of(indices)
        while state.is_running().all():
            state = iterate(objective, newton_direction, policy, in_known_basin, state)
        for field, values in zip(jax.tree.leaves(ends), jax.tree.leaves(state.estimate), strict=True):
            field[indices] = values
    return ends


def search_together(objective: Objective, starts: Starts, policy: Policy) -> Estimate:
    """The result of `search_by_newton` in fewer calls, for a host's objective that takes several points at once.

    The starts after the first ascend together. If one finds a new maximum, those after it go again, knowing it.
    """
    first = search_by_newton(objective, starts._replace(used=1), policy).at(0)
    estimates = [first]

    def setting_of(_: np.ndarray) -> tuple[Objective, BasinTest]:
        return objective, _basin_test([known for known in estimates if known.status == Status.CONVERGED], policy)

    with np.errstate(all="ignore"):
        while len(estimates) < starts.used:
            ends = _ascend_together(setting_of, starts.points[len(estimates) : starts.used], starts.anchor, policy)
            for index, status in enumerate(ends.status):
                estimates.append(ends.at(index))
                if status == Status.CONVERGED:
                    break
    return stacked(estimates)


def search_each_model(objective_of: Callable[[np.ndarray], Objective], starts: Starts, policy: Policy) -> Estimate:
    """`search_by_newton` for many models at once, on the host. The estimates' axes are (starts, models).

    `objective_of` takes the indices of some of the models.
    """

    def ascend_from(points: np.ndarray, maxima: list[Estimate]) -> Estimate:
        def setting_of(models: np.ndarray) -> tuple[Objective, BasinTest]:
            return objective_of(models), _basin_test([known.at(models) for known in maxima], policy)

        return _ascend_together(setting_of, points, starts.anchor, policy)

    return _search_on_host(starts, ascend_from)


def search_by_lbfgs(objective: Objective, starts: Starts, policy: Policy) -> Estimate:
    """Take all starts at once, in a fused program."""
    from betajax.solvers.lbfgs import lbfgs_direction  # optax is slow to import

    direction = functools.partial(lbfgs_direction, objective)

    def ascend_from(start: Array) -> Estimate:
        return ascend(objective, direction, Ascent.begin(start, starts.anchor, policy, np.eye(len(start))), policy)

    ends = jax.vmap(ascend_from)(starts.points)

    def estimate_from(index: Array, known: Estimate) -> Estimate:
        end = ends.at(index)
        repeated = (end.status == Status.CONVERGED) & jnp.any(enters_basin(known, end.point, jnp.zeros_like(end.point)))
        return end._replace(status=jnp.where(repeated, np.int32(Status.MERGED), end.status))

    return _collect(starts, estimate_from)


SEARCHES = {"newton": search_by_newton, "lbfgs": search_by_lbfgs}
