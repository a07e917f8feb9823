"""Wald and likelihood-ratio tests of terms and of nested models."""

from collections.abc import Sequence

import numpy as np

from betajax.core.small_sample import Correction
from betajax.data.dataset import Dataset
from betajax.data.names import find_terms, name_terms
from betajax.errors import DataError
from betajax.fitting.fitted import Fitted
from betajax.inference.comparable import require_comparable
from betajax.inference.pvalues import likelihood_ratio_test
from betajax.inference.wald import Test, joint_test
from betajax.messages.wording import quoted, require_choice

Hypothesis = str | Sequence[str] | Fitted  # the terms that are zero, or the model that lacks them


def _columns(fitted: Fitted, terms: str | Sequence[str]) -> list[int]:
    known = name_terms(fitted.schema.terms, fitted.schema.owners)
    columns = sorted({column for term in find_terms(terms, known) for column in term.columns})
    if not columns:
        raise DataError("Name at least one term to test.")
    return columns


def _coefficient_names(fitted: Fitted) -> list[str]:
    return [f"{submodel}.{name}" for submodel, names in fitted.schema.terms.items() for name in names]


def _offsets(fitted: Fitted) -> list[tuple[str, ...]]:
    return [encoder.part.offsets for encoder in fitted.schema.encoders]


def _spans(larger: Dataset, smaller: Dataset) -> bool:
    """Whether every predictor that the smaller model can have is one that the larger can have."""
    for wide, narrow in zip(larger.matrices(), smaller.matrices(), strict=True):
        basis, columns = wide.dense(), narrow.dense()
        shift = np.zeros(len(columns))
        shift += 0.0 if narrow.offset is None else narrow.offset
        shift -= 0.0 if wide.offset is None else wide.offset
        columns = np.column_stack([np.linalg.qr(columns)[0] * np.sqrt(len(columns)), shift])
        basis = np.linalg.qr(basis)[0]
        if np.abs(columns - basis @ (basis.T @ columns)).max() > 1e-6 * np.abs(columns).max():
            return False
    return True


def _extra_columns(larger: Fitted, smaller: Fitted, must_match: bool) -> list[int]:
    """The coefficients that `smaller` lacks. With `must_match`, it has to be nested name by name."""
    datasets = [fitted.training and fitted.training.dataset for fitted in (larger, smaller)]
    require_comparable([larger.schema, smaller.schema], datasets)  # type: ignore[arg-type]
    if larger.schema.counts.used != smaller.schema.counts.used:
        raise DataError(
            "One model has a level that lies wholly on a bound, with an infinite coefficient that no test allows for. "
            "Test the term by name, which leaves those rows out of both models."
        )
    if larger.schema.family != smaller.schema.family or not set(smaller.schema.effects) <= set(larger.schema.effects):
        raise DataError("Nested models share their family, links and the smaller one's random effects. Use bj.compare.")
    if smaller.n_params >= larger.n_params:
        raise DataError("Call this on the larger model, and pass the one with fewer parameters.")
    ours = _coefficient_names(larger)
    theirs = set(_coefficient_names(smaller))
    by_name = theirs <= set(ours) and _offsets(larger) == _offsets(smaller) and larger.schema.formula is not None
    nested = by_name
    if larger.training and smaller.training and not (by_name and larger.training.dataset.packed.is_indexed):
        nested = _spans(larger.training.dataset, smaller.training.dataset)
    if not nested or (must_match and not by_name):
        extra = quoted(sorted(theirs - set(ours))) or "its columns and offsets"
        raise DataError(f"The models are not nested: the larger one does not hold {extra}. Use bj.compare.")
    return [column for column, name in enumerate(ours) if name not in theirs]


def wald_test(fitted: Fitted, hypothesis: Hypothesis, asymptotic: bool) -> Test:
    if not isinstance(hypothesis, Fitted):
        return joint_test(fitted, _columns(fitted, hypothesis), asymptotic)
    if hypothesis.schema.effects != fitted.schema.effects:
        raise DataError("A variance of zero is on the edge of its range, where a Wald test fails. Use lr_test.")
    return joint_test(fitted, _extra_columns(fitted, hypothesis, must_match=True), asymptotic)


def _require_likelihood_maximum(fitted: Fitted) -> None:
    if not fitted.is_likelihood_maximum:
        raise DataError(
            "A likelihood-ratio test needs plain maximum-likelihood fits, and a model that is trusted: no bias "
            "correction, selection, active constraints or sandwich. Use wald_test."
        )


def lr_test(fitted: Fitted, hypothesis: Hypothesis, asymptotic: bool) -> Test:
    from scipy.special import chdtrc

    _require_likelihood_maximum(fitted)
    if isinstance(hypothesis, Fitted):
        _require_likelihood_maximum(hypothesis)
        smaller = hypothesis
        columns = _extra_columns(fitted, smaller, must_match=False)
        count = fitted.n_params - smaller.n_params
    else:
        columns = _columns(fitted, hypothesis)
        count = len(columns)
        dataset, _, refit = fitted.training_for("Refitting without a term")
        assert refit is not None
        smaller = refit(dataset.without(columns))
    tests_a_variance = len(fitted.schema.effects) > len(smaller.schema.effects)
    correction = None
    if not (asymptotic or tests_a_variance):
        correction = Correction(*(field[None, columns or [0]] for field in fitted.correction))
    found = likelihood_ratio_test(np.array([fitted.loglik]), np.array([smaller.loglik]), np.array([count]), correction)
    statistic = float(found["statistic"][0])
    p_value = float(found["p"][0])
    if tests_a_variance:  # at the edge of its range, a variance adds a degree of freedom only half the time
        with_one_fewer = float(chdtrc(count - 1, statistic)) if count > 1 else float(statistic < 1e-8)
        p_value = (p_value + with_one_fewer) / 2
    return Test(statistic, count, p_value)


def test_terms(fitted: Fitted, test: str, asymptotic: bool) -> dict[tuple[str, str], Test]:
    """By (submodel, term)."""
    require_choice("test", test, ("wald", "lr"))
    run = wald_test if test == "wald" else lr_test
    schema = fitted.schema
    tests = {}
    for index, (submodel, names) in enumerate(schema.columns.items()):
        for term in dict.fromkeys(schema.owners[index] if schema.owners else names):
            if term != "Intercept":
                tests[submodel, term] = run(fitted, f"{submodel}.{term}", asymptotic)
    return tests
