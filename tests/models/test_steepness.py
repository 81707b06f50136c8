"""A clock on which the events are bunched far from zero gives the fit that an ordinary clock does."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jointmix as jm


def study(clock, n=200):
    """The hazard is constant in u, and the times are clock(u). The marker does not depend on time."""
    rng = np.random.default_rng(0)
    effect = rng.normal(size=n)
    event, censoring = rng.exponential(np.exp(-0.5 * effect)), rng.exponential(2, n)
    who = np.repeat(np.arange(n), 3)
    time = np.minimum(event, censoring)[who]
    columns = {"exit": clock(time), "status": (event < censoring)[who] * 1, "arm": who % 2}
    ends = {
        "left": clock(np.where(columns["status"], time / 2, time)),
        "right": np.where(columns["status"], clock(time), np.nan),
    }
    return pd.DataFrame({"id": who, "t": 0.0, "y": effect[who] + rng.normal(0, 0.5, 3 * n)} | columns | ends)


def fit(data, baseline, event="Surv(exit, status) ~ 1"):
    return jm.joint("y ~ 1 + (1 | id)", event, data, "t", baseline=baseline)


def assert_same_link(one, other):
    assert other.converged
    assert other.integration.ok
    assert other.params["event: value(y)"] == pytest.approx(one.params["event: value(y)"], abs=1e-3)
    assert other.bse["event: value(y)"] == pytest.approx(one.bse["event: value(y)"], rel=5e-3)


@settings(max_examples=12)
@given(
    st.floats(0.5, 3.5), st.sampled_from(["Surv(exit, status) ~ 1", "Surv(left, right, type='interval') ~ 1"])
)
def test_a_power_of_the_clock_changes_only_the_weibull_shape(digits, event):
    one = fit(study(lambda u: u), "weibull", event)
    other = fit(study(lambda u: 40 * u ** (10**-digits)), "weibull", event)
    assert_same_link(one, other)
    assert other.params["baseline: shape"] == pytest.approx(
        one.params["baseline: shape"] * 10**digits, rel=1e-3
    )


@pytest.mark.parametrize("shift", [80, 2000])
def test_a_gompertz_hazard_is_a_weibull_on_the_log_clock(shift):
    assert_same_link(fit(study(lambda u: u), "weibull"), fit(study(lambda u: shift + np.log(u)), "gompertz"))


@pytest.mark.parametrize("baseline", ["spline", "bspline"])
def test_an_empty_stretch_before_the_events_changes_no_spline(baseline):
    assert_same_link(
        *(fit(study(lambda u, shift=shift: shift + np.log(u)), baseline) for shift in (300, 2000))
    )


def test_each_stratum_has_its_own_steepness():
    data, event = study(lambda u: u), "Surv(exit, status) ~ strata(arm)"
    bunched = data.assign(exit=data.exit.mask(data.arm == 1, 5 * data.exit ** (1 / 60)))
    assert_same_link(fit(data, "weibull", event), fit(bunched, "weibull", event))


def test_predictions_and_simulations_follow_a_steep_hazard():
    def clock(u):
        return 2000 + np.log(u) / 10

    data, times = study(lambda u: u), np.array([0.3, 1, 2])
    causes = {name: f"Surv(exit, status * arm == {code} & status == 1) ~ 1" for code, name in enumerate("ab")}
    plain, steep = fit(data, "weibull", causes), fit(study(clock), "gompertz", causes)
    one = data[data.id == 1]
    np.testing.assert_allclose(
        steep.predict_risk(one, 0, clock(times)).risk, plain.predict_risk(one, 0, times).risk, atol=1e-3
    )
    steep = fit(study(clock), "gompertz")
    again = fit(steep.simulate(0), "gompertz")
    assert (
        abs(again.params["baseline: time"] - steep.params["baseline: time"]) < 3 * steep.bse["baseline: time"]
    )


def test_a_hazard_that_falls_too_fast_for_a_weibull_is_named():
    data = study(lambda u: 2000 + 10 * u**1.5).assign(entry=2000, t=2000)
    with pytest.warns(jm.FitWarning, match="`baseline: shape` is not positive"):
        fit(data, "weibull", "Surv(entry, exit, status) ~ 1")
