"""What `Model.fit(constraints=...)` does: join the constraints to their estimator and a `Fit`."""

from collections.abc import Sequence

import numpy as np

from betajax.constrained.fit import constrained_fit
from betajax.constrained.maximum import maximize_constrained, search_box
from betajax.constrained.parsing import parse_constraints
from betajax.data.dataset import Dataset
from betajax.errors import DataError, FitError
from betajax.fitting.search import starting_points
from betajax.fitting.starts import flat_start
from betajax.messages import limits
from betajax.messages.wording import quoted
from betajax.results.fit import Fit
from betajax.solvers.quadratic import Constraints, Infeasible


def _by_lbfgsb(dataset: Dataset, points: np.ndarray, given: Constraints, texts: Sequence[str]) -> np.ndarray:
    """Bounds are on the user's coefficients, so these are only rescaled, not whitened."""
    to_whitened = np.linalg.inv(dataset.basis)
    scale = np.linalg.norm(to_whitened, axis=0)
    lower, upper = np.full((2, len(scale)), [[-np.inf], [np.inf]])
    for row, bound, equal, text in zip(*given, texts, strict=True):
        if np.count_nonzero(row) != 1:
            raise DataError(f"optimizer='lbfgsb' takes bounds on single coefficients, not '{text}'. Use 'auto'.")
        (column,) = np.flatnonzero(row)
        edge = bound / row[column] * scale[column]
        if equal or row[column] > 0:
            lower[column] = max(lower[column], edge)
        if equal or row[column] < 0:
            upper[column] = min(upper[column], edge)
    starts = points @ dataset.basis.T * scale
    ends = np.asarray(search_box(dataset.schema.family, dataset.packed.rows, to_whitened / scale, starts, lower, upper))
    return np.where(np.isfinite(ends), ends, starts) @ (to_whitened / scale).T


def fit_constrained(
    dataset: Dataset,
    constraints: str | Sequence[str],
    starts: int | np.ndarray | None,
    optimizer: str,
    rank: str,
    cov: str,
    seed: int,
) -> Fit:
    dataset.require_no_effects("A constrained fit")
    family = dataset.schema.family
    limits.require_within(
        limits.CONSTRAINED_PARAMETERS, len(dataset.basis), "The number of parameters", "Use fewer terms."
    )
    given, texts = parse_constraints(constraints, dataset.schema.terms)
    if optimizer == "lbfgs":
        raise DataError("optimizer='lbfgs' takes no constraints. Use 'auto', or 'lbfgsb' for simple bounds.")
    if not given.equal.any():
        dataset.require_identified()
    points = starting_points(family, dataset.packed, starts, seed)
    if not isinstance(starts, np.ndarray):  # the flat model is often the nearer start once constraints apply
        points = np.vstack([points, flat_start(family, dataset.packed.rows)])
    if optimizer == "lbfgsb":
        points = _by_lbfgsb(dataset, points, given, texts)
    try:
        peaks = maximize_constrained(
            family, dataset.packed, points, given._replace(matrix=given.matrix @ dataset.basis)
        )
    except Infeasible as error:
        conflicting = dict.fromkeys(texts[row] for row in error.conflicting)
        raise DataError(f"No coefficients satisfy {quoted(conflicting, 12)} together. Relax one of them.") from None
    except np.linalg.LinAlgError:
        peaks = []
    if not peaks:
        dataset.require_identified()
        raise FitError("No strict maximum satisfies the constraints. Fit without them, to see if the model has one.")
    return constrained_fit(dataset, peaks, given, texts, rank, cov)
