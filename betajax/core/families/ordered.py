"""The ordered beta family, in which the mean's predictor and two cutpoints decide whether y is on a bound."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core.families.between_masses import (
    BetaBetweenMasses,
    BetweenMassesDistribution,
    BetweenMassesLikelihood,
    BetweenMassesSettings,
    Outcomes,
)
from betajax.core.families.closed import ClosedStarts, ClosedStatistics
from betajax.core.families.row_likelihood import NEVER, ByPair, RowTerms
from betajax.core.families.starting_values import Average
from betajax.core.links import MEAN_LINKS
from betajax.core.special import reciprocal
from betajax.runtime.backend import namespace, on_host

_LOGIT = MEAN_LINKS["logit"]


class OrderedLikelihood(BetweenMassesLikelihood):
    def _outcome_terms(
        self, statistics: ClosedStatistics, eta: Array, lower: Array, upper: Array
    ) -> tuple[RowTerms, Array]:
        observed = Outcomes(statistics.on_lower, statistics.inside, statistics.on_upper)
        below = _LOGIT.expand(lower - eta)
        above = _LOGIT.expand(eta - upper)
        # The interior's probability is a product of three factors, and the cutpoints' gap gives the third.
        gap_factor = -jnp.expm1(lower - upper)
        dlog_gap_factor = jnp.exp(lower - upper) * reciprocal(gap_factor)
        expected = Outcomes(below.mu, below.complement * above.complement * gap_factor, above.mu)

        loglik = observed.lower * below.log_mu + observed.upper * above.log_mu
        loglik += observed.inside * (below.log_complement + above.log_complement + jnp.log(gap_factor))

        # These are the derivatives in lower - η, in η - upper, and in the gap.
        below_score = observed.lower * below.complement - observed.inside * below.mu
        above_score = observed.upper * above.complement - observed.inside * above.mu
        gap_score = observed.inside * dlog_gap_factor
        score = (above_score - below_score, 0 * above_score, below_score - gap_score, gap_score - above_score)

        def information_given(weights: Outcomes) -> ByPair:
            """The information is linear in the outcomes' indicators, which these weights replace."""
            in_below = (weights.lower + weights.inside) * below.mu * below.complement
            in_above = (weights.upper + weights.inside) * above.mu * above.complement
            in_gap = weights.inside * dlog_gap_factor * (1 + dlog_gap_factor)
            return {
                (0, 0): in_below + in_above,
                (0, 2): -in_below,
                (0, 3): -in_above,
                (2, 2): in_below + in_gap,
                (2, 3): -in_gap,
                (3, 3): in_above + in_gap,
            }

        residuals = Outcomes(*map(jnp.subtract, observed, expected))
        return RowTerms(loglik, score, information_given(expected), information_given(residuals)), expected.inside

    def nearest_valid(self, y: Array, predictors: Sequence[Array]) -> tuple[Sequence[Array], Any]:
        """Move cutpoints that are out of order a unit apart. The one that the row's bound depends on stays."""
        if not all(self.masses):
            return predictors, True
        eta, zeta, lower, upper = predictors
        shift = jax.lax.stop_gradient(jnp.where(lower < upper, 0, lower - upper + 1))
        moved_lower = lower - jnp.where(y > 0.5, shift, 0)
        moved_upper = upper + jnp.where(y > 0.5, 0, shift)
        is_valid = jnp.where(self.is_density_at(y), lower < upper, lower <= upper)
        return [eta, zeta, moved_lower, moved_upper], is_valid


class OrderedStarts(BetweenMassesSettings, ClosedStarts):
    def other_targets(self, average: Average) -> tuple[Any, ...]:
        centre = average(self.location_of)
        eta = self.location_target(centre, centre)
        shares_below = (average(lambda y: y <= 0), average(lambda y: y < 1))
        return self._of_possible_bounds([eta + _LOGIT.forward(share, 1 - share) for share in shares_below])


def _plain_logistic(x: Any) -> Any:
    if not on_host(x):
        return jax.nn.sigmoid(x)
    mu, _ = _LOGIT.inverse(x)
    return mu


class OrderedDistribution(BetweenMassesDistribution):
    def _plain_probabilities(self, eta: Any, lower: Any, upper: Any) -> Outcomes:
        xp = namespace(eta, lower, upper)
        inside = _plain_logistic(eta - lower) * _plain_logistic(upper - eta) * -xp.expm1(lower - upper)
        inside = xp.where(lower < upper, inside, np.nan)
        return Outcomes(_plain_logistic(lower - eta), inside, _plain_logistic(eta - upper))


class OrderedBeta(OrderedLikelihood, OrderedStarts, OrderedDistribution, BetaBetweenMasses):
    """P(y = 0) = logistic(lower - η), and P(y = 1) = logistic(η - upper)."""

    name = "ordered-beta"
    bound_submodels = ("lower", "upper")
    when_impossible = (-NEVER, NEVER)
    others_submodel = "cutpoints"

    @property
    def has_invalid_predictors(self) -> bool:
        return True
