"""Labels that users give to rows: folds, groups, clusters and conditions."""

from typing import Any

import numpy as np

from betajax.data.dataset import Dataset
from betajax.data.labels import Groups, group_rows
from betajax.data.tables import Selection, Table
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import require_whole


def label_groups(given: Any, what: str, dataset: Dataset) -> Groups:
    """For the rows used, from a column's name or one label per row of the user's table."""
    if isinstance(given, str):
        if dataset.table is None:
            raise DataError(f"A model from arrays has no column '{given}'. Pass one label per row.")
        table, name = dataset.table, given
    else:
        table, name = Table({what: given}), what
    if table.rows != sum(dataset.schema.counts):
        raise DataError(f"The {what} have {table.rows:,} labels, but the data has {sum(dataset.schema.counts):,} rows.")
    if table.incomplete([name])[dataset.positions].any():
        raise DataError(f"The {what} have missing labels. Give every row one.")
    rows = Selection(table, dataset.positions)
    rows.require_plausible_labels(name, numbers_too=False)
    return group_rows(rows[name])


def assign_folds(dataset: Dataset, folds: Any, groups: Any, seed: int) -> Groups:
    """`folds` is their number, or labels; `groups` are labels whose rows stay together."""
    require_whole("seed", seed, least=0)
    if isinstance(folds, str) or np.ndim(folds):
        if groups is not None:
            raise DataError("Give either your own folds or groups, not both.")
        found = label_groups(folds, "folds", dataset)
        if len(found.levels) < 2:
            raise DataError("Cross-validation needs at least two folds.")
    else:
        require_whole("number of folds", folds, least=2)
        codes = np.arange(len(dataset.positions)) if groups is None else label_groups(groups, "groups", dataset).codes
        if codes.max() + 1 < folds:
            raise DataError(
                f"There are {folds} folds but only {codes.max() + 1} {'rows' if groups is None else 'groups'}."
            )
        found = Groups(
            list(range(1, folds + 1)), np.random.default_rng(seed).permutation(codes.max() + 1)[codes] % folds
        )
    limits.require_within(limits.FOLDS, len(found.levels), "The number of folds", "Use fewer.")
    return found
