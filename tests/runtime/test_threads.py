import numpy as np
import pytest
from numpy.testing import assert_array_equal

from betajax.runtime.threads import in_pieces, map_on_cores


@pytest.mark.parametrize("count", [0, 1, 6, 7])
def test_pieces_may_have_pieces(count):
    values = np.arange(2.0 * count).reshape(2, count)

    def doubled(rows):
        piece = values[:, rows]
        return in_pieces(lambda inner: 2 * piece[:, inner], piece.shape[1], 2)

    assert_array_equal(in_pieces(doubled, count, 3), 2 * values)


def test_threads_keep_the_callers_floating_point_settings():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        map_on_cores(np.log, [1.0, 0.0])
