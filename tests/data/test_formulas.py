import subprocess
import sys

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import betajax as bj
from tests import simulated
from tests.shared import ROOT

FRAME = simulated.table(120).assign(
    h=lambda t: np.where(t.index % 2, "u", "v"), k=lambda t: t.index // 30, flag=lambda t: t.x > 0
)


def design(formula, table=FRAME, submodel=0, **options):
    dataset = bj.Model(formula, table, **options)._dataset
    values = dataset.design(submodel)
    return pd.DataFrame(values, columns=list(dataset.schema.terms.values())[submodel])


def assert_as_formulaic(terms):
    ours, theirs = design(f"y ~ {terms}"), formulaic.model_matrix(terms, FRAME)
    assert list(ours) == list(theirs)
    assert_allclose(ours, theirs.to_numpy(float), atol=1e-9)


@given(
    st.lists(
        st.lists(st.sampled_from(["x", "g", "h", "C(k)", "poly(z, 2)"]), min_size=1, max_size=3, unique=True),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from(["0", "1"]),
)
def test_terms_with_their_margins_give_formulaics_design(terms, intercept):
    assert_as_formulaic(" + ".join([intercept, *map("*".join, terms)]))


@pytest.mark.parametrize(
    "terms",
    ["g * h * x", "g / h", "(x + z + g)**2 - x:z", "bs(x, df=5)", "bs(x, df=5, include_intercept=True)", "flag",
     "cr(x, df=4, constraints='center')", "scale(x) + center(z)", "np.log(np.abs(x)) + {x * z}", "C(g, contr.sum)",
     "C(g, contr.treatment('c'))", "C(g, Treatment('b'))", "C(k, contr.poly)", "C(g, levels=['c', 'b', 'a'])",
     "poly(x, 3, raw=True)", "I(x > 0.5) + I(g == 'a')", "0 + C(g, contr.helmert)", "np.where(x > 0, x, 0)",
     "g:h", "C(k, contr.diff)", "C(k, contr.diff(backward=False))", "C(k, contr.helmert(reverse=False, scale=True))",
     "bs(x, df=4, lower_bound=-1, upper_bound=1, extrapolation='clip')", "I((x > 0) & (z > 0)) + I(2 ** -x * 1e-3)"],
)  # fmt: skip
def test_transforms_give_formulaics_design(terms):
    assert_as_formulaic(terms)


def test_r_spellings():
    found = design("y ~ I(x^2) + factor(k, ref=2) + (z + h)^2")
    assert_allclose(found["I(x ** 2)"], FRAME.x**2, atol=1e-12)
    assert_allclose(found["factor(k, ref=2)[T.0]"], FRAME.k == 0, atol=1e-12)
    assert "z:h[T.v]" in found


def test_the_dot_leaves_out_the_response_weights_and_offsets():
    frame = FRAME[["y", "x", "z", "g"]].assign(w=2.0, o=0.1)
    model = bj.Model("y ~ . - z + offset(o) | .", frame, weights="w")
    assert model.terms == {
        "mean": ("Intercept", "x", "g[T.b]", "g[T.c]"),
        "precision": ("Intercept", "x", "z", "g[T.b]", "g[T.c]"),
    }


def test_awkward_column_names():
    frame = FRAME.rename(columns={"y": "yield", "x": "signal/noise | é", "z": "Sepal.Length", "k": "scale"})
    found = design(
        "I(yield / 2) ~ `signal/noise | é` + exp(Sepal.Length) + abs(`signal/noise | é`) + scale(scale)", frame
    )
    assert_allclose(found["signal/noise | é"], FRAME.x, atol=1e-12)
    assert_allclose(found["exp(Sepal.Length)"], np.exp(FRAME.z))


def test_categories_keep_their_order_and_lose_unused_levels():
    frame = FRAME.assign(g=pd.Categorical(FRAME.g, ["unused", "c", "a", "b"]))
    assert list(design("y ~ g", frame)) == ["Intercept", "g[T.a]", "g[T.b]"]


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, pa.Table.from_pandas, lambda t: t.to_dict("list"), lambda t: t.convert_dtypes(),
     lambda t: t.astype(object), lambda t: t.set_axis([0] * len(t))],
)  # fmt: skip
def test_every_kind_of_table_drops_the_same_rows(convert):
    frame = FRAME.copy()
    frame.loc[1, "x"], frame.loc[4, "z"], frame.loc[9, "g"], frame.loc[12, "y"] = np.nan, np.nan, None, np.nan
    for submodel in (0, 1):
        expected = design("y ~ scale(x) + g | z", frame.dropna(), submodel)
        assert_allclose(design("y ~ scale(x) + g | z", convert(frame), submodel), expected, atol=1e-12)
    assert len(expected) == 116


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y x", "needs one '~'"),
        ("~ x", "no response"),
        ("y ~ x | z | g", "3 parts"),
        ("y ~ x |", "empty"),
        ("y ~ x z", "Cannot read"),
        ("y ~ log(x", "Cannot read"),
        ("y ~ xx", "no column 'xx'. Did you mean 'x'"),
        ("y ~ 0", "no terms"),
        ("y ~ log(x)", "'log\\(x\\)' is infinite or undefined in rows"),
        ("y ~ log(g)", "'g' must be numeric"),
        ("g ~ x", "'g' must be numeric"),
        ("y ~ x:offset(z)", "offset stands alone"),
        ("y ~ x - offset(z)", "cannot be subtracted"),
        ("y ~ factor(x)", "looks like an identifier"),
        ("y ~ C(g, ref='q')", "Cannot code"),
        ("y ~ poly(x, 1000000000)", "over the limit"),
        ("y ~ bs(x, df=1e9)", "over the limit"),
        ("y ~ I(9**9**9**9)", "infinite"),
        ("y ~ " + "*".join(f"a{k}" for k in range(40)), "over the limit"),
        ("y ~ (x + z)**99", "power"),
        ("y ~ " + "x + " * 30_000, "over the limit"),
        ("y ~ np.load('file')", "not a function that formulas allow"),
        ("y ~ I(x.mean())", "not a function that formulas allow"),
        ("y ~ I(x[0])", "syntax that formulas do not allow"),
        ("y ~ I((x + 1).T)", "syntax that formulas do not allow"),
        ("y ~ exp(x, z)", "takes 1 argument"),
        ("y ~ scale(x, _state=1)", "syntax that formulas do not allow"),
        ("y ~ scale(x, state=1)", "no argument 'state'"),
        ("y ~ I(0 < x < 1)", "Join them with &"),
        ("y ~ I(log(x) > 0)", "infinite or undefined"),
        ("y ~ I(k %in% x)", "List the choices"),
        ("y ~ I(k %in% 1:1e12)", "over the limit"),
        ("y ~ " + "(" * 5000 + "x" + ")" * 5000, "nests too deeply"),
        ("y ~ factor(g, levels=c('a', 'b'))", "unknown level 'c'"),
        ("y ~ relevel(g, 'q')", "'q' is not among its levels"),
        ("y ~ cut(x, c(0, 1, 2))", "outside its breaks"),
        ("y ~ ns(pmax(x, 1), 2)", "every knot falls there"),
        ("y ~ poly(k, 4)", "more distinct ones than its degree"),
        ("y ~ cc(k, 2, period=0)", "must be positive"),
        ("y ~ x:(1 | g)", "must stand alone"),
        ("I(y / max(y)) ~ x", "would change its scale"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_formulas_are_explained(formula, message):
    with pytest.raises(bj.DataError, match=message):
        bj.Model(formula, FRAME)


def test_a_b_spline_does_not_extrapolate_unasked():
    with pytest.raises(bj.DataError, match="outside the range"):
        bj.Model("y ~ bs(x, df=3)", FRAME)._dataset.schema.read({"x": [99.0]}, 1)


def test_a_factor_with_one_level_adds_no_column_and_says_so():
    fit = bj.Model("y ~ x + z + C(g, contr.sum) | z", FRAME.assign(g="only")).fit()
    assert list(fit.coef["mean"].index) == ["Intercept", "x", "z"]
    assert "single level 'only'" in fit.summary()


def test_pythons_words_have_rs_precedence():
    found = design("y ~ I(not x > 0 and z > 0 or g in ['a']) + I(~flag & z > 0)")
    x, z = FRAME.x, FRAME.z
    assert_allclose(found.iloc[:, 1], ((x <= 0) & (z > 0)) | (FRAME.g == "a"), atol=1e-12)
    assert_allclose(found.iloc[:, 2], (x <= 0) & (z > 0), atol=1e-12)


def test_logical_terms_keep_their_plain_names():
    assert list(design("y ~ flag * z + I(z > 1)")) == ["Intercept", "flag", "z", "I(z > 1)", "flag:z"]
    assert list(design("y ~ factor(flag)")) == ["Intercept", "factor(flag)[T.1]"]
    assert list(design("y ~ 0 + flag")) == ["flag[False]", "flag[True]"]


def test_a_column_hides_the_constant_of_its_name():
    found = design("y ~ I(T * x) + I(pi * x) + poly(z, 1, raw=T)", FRAME.assign(T=FRAME.k))
    assert list(found) == ["Intercept", "I(T * x)", "I(pi * x)", "poly(z, 1, raw=T)[0]"]
    assert_allclose(found.iloc[:, 1:], np.transpose([FRAME.k * FRAME.x, np.pi * FRAME.x, FRAME.z]), atol=1e-12)


def test_a_column_called_intercept_has_a_name_of_its_own():
    found = design("y ~ Intercept", FRAME.assign(Intercept=FRAME.x))
    assert list(found) == ["Intercept", "`Intercept`"]
    assert_allclose(found["`Intercept`"], FRAME.x, atol=1e-12)


def test_an_ordered_column_is_ranked_against_a_label():
    frame = FRAME.assign(g=pd.Categorical(FRAME.g, ["c", "a", "b"], ordered=True))
    assert_allclose(design("y ~ I(g >= 'a')", frame).iloc[:, 1], FRAME.g != "c", atol=1e-12)


def test_summaries_keep_the_training_rows_values():
    schema = bj.Model("y ~ I(x - mean(x)) + I(z / sd(z))", FRAME)._dataset.schema
    found = schema.read({"x": [1.0], "z": [2.0]}, 1).matrices[0].values
    assert_allclose(found, [[1, 1 - FRAME.x.mean(), 2 / FRAME.z.std()]])


@pytest.mark.parametrize(
    "option", ["ref=7", "ref='007'", "levels=c(7, 1, 2, 10)", "levels=['007', '001', '002', '010']"]
)
def test_levels_match_as_numbers_or_as_text(option, tmp_path):
    codes = np.array(["001", "002", "007", "010"])[FRAME.k]
    FRAME.assign(code=codes).to_csv(tmp_path / "table.csv", index=False)
    found = design(f"y ~ factor(code, {option})", tmp_path / "table.csv")
    assert_allclose(found.iloc[:, 1:], codes[:, None] == np.array(["001", "002", "010"]), atol=1e-12)


@pytest.mark.parametrize(
    ("values", "option", "period"),
    [(np.arange(1, 13), "", 12), (np.arange(0, 24, 3), "", 24), (np.arange(3, 11), ", period=12", 12),
     (np.linspace(0, 20.5, 40), ", period=7", 7), (np.linspace(0.5, 3, 9), "", 2.5)],
)  # fmt: skip
def test_a_cyclic_spline_wraps_at_its_period(values, option, period):
    schema = bj.Model(f"y ~ cc(t, df=3{option})", FRAME.assign(t=np.resize(values, len(FRAME))))._dataset.schema

    def basis(times):
        return schema.read({"t": times}, 1).matrices[0].values

    times = values[0] + period * np.arange(12) / 12
    assert_allclose(basis(times + period), basis(times), atol=1e-9)
    assert len(np.unique(basis(times).round(6), axis=0)) == len(times)


@pytest.mark.parametrize("written", ["(1 || g)", "(1 | factor(g))", "((1 | g))"])
def test_other_spellings_of_a_random_intercept(written):
    schema = bj.Model(f"y ~ x + {written}", FRAME)._dataset.schema
    assert [effect.columns for effect in schema.effects] == [("g",)]
    assert schema.terms["mean"] == ("Intercept", "x")


def test_ordinary_formulas_import_nothing_heavy():
    code = (
        "import sys, betajax as bj; from tests import simulated;"
        "bj.Model('y ~ ns(x, 3) + bs(z, 4) + C(g, sum) | poly(z, 2)', simulated.table());"
        "print([name for name in ('formulaic', 'scipy.interpolate') if name in sys.modules])"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT)
    assert run.stdout.strip() == "[]"


@pytest.mark.parametrize("term", ["interaction(code, flag)", "paste(code, flag)", "as.character(code)"])
def test_joined_labels_are_known_whatever_their_type(term):
    schema = bj.Model(f"y ~ {term}", FRAME.assign(code=np.where(FRAME.k > 1, "007", "010")))._dataset.schema
    as_trained, retyped = (
        schema.read(new, 1).matrices[0].values
        for new in ({"code": ["010", "007"], "flag": [True, False]}, {"code": [10, 7], "flag": ["TRUE", "FALSE"]})
    )
    assert_allclose(retyped, as_trained)
    assert np.any(as_trained[0] != as_trained[1])
