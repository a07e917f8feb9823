"""The Laplace approximation as a pure function, on the host and inside compiled programs."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import betajax as bj
from betajax.mixed import modes
from betajax.mixed.curvature import approximate_curvature, exact_curvature
from betajax.mixed.data import mixed_data
from betajax.mixed.laplace import WarmStart, evaluate
from betajax.mixed.marginal import Marginal
from tests import simulated

FRAME = simulated.grouped(120, sd=(0.5, 0.4, 0.7)).assign(w=np.resize([1, 2, 0.5], 120))
ONE_EFFECT = "y ~ x + z + (1 | a) | z"
ONE_GROUPING = "y ~ x + z + (1 | a) | z + (1 | a)"
CROSSED = "y ~ x + z + (1 | a/b) + (1 | b) | z + (1 | a)"


def marginal_and_point(formula, **options):
    data, _ = mixed_data(bj.Model(formula, FRAME, **options)._dataset)
    marginal = Marginal.of(data)
    sds = [0.4, 0.6, 0.3, 0.2][: len(marginal.sd_positions)]
    return marginal, np.array([0.3, 0.5, 0.1, 2.3, 0.2, *sds])


def test_the_value_is_laplaces_formula_for_each_level():
    coef = np.array([0.3, 0.5, 0.1, 2.3, 0.2])
    y, X, Z = simulated.arrays(FRAME)

    def level_loglik(rows):
        def joint(effect):
            mu = special.expit(X[rows] @ coef[:3] + effect)
            phi = np.exp(Z[rows] @ coef[3:])
            return stats.beta.logpdf(y[rows], mu * phi, (1 - mu) * phi).sum() + stats.norm.logpdf(effect, scale=0.4)

        mode = optimize.minimize_scalar(lambda effect: -joint(effect), (-1, 1)).x
        curvature = (2 * joint(mode) - joint(mode + 1e-3) - joint(mode - 1e-3)) / 1e-6
        return joint(mode) + 0.5 * np.log(2 * np.pi / curvature)

    expected = sum(level_loglik(rows) for rows in FRAME.groupby("a").indices.values())
    assert bj.Model(ONE_EFFECT, FRAME).loglik(coef, [0.4]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("formula", [ONE_EFFECT, ONE_GROUPING, CROSSED, "y ~ x + z | z + (1 | b)"])
def test_the_gradient_the_curvature_and_the_sensitivity_match_differences(formula):
    marginal, point = marginal_and_point(formula, weights="w")
    steps = 1e-4 * np.eye(len(point))
    pairs = [(evaluate(marginal, point + step), evaluate(marginal, point - step)) for step in steps]

    def differences(part):
        return np.array([part(above) - part(below) for above, below in pairs]) / 2e-4

    curvature, at = exact_curvature(marginal, evaluate(marginal, point))
    assert_allclose(at.gradient, differences(lambda found: found.value), rtol=1e-5, atol=1e-5)
    assert_allclose(-curvature, differences(lambda found: found.gradient), rtol=1e-4, atol=1e-2)
    assert_allclose(at.sensitivity, differences(lambda found: found.joint.effects), atol=2e-3)


@pytest.mark.parametrize("family", ["beta", "gaussian"])
@pytest.mark.parametrize("formula", [ONE_GROUPING, CROSSED])
def test_both_routes_to_the_third_derivatives_give_the_same_gradient(formula, family):
    marginal, point = marginal_and_point(formula, family=family, weights="w")
    point[3] = {"beta": 2.3, "gaussian": -2.0}[family]
    exact = evaluate(marginal, point)
    by_differences = evaluate(marginal._replace(uses_differences=True), point)
    assert by_differences.value == pytest.approx(exact.value, abs=1e-11)
    assert_allclose(by_differences.gradient, exact.gradient, rtol=0, atol=1e-10)


@pytest.mark.parametrize("formula", [ONE_GROUPING, CROSSED])
def test_the_answer_depends_on_neither_earlier_calls_nor_the_start(formula):
    marginal, point = marginal_and_point(formula)
    first = evaluate(marginal, point)
    elsewhere = evaluate(marginal, point + 0.3)
    assert_array_equal(evaluate(marginal, point).gradient, first.gradient)

    impossible = WarmStart(point, np.full_like(first.joint.effects, 1e6))
    for start in (elsewhere.warm_start, impossible):
        again = evaluate(marginal, point, start)
        assert again.value == pytest.approx(first.value, abs=1e-9)
        assert_allclose(again.gradient, first.gradient, atol=1e-5)


def test_a_warm_start_saves_passes_over_the_rows(monkeypatch):
    marginal, point = marginal_and_point(ONE_GROUPING)
    cold = evaluate(marginal, point)
    _, with_sensitivity = approximate_curvature(marginal, cold)
    passes = []
    derivatives_at = modes.derivatives_at

    def counted(*arguments):
        passes[-1] += 1
        return derivatives_at(*arguments)

    monkeypatch.setattr(modes, "derivatives_at", counted)
    for start in (None, cold.warm_start, with_sensitivity.warm_start):
        passes.append(0)
        evaluate(marginal, point + 1e-5, start)
    assert passes[0] > passes[1] > passes[2] == 1


@pytest.mark.parametrize(
    ("formula", "options"),
    [(ONE_EFFECT, {}), (ONE_GROUPING, {"weights": "w"}), (ONE_EFFECT, {"family": "gaussian", "row_effects": "scale"})],
)
def test_under_jit_and_vmap_every_response_gets_the_hosts_answer(formula, options):
    marginal, point = marginal_and_point(formula, **options)
    responses = np.array([simulated.grouped(120, seed)["y"] for seed in range(4)])
    points = point + 0.05 * np.random.default_rng(0).normal(size=(4, len(point)))
    # The first lane starts far from its modes, and the last has no likelihood. Neither may disturb the others.
    points[0, 0] += 2
    points[-1, 3] = np.nan
    start = approximate_curvature(marginal, evaluate(marginal, point))[1].warm_start

    def value_and_gradient(response, point):
        found = evaluate(Marginal.of(marginal.data._replace(response=response)), point, start)
        return found.value, found.gradient

    with jax.enable_x64(True):
        values, gradients = jax.device_get(jax.jit(jax.vmap(value_and_gradient))(responses, points))
    host_values, host_gradients = zip(*map(value_and_gradient, responses, points), strict=True)
    assert list(np.isfinite(values)) == [True, True, True, False]
    assert_allclose(values, host_values, rtol=1e-11)
    assert_allclose(gradients, host_gradients, rtol=1e-9, atol=1e-9)


def test_crossed_groupings_refuse_jax_arrays():
    marginal, _ = marginal_and_point(CROSSED)
    with pytest.raises(ValueError, match="need NumPy arrays"):
        Marginal.of(marginal.data._replace(response=jax.numpy.asarray(marginal.data.response)))
