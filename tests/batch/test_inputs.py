"""Matrices in every format and orientation, and the matching of their samples."""

import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import betajax as bj
from betajax.batch import matrices
from tests import simulated

DESIGN = simulated.table(12).drop(columns="y").assign(sample=[f"échantillon {k}" for k in range(12)])
MATRIX = pd.DataFrame(np.random.default_rng(0).random((12, 30)), DESIGN["sample"], [f"cg{k}" for k in range(30)])
MATRIX.iloc[3, [0, 29]] = np.nan
SHUFFLED = MATRIX.sample(frac=1, random_state=0)


def read(responses, design=DESIGN, **options):
    source = bj.Batch(responses, "~ x", design, **options)._source
    return pd.DataFrame(source.read(0, 99)[0].T, columns=source.names)


WRITERS = {
    "m.csv": lambda frame, path: frame.to_csv(path),
    "m.tsv": lambda frame, path: frame.to_csv(path, sep="\t", na_rep="NA", encoding="utf-16"),
    "quoted.csv": lambda frame, path: frame.to_csv(path, quoting=2, encoding="utf-8-sig", lineterminator="\r\n"),
    "european.csv": lambda frame, path: path.write_bytes(
        ("Title\n\n" + frame.to_csv(sep=";", decimal=",") + ";;\n").encode("cp1252")
    ),
    "m.csv.gz": lambda frame, path: frame.to_csv(path),
    "m.parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_files_are_matched_by_identifier(name, transposed, streamed, tmp_path, monkeypatch):
    if streamed:
        monkeypatch.setattr(matrices, "_BLOCK_CHARACTERS", 900)
        monkeypatch.setattr(matrices, "_BLOCK_VALUES", 1)
        monkeypatch.setattr("betajax.io.text._SAMPLE_BYTES", 2000)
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
        (MATRIX.set_axis(range(1, 13)), DESIGN),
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


NUMBERS = np.arange(101, 113)
PADDED = [f"{number:04}" for number in NUMBERS]


def saved(frame, path, **options):
    frame.to_csv(path, **options)
    return path


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("in_matrix", "in_design"), [(PADDED, PADDED), (NUMBERS, NUMBERS), (PADDED, NUMBERS)])
def test_numbered_samples_in_files_are_matched(in_matrix, in_design, transposed, tmp_path):
    matrix = MATRIX.set_axis(pd.Index(in_matrix, name="ID")).sample(frac=1, random_state=0)
    design = saved(DESIGN.assign(sample=in_design), tmp_path / "d.csv", index=False)
    assert_array_equal(read(saved(matrix.T if transposed else matrix, tmp_path / "m.csv"), design), MATRIX)


@pytest.mark.parametrize(
    ("in_matrix", "in_design", "message"),
    [
        ([f"X{number}" for number in NUMBERS], NUMBERS, "Only in the matrix: 'X101'"),
        ([*NUMBERS[1:], 999], NUMBERS, "Only in the design: '101'. Only in the matrix: '999'"),
        (NUMBERS, [*NUMBERS[1:], 102], "more than once in the design: '102'"),
        (DESIGN["sample"], [*DESIGN["sample"][1:], "échantillon 1"], "more than once in the design"),
    ],
)
def test_identifiers_that_nearly_match_are_refused(in_matrix, in_design, message, tmp_path):
    with pytest.raises(bj.DataError, match=message):
        read(saved(MATRIX.set_axis(list(in_matrix)).T, tmp_path / "m.csv"), DESIGN.assign(sample=in_design))


def test_two_columns_that_match_in_different_orders_need_a_name():
    design = DESIGN.assign(sample=NUMBERS, run=NUMBERS[::-1])
    with pytest.raises(bj.DataError, match="match both"):
        read(MATRIX.set_axis(NUMBERS), design)
    assert_array_equal(read(MATRIX.set_axis(NUMBERS), design, id_column="run"), MATRIX[::-1])


def test_numbered_genes_and_an_identifier_column_are_labels(tmp_path):
    genes = list(range(7000, 7090, 3))
    assert list(read(saved(SHUFFLED.set_axis(genes, axis=1).T.rename_axis("gene"), tmp_path / "m.csv"))) == genes
    with_ids = MATRIX.set_axis(pd.Index(NUMBERS, name="subject"))
    for source in (saved(with_ids, tmp_path / "m.csv"), with_ids.reset_index()):
        assert list(read(source, DESIGN[["x"]])) == list(MATRIX)


@pytest.mark.parametrize("name", ["series.txt", "series.txt.gz"])
def test_a_geo_series_matrix(name, tmp_path):
    table = SHUFFLED.T.rename_axis("ID_REF").to_csv(sep="\t", quoting=2, na_rep="null")
    accessions = "\t".join(["!Sample_geo_accession", *SHUFFLED.index])
    text = f'!Series_title\t"A, b"\n\n{accessions}\n!series_matrix_table_begin\n{table}!series_matrix_table_end\n'
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    assert_array_equal(read(tmp_path / name), MATRIX)
    assert len(bj.read_table(tmp_path / name)) == 30


@pytest.mark.parametrize("companion", ["{}_pval", "Detection Pval"])
def test_p_values_and_annotations_beside_the_samples_are_left_out(companion, tmp_path):
    columns = [pd.Series("TP53, p53", MATRIX.columns, name="symbol")]
    for sample, values in SHUFFLED.iterrows():
        columns += [values, pd.Series("<1E-16", MATRIX.columns, name=companion.format(sample))]
    assert_array_equal(read(saved(pd.concat(columns, axis=1), tmp_path / "m.csv")), MATRIX)


def test_whole_numbers_within_the_bounds_are_responses():
    percentages = (100 * MATRIX).assign(cg0=np.arange(12) * 7 + 3).reset_index(drop=True)
    assert list(read(percentages, bounds=(0, 100))) == list(MATRIX)


def test_an_identifier_column_is_found_in_any_place_and_case():
    assert_array_equal(
        read(MATRIX.reset_index(drop=True).assign(ID=NUMBERS), DESIGN.assign(id=NUMBERS[::-1])), MATRIX[::-1]
    )


def test_indexes_with_nothing_in_common_are_refused():
    design = DESIGN[["x"]].set_axis(pd.Index(NUMBERS, name="id"))
    for labels in (NUMBERS + 50, [f"X{number}" for number in NUMBERS]):
        with pytest.raises(bj.DataError, match="do not match the design's index"):
            read(MATRIX.set_axis(labels), design)


def test_an_empty_row_keeps_its_place_where_rows_have_no_labels(tmp_path):
    matrix = MATRIX.assign(cg1=np.nan)
    assert_array_equal(read(saved(matrix.T, tmp_path / "m.csv", index=False)), matrix)


def test_row_labels_may_follow_the_samples(tmp_path):
    assert list(read(saved(SHUFFLED.T.assign(site=list(MATRIX)), tmp_path / "m.csv", index=False))) == list(MATRIX)


def test_a_further_sample_is_not_left_out(tmp_path):
    with pytest.raises(bj.DataError, match="Only in the matrix: 'échantillon 11'"):
        read(saved(MATRIX.T, tmp_path / "m.csv"), DESIGN[:-1])


@pytest.mark.parametrize("labelled", [False, True])
def test_a_matrix_with_no_header_loses_no_row(labelled, tmp_path):
    path = saved(MATRIX.T, tmp_path / "m.csv", header=False, index=labelled)
    assert_array_equal(read(path, DESIGN[["x"]]), MATRIX)
    whole = np.arange(60).reshape(5, 12) * 7 % 100
    saved(pd.DataFrame(whole), path, header=False, index=False)
    with pytest.raises(bj.DataError, match="header_row"):
        read(path, DESIGN[["x"]])
    assert_array_equal(read(path, DESIGN[["x"]], header_row=0), whole.T)


def test_a_matrix_that_ends_in_mid_row_is_refused(tmp_path):
    (tmp_path / "m.csv").write_text(MATRIX.T.to_csv()[:-60], encoding="utf-8")
    with pytest.raises(bj.DataError, match="The row 'cg29"):
        read(tmp_path / "m.csv")
    assert_array_equal(read(tmp_path / "m.csv", skip_rows=[2, -1]), MATRIX.drop(columns=["cg1", "cg29"]))


def test_one_workbook_holds_the_matrix_and_the_design(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        DESIGN.to_excel(book, sheet_name="samples", index=False)
        SHUFFLED.T.to_excel(book, sheet_name="values", startrow=2, startcol=1)
    assert_allclose(read(tmp_path / "book.xlsx", tmp_path / "book.xlsx"), MATRIX)


def test_a_name_in_another_case_is_one_column():
    batch = bj.Batch(SHUFFLED, "~ group", DESIGN.rename(columns={"g": "Group"}))
    assert batch._source.columns["mean"] == ("Intercept", "group[T.b]", "group[T.c]")


def test_a_batch_knows_how_samples_were_matched():
    for responses, words in [(SHUFFLED, "matched by the design's column 'sample'"), (MATRIX.to_numpy(), "by position")]:
        assert words in bj.Batch(responses, "~ x", DESIGN)._source.responses.how
