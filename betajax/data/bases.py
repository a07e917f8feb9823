"""Splines, polynomials and standardising. Each fills its `state` from the training rows, and reads it afterwards."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from betajax.data.values import Basis, State
from betajax.messages import limits

_CUBIC = 3
_SHOVE = 1 / 8  # R moves a knot that lies on a boundary this share of the way to the next knot
_EXTRAPOLATIONS = ("raise", "extend", "clip", "zero", "na")
CUBIC_SPLINE_STATE = frozenset({"lower_bound", "upper_bound", "constraints", "cyclic", "knots"})


def _require_small(*sizes: float | None) -> None:
    largest = max(size or 0 for size in sizes)
    limits.require_within(limits.BASIS_SIZE, largest, "The size of a spline or polynomial", "Use a smaller basis.")


def _whole(value: Any, name: str, least: int) -> int:
    _require_small(value)
    if value != int(value) or value < least:
        raise ValueError(f"`{name}` must be a whole number, {least} or more.")
    return int(value)


def _b_splines(x: np.ndarray, knots: np.ndarray, degree: int, derivative: int = 0) -> np.ndarray:
    """Evaluate B-splines by the Cox–de Boor recurrence, as (splines, rows). The outer pieces continue outwards."""
    interval = np.clip(np.searchsorted(knots, x, side="right") - 1, degree, len(knots) - degree - 2)
    splines = (interval == np.arange(len(knots) - 1)[:, None]).astype(float)
    for step in range(1, degree + 1):
        widths = (knots[step:] - knots[:-step])[:, None]
        widths[widths == 0] = np.inf
        if step > degree - derivative:
            splines = -step * np.diff(splines / widths, axis=0)
        else:
            shares = (x - knots[:-step, None]) / widths
            splines = shares[:-1] * splines[:-1] + (1 - shares[1:]) * splines[1:]
    return splines


def _learn_knots(x: np.ndarray, count: int, inner: Any, boundary: Any, degree: int) -> list[float]:
    """Place the knots as R does, at the quantiles of the rows within the boundary. The boundary knots repeat."""
    low, high = np.sort(np.asarray(boundary, float))
    if not -np.inf < low < high < np.inf:
        raise ValueError("it needs finite values that vary.")
    if inner is None:
        inner = np.quantile(x[(x >= low) & (x <= high)], np.linspace(0, 1, count + 2)[1:-1]) if count else np.empty(0)
        for end in (low, high):
            on_end = inner == end
            if on_end.any() and on_end.all():
                raise ValueError(f"so many rows equal {end:g} that every knot falls there. Give `knots`.")
            if on_end.any():
                gaps = inner[~on_end] - end
                inner[on_end] += _SHOVE * gaps[np.abs(gaps).argmin()]
    inner = np.sort(np.ravel(inner).astype(float))
    _require_small(len(inner))
    if not ((inner >= low) & (inner <= high)).all():
        raise ValueError(f"its knots must lie between {low:g} and {high:g}. Move them, or give `Boundary.knots`.")
    return np.concatenate([np.full(degree + 1, low), inner, np.full(degree + 1, high)]).tolist()


def _boundary(x: np.ndarray, boundary_knots: Any, lower_bound: float | None, upper_bound: float | None) -> Any:
    if boundary_knots is not None:
        return boundary_knots
    return x.min() if lower_bound is None else lower_bound, x.max() if upper_bound is None else upper_bound


def b_spline(
    x: np.ndarray, df: int | None = None, knots: Any = None, degree: int = _CUBIC, intercept: bool = False,
    boundary_knots: Any = None, *, include_intercept: bool = False, lower_bound: float | None = None,
    upper_bound: float | None = None, extrapolation: str | None = None, state: State,
) -> Basis:  # fmt: skip
    """Compute R's bs(). Rows beyond the boundary are refused, unless `Boundary.knots` or `extrapolation` is set."""
    degree = _whole(degree, "degree", 0)
    intercept = bool(intercept or include_intercept)
    extrapolation = extrapolation or ("raise" if boundary_knots is None else "extend")
    if extrapolation not in _EXTRAPOLATIONS:
        raise ValueError(f"`extrapolation` must be one of {_EXTRAPOLATIONS}.")
    if not state:
        count = 0 if df is None else _whole(df, "df", degree + intercept) - degree - intercept
        state["knots"] = _learn_knots(x, count, knots, _boundary(x, boundary_knots, lower_bound, upper_bound), degree)
    all_knots = np.array(state["knots"], float)
    inside = np.clip(x, all_knots[0], all_knots[-1])
    outside = (x < inside) | (x > inside)
    if extrapolation in ("raise", "na") and outside.any():
        raise ValueError(
            "some rows lie outside the range on which it was fitted. Refit with ns(), which continues in a straight "
            "line, or pass extrapolation='extend' or Boundary.knots to bs()."
        )
    splines = _b_splines(x if extrapolation == "extend" else inside, all_knots, degree)
    if extrapolation == "zero":
        splines[:, outside] = 0
    first = 0 if intercept else 1
    return Basis.numbered(splines[first:].T, first, spans_intercept=intercept)


def natural_spline(
    x: np.ndarray, df: int | None = None, knots: Any = None, intercept: bool = False, boundary_knots: Any = None,
    *, lower_bound: float | None = None, upper_bound: float | None = None, state: State,
) -> Basis:  # fmt: skip
    """Compute R's ns(): the cubic B-splines that are straight beyond the boundary."""
    first = 0 if intercept else 1
    if not state:
        count = 0 if df is None else _whole(df, "df", 2 - first) - 2 + first
        state["knots"] = _learn_knots(x, count, knots, _boundary(x, boundary_knots, lower_bound, upper_bound), _CUBIC)
    all_knots = np.array(state["knots"], float)
    ends = all_knots[[0, -1]]
    inside = np.clip(x, *ends)
    splines = _b_splines(inside, all_knots, _CUBIC)
    if (x != inside).any():
        slopes = _b_splines(ends, all_knots, _CUBIC, derivative=1)
        splines += slopes[:, (x > inside).astype(int)] * (x - inside)
    # Adding zero clears the sign of -0.0, which would make LAPACK choose another basis than R's.
    curvatures = _b_splines(ends, all_knots, _CUBIC, derivative=2) + 0.0
    straight_at_ends = np.linalg.qr(curvatures[first:], mode="complete").Q[:, 2:]
    return Basis.numbered(splines[first:].T @ straight_at_ends, first, spans_intercept=bool(intercept))


def cubic_regression_spline(
    x: np.ndarray, df: int | None = None, knots: Any = None, lower_bound: float | None = None,
    upper_bound: float | None = None, *, constraints: Any = "center", cyclic: bool = False,
    extrapolation: str = "extend", state: State,
) -> Basis:  # fmt: skip
    """Compute cr(), a centred natural spline with its knots at the quantiles of the distinct values."""
    from formulaic.transforms.cubic_spline import cubic_spline

    _require_small(df, np.size(knots))
    learnt = dict(state)
    if learnt.get("constraints") is not None:
        learnt["constraints"] = np.array(learnt["constraints"], float)
    inner = None if knots is None else np.ravel(knots)
    columns = cubic_spline(x, df, inner, lower_bound, upper_bound, constraints, cyclic, extrapolation, _state=learnt)
    state.update({key: np.asarray(value).tolist() for key, value in learnt.items()})
    return Basis.numbered(np.column_stack(list(columns.values())), 1)


def _whole_number_period(x: np.ndarray) -> float | None:
    """Whole numbers, such as months, wrap one step after the last."""
    steps = np.diff(np.unique(x))
    if not len(steps) or (x != np.round(x)).any():
        return None
    return float(steps.sum() + math.gcd(*map(int, steps)))


def cyclic_spline(
    x: np.ndarray, df: int | None = None, knots: Any = None, lower_bound: float | None = None,
    upper_bound: float | None = None, *, period: float | None = None, constraints: Any = "center",
    extrapolation: str = "extend", state: State,
) -> Basis:  # fmt: skip
    """Compute cc(), a centred cubic spline whose ends join."""
    if not state and period is None and upper_bound is None:
        period = _whole_number_period(x if lower_bound is None else np.append(x, lower_bound))
    if not state and period is not None:
        if not 0 < period < np.inf or None not in (lower_bound, upper_bound):
            raise ValueError("`period` must be positive, and goes with at most one bound.")
        if lower_bound is None:
            lower_bound = float(x.min()) if upper_bound is None else upper_bound - period
        upper_bound = lower_bound + period
        if knots is None and df is not None:
            count = _whole(df, "df", 1) - (constraints is None)
            within = np.unique(np.append(lower_bound + (x - lower_bound) % period, [lower_bound, upper_bound]))
            knots = np.quantile(within, np.linspace(0, 1, count + 2)[1:-1])
            df = None
    return cubic_regression_spline(
        x, df, knots, lower_bound, upper_bound, constraints=constraints, cyclic=True, extrapolation=extrapolation,
        state=state,
    )  # fmt: skip


def _orthogonal_powers(x: np.ndarray, degree: int, state: State) -> np.ndarray:
    """Evaluate orthonormal polynomials by their three-term recurrence, as (degree + 1, rows). The first is 1."""
    learning = not state
    if learning and not (np.isfinite(x).all() and degree < len(np.unique(x))):
        raise ValueError("it needs finite values, and more distinct ones than its degree.")
    centres = state.setdefault("centres", [])
    squared_norms = state.setdefault("squared_norms", [float(len(x))])
    powers = np.ones((degree + 1, len(x)))
    for power in range(degree):
        if learning:
            centres.append(float(x @ powers[power] ** 2 / squared_norms[power]))
        powers[power + 1] = (x - centres[power]) * powers[power]
        if power:
            powers[power + 1] -= squared_norms[power] / squared_norms[power - 1] * powers[power - 1]
        if learning:
            squared_norms.append(float(powers[power + 1] @ powers[power + 1]))
    powers[1:] /= np.sqrt(np.reshape(squared_norms[1:], (degree, 1)))
    return powers


def polynomial(x: np.ndarray, *more: Any, degree: int = 1, raw: bool = False, state: State) -> Basis:
    """Compute R's poly(), of one variable or several. The degree and `raw` may follow the variables unnamed."""
    variables = [x, *(item for item in more if np.ndim(item))]
    options = dict(zip(("degree", "raw"), more[len(variables) - 1 :], strict=False))
    degree = _whole(options.get("degree", degree), "degree", 1)
    raw = options.get("raw", raw)
    _require_small(math.comb(degree + len(variables), degree) - 1)
    powers = [
        variable ** np.arange(degree + 1)[:, None]
        if raw
        else _orthogonal_powers(variable, degree, state.setdefault(str(place), {}))
        for place, variable in enumerate(variables)
    ]
    if len(variables) == 1:
        return Basis.numbered(powers[0][1:].T, 0 if raw else 1)
    exponents: list[tuple[int, ...]] = [()]
    for _ in variables:
        pairs = itertools.product(range(degree + 1), exponents)
        exponents = [(*earlier, power) for power, earlier in pairs if sum(earlier) + power <= degree]
    columns = [math.prod(own[power] for own, power in zip(powers, each, strict=True)) for each in exponents[1:]]
    return Basis(np.column_stack(columns), [".".join(map(str, each)) for each in exponents[1:]])


def standardise(x: np.ndarray, center: Any = True, scale: Any = True, ddof: float = 1, *, state: State) -> np.ndarray:
    """Compute R's scale(). `center` and `scale` are each a number to use, or whether to learn one."""
    if not state:
        if isinstance(center, bool):
            center = x.mean(axis=0) if center else 0.0
        if isinstance(scale, bool):
            scale = np.sqrt(np.sum((x - center) ** 2, axis=0) / (len(x) - ddof)) if scale else 1.0
        state["center"] = np.asarray(center, float).tolist()
        state["scale"] = np.asarray(scale, float).tolist()
    return (x - state["center"]) / state["scale"]


BASES: dict[str, Callable[..., Any]] = {
    "bs": b_spline,
    "ns": natural_spline,
    "cr": cubic_regression_spline,
    "cc": cyclic_spline,
    "poly": polynomial,
    "scale": standardise,
    "center": lambda x, *, state: standardise(x, scale=False, state=state),
}
