"""Labels that users give to rows: folds, groups, clusters and conditions."""

from typing import Any

import numpy as np

from betajax.data.dataset import Dataset
from betajax.data.labels import Groups, group_rows
from betajax.data.roles import declared_factor
from betajax.data.tables import Selection, Table
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import require_whole


def label_column(given: str, table: Table) -> str:
    """The column that an argument names, as "id" or as "factor(id)"."""
    return given if given in table else declared_factor(given) or given


def named_groups(given: str, rows: Selection) -> Groups:
    """The groups in a column. Labels that differ only in case are refused as slips, unless it is inside factor()."""
    name = label_column(given, rows.table)
    if name == given:
        rows.require_plausible_labels(name, numbers_too=False)
    return group_rows(rows.labels(name))


def label_groups(given: Any, what: str, dataset: Dataset) -> Groups:
    """The groups of the rows used, from a column's name or from one label per row of the user's table."""
    if not isinstance(given, str):
        table = Table({what: dataset.paired(given, what)})
        given = f"factor({what})"
    elif dataset.table is None:
        raise DataError(f"A model from arrays has no column '{given}'. Pass one label per row.")
    else:
        table = dataset.table
    if table.rows != sum(dataset.schema.counts):
        raise DataError(f"The {what} have {table.rows:,} labels, but the data has {sum(dataset.schema.counts):,} rows.")
    rows = Selection(table, dataset.positions)
    if rows.labels(label_column(given, table)).isna().any():
        raise DataError(f"The {what} have missing labels. Give every row one.")
    return named_groups(given, rows)


def assign_folds(dataset: Dataset, folds: Any, groups: Any, seed: int) -> Groups:
    """`folds` is their number, or labels. `groups` are labels whose rows stay together."""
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
        count = codes.max() + 1
        if count < folds:
            raise DataError(f"There are {folds} folds but only {count} {'rows' if groups is None else 'groups'}.")
        found = Groups(list(range(1, folds + 1)), np.random.default_rng(seed).permutation(count)[codes] % folds)
    limits.require_within(limits.FOLDS, len(found.levels), "The number of folds", "Use fewer.")
    return found
