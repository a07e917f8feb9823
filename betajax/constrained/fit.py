"""The `Fit` of coefficients under linear constraints."""

from collections.abc import Sequence

import numpy as np

from betajax.constrained.maximum import Peak
from betajax.core.small_sample import constant_precision
from betajax.data.dataset import Dataset
from betajax.fitting.finish import on_maxima
from betajax.fitting.objective import evaluator
from betajax.messages.wording import quoted
from betajax.results.fit import Fit, Optimum
from betajax.results.training import Training
from betajax.solvers.quadratic import Constraints, exactly_on_bounds, null_space


def constrained_fit(
    dataset: Dataset, peaks: Sequence[Peak], given: Constraints, texts: Sequence[str], rank: str, cov: str
) -> Fit:
    """`given` is in the user's coefficients. Inference treats the active constraints as known equalities."""
    schema, basis, weight = dataset.schema, dataset.basis, dataset.total_weight
    whitened = given._replace(matrix=given.matrix @ basis).normalised()[0]

    def on_face(peak: Peak, observed: bool) -> tuple[np.ndarray, np.ndarray]:
        free = null_space(whitened.matrix[peak.active])
        curvature = weight * evaluator(schema.family, dataset.packed)(peak.point, float(observed)).curvature
        return free, np.linalg.cholesky(free.T @ curvature @ free)

    def as_optimum(peak: Peak) -> Optimum:
        params = exactly_on_bounds(basis @ peak.point, given, peak.active)
        loglik = weight * peak.value + dataset.log_jacobian
        factor = on_face(peak, observed=True)[1]
        # Faces differ in dimension, so each free direction brings its own factor of √(2π).
        return Optimum(schema, params, loglik, loglik - float(np.log(factor.diagonal() / np.sqrt(2 * np.pi)).sum()))

    ranked = sorted(
        ((as_optimum(peak), peak) for peak in peaks),
        key=lambda pair: -(pair[0].log_mass if rank == "mass" else pair[0].loglik),
    )
    optima, (best, peak) = [optimum for optimum, _ in ranked], ranked[0]
    free, factor = on_face(peak, cov == "observed")
    directions = basis @ free
    directions[np.linalg.norm(directions, axis=1) < 1e-9 * np.linalg.norm(basis, axis=1)] = 0  # fixed coefficients
    root = np.linalg.solve(factor, directions.T)

    rows, terms = schema.counts.used, np.linalg.matrix_rank(free[: schema.sizes[0]], 1e-9) if free.size else 0
    uniform = constant_precision(np, rows, min(max(terms, 1e-9), rows - 1), schema.sizes, np.inf)
    active = tuple(dict.fromkeys(text for text, holds in zip(texts, peak.active, strict=True) if holds))
    notes = [*on_maxima(optima), f"Active constraints: {quoted(active, 30) or 'none'}."]
    if (peak.active & ~given.equal).any():
        notes.append("Standard errors treat the active inequalities as known equalities, so they may be too small.")
    return Fit(
        schema,
        best.params,
        covariance=root.T @ root,
        loglik=best.loglik,
        optima=optima,
        cov=cov,
        method="constrained maximum likelihood" if texts else "maximum likelihood",
        notes=tuple(notes),
        training=Training(dataset, peak.point),
        small_sample=uniform,
        free_parameters=free.shape[1],
        active_constraints=active,
    )
