"""Values given per row, put in the order of the rows. Where both sides have a pandas index, that pairs them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from betajax.errors import DataError
from betajax.messages.wording import quoted

_HASHED = "(hashed labels)"


def index_of(values: Any) -> pd.Index | None:
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None


def is_default(index: pd.Index) -> bool:
    """Whether an index only counts the rows."""
    return index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index)))


def hashed(index: pd.Index) -> pd.Index:
    """An index that still pairs rows, but gives no label away."""
    if index.name == _HASHED or is_default(index):
        return index
    return pd.Index(pd.util.hash_array(_texts(index).to_numpy()), name=_HASHED)


def _texts(index: pd.Index) -> pd.Index:
    return pd.Index(list(map(str, index)), object)


def common_index(inputs: Iterable[Any]) -> pd.Index | None:
    """The index that gives the rows their order: the first, unless it only counts rows that another one names."""
    indexes = [index for index in map(index_of, inputs) if index is not None]
    if len(indexes) > 1 and is_default(indexes[0]):
        for index in indexes[1:]:
            if not index.equals(indexes[0]) and not _texts(index).isin(_texts(indexes[0])).any():
                return index
    return indexes[0] if indexes else None


def in_order_of(index: pd.Index | None, values: Any, what: str) -> Any:
    """A Series or data frame with its rows in the order of `index`. Anything else is paired by position."""
    own = index_of(values)
    if index is None or own is None or own.equals(index):
        return values
    has_default = is_default(own) or is_default(index)
    if index.name == _HASHED:
        own = pd.Index(pd.util.hash_array(_texts(own).to_numpy()))
    elif own.dtype.kind != index.dtype.kind and not own.isin(index).any():
        own = _texts(own)
        index = _texts(index)
    if own.equals(index) or (has_default and not own.isin(index).any()):
        return values
    if own.is_unique and index.is_unique and len(own) == len(index):
        order = own.get_indexer(index)
        if (order >= 0).all():
            return values.iloc[order]
    raise DataError(
        f"The index of the {what} does not match the rows'. {describe_mismatch(index, own, 'rows', what)} "
        "Make the indexes agree, or pass a NumPy array to pair by position."
    )


def describe_mismatch(first: pd.Index, second: pd.Index, first_name: str, second_name: str) -> str:
    """Examples of the labels that keep two sets of rows from being paired."""
    sides = ((first, second, first_name), (second, first, second_name))
    sentences = [
        f"Only in the {name}: {quoted(unmatched, 4)}."
        for own, other, name in sides
        if len(unmatched := own[~np.asarray(own.isin(other))].unique())
    ]
    sentences += [
        f"These occur more than once in the {name}: {quoted(own[own.duplicated()].unique(), 4)}."
        for own, _, name in sides
        if not own.is_unique
    ]
    return " ".join(sentences)


def in_common_order(inputs: dict[str, Any]) -> dict[str, Any]:
    """Several inputs, by the names that messages give them, with their rows in one order."""
    index = common_index(inputs.values())
    return {what: in_order_of(index, values, what) for what, values in inputs.items()}
