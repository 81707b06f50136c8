"""One case of each kind that the stress run has found hard."""

import warnings

import numpy as np
import pytest

import jointmix as jm
from benchmarks import stress


@pytest.mark.parametrize(
    ("seed", "ending"),
    [
        pytest.param(58, "certified", id="a stall that only finer nodes cure"),
        pytest.param(304, "certified", id="almost no measurement error"),
        pytest.param(488, "FitWarning", id="a link to an effect of no variance"),
        pytest.param(2, "Fit", id="a likelihood with no upper bound"),
        pytest.param(296, "Fit", id="one event"),
        pytest.param(1931, "FitWarning: The data do not determine", id="REML on a curved ridge"),
        pytest.param(740, "FitWarning: The data do not determine", id="a ridge that passes for a peak"),
    ],
)
def test_it_ends_well(seed, ending):
    assert stress.run(seed).startswith(ending)


@pytest.mark.parametrize("seed", [300, 372, 1030, 1870])
def test_weakly_determined_errors_do_not_depend_on_where_the_fit_stops(seed):
    _, arguments = stress.random_joint(np.random.default_rng(seed))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jm.DataWarning)
        usual, close = (jm.joint(**arguments, tolerance=tolerance) for tolerance in (0.01, 1e-4))
    np.testing.assert_allclose(usual.bse, close.bse, rtol=0.01)
