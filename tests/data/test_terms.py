"""Factors with many levels are stored by index, and give the answers of the same columns stored densely."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betajax as bj
from betajax.data import terms
from tests import simulated


def many_levels(rows=1200, levels=80, on_bounds=False):
    generator = np.random.default_rng(1)
    table = simulated.on_bounds(rows) if on_bounds else simulated.table(rows)
    return table.assign(
        site=[f"s{code}" for code in generator.permutation(rows) % levels],
        item=[f"i{code}" for code in generator.integers(70, size=rows)],
        w=generator.uniform(0.5, 2, rows),
    )


def by_index_and_densely(monkeypatch, formula, table, **options):
    indexed = bj.Model(formula, table, **options)
    with monkeypatch.context() as patch:
        patch.setattr(terms, "MOST_DENSE_LEVELS", np.inf)
        dense = bj.Model(formula, table, **options)
    assert (indexed._dataset.packed.is_indexed, dense._dataset.packed.is_indexed) == (True, False)
    return indexed, dense


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + site", {}),
        ("y ~ 0 + site", {"family": "gaussian"}),
        ("y ~ site * x + offset(z / 2) | z", {"weights": "w"}),
        ("y ~ g + item + site + ns(x, 3) | g", {"family": "logit-normal"}),
        ("y ~ x | site", {}),
        ("y ~ x + site | site", {}),
        ("y ~ x + site", {"family": "ordered-beta"}),
        ("y ~ x + site", {"family": "extended-beta"}),
    ],
)
def test_an_indexed_design_gives_the_dense_ones_answers(monkeypatch, formula, options, tmp_path):
    table = many_levels(on_bounds=options.get("family", "").endswith("-beta"))
    indexed, dense = (model.fit() for model in by_index_and_densely(monkeypatch, formula, table, **options))
    assert indexed.loglik == pytest.approx(dense.loglik, abs=1e-8)
    assert indexed.optima[0].log_mass == pytest.approx(dense.optima[0].log_mass, abs=1e-4)
    assert_allclose(indexed.table(), dense.table(), rtol=1e-5, atol=1e-7)
    assert_allclose(indexed.vcov, dense.vcov, rtol=1e-5, atol=1e-8)
    assert_allclose(indexed.test_terms(), dense.test_terms(), rtol=1e-4)
    indexed.save(tmp_path / "model.json")
    for fit in (indexed, bj.load(tmp_path / "model.json")):
        assert_allclose(fit.predict_interval(table[:9], of="mean"), dense.predict_interval(table[:9], of="mean"), 1e-6)


def test_everything_that_follows_a_fit_works_on_an_indexed_design(monkeypatch):
    def results(model):
        fit = model.fit()
        return [
            fit.lr_test("site"),
            fit.lr_test("x"),
            fit.wald_test(["site", "x"]),
            fit.cooks_distance(),
            fit.predict_interval(),
            fit.marginal_effects(),
            model.loglik(fit.coef),
            model.information(fit.params).diagonal(),
            model.fit(starts=fit.coef).params,
            model.fit(cluster="item").table(),
            model.fit(bias="correct").table(),
            model.fit(constraints="x = 0.5").table(),
        ]

    models = by_index_and_densely(monkeypatch, "y ~ x + site", many_levels())
    for found, expected in zip(*map(results, models), strict=True):
        assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


def test_dependent_columns_are_found_by_index(monkeypatch):
    table = many_levels()
    table["region"] = "r" + table["site"].str[-1]
    table["age"] = table["site"].str[1:].astype(float)
    for formula in ("y ~ region + age + site", "y ~ site * g"):
        indexed, dense = by_index_and_densely(monkeypatch, formula, table[(table.site != "s0") | (table.g != "a")])
        assert indexed.terms == dense.terms
        assert_allclose(indexed.fit().params, dense.fit().params, atol=1e-7)
    with pytest.raises(bj.DataError, match="'age' is a linear combination of"):
        bj.Model("y ~ site + age", table).fit()


def test_ten_thousand_levels_take_little_memory_and_match_least_squares_within_levels():
    table = many_levels(rows=50_000, levels=10_000)
    tracemalloc.start()
    fit = bj.Model("y ~ x + site", table, family="gaussian").fit()
    fit.summary(), fit.wald_test("site"), fit.predict_interval(table, of="mean")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # a dense covariance alone would take 800 MB
    within = table[["x", "y"]] - table.groupby("site")[["x", "y"]].transform("mean")
    slope = within.x @ within.y / (within.x @ within.x)
    variance = np.mean((within.y - slope * within.x) ** 2) / (within.x @ within.x)
    assert (fit.coef["mean"]["x"], fit.stderr["mean"]["x"]) == pytest.approx((slope, np.sqrt(variance)), rel=1e-7)


def test_products_of_blocks_equal_products_of_their_columns():
    generator = np.random.default_rng(0)
    codes = generator.integers(3, size=(2, 1, 20))
    blocks = [
        terms.Columns(["a0", "a1", "a2"], np.ones((1, 20)), codes[0]),
        terms.Columns(["x0", "x1"], generator.normal(size=(2, 20))),
        terms.Columns(["b0", "b1", "b2"], generator.normal(size=(1, 20)), codes[1]),
    ]

    def frame(columns):
        matrix = terms.join_blocks([terms.TermBlock("term", columns)], 20, allow_index=False)
        return pd.DataFrame(matrix.values, columns=matrix.names)

    singles = pd.concat(map(frame, blocks), axis=1)
    product = frame(terms.product_of(blocks))
    assert product.columns[:4].tolist() == ["a0:x0:b0", "a1:x0:b0", "a2:x0:b0", "a0:x1:b0"]
    for name, column in product.items():
        assert_allclose(column, singles[name.split(":")].prod(axis=1))
