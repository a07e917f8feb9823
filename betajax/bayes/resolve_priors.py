"""Users' priors, by submodel or by term, as arrays in the data's whitened coordinates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from betajax.bayes import priors
from betajax.bayes.prior_density import Kind, Prior
from betajax.core.likelihood import split
from betajax.data.dataset import Dataset
from betajax.data.names import terms_behind
from betajax.data.scales import column_moments, natural_scale
from betajax.errors import DataError
from betajax.messages.wording import require_choice

_WEAK_SCALE = 10.0
_KINDS = {
    priors.Normal: Kind.NORMAL,
    priors.Laplace: Kind.LAPLACE,
    priors.ARD: Kind.ARD,
    priors.Horseshoe: Kind.HORSESHOE,
}


def _by_term(given: Any) -> dict[str, Any]:
    if given is None:
        return {}
    return dict(given) if isinstance(given, Mapping) else {"*": given}


def _per_column(given: Any, dataset: Dataset, index: int) -> list[priors.AnyPrior | None]:
    """A column's own prior beats its term's, which beats its submodel's '*', which beats the submodel '*'."""
    submodel, columns = list(dataset.schema.terms.items())[index]
    terms = terms_behind(columns, dataset.schema.owners, index)
    by_submodel = given if isinstance(given, Mapping) else {"*": given}
    chosen = _by_term(by_submodel.get("*")) | _by_term(by_submodel.get(submodel))
    for name, prior in chosen.items():
        require_choice(f"term in the {submodel} submodel:", name, dict.fromkeys(["*", *terms, *columns]))
        if not isinstance(prior, priors.AnyPrior | None):
            raise DataError(f"A prior must be bj.Normal, bj.Laplace, bj.ARD or bj.Horseshoe, not {prior!r}.")
    return [chosen.get(column, chosen.get(term, chosen.get("*"))) for column, term in zip(columns, terms, strict=True)]


def _standardising(dataset: Dataset, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a matrix that standardises the user's coefficients, and which of them is the intercept.

    A slope is taken per standard deviation of its column, and the intercept at the columns' means.
    """
    means, deviations, varies, is_intercept = column_moments(dataset.design(index))
    # Without an intercept nothing can be centred, so a column's magnitude counts and not its standard deviation.
    scales = np.where(varies & is_intercept.any(), deviations, np.hypot(means, deviations))
    matrix = np.diag(np.where(scales > 0, scales, 1.0))
    matrix[is_intercept] = means
    return matrix, is_intercept


def _of_predictor(chosen: np.ndarray, dataset: Dataset, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return one predictor's part of the matrix, the location and the kinds, given the prior of each of its columns."""
    standardising, is_intercept = _standardising(dataset, index)
    centre, unit = natural_scale(dataset, index)
    matrix = np.zeros((len(chosen), len(chosen)))
    location = np.zeros(len(chosen))
    kinds = np.full(len(chosen), Kind.NORMAL, np.int32)
    for column, prior in enumerate(chosen):
        if isinstance(prior, priors.Normal | priors.Laplace):
            matrix[column, column] = 1 / prior.scale
            location[column] = prior.mean / prior.scale if isinstance(prior, priors.Normal) else 0.0
            kinds[column] = _KINDS[type(prior)]
        elif prior is None or is_intercept[column]:
            matrix[column] = standardising[column] / unit / _WEAK_SCALE
            location[column] = centre / unit / _WEAK_SCALE if is_intercept[column] else 0.0
        else:
            matrix[column] = standardising[column] / unit / prior.scale
            kinds[column] = _KINDS[type(prior)]
    return matrix, location, kinds


def resolve_prior(given: Any, dataset: Dataset) -> Prior:
    """`given` is None, a prior, or a dict by submodel whose values are either of those or a dict by term."""
    from scipy.linalg import block_diag

    schema = dataset.schema
    known = [*schema.terms, "*", "random"] if schema.effects else [*schema.terms, "*"]
    if isinstance(given, Mapping):
        for submodel in given:
            require_choice("submodel", submodel, known)
    # Users see several predictors, such as cutpoints, as one submodel.
    chosen = [prior for index in range(len(schema.terms)) for prior in _per_column(given, dataset, index)]
    by_predictor = split(np.array(chosen, object), schema.sizes)
    parts = [_of_predictor(columns, dataset, index) for index, columns in enumerate(by_predictor)]
    matrices, locations, kinds = zip(*parts, strict=True)
    kind = np.concatenate(kinds)
    in_submodel = np.repeat(np.eye(len(schema.sizes)), schema.sizes, axis=1)
    horseshoes = np.where(kind == Kind.HORSESHOE, in_submodel, 0.0)
    return Prior(block_diag(*matrices) @ dataset.basis, np.concatenate(locations), kind, horseshoes)


def sd_prior_scale(given: Any) -> float | None:
    """Return the scale of the half-normal prior on the random effects' standard deviations, if the user chose one."""
    prior = given.get("random") if isinstance(given, Mapping) else None
    if isinstance(prior, Mapping):
        prior = prior.get("*", prior)
    if prior is None:
        return None
    if not (isinstance(prior, priors.Normal) and prior.mean == 0):
        raise DataError("The prior for 'random' must be bj.Normal(scale), which is half-normal on each deviation.")
    return prior.scale


def describe_prior(given: Any) -> str:
    return "weak normal, scaled to the predictors" if given is None else repr(given)
