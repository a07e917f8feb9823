"""Climb from several starts, and keep each maximum once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from betajax.solvers.base import Objective, Outcome, Status, enters_known_basin
from betajax.solvers.climb import climb, newton_direction


class Starts(NamedTuple):
    points: Any  # (capacity, parameters)
    used: Any  # how many of them to climb from
    anchor: Any  # a point where the objective is finite
    near: Any  # whether the starts are already close to maxima


def _collect(starts: Starts, outcome_of: Callable[[Array, Outcome], Outcome]) -> Outcome:
    """Gather outcomes in turn, showing each start those that came before it."""
    capacity, size = starts.points.shape
    unused: Any = (
        np.zeros((capacity, size)),
        np.full(capacity, -np.inf),
        jnp.zeros((capacity, size, size)),
        np.full(capacity, Status.UNUSED, np.int32),
        np.zeros(capacity, np.int32),
    )

    def record(index: Array, known: Outcome) -> Outcome:
        return jax.tree.map(
            lambda all_, one: lax.dynamic_update_index_in_dim(all_, one, index, 0), known, outcome_of(index, known)
        )

    return lax.fori_loop(np.int32(0), starts.used, record, Outcome(*unused))


def search_by_newton(objective: Objective, starts: Starts) -> Outcome:
    """One start after another, so that each can stop on entering a basin that an earlier one found."""

    def outcome_of(index: Array, known: Outcome) -> Outcome:
        start = lax.dynamic_index_in_dim(starts.points, index, keepdims=False)
        return climb(objective, newton_direction, start, starts.anchor, starts.near, known)

    return _collect(starts, outcome_of)


def search_by_lbfgs(objective: Objective, starts: Starts) -> Outcome:
    """All starts at once."""
    from betajax.solvers.lbfgs import lbfgs_direction  # optax is slow to import

    ends = jax.vmap(lambda start: climb(objective, lbfgs_direction, start, starts.anchor, starts.near))(starts.points)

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
