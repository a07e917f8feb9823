"""What the ordered and inflated beta families share: a response is on one of the bounds, or else it is beta.

Each bound has a predictor of its own. A bound that cannot occur has none, and a constant takes its place.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from betajax.core.families.base import Family
from betajax.core.families.closed import ClosedLikelihood, ClosedSettings, ClosedStatistics, cdf_on_closed_interval
from betajax.core.families.predictive import PredictiveDistribution, Predictors
from betajax.core.families.row_likelihood import RowTerms
from betajax.core.families.settings import MEAN, PRECISION, Predictor, Role


class Outcomes(NamedTuple):
    """One value for each of the three outcomes, such as its probability."""

    lower: Any
    inside: Any
    upper: Any


class BetweenMassesSettings(ClosedSettings):
    bound_submodels: ClassVar[tuple[str, str]]
    when_impossible: ClassVar[tuple[float, float]]  # These constants stand for the predictors of impossible bounds.

    @property
    def declared_predictors(self) -> tuple[Predictor, ...]:
        others = (Predictor(name, Role.OTHER) for name in self._of_possible_bounds(self.bound_submodels))
        return (MEAN, PRECISION, *others)

    def _of_possible_bounds(self, per_bound: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(value for value, is_possible in zip(per_bound, self.masses, strict=True) if is_possible)

    def _all_four(self, predictors: Sequence[Any]) -> list[Any]:
        """Return the predictors of the mean, the precision, the lower bound and the upper bound."""
        eta, zeta, *of_bounds = predictors
        for bound, is_possible in enumerate(self.masses):
            if not is_possible:
                constant = eta.__array_namespace__().asarray(self.when_impossible[bound], dtype=eta.dtype)
                of_bounds.insert(bound, constant)
        return [eta, zeta, *of_bounds]

    @abstractmethod
    def _plain_probabilities(self, eta: Any, lower: Any, upper: Any) -> Outcomes:
        """Return the outcomes' probabilities by the textbook formula, for NumPy or JAX arrays."""


class BetweenMassesLikelihood(BetweenMassesSettings, ClosedLikelihood):
    @abstractmethod
    def _outcome_terms(
        self, statistics: ClosedStatistics, eta: Array, lower: Array, upper: Array
    ) -> tuple[RowTerms, Array]:
        """Return the terms of the outcome's log-probability in all four predictors, and the interior's probability."""

    def row_terms(self, statistics: ClosedStatistics, predictors: Sequence[Array]) -> RowTerms:
        eta, zeta, lower, upper = self._all_four(predictors)
        inside = statistics.inside
        beta = self.beta.row_terms(statistics.interior, (eta, zeta))
        outcome, inside_probability = self._outcome_terms(statistics, eta, lower, upper)

        information = dict(outcome.information)
        difference = dict(outcome.observed_minus_expected)
        for pair, expected in beta.information.items():
            information[pair] = information.get(pair, 0.0) + inside_probability * expected
            difference[pair] = difference.get(pair, 0.0) + inside * beta.observed_minus_expected[pair]
            difference[pair] += (inside - inside_probability) * expected

        outcome_mean_score, _, lower_score, upper_score = outcome.score
        beta_mean_score, precision_score = beta.score
        score = (outcome_mean_score + inside * beta_mean_score, inside * precision_score, lower_score, upper_score)
        terms = RowTerms(outcome.loglik + inside * beta.loglik, score, information, difference)
        return terms.for_predictors((0, 1, *self._of_possible_bounds((2, 3))))

    def plain_log_density(self, y: Array, predictors: Sequence[Array]) -> Array:
        eta, zeta, lower, upper = self._all_four(predictors)
        probabilities = self._plain_probabilities(eta, lower, upper)
        inside = (y > 0) & (y < 1)
        of_bound = jnp.where(y == 0, probabilities.lower, probabilities.upper)
        beta_log_density = self.beta.plain_log_density(jnp.where(inside, y, 0.5), (eta, zeta))
        return jnp.log(jnp.where(inside, probabilities.inside, of_bound)) + inside * beta_log_density


class BetweenMassesDistribution(BetweenMassesSettings, PredictiveDistribution):
    def _probabilities(self, predictors: Predictors) -> Outcomes:
        eta, _, lower, upper = self._all_four(predictors)
        per_row = 0 * eta  # Adding this gives a constant the rows' shape, and passes on a missing row's NaN.
        with np.errstate(over="ignore"):
            return self._plain_probabilities(eta, lower + per_row, upper + per_row)

    def point_masses(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        probabilities = self._probabilities(predictors)
        return probabilities.lower, probabilities.upper

    def mean(self, predictors: Predictors) -> np.ndarray:
        probabilities = self._probabilities(predictors)
        return probabilities.upper + probabilities.inside * self.beta.mean(predictors)

    def variance(self, predictors: Predictors) -> np.ndarray:
        lower, inside, upper = self._probabilities(predictors)
        mean = self.mean(predictors)
        squared_error_inside = self.beta.variance(predictors) + (self.beta.mean(predictors) - mean) ** 2
        return lower * mean**2 + inside * squared_error_inside + upper * (1 - mean) ** 2

    def cdf(self, y: np.ndarray, predictors: Predictors) -> np.ndarray:
        lower, inside, _ = self._probabilities(predictors)
        return cdf_on_closed_interval(y, lower + inside * self.beta.cdf(y, predictors))

    def quantile(self, probability: Any, predictors: Predictors) -> np.ndarray:
        lower, inside, _ = self._probabilities(predictors)
        given_inside = np.clip((probability - lower) / np.maximum(inside, 1e-300), 0, 1)
        return self.beta.quantile(given_inside, predictors)

    def simulate(self, generator: np.random.Generator, predictors: Predictors) -> np.ndarray:
        lower, _, upper = self._probabilities(predictors)
        uniform = generator.random(len(lower))
        interior = self.beta.simulate(generator, predictors)
        return np.where(uniform < lower, 0.0, np.where(uniform > 1 - upper, 1.0, interior))


class BetaBetweenMasses(BetweenMassesSettings, Family):
    """With neither bound possible, such a family is the beta family itself."""

    def for_bounds_reached(self, low: bool, high: bool) -> Family:
        return replace(self, masses=(low, high))
