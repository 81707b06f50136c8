"""Functions of links, and links over a window, against brute force."""

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, special, stats

import jointmix as jm
from tests import brute, simulated
from tests.histories import MARKER, RECURRENT, recurrent_study
from tests.models.test_joint_likelihood import subject_terms
from tests.support import cohort_fit


@pytest.fixture(scope="module")
def small():
    return simulated.cohort(40, 7, visits=4, level=-3)


@pytest.fixture(scope="module")
def larger():
    return simulated.cohort(200, 3)


def _area(line, t, window):
    since = np.maximum(t - window, 0)
    return line((t + since) / 2) * (t - since)


#: Each is a function of the subject's line, their effects, their rows and the time.
COLUMNS = {
    "area(y1, window=2)": lambda line, b, rows, t: _area(line, t, 2),
    "average(y1, window=2)": lambda line, b, rows, t: _area(line, t, 2) / np.minimum(t, 2),
    "average(y1)": lambda line, b, rows, t: line(t / 2),
    "change(y1, over=2)": lambda line, b, rows, t: line(t) - line(np.maximum(t - 2, 0)),
    "deviation(y1)": lambda line, b, rows, t: b[:, :1] + b[:, 1:] * t,
    "I((value(y1) - x) ** 2)": lambda line, b, rows, t: (line(t) - rows.x.iloc[0]) ** 2,
    "x:expit(value(y1))": lambda line, b, rows, t: rows.x.iloc[0] * special.expit(line(t)),
    "value(y1):slope(y1)": lambda line, b, rows, t: line(t) * (line(t + 1) - line(t)),
    "log(value(y1) + 30)": lambda line, b, rows, t: np.log(line(t) + 30),
}


def _terms(data, params, columns):
    """`columns` gives the event's, by name."""

    def log_hazard(params, rows, b, t):
        own = columns(lambda time: brute.line(params, rows, b, time), b, rows, t)
        return brute.weibull(params, t) + sum(params[f"event: {name}"] * one for name, one in own.items())

    return subject_terms(data, params, log_hazard, lambda rows: [2])


@pytest.mark.parametrize("term", COLUMNS)
def test_the_likelihood_is_that_of_brute_force(small, term):
    fit = cohort_fit(small, event=f"Surv(exit, status) ~ {term}", tolerance=1e-3)
    assert fit.integration.ok
    expected = _terms(small, dict(fit.params), lambda *given: {term: COLUMNS[term](*given)}).sum()
    assert fit.llf == pytest.approx(expected, abs=3e-4)


def test_a_kink_is_certified_with_few_nodes(larger):
    event = "Surv(exit, status) ~ value(y1) + abs(slope(y1))"
    fit, finer = (cohort_fit(larger, event=event, tolerance=tolerance) for tolerance in (0.01, 0.001))
    assert fit.integration.ok
    assert fit.integration.nodes < 100
    assert abs(fit.llf - finer.llf) <= fit.integration.llf_error
    assert ((fit.params - finer.params) / finer.bse).abs().max() < 0.01


def test_a_spline_has_the_observed_values_knots_and_is_linear_beyond_them(small):
    fit = cohort_fit(small, event="Surv(exit, status) ~ ns(value(y1), 2)", tolerance=1e-3)
    lower, knot, upper = np.quantile(small.y1, [0, 0.5, 1])
    splines = interpolate.BSpline([lower] * 4 + [knot] + [upper] * 4, np.eye(5)[:, 1:], 3)
    straight = np.linalg.qr(splines([lower, upper], 2).T, mode="complete").Q[:, 2:]

    def columns(line, b, rows, t):
        inside = np.clip(line(t), lower, upper)
        basis = (splines(inside) + splines(inside, 1) * (line(t) - inside)[..., None]) @ straight
        return {f"ns(value(y1), 2)[{k + 1}]": basis[..., k] for k in range(2)}

    assert fit.llf == pytest.approx(_terms(small, dict(fit.params), columns).sum(), abs=3e-4)


def test_equal_curves_give_equal_fits_and_errors(larger):
    square, orthogonal, product, shifted = (
        cohort_fit(larger, event=f"Surv(exit, status) ~ x + {terms}", tolerance=1e-3)
        for terms in (
            "value(y1) + I(value(y1) ** 2)",
            "poly(value(y1), 2)",
            "value(y1) + value(y1):value(y1, lag=0)",
            "scale(value(y1)) + I((value(y1) - 50) ** 2)",
        )
    )
    for other in (orthogonal, product, shifted):
        assert other.llf == pytest.approx(square.llf, abs=1e-4)
        assert other.tidy().statistic.iloc[5] == pytest.approx(square.tidy().statistic.iloc[5], rel=2e-3)
    profile = square.profile("event: I(value(y1) ** 2)").iloc[0]
    assert profile.ci_high - profile.ci_low == pytest.approx(3.92 * square.bse.iloc[5], rel=0.05)


def test_a_second_mode_far_from_the_first_is_found():
    """Many events say that the effect is near a or -a, and the marker hardly says which."""
    rng = np.random.default_rng(1)
    effect = rng.normal(size=60)
    counts = rng.poisson(3 * np.exp(3 * np.tanh(effect**2)))
    stops = [np.append(np.sort(rng.random(count)), 1.0) for count in counts]
    rows = pd.concat(
        pd.DataFrame({"id": k, "start": np.append(0, own[:-1]), "stop": own, "seen": own < 1})
        for k, own in enumerate(stops)
    )
    visits = pd.DataFrame({"id": np.repeat(np.arange(60), 2), "time": np.tile([0, 0.5], 60)})
    visits["y"] = effect[visits.id] + rng.normal(0, 1.5, 120)
    event = "Surv(start, stop, seen) ~ tanh(I(value(y) ** 2))"
    fit = jm.joint(
        "y ~ 1 + (1 | id)", event, visits, "time", event_data=rows, recurrent="event", baseline="exponential"
    )
    mean, link, level, noise, sd = fit.params
    b, log_mass = brute.grid(np.array([[sd**2]]), step=0.002)
    logs = level + link * np.tanh((mean + b) ** 2)
    markers = stats.norm.logpdf(visits.y.to_numpy(), mean + b, noise).reshape(len(b), -1, 2).sum(axis=2)
    expected = special.logsumexp(markers + counts * logs - np.exp(logs) + log_mass[:, None], axis=0).sum()
    assert fit.integration.ok
    assert fit.llf == pytest.approx(expected, abs=0.01)


def test_predictions_and_residuals_follow_the_curve(larger, tmp_path):
    fit = cohort_fit(larger, event="Surv(exit, status) ~ x + I((value(y1) - x) ** 2)")
    params = dict(fit.params)
    rows = larger[(larger.id == larger.id[larger.exit > 4].iloc[0]) & (larger.time <= 3)]
    b, log_mass = brute.grid(brute.covariance(params, ["Intercept", "time"]), step=0.05, reach=5.5)

    def log_hazard(t):
        x = rows.x.iloc[0]
        square = (brute.line(params, rows, b, t) - x) ** 2
        return (
            brute.weibull(params, t)
            + params["event: x"] * x
            + params["event: I((value(y1) - x) ** 2)"] * square
        )

    weights = special.softmax(
        log_mass + brute.line_density(params, rows, b) + brute.log_survival([log_hazard], 0, 3)
    )
    risks = -np.expm1(brute.log_survival([log_hazard], 3, 6))
    fit.save(tmp_path / "fit.json")
    found = jm.load(tmp_path / "fit.json").predict_risk(rows, 3, [6]).iloc[0]
    assert found.risk == pytest.approx(weights @ risks, rel=1e-3)
    order = np.argsort(risks)
    own = risks[order][np.searchsorted(weights[order].cumsum(), [0.025, 0.975])]
    np.testing.assert_allclose([found.ci_low, found.ci_high], own, rtol=0.2)
    assert fit.predict_events(rows, 3, [6]).expected.iloc[0] == pytest.approx(found.risk, abs=2e-3)
    assert fit.residuals("martingale").residual.sum() == pytest.approx(0, abs=0.02)
    fit.report(tmp_path / "fit.html")
    assert len(fit.plot_plugin(rows.id.iloc[0]).axes) > 0


def test_a_line_is_tested_within_a_spline_but_not_within_another_curve(larger, tmp_path):
    terms = {"line": "value(y1)", "spline": "ns(value(y1), 3)", "other": "expit(value(y1)) + x:time"}
    fits = {name: cohort_fit(larger, event=f"Surv(exit, status) ~ x + {one}") for name, one in terms.items()}
    for name, fit in fits.items():
        fit.save(tmp_path / name)
    for own in (fits, {name: jm.load(tmp_path / name) for name in fits}):
        table = jm.compare(**own)
        expected = stats.chi2.sf(2 * (fits["spline"].llf - fits["line"].llf), 2)
        assert table.p_value["spline"] == pytest.approx(expected)
        assert np.isnan(table.p_value["other"])
    assert fits["spline"].anova().df_num["event: ns(value(y1), 3)"] == 3


def test_a_curve_goes_with_a_frailty_and_two_stages():
    visits, rows = recurrent_study(120, link=0.5)
    events = {name: f"{text} + value(y) + I(value(y) ** 2)" for name, text in RECURRENT.items()}
    fit = jm.joint(MARKER, events, visits, "time", event_data=rows, recurrent="admission")
    assert abs(fit.params["admission: I(value(y) ** 2)"]) < 3 * fit.bse["admission: I(value(y) ** 2)"]
    data = simulated.cohort(150)
    joint, staged = (
        cohort_fit(data, event="Surv(exit, status) ~ ns(value(y1), 2)", method=one)
        for one in ("ml", "two-stage")
    )
    assert (np.abs(joint.params - staged.params) / joint.bse).filter(like="event").max() < 1


@pytest.mark.parametrize(
    ("term", "options", "message"),
    [
        ("bs(value(y1), 4)", {}, "Use `ns`"),
        ("sin(value(y1))", {}, "`sin` cannot be applied to a link"),
        ("ns(slope(y1), 3)", {}, "Boundary.knots"),
        ("abs(ranef(y1))", {}, "several random effects"),
        ("maximum(value(y1))", {}, "do not suit"),
        ("I(ns(value(y1), 2) + 1)", {}, "several columns"),
        ("ns(value(y1), 20)", {}, "12 links and columns"),
        ("exp(value(y1))", {"baseline": "cox"}, "not offered under a Cox"),
        ("slope(y1, window=1)", {}, "no options"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(small, term, options, message):
    with pytest.raises(jm.FormulaError, match=message):
        jm.joint(simulated.MARKER, f"Surv(exit, status) ~ {term}", small, "time", **options)


def test_stated_knots_need_no_observed_values(larger):
    fit = cohort_fit(
        larger, event="Surv(exit, status) ~ ns(slope(y1), knots=0.1, Boundary.knots=c(-0.3, 0.6))"
    )
    assert fit.integration.ok
