"""The inflated beta family, in which each bound has odds of its own against the interior."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from betajax.core.families.between_masses import (
    BetaBetweenMasses,
    BetweenMassesDistribution,
    BetweenMassesLikelihood,
    BetweenMassesSettings,
    Outcomes,
)
from betajax.core.families.closed import ClosedStarts, ClosedStatistics
from betajax.core.families.row_likelihood import NEVER, RowTerms
from betajax.core.families.starting_values import Average
from betajax.core.special import fast_log, reciprocal
from betajax.runtime.backend import namespace

_START_WEIGHT_ON_A_BOUND = 1e-6


class InflatedLikelihood(BetweenMassesLikelihood):
    def _outcome_terms(
        self, statistics: ClosedStatistics, eta: Array, lower: Array, upper: Array
    ) -> tuple[RowTerms, Array]:
        # This is a softmax over (lower, 0, upper). Subtracting the largest keeps it from overflowing.
        largest = jax.lax.stop_gradient(jnp.maximum(jnp.maximum(lower, upper), 0))
        odds = Outcomes(jnp.exp(lower - largest), jnp.exp(-largest), jnp.exp(upper - largest))
        total = odds.lower + odds.inside + odds.upper
        over_total = reciprocal(total)
        expected = Outcomes(odds.lower * over_total, odds.inside * over_total, odds.upper * over_total)

        loglik = statistics.on_lower * lower + statistics.on_upper * upper - largest - fast_log(total)
        score = (0 * loglik, 0 * loglik, statistics.on_lower - expected.lower, statistics.on_upper - expected.upper)
        information = {
            (2, 2): expected.lower * (expected.inside + expected.upper),
            (2, 3): -expected.lower * expected.upper,
            (3, 3): expected.upper * (expected.inside + expected.lower),
        }
        return RowTerms(loglik, score, information, {}), expected.inside


class InflatedStarts(BetweenMassesSettings, ClosedStarts):
    def start_weights(self, y: Any) -> Any:
        return self.is_density_at(y) + _START_WEIGHT_ON_A_BOUND

    def other_targets(self, average: Average) -> tuple[Any, ...]:
        share_inside = average(self.is_density_at)
        shares_on_bounds = (average(lambda y: y <= 0), average(lambda y: y >= 1))
        xp = namespace(share_inside)
        return self._of_possible_bounds([xp.log(share / share_inside) for share in shares_on_bounds])


class InflatedDistribution(BetweenMassesDistribution):
    def _plain_probabilities(self, eta: Any, lower: Any, upper: Any) -> Outcomes:
        xp = namespace(eta, lower, upper)
        log_total = xp.logaddexp(0, xp.logaddexp(lower, upper))
        return Outcomes(xp.exp(lower - log_total), xp.exp(-log_total), xp.exp(upper - log_total))


class InflatedBeta(InflatedLikelihood, InflatedStarts, InflatedDistribution, BetaBetweenMasses):
    """`zero` and `one` are the log odds of each bound against the interior."""

    name = "inflated-beta"
    bound_submodels = ("zero", "one")
    when_impossible = (-NEVER, -NEVER)
