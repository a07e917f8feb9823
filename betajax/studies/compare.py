"""Models side by side, where their likelihoods are of the same thing."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from betajax.errors import DataError
from betajax.inference.comparable import require_comparable
from betajax.results.fit import Fit
from betajax.results.prediction import Predictive

if TYPE_CHECKING:
    from betajax.bayes.posterior import Posterior


def _by_aic(table: pd.DataFrame, fits: Sequence[Any]) -> pd.DataFrame:
    for column in ("n_params", "loglik", "aic", "bic"):
        table[column] = [getattr(fit, column) for fit in fits]
    gaps = table["aic"] - table["aic"].min()
    odds = np.exp(-gaps / 2)
    return table.assign(delta_aic=gaps, weight=odds / odds.sum()).sort_values("aic")


def _by_leave_one_out(table: pd.DataFrame, posteriors: Sequence[Any]) -> pd.DataFrame:
    scores = [posterior.loo() for posterior in posteriors]
    pointwise = np.array([score.pointwise[~np.isnan(score.pointwise)] for score in scores])
    gaps = pointwise - pointwise[pointwise.sum(axis=1).argmax()]
    table = table.assign(
        elpd=[score.elpd for score in scores],
        delta_elpd=gaps.sum(axis=1),
        delta_stderr=gaps.std(axis=1) * np.sqrt(gaps.shape[1]),
        largest_pareto_k=[np.nanmax(score.pareto_k) for score in scores],
    )
    return table.sort_values("elpd", ascending=False)


def compare(results: "Mapping[str, Fit | Posterior] | Sequence[Fit | Posterior]") -> pd.DataFrame:
    """Rank fits by AIC, or posteriors by leave-one-out, best first.

    Args:
        results: A dict by name, or a list. They must be of the same rows and the same response.

    Example:
        bj.compare({"constant": simple, "varying": fit})
    """
    named: dict[Any, Any] = dict(results) if isinstance(results, Mapping) else dict(enumerate(results))
    models = list(named.values())
    if len(set(map(type, models))) != 1 or not isinstance(models[0], Predictive):
        raise DataError("Give one or more fits, or one or more posteriors. bj.evaluate compares across estimators.")
    require_comparable([model.schema for model in models], [model._training_rows for model in models])
    descriptions = [(model.schema.family.name, model.schema.formula) for model in models]
    table = pd.DataFrame(descriptions, pd.Index(named, name="model"), ["family", "formula"])
    return _by_aic(table, models) if isinstance(models[0], Fit) else _by_leave_one_out(table, models)
