"""From where the starts ended to a `Fit`: rank the maxima, and say what users should know about them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from betajax.data.dataset import Dataset
from betajax.fitting.diagnosis import explain_failure, failed_starts, unbounded_cause
from betajax.fitting.objective import evaluator
from betajax.fitting.ranking import log_mass
from betajax.inference.tests import small_sample_correction
from betajax.messages.wording import counted, listed
from betajax.results.fit import Fit, Optimum
from betajax.results.training import Training
from betajax.solvers.base import Estimate, Status

_FEW_ROWS_PER_PARAMETER = 3


def fit_from_search(dataset: Dataset, outcome: Estimate, rank: str, cov: str, refit: Callable[[Dataset], Fit]) -> Fit:
    schema, basis, weight = dataset.schema, dataset.basis, dataset.total_weight
    peaks = np.flatnonzero(outcome.status == Status.CONVERGED)
    if not len(peaks):
        raise explain_failure(dataset, outcome)

    points, factors = np.asarray(outcome.point[peaks]), np.asarray(outcome.factor[peaks]) * np.sqrt(weight)
    logliks = weight * np.asarray(outcome.value[peaks]) + dataset.log_jacobian
    masses = (
        log_mass(outcome, weight)[peaks] + dataset.log_jacobian + np.log(np.abs(basis.diagonal())).sum()
    )  # the basis is triangular
    order = np.argsort(-(masses if rank == "mass" else logliks), kind="stable")
    optima = [Optimum(schema, basis @ points[peak], float(logliks[peak]), float(masses[peak])) for peak in order]

    point, factor = points[order[0]], factors[order[0]]
    if cov == "expected":
        factor = np.linalg.cholesky(weight * evaluator(schema.family, dataset.packed)(point, 0.0).curvature)
    root = np.linalg.solve(factor, basis.T)
    notes = (*on_maxima(optima), *_on_failures(dataset, outcome, outcome.value[peaks[order[0]]]), *_on_size(dataset))
    best = optima[0]
    return Fit(
        schema,
        best.params,
        covariance=root.T @ root,
        loglik=best.loglik,
        optima=optima,
        cov=cov,
        method="maximum likelihood",
        notes=notes,
        training=Training(dataset, point, refit),
        small_sample=functools.partial(small_sample_correction, dataset, point, cov == "observed"),
    )


def on_maxima(optima: list[Optimum]) -> list[str]:
    if len(optima) == 1:
        return []
    chosen = optima[0]
    note = (
        f"The likelihood has several local maxima, with log-likelihoods {listed([f'{o.loglik:.3f}' for o in optima])} "
        "(see fit.optima). That often means a term is missing. The first is shown: "
    )
    if any(other.loglik > chosen.loglik for other in optima):
        return [
            note + "it has the most mass, but is not the highest, which is a narrower spike. rank='loglik' takes that."
        ]
    if any(other.log_mass > chosen.log_mass for other in optima):
        return [note + "it is the highest, but a wider one has more mass. rank='mass' takes that."]
    return [note + "it is the highest and has the most mass."]


def _on_failures(dataset: Dataset, outcome: Estimate, chosen_value: Any) -> list[str]:
    if outcome.value.max() <= chosen_value:
        return []
    higher = [start for start in failed_starts(outcome) if outcome.value[start] > chosen_value]
    if not higher:
        return []
    cause = unbounded_cause(dataset, np.asarray(outcome.point[higher[0]])) or "a simpler model may be safer."
    return [f"This is a local maximum. {counted(len(higher), 'start')} climbed higher without reaching one: {cause}"]


def _on_size(dataset: Dataset) -> list[str]:
    rows, size = dataset.schema.counts.used, sum(dataset.schema.sizes)
    if rows >= _FEW_ROWS_PER_PARAMETER * size:
        return []
    return [
        f"With {counted(rows, 'row')} for {counted(size, 'parameter')}, maximum likelihood overstates the precision."
    ]
