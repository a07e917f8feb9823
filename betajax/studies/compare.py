"""Models side by side, where their likelihoods are of the same thing."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from betajax.errors import DataError
from betajax.results.fit import Fit


def _dataset(result: Any) -> Any:
    return result.training and result.training.dataset if isinstance(result, Fit) else result.dataset


def require_comparable(results: Sequence[Any]) -> None:
    schemas = [result.schema for result in results]
    if len({schema.squeezed for schema in schemas}) > 1:
        raise DataError(
            "A likelihood of squeezed data is not one of the data itself. Compare by CRPS, with bj.evaluate."
        )
    if len({schema.counts.used for schema in schemas}) > 1:
        counts = " and ".join(dict.fromkeys(f"{schema.counts.used:,}" for schema in schemas))
        raise DataError(f"The models use different rows ({counts}). Drop the rows that any of them lacks, and refit.")
    if len({schema.rows_with_density for schema in schemas}) > 1:
        raise DataError(
            "Rows on a bound have a probability in some of these models and a density in others, so their likelihoods "
            "cannot be compared. Compare by CRPS, with bj.evaluate."
        )
    held = [dataset for dataset in map(_dataset, results) if dataset is not None]
    values = [np.array([one.schema.bounds.from_unit(one.response), one.weights]) for one in held]
    same_names = len({(schema.response, schema.weights) for schema in schemas}) == 1
    if not all(np.allclose(one, values[0], rtol=1e-9, atol=1e-12) for one in values) or not (
        len(held) == len(results) or same_names
    ):
        raise DataError(
            "The models have different responses or weights. Fit each to the same column, in the same units."
        )


def compare(results: Mapping[str, Any] | Sequence[Any]) -> pd.DataFrame:
    """Fits by AIC, or posteriors by leave-one-out, best first. Give a dict by name, or a list."""
    named = dict(results) if isinstance(results, Mapping) else dict(enumerate(results))
    kinds = {type(result).__name__ for result in named.values()}
    if kinds not in ({"Fit"}, {"Posterior"}):
        raise DataError("Give one or more fits, or one or more posteriors. bj.evaluate compares across estimators.")
    require_comparable(list(named.values()))
    table = pd.DataFrame(
        [(one.schema.family.name, one.schema.formula) for one in named.values()],
        pd.Index(named, name="model"),
        ["family", "formula"],
    )
    if kinds == {"Fit"}:
        for column in ("n_params", "loglik", "aic", "bic"):
            table[column] = [getattr(fit, column) for fit in named.values()]
        gap = table["aic"] - table["aic"].min()
        return table.assign(delta_aic=gap, weight=np.exp(-gap / 2) / np.exp(-gap / 2).sum()).sort_values("aic")
    scores = [posterior.loo() for posterior in named.values()]
    pointwise = np.array([one.pointwise[~np.isnan(one.pointwise)] for one in scores])
    gaps = pointwise - pointwise[pointwise.sum(axis=1).argmax()]
    return table.assign(
        elpd=[one.elpd for one in scores],
        delta_elpd=gaps.sum(axis=1),
        delta_stderr=gaps.std(axis=1) * np.sqrt(gaps.shape[1]),
        largest_pareto_k=[np.nanmax(one.pareto_k) for one in scores],
    ).sort_values("elpd", ascending=False)
