"""A change of basis that makes a design's columns orthonormal, so that no solver sees the predictors' units."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from betajax.core.design import Indexed
from betajax.data.arrays import with_gram
from betajax.data.terms import Matrix
from betajax.errors import DataError
from betajax.messages import limits
from betajax.messages.wording import quoted
from betajax.runtime.backend import cholesky, solve_triangular

_GRAM_IS_ENOUGH = 1e-7  # the least share of a column's square that the earlier columns must leave unexplained
RANK_TOLERANCE = 1e-12  # of a column's length
INDEXED_RANK_TOLERANCE = 1e-10  # of a column's square, since an indexed design is judged by its Gram matrix
_ROWS_AT_ONCE = 8192


class Whitening(NamedTuple):
    basis: Any  # X @ basis has columns of mean square 1; a coefficient in user's units is basis @ whitened
    defect: str | None = None  # why the design lacks full rank; its columns are then only scaled
    log_volume: float = 0.0  # ln |det basis|

    @classmethod
    def triangular(cls, basis: np.ndarray, defect: str | None = None) -> "Whitening":
        return cls(basis, defect, float(np.log(np.abs(basis.diagonal())).sum()))


def _zero_defect(submodel: str, names: Sequence[str]) -> str:
    return (
        f"In the {submodel} submodel, {quoted(names)} is zero in every row used, so it has no estimate. "
        "Remove that term, or merge levels so that every combination occurs."
    )


def _collinear_defect(submodel: str, name: str, others: Sequence[str]) -> str:
    return (
        f"The columns of the {submodel} submodel are collinear: '{name}' is a linear combination of "
        f"{quoted(others)}, so their effects cannot be told apart. Remove one of them."
    )


def whiten(matrix: Matrix, submodel: str) -> Whitening:
    """For a dense design. The basis is upper triangular."""
    names = matrix.names
    values = matrix.values
    count, width = values.shape
    gram = with_gram(matrix).gram if matrix.gram is None else matrix.gram
    scale = np.sqrt((np.einsum("ij,ij->j", values, values) if gram is None else gram.diagonal()) / count)
    if not (scale.min() > 1 / limits.LARGEST_MAGNITUDE and scale.max() < limits.LARGEST_MAGNITUDE):
        for index in np.flatnonzero(np.abs(np.log(scale + 1e-300)) >= np.log(limits.LARGEST_MAGNITUDE)):
            if values[:, index].any():
                raise DataError(f"'{names[index]}' is beyond 1e100 or within 1e-100 in size. Change its units.")
        empty = [name for name, size in zip(names, scale, strict=True) if size == 0]
        return Whitening.triangular(np.diag(1 / np.where(scale > 0, scale, 1)), _zero_defect(submodel, empty))
    if gram is None:
        defect = f"The {submodel} submodel has {width:,} columns but only {count:,} rows."
        return Whitening.triangular(np.diag(1 / scale), defect)

    lower = cholesky(gram / (count * scale * scale[:, None]))
    if lower.diagonal().min() ** 2 > _GRAM_IS_ENOUGH:
        basis = solve_triangular(lower, np.eye(width), transposed=True)
        if np.abs(basis).max() ** 2 < 1 / _GRAM_IS_ENOUGH:
            return Whitening.triangular(basis / scale[:, None])
    return _whiten_by_qr(values, scale, names, submodel)


def triangular_root(values: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """R of the QR decomposition of the scaled columns, per row, with the signs of a Cholesky factor."""
    step = max(_ROWS_AT_ONCE, 4 * len(scale))
    upper: Any = values[:0]
    for start in range(0, len(values), step):
        upper = np.linalg.qr(np.vstack([upper, values[start : start + step] / scale]), "r")
    return upper * np.where(upper.diagonal() < 0, -1, 1)[:, None] / np.sqrt(len(values))


def _whiten_by_qr(values: np.ndarray, scale: np.ndarray, names: Sequence[str], submodel: str) -> Whitening:
    """For nearly collinear columns, which the Gram matrix cannot tell from collinear ones."""
    upper = triangular_root(values, scale)
    for index in range(1, len(scale)):
        if abs(upper[index, index]) > 1e-4:
            continue
        # Rounding in the earlier columns is amplified by the size of the combination.
        combination = np.abs(np.linalg.solve(upper[:index, :index], upper[:index, index]))
        if abs(upper[index, index]) < RANK_TOLERANCE * max(1.0, 0.01 * combination.sum()):
            involved = [names[int(other)] for other in np.flatnonzero(combination > 1e-7 * combination.max())]
            return Whitening.triangular(np.diag(1 / scale), _collinear_defect(submodel, names[index], involved))
    return Whitening.triangular(np.linalg.inv(upper) / scale[:, None])


class IndexedScaling(NamedTuple):
    """An indexed design, block by block. The whitened columns are the largest factor's, then the other factors', and
    then the dense ones.

    Each level is scaled by itself. The dense columns are whitened together, once the largest factor's share has been
    taken out of them.
    """

    whitening: Whitening
    design: Indexed

    def remainder(self) -> tuple[np.ndarray, np.ndarray]:
        """The other columns' Gram matrix, per row, given the largest factor; and their regression on that factor."""
        columns, leading = self.design
        gram = (columns[leading:] @ columns.T).toarray() / columns.shape[1]
        regression = gram[:, :leading]
        return gram[:, leading:] - regression @ regression.T, regression


def _largest_factor(matrix: Matrix, columns: Any) -> np.ndarray:
    """The columns of the widest indexed block in which no row has two values."""
    assert matrix.index_blocks is not None
    numbers, widths = np.unique(matrix.index_blocks[matrix.index_blocks >= 0], return_counts=True)
    for number in numbers[np.argsort(-widths, kind="stable")]:
        block = np.flatnonzero(matrix.index_blocks == number)
        if np.bincount(columns[block].indices).max(initial=0) <= 1:
            return block
    return np.empty(0, int)


def scale_indexed(matrix: Matrix, submodel: str) -> IndexedScaling:
    """The whitening's defect covers only the dense columns' rank among themselves."""
    from scipy import sparse

    assert matrix.index_blocks is not None
    count, width = matrix.values.shape
    columns = matrix.values.T.tocsr()
    leading = _largest_factor(matrix, columns)
    indexed = np.concatenate([leading, np.setdiff1d(np.flatnonzero(matrix.index_blocks >= 0), leading)])
    dense = np.flatnonzero(matrix.index_blocks < 0)
    others = width - len(leading)
    limits.require_within(limits.PARAMETERS, others, "The columns besides the largest factor's", "Use fewer terms.")
    limits.require_within(limits.BORDER_CELLS, others * len(leading), "Levels × other columns", "Use fewer terms.")

    scale = np.sqrt(columns[indexed].power(2).sum(axis=1) / count)
    scale[scale == 0] = 1
    levels = sparse.diags_array(1 / scale) @ columns[indexed]
    own = Whitening(np.empty((0, 0)))
    values = columns[dense].toarray().T
    if len(dense):
        own = whiten(Matrix(tuple(matrix.names[column] for column in dense), values, None), submodel)
    values = values @ own.basis
    regression = levels[: len(leading)] @ values / count
    values -= levels[: len(leading)].T @ regression
    # A column that the factor explains in full is left as it is, for the check of the rank to find.
    squares = np.mean(values**2, axis=0)
    rescaling = 1 / np.sqrt(np.where(squares > INDEXED_RANK_TOLERANCE, squares, 1))

    to_levels = np.zeros((len(indexed), len(dense)))
    to_levels[: len(leading)] = -regression * rescaling / scale[: len(leading), None]
    blocks = [
        [sparse.diags_array(1 / scale), sparse.csr_array(to_levels)],
        [None, sparse.csr_array(own.basis * rescaling)],
    ]
    basis = sparse.block_array(blocks, format="csr")[np.argsort(np.concatenate([indexed, dense]))]
    log_volume = own.log_volume + float(np.log(rescaling).sum() - np.log(scale).sum())
    design = Indexed(sparse.vstack([levels, sparse.csr_array((values * rescaling).T)], format="csr"), len(leading))
    return IndexedScaling(Whitening(basis, own.defect, log_volume), design)


def whiten_indexed(matrix: Matrix, submodel: str) -> IndexedScaling:
    scaling = scale_indexed(matrix, submodel)
    if scaling.whitening.defect:
        return scaling
    defect = None
    if len(empty := np.flatnonzero(abs(matrix.values).sum(axis=0) == 0)):
        defect = _zero_defect(submodel, [matrix.names[column] for column in empty])
    elif len(vectors := indexed_null_space(scaling)):
        sizes = np.abs(vectors[0]) * np.sqrt(matrix.values.power(2).sum(axis=0))
        *others, last = (matrix.names[column] for column in np.flatnonzero(sizes > 1e-7 * sizes.max()))
        defect = _collinear_defect(submodel, last, others)
    return scaling._replace(whitening=scaling.whitening._replace(defect=defect))


def indexed_null_space(scaling: IndexedScaling) -> np.ndarray:
    """As rows, combinations of the user's columns that are zero, but for columns of zeros in the largest factor."""
    gram, regression = scaling.remainder()
    try:
        np.linalg.cholesky(gram - INDEXED_RANK_TOLERANCE * np.eye(len(gram)))
        return np.empty((0, scaling.design.terms))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(gram)
    null = vectors[:, values < INDEXED_RANK_TOLERANCE]
    return (scaling.whitening.basis @ np.vstack([-regression.T @ null, null])).T
