"""The small-sample correction of a single fit's tests, whichever estimator made it."""

import numpy as np

from betajax.core.likelihood import Likelihood, split
from betajax.core.small_sample import Correction, Slice, constant_precision, varying_precision
from betajax.data.dataset import Dataset
from betajax.data.options import Information
from betajax.fitting.fitted import Training

# The correction for a varying precision takes rows × terms² × precision terms.
_MOST_TERMS_FOR_VARYING_PRECISION = 2000


def no_correction(size: int) -> Correction:
    return Correction(bias=np.zeros(size), inflation=np.ones(size), df=np.full(size, np.inf))


def _span(directions: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the same space."""
    vectors, lengths, _ = np.linalg.svd(directions, full_matrices=False)
    return vectors[:, lengths > 1e-9]


def small_sample_correction(
    dataset: Dataset, point: np.ndarray, information: Information, free: np.ndarray | None = None
) -> Correction:
    """`free` holds the directions in which constraints let the whitened coefficients move, if not in all."""
    schema = dataset.schema
    family = schema.family
    sizes = schema.sizes
    spans = None if free is None else [_span(part.T) for part in split(free.T, sizes)[:2]]
    terms = sizes[0] if spans is None else spans[0].shape[1]
    rows = max(schema.residual_rows, terms + 1)
    if terms > _MOST_TERMS_FOR_VARYING_PRECISION and not dataset.packed.rows.blocks.has_constant_spread:
        return constant_precision(np, rows, terms, sizes, np.inf)
    if spans is not None and not all(span.size for span in spans):
        return constant_precision(np, rows, max(terms, 1e-9), sizes, np.inf)
    if dataset.packed.rows.blocks.has_constant_spread:
        slope = family.precision_power * family.spread_link.dlog(point[sizes[0]])
        return constant_precision(np, rows, terms, sizes, slope / dataset.whitenings[1].basis[0, 0])

    dataset, point, _ = Training(dataset, point).dense()
    bases = [whitening.basis for whitening in dataset.whitenings]
    likelihood = Likelihood(family, dataset.packed.on_host())
    with np.errstate(all="ignore"):
        slices = [likelihood.normal_approximation(piece, point) for piece in likelihood.rows.pieces]
        if spans is None:
            return varying_precision(np, rows, terms, lambda: slices, bases, information == "observed")
        slices = [Slice(spans[0].T @ piece[0], spans[1].T @ piece[1], piece[2]) for piece in slices]
        bases[:2] = map(np.matmul, bases, spans)
        found = varying_precision(np, rows, terms, lambda: slices, bases, information == "observed")
    # A coefficient that is fixed has no test.
    return Correction(*(np.nan_to_num(field, nan=blank) for field, blank in zip(found, (0, 1, rows), strict=True)))
