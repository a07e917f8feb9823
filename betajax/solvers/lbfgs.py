"""optax's L-BFGS with backtracking, alone or as a direction for `ascend`, which preconditions and verifies it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from betajax.core.matrices import solve_lower
from betajax.solvers.ascent import first_fraction, gains_enough, shrinkage
from betajax.solvers.base import DECREMENT_TOLERANCE, NewtonStep, Objective

_EVALUATIONS_PER_RUN = 40
_MEMORY = 10


class Run(NamedTuple):
    """Where a run of L-BFGS stands."""

    position: Any
    value: Any
    step: Any  # the next one to try
    slope: Any  # the objective's, along that step
    memory: Any


def run_lbfgs(
    value_and_gradient: Callable[[Array], tuple[Array, Array]],
    value: Any,
    gradient: Array,
    noise: Any,
    tolerance: float,
    most_evaluations: int,
) -> Run:
    """Maximise from the origin, in coordinates where the curvature is near the identity.

    `value` and `gradient` are those at the origin. If they are not known, pass -inf and zeros.
    """
    optimiser = optax.scale_by_lbfgs(memory_size=_MEMORY, scale_init_precond=False)

    def run_from(position: Array, value: Array, gradient: Array, memory: Any) -> Run:
        descent, memory = optimiser.update(-gradient, memory, position)  # optax minimises
        fraction = first_fraction(descent @ descent)
        return Run(position, value, -fraction * descent, -fraction * descent @ gradient, memory)

    def advance(carry: tuple[Run, Any, Any]) -> tuple[Run, Any, Any]:
        run, evaluations, _ = carry
        trial = run.position + run.step
        reached, gradient = value_and_gradient(trial)
        gain = reached - run.value
        accepted = jnp.isfinite(reached) & gains_enough(gain, run.slope, noise)
        fraction = shrinkage(gain, run.slope)
        shorter = run._replace(step=fraction * run.step, slope=fraction * run.slope)
        onward = run_from(trial, reached, gradient, run.memory)
        run = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), onward, shorter)
        return run, evaluations + 1, (run.slope > 0.01 * tolerance) & (evaluations < most_evaluations)

    origin = jnp.zeros_like(gradient)
    first = run_from(origin, jnp.asarray(value, float), gradient, optimiser.init(origin))
    is_running = (first.slope > tolerance) | (value == -np.inf)
    return lax.while_loop(lambda carry: carry[2], advance, (first, np.int32(1), is_running))[0]


def lbfgs_direction(
    objective: Objective, point: Array, value: Array, newton: NewtonStep, noise: Array
) -> tuple[Array, Array]:
    """The step to where a short run of L-BFGS ends, in coordinates that the curvature's factor whitens."""

    def unwhiten(position: Array) -> Array:
        return solve_lower(newton.factor, position, transposed=True)

    def whitened(position: Array) -> tuple[Array, Array]:
        reached, gradient = objective.value_and_gradient(point + unwhiten(position))
        return reached, solve_lower(newton.factor, gradient)

    run = run_lbfgs(whitened, value, newton.step @ newton.factor, noise, DECREMENT_TOLERANCE, _EVALUATIONS_PER_RUN)
    # The run has searched its own lines. If it could not move, `ascend` takes over with the step that is left.
    moved = jnp.any(run.position != 0)
    return unwhiten(jnp.where(moved, run.position, run.step)), jnp.where(moved, 0.0, run.slope)
