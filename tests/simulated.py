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


def on_bounds(rows=200, seed=0):
    """Stretched and censored, so that about a tenth of the rows lie on each bound."""
    frame = table(rows, seed, mean=(0.0, 0.8, -0.4), precision=(2.0, 0.3))
    u = np.random.default_rng([seed, 1]).exponential(0.3, rows)
    return frame.assign(y=np.clip((1 + 2 * u) * frame["y"] - u, 0, 1))


def grouped(rows=200, seed=0, sd=(0.5, 0.4, 0.0), log_precision=3.0):
    """Crossed intercepts for `a` and `b` in the mean, and one for `a` in the precision."""
    generator = np.random.default_rng(seed)
    frame = table(rows, seed).assign(a=np.arange(rows) % 12, b=generator.integers(7, size=rows))
    first, second, third = (
        scale * generator.normal(size=12)[frame[name]] for scale, name in zip(sd, "aba", strict=True)
    )
    mu, phi = expit(0.3 + 0.6 * frame["x"] + first + second), np.exp(log_precision + 0.3 * frame["z"] + third)
    return frame.assign(y=generator.beta(mu * phi, (1 - mu) * phi))


def arrays(frame):
    ones = np.ones(len(frame))
    return (
        frame["y"].to_numpy(copy=True),
        np.column_stack([ones, frame["x"], frame["z"]]),
        np.column_stack([ones, frame["z"]]),
    )
