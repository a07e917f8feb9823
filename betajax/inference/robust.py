"""Fits that trust the model less: with the small-sample bias taken out, or with sandwich errors."""

from dataclasses import replace
from typing import Any

import numpy as np

from betajax.core.small_sample import Correction
from betajax.data.dataset import Dataset
from betajax.data.folds import label_groups
from betajax.errors import DataError, FitError
from betajax.fitting.bias import without_bias
from betajax.fitting.objective import evaluator
from betajax.messages.wording import counted
from betajax.results.fit import Fit
from betajax.results.training import Training, required

METHODS = {"correct": "bias-corrected maximum likelihood", "reduce": "bias-reduced maximum likelihood"}
_FEW_CLUSTERS = 20


def with_less_bias(fit: Fit, kind: Any) -> Fit:
    dataset, maximum, _ = required(fit.training, "Bias correction")
    family, size = fit.schema.family, len(maximum)
    if (point := without_bias(family, dataset.packed, maximum, kind)) is None:
        raise FitError(
            f"There is no {METHODS[kind]} estimate within the links' range. Use fewer terms or the log link."
        )
    found = evaluator(family, dataset.packed)(point, float(fit.cov == "observed"))
    value, _, curvature = found.scaled(dataset.total_weight)
    try:
        root = np.linalg.solve(np.linalg.cholesky(curvature), dataset.basis.T)
    except np.linalg.LinAlgError:
        raise FitError(
            "The observed information is indefinite at the corrected estimate. Use cov='expected'."
        ) from None
    return replace(
        fit,
        params=dataset.basis @ point,
        covariance=root.T @ root,
        loglik=float(value) + dataset.log_jacobian,
        method=METHODS[kind],
        training=Training(dataset, point),
        small_sample=Correction(np.zeros(size), np.ones(size), fit.correction.df),
    )


def cluster_codes(dataset: Dataset, cluster: Any) -> np.ndarray:
    codes = label_groups(cluster, "clusters", dataset).codes
    if not codes.any():
        raise DataError("Every row is in one cluster. Clustered errors need at least two, and 20 or more to be good.")
    return codes


def with_sandwich(fit: Fit, cluster: Any) -> Fit:
    """The fit's own covariance is the bread."""
    (dataset, point, _), size = required(fit.training, "A sandwich"), len(fit.params)
    scores = dataset.weights * fit.schema.family.scores(dataset.response, dataset.predictors(point))[0]
    codes = None if cluster is None else cluster_codes(dataset, cluster)
    columns = [(dataset.packed.matrix(k).T * score) for k, score in enumerate(scores)]
    meat = (
        np.concatenate(columns)
        if codes is None
        else np.array([np.bincount(codes, row) for part in columns for row in part])
    )
    assert fit.covariance is not None
    count, bread = meat.shape[1], np.linalg.solve(dataset.basis, fit.covariance).T  # from whitened scores
    covariance, notes = bread @ (meat @ meat.T) @ bread.T, fit.notes
    if codes is None:
        df = max(fit.nobs - fit.schema.sizes[0], 1)
        inflation, name = np.sqrt(fit.nobs / df), f"sandwich with the {fit.cov}"
    else:
        covariance *= count / (count - 1)
        df, inflation, name = count - 1, 1.0, f"sandwich over {counted(count, 'cluster')}, with the {fit.cov}"
        notes += (f"With only {count} clusters, these errors are themselves uncertain.",) * (count < _FEW_CLUSTERS)
    return replace(
        fit,
        covariance=covariance,
        cov=name,
        notes=notes,
        training=Training(dataset, point),
        small_sample=Correction(fit.correction.bias, np.full(size, inflation), np.full(size, float(df))),
    )
