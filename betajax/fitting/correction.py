"""The small-sample correction of Wald tests, for a single fit of any estimator and for the models of a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betajax.core.likelihood import Likelihood, normal_slice, split
from betajax.core.rows import HostRows
from betajax.core.small_sample import Correction, Slice, constant_precision, varying_precision
from betajax.data.dataset import Dataset
from betajax.data.options import Information
from betajax.fitting.fitted import Training
from betajax.runtime.backend import namespace

# The correction for a varying precision takes rows × terms² × precision terms.
_MOST_TERMS_FOR_VARYING_PRECISION = 2000


def no_correction(size: int) -> Correction:
    return Correction(bias=np.zeros(size), inflation=np.ones(size), df=np.full(size, np.inf))


def _span(directions: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the same space."""
    vectors, lengths, _ = np.linalg.svd(directions, full_matrices=False)
    return vectors[:, lengths > 1e-9]


def correction_at(
    likelihood: Likelihood,
    point: Any,
    rows: Any,
    terms: Any,
    bases: Sequence[Any],
    observed: bool,
    spans: Sequence[np.ndarray] = (),
) -> Correction:
    """The correction at a maximum, in NumPy for `HostRows` and inside a fused program for `Rows`.

    `rows` counts the rows that inform the spread, and `terms` the mean's coefficients. `bases` take each submodel's
    whitened coefficients to the user's. `observed` says whether the errors come from the observed information.
    Under constraints, `spans` holds the directions in which the mean's and the spread's coefficients can move.
    """
    family = likelihood.family
    sizes = likelihood.rows.sizes
    xp = namespace(point)
    if not family.has_spread:  # the correction allows for an estimated spread
        return Correction(xp.zeros_like(point), xp.ones_like(point), xp.full_like(point, np.inf))
    rows = xp.maximum(rows, terms + 1)
    is_on_host = isinstance(likelihood.rows, HostRows)

    block = likelihood.rows.pieces[0] if is_on_host else likelihood.rows.blocks
    if block.has_constant_spread:
        slope = family.precision_power * family.spread_link.dlog(point[..., sizes[0]]) / bases[1][..., 0, 0]
        return constant_precision(xp, rows, terms, sizes, slope)

    if is_on_host:
        slices = [likelihood.normal_approximation(piece, point) for piece in likelihood.rows.pieces]
    else:
        slices = [normal_slice(likelihood, point)]
    if spans:
        slices = [Slice(spans[0].T @ piece[0], spans[1].T @ piece[1], piece[2]) for piece in slices]
        bases = [*map(np.matmul, bases, spans), *bases[2:]]
    return varying_precision(xp, rows, terms, lambda: slices, bases, observed)


def small_sample_correction(
    dataset: Dataset, point: np.ndarray, information: Information, free: np.ndarray | None = None
) -> Correction:
    """`free` holds the directions in which constraints let the whitened coefficients move, if not in all."""
    schema = dataset.schema
    sizes = schema.sizes
    if not schema.family.has_spread:
        return no_correction(sum(sizes))
    spans = [] if free is None else [_span(part.T) for part in split(free.T, sizes)[:2]]
    terms = spans[0].shape[1] if spans else sizes[0]
    rows = max(schema.residual_rows, terms + 1)
    has_constant_spread = dataset.packed.rows.blocks.has_constant_spread
    is_too_wide = terms > _MOST_TERMS_FOR_VARYING_PRECISION and not has_constant_spread
    if is_too_wide or not all(span.size for span in spans):
        return constant_precision(np, rows, max(terms, 1e-9), sizes, np.inf)

    if has_constant_spread:  # the mean's basis is not needed, and a large factor's would be dense
        bases = [None, dataset.whitenings[1].basis]
    else:
        dataset, point, _ = Training(dataset, point).dense()
        bases = [whitening.basis for whitening in dataset.whitenings]
    likelihood = Likelihood(schema.family, dataset.packed.on_host())
    with np.errstate(all="ignore"):
        found = correction_at(likelihood, point, rows, terms, bases, information == "observed", spans)
    if not spans:
        return found
    # A coefficient that is fixed has no test.
    return Correction(*(np.nan_to_num(field, nan=blank) for field, blank in zip(found, (0, 1, rows), strict=True)))
