"""Each check is quiet under the model, and fires on a planted fault."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jointmix as jm
from tests import brute, simulated
from tests.support import GLMM_KINDS, JOINT_KINDS, cohort_fit, fit_of, with_gaps

DROPOUT = {"association": 1.5, "level": -4.5}


def flagged(fit):
    table = fit.check_model()
    return set(table.check[table.flagged])


@pytest.fixture(scope="module")
def right():
    """The sick leave early, so that naive marker residuals drift."""
    return cohort_fit(simulated.cohort(1500, 1, **DROPOUT))


def test_a_right_joint_model_looks_right(right):
    assert not flagged(right)
    assert not right.gradient_function().outside.any()
    assert stats.kstest(right.residuals("quantile").residual, "norm").pvalue > 0.01
    curves = right.marginal_survival()
    assert (curves.fitted - curves.kaplan_meier).abs().max() < 0.02
    assert right.residuals("martingale").residual.mean() == pytest.approx(0, abs=0.003)
    cox_snell = right.residuals("cox-snell")
    for late in (cox_snell.residual.clip(upper=0.5), (cox_snell.residual - 0.5).clip(lower=0)):
        assert late.sum() / (
            cox_snell.observed * (late > 0) * ((late < 0.5) | (late.max() > 0.5))
        ).sum() == pytest.approx(1, abs=0.12)


def test_marginal_residuals_allow_for_dropout(right):
    late = right.residuals("marginal").query("time > 6")
    data = simulated.cohort(1500, 1, **DROPOUT).loc[late.index]
    naive = (
        data.y1
        - right.params["y1: Intercept"]
        - right.params["y1: time"] * data.time
        - right.params["y1: x"] * data.x
    )
    assert naive.mean() < -1
    assert abs(late.residual.mean()) < 0.1


def test_late_entrants_are_not_taken_for_skewed_effects():
    fit = cohort_fit(
        simulated.cohort(2500, 2, latest_entry=6, **DROPOUT), event="Surv(entry, exit, status) ~ x"
    )
    assert not flagged(fit)
    assert not fit.gradient_function().outside.any()
    curves = fit.marginal_survival()
    assert ((curves.ci_low - 0.01 < curves.fitted) & (curves.fitted < curves.ci_high + 0.01)).all()


def test_a_wrong_baseline_fires():
    fit = cohort_fit(simulated.cohort(600, 1, shape=0.5, level=-2.3), baseline="exponential")
    assert "baseline hazard" in flagged(fit)
    curves = fit.marginal_survival()
    assert (curves.fitted > curves.ci_high).any()


def test_a_wrong_link_to_the_hazard_fires():
    assert "link to the hazard" in flagged(
        cohort_fit(simulated.cohort(800, 1), event="Surv(exit, status) ~ x + slope(y1)")
    )


def test_a_wrong_trajectory_fires():
    data = simulated.cohort(300, 1)
    assert "trajectory" in flagged(cohort_fit(data.assign(y1=data.y1 + 0.02 * data.time**2)))


def panel(seed=0):
    data, rng = simulated.groups(600, 8, seed, sds=(0.7, 0)), np.random.default_rng(seed + 100)
    return data, rng


def test_a_two_point_effect_fires():
    data, rng = panel()
    fit = jm.glmm(
        "y ~ t + (1 | g)",
        data.assign(y=rng.poisson(np.exp(1 + 0.3 * data.t + rng.choice([-0.7, 0.7], 600)[data.g]))),
        "poisson",
    )
    assert "normal random effect" in flagged(fit)
    assert fit.gradient_function().outside.any()


def test_overdispersion_fires_until_it_is_modelled():
    data, rng = panel()
    data["y"] = rng.poisson(rng.gamma(4, np.exp(1 + data.eta) / 4))
    wrong, right = (
        jm.glmm("y ~ t + x + (1 | g)", data, family) for family in ("poisson", "negative_binomial")
    )
    assert "response distribution" in flagged(wrong)
    assert wrong.residuals("quantile").residual.std() > 1.2
    assert not flagged(right)
    assert not right.gradient_function().outside.any()
    assert right.residuals("quantile").residual.std() == pytest.approx(1, abs=0.03)


def test_a_wrong_link_function_fires():
    data, rng = panel()
    data["y"] = rng.binomial(5, -np.expm1(-np.exp(data.eta + data.x)))
    wrong, right = (
        jm.glmm("cbind(y, 5 - y) ~ t + x + (1 | g)", data, "binomial", link=link)
        for link in ("logit", "cloglog")
    )
    assert "link function" in flagged(wrong)
    assert not flagged(right)


def test_subject_residuals_of_a_linear_model_use_the_predicted_effects():
    data = jm.datasets.load("sleepstudy").sample(frac=1, random_state=0)
    fit = jm.glmm("Reaction ~ Days + (Days | Subject)", data)
    own = (fit.ranef()[["Intercept", "Days"]] + fit.params.iloc[:2]).loc[data.Subject].to_numpy()
    assert fit.residuals().index.equals(data.index)
    np.testing.assert_allclose(fit.residuals().residual, data.Reaction - own[:, 0] - own[:, 1] * data.Days)


def test_kaplan_meier_against_survfit(plain):
    # survival 3.8: summary(survfit(..., conf.type = "log-log"), times = 5).
    observed = plain.marginal_survival(times=5)[["kaplan_meier", "ci_low", "ci_high"]]
    np.testing.assert_allclose(observed.iloc[0], [0.7116946295, 0.6571790529, 0.759160297])


def test_plug_in_contributions_for_a_count_marker():
    data = simulated.cohort(120, 4, visits=4)
    fit, rows = (
        cohort_fit(data, markers="count ~ time + (1 | id)", family="poisson", event="Surv(exit, status) ~ 1"),
        data[data.id == 2],
    )
    params, table = dict(fit.params), fit.compare_plugin()
    b, log_mass = brute.grid(fit.cov_re.to_numpy(), step=0.0005)

    def eta(b, t):
        return params["count: Intercept"] + params["count: time"] * t + b

    def event(b):
        hazard = lambda t: brute.weibull(params, t) + params["event: value(count)"] * eta(b, t)  # noqa: E731
        return (
            brute.log_survival([hazard], 0, rows.exit.iloc[0])
            + rows.status.iloc[0] * hazard(rows.exit.to_numpy()[:1])[:, 0]
        )

    joint = stats.poisson.logpmf(rows["count"], np.exp(eta(b, rows.time.to_numpy()))).sum(axis=1) + log_mass
    density, weights = special.logsumexp(joint), special.softmax(joint)
    expected = [
        density,
        special.logsumexp(joint + event(b)) - density,
        *event(np.array([weights @ b, b[joint.argmax()]])),
    ]
    np.testing.assert_allclose(table.loc[2], expected, atol=2e-4)


@pytest.mark.parametrize("kind", ["interval", "everything"])
def test_integrated_contributions_add_up_to_the_likelihood(kind):
    table = fit_of(kind).compare_plugin()
    assert (table.log_marker_density + table.log_integrated).sum() == pytest.approx(
        fit_of(kind).llf, abs=0.01
    )


def test_check_integration_shows_laplace_failing_on_toenail():
    fit = jm.glmm("outcome ~ treatment * time + (1 | patientID)", jm.datasets.load("toenail"), "binomial")
    table = fit.check_integration().set_index(["method", "nodes"])
    assert table.llf.iloc[0] == pytest.approx(fit.llf, abs=1e-3)
    assert table.max_shift["laplace", 1] == pytest.approx(2.1, abs=0.15)
    assert table.max_shift["adaptive", 21] < 0.2
    assert abs(table.llf_difference["monte-carlo", 2048]) < 4 * table.sampling_error["monte-carlo", 2048]
    outcomes = jm.datasets.load("toenail").groupby("patientID").outcome.nunique()
    assert (outcomes[fit.hardest_subjects(5).index] == 1).all()


@pytest.mark.parametrize("kind", GLMM_KINDS + JOINT_KINDS)
def test_every_check_runs_on_every_model(kind):
    fit = fit_of(kind)
    assert fit.check_model().p_value.between(0, 1).all()
    assert all(
        len(fit.residuals(which).dropna()) == fit.nobs for which in ("subject", "marginal", "quantile")
    )
    assert fit.ranef().notna().any(axis=1).all()
    assert len(fit.hardest_subjects(2)) == 2 * (fit.integration.dimension > 0)


@pytest.mark.parametrize("seed", range(3))
def test_frequency_weights_raise_no_false_alarm(seed):
    rng, (g, t) = np.random.default_rng(seed), np.divmod(np.arange(4500), 3)
    y = rng.logistic(size=4500) < rng.normal(size=1500)[g] + 0.3 * t
    patterns, counts = np.unique(y.reshape(-1, 3), axis=0, return_counts=True)
    data = pd.DataFrame({"g": g[:24], "t": t[:24], "y": patterns.ravel(), "w": counts.repeat(3)})
    assert (
        not jm.glmm("y ~ t + (1 | g)", data, "binomial", weights="w", weight_type="frequency")
        .check_model()
        .flagged.any()
    )


def test_small_inner_groups_raise_no_false_alarm():
    data, rng = simulated.groups(3000, 2), np.random.default_rng(0)
    data["top"] = data.g // 3
    effects = 1.5 * (rng.normal(size=1000)[data.top] + rng.normal(size=3000)[data.g])
    data["y"] = rng.logistic(size=len(data)) < data.x / 2 - 1 + effects
    assert jm.glmm("y ~ x + (1 | top/g)", data, "binomial").check_model().p_value.min() > 0.005


@pytest.mark.parametrize("kind", ["weibull", "count", "inspected", "interval", "everything"])
def test_martingale_residuals_are_the_mean_over_draws(kind):
    fit = fit_of(kind)
    exact = fit.residuals("martingale")
    drawn = np.array([fit.residuals("cox-snell", seed=seed).fitted for seed in range(30)])
    assert np.abs((drawn.mean(axis=0) - exact.fitted) / drawn.std(axis=0) * 30**0.5).median() < 0.9
    if kind not in ("interval", "everything"):
        # With no late entry, their total is the score of the baseline's level.
        assert abs(exact.residual.sum()) < 0.01


def test_few_events_raise_no_more_false_alarms():
    """One p-value in 100 should be below 0.01. A variance from the observed events alone gives 13."""
    tables = [cohort_fit(simulated.cohort(100, seed)).check_model() for seed in range(60)]
    p_values = np.array([table.set_index("check").p_value["baseline hazard"] for table in tables])
    assert (p_values < 0.01).sum() <= 3
    assert 0.3 < (p_values < 0.5).mean() < 0.7


def test_the_survival_curve_allows_for_gaps_and_any_order_of_ids(monkeypatch):
    fit = cohort_fit(**with_gaps(20000, arm_effect=-1.5))
    whole = fit.marginal_survival()
    assert (whole.fitted - whole.kaplan_meier).abs().max() < 0.01
    monkeypatch.setattr("jointmix.prediction.curves.survival._STAND_INS", 64)
    np.testing.assert_allclose(fit.marginal_survival().fitted, whole.fitted, atol=0.005)
