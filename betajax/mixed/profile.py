"""The profile likelihood of a standard deviation, from which its interval is read.

The profile has Cox and Reid's adjustment. Without it, intervals from few groups are too low.
"""

import numpy as np

from betajax.core.interpolation import cubic_spline
from betajax.messages.progress import progress_bar
from betajax.mixed.curvature import approximate_curvature
from betajax.mixed.laplace import Evaluation
from betajax.mixed.marginal import Marginal
from betajax.mixed.maximum import MarginalObjective, Maximum

# These two are signed roots of the deviance.
_ROOT_STEP = 0.7
_LARGEST_ROOT = 3.4

_MOST_POINTS = 20  # This limit applies to each side of the estimate.
_TOLERANCE = 1e-5
_FAILED_DECREMENT = 0.1
_SMALL_SD = 0.1


def profile(best: Maximum, index: int) -> np.ndarray:
    """Profile one standard deviation, where `index` counts the row effects first.

    Each row of the result holds a value of it, on its predictor's scale, and the signed root of the deviance there.
    Both columns ascend.
    """
    marginal = best.marginal
    position = marginal.sd_positions[index]
    with marginal.limited_threads(), progress_bar("Profiling a variance", None, None) as progress:
        objective = MarginalObjective(marginal, progress)
        at_estimate, _ = _adjusted_loglik(marginal, best.evaluation)
        logliks = {abs(best.point[position]): at_estimate}
        for direction in (1, -1):
            logliks |= _walk(objective, best, position, direction, max(logliks.values()))
    sds, values = np.array(sorted(logliks.items())).T
    if len(sds) < 3:
        return np.array([[abs(best.point[position]) * marginal.sd_units[index], 0.0]])
    return np.column_stack([sds * marginal.sd_units[index], _signed_roots(sds, values)])


def _adjusted_loglik(marginal: Marginal, at: Evaluation) -> tuple[float, Evaluation]:
    """Integrate the mean's coefficients out, as a restricted likelihood does. Also return a better warm start."""
    terms = marginal.sizes[0]
    curvature, at = approximate_curvature(marginal, at)
    return at.value - 0.5 * np.linalg.slogdet(curvature[:terms, :terms])[1], at


def _walk(
    objective: MarginalObjective, best: Maximum, position: int, direction: int, highest: float
) -> dict[float, float]:
    """Step up or down from the estimate until the profile is well below `highest`. Return its value at each step."""
    estimate = abs(best.point[position])
    if estimate:
        stderr = np.sqrt(best.covariance[position, position])
    else:
        stderr = min(abs(best.curvature[position, position] + 1e-9) ** -0.5, _SMALL_SD)
    free = best.free.copy()
    free[position] = False

    logliks = {}
    current = best.evaluation
    curvature = best.curvature
    root = 0.0
    step = _ROOT_STEP * min(stderr, max(estimate, _SMALL_SD))
    for _ in range(_MOST_POINTS):
        sd = abs(current.point[position])
        if root > _LARGEST_ROOT or (direction < 0 and sd == 0):
            break
        is_near_zero = sd < 0.3 * stderr or sd < estimate / 20
        next_sd = max(sd + direction * step, 0.0 if is_near_zero else 0.4 * sd)
        point = current.point.copy()
        point[position] = np.copysign(next_sd, best.point[position])
        ascent = objective.ascend(objective.evaluate(point, current), free, _TOLERANCE, curvature)
        if ascent.decrement > _FAILED_DECREMENT:
            step /= 3  # There is no maximum here, so the next try is nearer.
            continue

        curvature = ascent.curvature
        logliks[next_sd], current = _adjusted_loglik(objective.marginal, ascent.evaluation)
        highest = max(highest, logliks[next_sd])
        next_root = np.sqrt(2 * (highest - logliks[next_sd]))
        most_growth = 2.0 if next_root else 1.3
        step = abs(next_sd - sd) * min(_ROOT_STEP / max(next_root - root, 1e-9), most_growth)
        root = next_root
    return logliks


def _signed_roots(sds: np.ndarray, logliks: np.ndarray) -> np.ndarray:
    """Measure the deviance from the profile's own peak, which the adjustment moves away from the estimate."""
    top = int(logliks.argmax())
    grid = np.linspace(sds[max(top - 1, 0)], sds[min(top + 1, len(sds) - 1)], 200)
    # The likelihood is even in a standard deviation, so it is level at zero.
    curve = cubic_spline(sds, logliks, grid, starts_level=sds[0] == 0)
    roots = np.sign(sds - grid[curve.argmax()]) * np.sqrt(2 * np.maximum(curve.max() - logliks, 0))
    return np.maximum.accumulate(roots) + 1e-9 * np.arange(len(sds))
