"""Simulation-based calibration of the sampler, for each family and prior. Run with: python bench/calibration.py

Coefficients are drawn from the prior, and data from them. If the sampler is right, each coefficient's rank among its
posterior draws is uniform. Data sets that a model refuses are drawn again, which depends on the data alone and so
keeps the ranks uniform.
"""

import sys

import numpy as np
from scipy import stats

import betajax as bj
from betajax.core.families import make_family

ROWS = 25
# For each prior on the slopes: its class, its scale, and a way to draw a submodel's slopes at unit scale.
PRIORS = {
    "normal": (bj.Normal, 0.5, lambda random, count: random.normal(size=count)),
    "laplace": (bj.Laplace, 0.3, lambda random, count: random.laplace(size=count)),
    "ard": (bj.ARD, 0.1, lambda random, count: random.standard_cauchy(count)),
    "horseshoe": (
        bj.Horseshoe,
        0.2,
        lambda random, count: random.normal(size=count) * random.standard_cauchy(count) * random.standard_cauchy(),
    ),
}


def ranks(family_name: str, prior_name: str, replicates: int, draws: int = 200) -> np.ndarray:
    """(replicates, parameters), each between 0 and 1."""
    random, family = np.random.default_rng(0), make_family(family_name)
    kind, scale, unit_slopes = PRIORS[prior_name]
    X = np.column_stack([np.ones(ROWS), stats.zscore(random.normal(size=(ROWS, 2)))])
    Z, spread_centre = X[:, :2], 3 / family.precision_power
    found: list[np.ndarray] = []
    while len(found) < replicates:
        mean = np.r_[random.normal(0, 0.5), scale * unit_slopes(random, 2)]
        spread = np.r_[random.normal(spread_centre, 0.5), scale * unit_slopes(random, 1)]
        with np.errstate(all="ignore"):
            y = family.simulate(random, [X @ mean, Z @ spread])
            usable = np.abs(y).max() < 50 if family_name == "gaussian" else (y * (1 - y)).min() > 1e-9
        if not usable:
            continue
        # A gaussian mean's shrinkage prior counts in the response's standard deviations.
        unit = y.std() if family_name == "gaussian" and prior_name in ("ard", "horseshoe") else 1.0
        prior = {
            "mean": {"x0": bj.Normal(0.5), "*": kind(scale / unit)},
            family.submodels[1]: {"z0": bj.Normal(0.5, spread_centre), "*": kind(scale)},
        }
        model = bj.Model.from_arrays(y, X, Z, family=family_name)
        posterior = model.sample(prior=prior, chains=2, draws=draws, seed=len(found), progress=False)
        found.append((posterior.params < np.r_[mean, spread]).mean(axis=(0, 1)))
    return np.array(found)


def least_p_value(found: np.ndarray) -> float:
    """Tests of uniform ranks, and of uniform distances from the middle, with Bonferroni's correction."""
    columns = [*found.T, *np.abs(2 * found.T - 1)]
    return min(1.0, len(columns) * min(stats.kstest(column, "uniform").pvalue for column in columns))


if __name__ == "__main__":
    replicates, failed = int(sys.argv[1]) if len(sys.argv) > 1 else 500, False
    for family_name in ("beta", "logit-normal", "gaussian"):
        for prior_name in PRIORS:
            p_value = least_p_value(ranks(family_name, prior_name, replicates))
            failed |= p_value < 0.001
            print(f"{family_name:14}{prior_name:11}{replicates} replicates  p = {p_value:.3f}", flush=True)
    sys.exit(int(failed))
