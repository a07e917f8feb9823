"""Users' priors, by submodel or by term, as arrays in the data's whitened coordinates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from betajax.bayes import priors
from betajax.bayes.prior_density import Kind, Prior
from betajax.data.dataset import Dataset
from betajax.data.names import terms_behind
from betajax.data.scales import natural_scale
from betajax.errors import DataError
from betajax.messages.wording import require_choice

_WEAK = 10.0
_KINDS = {
    priors.Normal: Kind.NORMAL,
    priors.Laplace: Kind.LAPLACE,
    priors.ARD: Kind.ARD,
    priors.Horseshoe: Kind.HORSESHOE,
}


def _by_term(given: Any) -> Mapping[str, Any]:
    return given if isinstance(given, Mapping) else {"*": given}


def _per_column(given: Any, dataset: Dataset, index: int) -> list[priors.AnyPrior | None]:
    """A column's own prior beats its term's, which beats its submodel's '*', which beats the submodel '*'."""
    submodel, names = list(dataset.schema.terms.items())[index]
    owners = terms_behind(names, dataset.schema.owners, index)
    chosen = given.get(submodel) if isinstance(given, Mapping) else given
    rest = given.get("*") if isinstance(given, Mapping) else None
    chosen = {key: value for one in (rest, chosen) if one is not None for key, value in _by_term(one).items()}
    for term, prior in chosen.items():
        require_choice(f"term in the {submodel} submodel:", term, dict.fromkeys(["*", *owners, *names]))
        if not isinstance(prior, priors.AnyPrior | None):
            raise DataError(f"A prior must be bj.Normal, bj.Laplace, bj.ARD or bj.Horseshoe, not {prior!r}.")
    return [chosen.get(name, chosen.get(owner, chosen.get("*"))) for name, owner in zip(names, owners, strict=True)]


def _standardising(dataset: Dataset, index: int) -> tuple[np.ndarray, np.ndarray]:
    """From the user's coefficients to slopes per standard deviation, and the predictor's mean for the intercept."""
    design = dataset.design(index)
    means, deviations = design.mean(axis=0), design.std(axis=0)
    sizes = np.hypot(means, deviations)
    constant = (deviations <= 1e-11 * sizes) & (sizes > 0)
    intercept = constant & (np.cumsum(constant) == 1)
    # Without an intercept nothing can be centred, so a column's size counts rather than its spread.
    scales = np.where(constant | ~intercept.any(), sizes, deviations)
    matrix = np.diag(np.where(scales > 0, scales, 1.0))
    matrix[intercept] = means
    return matrix, intercept


def resolve_prior(given: Any, dataset: Dataset) -> Prior:
    """`given` is None, a prior, or a dict by submodel of either of those or of a dict by term."""
    schema = dataset.schema
    for submodel in given if isinstance(given, Mapping) else ():
        require_choice("submodel", submodel, [*schema.terms, "*", *["random"] * bool(schema.effects)])
    chosen = [prior for index in range(len(schema.terms)) for prior in _per_column(given, dataset, index)]
    size, start = sum(schema.sizes), 0
    matrix, location, kinds = np.zeros((size, size)), np.zeros(size), np.zeros(size, np.int32)
    for index, terms in enumerate(schema.sizes):
        standardising, is_intercept = _standardising(dataset, index)
        centre, unit = natural_scale(dataset, index)
        for column, prior in enumerate(chosen[start : start + terms]):
            row, at = standardising[column] / unit, start + column
            if isinstance(prior, priors.Normal | priors.Laplace):
                row, location[at] = np.eye(terms)[column], getattr(prior, "mean", 0.0) / prior.scale
            elif prior is None or is_intercept[column]:
                prior, location[at] = priors.Normal(_WEAK), is_intercept[column] * centre / unit / _WEAK
            matrix[at, start : start + terms], kinds[at] = row / prior.scale, _KINDS[type(prior)]
        start += terms
    horseshoes = np.repeat(np.eye(len(schema.sizes)), schema.sizes, axis=1) * (kinds == Kind.HORSESHOE)
    return Prior(matrix @ dataset.basis, location, kinds, horseshoes)


def describe_prior(given: Any) -> str:
    return "weak normal, scaled to the predictors" if given is None else repr(given)
