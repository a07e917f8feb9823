"""What the finishing step makes of an estimate. Inference works on this, and `Fit` shows it to users."""

import enum
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from betajax.core.small_sample import Correction
from betajax.data.dataset import Dataset
from betajax.data.options import Information
from betajax.data.schema import Schema
from betajax.errors import DataError
from betajax.fitting.covariance import Covariance
from betajax.messages.wording import counted

Held = TypeVar("Held")


class Estimator(enum.Enum):
    """The values are what summaries print and saved models hold."""

    MAXIMUM = "maximum likelihood"
    CONSTRAINED = "constrained maximum likelihood"
    BIAS_CORRECTED = "bias-corrected maximum likelihood"
    BIAS_REDUCED = "bias-reduced maximum likelihood"
    WITHIN_BUDGET = "maximum likelihood within an L1 budget"
    SELECTED = "maximum likelihood on selected terms"
    LAPLACE = "marginal likelihood (Laplace)"
    QUADRATURE = "marginal likelihood (adaptive quadrature)"
    LAPLACE_AND_QUADRATURE = "marginal likelihood (Laplace, adaptive quadrature)"

    @property
    def removes_bias(self) -> bool:
        return self in (Estimator.BIAS_CORRECTED, Estimator.BIAS_REDUCED)


class Errors(NamedTuple):
    """Where the covariance comes from."""

    information: Information = "observed"
    sandwich: bool = False
    clusters: int | None = None  # how many the sandwich is over

    def __str__(self) -> str:
        if self.clusters is not None:
            return f"sandwich over {counted(self.clusters, 'cluster')}, with the {self.information}"
        return f"sandwich with the {self.information}" if self.sandwich else self.information


class Maximum(NamedTuple):
    """One strict local maximum, in the user's units."""

    params: np.ndarray
    loglik: float
    log_mass: float


class Training(NamedTuple):
    """The data behind a result. It is not saved."""

    dataset: Dataset
    point: np.ndarray  # the estimate, in the data's whitened coordinates
    refit: Callable[[Dataset], "Fitted"] | None = None  # the same estimator on other data, if it is a free maximum

    def dense(self) -> "Training":
        """For the methods that need dense designs."""
        dataset = self.dataset.dense()
        if dataset is self.dataset:
            return self
        return Training(dataset, dataset.whitened(self.dataset.basis @ self.point), self.refit)


def required(held: Held | None, purpose: str) -> Held:
    if held is None:
        raise DataError(f"{purpose} needs the training rows, which a saved model does not hold. Fit it again.")
    return held


@dataclass(frozen=True, eq=False)
class Fitted:
    schema: Schema
    params: np.ndarray  # the user's coefficients, with all submodels joined
    _: KW_ONLY
    loglik: float
    estimator: Estimator
    covariance: Covariance | None  # None after selection, where the ordinary one would mislead
    errors: Errors
    small_sample: Correction | Callable[[], Correction]  # a function, if it is to be worked out on first use
    maxima: list[Maximum]  # the chosen one first
    notes: tuple[str, ...] = ()
    training: Training | None = None
    free_parameters: int | None = None  # if constraints or selection leave fewer than all
    active_constraints: tuple[str, ...] = ()
    random: Any = None  # `RandomEffects`, if the model has any

    @cached_property
    def correction(self) -> Correction:
        return self.small_sample() if callable(self.small_sample) else self.small_sample

    @property
    def stderr(self) -> np.ndarray:
        return np.full(len(self.params), np.nan) if self.covariance is None else np.sqrt(self.covariance.variances())

    @property
    def n_params(self) -> int:
        """Variances count too."""
        coefficients = len(self.params) if self.free_parameters is None else self.free_parameters
        return coefficients + len(self.schema.effects)

    @property
    def is_likelihood_maximum(self) -> bool:
        """Whether this is the free maximum, with errors that trust the likelihood."""
        return self.free_parameters is None and not self.estimator.removes_bias and not self.errors.sandwich

    def training_for(self, purpose: str) -> Training:
        return required(self.training, purpose)

    def covariance_for(self, purpose: str) -> Covariance:
        if self.covariance is None:
            raise DataError(
                f"{purpose} needs standard errors, which selection leaves invalid. Fit the terms to new rows."
            )
        return self.covariance
