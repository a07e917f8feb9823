"""Public data and reference results, which live beside the checkout because they keep their own licences."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")


def data(name):
    return pd.read_csv(SHARED / "data" / name)


def reference(name):
    return json.loads((SHARED / "reference" / f"{name}.json").read_text())


def references(keep):
    """Parameters for each reference case that `keep` accepts, or one that is skipped by name."""
    cases = [reference(path.stem) for path in sorted(SHARED.glob("reference/*.json"))]
    return [pytest.param(case, id=case["case"]) for case in cases if keep(case)] or [
        pytest.param(None, marks=needs_shared)
    ]


def hard_cases(prefix=""):
    if not SHARED.is_dir():
        return [pytest.param(None, marks=needs_shared)]
    cases = json.loads((SHARED / "hard-cases" / "cases.json").read_text())
    return [pytest.param(case, id=case["name"]) for case in cases if case["name"].startswith(prefix)]


def hard_table(name):
    return pd.read_csv(SHARED / "hard-cases" / f"{name}.csv")


def r_name(name):
    """A coefficient's name as R writes it, up to the order of an interaction."""
    return frozenset(re.sub(r"\[T\.(.*?)\]", r"\1", name).replace("Intercept", "(Intercept)").split(":"))


def fixed_part(case):
    return {submodel: part for submodel, part in case["coefficients"].items() if submodel != "random"}


def in_r_order(by_submodel, case):
    """Our values, as one vector in the reference's order."""
    values = []
    for submodel, expected in fixed_part(case).items():
        ours = {
            r_name(name): value for name, value in by_submodel[{"log_sigma": "scale"}.get(submodel, submodel)].items()
        }
        assert len(ours) == len(expected["names"])
        values += [ours[frozenset(name.replace("Log(nu)", "(Intercept)").split(":"))] for name in expected["names"]]
    return np.array(values)


def joined(by_submodel, case):
    return np.concatenate([by_submodel[submodel] for submodel in fixed_part(case)])


def reference_coefficients(case):
    return np.concatenate([part["values"] for part in fixed_part(case).values()])


def _family_options(case):
    given = case["options"]
    if case["family"] == "zero_one_inflated_beta":
        return {"family": "inflated-beta", "submodels": {"zero": given["zero_terms"], "one": given["one_terms"]}}
    return {"xbetax": {"nodes": 20}, "ordered_beta": {"family": "ordered-beta"}}.get(case["family"], {})


def reference_model(case, **options):
    import betajax as bj

    given = case["options"]
    parts = case["formula"].split("|")
    for index, key in enumerate(("offset_mean", "offset_precision")):
        if given.get(key):
            parts[index] += f" + offset({given[key]})"
    for group in np.atleast_1d(given.get("random_intercept") or []):
        parts[0] += f" + (1 | {group})"
    if case["family"] == "logit_normal":
        options["family"] = "logit-normal"
    else:
        options |= _family_options(case)
        options |= {"link": given["link"], "precision_link": given["link_precision"]}
    return bj.Model("|".join(parts), data(case["data"]), weights=given.get("weights"), **options)
