"""Matrices in every format and orientation, and the matching of their samples."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import betajax as bj
from betajax.batch import matrices
from tests import simulated

DESIGN = simulated.table(12).drop(columns="y").assign(sample=[f"échantillon {k}" for k in range(12)])
MATRIX = pd.DataFrame(np.random.default_rng(0).random((12, 30)), DESIGN["sample"], [f"cg{k}" for k in range(30)])
MATRIX.iloc[3, [0, 29]] = np.nan
SHUFFLED = MATRIX.sample(frac=1, random_state=0)


def read(responses, design=DESIGN, **options):
    problems = bj.Batch(responses, "~ x", design, **options).problems
    return pd.DataFrame(problems.read(0, 99)[0].T, columns=problems.names)


WRITERS = {
    "m.csv": lambda frame, path: frame.to_csv(path),
    "m.tsv": lambda frame, path: frame.to_csv(path, sep="\t", na_rep="NA", encoding="utf-16"),
    "quoted.csv": lambda frame, path: frame.to_csv(path, quoting=2, encoding="utf-8-sig", lineterminator="\r\n"),
    "european.csv": lambda frame, path: path.write_bytes(
        ("Title\n\n" + frame.to_csv(sep=";", decimal=",") + ";;\n").encode("cp1252")
    ),
    "m.parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_files_are_matched_by_identifier(name, transposed, streamed, tmp_path, monkeypatch):
    if streamed:
        monkeypatch.setattr(matrices, "_BLOCK_CHARACTERS", 900)
        monkeypatch.setattr(matrices, "_BLOCK_VALUES", 1)
    WRITERS[name](SHUFFLED.T.rename_axis("site") if transposed else SHUFFLED, tmp_path / name)
    found = read(tmp_path / name)
    assert_array_equal(found, MATRIX)
    assert list(found) == list(MATRIX)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_stray_word_is_named(streamed, tmp_path, monkeypatch):
    monkeypatch.setattr(matrices, "_BLOCK_CHARACTERS", 900 if streamed else 1e9)
    MATRIX.assign(cg4=[0.5] * 11 + ["failed"]).to_csv(tmp_path / "m.csv")
    with pytest.raises(bj.DataError, match="'cg4'.* must be numeric, but holds 'failed'"):
        read(tmp_path / "m.csv")


@pytest.mark.parametrize("streamed", [False, True])
def test_a_row_of_means_is_not_a_model(streamed, tmp_path, monkeypatch):
    monkeypatch.setattr(matrices, "_BLOCK_CHARACTERS", 900 if streamed else 1e9)
    pd.concat([MATRIX.T, MATRIX.T.mean().to_frame("Mean").T]).to_csv(tmp_path / "m.csv")
    with pytest.raises(bj.DataError, match="'Mean', sums up the rows above"):
        read(tmp_path / "m.csv")


def test_npy_in_either_orientation(tmp_path):
    values = MATRIX.to_numpy(np.float32)
    for stored in (values, values.T, np.ascontiguousarray(values.T)):
        np.save(tmp_path / "m.npy", stored)
        assert_array_equal(read(tmp_path / "m.npy"), values)
    np.save(tmp_path / "m.npy", values[:, :12])
    with pytest.raises(bj.DataError, match="square"):
        read(tmp_path / "m.npy")
    assert_array_equal(read(tmp_path / "m.npy", samples="columns"), values[:, :12].T)
    np.save(tmp_path / "m.npy", values.astype(object))
    with pytest.raises(bj.DataError, match="not a .npy matrix of numbers"):
        read(tmp_path / "m.npy")


def test_indexes_and_numeric_identifiers_are_matched():
    numbered = DESIGN.assign(sample=np.arange(101, 113))
    by_number = MATRIX.set_axis(numbered["sample"]).sample(frac=1, random_state=1)
    for responses, design in [
        (SHUFFLED.rename_axis(None), DESIGN.set_index("sample")),
        (SHUFFLED.reset_index(), DESIGN),
        (MATRIX.reset_index(drop=True).sample(frac=1, random_state=2), DESIGN),
        (by_number.reset_index(), numbered),
        (by_number.T.rename(columns=str).rename_axis(columns=None), numbered),
        (MATRIX.reset_index(drop=True), DESIGN.join(MATRIX, on="sample")),
        (MATRIX.set_axis([7] * 12), DESIGN.set_axis([7] * 12)),
        ("cg*", DESIGN.join(MATRIX, on="sample")),
    ]:
        assert_array_equal(read(responses, design), MATRIX)
    backwards = read(MATRIX.reset_index(drop=True), DESIGN[::-1])
    assert_array_equal(backwards, MATRIX[::-1])


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        (MATRIX.rename({"échantillon 3": "other"}), "Only in the design: 'échantillon 3'. Only in the matrix: 'other'"),
        (MATRIX.rename(str.upper).rename_axis(None), "do not match"),
        (MATRIX[1:].T, "Only in the design: 'échantillon 0'"),
        (MATRIX.rename({"échantillon 3": "échantillon 4"}), "more than once"),
        (MATRIX.to_numpy()[1:], "design has 12 rows"),
        ("site*", "No column matches"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mismatch_is_an_error(responses, message):
    with pytest.raises(bj.DataError, match=message):
        read(responses)


def test_matching_can_be_turned_off():
    assert_array_equal(read(SHUFFLED, by_position=True), SHUFFLED)
