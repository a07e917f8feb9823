"""The diagnostics against arviz-stats."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from betajax.bayes.diagnostics import Mixing, array_stats, monte_carlo_error, pareto_k


@pytest.mark.parametrize(("chains", "length"), [(1, 10), (2, 11), (4, 37), (3, 500), (32, 301)])
def test_mixing_and_monte_carlo_errors(chains, length):
    noise = np.random.default_rng(length).normal(size=(chains, length))
    correlated = [lfilter([1], [1, -correlation], noise) for correlation in (-0.8, 0, 0.5, 0.999)]
    tied = np.round(correlated[2])
    apart = noise + np.arange(chains)[:, None]
    draws = np.stack([*correlated, tied, apart], axis=-1)
    stats = array_stats()
    found = Mixing.of(draws)
    if chains > 1:  # arviz-stats gives one chain no R-hat.
        assert_allclose(found.r_hat, stats.rhat(draws, 0, 1), rtol=1e-10)
    assert_allclose(found.ess_bulk, stats.ess(draws, 0, 1, method="bulk"), rtol=1e-10)
    assert_allclose(found.ess_tail, stats.ess(draws, 0, 1, method="tail", prob=(0.05, 0.95)), rtol=1e-10)
    assert_allclose(monte_carlo_error(draws), stats.mcse(draws, 0, 1), rtol=1e-10)


def test_chains_that_never_move_are_not_good():
    assert not Mixing.of(np.ones((4, 500, 1))).is_good(400)


@pytest.mark.parametrize("shape", [0.05, 0.5, 2.0])
def test_pareto_k(shape):
    log_ratios = shape * np.random.default_rng(0).exponential(size=4000)
    assert pareto_k(log_ratios) == pytest.approx(array_stats().psislw(-log_ratios)[1], abs=1e-9)
    outside_the_links = np.where(log_ratios < np.median(log_ratios), np.nan, log_ratios)
    assert pareto_k(outside_the_links) == pareto_k(log_ratios)


def test_pareto_k_fails_an_approximation_that_one_draw_outweighs():
    assert pareto_k(np.append(np.random.default_rng(0).normal(size=4000), 1e4)) > 1
