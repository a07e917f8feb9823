"""Climb from several starts, and keep each maximum once."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.core.likelihood import Evaluation
from betajax.runtime.compilation import Program
from betajax.solvers.ascent import Climb, advance, climb, newton_direction
from betajax.solvers.base import Objective, Outcome, Policy, Status, enters_known_basin


class Starts(NamedTuple):
    points: Any  # (capacity, parameters)
    used: Any  # how many of them to climb from
    anchor: Any  # a point where the objective is finite

    def no_outcomes(self, xp: Any) -> Outcome:
        capacity, size = self.points.shape
        return Outcome(
            xp.zeros((capacity, size)),
            xp.full(capacity, -np.inf, float),
            xp.zeros((capacity, size, size)),
            xp.full(capacity, Status.UNUSED.value, np.int32),
            xp.zeros(capacity, np.int32),
        )


def _collect(starts: Starts, outcome_of: Callable[[Array, Outcome], Outcome]) -> Outcome:
    """Gather outcomes in turn, showing each start those that came before it."""

    def record(index: Array, known: Outcome) -> Outcome:
        return jax.tree.map(
            lambda all_, one: lax.dynamic_update_index_in_dim(all_, one, index, 0), known, outcome_of(index, known)
        )

    return lax.fori_loop(np.int32(0), starts.used, record, starts.no_outcomes(jnp))


def search_by_newton(objective: Objective, starts: Starts, policy: Policy) -> Outcome:
    """One start after another, so that each can stop on entering a basin that an earlier one found."""

    def outcome_of(index: Array, known: Outcome) -> Outcome:
        start = Climb.begin(lax.dynamic_index_in_dim(starts.points, index, keepdims=False), starts.anchor, policy)
        return climb(objective, newton_direction, start, policy, known)

    return _collect(starts, outcome_of)


@Program
def advance_by_newton(policy: Policy, state: Climb, found: Evaluation, known: Outcome) -> Climb:
    return advance(policy, newton_direction, state, found, known)


def search_from_host(evaluate: Callable[[Any, Any], Evaluation], starts: Starts, policy: Policy) -> Outcome:
    """`search_by_newton` with its loops in Python, for an objective that is spread over threads or devices."""
    starts, known = jax.device_get(starts), starts.no_outcomes(np)
    for index in range(starts.used):
        state = Climb.begin(starts.points[index], starts.anchor, policy)
        while state.running:
            found = evaluate(state.trial, state.exactness)
            state = jax.tree.map(np.asarray, advance_by_newton(policy, state, found, known))
        for field, value in zip(known, state.outcome, strict=True):
            field[index] = value
    return known


def search_by_lbfgs(objective: Objective, starts: Starts, policy: Policy) -> Outcome:
    """All starts at once."""
    from betajax.solvers.lbfgs import lbfgs_direction  # optax is slow to import

    direction = functools.partial(lbfgs_direction, objective)

    def climb_from(point: Array) -> Outcome:
        return climb(objective, direction, Climb.begin(point, starts.anchor, policy), policy, None)

    ends = jax.vmap(climb_from)(starts.points)

    def outcome_of(index: Array, known: Outcome) -> Outcome:
        end: Outcome = jax.tree.map(lambda field: field[index], ends)
        repeated = (end.status == Status.CONVERGED) & enters_known_basin(known, end.point, jnp.zeros_like(end.point))
        return end._replace(status=jnp.where(repeated, np.int32(Status.MERGED), end.status))

    return _collect(starts, outcome_of)


SEARCHES = {"newton": search_by_newton, "lbfgs": search_by_lbfgs}


def log_mass(loglik: Any, factor: Any) -> Any:
    """The log of the likelihood's volume around a maximum, up to a constant: loglik - ½ ln det(curvature)."""
    xp = factor.__array_namespace__()
    return loglik - xp.log(factor.diagonal(axis1=-2, axis2=-1)).sum(axis=-1)
