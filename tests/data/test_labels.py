"""Labels stay as they are written, from every source, at fitting and at prediction."""

import datetime
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import betajax as bj
from betajax.data.labels import find_levels
from tests import simulated

FRAME = simulated.grouped(96)
AWKWARD = {
    "padded": ["007", "07", "7", "010"],
    "sections": ["1.1", "1.10", "1.2", "1.20"],
    "long": [202401150000000000 + k for k in range(4)],
    "missing words": ["NA", "null", "None", "-"],
    "among numbers": ["1", "2", "none", "10"],
    "dates": list(pd.date_range("2020-01-30", periods=4)),
    "doses": [0.1, 0.25, 2.0, 10.0],
    "signs": ["-5 dB", "+5 dB", "=0", "'-1 dB"],
    "symbols": ["✓", "✗", 'a "b", c', "é;"],
    "codes": ["aB3x", "Ab3X", "1e5", "100000"],
}


def sources(frame, folder):
    """The same table in every form. A workbook holds long whole numbers only as text."""
    bj.write_table(frame, folder / "t.csv")
    frame.to_parquet(folder / "t.parquet", index=False)
    long_columns = [name for name in frame if frame[name].dtype.kind == "i" and frame[name].max() > 2**53]
    with pd.ExcelWriter(folder / "t.xlsx") as book:
        frame.astype(dict.fromkeys(long_columns, str)).to_excel(book, index=False)
        for row in book.book.active:
            for cell in row:
                cell.data_type = "s" if cell.data_type == "f" else cell.data_type
    return {
        "pandas": frame,
        "dict": frame.to_dict("list"),
        "polars": pl.from_pandas(frame),
        "arrow": pa.Table.from_pandas(frame, preserve_index=False),
        "arrow-backed": frame.convert_dtypes(dtype_backend="pyarrow"),
        **{suffix: folder / f"t.{suffix}" for suffix in ("csv", "parquet", "xlsx")},
    }


@pytest.mark.parametrize("seed", range(len(AWKWARD)))
def test_every_source_gives_the_same_fit_and_predictions(seed, tmp_path):
    generator = np.random.default_rng(seed)
    kinds = list(AWKWARD.values())
    codes = FRAME[["y", "x", "z"]].assign(f=FRAME.b % 4, g=FRAME.a % 4)
    frame = codes.assign(f=[kinds[seed][k] for k in codes.f], g=[kinds[seed - 3][k] for k in codes.g])
    formula = "y ~ x + factor(f) + (1 | g)"
    plain = bj.Model(formula, codes).fit()
    expected = plain.predict(codes)
    first = bj.Model(formula, frame).fit()

    order = generator.permutation(len(frame))
    forms = sources(frame.iloc[order], tmp_path)
    for name, source in forms.items():
        assert bj.Model(formula, source).terms == first.schema.terms, name
        assert_allclose(first.predict(source), expected[order], atol=1e-5, err_msg=name)
    for name in ("csv", generator.choice(list(forms))):
        fit = bj.Model(formula, forms[name]).fit()
        assert fit.loglik == pytest.approx(plain.loglik, abs=1e-6), name
        assert_allclose(fit.params, first.params, atol=1e-5, err_msg=name)
    fit.save(tmp_path / "model.json")
    loaded = bj.load(tmp_path / "model.json")
    for name, source in forms.items():
        assert_allclose(loaded.predict(source), expected[order], atol=1e-5, err_msg=name)


@pytest.mark.parametrize("kind", ["padded", "sections", "long", "missing words", "signs"])
def test_a_table_that_was_read_first_keeps_its_labels(kind, tmp_path):
    bj.write_table(FRAME.assign(g=[AWKWARD[kind][k % 4] for k in FRAME.a]), tmp_path / "t.csv")
    table = bj.read_table(tmp_path / "t.csv")
    assert set(table.g) == set(AWKWARD[kind])
    assert bj.Model("y ~ factor(g)", table[1:]).terms == bj.Model("y ~ factor(g)", tmp_path / "t.csv").terms


def test_every_function_that_makes_a_factor_reads_labels(tmp_path):
    frame = FRAME.assign(d=np.resize(["1", "none", "2"], len(FRAME)), t=pd.to_datetime(FRAME.a % 2, unit="D"))
    frame.to_csv(tmp_path / "t.csv", index=False)
    for source in (frame, tmp_path / "t.csv"):
        model = bj.Model("y ~ relevel(factor(d), 'none') + ordered(t)", source)
        assert (model._dataset.schema.counts.used, len(model.terms["mean"])) == (len(FRAME), 4)


def test_a_column_is_numbers_or_labels_as_each_term_needs(tmp_path):
    doses = np.resize(["0.5", "0.50", "01", "2"], len(FRAME))
    FRAME.assign(d=doses).to_csv(tmp_path / "t.csv", index=False)
    for source in (tmp_path / "t.csv", bj.read_table(tmp_path / "t.csv")):
        model = bj.Model("y ~ d | factor(d)", source)
        assert_allclose(model._dataset.design(0)[:, 1], doses.astype(float))
        assert model.terms["precision"][1:] == ("factor(d)[T.0.50]", "factor(d)[T.01]", "factor(d)[T.2]")


@pytest.mark.parametrize(
    ("found", "known", "places"),
    [
        ([7, 8], ["007", "010"], [0, -1]),
        (["007", "7.0", "x"], [3, 7], [1, 1, -1]),
        (["1.10", "1.1"], ["1.1", "1.2"], [-1, 0]),
        ([0.1], [float(np.float32(0.1)), 0.2], [0]),
        ([True, "FALSE"], [0, 1], [1, 0]),
        (["2020-01-01"], ["2020-01-01 00:00:00"], [0]),
        ([10**17 + 1, 10**17 + 2], [10**17, 10**17 + 1], [1, -1]),
    ],
)
def test_a_known_level_is_found_in_another_type(found, known, places):
    assert find_levels(found, known).tolist() == places


def test_a_number_that_fits_two_labels_is_refused():
    with pytest.raises(bj.DataError, match="could be any of '07', '007'"):
        find_levels([7], ["07", "007"])


def test_a_model_that_was_saved_with_numbers_for_labels_knows_its_groups(tmp_path):
    fit = bj.Model("y ~ x + (1 | a)", FRAME).fit()
    fit.save(tmp_path / "model.json")
    assert_allclose(fit.predict(FRAME.assign(a=FRAME.a.map("{:03}".format))), fit.predict())
    identifiers = 202401150000000001 + 1000 * FRAME.a
    document = json.loads((tmp_path / "model.json").read_text())
    document["model"]["effects"][0]["levels"] = [[int(float(label))] for label in sorted(set(identifiers))]
    (tmp_path / "model.json").write_text(json.dumps(document))
    assert_allclose(bj.load(tmp_path / "model.json").predict(FRAME.assign(a=identifiers)), fit.predict())


def test_a_later_section_is_a_new_group(tmp_path):
    FRAME.assign(g=[f"1.{1 + k % 9}" for k in FRAME.a]).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "new.csv").write_text("x,g\n0,1.10\n0,\n0,1.1\n")
    new, unlabelled, known = bj.Model("y ~ x + (1 | g)", tmp_path / "t.csv").fit().predict(tmp_path / "new.csv")
    assert new == pytest.approx(unlabelled) != known


def test_categoricals_keep_their_kind_and_order(tmp_path):
    frame = FRAME[["y"]].assign(g=pd.Categorical(FRAME.g, ["c", "a", "b"]), k=pd.Categorical(FRAME.a % 2 * 10))
    expected = ("Intercept", "g[T.a]", "g[T.b]", "k[T.10]")
    enum = pl.from_pandas(frame.astype(str).assign(y=frame.y)).cast({"g": pl.Enum(["c", "a", "b"])})
    frame.to_parquet(tmp_path / "pandas.parquet")
    enum.write_parquet(tmp_path / "polars.parquet")
    backed = enum.to_arrow().to_pandas(types_mapper=pd.ArrowDtype)
    for source in (pa.Table.from_pandas(frame), enum, enum.to_arrow(), backed, *tmp_path.iterdir()):
        assert bj.Model("y ~ g + k", source).terms["mean"] == expected
    unordered = pa.table({"y": FRAME.y, "g": pa.array(FRAME.g).dictionary_encode()})
    assert bj.Model("y ~ g", unordered).terms["mean"] == ("Intercept", "g[T.b]", "g[T.c]")


def test_float32_doses_and_dates_are_known_in_other_types():
    frame = FRAME.assign(
        d=np.float32(0.1) * (1 + FRAME.a % 2).astype("float32"), t=pd.to_datetime(FRAME.b % 2, unit="D")
    )
    fit = bj.Model("y ~ factor(d) + factor(t)", frame).fit()
    assert list(fit.coef["mean"].index) == ["Intercept", "factor(d)[T.0.2]", "factor(t)[T.1970-01-02]"]
    row = int(np.argmax((FRAME.a % 2 == 0) & (FRAME.b % 2 == 1)))
    for day in ("1970-01-02", "1970-01-02 00:00:00", datetime.date(1970, 1, 2)):
        assert fit.predict({"d": [0.1], "t": [day]})[0] == pytest.approx(fit.predict()[row])
    assert len(fit.marginal_effects()) == 2


def test_long_identifiers_beside_a_missing_one(tmp_path):
    labels = [None, *(202401150000000000 + FRAME.a[1:] % 3).tolist()]
    table = pa.table({"y": FRAME.y, "g": labels})
    pl.from_arrow(table).write_parquet(tmp_path / "t.parquet")
    pl.from_arrow(table).write_csv(tmp_path / "t.csv")
    for source in (
        table,
        pl.from_arrow(table),
        table.to_pydict(),
        *tmp_path.iterdir(),
        *map(bj.read_table, tmp_path.iterdir()),
    ):
        assert list(bj.Batch.by_group("y ~ 1", source, "g")._source.names) == sorted(set(labels[1:]))
    with pytest.raises(bj.DataError, match="lost their last digits"):
        bj.Model("y ~ (1 | g)", FRAME.assign(g=202401150000000000.0 + 32 * FRAME.a))


def test_labels_that_differ_in_case_are_slips_unless_declared():
    frame = FRAME.assign(g=np.resize(["abc", "ABC", "abd"], len(FRAME)))
    for formula in ("y ~ g", "y ~ (1 | g)"):
        with pytest.raises(bj.DataError, match=r"write factor\(g\)"):
            bj.Model(formula, frame)
    assert len(bj.Model("y ~ factor(g)", frame).terms["mean"]) == 3
    assert len(bj.Model("y ~ (1 | factor(g))", frame)._dataset.schema.effects[0].levels) == 3
    assert len(bj.Batch.by_group("y ~ x", frame, "factor(g)")) == 3
    assert "3 clusters" in bj.Model(simulated.FORMULA, frame).fit(cluster="factor(g)").summary()


@pytest.mark.parametrize("kind", [pd.DataFrame, dict, pl.DataFrame])
def test_later_edits_change_nothing(kind):
    columns = {name: FRAME[name].to_numpy(copy=True) for name in ("y", "x", "z", "a")}
    table = kind(columns)
    model = bj.Model(simulated.FORMULA, table)
    if kind is pl.DataFrame:
        table[0, "a"] = table[0, "x"] = 5
    elif kind is dict:
        table["a"][:50] = table["x"][:50] = 5
    else:
        table.loc[:50, ["a", "x"]] = 5
    expected = bj.Model(simulated.FORMULA, FRAME).fit(cluster="a")
    assert_allclose(model.fit(cluster="a").marginal_effects(), expected.marginal_effects())


@pytest.mark.parametrize("name", ["pandas", "polars", "arrow", "csv", "indexed"])
def test_a_pickle_holds_no_unused_column(name, tmp_path):
    frame = FRAME.assign(who=[f"Secret {k}" for k in FRAME.index])
    forms = sources(frame, tmp_path) | {"indexed": frame.set_index("who")}
    fit = bj.Model("y ~ x + g | z", forms[name]).fit()
    assert b"Secret" not in pickle.dumps(fit)
    assert_allclose(pickle.loads(pickle.dumps(fit)).marginal_effects(), fit.marginal_effects())
