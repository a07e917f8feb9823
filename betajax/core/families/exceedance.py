"""The one integral over the exceedance u to which the extended beta's density, masses, CDF and moments reduce.

docs/mathematics.md derives it. The rule takes NumPy or JAX arrays, so that a prediction need not wait for compilation.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from betajax.core.families.beta import BetaExpansion
from betajax.core.families.row_likelihood import ByPair
from betajax.core.row_kernel import pairs_of
from betajax.core.special import fast_log, reciprocal
from betajax.runtime.backend import namespace, on_host
from betajax.runtime.compilation import in_one_pass

NODES = 48
_NODES_AT_ONCE = 4  # Fewer cost more in the loop, and more leave the cache.
_BISECTIONS = 22
_DEPTH = 23.0  # The rule follows the integrand until its logarithm has fallen by this much,
_REACH = 40.0  # or for this many of its peak's standard deviations.

State = TypeVar("State")


def _repeat(count: int, step: Callable[[Any, State], State], state: State, host: bool) -> State:
    """Apply step(index, state) for each index below `count`."""
    if not host:
        return lax.fori_loop(0, count, step, state)
    for index in range(count):
        state = step(index, state)
    return state


def _constant(values: State, host: bool) -> State:
    """Keep derivatives from flowing through values that only place or scale the nodes."""
    return values if host else lax.stop_gradient(values)


def _together(*values: Any) -> tuple[Any, ...]:
    """Have XLA compute the values in one loop."""
    return values if on_host(*values) else in_one_pass(tuple(jnp.broadcast_arrays(*values)))


def _asinh(x: Any) -> Any:
    """This takes fewer operations to compile than the library's version does."""
    xp = namespace(x)
    return xp.log(x + xp.sqrt(x * x + 1))


class _Grid(NamedTuple):
    """The nodes lie at ln u = centre + width × sinh(first + step × index)."""

    centre: Any
    width: Any
    first: Any
    step: Any


class _Node(NamedTuple):
    """The integrand in ln u is exp(log_value) × factor, apart from the beta density's normaliser."""

    log_value: Any
    factor: Any
    statistics: tuple[Any, Any, Any]  # These are the parts of the three scores that depend on u.


class Integrand(NamedTuple):
    """f((y + u)/(1 + 2u)) exp(-u/ν) / (1 + 2u)^power, for y ≤ ½ and a beta density f with shapes a and b."""

    y: Any
    power: Any  # from 1 to 4
    rate: Any  # 1/ν
    a: Any
    b: Any
    log_mu: Any
    log_complement: Any
    dlog_mu: Any
    dlog_complement: Any

    @classmethod
    def of(cls, beta: BetaExpansion, distance: Any, from_upper: Any, log_nu: Any, power: Any) -> "Integrand":
        """The response lies at `distance` from the lower bound, or from the upper one where `from_upper` holds."""
        xp = namespace(beta.a, distance, from_upper, log_nu)

        def mirrored(of_lower: Any, of_upper: Any) -> tuple[Any, Any]:
            return xp.where(from_upper, of_upper, of_lower), xp.where(from_upper, of_lower, of_upper)

        shapes = mirrored(beta.a, beta.b)
        logs = mirrored(beta.mean.log_mu, beta.mean.log_complement)
        dlogs = mirrored(beta.mean.dlog_mu, beta.mean.dlog_complement)
        return cls(*_together(distance, power, xp.exp(-log_nu), *shapes, *logs, *dlogs))

    def _ratios(self, u: Any) -> tuple[Any, Any, Any]:
        """Return the derivatives in ln u of the logarithms of y + u, 1 - y + u and 1 + 2u."""
        return u / (self.y + u), u / (1 - self.y + u), 2 * u / (1 + 2 * u)

    def _combine(self, u: Any, near: Any, far: Any, stretch: Any) -> Any:
        """Turn a derivative of those three logarithms into the same derivative of the integrand's logarithm."""
        return (self.a - 1) * near + (self.b - 1) * far - (self.a + self.b - 2 + self.power) * stretch - self.rate * u

    def _peak(self) -> Any:
        """Find the u at which the integrand in ln u is largest, by bisection in ln u."""
        xp = namespace(*self)
        # The 1 is the Jacobian of ln u. A shape below 1 is raised to 1, to centre the nodes where the integrand curves.
        slope_offset = xp.maximum(2 - self.a, 1)

        def bisect(_: Any, bracket: tuple[Any, Any]) -> tuple[Any, Any]:
            low, middle_over_low = bracket
            middle = low * middle_over_low
            is_rising = self._combine(middle, *self._ratios(middle)) + slope_offset > 0
            return xp.where(is_rising, middle, low), xp.sqrt(middle_over_low)

        over_low = 1e3 * (self.rate + 2 * (self.a + self.b) + 4)
        high = (self.a + self.b + 4) / self.rate
        bracket = (1 / over_low, xp.sqrt(high) * xp.sqrt(over_low))
        peak, _ = _repeat(_BISECTIONS, bisect, bracket, on_host(*self))
        return peak

    def _grid(self) -> _Grid:
        xp = namespace(*self)
        u = self._peak()
        curvature = -self._combine(u, *(ratio * (1 - ratio) for ratio in self._ratios(u)))
        deviation = 1 / xp.sqrt(xp.maximum(curvature, 1))
        width = 2 * deviation

        # With a shape below 1, the integrand falls slowly to the left, until u drops below y.
        length_to_y = xp.where(self.y > 0, xp.log(1 + u / self.y), np.inf)
        slow_tail = xp.minimum(_DEPTH * xp.maximum(1 / self.a - 1, 0), length_to_y)
        left = xp.minimum(_REACH * deviation, _DEPTH) + xp.minimum(slow_tail, 1e15)
        right = xp.minimum(_REACH * deviation, xp.log(1 + 8 * deviation + _DEPTH / (self.rate * u)))
        first = -_asinh(left / width)
        last = _asinh(right / width)
        return _Grid(xp.log(u), width, first, (last - first) / (NODES - 1))

    def _at(self, log_u: Any) -> _Node:
        xp = namespace(*self)
        y = self.y
        u = xp.exp(log_u)
        shrink = reciprocal(1 + 2 * u)
        # z is the beta variable. On a bound it is u × shrink, and u may have underflowed where ln u has not.
        log_z = fast_log(xp.where(y > 0, y + u, 1.0) * shrink) + xp.where(y > 0, 0.0, log_u)
        log_z_complement = fast_log((1 - y + u) * shrink)
        term_a = self.a * (log_z - self.log_mu)
        term_b = self.b * (log_z_complement - self.log_complement)
        log_value = term_a + term_b + (log_u - log_z) - log_z_complement - u * self.rate
        factor = shrink
        for lower_power in (1, 2, 3):
            factor = factor * xp.where(self.power > lower_power, shrink, 1.0)
        mean_statistic = self.dlog_mu * term_a + self.dlog_complement * term_b
        return _Node(log_value, factor, (mean_statistic, term_a + term_b, u * self.rate))

    def _integrate(self, statistic_count: int) -> tuple[Any, Any]:
        """Return the integral's logarithm, and E[v vᵀ] under the integrand, for v = (1, the first few statistics)."""
        xp = namespace(*self)
        host = on_host(*self)
        grid = _constant(self, host)._grid()
        log_peak = _constant(self._at(grid.centre).log_value, host)
        offsets = np.arange(_NODES_AT_ONCE, dtype=log_peak.dtype).reshape(-1, *np.ones(log_peak.ndim, int))

        def add_nodes(group: Any, sums: Any) -> Any:
            indexes = offsets + xp.asarray(_NODES_AT_ONCE * group, offsets.dtype)
            rising = xp.exp(grid.first + grid.step * indexes)
            falling = reciprocal(rising)
            node = self._at(grid.centre + 0.5 * grid.width * (rising - falling))
            log_value, factor, *statistics = _together(
                node.log_value - log_peak, node.factor * (rising + falling), *node.statistics[:statistic_count]
            )
            weights = xp.exp(log_value) * factor
            vectors = xp.stack([xp.ones_like(weights), *statistics], axis=1)
            # The nodes are added one by one, because XLA's reductions over a short axis are slow.
            for weight, vector in zip(weights, vectors, strict=True):
                sums = sums + weight * vector[:, None] * vector
            return sums

        zeros = xp.zeros((1 + statistic_count, 1 + statistic_count, *log_peak.shape), log_peak.dtype)
        sums = _repeat(NODES // _NODES_AT_ONCE, add_nodes, zeros, host)
        total = sums[0, 0]
        return log_peak + xp.log(0.5 * grid.width * grid.step * total), sums / total

    def log_integral(self) -> Any:
        """Return the integral's logarithm, apart from the beta density's normaliser."""
        log_integral, _ = self._integrate(0)
        return log_integral

    def log_integral_and_moments(self) -> tuple[Any, list[Any], ByPair]:
        """Also return the means and covariances, under the integrand, of the three scores' statistics."""
        log_integral, moments = self._integrate(3)
        means = [moments[0, 1 + k] for k in range(3)]
        covariances = {(k, j): moments[1 + k, 1 + j] - means[k] * means[j] for k, j in pairs_of(3)}
        return log_integral, means, covariances
