"""The sampler with random effects, against posteriors that can be had another way."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import betajax as bj
from tests import simulated


def test_crossed_effects_match_the_exact_normal_posterior(tmp_path):
    """Given its three deviations a normal model is conjugate, so a grid over those is exact."""
    frame = simulated.grouped(60).assign(y=lambda t: 4 * t["y"], a=lambda t: t["a"] % 5, b=lambda t: t["b"] % 4)
    model = bj.Model("y ~ x + (1 | a) + (1 | b)", frame, family="gaussian")
    posterior = model.sample(prior=dict.fromkeys(["mean", "scale", "random"], bj.Normal(1.0)), chains=16, draws=1000)

    y, design = (
        frame["y"].to_numpy(),
        np.column_stack([np.ones(60), frame["x"], np.eye(5)[frame["a"]], np.eye(4)[frame["b"]]]),
    )
    log_sd = np.linspace(-7, 1.5, 45)
    grid = np.exp(np.reshape(np.meshgrid(log_sd, log_sd, np.linspace(-1.3, 0.3, 21)), (3, -1)).T)
    scales = np.column_stack([np.ones((len(grid), 2)), np.repeat(grid[:, :2], [5, 4], axis=1)])
    precision = design.T @ design / grid[:, 2, None, None] ** 2 + np.eye(11) / scales[:, None] ** 2
    pull = design.T @ y / grid[:, 2:] ** 2
    means = np.linalg.solve(precision, pull[..., None])[..., 0]
    evidence = 0.5 * ((pull * means).sum(1) - y @ y / grid[:, 2] ** 2 - np.linalg.slogdet(precision)[1])
    evidence -= np.log(scales).sum(1) + 60 * np.log(grid[:, 2])
    weights = special.softmax(
        evidence + (np.log(grid[:, :2]) - grid[:, :2] ** 2 / 2).sum(1) - np.log(grid[:, 2]) ** 2 / 2
    )

    table, components = posterior.table(), posterior.variance_components()
    assert posterior.converged
    assert (np.abs(table["mean"] - [*weights @ means[:, :2], weights @ np.log(grid[:, 2])]) < 4 * table["mcse"]).all()
    assert (np.abs(components["mean"] - weights @ grid[:, :2]) < 4 * components["mcse"]).all()
    assert_allclose(components["sd"], np.sqrt(weights @ grid[:, :2] ** 2 - (weights @ grid[:, :2]) ** 2), rtol=0.06)
    assert_allclose(posterior.effects["mean"]["a"]["effect"], weights @ means[:, 2:7], atol=0.03)
    assert_allclose(posterior.predict(), design @ (weights @ means), atol=0.03)
    assert posterior.predict({"x": [0], "a": [None], "b": [None]}).item() == pytest.approx(
        weights @ means[:, 0], abs=0.03
    )
    assert np.isfinite(posterior.loo().elpd)

    posterior.save(tmp_path / "posterior.json")
    loaded = bj.load(tmp_path / "posterior.json")
    assert loaded.summary() == posterior.summary()
    assert_allclose(loaded.predict(frame), posterior.predict())


def test_row_effects_agree_with_their_marginal_likelihood():
    from tests.mixed.test_marginal import with_row_noise

    model = bj.Model(simulated.FORMULA, with_row_noise(600, 2, (0.5, 0.7)), row_effects=("mean", "precision"))
    fit, posterior = model.fit(), model.sample(prior={"mean": bj.Horseshoe()}, chains=4, draws=1000)
    assert (np.abs(posterior.variance_components()["mean"] - fit.random.sd) < 0.7 * fit.random.stderr).all()
    assert (np.abs(posterior.params.mean(axis=(0, 1)) - fit.params) < np.sqrt(np.diag(fit.vcov))).all()
    with pytest.raises(bj.DataError, match="frees its row effect"):
        posterior.loo()
