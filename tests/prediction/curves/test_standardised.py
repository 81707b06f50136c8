"""Standardised curves against simulation, against predictions, and against closed forms."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from tests import histories, simulated
from tests.support import cohort_fit, start_stop

TIMES = [2.0, 5.0, 8.0]


def with_age(data):
    return data.assign(age=np.random.default_rng(1).normal(size=data.id.max() + 1)[data.id])


@cache
def competing():
    events = {
        "first": "Surv(exit, status == 1) ~ x + age + value(y1)",
        "other": "Surv(exit, status == 2) ~ age + value(y1)",
    }
    data = with_age(simulated.cohort(250, 5, other_cause=0.04))
    return data, jm.joint("y1 ~ time * x + (time | id)", events, data, "time", baseline="exponential")


def simulated_from(params, ages, x, rng):
    """Times and causes. A hazard that is log-linear in time has an inverse in closed form."""
    sds, correlation = params[["sd(Intercept)", "sd(time)"]].to_numpy(), params["cor(Intercept, time)"]
    z = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], len(ages))
    level = params["y1: Intercept"] + params["y1: x"] * x + sds[0] * z[:, 0]
    trend = params["y1: time"] + params["y1: time:x"] * x + sds[1] * z[:, 1]
    times = []
    for name in ("first", "other"):
        link = params[f"{name}: value(y1)"]
        log_rate = params.filter(like=f"baseline: {name}").iloc[0] + params[f"{name}: age"] * ages
        rate = np.exp(log_rate + params.get(f"{name}: x", 0) * x + link * level)
        reached = 1 + rng.exponential(size=len(ages)) * link * trend / rate
        times.append(np.where(reached > 0, np.log(np.abs(reached)) / (link * trend), np.inf))
    return np.min(times, axis=0), np.argmin(times, axis=0)


def test_curves_and_restricted_means_agree_with_simulation_from_the_fit():
    data, fit = competing()
    ages = np.tile(data.groupby("id").age.first(), 4_000)
    survival, risks = (fit.standardise("x", TIMES, kind=kind) for kind in ("survival", "risk"))
    for x in (0, 1):
        time, cause = simulated_from(fit.params, ages, x, np.random.default_rng(x))
        assert survival.curves.query("x == @x").survival.tolist() == pytest.approx(
            [(time > t).mean() for t in TIMES], abs=2e-3
        )
        means = [np.minimum(time, t).mean() for t in TIMES]
        assert survival.restricted_means.query("x == @x").estimate.tolist() == pytest.approx(means, abs=0.01)
        expected = [((time <= t) & (cause == code)).mean() for code in (0, 1) for t in TIMES]
        assert risks.curves.query("x == @x").risk.tolist() == pytest.approx(expected, abs=2e-3)


def test_the_contrasts_are_those_of_the_curves():
    found = competing()[1].standardise("x", 5)
    (control, treated), means = found.curves.survival, found.restricted_means.estimate
    expected = [control - treated, (1 - treated) / (1 - control), means[1] - means[0]]
    assert found.contrasts.measure.tolist() == ["risk difference", "risk ratio", "RMST difference"]
    assert found.contrasts.estimate.tolist() == pytest.approx(expected)


def exponential_study(n, n_covariates, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(n, n_covariates))
    arm = rng.random(n) < 1 / (1 + np.exp(-z[:, 0]))
    time = rng.exponential(size=n) / np.exp(-1.5 + z.sum(axis=1) / n_covariates**0.5 - 0.5 * arm)
    columns = {f"z{place}": column for place, column in enumerate(z.T)}
    return pd.DataFrame({"arm": arm * 1, **columns, "time": np.minimum(time, 6), "died": time < 6})


@pytest.mark.parametrize(("n", "n_covariates"), [(40, 2), (5_000, 2), (3_000, 25)])
def test_the_errors_are_the_delta_methods_with_the_sampling_of_covariates(n, n_covariates):
    data = exponential_study(n, n_covariates)
    names = ["arm", *data.filter(like="z")]
    fit = jm.survival(f"Surv(time, died) ~ {' + '.join(names)}", data, baseline="exponential")
    found = fit.standardise("arm", 3)
    each, gradients = [], []
    for arm in (0, 1):
        design = np.column_stack([data.assign(arm=arm)[names], np.ones(n)])
        hazard = 3 * np.exp(design @ fit.params)
        each.append(np.exp(-hazard))
        gradients.append(-(hazard * each[-1]) @ design / n)
    pairs = [*zip(each, gradients, strict=True), (each[0] - each[1], gradients[0] - gradients[1])]
    errors = [np.sqrt(slope @ fit.cov_params() @ slope + values.var() / n) for values, slope in pairs]
    assert found.curves.survival.tolist() == pytest.approx([one.mean() for one in each], abs=2e-4)
    assert [*found.curves.std_error, found.contrasts.std_error[0]] == pytest.approx(errors, rel=0.03)


def test_frequency_weights_count_as_repeated_subjects():
    data = exponential_study(40, 1).assign(count=np.arange(40) % 3 + 1)
    formula = "Surv(time, died) ~ arm + z0"
    weighted = jm.survival(formula, data, baseline="weibull", weights="count", weight_type="frequency")
    repeated = jm.survival(formula, data.loc[data.index.repeat(data["count"])], baseline="weibull")
    pd.testing.assert_frame_equal(
        *(one.standardise("arm", 3).contrasts for one in (weighted, repeated)), rtol=1e-3
    )


def test_under_a_cox_baseline_by_arm_the_error_is_nelson_and_aalens():
    data = exponential_study(300, 1)
    # In mirrored pairs, the covariate has a coefficient of zero and adds no error.
    data = pd.concat([data.assign(side=side) for side in (-1, 1)], ignore_index=True)
    fit = jm.survival("Surv(time, died) ~ side + strata(arm)", data, baseline="cox")
    found = fit.standardise("arm", 2)
    variances = []
    for _, own in data.groupby("arm"):
        jumps = np.array([1 / (own.time >= time).sum() for time in own.time[own.time <= 2]])
        variances.append(np.exp(-2 * jumps.sum()) * (jumps @ jumps))
    assert found.curves.std_error.tolist() == pytest.approx(np.sqrt(variances), rel=0.03)
    assert found.contrasts.std_error[0] == pytest.approx(np.sqrt(sum(variances)), rel=0.03)


def test_states_and_recurrences_are_the_predictions_for_someone_who_has_just_entered():
    rows = histories.illness_study(150)[1]
    fit = jm.survival(histories.ILLNESS, rows, id="id", state="during", clock="reset", baseline="weibull")
    new = pd.DataFrame(
        {"id": [0, 1], "x": [0, 1], "start": 0.0, "stop": 0.0, "during": "well", "after": "well"}
    )
    expected = fit.predict_states(new, times=TIMES, interval="parameters")
    found = fit.standardise("x", TIMES, kind="states").curves
    np.testing.assert_allclose(
        *(one[["probability", "ci_low", "ci_high"]] for one in (found, expected)), atol=2e-3
    )
    rows = histories.recurrent_study(80)[1]
    fit = jm.survival(histories.RECURRENT, rows, id="id", recurrent="admission", baseline="weibull")
    expected = fit.predict_events(new.assign(admitted=0, died=0), times=TIMES, interval=None).expected
    np.testing.assert_allclose(
        fit.standardise("x", TIMES, kind="events").curves.expected, expected, rtol=3e-3
    )


def test_a_later_start_conditions_on_survival_to_it():
    fit = cohort_fit(simulated.cohort(150, 3, latest_entry=3))
    whole = fit.standardise("x", [3, 6], start=0).curves.survival.to_numpy()
    later = fit.standardise("x", 6, start=3).curves.survival
    assert later.tolist() == pytest.approx(whole[1::2] / whole[::2], abs=1e-3)


def test_a_later_start_leaves_out_the_covariates_of_those_who_had_gone():
    data = exponential_study(300, 1)
    fit = jm.survival("Surv(time, died) ~ arm + z0", data, baseline="exponential")
    _, slope, level = fit.params
    expected = np.exp(-3 * np.exp(level + slope * data.z0[data.time > 3])).mean()
    assert fit.standardise({"arm": 0}, 6, start=3).curves.survival[0] == pytest.approx(expected)


def test_a_covariate_that_changes_must_be_held():
    data = simulated.cohort(120, 3, visits=4)
    fit = cohort_fit(data, event="Surv(start, stop, ended == 1) ~ x + switched", event_data=start_stop(data))
    with pytest.raises(jm.FormulaError, match="`switched` changes during follow-up"):
        fit.standardise("x")
    assert fit.standardise({"x": None, "switched": 0}, 5).contrasts.contrast[0] == "1 - 0"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ages",), "not a covariate of the model. Did you mean `age`"),
        (("time",), "not a covariate"),
        (("age",), "over 12 values"),
        (("x", -1), "before the curves start"),
        (("x", 0), "beyond the start"),
        (("x", "soon"), "must be numbers"),
        ((None,), "Name the treatment"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(jm.FormulaError, match=message):
        competing()[1].standardise(*arguments)
