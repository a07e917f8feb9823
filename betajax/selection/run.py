"""What `Model.fit(l1_budget=...)` and `Model.select` do: join standardised data to L1 paths and a result."""

import itertools
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from betajax.core.design import Constant
from betajax.core.likelihood import split
from betajax.data.dataset import Dataset
from betajax.data.folds import assign_folds
from betajax.data.scales import natural_scale
from betajax.errors import DataError, FitError
from betajax.fitting.search import starting_points
from betajax.fitting.starts import flat_start
from betajax.messages import limits
from betajax.messages.wording import require_choice, require_whole
from betajax.results.fit import Fit
from betajax.results.labels import full_index
from betajax.selection.fit import selected_fit
from betajax.selection.path import Lane, Path, Route, Tracer, lane_width, trace_paths
from betajax.selection.result import Selected
from betajax.selection.standardised import Standardised, standardise

_STEPS = 30
_STEPS_FOR_OTHER_SUBMODELS = 7
_UNLIMITED = 1e300
_PRECISE: Any = {"tolerance": 1e-17, "evaluations": 20_000}
_ROUGH: Any = {"tolerance": 1e-10, "evaluations": 3_000}  # for folds and pilots
_SAME_VALUE = 1e-8


class Paths:
    """Makes and traces lanes on one data set."""

    def __init__(self, data: Standardised) -> None:
        self.data, self.family = data, data.dataset.schema.family
        self.rows = data.packed.trimmed()
        self.tracer = Tracer.suiting(self.family, split(data.columns, data.dataset.schema.sizes))
        self.budgeted = data.per_submodel(data.penalised) > 0
        # The flat model needs only the intercepts, which spares a solve with every column.
        only = tuple(Constant() for _ in self.budgeted)
        flat = flat_start(self.family, self.rows._replace(blocks=self.rows.blocks._replace(designs=only)))
        self.flat = np.repeat(flat, self.rows.sizes) * data.intercepts

    def lane(self, training: np.ndarray, held_out: np.ndarray | None = None) -> Lane:
        data, moments = self.data, self.data.moments_under(training)
        shape = self.rows.blocks.weights.shape
        weights = (
            data.packed.layout.pack_vector(0.0 if one is None else one).ravel()[: np.prod(shape)].reshape(shape)
            for one in (training, held_out)
        )
        return Lane(
            **dict(zip(("training", "held_out"), weights, strict=True)),
            centre=moments.centre,
            scale=moments.scale,
            penalty=1.0 * data.penalised,
            free=moments.varies | (data.intercepts > 0),
            budgets=None,
            start=self.flat,
            most_terms=np.inf,
            **(_PRECISE if held_out is None else _ROUGH),
        )

    def trace(
        self,
        lanes: list[Lane],
        refit: bool = False,
        retrace: bool = False,
        width: int | None = None,
    ) -> Path:
        steps = len(lanes[0].budgets)
        padded = [
            lane._replace(budgets=np.resize(lane.budgets, (max(steps, _STEPS), len(self.budgeted)))) for lane in lanes
        ]
        # Where the likelihood can have several maxima, a path may jump between them, and is worth retracing.
        retrace = retrace and not (self.family.has_one_peak and self.rows.blocks.has_constant_spread)
        settings = Route(np.int32(steps), np.bool_(refit), np.bool_(retrace))
        path = trace_paths(self.tracer, self.rows, self.data.intercepts, settings, padded, width)
        return Path(*(field[:, :steps] for field in path))


def _radii(budget: Any, submodels: list[str]) -> np.ndarray:
    budget = budget if isinstance(budget, Mapping) else {submodels[0]: budget}
    for submodel, value in budget.items():
        require_choice("submodel", submodel, submodels)
        if not isinstance(value, Real) or not float(value) >= 0:
            raise DataError(f"The {submodel} budget must be a number, 0 or more, not {value!r}.")
    return np.array([min(budget.get(submodel, _UNLIMITED), _UNLIMITED) for submodel in submodels], float)


def _unbounded() -> FitError:
    return FitError(
        "No maximum was found within the budget. With many terms, a large budget lets the mean fit the rows exactly, "
        "and the precision then has no limit. Use a smaller budget, and give the precision terms one too."
    )


def fit_within_budget(dataset: Dataset, exempt: Any, budget: Any, starts: int | np.ndarray | None, seed: int) -> Fit:
    dataset.require_no_effects("An L1 budget")
    data = standardise(dataset, exempt)
    paths = Paths(data)
    radii = _radii(budget, list(dataset.schema.columns))
    lane = paths.lane(data.weights)
    # One lane walks up from a budget of zero. Least-squares starts join it where there are rows enough for them.
    lanes = [
        lane._replace(budgets=np.where(radii < _UNLIMITED, np.array([[0.0], [0.25], [0.5], [1.0]]) * radii, radii))
    ]
    if isinstance(starts, np.ndarray) or dataset.schema.counts.used > 2 * len(data.intercepts):
        points = data.from_user(starting_points(paths.family, dataset.packed, starts, seed) @ dataset.basis.T)
        given = [lane._replace(budgets=np.tile(radii, (4, 1)), start=point) for point in points]
        lanes = given if isinstance(starts, np.ndarray) else lanes + given
    path = paths.trace(lanes, width=1)
    optima: list[tuple[np.ndarray, float]] = []
    for index in np.argsort(-path.value[:, -1, 0]):
        value = float(path.value[index, -1, 0])
        if value > -np.inf and not (optima and optima[-1][1] - value < _SAME_VALUE):
            optima.append((data.to_user(path.coef[index, -1, 0]), value))
    if not optima:
        raise _unbounded()
    used = data.per_submodel(np.abs(data.from_user(optima[0][0])) * data.penalised)
    spent = [
        f"{submodel} {spent:.4g} of {radius:g}"
        for submodel, spent, radius in zip(dataset.schema.columns, used, radii, strict=True)
        if radius < _UNLIMITED
    ]
    return selected_fit(dataset, optima, "maximum likelihood within an L1 budget", f"Budget used: {', '.join(spent)}.")


def _pilots(paths: Paths, lanes: list[Lane], width: int) -> np.ndarray:
    """Each lane's least restricted fit: maximum likelihood, or with many terms the first to use one per five rows."""
    data = paths.data
    units = np.array([natural_scale(data.dataset, 0)[1], *[1.0] * (len(paths.budgeted) - 1)])
    if paths.family.precision_link != "log":
        units[1] = abs(data.per_submodel(paths.flat * data.intercepts)[1]) or 1.0
    roomy = data.dataset.schema.counts.used > 3 * len(data.intercepts)
    ladder = (
        0.03 * (np.geomspace(1, 3e4, 8) if roomy else np.sqrt(2) ** np.arange(_STEPS))[:, None] * np.ones(len(units))
    )
    ladder[:, 1:] = np.minimum(ladder[:, 1:], np.maximum(3, 0.4 * data.per_submodel(data.penalised)[1:]))
    limited = [
        lane._replace(
            budgets=ladder * units, most_terms=np.count_nonzero(lane.training) / (1 if roomy else 5), **_ROUGH
        )
        for lane in lanes
    ]
    path = paths.trace(limited, width=width)
    reached = path.value[..., 0] > -np.inf
    if not reached.any(axis=1).all():
        raise _unbounded()
    return np.abs(path.point[np.arange(len(lanes)), reached.cumsum(axis=1).argmax(axis=1), 0]) * data.penalised


def _weighted_by(lane: Lane, pilot: np.ndarray) -> Lane:
    """Adaptive weights. A term that the pilot left out stays out."""
    penalty = np.divide(1, pilot, out=lane.penalty.copy(), where=pilot > 0)
    return lane._replace(penalty=penalty, free=lane.free & ((pilot > 0) | (lane.penalty == 0)))


def _grids(paths: Paths, budgets: Any, largest: np.ndarray) -> list[np.ndarray]:
    submodels = list(paths.data.dataset.schema.columns)
    budgets = budgets if isinstance(budgets, Mapping) else {submodels[0]: budgets}
    for submodel in budgets:
        require_choice("submodel", submodel, submodels)
    grids = []
    for index, submodel in enumerate(submodels):
        given = budgets.get(submodel, _STEPS_FOR_OTHER_SUBMODELS if index else _STEPS)
        if np.ndim(given):
            grid = np.unique([_radii(value, [submodel])[0] for value in given])
        else:
            require_whole("number of budgets", given, least=2)
            limits.require_within(limits.PATH_FITS, given, "The number of budgets", "Use fewer.")
            grid = np.unique(largest[index] * np.linspace(0, 1, given) ** 2.3)
        grids.append(grid if paths.budgeted[index] and len(grid) else np.zeros(1))
    return grids


def _can_be_scored(dataset: Dataset, folds: np.ndarray) -> np.ndarray:
    """A bound that only one fold reaches has no chance in that fold's fits, whatever their terms."""
    scored = np.ones(len(folds), bool)
    for bound in (0.0, 1.0):
        on_it = dataset.response == bound
        if not dataset.schema.family.is_density_at(bound) and len(np.unique(folds[on_it])) == 1:
            scored &= ~on_it
    return scored


def select(
    dataset: Dataset,
    exempt: Any,
    folds: Any,
    groups: Any,
    budgets: Any,
    rule: str,
    adaptive: bool,
    refit: bool,
    seed: int,
) -> Selected:
    require_choice("rule", rule, ("one-se", "best"))
    dataset.require_no_effects("An L1 budget")
    data = standardise(dataset, exempt)
    paths = Paths(data)
    if not paths.budgeted.any():
        raise DataError("There is nothing to select: every term is an intercept or exempt.")
    codes = assign_folds(dataset, folds, groups, seed).codes
    masks = codes == np.arange(codes.max() + 1)[:, None]
    scored = data.weights * _can_be_scored(dataset, codes)
    lanes = [*(paths.lane(data.weights * ~mask, scored * mask) for mask in masks), paths.lane(data.weights)]
    width = lane_width(len(lanes))

    pilots = _pilots(paths, lanes if adaptive else lanes[-1:], width)
    if adaptive:
        lanes = [_weighted_by(lane, pilot) for lane, pilot in zip(lanes, pilots, strict=True)]
    grids = _grids(paths, budgets, data.per_submodel(pilots[-1] * lanes[-1].penalty))
    cells = np.array([cell[::-1] for cell in itertools.product(*grids[::-1])])  # the mean's budget varies fastest
    limits.require_within(limits.PATH_FITS, len(cells) * len(lanes), "Budgets × folds", "Use fewer of either.")
    limits.require_within(
        limits.DRAW_CELLS / 4, len(cells) * len(lanes) * len(data.intercepts), "Budgets × folds × terms", "Use fewer."
    )
    walks = cells.reshape(-1, len(grids[0]), len(grids))

    rough = paths.trace(
        [lane._replace(budgets=walk) for lane in lanes for walk in walks], refit, retrace=True, width=width
    )
    rough = Path(*(field.reshape(len(lanes), len(cells), *field.shape[2:]) for field in rough))
    full = Path(*(field[-1] for field in rough))
    table = _cross_validation(data, masks, rough.held_out[:-1, :, int(refit)], full.value[:, int(refit)] > -np.inf)
    in_use = (full.point[:, 0] != 0) & data.penalised
    best = int(table["cv_score"].idxmax())
    near = np.flatnonzero(table["cv_score"] + table["cv_stderr"] >= table["cv_score"][best])
    # Of equally small models, refits differ only by chance, while budgeted fits are simpler with a smaller budget.
    simplest = min(near, key=lambda row: (in_use[row].sum(), -table["cv_score"][row] if refit else row))
    chosen = best if rule == "best" else int(simplest)

    final = paths.trace([lanes[-1]._replace(budgets=cells[[chosen]], start=full.point[chosen, 0])], refit, width=width)
    if final.value[0, 0, int(refit)] == -np.inf:
        raise _unbounded()
    procedure = ", ".join([f"{len(masks)} folds", f"{rule} rule", *["adaptive weights"] * adaptive, *["refit"] * refit])
    params = data.to_user(final.coef[0, 0, int(refit)])
    method = "maximum likelihood on selected terms" if refit else "maximum likelihood within an L1 budget"
    fit = selected_fit(
        dataset, [(params, float(final.value[0, 0, int(refit)]))], method, f"Selected by cross-validation: {procedure}."
    )

    return Selected(fit, *_path_tables(paths, cells, full, table), best, chosen, procedure)


def _path_tables(
    paths: Paths, cells: np.ndarray, full: Path, scores: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The budgets with their scores, and the coefficients in the user's units and standardised."""
    data, dataset = paths.data, paths.data.dataset
    index, reached = full_index(dataset.schema), np.where(full.value[:, 0] > -np.inf, 1.0, np.nan)
    terms = data.per_submodel((full.point[:, 0] != 0) & data.penalised)
    columns: dict[str, Any] = {}
    for at, submodel in enumerate(dataset.schema.columns):
        if paths.budgeted[at]:
            columns |= {f"budget.{submodel}": cells[:, at], f"terms.{submodel}": terms[:, at]}
    columns["loglik"] = reached * (dataset.total_weight * full.value[:, 0] + dataset.log_jacobian)
    return (
        pd.DataFrame(columns | dict(scores)),
        pd.DataFrame(reached[:, None] * data.to_user(full.coef[:, 0]), columns=index),
        pd.DataFrame(reached[:, None] * full.point[:, 0], columns=index).loc[:, data.intercepts == 0],
    )


def _cross_validation(data: Standardised, masks: np.ndarray, held_out: np.ndarray, usable: np.ndarray) -> pd.DataFrame:
    """The held-out log-likelihood per unit of weight, and the standard error of its gap to the best, paired by fold."""
    weights = masks @ data.weights
    usable = usable & np.isfinite(held_out).all(axis=0)
    if not usable.any():
        raise _unbounded()
    scores = np.where(usable, held_out, np.nan) / weights[:, None]
    shares = weights / weights.sum()
    means = shares @ scores
    gaps = scores - scores[:, [np.nanargmax(means)]]
    errors = np.sqrt(shares @ (gaps - shares @ gaps) ** 2 / (len(masks) - 1))
    return pd.DataFrame({"cv_score": means + data.dataset.log_jacobian / weights.sum(), "cv_stderr": errors})
