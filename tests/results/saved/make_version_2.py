"""Writes the models in this folder, and their predictions, from simulated data. Run it with betajax 0.1.0."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import betajax as bj

FOLDER = Path(__file__).parent
FORMULAS = {
    "plain": ("y ~ x + z + offset(w / 9) | z", {"link": "probit"}),
    "splines": (
        "y ~ ns(x, df=2):h + cc(month, df=3) + bs(z, 4, None, 2, True) + poly(w, 2) | scale(z) + center(w)",
        {},
    ),
    "factors": ("y ~ x:z + x:g + C(month % 3, contr.sum) + w %in% factor(h, ref='v') | 0 + flag + w", {}),
    "logic": ("I(y * (w > 0 & flag)) ~ I(x > 0 & flag) + I((x > 0) | (z > 1)):z + I(~flag * T) + I(-x**2 % 2)", {}),
    "random": ("y ~ x + (1 | month) + (1 | g:h)", {}),
    "ordered": ("stretched ~ x | z", {"family": "ordered-beta"}),
}

generator = np.random.default_rng(0)
ROWS = 150
table = pd.DataFrame(
    {
        "x": generator.normal(size=ROWS),
        "z": generator.normal(size=ROWS),
        "w": generator.uniform(1.5, 3, ROWS),
        "T": generator.normal(size=ROWS),
        "month": generator.integers(1, 13, ROWS),
        "g": generator.choice(list("abc"), ROWS),
        "h": generator.choice(list("uv"), ROWS),
        "flag": generator.random(ROWS) < 0.5,
    }
)
mean = expit(0.5 * table.x + 0.5 * np.sin(table.month) + 0.5 * (table.g == "a"))
table["y"] = generator.beta(15 * mean, 15 * (1 - mean))
table["stretched"] = np.clip(1.5 * table.y - 0.25, 0, 1)

results = {name: bj.Model(formula, table, **options).fit() for name, (formula, options) in FORMULAS.items()}
results["posterior"] = bj.Model("y ~ ns(x, 2)", table).sample(chains=2, draws=10, seed=0)

new = table.head(12).assign(month=np.arange(1, 13), x=np.linspace(-4, 4, 12))
predictions = {"rows": new.to_dict("list")}
for name, result in results.items():
    result.save(FOLDER / f"version_2_{name}.json")
    predictions[name] = {what: result.predict(new, what).tolist() for what in ("mean", "variance")}
    predictions[name]["density"] = result.density(new).tolist()
(FOLDER / "version_2_predictions.json").write_text(json.dumps(predictions) + "\n")
