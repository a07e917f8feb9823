"""Sizes beyond which betajax refuses before it allocates. docs/limits.md states them."""

from betajax.errors import DataError

FORMULA_CHARACTERS = 100_000
FORMULA_TERMS = 10_000
FACTORS_IN_A_TERM = 8
BASIS_SIZE = 200  # a spline's or polynomial's degree or degrees of freedom
FACTOR_LEVELS = 100_000
INDEXED_COLUMNS = 200_000
BORDER_CELLS = 100_000_000  # the largest factor's levels × the other parameters
DESIGN_COLUMNS = 20_000  # of a dense design
DESIGN_CELLS = 1_000_000_000
PARAMETERS = 4_000  # in a fit, besides the levels of the mean's largest factor
BATCH_RESULT_CELLS = 400_000_000  # models × parameters
BAYESIAN_PARAMETERS = 1_000
CHAINS = 4_096
DRAW_CELLS = 200_000_000  # chains × draws × parameters
CONSTRAINED_PARAMETERS = 1_000
CONSTRAINTS = 10_000
LAGUERRE_NODES = 1_000
VARIANCE_COMPONENTS = 20
CROSSED_LEVELS = 6_000  # of all random intercepts but those of the grouping with the most levels
SIMULATED_CELLS = 500_000_000  # rows × draws
FOLDS = 1_000
PATH_FITS = 100_000  # budgets × folds
STARTS = 10_000
START_CELLS = 500_000_000  # starts × parameters²
LARGEST_MAGNITUDE = 1e100
MODEL_FILE_BYTES = 1_000_000_000


def require_within(limit: float, size: float, what: str, remedy: str) -> None:
    if size > limit:
        raise DataError(f"{what}: {size:,.0f} is over the limit of {limit:,.0f}. {remedy}")
