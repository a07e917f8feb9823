"""A change of basis that makes a design's columns orthonormal, so that no solver sees the predictors' units."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from betajax.data.arrays import with_gram
from betajax.data.encoding import Matrix
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import quoted

_GRAM_IS_ENOUGH = 1e-7  # the least share of a column's square that the earlier columns must leave unexplained
_RANK_TOLERANCE = 1e-12
_ROWS_AT_ONCE = 8192


class Whitening(NamedTuple):
    basis: np.ndarray  # X @ basis has columns of mean square 1; a coefficient in user's units is basis @ whitened
    defect: str | None = None  # why the design lacks full rank; its columns are then only scaled


def whiten(matrix: Matrix, submodel: str) -> Whitening:
    names, values = matrix.names, matrix.values
    count, width = values.shape
    gram = with_gram(matrix).gram if matrix.gram is None else matrix.gram
    squares = (np.einsum("ij,ij->j", values, values) if gram is None else gram.diagonal()) / count
    scale = np.sqrt(squares)
    if not (scale.min() > 1 / limits.LARGEST_MAGNITUDE and scale.max() < limits.LARGEST_MAGNITUDE):
        for index in np.flatnonzero(np.abs(np.log(scale + 1e-300)) >= np.log(limits.LARGEST_MAGNITUDE)):
            if values[:, index].any():
                raise DataError(f"'{names[index]}' is beyond 1e100 or within 1e-100 in size. Change its units.")
        empty = [name for name, size in zip(names, scale, strict=True) if size == 0]
        return Whitening(
            np.diag(1 / np.where(scale > 0, scale, 1)),
            f"In the {submodel} submodel, {quoted(empty)} is zero in every row used, so it has no estimate. "
            "Remove that term, or merge levels so that every combination occurs.",
        )
    if gram is None:
        return Whitening(np.diag(1 / scale), f"The {submodel} submodel has {width:,} columns but only {count:,} rows.")

    try:
        upper = np.linalg.cholesky(gram / (count * scale * scale[:, None])).T
        if upper.diagonal().min() ** 2 > _GRAM_IS_ENOUGH:
            basis = np.linalg.inv(upper)
            if np.abs(basis).max() ** 2 < 1 / _GRAM_IS_ENOUGH:
                return Whitening(basis / scale[:, None])
    except np.linalg.LinAlgError:
        pass
    return _whiten_by_qr(values, scale, names, submodel)


def _whiten_by_qr(values: np.ndarray, scale: np.ndarray, names: Sequence[str], submodel: str) -> Whitening:
    """For nearly collinear columns, which the Gram matrix cannot tell from collinear ones."""
    step = max(_ROWS_AT_ONCE, 4 * len(scale))
    upper: Any = values[:0]
    for start in range(0, len(values), step):
        upper = np.linalg.qr(np.vstack([upper, values[start : start + step] / scale]), "r")
    upper = (
        upper * np.where(upper.diagonal() < 0, -1, 1)[:, None] / np.sqrt(len(values))
    )  # signs as in a Cholesky factor
    for index in range(1, len(scale)):
        # Rounding in the earlier columns is amplified by the size of the combination.
        if abs(upper[index, index]) > 1e-4:
            continue
        combination = np.abs(np.linalg.solve(upper[:index, :index], upper[:index, index]))
        if abs(upper[index, index]) < _RANK_TOLERANCE * max(1.0, 0.01 * combination.sum()):
            involved = [names[int(other)] for other in np.flatnonzero(combination > 1e-7 * combination.max())]
            return Whitening(
                np.diag(1 / scale),
                f"The columns of the {submodel} submodel are collinear: '{names[index]}' is a linear combination of "
                f"{quoted(involved)}, so their effects cannot be told apart. Remove one of them.",
            )
    return Whitening(np.linalg.inv(upper) / scale[:, None])
