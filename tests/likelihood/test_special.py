import numba
import numpy as np
import pytest
from scipy import special

from jointmix.likelihood.kernels import special as ours
from jointmix.likelihood.kernels.lanes import WIDTH, load, store

WIDE = np.concatenate([np.linspace(-690, 199, 4000), np.linspace(-2, 2, 4000)])
POSITIVE = np.concatenate([np.geomspace(1e-90, 1e80, 4000), np.linspace(0.01, 30, 4000)])


def apply(function, x, part=None):
    pick = function if part is None else numba.njit(lambda value: function(value)[part])

    @numba.njit
    def loop(values):
        for at in range(0, values.shape[1], WIDTH):
            store(values, 0, at, pick(load(values, 0, at)))

    values = x[None].copy()
    loop(values)
    return values[0]


@pytest.mark.parametrize(
    ("function", "part", "reference", "x", "relative", "absolute"),
    [
        (ours.exp, None, np.exp, WIDE, 1e-14, 0),
        (ours.expm1, None, np.expm1, WIDE, 1e-14, 0),
        (ours.log, None, np.log, POSITIVE, 1e-14, 0),
        (ours.log1p, None, np.log1p, POSITIVE, 1e-14, 0),
        (ours.logistic, 0, special.expit, WIDE, 1e-14, 0),
        (ours.logistic, 2, lambda x: np.logaddexp(0, x), WIDE, 1e-14, 0),
        (ours.normal_log_cdf, 0, special.log_ndtr, WIDE, 1e-13, 1e-13),
        (
            ours.normal_log_cdf,
            1,
            lambda x: (2 / np.pi) ** 0.5 / special.erfcx(-x / 2**0.5),
            np.linspace(-300, 20, 8000),
            1e-12,
            0,
        ),
        (ours.gamma_functions, 0, special.gammaln, POSITIVE, 1e-13, 1e-13),
        (ours.gamma_functions, 1, special.digamma, POSITIVE, 1e-13, 1e-13),
        (ours.gamma_functions, 2, lambda x: special.polygamma(1, x), POSITIVE, 1e-13, 0),
    ],
)
def test_against_scipy(function, part, reference, x, relative, absolute):
    np.testing.assert_allclose(apply(function, x, part), reference(x), rtol=relative, atol=absolute)


def test_exp_at_its_limits():
    found = apply(ours.exp, np.array([-np.inf, -1e300, -800, np.nan, 500, np.inf, 0, 1.0]))
    np.testing.assert_allclose(found, [0, 0, 0, np.nan, np.exp(200), np.exp(200), 1, np.e], rtol=1e-14)
