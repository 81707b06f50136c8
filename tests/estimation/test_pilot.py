"""A pilot spares work in a large study, and never changes what is certified."""

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from jointmix.estimation import fitting, pilot
from tests import simulated
from tests.support import cohort_fit

FORMULA = "y ~ t + x + (t | g)"


@pytest.fixture
def plans(monkeypatch):
    """Of the fits in a test, which have many small blocks."""
    made = []

    def planned(*arguments):
        made.append(pilot.planned(*arguments))
        return made[-1]

    monkeypatch.setattr("jointmix.models.chunks._ROWS_IN_CHUNK", 3000)
    monkeypatch.setattr(fitting, "planned", planned)
    return made


def assert_within_certificate(fit, exact):
    assert fit.integration.ok
    assert abs(fit.llf - exact.llf) <= fit.integration.llf_error + 1e-3
    assert (np.abs(fit.params - exact.params) / exact.bse).max() < 0.01
    np.testing.assert_allclose(fit.bse, exact.bse, rtol=0.01)


def test_like_groups_share_one_rung(plans):
    data = simulated.groups(4000)
    fit, exact = (jm.glmm(FORMULA, data, "binomial", tolerance=one) for one in (0.01, 1e-5))
    assert [plan.climbs for plan in plans] == [False, True]
    assert plans[1].lowest > 0
    assert_within_certificate(fit, exact)


def test_hard_groups_that_the_pilot_never_saw_are_refined(plans):
    """The first groups have many trials a row and mostly one outcome, so their integrands are cliffs."""
    data = simulated.groups(4000).assign(trials=1)
    hard = data.g < 200
    data.loc[hard, "trials"] = 200
    data.loc[hard, "y"] = 200 * (data.g % 2)
    formula = "cbind(y, trials - y) ~ t + x + (1 | g)"
    fit, exact = (jm.glmm(formula, data, "binomial", tolerance=one) for one in (0.01, 1e-5))
    assert not plans[0].climbs
    assert fit.integration.nodes > 12
    assert_within_certificate(fit, exact)


def test_integrands_that_may_have_a_second_mode_always_climb(plans):
    data = simulated.groups(4000)
    noise = pd.Series(np.random.default_rng(0).standard_t(30, len(data)))
    jm.glmm("y ~ t + x + (1 | g)", data.assign(y=data.eta + noise), "student_t")
    cohort_fit(simulated.cohort(3000), event="Surv(exit, status) ~ x + expit(value(y1))")
    assert [plan.climbs for plan in plans] == [True] * len(plans)


def test_a_coarse_time_grid_is_refined_before_the_first_round(plans):
    data = simulated.cohort(3000)
    fit, exact = (cohort_fit(data, tolerance=one) for one in (0.01, 1e-6))
    assert [plan.finer_in_time for plan in plans] == [False, True]
    assert_within_certificate(fit, exact)
