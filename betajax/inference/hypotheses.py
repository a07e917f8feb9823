"""Wald and likelihood-ratio tests of terms and of nested models."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from betajax.core.small_sample import Correction
from betajax.data.names import find_terms, name_terms
from betajax.errors import DataError
from betajax.inference import tests as inference
from betajax.messages.wording import quoted, require_choice
from betajax.results.fit import Fit
from betajax.results.labels import full_index
from betajax.results.training import required
from betajax.studies.compare import require_comparable


class Test(NamedTuple):
    """The statistic is the plain chi-squared one, on `df` degrees of freedom, whether or not p is corrected."""

    statistic: float
    df: int
    p_value: float


def _named(fit: Fit) -> dict[str, Any]:
    return name_terms(fit.schema.terms, fit.schema.owners)


def _columns(fit: Fit, terms: str | Sequence[str]) -> list[int]:
    if not (columns := sorted({column for term in find_terms(terms, _named(fit)) for column in term.columns})):
        raise DataError("Name at least one term to test.")
    return columns


def _beyond(fit: Fit, smaller: Fit, must_match: bool) -> list[int]:
    """The coefficients that `smaller` lacks."""
    require_comparable([fit, smaller])
    ours, theirs = full_index(fit.schema), full_index(smaller.schema)
    if fit.schema.family != smaller.schema.family or not set(smaller.schema.effects) <= set(fit.schema.effects):
        raise DataError("Nested models share their family, links and the smaller one's random effects. Use bj.compare.")
    if smaller.n_params >= fit.n_params:
        raise DataError("Call this on the larger model, and pass the one with fewer parameters.")
    same_offsets = [one.part.offsets for one in fit.schema.encoders] == [
        one.part.offsets for one in smaller.schema.encoders
    ]
    by_name = theirs.isin(ours).all() and same_offsets and fit.schema.formula is not None
    if not (_spans(fit, smaller) if fit.training and smaller.training else by_name) or (must_match and not by_name):
        extra = quoted(".".join(pair) for pair in theirs.difference(ours)) or "its columns and offsets"
        raise DataError(f"The models are not nested: the larger one does not hold {extra}. Use bj.compare.")
    return np.flatnonzero(~ours.isin(theirs)).tolist()


def _spans(fit: Fit, smaller: Fit) -> bool:
    ours, theirs = (required(one.training, "A test").dataset for one in (fit, smaller))
    for k, (wide, narrow) in enumerate(zip(ours.matrices(), theirs.matrices(), strict=True)):
        shift = sum(0.0 if one.offset is None else sign * one.offset for sign, one in ((1, narrow), (-1, wide)))
        columns = np.column_stack([theirs.packed.matrix(k), shift + np.zeros(fit.nobs)])
        basis = ours.packed.matrix(k)
        if np.abs(columns - basis @ np.linalg.lstsq(basis, columns)[0]).max() > 1e-6 * np.abs(columns).max():
            return False
    return True


def _correction(fit: Fit, columns: Sequence[int]) -> Correction:
    return Correction(*(field[list(columns)] for field in fit.correction))


def wald_test(fit: Fit, terms: "str | Sequence[str] | Fit", asymptotic: bool) -> Test:
    from scipy.special import chdtrc, fdtrc

    if isinstance(terms, Fit) and terms.schema.effects != fit.schema.effects:
        raise DataError("A variance of zero is on the edge of its range, where a Wald test fails. Use lr_test.")
    columns = _beyond(fit, terms, must_match=True) if isinstance(terms, Fit) else _columns(fit, terms)
    covariance, count = fit.known_covariance("A Wald test")[np.ix_(columns, columns)], len(columns)
    scale = np.sqrt(covariance.diagonal())
    if not count or not scale.all() or np.linalg.cond(correlation := covariance / scale / scale[:, None]) > 1e12:
        raise DataError(
            "These coefficients' covariance is singular: constraints fix them, or there are too few clusters."
        )

    def squared_length(values: np.ndarray) -> float:
        return float(values / scale @ np.linalg.solve(correlation, values / scale))

    statistic = squared_length(fit.params[columns])
    if asymptotic:
        return Test(statistic, count, float(chdtrc(count, statistic)))
    bias, inflation, df = _correction(fit, columns)
    return Test(
        statistic,
        count,
        float(fdtrc(count, df.min(), squared_length((fit.params[columns] - bias) / inflation) / count)),
    )


def lr_test(fit: Fit, terms: "str | Sequence[str] | Fit", asymptotic: bool) -> Test:
    from scipy.special import chdtrc

    if not all(one.is_likelihood_maximum for one in (fit, *[terms] * isinstance(terms, Fit))):  # type: ignore[union-attr]
        raise DataError(
            "A likelihood-ratio test needs plain maximum-likelihood fits, and a model that is trusted: no bias "
            "correction, selection, constraints or sandwich. Use wald_test."
        )
    if isinstance(terms, Fit):
        columns, smaller = _beyond(fit, terms, must_match=False), terms
    else:
        columns, (dataset, _, refit) = _columns(fit, terms), required(fit.training, "Refitting without a term")
        assert refit is not None
        smaller = refit(dataset.without(columns))
    count = fit.n_params - smaller.n_params if isinstance(terms, Fit) else len(columns)
    variances = len(fit.schema.effects) - len(smaller.schema.effects)
    correction = (
        None if asymptotic or variances else Correction(*(one[None] for one in _correction(fit, columns or [0])))
    )
    found = inference.likelihood_ratio_test(
        np.array([fit.loglik]), np.array([smaller.loglik]), np.array([count]), correction
    )
    statistic, p_value = float(found["statistic"][0]), float(found["p"][0])
    if variances:  # at the edge of its range, a variance adds a degree of freedom only half the time
        p_value = (p_value + (float(chdtrc(count - 1, statistic)) if count > 1 else float(statistic < 1e-8))) / 2
    return Test(statistic, count, p_value)


def test_terms(fit: Fit, test: str, asymptotic: bool) -> pd.DataFrame:
    require_choice("test", test, ("wald", "lr"))
    owners = fit.schema.owners or [()] * len(fit.schema.columns)
    pairs = [
        (submodel, term)
        for (submodel, names), own in zip(fit.schema.columns.items(), owners, strict=False)
        for term in dict.fromkeys(own or names)
        if term != "Intercept"
    ]
    rows = [(wald_test if test == "wald" else lr_test)(fit, ".".join(pair), asymptotic) for pair in pairs]
    return pd.DataFrame(rows, pd.MultiIndex.from_tuples(pairs, names=["submodel", "term"]), Test._fields)
