import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import betajax as bj

CLEAN = "score,qualité,condition\n0.25,1.5,None\n0.5,-2.25,écho\n,3,None\n0.125,1e-3,a b\n"
EXPECTED = pd.DataFrame(
    {"score": [0.25, 0.5, None, 0.125], "qualité": [1.5, -2.25, 3, 1e-3], "condition": ["None", "écho", "None", "a b"]}
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

SAVED = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "cp1252": CLEAN.encode("cp1252"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "semicolons": CLEAN.replace(",", ";").encode(),
    "decimal commas": EUROPEAN.encode("cp1252"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t").encode(),
    "title": f"Listening test, second run\n\n{CLEAN}".encode(),
    "padded title": f"Listening test;;\n;;\n{EUROPEAN}".encode(),
    "excel's separator line": f"sep=;\n{EUROPEAN}".encode(),
    "empty rows": (CLEAN.replace("\n0.5", "\n\n,,\n0.5") + ",,\n\n").encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "minus sign": CLEAN.replace("-2", "\N{MINUS SIGN}2").encode(),
    **{
        f"missing as {word}": CLEAN.replace("\n,3", f"\n{word},3").encode()
        for word in ("NA", "n/a", "-", ".", "None", "#N/A")
    },
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_saved_reads_as_the_clean_one(name, tmp_path):
    (tmp_path / "table.csv").write_bytes(SAVED[name])
    assert_frame_equal(bj.read_table(tmp_path / "table.csv"), EXPECTED, check_dtype=False)


def test_parquet_and_excel(tmp_path):
    EXPECTED.to_parquet(tmp_path / "table.parquet")
    with pd.ExcelWriter(tmp_path / "table.XLSX", engine="openpyxl") as book:
        pd.DataFrame([["A title"]]).to_excel(book, header=False, index=False)
        EXPECTED.to_excel(book, startrow=2, index=False)
    for name in ("table.parquet", "table.XLSX"):
        assert_frame_equal(bj.read_table(tmp_path / name), EXPECTED, check_dtype=False)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", bytes(range(256)), "is not text"),
        ("t.csv", b"y,x\n0.1,1\n0.2,2\n0.3,3,5\n0.4,4\n", "does not split into 2 columns"),
        ("t.csv", b"y,x\n0.3,3,5\n0.1,1\n0.2,2\n0.4,4\n", "does not split into 2 columns"),
        ("t.csv", b"y,x\n0,3,3,5\n0,1,1,5\n0,2,2,5\n", "does not split into 2 columns"),
        ("t.csv", b"y\tx\n0.1\t1,234\n0.2\t2,500\n0.4\t17\n", "'1,234'"),
        ("t.csv", b"y;x\n0,1;1.234\n0,2;2.500\n0,4;17\n", "'1.234'"),
        ("t.parquet", b"y,x\n", "not a readable Parquet"),
        ("t.xlsx", b"y,x\n", "not a readable Excel"),
    ],
)
def test_an_unclear_file_is_refused(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(bj.DataError, match=message):
        bj.Model("y ~ x", tmp_path / name)


def test_written_text_is_no_spreadsheet_formula(tmp_path):
    bj.write_table(pd.DataFrame({"=name": ["=1+1", "@x", "-2", "ok"], "value": [-1.5, 2, 3, 4]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "'=name,value\n'=1+1,-1.5\n'@x,2.0\n-2,3.0\nok,4.0\n"


@pytest.mark.parametrize("split", ["\r", "\n", ",", ";", "\t", '",'])
def test_written_text_cannot_start_a_cell_of_its_own(split, tmp_path):
    bj.write_table(pd.DataFrame({"name": [f"a{split}=1+1"], "value": [1]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith(b'name,value\n"a')
    assert pd.read_csv(tmp_path / "out.csv").to_numpy().tolist() == [[f"a{split}=1+1", 1]]


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.tsv", "\t")])
def test_a_written_table_reads_back_as_one_from_pandas_does(name, separator, tmp_path):
    numbers = np.random.default_rng(0).bytes(8 * 25_000)
    numbers = np.append(np.frombuffer(numbers), [0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 1e16, 0.1])
    frame = pd.DataFrame({"x": numbers, "small": np.float32(0.1), "count": np.arange(len(numbers)) - 5, "flag": True})
    frame = frame.assign(day=pd.Timestamp("2020-02-29"), level=pd.Categorical(np.resize(["é", None], len(frame))))
    frame["whole"] = frame["count"].astype("Int64").mask(frame["count"] == 3)
    for table in (frame, frame[["x"]], frame[:0]):
        bj.write_table(table, tmp_path / name)
        table.to_csv(tmp_path / "expected", sep=separator, index=False)
        exactly = {"sep": separator, "converters": {"x": lambda cell: float(cell or "nan")}}
        found, expected = (pd.read_csv(tmp_path / file, **exactly) for file in (name, "expected"))
        assert_frame_equal(found, expected, check_exact=True)


def test_names_match_whatever_their_case_or_accents(tmp_path):
    rows = "0.2,1,e\u0301cho,007\n0.4,2,\u00e9cho,007\n0.5,4,dry,08\n0.7,3,dry,08\n"
    (tmp_path / "t.csv").write_text(f"SCORE,Qualite\u0301,Room,ID\n{rows}", encoding="utf-8")
    terms = bj.Model("score ~ . - id + qualité", tmp_path / "t.csv").terms["mean"]
    assert terms == ("Intercept", "qualité", "Room[T.écho]")
    assert bj.read_table(tmp_path / "t.csv", text_columns=["id"])["ID"][0] == "007"
    for formula, message in (("score ~ . - idd", "Did you mean 'ID'"), ("score ~ room + Room", "only the column")):
        with pytest.raises(bj.DataError, match=message):
            bj.Model(formula, tmp_path / "t.csv")


def test_a_row_of_means_is_not_data(tmp_path):
    (tmp_path / "t.csv").write_text("item,y\na,0.2\nb,0.4\nc,0.9\nMean,0.5\n")
    with pytest.raises(bj.DataError, match="sums up the rows above"):
        bj.read_table(tmp_path / "t.csv")
    (tmp_path / "t.csv").write_text("item,y\nmedian,0.2\nmode,0.4\nmax,0.9\nmean,0.3\n")
    assert len(bj.read_table(tmp_path / "t.csv")) == 4
