"""Every argument that takes a value per row is paired by its pandas index."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betajax as bj
from betajax.sklearn import BetaRegressor
from tests import simulated
from tests.simulated import FORMULA

FRAME = simulated.grouped(60).assign(w=lambda rows: 1.0 + rows.b, one=1.0).rename(index="row {}".format)
X = FRAME[["one", "x", "z"]]
Z = FRAME[["one", "z"]]


def with_offsets():
    return bj.Model.from_arrays(FRAME.y, X, Z, offsets={"mean": FRAME.w / 9}).fit()


CALLS = {
    "weights": lambda other: bj.Model(FORMULA, FRAME, weights=other.w).fit().params,
    "dict": lambda other: bj.Model(FORMULA, {"y": FRAME.y, "x": other.x, "z": FRAME.z}).fit().params,
    "cluster": lambda other: bj.Model(FORMULA, FRAME).fit(cluster=other.a).vcov,
    "pickled": lambda other: pickle.loads(pickle.dumps(bj.Model(FORMULA, FRAME))).fit(cluster=other.a).vcov,
    "bootstrap": lambda other: bj.Model(FORMULA, FRAME).fit().bootstrap(20, cluster=other.a).draws,
    "folds": lambda other: bj.evaluate(FORMULA, FRAME, folds=other.a % 2).predictions.predicted,
    "groups": lambda other: bj.evaluate(FORMULA, FRAME, folds=2, groups=other.a).predictions.predicted,
    "condition": lambda other: bj.evaluate(FORMULA, FRAME, folds=2, condition=other.b).table(),
    "density": lambda other: bj.Model(FORMULA, FRAME).fit().density(FRAME, y=other.y),
    "cdf": lambda other: bj.Model(FORMULA, FRAME).fit().cdf(FRAME, y=other.y),
    "design": lambda other: bj.Model.from_arrays(FRAME.y, X, other[["one", "z"]]).fit().params,
    "array clusters": lambda other: bj.Model.from_arrays(FRAME.y, X, Z).fit(cluster=other.a).vcov,
    "offsets": lambda other: bj.Model.from_arrays(FRAME.y, X, Z, offsets={"mean": other.w / 9}).fit().params,
    "new offsets": lambda other: with_offsets().predict(X, offsets={"mean": other.w}),
    "new design": lambda other: with_offsets().predict((X, other[["one", "z"]]), "variance", offsets={"mean": FRAME.z}),
    "least squares": lambda other: bj.least_squares(X, other.y, weights=other.w).coef,
    "batch": lambda other: bj.Batch.from_arrays(other[["y"]], X, weights=other.w)._source.read(0, 1)[0],
    "batch weights": lambda other: bj.Batch.by_weights(FORMULA, FRAME, other[["w"]])._source.read(0, 1)[1],
    "sklearn": lambda other: BetaRegressor().fit(FRAME[["x", "z"]], other.y, other.w).coef_,
}


@pytest.mark.parametrize("name", CALLS)
def test_an_index_that_matches_is_aligned_and_one_that_nearly_does_is_refused(name):
    assert_allclose(CALLS[name](FRAME.sample(frac=1, random_state=0)), CALLS[name](FRAME))
    with pytest.raises(bj.DataError, match="Only in the"):
        CALLS[name](FRAME.rename({"row 3": "other"}))


def weights_used(table, weights):
    return bj.Model("y ~ x", table, weights=weights)._dataset.weights


def test_position_pairs_only_where_one_side_has_no_labels():
    expected = weights_used(FRAME, "w")
    numbered = FRAME.reset_index(drop=True)
    assert_allclose(weights_used(FRAME, numbered.w), expected)
    assert_allclose(weights_used(numbered, FRAME.w), expected)
    assert_allclose(weights_used(numbered, numbered.w[::-1]), expected)
    assert_allclose(weights_used(FRAME, FRAME.w[::-1].to_numpy()), expected[::-1])
    for table, weights in [(numbered[5:], numbered.w[:-5]), (FRAME, FRAME.w.rename(str.upper))]:
        with pytest.raises(bj.DataError, match="does not match"):
            weights_used(table, weights)


def test_an_index_is_matched_with_the_column_that_holds_it(tmp_path):
    table = FRAME.reset_index(names="id").assign(number=np.arange(60)[::-1] + 100)
    table.to_csv(tmp_path / "t.csv", index=False)
    for source in (table, tmp_path / "t.csv"):
        for weights in (FRAME.w[::-1], table.set_index("number").w.sort_index()):
            assert_allclose(weights_used(source, weights), weights_used(FRAME, "w"))


def test_parquet_keeps_the_index_that_pairs(tmp_path):
    numbered = FRAME.reset_index(drop=True)
    numbered[::-1].to_parquet(tmp_path / "t.parquet")
    assert_allclose(weights_used(tmp_path / "t.parquet", numbered.w), weights_used(FRAME, "w")[::-1])


def test_a_repeated_label_pairs_only_in_the_same_order():
    table = FRAME.set_axis(pd.Index(FRAME.a.to_numpy()))
    assert_allclose(weights_used(table, table.w), weights_used(FRAME, "w"))
    with pytest.raises(bj.DataError, match="more than once"):
        weights_used(table, table.w[::-1])
