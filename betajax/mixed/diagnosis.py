"""Whether the marginal likelihood has a maximum to trust, and what the data says about each variance."""

import numpy as np

from betajax.data.dataset import Dataset
from betajax.data.schema import Schema
from betajax.errors import FitError
from betajax.fitting.diagnosis import least_determined, separation
from betajax.mixed.maximum import Maximum
from betajax.results.random_effects import CONFOUNDED, ESTIMATED, ZERO

_INFLATED = 4.0  # A variance is confounded if not knowing the precision makes its estimate this much more variable.
_CLEARLY_POSITIVE = 4.0  # This many standard errors of a standard deviation are two of its variance.
_MOSTLY = 0.9  # A direction with this much of its length in the precision's coefficients belongs to them.
_NOTABLE_QUADRATURE_ERROR = 1e-4


def require_strict_maximum(dataset: Dataset, best: Maximum) -> None:
    """Raise a FitError that names the cause, unless the search ended at a strict maximum."""
    schema = dataset.schema
    cause = separation(dataset)
    # Effects take curvature from the mean, so low curvature is a plateau only if some separation explains it.
    terms = schema.sizes[0]
    least_curvature = schema.family.least_curvature * dataset.total_weight
    is_plateau = cause is not None and np.linalg.eigvalsh(best.curvature[:terms, :terms])[0] < least_curvature
    is_flat = best.flat_direction() is not None and not _has_unbounded_precision(schema, best)
    if best.converged and not is_plateau and not is_flat:
        return
    if cause is None:
        size = sum(schema.sizes)
        direction = np.linalg.eigh(best.curvature[:size, :size])[1][:, 0]
        cause = (
            f"the least determined coefficient is {least_determined(dataset, direction)}. Use fewer terms or random "
            "effects, or use sample()."
        )
    raise FitError(f"The marginal likelihood has no strict maximum: {cause}")


def variance_statuses(schema: Schema, best: Maximum) -> tuple[str, ...]:
    """Say of each variance whether it is estimated, at zero, or confounded with the precision."""
    is_unbounded = _has_unbounded_precision(schema, best)
    variances = best.covariance.diagonal()
    free_given_precision = best.free.copy()
    free_given_precision[_precision_positions(schema)] = False
    variances_given_precision = best._replace(free=free_given_precision).covariance.diagonal()

    def status(position: int, acts_per_row: bool) -> str:
        if position in best.ridges:
            return CONFOUNDED
        if not best.free[position]:
            return ZERO
        is_unclear = best.point[position] ** 2 < _CLEARLY_POSITIVE**2 * variances[position]
        is_inflated = variances[position] > _INFLATED * variances_given_precision[position]
        return CONFOUNDED if (is_unbounded and acts_per_row) or (is_unclear and is_inflated) else ESTIMATED

    return tuple(map(status, best.marginal.sd_positions, _acts_per_row(schema)))


def maximum_notes(schema: Schema, best: Maximum) -> list[str]:
    """Return what the summary should say about the maximum as a whole."""
    notes = []
    if _has_unbounded_precision(schema, best):
        notes.append(f"The {schema.family.submodels[1]} has no finite estimate: the effects explain all the spread.")
    if best.quadrature_error > _NOTABLE_QUADRATURE_ERROR:
        notes.append(f"The quadrature leaves an error of about {best.quadrature_error:.0e} in the log-likelihood.")
    return notes


def _precision_positions(schema: Schema) -> slice:
    return slice(schema.sizes[0], sum(schema.sizes[: len(schema.family.formula_submodels)]))


def _acts_per_row(schema: Schema) -> list[bool]:
    """Mark the effects in the mean that have a level for every row, or for most rows."""
    return [
        effect.predictor == 0 and (not effect.columns or 2 * len(effect.levels) > schema.counts.used)
        for effect in schema.effects
    ]


def _has_unbounded_precision(schema: Schema, best: Maximum) -> bool:
    """An effect for each row can explain all the variation, which leaves the precision with no finite estimate."""
    flat = best.flat_direction()
    if flat is None or not any(_acts_per_row(schema)):
        return False
    return float(np.linalg.norm(flat[_precision_positions(schema)])) > _MOSTLY
