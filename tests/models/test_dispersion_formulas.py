"""Models of the dispersion against closed forms and brute force."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jointmix as jm
from tests import brute, simulated
from tests.support import fit_of, grouped

EFFECTS = ["Intercept", "dispersion: Intercept"]
OWN = "~ 1 + (1 | id)"


def normal_likelihood(y, design, cov, restricted):
    """At the GLS estimates; and their covariance."""
    precision = np.linalg.inv(cov)
    information = design.T @ precision @ design
    beta = np.linalg.solve(information, design.T @ precision @ y)
    value = stats.multivariate_normal.logpdf(y, design @ beta, cov)
    restriction = (len(beta) * np.log(2 * np.pi) - np.linalg.slogdet(information)[1]) / 2
    return value + restricted * restriction, beta, np.linalg.inv(information)


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize("factors", [[], ["g"], ["g", "item"]])
def test_an_sd_by_row_has_the_normal_likelihood(factors, reml):
    data = grouped().head(180)
    random = "".join(f" + (1 | {name})" for name in factors)
    fit = jm.glmm(f"normal ~ t + x{random}", data, dispersion="~ x + offset(t / 4)", reml=reml)
    design = np.column_stack([np.ones(len(data)), data.t, data.x])
    names = [name for name in fit.params.index if name.startswith(("sd(", "dispersion"))]

    def likelihood(params):
        log_sd = params["dispersion: Intercept"] + params["dispersion: x"] * data.x + data.t / 4
        cov = np.diag(np.exp(2 * log_sd))
        for factor, name in zip(factors, names[2:], strict=True):
            cov += params[name] ** 2 * (data[factor].to_numpy()[:, None] == data[factor].to_numpy())
        return normal_likelihood(data.normal.to_numpy(), design, cov, reml)

    value, beta, cov = likelihood(fit.params)
    assert fit.integration.method == "exact"
    assert fit.llf == pytest.approx(value, abs=1e-6)
    np.testing.assert_allclose(fit.params[:3], beta, atol=1e-4)
    np.testing.assert_allclose(
        brute.slopes(lambda params: likelihood(params)[0], dict(fit.params[names]), fit.bse), 0, atol=2e-3
    )
    if reml:
        np.testing.assert_allclose(fit.bse[:3], np.sqrt(cov.diagonal()), rtol=1e-3)


def test_a_constant_formula_is_the_plain_model():
    plain = fit_of("gaussian")
    fit = jm.glmm("normal ~ t + x + (t | g)", grouped(), dispersion="~ 1")
    assert fit.llf == pytest.approx(plain.llf, abs=1e-6)
    assert np.exp(fit.params["dispersion: Intercept"]) == pytest.approx(
        plain.params["dispersion: sd"], rel=1e-4
    )


def test_markers_with_an_sd_by_row_stay_in_closed_form():
    assert fit_of("marker_sd_by_row").integration.dimension == 2


def location_scale_terms(data, params, step):
    def log_density(rows, b):
        sd = np.exp(params["dispersion: Intercept"] + b[:, 1:])
        return stats.norm.logpdf(rows.y.to_numpy(), params["Intercept"] + b[:, :1], sd)

    return brute.glmm_terms(data, "id", brute.covariance(params, EFFECTS), log_density, step)


def test_lone_outliers_are_either_an_effect_or_a_large_sd():
    """Their posteriors have two ridges."""
    rng = np.random.default_rng(0)
    group = np.append(np.repeat(np.arange(60), 4), [60, 61, 62, 62])
    y = rng.normal(size=63)[group] + np.exp(rng.normal(-0.5, 0.6, 63))[group] * rng.normal(size=len(group))
    y[-4:] = 5.0, -6.0, 4.5, 4.6
    data = pd.DataFrame({"id": group, "y": y})
    fit = jm.glmm("y ~ 1 + (1 | id)", data, dispersion=OWN, tolerance=1e-3)
    assert fit.integration.ok
    assert fit.llf == pytest.approx(location_scale_terms(data, dict(fit.params), 0.03).sum(), abs=1e-3)


def test_a_link_to_the_dispersion():
    data = simulated.variable_cohort(70, 1, slope_sd=0.0, visits=5)
    event = "Surv(exit, status) ~ value(y1) + dispersion(y1)"
    fit = jm.joint("y1 ~ time + (1 | id)", event, data, "time", dispersion=OWN, baseline="exponential")

    def likelihood(params):
        b, log_mass = brute.grid(brute.covariance(params, EFFECTS), step=0.1, reach=5.5)
        log_sd = params["dispersion: y1: Intercept"] + b[:, 1]
        level = params["y1: Intercept"] + b[:, 0]
        start = params["baseline: Intercept"] + params["event: value(y1)"] * level
        start += params["event: dispersion(y1)"] * log_sd
        trend = params["event: value(y1)"] * params["y1: time"]
        total = 0.0
        for _, rows in data.groupby("id"):
            exit, status = rows.exit.iloc[0], rows.status.iloc[0]
            residuals = rows.y1.to_numpy() - params["y1: time"] * rows.time.to_numpy() - level[:, None]
            marker = -(residuals**2).sum(axis=1) * np.exp(-2 * log_sd) / 2
            marker -= len(rows) * (log_sd + np.log(2 * np.pi) / 2)
            survival = status * (start + trend * exit) - np.exp(start) * np.expm1(trend * exit) / trend
            total += special.logsumexp(marker + survival + log_mass)
        return total

    assert fit.llf == pytest.approx(likelihood(fit.params), abs=2e-3)
    np.testing.assert_allclose(brute.slopes(likelihood, dict(fit.params), fit.bse), 0, atol=0.01)


@pytest.mark.parametrize("unit", [1e-7, 1e9])
def test_the_units_of_the_response_change_nothing(unit):
    plain = fit_of("location_scale")
    data = grouped().assign(uneven=grouped().uneven * unit)
    fit = jm.glmm("uneven ~ t + x + (1 | g)", data, dispersion="~ x + (1 | g)")
    assert fit.llf + len(data) * np.log(unit) == pytest.approx(plain.llf, abs=1e-3)
    assert fit.bse["dispersion: x"] == pytest.approx(plain.bse["dispersion: x"], rel=1e-3)


@pytest.mark.parametrize(("covariance", "n_correlations"), [("full", 3), ("by_marker", 1), ("separate", 0)])
def test_which_effects_are_correlated(covariance, n_correlations):
    data = simulated.variable_cohort(80, 2, slope_sd=0.0, visits=5)
    data["y2"] = np.sin(data.id) + np.random.default_rng(0).normal(size=len(data))
    markers = ["y1 ~ time + (1 | id)", "y2 ~ 1 + (1 | id)"]
    options = {"dispersion": {"y1": OWN}, "covariance": covariance, "baseline": "exponential"}
    fit = jm.joint(markers, "Surv(exit, status) ~ x", data, "time", **options)
    assert list(fit.random_sd.index) == ["y1: Intercept", "dispersion: y1: Intercept", "y2: Intercept"]
    assert fit.params.index.str.startswith("cor(").sum() == n_correlations


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poisson", "dispersion": "~ x"}, "poisson family has no dispersion"),
        ({"dispersion": "counts ~ x"}, "one-sided formula. Write `~ x`"),
        ({"dispersion": "~ 0"}, "needs an intercept"),
        ({"dispersion": "~ (1 | g)", "reml": True}, "REML is not defined with a random term"),
        ({"dispersion": "~ log(counts + 1)"}, "`counts` is the response"),
        ({"family": "poisson", "zero_inflation": "~ counts"}, "`counts` is the response"),
        ({"covariance": "by_marker"}, "separate"),
    ],
)
def test_a_dispersion_that_cannot_be_fitted_is_named(options, message):
    with pytest.raises(jm.FormulaError, match=message):
        jm.glmm("counts ~ t + (1 | g)", grouped(), **options)


@pytest.mark.parametrize("dispersion", [None, "~ time"])
def test_a_link_to_a_dispersion_with_no_random_term_is_refused(dispersion):
    event = "Surv(exit, status) ~ dispersion(y1)"
    with pytest.raises(jm.FormulaError, match="needs a `dispersion` formula for `y1` with a random term"):
        jm.joint(simulated.MARKER, event, simulated.cohort(30), "time", dispersion=dispersion)


@pytest.mark.parametrize(
    ("formula", "options", "name"),
    [
        ("normal ~ Intercept", {}, "Intercept"),
        ("normal ~ t", {"family": "student_t", "dispersion": "~ df"}, "dispersion: df"),
    ],
)
def test_two_parameters_cannot_share_a_name(formula, options, name):
    data = grouped().assign(Intercept=lambda rows: rows.x, df=lambda rows: rows.x)
    with pytest.raises(jm.FormulaError, match=f"both be called `{name}`"):
        jm.glmm(formula, data, **options)


def test_a_link_to_a_dispersion_that_everyone_shares_is_named():
    rng = np.random.default_rng(0)
    levels = rng.normal(size=300)
    exits = np.minimum(rng.exponential(8 * np.exp(-levels / 2)), 6)
    rows = [
        (subject, time, level + rng.normal(), exit, exit < 6)
        for subject, (level, exit) in enumerate(zip(levels, exits, strict=True))
        for time in np.arange(0, exit, 0.7)
    ]
    data = pd.DataFrame(rows, columns=["id", "t", "y", "exit", "died"])
    event = "Surv(exit, died) ~ value(y) + dispersion(y)"
    with pytest.raises(jm.FitError, match="hardly differ in the dispersion of `y`"):
        jm.joint("y ~ t + (1 | id)", event, data, "t", dispersion=OWN, baseline="weibull")


def test_methods_correlate_a_dispersion_only_with_effects_that_exist():
    fit = jm.glmm("normal ~ t", grouped(), dispersion="~ 1 + (1 | g)")
    assert "correlated with" not in fit.methods()
