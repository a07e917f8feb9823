import contextlib
import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import betajax as bj
from betajax.inference.quantities import QUANTITIES
from tests import simulated
from tests.shared import ROOT

FRAME = simulated.table().assign(
    k=lambda t: t.index % 4, w=lambda t: np.cos(t.index), v=lambda t: np.sin(t.index * 1.7)
)
RICH = (
    "y ~ bs(x, df=5) + poly(z, 2) * g + ns(w, 3) + cc(v, df=3) + C(k, contr.sum) + offset(x / 9) | scale(z) + center(x)"
)
LEARNING = "y ~ as.numeric(factor(k)) + I(x > median(x)):z + cut(w, quantile(w, 0:2 / 2), F, include.lowest=T)"
SAVED = ROOT / "tests/results/saved"
RELEASED = json.loads((SAVED / "version_2_predictions.json").read_text())
RELEASED_ROWS = pd.DataFrame(RELEASED.pop("rows"))


def test_a_loaded_model_is_identical(tmp_path):
    fit = bj.Model(RICH, FRAME).fit()
    fit.save(tmp_path / "model.json")
    loaded = bj.load(tmp_path / "model.json")
    new = FRAME.iloc[[5, 8]]
    for what in set(QUANTITIES) - {"scale", "quantile"}:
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


def as_loaded_and_saved_again(path, folder):
    bj.load(path).save(folder / "again.json")
    return bj.load(path), bj.load(folder / "again.json")


def test_format_version_one_keeps_opening(tmp_path):
    stored = json.loads((ROOT / "tests/results/version_1_predictions.json").read_text())
    for fit in as_loaded_and_saved_again(ROOT / "tests/results/version_1_model.json", tmp_path):
        for what in ("mean", "variance"):
            assert_allclose(fit.predict(stored["rows"], what), stored[what], rtol=1e-12)


@pytest.mark.parametrize("name", RELEASED)
def test_format_version_two_keeps_its_predictions_and_names(name, tmp_path):
    path = SAVED / f"version_2_{name}.json"
    for result in as_loaded_and_saved_again(path, tmp_path):
        for what in ("mean", "variance"):
            assert_allclose(result.predict(RELEASED_ROWS, what), RELEASED[name][what], rtol=1e-12)
        assert_allclose(result.density(RELEASED_ROWS), RELEASED[name]["density"], rtol=1e-11)
        assert list(result.coef["mean"].index) == json.loads(path.read_text())["model"]["terms"]["mean"]


def delete_each_entry(value, place=()):
    """Take out each entry at any depth in turn, yield its place, and put it back."""
    if isinstance(value, dict):
        for key in list(value):
            entry = value.pop(key)
            yield (*place, key)
            value[key] = entry
            yield from delete_each_entry(entry, (*place, key))
    elif isinstance(value, list):
        for index in range(len(value)):
            entry = value.pop(index)
            yield (*place, index)
            value.insert(index, entry)
            yield from delete_each_entry(entry, (*place, index))


def silent_deletions(path, new):
    """List the entries whose loss changes the predictions with no error."""

    def predictions():
        result = bj.load(path)
        return np.array([result.predict(new, what) for what in ("mean", "variance")])

    expected = predictions()
    document = json.loads(path.read_text())
    silent = []
    for place in delete_each_entry(document):
        path.write_text(json.dumps(document))
        with contextlib.suppress(bj.DataError):
            if not np.array_equal(predictions(), expected):
                silent.append(place)
    return silent


@pytest.mark.parametrize("name", RELEASED)
def test_no_lost_entry_changes_predictions_silently(name, tmp_path):
    bj.load(SAVED / f"version_2_{name}.json").save(tmp_path / "model.json")
    assert silent_deletions(tmp_path / "model.json", RELEASED_ROWS) == []


def test_no_lost_entry_of_a_learnt_state_changes_predictions_silently(tmp_path):
    fit = bj.Model(LEARNING, FRAME).fit()
    fit.save(tmp_path / "model.json")
    assert_allclose(bj.load(tmp_path / "model.json").predict(FRAME[1:4]), fit.predict()[1:4], rtol=1e-12)
    assert silent_deletions(tmp_path / "model.json", FRAME[1:4]) == []


@pytest.mark.parametrize("name", RELEASED)
def test_no_lost_entry_of_format_two_changes_predictions_silently(name, tmp_path):
    shutil.copy(SAVED / f"version_2_{name}.json", tmp_path / "model.json")
    # Format 2 does not say how many chains there were, and a posterior with one fewer is a valid one.
    whole_chains = [("posterior", "params", 0), ("posterior", "params", 1)] if name == "posterior" else []
    assert silent_deletions(tmp_path / "model.json", RELEASED_ROWS) == whole_chains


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
        (lambda text: text.replace('"version": 3', '"version": 99'), "newer betajax"),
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
