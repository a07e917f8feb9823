"""The first part of a family: one row's log-likelihood, with closed-form derivatives in the predictors."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from jax import Array

from betajax.core.families.settings import FamilySettings
from betajax.core.links import Positive
from betajax.core.row_kernel import pairs_of
from betajax.errors import DataError

ROUNDING_CURVATURE = 1e-11  # Rounding alone can give a row this much curvature.
NEVER = 1e30  # These log odds rule an outcome out. They are infinite in effect, but keep derivatives finite.

ByPair = dict[tuple[int, int], Any]  # It has one value for each pair (k, j) of predictors with k ≤ j.


class RowTerms(NamedTuple):
    """A row's log-likelihood and its derivatives in the predictors."""

    loglik: Array
    score: tuple[Array, ...]
    information: ByPair  # This is the expected information, or a positive stand-in if that has no closed form.
    observed_minus_expected: ByPair  # Adding this to `information` gives minus the second derivatives.

    def with_spread_link(self, spread: Positive, place: int = 1) -> "RowTerms":
        """Apply the chain rule, from the logarithm of the spread to its predictor, which has this place."""

        def rescaled(second: ByPair) -> ByPair:
            return {pair: value * spread.dlog ** pair.count(place) for pair, value in second.items()}

        score = list(self.score)
        score[place] = score[place] * spread.dlog
        difference = rescaled(self.observed_minus_expected)
        difference[place, place] -= spread.d2log * self.score[place]
        return RowTerms(self.loglik, tuple(score), rescaled(self.information), difference)

    def for_predictors(self, kept: Sequence[int]) -> "RowTerms":
        """Keep the derivatives in some of the predictors. A second derivative that is not listed counts as zero."""

        def chosen(second: ByPair) -> ByPair:
            return {(k, j): second.get((kept[k], kept[j]), 0.0) for k, j in pairs_of(len(kept))}

        score = tuple(self.score[k] for k in kept)
        return RowTerms(self.loglik, score, chosen(self.information), chosen(self.observed_minus_expected))

    def curvature(self, k: int, j: int, observed: Any = 1.0) -> Any:
        """Return the observed information (`observed` = 1), the expected information (0), or a blend of the two."""
        pair = (min(k, j), max(k, j))
        return self.information[pair] + observed * self.observed_minus_expected[pair]


class RowLikelihood(FamilySettings):
    """These methods take JAX arrays, and are traced into the row kernel and the fused programs."""

    has_expected_information: ClassVar[bool] = True
    accuracy: ClassVar[float] = 1e-8  # This is the relative error of `row_terms`, which is larger for an integral.
    # A curvature in the mean below this, per row, may be numerical error on a plateau that has no maximum.
    least_curvature: ClassVar[float] = 0.0
    is_costly: ClassVar[bool] = False  # A costly row takes tens of times as long as a closed form does.

    @abstractmethod
    def prepare(self, y: Array) -> Any:
        """Return the statistics of the response that no parameter affects. A fused fit computes them once."""

    @abstractmethod
    def row_terms(self, statistics: Any, predictors: Sequence[Array]) -> RowTerms:
        """Return the closed forms, given what `prepare` returned.

        They must themselves be differentiable. Outside the parameter space, the log-likelihood must not be finite.
        """

    @abstractmethod
    def plain_log_density(self, y: Array, predictors: Sequence[Array]) -> Array:
        """Return the textbook formula, for `check_gradients` to differentiate. It shares no code with `row_terms`."""

    def nearest_valid(self, y: Array, predictors: Sequence[Array]) -> tuple[Sequence[Array], Any]:
        """Return predictors at which `row_terms` is finite, and whether its value there is the true one.

        Training by gradients uses this, since a network's outputs can leave the parameter space.
        """
        return predictors, True

    @property
    def has_bias_formula(self) -> bool:
        """Whether the observed information is linear in the scores, so that the next method exists."""
        return False

    def observed_minus_expected_per_score(self, predictors: Sequence[Array]) -> tuple[Any, Any, Any]:
        """Return `observed_minus_expected` as multiples of the scores.

        The entries (0, 0) and (0, 1) are divided by the location's score, and the entry (1, 1) by the spread's.
        """
        raise DataError(f"The {self.name} family has no formula for its bias.")
