import numpy as np
import pandas as pd
import pytest

import betajax as bj
from tests import simulated

FRAME = simulated.table(60)


def changed(column, value, rows=3):
    frame = FRAME.astype({column: object}) if isinstance(value, str) else FRAME.copy()
    frame.loc[rows, column] = value
    return frame


@pytest.mark.parametrize(
    ("formula", "frame", "options", "message"),
    [
        ("y ~ x", FRAME.assign(y=100 * FRAME.y), {}, "'y' runs from .* divide by 100"),
        ("y ~ x", changed("y", -0.1), {}, "outside the bounds .* row 4"),
        ("y ~ x", changed("y", 7), {"bounds": (0, 5), "family": "gaussian"}, r"outside the bounds \(0, 5\) in row 4"),
        ("y ~ x", changed("y", 1, [1, 2]), {"family": "beta"}, "0 values equal to 0 and 2 equal to 1"),
        ("y ~ x", changed("y", -1), {"bounds": (-1, 1), "family": "logit-normal"}, "1 value equal to -1"),
        ("y ~ x", FRAME.assign(y=0.4), {}, "'y' is constant"),
        ("y ~ x", changed("y", np.inf), {}, "'y' is infinite or undefined in row 4"),
        ("y ~ x", FRAME.assign(x=np.nan), {}, "no value at all in 'x'"),
        ("y ~ x", FRAME.iloc[:0], {}, "no rows"),
        ("y ~ x + z", FRAME.head(3), {}, "4 parameters but only 3 rows"),
        (
            "y ~ x + z + s",
            FRAME.assign(s=FRAME.x / 3 - FRAME.z),
            {},
            "mean .* 's' is a linear combination of 'x', 'z',",
        ),
        (
            "y ~ x | z + t",
            FRAME.assign(t=1.7e9 + FRAME.z.round(), z=FRAME.z.round()),
            {},
            "precision .* 't' is a linear",
        ),
        ("y ~ t + u + x", FRAME.assign(t=1.7e9, u=1.0), {}, "'t' is a linear combination of 'Intercept'"),
        ("y ~ t + u + x", FRAME.assign(t=1e6 + FRAME.z, u=1e6 + FRAME.z + FRAME.x), {}, "'x' is a linear combination"),
        ("y ~ x", FRAME.assign(x=FRAME.x * 1e200), {}, "Change its units"),
        ("y ~ x", changed("x", "oops"), {}, "'x' looks numeric, but holds 'oops' in row 4"),
        ("y ~ g", FRAME.assign(g=np.resize(["chop", "Chop", "echo"], 60)), {}, "both 'Chop' and 'chop'"),
        ("y ~ d", FRAME.assign(d=pd.Timestamp("2020-01-01")), {}, "'d' holds datetime"),
        ("y ~ x", pd.concat([FRAME, FRAME.x], axis=1), {}, "Several columns are named 'x'"),
        ("y ~ x", {"y": [0.1, 0.2], "x": [1, 2, 3]}, {}, "'y' has shape"),
        ("y ~ x", [1, 2], {}, "not list"),
        ("y ~ x", FRAME, {"weights": "z"}, "weights 'z' are negative"),
        ("y ~ x", FRAME, {"weights": FRAME.y.rename({3: 99})}, "Only in the rows: '3'"),
        ("y ~ x", FRAME, {"bounds": (5, 1)}, "lower one first"),
        ("y ~ x", FRAME, {"bounds": 5}, "two numbers"),
        ("y ~ x", FRAME, {"family": "Beta"}, "Did you mean 'beta'"),
        ("y ~ x", FRAME, {"family": "logit-normal", "link": "log"}, "link for the logit-normal family"),
        ("y ~ x", FRAME, {"family": "gaussian", "approximation": "stirling"}, "offers no approximation"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_bad_data_names_its_cause(formula, frame, options, message):
    with pytest.raises(bj.DataError, match=message):
        bj.Model(formula, frame, **options).fit()


def test_a_row_of_weight_zero_affects_nothing():
    frame = FRAME.assign(w=1.0)
    frame.loc[0] = [7.0, np.inf, np.nan, "other", 0.0]
    assert bj.Model("y ~ g | x", frame, weights="w").fit().loglik == bj.Model("y ~ g | x", FRAME[1:]).fit().loglik


def test_arrays_drop_missing_rows_together_and_are_copied():
    y, X, Z = (array.copy() for array in simulated.arrays(FRAME))
    expected = bj.Model.from_arrays(y[3:], X[3:], Z[3:]).fit()
    y[0] = X[1, 1] = Z[2, 1] = np.nan
    model = bj.Model.from_arrays(y, X, Z)
    y[:] = X[:] = 0
    assert (model.fit().n_dropped, model.fit().loglik) == (3, expected.loglik)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y, X: (y[1:], X), "must be 59 rows"),
        (lambda y, X: (X, X), "response has shape"),
        (lambda y, X: (y, FRAME), "must be numeric"),
        (lambda y, X: (y, np.where(X > 1.9, np.inf, X)), "'x1' is infinite"),
    ],
)
def test_bad_arrays_are_explained(change, message):
    with pytest.raises(bj.DataError, match=message):
        bj.Model.from_arrays(*change(*simulated.arrays(FRAME)[:2]))
