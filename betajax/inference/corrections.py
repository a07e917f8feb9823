"""The small-sample correction of a likelihood's Wald tests, for a single fit or for the models of a batch."""

from collections.abc import Sequence
from typing import Any

from betajax.core.likelihood import Likelihood, normal_slice
from betajax.core.rows import HostRows
from betajax.core.small_sample import Correction, constant_precision, varying_precision
from betajax.runtime.backend import namespace


def correction_at(
    likelihood: Likelihood, point: Any, rows: Any, terms: Any, bases: Sequence[Any], observed: bool
) -> Correction:
    """The correction at a maximum, in NumPy for `HostRows` and inside a fused program for `Rows`.

    `rows` counts the rows that inform the spread, and `terms` the mean's coefficients. `bases` take each submodel's
    whitened coefficients to the user's. `observed` says whether the errors come from the observed information.
    """
    family = likelihood.family
    sizes = likelihood.rows.sizes
    xp = namespace(point)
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
    return varying_precision(xp, rows, terms, lambda: slices, bases, observed)
