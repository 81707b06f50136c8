"""Joint fits against the brute-force likelihood: the same value, and no slope at our estimates."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jointmix as jm
from tests import brute, simulated
from tests.support import cohort_fit, pbc_fit, start_stop

LINE = ["Intercept", "time"]


def subject_terms(data, params, log_hazard, cuts=lambda rows: (), log_marker=brute.line_density):
    b, log_mass = brute.grid(brute.covariance(params, LINE), step=0.13, reach=5.5)
    terms = []
    for _, rows in data.groupby("id"):
        hazard = lambda t, rows=rows: log_hazard(params, rows, b, t)  # noqa: E731
        exit, status = rows.exit.iloc[0], rows.status.iloc[0]
        event = brute.log_survival([hazard], 0, exit, cuts(rows)) + status * hazard(np.array([exit]))[:, 0]
        terms.append(special.logsumexp(log_marker(params, rows, b) + event + log_mass))
    return np.array(terms)


def by_value(params, rows, b, t):
    return (
        brute.weibull(params, t)
        + params["event: x"] * rows.x.iloc[0]
        + params["event: value(y1)"] * brute.line(params, rows, b, t)
    )


@pytest.fixture(scope="module")
def small():
    return simulated.cohort(45, 7, visits=4, level=-3)


def test_value_maximum_and_sandwich(small):
    data = small.assign(site=small.id % 15)
    fit, robust = (
        cohort_fit(data, tolerance=1e-3),
        cohort_fit(data, cluster="site", df="normal", tolerance=1e-3),
    )
    assert fit.llf == pytest.approx(subject_terms(data, dict(fit.params), by_value).sum(), abs=1e-4)
    scores = brute.slopes(lambda params: subject_terms(data, params, by_value), dict(fit.params), fit.bse)
    np.testing.assert_allclose(scores.sum(axis=1), 0, atol=2e-3)
    sites = data.groupby("id").site.first().to_numpy()
    influence = (
        fit.cov_params().to_numpy()
        @ (scores / fit.bse.to_numpy()[:, None])
        @ (sites[:, None] == np.arange(15))
    )
    np.testing.assert_allclose(robust.bse, np.sqrt((influence**2).sum(axis=1) * 15 / 14), rtol=2e-3)


def test_a_steeply_falling_hazard():
    data = simulated.cohort(60, 1, shape=0.2, level=-1.8, visits=4)
    fit = cohort_fit(data)
    params, shape = dict(fit.params), fit.params["baseline: shape"]
    assert shape < 0.3
    # On the clock t^shape the baseline is constant.
    scaled = data.assign(exit=data.exit**shape)
    jacobian = (
        np.log(shape) + (shape - 1) * np.log(data.exit[data.status == 1].groupby(data.id).first())
    ).sum()

    def on_clock(params, rows, b, u):
        t = u ** (1 / shape)
        return by_value(params | {"baseline: shape": 1.0}, rows, b, np.maximum(t, 1e-300))

    assert fit.llf == pytest.approx(subject_terms(scaled, params, on_clock).sum() + jacobian, abs=1e-3)


def test_lag_ranef_and_a_step_in_time(small):
    fit = cohort_fit(small, event="Surv(exit, status) ~ x:I(time > 3) + value(y1, lag=1.5) + ranef(y1):x")

    def log_hazard(params, rows, b, t):
        effects = b @ [params[f"event: ranef(y1)[{name}]:x"] for name in LINE]
        lagged = params["event: value(y1, lag=1.5)"] * brute.line(params, rows, b, np.maximum(t - 1.5, 0))
        return (
            brute.weibull(params, t)
            + lagged
            + rows.x.iloc[0]
            * (
                effects[:, None]
                + np.where(t > 3, *(params[f"event: x:I(time > 3)[{late}]"] for late in (True, False)))
            )
        )

    assert fit.llf == pytest.approx(
        subject_terms(small, dict(fit.params), log_hazard, lambda rows: (1.5, 3)).sum(), abs=1e-3
    )


def test_slope_and_area_of_a_curved_trajectory():
    small = simulated.cohort(200, 7, visits=8)
    fit = cohort_fit(
        small,
        markers="y1 ~ time + log(time + 1) + x + (time | id)",
        event="Surv(exit, status) ~ slope(y1) + area(y1)",
    )
    bend = fit.params["y1: log(time + 1)"]

    def log_hazard(params, rows, b, t):
        slope = params["y1: time"] + b[:, 1:] + bend / (t + 1)
        area = t * brute.line(params, rows, b, t / 2) + bend * ((t + 1) * np.log1p(t) - t)
        return (
            brute.weibull(params, t) + params["event: slope(y1)"] * slope + params["event: area(y1)"] * area
        )

    def log_marker(params, rows, b):
        return brute.line_density(params, rows.assign(y1=rows.y1 - bend * np.log1p(rows.time)), b)

    assert fit.llf == pytest.approx(
        subject_terms(small, dict(fit.params), log_hazard, log_marker=log_marker).sum(), abs=1e-3
    )


def test_carry_and_a_subjects_own_step(small):
    data = small.assign(change=1 + small.id % 5)
    event = "Surv(exit, status) ~ x + value(y1) + I(time > change)"
    fit = cohort_fit(data, markers="y1 ~ time + x + carry(count) + (time | id)", event=event)
    dose = fit.params["y1: carry(count)"]

    def log_hazard(params, rows, b, t):
        last = rows["count"].to_numpy()[np.searchsorted(rows.time, t) - 1]
        return (
            by_value(params, rows, b, t)
            + params["event: value(y1)"] * dose * last
            + params["event: I(time > change)"] * (t > rows.change.iloc[0])
        )

    def log_marker(params, rows, b):
        return brute.line_density(params, rows.assign(y1=rows.y1 - dose * rows["count"]), b)

    expected = subject_terms(
        data, dict(fit.params), log_hazard, lambda rows: (*rows.time, rows.change.iloc[0]), log_marker
    )
    assert fit.llf == pytest.approx(expected.sum(), abs=1e-3)


@pytest.mark.parametrize("delayed_entry", ["marginal", "conditional"])
def test_late_entry_two_causes_rows_with_gaps_and_two_families(delayed_entry):
    data = simulated.cohort(70, 11, latest_entry=3, other_cause=0.08, visits=4, level=-3)
    rows = start_stop(data)
    rows.loc[(rows.id % 4 == 0) & (rows.index < len(rows) / 2), "stop"] = 0.7 * rows.stop + 0.3 * rows.start
    event = {
        name: f"Surv(start, stop, ended == {code}) ~ switched + value(y1) + value(flag)"
        for code, name in ((1, "a"), (2, "b"))
    }
    markers = ["y1 ~ time + x + (1 | id)", "flag ~ time + (1 | id)"]
    fit = cohort_fit(
        data,
        markers=markers,
        event=event,
        event_data=rows,
        family={"flag": "binomial"},
        delayed_entry=delayed_entry,
    )
    params, total = dict(fit.params), 0.0
    b, log_mass = brute.grid(
        brute.covariance(params, ["y1: Intercept", "flag: Intercept"]), step=0.12, reach=6
    )
    own = b * [1, 0]

    def logit(t):
        return params["flag: Intercept"] + params["flag: time"] * t + b[:, 1:]

    for subject, visits in data.groupby("id"):

        def hazards(switched, visits=visits):
            return [
                lambda t, name=name: (
                    brute.weibull(params, t, f"{name}: ")
                    + params[f"{name}: switched"] * switched
                    + params[f"{name}: value(y1)"] * brute.line(params, visits, own, t)
                    + params[f"{name}: value(flag)"] * logit(t)
                )
                for name in event
            ]

        spells = rows[rows.id == subject]
        inside = brute.line_density(params, visits, own) + stats.bernoulli.logpmf(
            visits.flag, special.expit(logit(visits.time.to_numpy()))
        ).sum(axis=1)
        inside += sum(
            brute.log_survival(hazards(row.switched), row.start, row.stop) for row in spells.itertuples()
        )
        if ended := spells.ended.iloc[-1]:
            inside += hazards(spells.switched.iloc[-1])[ended - 1](spells.stop.to_numpy()[-1:])[:, 0]
        before = brute.log_survival(hazards(0), 0, spells.start.iloc[0]) * (delayed_entry == "marginal")
        total += special.logsumexp(inside + before + log_mass) - special.logsumexp(before + log_mass)
    assert fit.llf == pytest.approx(total, abs=1e-3)
    assert f"Delayed entry  {delayed_entry}" in fit.summary()


def test_interval_and_left_censoring(small):
    data = small.assign(left=small.left.mask(small.right == 1), exact=small.id % 5 == 0)
    data.loc[data.exact & (data.status == 1), ["left", "right"]] = data.exit
    assert data.left.isna().any()
    fit = cohort_fit(data, event="Surv(left, right, type='interval') ~ x + value(y1)")
    params, total = dict(fit.params), 0.0
    b, log_mass = brute.grid(brute.covariance(params, LINE), step=0.13, reach=5.5)
    for _, rows in data.groupby("id"):
        hazard = [lambda t, rows=rows: by_value(params, rows, b, t)]
        left, right = np.nan_to_num(rows.left.iloc[0]), rows.right.iloc[0]
        event = brute.log_survival(hazard, 0, left)
        if left == right:
            event += hazard[0](np.array([left]))[:, 0]
        elif left < right:
            event += np.log(-np.expm1(brute.log_survival(hazard, left, right)))
        total += special.logsumexp(brute.line_density(params, rows, b) + event + log_mass)
    assert fit.llf == pytest.approx(total, abs=1e-3)


def test_without_association_the_parts_are_ordinary_fits():
    # survival 3.8: survreg(Surv(years, status == 2) ~ trt + age); lme4 2.0: lmer(REML = FALSE).
    fit = pbc_fit(association=False)
    assert fit.llf == pytest.approx(-496.96893993 - 1525.928391, abs=1e-4)
    names = ["baseline: Intercept", "event: trt", "event: age", "baseline: shape"]
    np.testing.assert_allclose(
        fit.params[names], [-5.14315399818, -0.16366497453, 0.04597126079, 1.10159797708], atol=1e-4
    )


def test_ranef_is_the_posterior(small):
    fit, rows = cohort_fit(small), small[small.id == 3]
    params = dict(fit.params)
    b, log_mass = brute.grid(brute.covariance(params, LINE))
    hazard = lambda t: by_value(params, rows, b, t)  # noqa: E731
    event = (
        brute.log_survival([hazard], 0, rows.exit.iloc[0])
        + rows.status.iloc[0] * hazard(rows.exit.to_numpy()[:1])[:, 0]
    )
    for given, extra in (("markers", 0), ("all", event)):
        weights = special.softmax(brute.line_density(params, rows, b) + extra + log_mass)
        np.testing.assert_allclose(
            fit.ranef(given).loc[3], [*weights @ b, *np.sqrt(weights @ (b - weights @ b) ** 2)], atol=1e-4
        )


def test_ten_markers_recover_the_truth():
    markers = [f"y{k} ~ time + x + (time | id)" for k in range(1, 11)]
    fit = jm.joint(markers, "Surv(exit, status) ~ x", simulated.cohort(500, 1, markers=10), "time")
    truth = {f"y{k}: time": 0.15 for k in range(1, 11)} | {f"event: value(y{k})": 0.07 for k in range(1, 11)}
    truth |= {f"sd(y{k}: time)": 0.25 for k in range(1, 11)} | {"cor(y1: Intercept, y9: time)": 0.3}
    assert fit.integration.ok
    assert fit.integration.dimension == 2
    assert all(abs(fit.params[name] - value) < 3.5 * fit.bse[name] for name, value in truth.items())


def test_default_pieces_are_wide_enough_for_the_inspections():
    """Most events are seen at a late first inspection. Nothing could tell apart two pieces before it."""
    rng = np.random.default_rng(3)
    event, first = rng.exponential(4, 2000), rng.uniform(4, 5, 2000)
    right = first + np.ceil(np.maximum(event - first, 0))
    left = np.where(right > first, right - 1, 0)
    data = pd.DataFrame(
        {"left": np.minimum(left, first + 5), "right": np.where(left < first + 5, right, np.inf)}
    )
    fit = jm.survival("Surv(left, right, type='interval') ~ 1", data, baseline="piecewise")
    assert len(fit.params) > 1
    assert (np.abs(fit.params - np.log(1 / 4)) < 3 * fit.bse).all()
    assert fit.bse.max() < 0.5
