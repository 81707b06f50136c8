"""Predictions under a dispersion formula, against sums over a grid, draws and closed forms."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import jointmix as jm
from jointmix.likelihood.families.family import Predictors
from jointmix.prediction.observations import observation_limits
from tests.support import arguments_of, fit_of, grouped

AXIS = np.linspace(-6, 6, 241)


def on_a_grid(fit):
    """The two random effects at each point, and their prior weights."""
    z = np.array(np.meshgrid(AXIS, AXIS)).reshape(2, -1)
    return *(np.linalg.cholesky(fit.cov_re.to_numpy()) @ z), special.softmax(-(z**2).sum(axis=0) / 2)


def quantiles(mean, sd, weights):
    def excess(value, probability):
        return weights @ special.ndtr((value - mean) / sd) - probability

    return [optimize.brentq(excess, -50, 50, args=(p,)) for p in (0.025, 0.975)]


def group_on_a_grid(rows):
    """For the last of a group's rows: its mean and SD at each point, with prior and posterior weights."""
    fit = fit_of("location_scale")
    level, spread, prior = on_a_grid(fit)
    p = fit.params
    means = (p["Intercept"] + p["t"] * rows.t + p["x"] * rows.x).to_numpy()[:, None] + level
    sds = np.exp((p["dispersion: Intercept"] + p["dispersion: x"] * rows.x).to_numpy()[:, None] + spread)
    posterior = prior * stats.norm.pdf(rows.uneven.to_numpy()[:, None], means, sds).prod(axis=0)
    return means[-1], sds[-1], prior, posterior / posterior.sum()


@pytest.mark.parametrize("group", [0, 17, 55])
def test_a_group_s_dispersion_and_next_value_are_those_of_a_grid(group):
    fit, rows = fit_of("location_scale"), grouped().query("g == @group")
    mean, sd, prior, posterior = group_on_a_grid(rows)
    last = rows.tail(1)
    for level, weights in (("subject", posterior), ("marginal", prior)):
        assert fit.predict(last, level, part="dispersion").item() == pytest.approx(weights @ sd, rel=1e-3)
        low, high = quantiles(mean, sd, weights)
        found = fit.predict(last, level, interval="observation").iloc[0]
        # The grid takes the parameters as known.
        assert [found.ci_low, found.ci_high] == pytest.approx([low, high], abs=0.03 * (high - low))
    pearson = (last.uneven.item() - posterior @ mean) / (posterior @ sd)
    assert fit.residuals("pearson").residual[last.index].item() == pytest.approx(pearson, abs=2e-3)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    kind=st.sampled_from(["location_scale", "gamma", "theta_by_row", "beta", "student_t"]),
    sd=st.floats(0.05, 0.8),
    correlation=st.floats(-1, 1),
)
def test_limits_leave_the_stated_tails_of_draws(kind, sd, correlation):
    submodel, rng = fit_of(kind)._estimates.model.submodels[0], np.random.default_rng(0)
    family = submodel.family
    cov = np.array([[0.25, 0.5 * sd * correlation], [0.5 * sd * correlation, sd**2]])
    at = Predictors(np.ones(1), np.ones(1), (np.full(1, 1.5),) * len(family.dispersions))
    drawn = family.sample(rng, at.shifted(rng.multivariate_normal([0, 0], cov, 200_000).T[:, None]))
    for limit, share in zip(observation_limits(submodel, at, cov[None], 0.9), (0.05, 0.95), strict=True):
        assert (drawn < limit).mean() - 0.002 < share < (drawn <= limit).mean() + 0.002


def test_a_small_arm_with_its_own_sd_has_student_s_limits():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"arm": ["a"] * 6 + ["b"] * 200, "y": rng.normal(size=206)})
    found = jm.glmm("y ~ arm", data, dispersion="~ arm").predict(data.head(1), interval="observation")
    own = data.y[:6]
    exact = stats.t.interval(0.95, 5, own.mean(), own.std() * np.sqrt(1 + 1 / 6))
    assert found.iloc[0, 1:].tolist() == pytest.approx(exact, rel=1e-3)


def test_the_error_of_an_sd_counts_where_the_mean_is_well_known():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"arm": ["a"] * 6 + ["b"] * 2000, "y": rng.normal(size=2006)})
    data.loc[:5, "y"] *= 5
    fit = jm.glmm("y ~ 1", data, dispersion="~ arm")
    found = fit.predict(data.head(1), interval="observation").iloc[0]
    sd = fit.predict(data.head(1), part="dispersion").item()
    assert (found.ci_high - found["mean"]) / sd == pytest.approx(stats.t.ppf(0.975, 6), rel=0.01)


def test_counts_that_are_not_overdispersed_keep_poisson_s_limits():
    data = pd.DataFrame({"arm": np.arange(400) % 2, "y": np.random.default_rng(0).binomial(20, 0.5, 400)})
    with pytest.warns(jm.FitWarning):
        fit = jm.glmm("y ~ 1", data, "negative_binomial", dispersion="~ arm")
    found = fit.predict(data.head(1), interval="observation").iloc[0]
    assert [found.ci_low, found.ci_high] == pytest.approx(stats.poisson.interval(0.95, data.y.mean()), abs=1)


def test_a_variance_estimated_at_zero_leaves_a_group_s_sd_in_doubt():
    """Every group has the same residuals, so nothing suggests that their SDs differ; nor rules it out."""
    rng, (g, visit) = np.random.default_rng(0), np.divmod(np.arange(120), 3)
    data = pd.DataFrame({"g": g, "y": 3 * rng.normal(size=40)[g] + visit})
    fit = jm.glmm("y ~ (1 | g)", data, dispersion="~ (1 | g)", covariance="separate")
    assert fit.params["sd(dispersion: Intercept)"] < 1e-3
    own, shared = (
        np.log(fit.predict(data.head(1), part="dispersion", interval=kind).iloc[0]).diff().ci_high
        for kind in ("subject", "parameters")
    )
    assert 1.1 * shared < own < 3 * shared


def test_parts_follow_their_coefficients():
    rows = pd.DataFrame({"x": [0.0, 1.0], "t": [0.0, 1.0]})
    fit = fit_of("inflated_poisson")
    found = fit.predict(rows[["x"]], part="zero", interval=True)
    assert found.zero[1] == pytest.approx(special.expit(fit.params[["zero: Intercept", "zero: x"]].sum()))
    limits = special.expit(fit.conf_int().loc["zero: Intercept"])
    assert found.iloc[0, 1:].tolist() == pytest.approx(limits.tolist(), rel=1e-3)
    fit = fit_of("theta_by_row")
    found = fit.predict(rows[["t"]], part="dispersion", interval=True)
    limits = np.exp(fit.conf_int().loc["dispersion: Intercept"])
    assert found.iloc[0, 1:].tolist() == pytest.approx(limits.tolist(), rel=1e-3)
    fit = fit_of("gaussian")
    assert fit.predict(rows, part="dispersion").tolist() == pytest.approx([fit.params["dispersion: sd"]] * 2)


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("poisson", {"part": "dispersion"}, "poisson response has no dispersion"),
        ("gaussian", {"part": "zero"}, "no `zero_inflation` or `hurdle`"),
        ("gaussian", {"part": "sd"}, "part"),
        ("gaussian", {"part": "dispersion", "interval": "observation"}, "next measurement"),
    ],
)
def test_a_part_that_is_not_there_is_refused(kind, options, words):
    with pytest.raises(jm.FormulaError, match=words):
        fit_of(kind).predict(**options)


def test_a_mean_needs_nothing_that_only_the_dispersion_uses(tmp_path):
    fit = jm.glmm("uneven ~ t", grouped(), dispersion="~ x + (1 | g)")
    fit.save(tmp_path / "fit.json")
    rows = pd.DataFrame({"t": [0.0, 1.0]})
    for one in (fit, jm.load(tmp_path / "fit.json")):
        found = one.predict(rows, interval=True)
        assert found["mean"].tolist() == pytest.approx(fit.params[["Intercept", "t"]].cumsum().tolist())
        assert one.marginal_means({"t": [0, 1]})["mean"].tolist() == pytest.approx(found["mean"].tolist())
    with pytest.raises((jm.DataError, jm.FormulaError), match="`x`"):
        fit.predict(rows, interval="observation")
    for table in (fit.marginal_means, fit.contrasts, fit.slopes):
        with pytest.raises(jm.FormulaError, match="`x` is only in the dispersion formula"):
            table("x")


@cache
def patient_on_a_grid(subject, landmark):
    """The visits; and at each point, the marker's level and SD, the posterior, and the cumulative hazard."""
    fit = fit_of("variability")
    visits = arguments_of("variability")["data"].query("id == @subject and time <= @landmark")
    level, spread, prior = on_a_grid(fit)
    p = fit.params
    level = level + p["y1: Intercept"]
    log_sd = spread + p["dispersion: y1: Intercept"]
    rate = np.exp(
        p["baseline: Intercept"]
        + p["event: x"] * visits.x.iloc[0]
        + p["event: value(y1)"] * level
        + p["event: dispersion(y1)"] * log_sd
    )

    def cumulative(time):
        clock = (np.arange(4000) + 0.5) / 4000 * time ** p["baseline: shape"]
        trend = np.exp(p["event: value(y1)"] * p["y1: time"] * clock ** (1 / p["baseline: shape"]))
        return rate * trend.mean() * time ** p["baseline: shape"]

    noise = (visits.y1 - p["y1: time"] * visits.time).to_numpy()[:, None] - level
    weights = prior * stats.norm.pdf(noise, 0, np.exp(log_sd)).prod(axis=0) * np.exp(-cumulative(landmark))
    return visits, level, np.exp(log_sd), weights / weights.sum(), cumulative


@pytest.mark.parametrize("subject", [4, 10])
def test_dynamic_predictions_with_a_random_sd_are_those_of_a_grid(subject):
    fit = fit_of("variability")
    visits, level, sd, weights, cumulative = patient_on_a_grid(subject, 4)
    hazard = cumulative(6) - cumulative(4)
    own, shared = (
        fit.predict_survival(visits, 4, 6, interval=kind).iloc[0] for kind in ("subject", "parameters")
    )
    assert own.survival == pytest.approx(weights @ np.exp(-hazard), abs=1e-4)
    order = np.argsort(hazard)
    low, median, high = np.interp([0.025, 0.5, 0.975], weights[order].cumsum(), np.log(hazard[order]))
    reach = np.log(np.log(shared.ci_low) / np.log(shared.survival))
    limits = [median - np.hypot(median - low, reach), median + np.hypot(high - median, reach)]
    assert np.log(-np.log([own.ci_high, own.ci_low])) == pytest.approx(limits, abs=0.04 * np.ptp(limits))
    assert fit.predict_marker(visits, 4, 6, part="dispersion").dispersion.item() == pytest.approx(
        weights @ sd, rel=1e-3
    )
    low, high = quantiles(level + 6 * fit.params["y1: time"], sd, weights)
    found = fit.predict_marker(visits, 4, 6, interval="observation").iloc[0]
    assert [found.ci_low, found.ci_high] == pytest.approx([low, high], abs=0.03 * (high - low))


def test_each_marker_has_its_own_dispersion_and_limits():
    fit = fit_of("marker_sd_by_row")
    visits = arguments_of("marker_sd_by_row")["data"].query("id == 4")
    p = fit.params
    log_sd = (
        p["dispersion: y1: Intercept"]
        + 3 * p["dispersion: y1: time"]
        + p["dispersion: y1: x"] * visits.x.iloc[0]
    )
    sds = fit.predict_marker(visits, times=3, part="dispersion").dispersion
    assert sds.tolist() == pytest.approx([np.exp(log_sd), p["dispersion: y2: sd"]])
    true, seen = (fit.predict_marker(visits, times=3, interval=kind) for kind in ("subject", "observation"))
    reach = np.hypot(true.ci_high - true["mean"], stats.norm.ppf(0.975) * sds)
    assert (seen.ci_high - seen["mean"]).tolist() == pytest.approx(reach.tolist(), rel=0.01)


def test_markers_with_no_dispersion_are_left_out():
    arguments = arguments_of("everything")
    found = fit_of("everything").predict_marker(
        arguments["data"], horizon=1, event_data=arguments["event_data"], part="dispersion", interval=None
    )
    assert set(found.marker) == {"y1"}
