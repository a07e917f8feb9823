"""A scikit-learn regressor, for pipelines and grid searches."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from betajax.data.arrays import as_vector
from betajax.data.options import FamilyName, LinkName, Prediction
from betajax.data.pairing import in_order_of, index_of, is_default
from betajax.errors import DataError
from betajax.io.files import import_extra
from betajax.messages import limits
from betajax.model import Model

import_extra("sklearn", "sklearn", "betajax.sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_ALIASED = 1e-9  # the share of a column's length that the earlier ones leave unexplained


def _independent(design: np.ndarray) -> np.ndarray:
    """Which columns are not combinations of earlier ones."""
    kept = np.zeros(design.shape[1], bool)
    basis = np.empty((0, min(design.shape)))
    for index, column in enumerate(np.transpose(np.linalg.qr(design, "r"))):
        rest = column - basis @ column @ basis
        rest -= basis @ rest @ basis
        if (length := np.linalg.norm(rest)) > _ALIASED * np.linalg.norm(column):
            kept[index] = True
            basis = np.vstack([basis, rest / length])
    return kept


def _paired(X: Any, values: Any, what: str) -> Any:
    """Pair by the index where both sides have labels. A transformer's output often has a default index instead."""
    index = index_of(X)
    own = index_of(values)
    if index is None or own is None or index.equals(own):
        return values
    if not is_default(index) and not is_default(own):
        return in_order_of(index, values, what)
    if len(own) == len(index) and own.isin(index).all() and index.isin(own).all():
        raise DataError(
            f"X and the {what} hold the same rows in different orders. Align them, or pass NumPy arrays to pair rows "
            "by position."
        )
    return values


class BetaRegressor(RegressorMixin, BaseEstimator):
    """Regression of a bounded target. After `fit` it has `coef_`, `intercept_` and the whole `Fit` as `result_`.

    family: as for `betajax.Model`. The default follows each training set, so name one when only some rows touch a
        bound and the folds must agree.
    link: the mean's link. The default is "logit", or "identity" for the gaussian family.
    bounds: the ends of the target's scale, if they are not 0 and 1.
    l1_budget: a limit on the sum of the mean's absolute standardised slopes.
    precision_features: the columns, by position or name, that also predict the precision, or "all".
    fit_intercept: whether the mean has an intercept. The precision always has one.

    Example:
        make_pipeline(StandardScaler(), BetaRegressor(bounds=(1, 5))).fit(X, y).predict(new)
    """

    def __init__(
        self,
        family: FamilyName | None = None,
        link: LinkName | None = None,
        bounds: tuple[float, float] | None = None,
        l1_budget: float | None = None,
        precision_features: str | Sequence[int | str] | None = None,
        fit_intercept: bool = True,
    ) -> None:
        self.family = family
        self.link = link
        self.bounds = bounds
        self.l1_budget = l1_budget
        self.precision_features = precision_features
        self.fit_intercept = fit_intercept

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _precision_columns(self) -> list[int]:
        given = self.precision_features
        count = self.n_features_in_
        if isinstance(given, str) and given == "all":
            return list(range(count))
        places: dict[int | str, int] = {place: place for place in range(count)}
        places |= {name: place for place, name in enumerate(getattr(self, "feature_names_in_", []))}
        wanted = [] if given is None else [given] if isinstance(given, str) else list(given)
        if unknown := [feature for feature in wanted if feature not in places]:
            raise DataError(
                f"precision_features has {unknown}, which are not among the {count} columns' positions or names."
            )
        return [places[feature] for feature in wanted]

    def _designs(self, X: Any) -> list[np.ndarray]:
        if not isinstance(X, np.ndarray):
            cells = X.shape[0] * X.shape[1]
            limits.require_within(limits.DESIGN_CELLS, cells, "The sparse X's rows × columns", "Use fewer features.")
            X = X.toarray()
        ones = np.ones((len(X), 1))
        return [np.hstack([ones, X]) if self.fit_intercept else X, np.hstack([ones, X[:, self._precision_columns()]])]

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> "BetaRegressor":
        """Fit by maximum likelihood.

        X: the features, as (rows, features). A sparse matrix is made dense.
        y: the target.
        sample_weight: one weight per row.
        """
        sample_weight = _paired(X, sample_weight, "sample_weight")
        features, target = validate_data(
            self,
            X,
            _paired(X, y, "target"),
            accept_sparse="csr",
            dtype=np.float64,
            y_numeric=True,
            ensure_min_samples=2,
        )
        weights = None if sample_weight is None else as_vector(sample_weight, "sample_weight", len(target))
        designs = self._designs(features)
        used = slice(None) if weights is None else weights != 0
        self._kept = [_independent(design[used]) for design in designs]
        if self.l1_budget is not None:
            self._kept[0][:] = True
        if not all(kept.all() for kept in self._kept) and self._kept[1].any():
            warnings.warn(
                "Some columns are combinations of earlier ones, as in a one-hot coding. Their coefficients are 0.",
                stacklevel=2,
            )
        chosen = [design[:, kept] if kept.any() else design for design, kept in zip(designs, self._kept, strict=True)]
        model = Model.from_arrays(
            target, *chosen, family=self.family, link=self.link, bounds=self.bounds, weights=weights
        )
        self.result_ = model.fit(l1_budget=self.l1_budget).without_training()
        coef = np.zeros(len(self._kept[0]))
        coef[self._kept[0]] = self.result_.coef["mean"]
        self.intercept_, self.coef_ = (float(coef[0]), coef[1:]) if self.fit_intercept else (0.0, coef)
        return self

    def predict(self, X: ArrayLike, what: Prediction = "mean", q: float | Sequence[float] | None = None) -> np.ndarray:
        """Predict each row, in the target's own units.

        X: the features, as in `fit`.
        what: which property of the target's distribution.
        q: the probability of a "quantile". A list gives a column each.
        """
        check_is_fitted(self)
        designs = self._designs(validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False))
        chosen = tuple(design[:, kept] for design, kept in zip(designs, self._kept, strict=True))
        return self.result_.predict(chosen, what, q=q)
