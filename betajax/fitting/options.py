"""The options of a search for the maximum, checked, with any coefficients that the user gives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betajax.core.families import Family
from betajax.data.dataset import Dataset
from betajax.data.options import Information, Ranking
from betajax.data.schema import Schema
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import quoted, require_choice, require_whole
from betajax.runtime.devices import DEVICES

# One flat vector, or a dict by submodel of vectors, Series or dicts by term.
Coefficients = ArrayLike | Mapping[str, ArrayLike | Mapping[str, float]]

# Each choice of `cov`, and the information that it is built on.
COVARIANCES: dict[str, Information] = {
    "observed": "observed",
    "expected": "expected",
    "sandwich": "observed",
    "sandwich-expected": "expected",
}


class Search(NamedTuple):
    """The options of `Model.fit` that every estimator takes."""

    starts: int | np.ndarray | None  # how many, or their whitened points, or None for as many as are needed
    optimizer: str
    rank: Ranking
    information: Information
    seed: int
    device: str

    def starts_for(self, dataset: Dataset) -> int | np.ndarray | None:
        """A family's limit has fewer parameters than the user's own starts do."""
        return self.starts[:, : sum(dataset.schema.sizes)] if isinstance(self.starts, np.ndarray) else self.starts


def require_fit_options(family: Family, optimizer: str, information: str, rank: str, seed: int) -> None:
    require_choice("optimizer", optimizer, ("auto", "newton", "lbfgs"))
    require_choice("cov", information, ("observed", "expected"))
    if information == "expected" and not family.has_expected_information:
        raise DataError(f"The {family.name} family's expected information has no closed form. Use the observed one.")
    require_choice("rank", rank, ("mass", "loglik"))
    require_whole("seed", seed, least=0)


def count_starts(starts: Any, parameters: int) -> int | None:
    """None for "auto"."""
    if isinstance(starts, str) and starts == "auto":
        return None
    require_whole("number of starts", starts, least=1)
    most = min(limits.STARTS, limits.START_CELLS // parameters**2)
    limits.require_within(most, starts, "The number of starts", "Use fewer.")
    return int(starts)


def checked_search(
    dataset: Dataset, starts: Any, optimizer: str, rank: Ranking, information: Information, seed: int, device: str
) -> Search:
    require_fit_options(dataset.schema.family, "auto" if optimizer == "lbfgsb" else optimizer, information, rank, seed)
    require_choice("device", device, DEVICES)
    parameters = sum(dataset.schema.sizes)
    if not isinstance(starts, Mapping | pd.Series | np.ndarray | list | tuple):
        return Search(count_starts(starts, parameters), optimizer, rank, information, seed, device)
    is_single = isinstance(starts, Mapping | pd.Series) or not len(starts) or np.isscalar(starts[0])
    given = [starts] if is_single else starts
    count_starts(len(given), parameters)
    points = np.array([whitened_coefficients(dataset, start) for start in given])
    return Search(points, optimizer, rank, information, seed, device)


def whitened_coefficients(dataset: Dataset, given: Any) -> np.ndarray:
    return dataset.whitened(_as_vector(dataset.schema, given))


def _as_vector(schema: Schema, given: Any) -> np.ndarray:
    try:
        if isinstance(given, Mapping):
            for submodel in given:
                require_choice("submodel", submodel, schema.terms)
            parts = [_part(given.get(submodel, []), submodel, names) for submodel, names in schema.terms.items()]
            vector = np.concatenate(parts)
        else:
            vector = np.asarray(given, float)
    except DataError:
        raise
    except (TypeError, ValueError) as error:
        raise DataError(f"Coefficients must be numbers: {error}") from error
    if vector.shape != (sum(schema.sizes),) or not np.isfinite(vector).all():
        layout = " then ".join(f"{len(names)} for the {submodel}" for submodel, names in schema.terms.items())
        raise DataError(f"Expected {sum(schema.sizes)} finite coefficients ({layout}), but got shape {vector.shape}.")
    return vector


def _part(given: Any, submodel: str, names: tuple[str, ...]) -> np.ndarray:
    if isinstance(given, Mapping | pd.Series):
        given = [given[name] for name in names] if set(given.keys()) == set(names) else []
    values = np.atleast_1d(np.asarray(given, float))
    if values.shape != (len(names),):
        raise DataError(f"The {submodel} submodel needs one value for each of {quoted(names)}.")
    return values
