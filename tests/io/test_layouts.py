"""The header, the sheet and the rows of files as instruments, surveys and people save them."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betajax as bj
from tests import simulated

FRAME = simulated.table(30).round(4)
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)
QUESTIONS = "How sure are you?,Age,Height,g\n"
IMPORT_IDS = ",".join(f'"{{""ImportId"":""QID{k}""}}"' for k in range(4)) + "\n"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def responses(source, **options):
    return bj.Model("y ~ x", source, **options)._dataset.response


SAVED = {
    "two headings": f"{HEADER}\n{QUESTIONS}{BODY}",
    "three headings": f"{HEADER}\n{QUESTIONS}{IMPORT_IDS}{BODY}",
    "units": f"{HEADER}\nshare,dB,ms,\n{BODY}",
    "heading above": f"Outcome,Predictors,,Design\n{CLEAN}",
    "settings above": f"Date,2020\nRate,48000\n\n{CLEAN}",
    "comments": f"# made by a program\n# x, z: standardised\n{CLEAN}",
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "a note of two lines": CLEAN.replace(",a\n", ',"loud,\n""very"" loud"\n', 1),
    "inches": CLEAN.replace(",a\n", ',5" disk\n'),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_table_is_found_with_no_option(name, saved):
    assert_allclose(responses(saved(SAVED[name])), FRAME.y)
    assert_allclose(bj.read_table(saved(SAVED[name]))["y"], FRAME.y)


def test_names_find_a_header_below_another_table(saved):
    path = saved(f"a,b,c,d\n1,2,3,4\n\n{CLEAN}")
    assert_allclose(responses(path), FRAME.y)
    assert_allclose(bj.read_table(path, header_row=4)["y"], FRAME.y)
    assert_allclose(responses(saved("title\n" * 500 + CLEAN), header_row=501), FRAME.y)


def test_archives(saved, tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN)
        archive.writestr("__MACOSX/._t.csv", "")
    assert_allclose(responses(tmp_path / "t.zip"), FRAME.y)
    bj.write_table(FRAME, tmp_path / "t.tsv.gz")
    assert_allclose(pd.read_csv(tmp_path / "t.tsv.gz", sep="\t").y, FRAME.y)
    with pytest.raises(bj.DataError, match="cut short"):
        responses(saved(gzip.compress(CLEAN.encode())[:-30]))


@pytest.mark.parametrize(
    ("labels", "encoding"), [("✓✗", "utf-8"), ("äöü", "cp1252"), ("±µ°", "utf-8"), ("€é", "cp1252")]
)
def test_symbols_do_not_mislead_the_decoding(labels, encoding, saved):
    text = f"{labels[0]},y\n" + "".join(f"{label},0.5\n" for label in labels)
    assert bj.read_table(saved(text.encode(encoding)))[labels[0]].tolist() == list(labels)


@pytest.mark.parametrize("first", ["a,?", "a,NA", "NA,NA", "-,-"])
def test_a_first_row_with_no_number_is_a_row(first, saved):
    table = bj.read_table(saved(f"item,y\n{first}\nb,0.5\nc,0.25\n"))
    assert_allclose(table["y"], [np.nan, 0.5, 0.25])


def test_a_word_in_the_first_row_is_not_a_heading(saved):
    with pytest.raises(bj.DataError, match="'failed' in row 1"):
        responses(saved(f"{HEADER}\nfailed,failed,failed,d\n{BODY}"))


def test_a_table_with_no_header_loses_no_row(saved):
    path = saved(FRAME[["y", "x"]].to_csv(index=False, header=False))
    assert_allclose(bj.read_table(path)["V1"], FRAME.y)
    assert_allclose(bj.read_table(saved(BODY), header_row=0)["V1"], FRAME.y)


@pytest.mark.parametrize("closing", ['"hiss" heard', 'too soft"'])
def test_a_stray_quote_swallows_no_rows(closing, saved):
    lines = FRAME.assign(g=["ok"] * 5 + ['"too loud'] + ["ok"] * 10 + [closing] + ["ok"] * 13)
    with pytest.raises(bj.DataError, match="quote on line 7"):
        responses(saved(lines.to_csv(index=False, sep="\t", quoting=3)))


def test_rows_of_means_are_refused_until_they_are_skipped(saved):
    summaries = FRAME[["y", "x", "z"]].agg(["mean", "std"]).round(2).assign(g=["Mean", "SD"])
    path = saved(pd.concat([FRAME, summaries]).to_csv(index=False))
    with pytest.raises(bj.DataError, match=r"skip_rows=\[-2, -1\]"):
        responses(path)
    assert_allclose(responses(path, skip_rows=[1, -2, -1]), FRAME.y[1:])
    assert len(responses(saved(f"{CLEAN}{FRAME.y.mean():.4f},1.5,-2.25,Total\n"))) == 31


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip_rows": [31]}, "has 30 rows"),
        ({"skip_rows": [0]}, "from 1"),
        ({"header_row": 99}, "empty from row 99"),
        ({"sheet": "a"}, "not a workbook"),
        ({"encoding": "latin-99"}, "Unknown encoding"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(options, message, saved):
    with pytest.raises(bj.DataError, match=message):
        responses(saved(CLEAN), **options)


def test_file_options_are_not_ignored_for_a_data_frame():
    with pytest.raises(bj.DataError, match="not a file"):
        responses(FRAME, skip_rows=[1])


def test_thousands_are_read_only_once_the_decimal_mark_is_named(saved):
    path = saved("x;y\n1.200;10\n950;20\n12.500;30\n")
    with pytest.raises(bj.DataError, match="decimal"):
        responses(path, bounds=(0, 100))
    assert bj.read_table(path, decimal=",").x.tolist() == [1200, 950, 12500]
    assert bj.read_table(path, decimal=".").x.tolist() == [1.2, 950, 12.5]


def test_the_sheet_is_found_by_names_and_a_hidden_one_only_by_its_own(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"variable": ["y", "x"] * 99, "meaning": "text"}).to_excel(book, sheet_name="key", index=False)
        FRAME[10:].to_excel(book, sheet_name="analysis", index=False, startrow=2, startcol=1)
        FRAME.to_excel(book, sheet_name="old", index=False)
        book.book["old"].sheet_state = "hidden"
    assert_allclose(responses(path), FRAME.y[10:])
    assert_allclose(responses(path, sheet="analysis", header_row=3, skip_rows=1), FRAME.y[11:])
    assert_allclose(responses(path, sheet="old"), FRAME.y)
    with pd.ExcelWriter(path, mode="a") as book:
        FRAME[["y", "x"]].to_excel(book, sheet_name="copy", index=False)
    with pytest.raises(bj.DataError, match="several sheets: 'analysis', 'copy'"):
        responses(path)


@pytest.mark.parametrize(
    "text", ["x,z\n1,0\nNA,NA\n2,0\n", "x,z\n1,0\n-,-\n2,0\n", "x,z\n1,0\n,\n\n2,0\n\n", "x\n1\n\n2\n", 'x\n1\n""\n2\n']
)
def test_each_row_of_a_file_gets_its_prediction(text, saved):
    fit = bj.Model("y ~ x", FRAME).fit()
    assert_allclose(fit.predict(saved(text)), fit.predict({"x": [1, None, 2]}))
