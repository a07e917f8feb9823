"""Beta families with mass on the bounds: what they share, and the two that are a beta between two point masses."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core.families.base import (
    MEAN,
    NEVER,
    PRECISION,
    ROUNDING_CURVATURE,
    Average,
    Family,
    Predictor,
    Predictors,
    Role,
    RowTerms,
    Support,
)
from betajax.core.families.beta import Beta, Response
from betajax.core.links import MEAN_LINKS
from betajax.core.special import fast_log
from betajax.runtime.backend import namespace

_LOGIT = MEAN_LINKS["logit"]
_START_ON_A_BOUND = 0.05


class Bounded(NamedTuple):
    interior: Response  # of ½ where y is on a bound
    low: Array  # each 0 or 1
    high: Array

    @property
    def inside(self) -> Array:
        return 1 - self.low - self.high


@dataclass(frozen=True)
class ClosedBeta(Beta):
    """A relative of the beta family on [0, 1]. With no mass on either bound, it is the beta family itself."""

    masses: tuple[bool, bool] = (True, True)  # whether the lower and the upper bound can occur

    support = Support.CLOSED_INTERVAL
    approximations = ()
    least_curvature = ROUNDING_CURVATURE

    @property
    def mean_needs(self) -> int:
        return len(self.submodels)

    @property
    def beta(self) -> Beta:
        return Beta(self.link, self.precision_link)

    def prepare(self, y: Array) -> Any:
        low, high = y <= 0, y >= 1
        return Bounded(self.beta.prepare(jnp.where(low | high, 0.5, y)), low.astype(y.dtype), high.astype(y.dtype))

    def location_of(self, y: Any) -> Any:
        return y + _START_ON_A_BOUND * (y <= 0) - _START_ON_A_BOUND * (y >= 1)


class BetaBetweenMasses(ClosedBeta):
    """y is on the lower bound, on the upper bound, or beta. A bound that cannot occur has no submodel."""

    mass_submodels: ClassVar[tuple[str, str]]
    never: ClassVar[tuple[float, float]]  # each one's predictor when its bound cannot occur

    @property
    def declared_predictors(self) -> tuple[Predictor, ...]:
        others = (Predictor(name, Role.OTHER) for name in self._present(self.mass_submodels))
        return (MEAN, PRECISION, *others)

    def settled(self, low: bool, high: bool) -> Family:
        return replace(self, masses=(low, high))

    def _present(self, pair: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(one for one, present in zip(pair, self.masses, strict=True) if present)

    def _all_four(self, predictors: Sequence[Any]) -> list[Any]:
        others = iter(predictors[2:])
        absent = predictors[0].__array_namespace__().asarray(self.never, dtype=predictors[0].dtype)
        return [*predictors[:2], *(next(others) if has else no for has, no in zip(self.masses, absent, strict=True))]

    @abstractmethod
    def _choice(self, response: Bounded, eta: Array, low: Array, high: Array) -> tuple[RowTerms, Array]:
        """The terms of the choice between the three outcomes, in all four predictors; and the chance of the middle."""

    @abstractmethod
    def _chances(self, xp: Any, eta: Any, low: Any, high: Any) -> tuple[Any, Any, Any]:
        """Of the lower bound, the interior and the upper bound, by the textbook formula."""

    def row_terms(self, response: Any, predictors: Sequence[Array]) -> RowTerms:
        eta, zeta, low, high = self._all_four(predictors)
        beta, inside = self.beta.row_terms(response.interior, (eta, zeta)), response.inside
        choice, chance = self._choice(response, eta, low, high)
        information, excess = dict(choice.information), dict(choice.excess)
        for pair, expected in beta.information.items():
            information[pair] = information.get(pair, 0.0) + chance * expected
            excess[pair] = excess.get(pair, 0.0) + inside * beta.excess[pair] + (inside - chance) * expected
        score = (choice.score[0] + inside * beta.score[0], inside * beta.score[1], *choice.score[2:])
        terms = RowTerms(choice.loglik + inside * beta.loglik, score, information, excess)
        return terms.only((0, 1, *self._present((2, 3))))

    def plain_log_density(self, y: Array, predictors: Sequence[Array]) -> Array:
        eta, zeta, low, high = self._all_four(predictors)
        at_low, middle, at_high = self._chances(jnp, eta, low, high)
        inside = (y > 0) & (y < 1)
        density = self.beta.plain_log_density(jnp.where(inside, y, 0.5), (eta, zeta))
        return jnp.log(jnp.where(inside, middle, jnp.where(y == 0, at_low, at_high))) + inside * density

    def _outcomes(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        eta, _, low, high = self._all_four(predictors)
        with np.errstate(over="ignore"):
            return self._chances(np, eta, low + 0 * eta, high + 0 * eta)

    def point_masses(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        return self._outcomes(predictors)[::2]

    def mean(self, predictors: Predictors) -> np.ndarray:
        _, middle, high = self._outcomes(predictors)
        return high + middle * self.beta.mean(predictors)

    def variance(self, predictors: Predictors) -> np.ndarray:
        (low, middle, high), mean = self._outcomes(predictors), self.mean(predictors)
        within = self.beta.variance(predictors) + (self.beta.mean(predictors) - mean) ** 2
        return low * mean**2 + middle * within + high * (1 - mean) ** 2

    def cdf(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        low, middle, _ = self._outcomes(predictors)
        return np.where(y < 0, 0.0, np.where(y >= 1, 1.0, low + middle * self.beta.cdf(y, predictors)))

    def quantile(self, probability: Any, predictors: Predictors) -> np.ndarray:
        low, middle, _ = self._outcomes(predictors)
        return self.beta.quantile(np.clip((probability - low) / np.maximum(middle, 1e-300), 0, 1), predictors)

    def simulate(self, generator: np.random.Generator, predictors: Predictors) -> np.ndarray:
        (low, high), chance = self.point_masses(predictors), generator.random(len(predictors[0]))
        return np.where(chance < low, 0.0, np.where(chance > 1 - high, 1.0, self.beta.simulate(generator, predictors)))


class OrderedBeta(BetaBetweenMasses):
    """P(y = 0) = logistic(lower - η) and P(y = 1) = logistic(η - upper)."""

    name = "ordered-beta"
    mass_submodels = ("lower", "upper")
    never = (-NEVER, NEVER)
    gathered_as = "cutpoints"

    @property
    def has_invalid_predictors(self) -> bool:
        return True

    def _choice(self, response: Bounded, eta: Array, low: Array, high: Array) -> tuple[RowTerms, Array]:
        below, above, inside = _LOGIT.expand(low - eta), _LOGIT.expand(eta - high), response.inside
        apart = -jnp.expm1(low - high)
        pull = jnp.exp(low - high) / apart
        middle = below.nu * above.nu * apart
        loglik = response.low * below.log_mu + response.high * above.log_mu
        loglik += inside * (below.log_nu + above.log_nu + jnp.log(apart))
        down, up = response.low * below.nu - inside * below.mu, response.high * above.nu - inside * above.mu

        def second(at_low: Any, within: Any, at_high: Any) -> dict[tuple[int, int], Any]:
            lower, upper = (at_low + within) * below.mu * below.nu, (at_high + within) * above.mu * above.nu
            gap = within * pull * (1 + pull)
            own = {(0, 0): lower + upper, (2, 2): lower + gap, (3, 3): upper + gap}
            return own | {(0, 2): -lower, (0, 3): -upper, (2, 3): -gap}

        score = (up - down, 0 * up, down - inside * pull, inside * pull - up)
        surprise = second(response.low - below.mu, inside - middle, response.high - above.mu)
        return RowTerms(loglik, score, second(below.mu, middle, above.mu), surprise), middle

    def _chances(self, xp: Any, eta: Any, low: Any, high: Any) -> tuple[Any, Any, Any]:
        def logistic(x: Any) -> Any:
            return jax.nn.sigmoid(x) if xp is jnp else _LOGIT.inverse(x)[0]

        middle = logistic(eta - low) * logistic(high - eta) * -xp.expm1(low - high)
        return logistic(low - eta), xp.where(low < high, middle, np.nan), logistic(eta - high)

    def nearest_valid(self, y: Array, predictors: Sequence[Array]) -> tuple[Sequence[Array], Any]:
        """Cutpoints that are not in order move a unit apart, except for one that the row's bound depends on."""
        if not all(self.masses):
            return predictors, True
        eta, zeta, lower, upper = predictors
        shift = jax.lax.stop_gradient(jnp.where(lower < upper, 0, lower - upper + 1))
        is_valid = jnp.where(self.is_density_at(y), lower < upper, lower <= upper)
        return [eta, zeta, lower - jnp.where(y > 0.5, shift, 0), upper + jnp.where(y > 0.5, 0, shift)], is_valid

    def other_targets(self, average: Average) -> tuple[Any, ...]:
        centre = average(self.location_of)
        eta = self.location_target(centre, centre)
        shares_below = (average(lambda y: y <= 0), average(lambda y: y < 1))
        return self._present([eta + _LOGIT.forward(share, 1 - share) for share in shares_below])


class InflatedBeta(BetaBetweenMasses):
    """`zero` and `one` are the log odds of each bound against the interior."""

    name = "inflated-beta"
    mass_submodels = ("zero", "one")
    never = (-NEVER, -NEVER)

    def _choice(self, response: Bounded, eta: Array, low: Array, high: Array) -> tuple[RowTerms, Array]:
        largest = jax.lax.stop_gradient(jnp.maximum(jnp.maximum(low, high), 0))
        odds = [jnp.exp(one - largest) for one in (low, 0.0, high)]
        total = odds[0] + odds[1] + odds[2]
        at_low, middle, at_high = (one / total for one in odds)
        loglik = response.low * low + response.high * high - largest - fast_log(total)
        information = {(2, 2): at_low * (middle + at_high), (2, 3): -at_low * at_high}
        information[3, 3] = at_high * (middle + at_low)
        score = (0 * loglik, 0 * loglik, response.low - at_low, response.high - at_high)
        return RowTerms(loglik, score, information, {}), middle

    def _chances(self, xp: Any, eta: Any, low: Any, high: Any) -> tuple[Any, Any, Any]:
        total = xp.logaddexp(0, xp.logaddexp(low, high))
        return xp.exp(low - total), xp.exp(-total), xp.exp(high - total)

    def start_weights(self, y: Any) -> Any:
        return self.is_density_at(y) + 1e-6

    def other_targets(self, average: Average) -> tuple[Any, ...]:
        inside = average(self.is_density_at)
        on_bounds = (average(lambda y: y <= 0), average(lambda y: y >= 1))
        return self._present([namespace(inside).log(share / inside) for share in on_bounds])
