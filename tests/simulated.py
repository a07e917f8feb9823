"""Simulated data. Most tests use three mean terms and two precision terms, so that they share compiled programs."""

import numpy as np
import pandas as pd
from scipy.special import expit

FORMULA = "y ~ x + z | z"


def table(rows=200, seed=0, mean=(0.3, 0.6, -0.4), precision=(3.0, 0.4)):
    generator = np.random.default_rng(seed)
    x, z = generator.normal(size=(2, rows))
    mu, phi = expit(mean[0] + mean[1] * x + mean[2] * z), np.exp(precision[0] + precision[1] * z)
    y = generator.beta(mu * phi, (1 - mu) * phi)
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": np.resize(["b", "a", "c"], rows)})


def arrays(frame):
    ones = np.ones(len(frame))
    return (
        frame["y"].to_numpy(copy=True),
        np.column_stack([ones, frame["x"], frame["z"]]),
        np.column_stack([ones, frame["z"]]),
    )
