"""Sandwich errors, which hold when the family is wrong, or when the rows of a cluster go together."""

from dataclasses import replace
from typing import Any

import numpy as np

from betajax.core.small_sample import Correction
from betajax.data.dataset import Dataset
from betajax.data.folds import label_groups
from betajax.errors import DataError
from betajax.fitting.covariance import Covariance
from betajax.fitting.fitted import Errors, Fitted

_FEW_CLUSTERS = 20


def cluster_codes(dataset: Dataset, cluster: Any) -> np.ndarray:
    codes = label_groups(cluster, "clusters", dataset).codes
    if not codes.any():
        raise DataError("Every row is in one cluster. Clustered errors need at least two, and 20 or more to be good.")
    return codes


def with_sandwich(fitted: Fitted, cluster: Any) -> Fitted:
    """The fit's own covariance is the bread."""
    dataset, point, _ = fitted.training_for("A sandwich").dense()
    scores = dataset.weights * fitted.schema.family.scores(dataset.response, dataset.predictors(point))[0]
    contributions = np.concatenate([dataset.packed.matrix(k).T * score for k, score in enumerate(scores)])
    if cluster is not None:
        codes = cluster_codes(dataset, cluster)
        contributions = np.array([np.bincount(codes, row) for row in contributions])
    count = contributions.shape[1]
    plain = fitted.covariance_for("A sandwich")
    # The scores are whitened, so the bread has whitened columns and the user's rows.
    bread = plain.root @ dataset.whitened(plain.root).T
    if plain.own.any():
        bread += dataset.whitened(np.diag(plain.own)).T
    root = bread @ Covariance.from_matrix(contributions @ contributions.T).root

    notes = fitted.notes
    if cluster is None:
        df = max(count - fitted.schema.sizes[0], 1)
        inflation = np.sqrt(count / df)
    else:
        root *= np.sqrt(count / (count - 1))
        df = count - 1
        inflation = 1.0
        if count < _FEW_CLUSTERS:
            notes += (f"With only {count} clusters, these errors are themselves uncertain.",)
    size = len(fitted.params)
    return replace(
        fitted,
        covariance=Covariance.from_root(root),
        errors=Errors(fitted.errors.information, sandwich=True, clusters=None if cluster is None else count),
        notes=notes,
        small_sample=Correction(fitted.correction.bias, np.full(size, inflation), np.full(size, float(df))),
    )
