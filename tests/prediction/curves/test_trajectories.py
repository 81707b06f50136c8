"""Trajectories against marginal means, and those of survivors against brute force and the data."""

import numpy as np
import pytest

import jointmix as jm
from tests import simulated
from tests.support import cohort_fit, fit_of

LIMITS = ["mean", "ci_low", "ci_high"]


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_with_no_other_covariate_they_are_the_marginal_means(family):
    fit = jm.glmm("y ~ trt * period + (1 | subject)", jm.datasets.load("epil"), family)
    expected = fit.marginal_means({"period": [1, 4]}, by="trt")
    np.testing.assert_allclose(fit.trajectories("trt", times=[1, 4])[LIMITS], expected[LIMITS], rtol=1e-4)


def test_each_subject_keeps_their_covariates_and_counts_once():
    data = jm.datasets.load("epil").query("period == 1 or lbase < 0.5")
    fit = jm.glmm("y ~ trt + period + lbase + (1 | subject)", data, "poisson")
    subjects = data.groupby("subject", as_index=False).first().assign(period=3)
    expected = fit.predict(subjects, "marginal").groupby(subjects.trt).mean()
    assert fit.trajectories("trt", times=3)["mean"].tolist() == pytest.approx(expected.tolist())
    observed = fit.trajectories("trt").query("among == 'observed'")["mean"]
    assert observed.tolist() == pytest.approx(data.groupby(["trt", "period"]).y.mean().tolist())


def survivors_mean(params, x, time):
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    first, second = (part.ravel() for part in np.meshgrid(nodes, nodes))
    correlation = params["cor(Intercept, time)"]
    level = params["y1: Intercept"] + params["y1: x"] * x + params["sd(Intercept)"] * first
    trend = params["y1: time"] + params["sd(time)"] * (
        correlation * first + np.sqrt(1 - correlation**2) * second
    )
    link = params["event: value(y1)"]
    rate = np.exp(params.filter(like="baseline").iloc[0] + params["event: x"] * x + link * level)
    alive = np.outer(weights, weights).ravel() * np.exp(
        -rate * np.expm1(link * trend * time) / (link * trend)
    )
    return alive @ (level + trend * time) / alive.sum()


def test_the_survivors_mean_and_its_error_against_brute_force():
    fit = cohort_fit(simulated.cohort(200, 4), baseline="exponential")
    table = fit.trajectories("x", times=[0, 3, 8], among="survivors")
    for row in table.itertuples():
        steps = np.diag(fit.bse * 1e-4)
        means = np.array([survivors_mean(fit.params + step, row.x, row.time) for step in (0, *steps)])
        gradient = (means[1:] - means[0]) / steps.diagonal()
        assert row.mean == pytest.approx(means[0], abs=2e-3)
        assert row.ci_high - row.mean == pytest.approx(
            1.96 * np.sqrt(gradient @ fit.cov_params() @ gradient), rel=0.04
        )


def test_the_observed_means_follow_the_survivors_and_not_everyone():
    table = cohort_fit(simulated.cohort(8_000, 2)).trajectories()
    curves = dict(list(table.groupby("among")))
    observed = curves["observed"]
    gaps = {
        name: np.interp(observed.time, rows.time, rows["mean"]) - observed["mean"]
        for name, rows in curves.items()
    }
    assert gaps["survivors"].abs().max() < 0.15
    assert gaps["everyone"].max() > 2


def test_what_has_no_meaning_is_refused():
    with pytest.raises(jm.FormulaError, match="`flag` changes during follow-up"):
        fit_of("links").trajectories()
    assert set(fit_of("everything").trajectories().among) == {"everyone", "observed"}
    with pytest.raises(jm.FormulaError, match="no mean among survivors, since `switched` changes"):
        fit_of("everything").trajectories(among="survivors")
    with pytest.raises(jm.FormulaError, match="along the axis"):
        jm.glmm("y ~ period + (1 | subject)", jm.datasets.load("epil")).trajectories("period")
