"""Comparing draws with a posterior that quadrature gives."""

import numpy as np
from numpy.testing import assert_allclose


def moments(mass, values):
    """The means and standard deviations of some arrays, which broadcast against the posterior's mass on a grid."""
    means = np.array([(mass * value).sum() for value in values])
    return means, np.sqrt([(mass * (value - mean) ** 2).sum() for value, mean in zip(values, means, strict=True)])


def assert_moments(found, expected):
    """The tolerances are fixed, so a sampler that mixes badly fails and is not excused.

    With 5,000 effective draws, a mean is known to 0.015 standard deviations and a standard deviation to about 1%.
    """
    means, deviations = expected
    assert_allclose((found[0] - means) / deviations, 0, atol=0.06)
    assert_allclose(found[1], deviations, rtol=0.045)


def moments_of_draws(draws):
    return draws.mean(axis=(0, 1)), draws.std(axis=(0, 1))
