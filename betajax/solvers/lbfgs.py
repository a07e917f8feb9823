"""A run of optax's L-BFGS as a direction for `climb`, which preconditions it and verifies where it ends."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from betajax.solvers.base import DECREMENT_TOLERANCE, NewtonStep, Objective, solve_lower
from betajax.solvers.climb import first_fraction, gains_enough, shrinkage

_EVALUATIONS_PER_RUN = 40
_MEMORY = 10


class _Run(NamedTuple):
    """Positions are relative to the run's first point, in coordinates in which the curvature there is the identity."""

    position: Any
    value: Any
    step: Any
    slope: Any
    memory: Any


def lbfgs_direction(
    objective: Objective, point: Array, value: Array, newton: NewtonStep, noise: Array
) -> tuple[Array, Array]:
    optimiser = optax.scale_by_lbfgs(memory_size=_MEMORY, scale_init_precond=False)

    def unwhiten(position: Array) -> Array:
        return solve_lower(newton.factor, position, transposed=True)

    def run_from(position: Array, value: Array, gradient: Array, memory: Any) -> _Run:
        descent, memory = optimiser.update(-gradient, memory, position)  # optax minimises
        slope = -descent @ gradient
        fraction = first_fraction(descent @ descent)
        return _Run(position, value, -fraction * descent, fraction * slope, memory)

    def advance(carry: tuple[_Run, Any, Any]) -> tuple[_Run, Any, Any]:
        run, evaluations, _ = carry
        trial = run.position + run.step
        reached, gradient = objective.value_and_gradient(point + unwhiten(trial))
        gain = reached - run.value
        accepted = jnp.isfinite(reached) & gains_enough(gain, run.slope, noise)
        onward = run_from(trial, reached, solve_lower(newton.factor, gradient), run.memory)
        fraction = shrinkage(gain, run.slope)
        shorter = run._replace(step=fraction * run.step, slope=fraction * run.slope)
        run = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), onward, shorter)
        return run, evaluations + 1, (run.slope > 0.01 * DECREMENT_TOLERANCE) & (evaluations < _EVALUATIONS_PER_RUN)

    origin = jnp.zeros_like(point)
    first = run_from(origin, value, newton.step @ newton.factor, optimiser.init(origin))
    run, _, _ = lax.while_loop(lambda carry: carry[2], advance, (first, np.int32(1), first.slope > DECREMENT_TOLERANCE))
    # The run has searched its own lines. If it could not move, `climb` takes over with the step that is left.
    moved = jnp.any(run.position != 0)
    return unwhiten(jnp.where(moved, run.position, run.step)), jnp.where(moved, 0.0, run.slope)
