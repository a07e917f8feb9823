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

FRAME = simulated.table(120).assign(
    h=lambda t: np.where(t.index % 2, "u", "v"), k=lambda t: t.index // 30, flag=lambda t: t.x > 0
)


def design(formula, table=FRAME, submodel=0, **options):
    dataset = bj.Model(formula, table, **options).dataset
    values = dataset.design(submodel)
    return pd.DataFrame(values, columns=list(dataset.schema.terms.values())[submodel])


def assert_as_formulaic(terms):
    ours, theirs = design(f"y ~ {terms}"), formulaic.model_matrix(terms, FRAME)
    assert list(ours) == list(theirs)
    assert_allclose(ours, theirs.to_numpy(float), atol=1e-9)


@given(
    st.lists(
        st.lists(st.sampled_from(["x", "g", "h", "C(k)", "poly(z, 2)"]), min_size=1, max_size=3), min_size=1, max_size=4
    ),
    st.sampled_from(["0", "1"]),
)
def test_any_mix_of_terms_gives_formulaics_design(terms, intercept):
    assert_as_formulaic(" + ".join([intercept, *map(":".join, terms)]))


@pytest.mark.parametrize(
    "terms",
    ["g * h * x", "g / h", "(x + z + g)**2 - x:z", "bs(x, df=5)", "bs(x, df=5, include_intercept=True)", "flag",
     "cr(x, df=4, constraints='center')", "scale(x) + center(z)", "np.log(np.abs(x)) + {x * z}", "C(g, contr.sum)",
     "C(g, contr.treatment('c'))", "C(g, Treatment('b'))", "C(k, contr.poly)", "C(g, levels=['c', 'b', 'a'])",
     "poly(x, 3, raw=True)", "I(x > 0.5) + I(g == 'a')", "0 + C(g, contr.helmert)", "np.where(x > 0, x, 0)"],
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
    ],
    ids=lambda value: value[:30],
)
def test_bad_formulas_are_explained(formula, message):
    with pytest.raises(bj.DataError, match=message):
        bj.Model(formula, FRAME)


def test_a_b_spline_does_not_extrapolate_unasked():
    with pytest.raises(bj.DataError, match="outside the range"):
        bj.Model("y ~ bs(x, df=3)", FRAME).dataset.schema.read({"x": [99.0]}, 1)


def test_a_factor_with_one_level_adds_no_column_and_says_so():
    fit = bj.Model("y ~ x + z + C(g, contr.sum) | z", FRAME.assign(g="only")).fit()
    assert list(fit.coef["mean"].index) == ["Intercept", "x", "z"]
    assert "single level 'only'" in fit.summary()
