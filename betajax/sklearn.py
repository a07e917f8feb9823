"""A scikit-learn regressor, for pipelines and grid searches."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from betajax.data.arrays import as_vector
from betajax.errors import DataError
from betajax.io.files import import_extra
from betajax.model import Model

import_extra("sklearn", "sklearn", "betajax.sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_ALIASED = 1e-9  # the share of a column's length that the earlier ones leave unexplained


def _independent(design: np.ndarray) -> np.ndarray:
    """Which columns are not combinations of earlier ones."""
    kept, basis = np.zeros(design.shape[1], bool), np.empty((0, min(design.shape)))
    for index, column in enumerate(np.transpose(np.linalg.qr(design, "r"))):
        rest = column - basis @ column @ basis
        rest -= basis @ rest @ basis
        if (length := np.linalg.norm(rest)) > _ALIASED * np.linalg.norm(column):
            kept[index], basis = True, np.vstack([basis, rest / length])
    return kept


class BetaRegressor(RegressorMixin, BaseEstimator):
    """Regression of a bounded target. `predict` gives its mean; `result_` is the whole `betajax.Fit`.

    family, link, bounds: as for `betajax.Model`. The default family follows each training set, so name one when
        only some rows touch a bound and the folds must agree.
    l1_budget: a limit on the sum of the mean's absolute standardised slopes.
    precision_features: the columns, by position or name, that also predict the precision, or "all".
    """

    def __init__(
        self,
        family: str | None = None,
        link: str | None = None,
        bounds: tuple[float, float] | None = None,
        l1_budget: float | None = None,
        precision_features: str | Sequence[int | str] | None = None,
        fit_intercept: bool = True,
    ) -> None:
        self.family, self.link, self.bounds, self.l1_budget = family, link, bounds, l1_budget
        self.precision_features, self.fit_intercept = precision_features, fit_intercept

    def _precision_columns(self) -> list[int]:
        given, count = self.precision_features, self.n_features_in_
        if isinstance(given, str) and given == "all":
            return list(range(count))
        known = {key: at for at in range(count) for key in (at, *getattr(self, "feature_names_in_", [])[at : at + 1])}
        wanted = [] if given is None else [given] if isinstance(given, str) else list(given)
        if unknown := [one for one in wanted if one not in known]:
            raise DataError(
                f"precision_features has {unknown}, which are not among the {count} columns' positions or names."
            )
        return [known[one] for one in wanted]

    def _designs(self, X: np.ndarray) -> list[np.ndarray]:
        ones = np.ones((len(X), 1))
        return [np.hstack([ones, X]) if self.fit_intercept else X, np.hstack([ones, X[:, self._precision_columns()]])]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "BetaRegressor":
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        weights = None if sample_weight is None else as_vector(sample_weight, "sample_weight", len(y))
        designs, used = self._designs(X), slice(None) if weights is None else weights != 0
        self._kept = [_independent(design[used]) for design in designs]
        if self.l1_budget is not None:
            self._kept[0][:] = True
        if not all(kept.all() for kept in self._kept) and self._kept[1].any():
            warnings.warn(
                "Some columns are combinations of earlier ones, as in a one-hot coding. Their coefficients are 0.",
                stacklevel=2,
            )
        chosen = [design[:, kept] if kept.any() else design for design, kept in zip(designs, self._kept, strict=True)]
        model = Model.from_arrays(y, *chosen, family=self.family, link=self.link, bounds=self.bounds, weights=weights)
        self.result_ = model.fit(l1_budget=self.l1_budget).without_training()
        coef = np.zeros(len(self._kept[0]))
        coef[self._kept[0]] = self.result_.coef["mean"]
        self.intercept_, self.coef_ = (float(coef[0]), coef[1:]) if self.fit_intercept else (0.0, coef)
        return self

    def predict(self, X: Any, what: str = "mean", q: Any = None) -> np.ndarray:
        """`what` and `q` are as for `Fit.predict`."""
        check_is_fitted(self)
        designs = self._designs(validate_data(self, X, dtype=np.float64, reset=False))
        return self.result_.predict(
            tuple(one[:, kept] for one, kept in zip(designs, self._kept, strict=True)), what, q=q
        )
