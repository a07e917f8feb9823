"""What `Model.fit(constraints=...)` does. Inference treats the active constraints as known equalities."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from betajax.constrained.maximum import maximize_constrained, search_box
from betajax.constrained.parsing import parse_constraints
from betajax.data.dataset import Dataset
from betajax.errors import DataError, FitError
from betajax.fitting.finish import Attempt, best_attempt, finish, ranked_starts
from betajax.fitting.fitted import Estimator, Fitted
from betajax.fitting.options import Search
from betajax.fitting.run import fit_by_likelihood
from betajax.fitting.search import starting_points
from betajax.fitting.starts import flat_start
from betajax.messages import limits
from betajax.messages.wording import quoted
from betajax.solvers.quadratic import Constraints, Infeasible, exactly_on_bounds


def _by_lbfgsb(dataset: Dataset, points: np.ndarray, given: Constraints, texts: Sequence[str]) -> np.ndarray:
    """Bounds are on the user's coefficients, so these are only rescaled, not whitened."""
    to_whitened = np.linalg.inv(dataset.basis)
    scale = np.linalg.norm(to_whitened, axis=0)
    lower = np.full(len(scale), -np.inf)
    upper = np.full(len(scale), np.inf)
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


def _on_first(size: int, given: Constraints, texts: Sequence[str]) -> tuple[Constraints, list[str]] | None:
    """The constraints that remain once the next coefficient has fallen without end, or None if they forbid that."""
    beyond = given.matrix[:, size:]
    kept = ~beyond.any(axis=1)
    if not (kept | (~given.equal & (beyond[:, :1] < 0).all(axis=1))).all():
        return None
    remaining = Constraints(given.matrix[kept, :size], given.bound[kept], given.equal[kept])
    return remaining, list(itertools.compress(texts, np.ravel(kept)))


def _attempt(search: Search, given: Constraints, texts: Sequence[str], dataset: Dataset) -> Attempt | None:
    """The details are each start's constraints, their texts, and which of them are active."""
    if (remaining := _on_first(sum(dataset.schema.sizes), given, texts)) is None:
        return None
    given, texts = remaining
    family = dataset.schema.family
    flat = flat_start(family, dataset.packed.on_host())
    points = starting_points(family, dataset.packed, search.starts_for(dataset), search.seed)
    if not isinstance(search.starts, np.ndarray):  # the flat model is often the nearer start once constraints apply
        points = np.vstack([points, flat])
    if search.optimizer == "lbfgsb":
        points = _by_lbfgsb(dataset, points, given, texts)
    whitened = given._replace(matrix=given.matrix @ dataset.basis)
    try:
        estimates, active = maximize_constrained(family, dataset.packed, points, flat, whitened)
    except Infeasible as error:
        conflicting = dict.fromkeys(texts[row] for row in error.conflicting)
        raise DataError(f"No coefficients satisfy {quoted(conflicting, 12)} together. Relax one of them.") from None
    except np.linalg.LinAlgError as error:
        raise FitError(
            f"The constrained problem could not be solved: {error}. Remove redundant constraints."
        ) from error
    return Attempt(dataset, estimates, [(given, texts, holds) for holds in active])


def fit_constrained(search: Search, dataset: Dataset, constraints: str | Sequence[str]) -> Fitted:
    dataset.require_no_effects("A constrained fit")
    size = sum(dataset.schema.sizes)
    limits.require_within(limits.CONSTRAINED_PARAMETERS, size, "The number of parameters", "Use fewer terms.")
    given, texts = parse_constraints(constraints, dataset.schema.terms)
    if search.optimizer == "lbfgs":
        raise DataError("optimizer='lbfgs' takes no constraints. Use 'auto', or 'lbfgsb' for simple bounds.")
    if not given.equal.any():
        dataset.require_identified()

    attempt = best_attempt(functools.partial(_attempt, search, given, texts), dataset)
    order = ranked_starts(attempt, search.rank)
    if not len(order):
        dataset.require_identified()
    # With no active constraint this is the free maximum, and its likelihood-ratio tests are those of the free fit.
    refit = functools.partial(fit_by_likelihood, search._replace(starts=None, optimizer="auto"))
    fitted = finish(attempt, search.rank, search.information, refit=refit)
    if not texts:
        return fitted

    maxima = []
    for maximum, start in zip(fitted.maxima, order, strict=True):
        given, texts, active = attempt.details[start]
        maxima.append(maximum._replace(params=exactly_on_bounds(maximum.params, given, active)))
    given, texts, active = attempt.details[order[0]]
    active_texts = tuple(dict.fromkeys(itertools.compress(texts, active)))
    notes = [*fitted.notes, f"Active constraints: {quoted(active_texts, 30) or 'none'}."]
    if (active & ~given.equal).any():
        notes.append("Standard errors treat the active inequalities as known equalities, so they may be too small.")
    return replace(
        fitted,
        params=maxima[0].params,
        estimator=Estimator.CONSTRAINED,
        maxima=maxima,
        notes=tuple(notes),
        active_constraints=active_texts,
    )
