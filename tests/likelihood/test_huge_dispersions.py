"""A random dispersion takes any size at the outer nodes, where rounding error must not pass for density."""

import numpy as np
import pytest
from scipy import special, stats

from jointmix.likelihood.families import find_family
from tests.likelihood.test_families import channels

each_size = pytest.mark.parametrize("log_size", [20.0, 30.0, 36.0, 40.0, 100.0, 200.0])


def log_densities(name, y, eta, log_size):
    return channels(find_family(name).density, y, np.ones(len(y)), eta, [log_size])[0, :, 0]


@each_size
def test_a_negative_binomial_tends_to_poisson(log_size):
    y = np.array([0.0, 3.0, 20.0])
    expected = stats.poisson.logpmf(y, np.exp(2.0))
    np.testing.assert_allclose(log_densities("negative_binomial", y, 2.0, log_size), expected, atol=1e-3)


@each_size
@pytest.mark.parametrize(("name", "link"), [("gamma", np.log), ("beta", special.logit)])
def test_a_peak_grows_no_faster_than_the_root_of_the_precision(name, link, log_size):
    for mean in (0.1, 0.3, 0.5):
        jacobian = np.log(mean * (1 - mean) if name == "beta" else mean)
        assert 0 < log_densities(name, np.array([mean]), link(mean), log_size)[0] + jacobian < log_size / 2
