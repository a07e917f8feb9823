import json
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import betajax as bj
from betajax.results.prediction import KINDS
from tests import simulated
from tests.shared import ROOT

FRAME = simulated.table().assign(
    k=lambda t: t.index % 4, w=lambda t: np.cos(t.index), v=lambda t: np.sin(t.index * 1.7)
)
RICH = (
    "y ~ bs(x, df=5) + poly(z, 2) * g + ns(w, 3) + cc(v, df=3) + C(k, contr.sum) + offset(x / 9) | scale(z) + center(x)"
)


def test_a_loaded_model_is_identical(tmp_path):
    fit = bj.Model(RICH, FRAME).fit()
    fit.save(tmp_path / "model.json")
    loaded = bj.load(tmp_path / "model.json")
    new = FRAME.iloc[[5, 8]]
    for what in set(KINDS) - {"scale", "quantile"}:
        assert_array_equal(loaded.predict(new, what), fit.predict(new, what))
        assert_allclose(loaded.predict(new, what), fit.predict(what=what)[[5, 8]], rtol=1e-9)
    assert loaded.summary() == fit.summary()
    assert loaded.vcov.equals(fit.vcov)
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "model.json").read_text()
    with pytest.raises(bj.DataError, match="training rows"):
        loaded.predict()


def test_a_model_from_arrays_is_saved(tmp_path):
    y, X, _ = simulated.arrays(FRAME)
    fit = bj.Model.from_arrays(y, X).fit()
    fit.save(tmp_path / "model.json")
    assert_array_equal(bj.load(tmp_path / "model.json").predict(X, "variance"), fit.predict(X, "variance"))


def test_format_version_one_keeps_opening():
    stored = json.loads((ROOT / "tests/results/version_1_predictions.json").read_text())
    fit = bj.load(ROOT / "tests/results/version_1_model.json")
    for what in ("mean", "variance"):
        assert_allclose(fit.predict(stored["rows"], what), stored[what], rtol=1e-12)


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.json"
    bj.Model(simulated.FORMULA, FRAME).fit().save(path)
    return path


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "not valid JSON"),
        (lambda text: "[1]", "not a saved betajax model"),
        (lambda text: text.replace('"version": 2', '"version": 99'), "newer betajax"),
        (lambda text: text.replace('"covariance"', '"other"'), "lacks 'covariance'"),
        (lambda text: text.replace('"params": [', '"params": [1, '), "damaged"),
        (lambda text: text.replace('"name": "beta"', '"name": 3'), "damaged"),
        (lambda text: text.replace('["x"]', "[\"open('marker', 'w')\"]"), "'open' in .* is not a function"),
    ],
)
def test_a_damaged_file_is_explained(saved, damage, message):
    saved.write_text(damage(saved.read_text()))
    with pytest.raises(bj.DataError, match=message):
        bj.load(saved)


def test_an_interrupted_save_leaves_the_old_file(saved, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    before, other = saved.read_text(), bj.Model("y ~ x + z", FRAME).fit()
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        other.save(saved)
    assert saved.read_text() == before
    assert list(saved.parent.iterdir()) == [saved]
