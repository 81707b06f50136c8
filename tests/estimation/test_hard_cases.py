"""Cases that are built to be hard end as they must. The endings are in `random_models/features/hard.py`."""

import numpy as np
import pytest

from tests.random_models.cases import draw
from tests.random_models.features import FEATURES
from tests.random_models.features.hard import HARD
from tests.random_models.fitting import fit_case
from tests.random_models.running import judge

#: On their own, these seeds give a joint model and two GLMMs, where a feature suits both.
SEEDS = (0, 1, 3)
TWO_MAXIMA = ["between and within", "odd subject", "odd subject at small doses"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", [name for name, one in FEATURES.items() if one.group == HARD] + TWO_MAXIMA)
def test_it_ends_as_it_was_built_to(name, seed):
    case = draw(seed, name, alone=True)
    assert judge(case).broken == [], case.names


def test_reml_on_a_curved_ridge_is_not_taken_for_a_peak():
    assert judge(draw(0, "one row a group", "REML", alone=True)).broken == []


@pytest.mark.parametrize("name", ["counts that are not overdispersed", "tails that are not heavy"])
def test_an_infinite_dispersion_is_named_in_a_crossed_model(name):
    assert judge(draw(1, name, "crossed factors", alone=True)).broken == []


def test_a_variance_of_zero_is_an_ordinary_estimate():
    """About half of such data sets have their maximum on the boundary."""
    attempts = [fit_case(draw(seed, "zero variance", "gaussian", alone=True)) for seed in range(20)]
    assert all(fit.converged and fit.integration.ok and not messages for fit, messages in attempts)
    assert 6 <= sum(fit.singular for fit, _ in attempts) <= 16


@pytest.mark.parametrize("seed", [7, 8, 17, 19])
def test_weakly_determined_errors_do_not_depend_on_where_the_fit_stops(seed):
    case = draw(seed, "too few data", "slope link", "gaussian", "weibull", alone=True)
    usual, close = (fit_case(case, tolerance=tolerance) for tolerance in (0.01, 1e-4))
    assert usual.messages == []
    assert usual.fit.bse["death: slope(y1)"] > 5
    np.testing.assert_allclose(usual.fit.bse, close.fit.bse, rtol=0.01)
