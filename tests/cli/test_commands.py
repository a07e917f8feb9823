import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betajax as bj
from betajax.cli.bench import _read_suite
from tests import simulated
from tests.shared import ROOT, SHARED, needs_shared, reference
from tests.simulated import FORMULA

FRAME = simulated.table()


@pytest.fixture(autouse=True)
def data_file(tmp_path):
    FRAME.to_csv(tmp_path / "data.csv", index=False)


def test_fit_then_predict(betajax):
    expected = bj.Model(FORMULA, FRAME).fit()
    status, out, err = betajax("fit", "data.csv", "--formula", FORMULA, "--json", "--output", "model.json")
    assert (status, err) == (0, "Saved the model to model.json\n")
    assert json.loads(out)["loglik"] == expected.loglik
    assert json.loads(out)["coef"]["precision"] == expected.coef["precision"].to_dict()

    Path("new.csv").write_text("id;x;z\n007;0,5;1\n=1;;2\n")
    status, out, err = betajax("predict", "model.json", "new.csv", "--what", "mean", "-q", 0.9, "--keep", "id")
    found, new = pd.read_csv(io.StringIO(out)), {"x": [0.5, np.nan], "z": [1, 2]}
    assert found["id"].tolist() == ["007", "'=1"]
    assert_allclose(found["mean"], expected.predict(new))
    assert_allclose(found["q0.9"], expected.predict(new, "quantile", q=0.9))
    assert "1 row with a missing predictor" in err
    assert json.loads(betajax("predict", "model.json", "new.csv", "--json").out)["mean"][1] is None


def test_a_config_finds_its_data_and_yields_to_flags(betajax):
    Path("configs").mkdir()
    Path("configs/fit.toml").write_text(f'data = "../data.csv"\nformula = "{FORMULA}"\nbounds = [-1, 2]\njson = true\n')
    for flags, bounds in [((), (-1, 2)), (("--bounds", -3, 3), (-3, 3))]:
        found = json.loads(betajax("fit", "configs/fit.toml", *flags).out)
        assert found["loglik"] == bj.Model(FORMULA, FRAME, bounds=bounds).fit().loglik


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('data = "data.csv"\nformla = "y ~ x"', "Unknown key 'formla' in fit.toml. Did you mean 'formula'?"),
        ('data = "data.csv"\nbounds = [1]', "'bounds' in fit.toml must be a list of 2 values"),
        ('data = "data.csv"\nseed = "one"', "must be a whole number"),
        ('formula = "y ~ x"', "needs the key 'data'"),
        ("data = data.csv", "not valid TOML"),
        ("""data = "data.csv"\nformula = "y ~ open('marker', 'w')" """, "not a function that formulas allow"),
    ],
)
def test_a_bad_config_exits_with_two(betajax, config, message):
    Path("fit.toml").write_text(config)
    status, out, err = betajax("fit", "fit.toml")
    assert (status, out) == (2, "")
    assert message in err
    assert not Path("marker").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv", "-f", FORMULA], "Cannot read absent.csv"),
        (["fit", "data.csv"], "Give --formula"),
        (["fit", "data.csv", "-f", "x ~ z"], "outside the bounds"),
        (["fit", "data.csv", "-f", FORMULA, "-o", "data.csv"], "also an input"),
        (["fit", "data.csv", "-f", FORMULA, "-o", "absent/model.json"], "folder does not exist"),
        (["fit", "data.csv", "-f", FORMULA, "--starts", "many"], "number of starts"),
        (["predict", "data.csv", "data.csv"], "not a saved betajax model"),
    ],
)
def test_bad_input_exits_with_two(betajax, arguments, message):
    status, out, err = betajax(*arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_a_cache_that_others_can_write_is_not_used(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o777)
    assert bj.enable_compilation_cache(tmp_path / "shared") is None
    assert bj.enable_compilation_cache(tmp_path / "data.csv" / "below") is None


def test_every_benchmark_config_is_valid(betajax):
    suites = [_read_suite(path) for path in ROOT.glob("configs/bench_*.toml")]
    assert {case.family for cases in suites for case in cases} > {"beta", "ordered-beta"}
    Path("suite.toml").write_text('[[case]]\nfamily = "bta"')
    status, _, err = betajax("bench", "suite.toml")
    assert (status, "must be one of" in err) == (2, True)


def test_bench_reports_times_memory_and_peers(betajax):
    Path("suite.toml").write_text(
        '[[case]]\nmean_terms = 3\nseconds = 0.01\nwarm_up = 0\npeers = ["statsmodels"]\ntarget = 3'
    )
    status, out, _ = betajax("bench", "suite.toml", "--output", "result.json")
    (case,) = json.loads(Path("result.json").read_text())["cases"]
    assert (status, case["correct"], case["compilations"], case["device"]) == (0, True, 1, "cpu")
    assert min(case["compile_s"], case["warm_s"], case["peak_memory_mb"]) > 0
    assert "fit 200 x 3 + 2" in out


@needs_shared
def test_the_main_job_on_real_listening_test_data(betajax):
    formula = "mos ~ vnsim * degradation | vnsim + degradation"
    status, out, _ = betajax("fit", SHARED / "data/tcd_voip.csv", "--formula", formula, "--bounds", 1, 5)
    assert status == 0
    assert f"{reference('tcd_ml_varprec')['loglik'] - 381 * np.log(4):.3f}" in out


def test_kept_columns_stay_as_they_are_written(betajax):
    bj.Model(FORMULA, FRAME).fit().save("model.json")
    labels = ["NA", "null", "1.10", "", "202401150000000001"]
    Path("new.csv").write_text("id,x,z\n" + "".join(f"{label},NA,NA\n" for label in labels))
    out = betajax("predict", "model.json", "new.csv", "--keep", "id").out
    assert pd.read_csv(io.StringIO(out), dtype=str, keep_default_na=False)["id"].tolist() == labels


def test_file_options_reach_every_command(betajax):
    with pd.ExcelWriter("book.xlsx") as book:
        FRAME[:50].to_excel(book, sheet_name="pilot", index=False)
        FRAME.to_excel(book, sheet_name="main", index=False, startrow=1)
        FRAME[["y"]].T.to_excel(book, sheet_name="matrix", index=False, header=False, startrow=1)
    flags = ["--sheet", "main", "--header-row", 2, "--skip-row", 1, "--skip-row", -1]
    keys = 'data = "book.xlsx"\nsheet = "main"\nheader_row = 2\nskip_rows = [1, -1]\n'
    Path("fit.toml").write_text(f'{keys}formula = "{FORMULA}"')
    Path("evaluate.toml").write_text(f'{keys}folds = 2\n[models.plain]\nformula = "{FORMULA}"')
    expected = bj.Model(FORMULA, FRAME[1:-1]).fit().loglik
    for arguments in (["fit.toml"], ["book.xlsx", "-f", FORMULA, *flags]):
        assert json.loads(betajax("fit", *arguments, "--json", "-o", "model.json").out)["loglik"] == pytest.approx(
            expected
        )
    assert len(betajax("predict", "model.json", "book.xlsx", *flags).out.splitlines()) == 199
    assert json.loads(betajax("evaluate", "evaluate.toml", "--json").out)["scores"][-1]["rows"] == 198
    assert ",ok,198," in betajax("batch", "book.xlsx", "-f", "~ x + z | z", "--responses", "y", *flags).out
    matrix = ["--sheet", "matrix", "--header-row", 0, "--design", "book.xlsx", "--design-sheet", "main"]
    _, out, summary = betajax("batch", "book.xlsx", "-f", "~ x + z | z", *matrix)
    assert ",ok,200," in out
    assert "paired by position, since the matrix has no identifiers" in summary
    for command in ("select", "sample"):
        assert "Unknown sheet 'mian'" in betajax(command, "book.xlsx", "-f", FORMULA, "--sheet", "mian").err
