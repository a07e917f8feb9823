"""Why a search found no maximum: solver statuses become a message with a cause and a remedy."""

import numpy as np

from betajax.core import matrices
from betajax.data.dataset import Dataset
from betajax.errors import FitError
from betajax.messages.wording import counted, listed, quoted, rows_named
from betajax.solvers.base import Estimate, Status

_RUNAWAY = 14.0  # log-precision above the least precise rows'
# These are standard deviations, as a share of the response's.
_EXACT = 1e-7
_NEARLY_EXACT = 1e-3

FAILURES = {
    Status.NOT_A_MAXIMUM: "the search ended on a saddle or a flat ridge; try more starts, or remove a term",
    Status.STALLED: "the search could not improve the likelihood, yet is not at a maximum; simplify the model",
    Status.OUT_OF_STEPS: "the search did not settle; simplify the model",
    Status.ASYMPTOTE: "the likelihood levels off as a coefficient runs away; remove that term, or merge levels",
    Status.BAD_START: "the likelihood is not finite at any start; use the default links, or give your own starts",
}


def _rows_fitted_exactly(dataset: Dataset, point: np.ndarray) -> np.ndarray:
    family = dataset.schema.family
    predictors = dataset.predictors(point)
    response = dataset.response
    with np.errstate(all="ignore"):
        log_precision = np.log(family.precision(predictors))
        least = np.quantile(log_precision, 0.02)
        relative_sd = np.sqrt(family.variance(predictors)) / response.std()
    # Rows far more precise than others are the cause. If there are none, all may be exact together.
    standing_out = (log_precision > least + _RUNAWAY) & (relative_sd < _NEARLY_EXACT)
    exact = standing_out if standing_out.any() and relative_sd.max() >= _EXACT else relative_sd < _EXACT
    return exact & family.is_density_at(response)


def _culprits(dataset: Dataset, exact: np.ndarray) -> list[str]:
    """The spread submodel's levels, combinations of levels or columns that single out those rows."""
    factors = dataset.groups[1]
    named = [
        f"level '{levels[code]}' of '{factor}'"
        for factor, (levels, codes) in factors.items()
        for code in np.setdiff1d(codes[exact], codes[~exact])
    ]
    if not named and len(factors) > 1:
        cells = list(zip(*(np.array(levels, object)[codes] for levels, codes in factors.values()), strict=True))
        others = {cell for cell, is_exact in zip(cells, exact, strict=True) if not is_exact}
        named = [f"levels {quoted(cell)} of {quoted(factors)}" for cell in dict.fromkeys(cells) if cell not in others]
    if named:
        return named
    values = dataset.matrices()[1].dense()
    names = list(dataset.schema.terms.values())[1]
    varying = np.ptp(values, axis=0) > 1e-9 * np.abs(values).max(axis=0)
    isolating = varying & (np.ptp(values[~exact], axis=0) <= 1e-9 * np.ptp(values, axis=0))
    return [f"column '{names[index]}'" for index in np.flatnonzero(isolating if isolating.any() else varying)]


def unbounded_cause(dataset: Dataset, point: np.ndarray) -> str | None:
    """What lets the precision run away at `point`, if it does."""
    if not dataset.schema.family.has_spread:
        return None
    exact = _rows_fitted_exactly(dataset, point)
    if not exact.any():
        return None
    schema = dataset.schema
    spread = schema.family.submodels[1]
    if exact.sum() == schema.residual_rows:
        return (
            f"the mean submodel fits the response '{schema.response.name}' exactly, so the precision grows without "
            "limit. Remove the term that determines the response, or add rows."
        )
    return (
        f"the mean submodel fits {rows_named(dataset.positions[exact])} exactly, and through "
        f"{listed(_culprits(dataset, exact)) or 'its offset'} the {spread} submodel can raise the precision there "
        f"without limit. Merge or drop that level, or take the term out of the {spread} submodel."
    )


def separation(dataset: Dataset) -> str | None:
    """A factor's level whose rows leave one of its coefficients with no finite estimate."""
    schema = dataset.schema
    response = dataset.response
    if schema.rows_with_density in (0, schema.counts.used):
        return None
    inside = schema.family.is_density_at(response)
    needed = {"zero": (response == 0, "on the lower bound"), "one": (response == 1, "on the upper bound")}
    for submodel, factors in zip(schema.columns, dataset.groups, strict=False):
        rows, where = needed.get(submodel, (inside, "between the bounds"))
        for factor, (levels, codes) in factors.items():
            if len(lacking := np.setdiff1d(codes, codes[rows])):
                return (
                    f"no row with level {quoted(levels[code] for code in lacking)} of '{factor}' is {where}, so the "
                    f"{submodel} submodel has no finite estimate there. Merge or drop that level, take the term out "
                    "of that submodel, or use sample(), whose prior keeps it finite."
                )
    return None


def failed_starts(estimates: Estimate) -> np.ndarray:
    """The starts that reached no maximum, highest first."""
    failed = np.flatnonzero(np.isin(estimates.status, list(FAILURES)))
    return failed[np.argsort(-estimates.value[failed])]


def explain_failure(dataset: Dataset, estimates: Estimate) -> FitError:
    failed = failed_starts(estimates)
    if cause := separation(dataset):
        return FitError(f"The likelihood has no maximum: {cause}")
    for start in failed[np.isfinite(estimates.value[failed])]:
        if cause := unbounded_cause(dataset, np.asarray(estimates.point[start])):
            return FitError(f"The likelihood is unbounded, with no finite maximum: {cause}")
    best = failed[0]
    status = Status(int(estimates.status[best]))
    message = f"No maximum was found from {counted(len(failed), 'start')}: {FAILURES[status]}."
    if status != Status.BAD_START:
        flattest = _flattest_direction(estimates.at(best).factor)
        message += f" The least determined coefficient is {least_determined(dataset, flattest)}."
    return FitError(message)


def _flattest_direction(factor: matrices.Matrix) -> np.ndarray:
    if not isinstance(factor, matrices.Bordered):
        return np.linalg.svd(factor)[0][:, -1]
    pivots = matrices.diagonal(factor)
    return matrices.solve_lower(factor, 1.0 * (pivots == pivots.min()), transposed=True)


def least_determined(dataset: Dataset, direction: np.ndarray) -> str:
    """The coefficient that a flat direction, in whitened coordinates, moves most."""
    column_sizes = np.concatenate([np.sqrt((matrix.values**2).sum(axis=0)) for matrix in dataset.matrices()])
    parts = dataset.schema.by_submodel(np.abs(dataset.basis @ direction) * column_sizes)
    submodel, part = max(parts.items(), key=lambda pair: pair[1].max())
    return f"'{dataset.schema.terms[submodel][part.argmax()]}' in the {submodel} submodel"
