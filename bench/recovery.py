"""How well `Model.select` recovers the true terms of simulated models. Run with: python bench/recovery.py"""

from typing import Any

import numpy as np
from scipy.special import expit

import betajax as bj

DESIGNS: dict[str, dict[str, Any]] = {
    "300 rows, 6 of 50 features, correlation 0.5": {},
    "120 rows, 6 of 200 features, correlation 0.7": {"rows": 120, "features": 200, "correlation": 0.7},
    "300 rows, 6 of 50, and 2 of 20 precision features": {"precision_features": 20},
}
PLAIN = {"adaptive": False, "refit": False, "rule": "best"}


def simulate(
    seed: int, rows: int = 300, features: int = 50, correlation: float = 0.5, precision_features: int = 0
) -> tuple[tuple[np.ndarray, ...], dict[str, set[str]]]:
    """Return (y, X, Z) and the true terms.

    Mean effects are 0.2 to 0.5 in size, precision effects are 0.5, and φ is near 20.
    """
    random = np.random.default_rng(seed)

    def design(count: int) -> np.ndarray:
        lags = np.abs(np.subtract.outer(np.arange(count), np.arange(count)))
        values = random.normal(size=(rows, count)) @ np.linalg.cholesky(correlation**lags).T
        return np.column_stack([np.ones(rows), values])

    X = design(features)
    Z = design(precision_features)
    in_mean = 1 + random.choice(features, 6, replace=False)
    in_precision = 1 + random.choice(precision_features, min(precision_features, 2), replace=False)
    mu = expit(X[:, in_mean] @ (random.uniform(0.2, 0.5, 6) * random.choice([-1, 1], 6)))
    phi = 20 * np.exp(0.5 * Z[:, in_precision].sum(axis=1))
    y = np.clip(random.beta(mu * phi, (1 - mu) * phi), 1e-12, 1 - 1e-12)
    return (y, X, Z), {"mean": {f"x{k}" for k in in_mean}, "precision": {f"z{k}" for k in in_precision}}


def mean_f1(design: dict[str, Any], seeds: int = 20, **options: Any) -> dict[str, float]:
    """Average the F1 score of each submodel's chosen terms over simulated data sets. The options go to `select`."""
    scores: dict[str, list[float]] = {}
    for seed in range(seeds):
        arrays, truth = simulate(seed, **design)
        for submodel, found in bj.Model.from_arrays(*arrays).select(**options).terms.items():
            if true := truth[submodel]:
                scores.setdefault(submodel, []).append(2 * len(true & set(found)) / (len(true) + len(found)))
    return {submodel: round(float(np.mean(values)), 3) for submodel, values in scores.items()}


if __name__ == "__main__":
    for name, design in DESIGNS.items():
        print(f"{name}: default {mean_f1(design)}, plain {mean_f1(design, **PLAIN)}", flush=True)
