"""Both linear solvers against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from betajax.mixed import schur
from betajax.mixed.block_diagonal import BlockDiagonal
from betajax.mixed.data import Grouping

ROWS = 60


def groupings_with(levels):
    """Groupings with the same number of levels divide the rows in the same way."""
    return [Grouping(0, np.random.default_rng(count).permutation(np.arange(ROWS) % count), count) for count in levels]


def solver_for(groupings):
    first = groupings[0]
    if all(grouping.levels == first.levels for grouping in groupings):
        return BlockDiagonal(first.codes, first.levels, len(groupings))
    return schur.SchurComplement(groupings)


def assert_matches_dense_algebra(groupings):
    generator = np.random.default_rng(0)
    loadings = generator.normal(size=(len(groupings), ROWS))
    indicators = [np.eye(grouping.levels)[grouping.codes] for grouping in groupings]
    design = np.hstack([indicator * loading[:, None] for indicator, loading in zip(indicators, loadings, strict=True)])
    dense = np.eye(design.shape[1]) + design.T @ design
    inverse = np.linalg.inv(dense)

    solver = solver_for(groupings)
    factor = solver.factor(lambda first, second: loadings[first] * loadings[second])
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(dense)[1])
    vectors = generator.normal(size=(2, len(dense)))
    assert_allclose(solver.solve(factor, vectors), vectors @ inverse)
    assert_allclose(solver.solve(factor, vectors[0]), inverse @ vectors[0])

    starts = np.cumsum([0, *(grouping.levels for grouping in groupings)])
    positions = [start + grouping.codes for start, grouping in zip(starts, groupings, strict=False)]
    covariances = solver.row_covariances(factor)
    assert len(covariances) == len(groupings) ** 2
    for (first, second), values in covariances.items():
        assert_allclose(values, inverse[positions[first], positions[second]], atol=1e-12)


@pytest.mark.parametrize("block_size", [1, 2, 3])
def test_the_block_diagonal_solver_matches_dense_algebra(block_size):
    assert_matches_dense_algebra(groupings_with([11] * block_size))


@pytest.mark.parametrize("levels", [(11, 5), (5, 11, 11, 3)])
@pytest.mark.parametrize("dense_above", [0, 2], ids=["dense", "sparse"])
def test_the_schur_complement_matches_dense_algebra(levels, dense_above, monkeypatch):
    monkeypatch.setattr(schur, "_DENSE_ABOVE", dense_above)
    monkeypatch.setattr(schur, "_ENTRIES_AT_ONCE", 40)
    assert_matches_dense_algebra(groupings_with(levels))


@pytest.mark.parametrize("levels", [(11, 11), (11, 5)])
@pytest.mark.parametrize("negative", [(0,), (1,), (0, 1)])
def test_an_indefinite_matrix_has_no_finite_log_determinant(levels, negative):
    def weights(first, second):
        return np.full(ROWS, -1.0 if first == second and first in negative else 0.0)

    with np.errstate(invalid="ignore"):
        assert not np.isfinite(solver_for(groupings_with(levels)).factor(weights).log_determinant)
