"""The default for crossed factors, against quadrature and importance sampling."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import jointmix as jm
from benchmarks.crossed_designs import FORMULA, NAMES, crossed_data, neighbourly
from benchmarks.crossed_integral import CrossedIntegral
from jointmix.estimation import propagation_fitting
from jointmix.estimation.objective import Objective
from jointmix.estimation.pool import Pool
from jointmix.inference.comparison_refits import refitted_at_once
from jointmix.likelihood import pairs
from jointmix.likelihood.scheme import Scheme
from jointmix.models.blocks import Likelihood
from tests import simulated
from tests.likelihood.several import laplace_fit

approx = pytest.approx
TRUTHS = {"binomial": (0.3, 0.7, 1.2, 1.0), "poisson": (-1.0, 0.4, 0.9, 0.8)}


@cache
def crossed(family):
    data = crossed_data(np.random.default_rng(2), family, 30, 10, 4, TRUTHS[family])
    return jm.glmm(FORMULA, data, family), data


def propagated(fit):
    likelihood = Likelihood(fit._estimates.model, at_once=True, propagated=True)
    return Objective.build(likelihood, Pool(1), fit._kept.study.chunks, 0, fit._estimates.natural)


@pytest.mark.parametrize("family", TRUTHS)
def test_the_maximum_is_that_of_importance_sampling(family):
    fit, data = crossed(family)
    exact = CrossedIntegral(data, family).at(fit.params[NAMES].to_numpy(), 4096, 2)
    assert fit.integration.method == "propagation"
    assert abs(fit.llf - exact.llf.mean()) < fit.integration.llf_error < 0.05
    shifts = fit.cov_params().loc[NAMES, NAMES] @ exact.score.mean(axis=0) / fit.bse[NAMES]
    assert shifts.abs().max() < fit.integration.max_shift < 0.03
    table = fit.check_integration().set_index("method")
    assert table.llf["reference"] == approx(fit.llf, abs=1e-3)
    assert table.max_shift["laplace"] > 2 * fit.integration.max_shift


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.sampled_from(["gaussian", "gamma", "negative_binomial"]), st.booleans(), st.integers(0, 99))
def test_the_gradient_is_that_of_the_value(family, random_dispersion, seed):
    fit = laplace_fit(family) if random_dispersion else crossed("poisson")[0]
    objective = propagation_fitting.with_row_rule(propagated(fit), 16)
    rng = np.random.default_rng(seed)
    working = fit._estimates.working + rng.normal(0, 0.05, len(fit._estimates.working))
    step = 1e-5 * rng.normal(size=len(working))
    here = objective.evaluate(working, Scheme(), objective.states)
    ahead, behind = (objective.evaluate(working + one, Scheme(), here.states).value for one in (step, -step))
    assert (ahead - behind) / 2 == approx(here.gradient @ step, rel=1e-4)


@pytest.mark.parametrize("family", ["binomial", "gamma"])
def test_the_sampled_sum_over_pairs_is_the_whole_one(family, monkeypatch):
    fit = crossed(family)[0] if family == "binomial" else laplace_fit(family)
    objective = propagated(fit)

    def terms(most_products, effort):
        monkeypatch.setattr(pairs, "_MOST_PRODUCTS", most_products)
        return objective.blocks[0].pair_terms(fit._estimates.natural, objective.states[0], (0,), effort)

    whole, sampled = terms(np.inf, 1)[0], terms(0, 16)
    errors = sampled.std(axis=0, ddof=1) / np.sqrt(len(sampled))
    assert (np.abs(sampled.mean(axis=0) - whole) < 4 * errors).all()
    assert errors[0] < 0.1 * abs(whole[0])


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ t + x + (t | g)", "binomial", {}),
        ("y ~ t + x + (1 | g)", "poisson", {}),
        ("y ~ t + x + (1 | g)", "poisson", {"zero_inflation": "~ 1"}),
        ("y ~ t + x + (1 | g)", "binomial", {"weights": "w", "weight_type": "frequency"}),
    ],
)
def test_one_factor_gets_what_quadrature_gives(formula, family, options):
    data = simulated.groups(80, 6, 4).assign(w=lambda d: 1 + d.g % 3)
    if family == "poisson":
        data["y"] = np.random.default_rng(0).poisson(np.exp(data.eta))
    if "zero_inflation" in options:
        data.loc[::5, "y"] = 0
    exact = jm.glmm(formula, data, family, tolerance=1e-3, **options)
    found = refitted_at_once(exact._kept, propagated=True)
    assert abs(found.llf - exact.llf) < found.certificate.llf_error < 0.15
    moved = found.working - exact._estimates.working
    assert -moved @ exact._kept.hessian @ moved < (2 * found.certificate.max_shift) ** 2


def test_a_profile_limit_is_where_the_exact_likelihood_has_fallen():
    fit, data = crossed("binomial")
    limit = fit.profile(NAMES[2]).ci_high.iloc[0]
    integral = CrossedIntegral(data, "binomial")

    def fall(others):
        exact = integral.at(np.insert(others, 2, limit), 1024, 1)
        return fit.llf - exact.llf[0], -np.delete(exact.score[0], 2)

    start = np.delete(fit.params[NAMES].to_numpy(), 2)
    least = optimize.minimize(fall, start, jac=True, method="L-BFGS-B", options={"gtol": 0.02}).fun
    assert 2 * least == approx(stats.chi2.isf(0.05, 1), abs=0.06)


def test_effects_and_predictions_are_posterior_means():
    fit, data = crossed("binomial")
    intercept, slope, sd_a, sd_b = fit.params[NAMES]
    rng = np.random.default_rng(0)
    design = np.hstack([sd_a * np.eye(30)[data.a], sd_b * np.eye(10)[data.b]])
    fixed, signs = intercept + slope * data.x.to_numpy(), 2 * data.y.to_numpy() - 1
    mean, root = np.zeros(40), np.eye(40)
    for power in (0.02, 0.05, 0.1, 0.2, 0.4, 0.7, 1, 1, 1):
        noise = rng.standard_normal((40_000, 40))
        z = mean + noise @ root.T
        logs = power * special.log_expit(signs * (fixed + z @ design.T)).sum(axis=1)
        shares = special.softmax(logs + (noise**2 - z**2).sum(axis=1) / 2)
        mean, root = shares @ z, 1.05 * np.linalg.cholesky(np.cov(z.T, aweights=shares))
    np.testing.assert_allclose(fit.ranef().loc["a"].iloc[:, 0], sd_a * mean[:30], atol=0.04)
    chances = shares @ special.expit(fixed + z @ design.T)
    np.testing.assert_allclose(np.ravel(fit.predict(data, level="subject")), chances, atol=0.012)


def test_a_crossed_model_is_tested_against_simpler_ones():
    fit, data = crossed("binomial")
    simpler = [jm.glmm(right, data, "binomial") for right in ("y ~ x", "y ~ x + (1 | a)")]
    row = jm.compare(simpler[1], fit).iloc[1]
    assert row.statistic == approx(2 * (fit.llf - simpler[1].llf))
    assert row.p_value == approx(stats.chi2.sf(row.statistic, 1) / 2)
    laplace = jm.glmm(FORMULA, data, "binomial", integration="laplace")
    assert jm.compare(simpler[0], laplace).statistic.iloc[1] == approx(2 * (laplace.llf - simpler[0].llf))


def test_sites_that_never_settle_give_way_to_laplace_with_a_warning(monkeypatch):
    data = crossed("binomial")[1]
    monkeypatch.setattr("jointmix.likelihood.propagation._MOST_SWEEPS", 0)
    with pytest.warns(jm.FitWarning, match="did not settle"):
        fit = jm.glmm(FORMULA, data, "binomial")
    laplace = jm.glmm(FORMULA, data, "binomial", integration="laplace")
    assert fit.llf == approx(laplace.llf)
    pd.testing.assert_frame_equal(fit.ranef(), laplace.ranef(), atol=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_sparse_factor_gives_what_a_dense_one_does(family, monkeypatch):
    data = neighbourly(900, 700, 3600)
    data["y"] = data.y if family == "gaussian" else np.random.default_rng(0).poisson(np.exp(data.y / 2 + 1))
    new = pd.concat([data[:20], data[:20].assign(b=data.b.to_numpy()[20:40])], ignore_index=True)
    fits, predictions = [], []
    for whole in (400, 10_000):
        monkeypatch.setattr("jointmix.likelihood.remainder._WHOLE", whole)
        fits.append(jm.glmm(FORMULA, data, family, integration="laplace"))
        predictions.append(fits[-1].predict(new, level="subject", interval=True))
        assert fits[-1]._kept.objective.blocks[0]._structure.cells.is_sparse == (whole == 400)
    assert fits[0].llf == approx(fits[1].llf, abs=1e-7)
    np.testing.assert_allclose(fits[0].bse, fits[1].bse, rtol=1e-4)
    pd.testing.assert_frame_equal(*predictions, rtol=1e-5)


def test_a_laplace_fit_is_refitted_to_be_tested_against_a_default_one(tmp_path):
    fit, data = crossed("binomial")
    small, laplace = (
        jm.glmm(FORMULA.replace("x", "1"), data, "binomial", integration=rule) for rule in ("auto", "laplace")
    )
    laplace.save(tmp_path / "fit.json")
    with pytest.warns(jm.FitWarning, match="same `integration`"):
        rows = [jm.compare(one, fit).iloc[1] for one in (laplace, jm.load(tmp_path / "fit.json"))]
    assert rows[0].statistic == approx(2 * (fit.llf - small.llf), abs=2e-3)
    assert np.isnan(rows[1].p_value)
    row = laplace.check_integration().set_index("method").loc["laplace"]
    assert row.llf_difference == approx(laplace.llf - small.llf, rel=0.25)
    assert row.max_shift == approx(((laplace.params - small.params) / laplace.bse).abs().max(), rel=0.25)


def test_standard_errors_have_the_pairs_curvature_in_a_large_sparse_design():
    data = simulated.groups(3000, 2, 1, sds=(2.0, 0))
    exact = jm.glmm("y ~ t + x + (1 | g)", data, "binomial", tolerance=1e-3)
    objective, estimates = exact._kept.objective_at_once(propagated=True), exact._estimates
    found = propagation_fitting.fit_propagated(objective, exact._kept.request, estimates.working, 3)
    errors = np.sqrt(np.linalg.inv(-found.at.hessian).diagonal() / estimates.cov.diagonal()) - 1
    assert np.abs(errors).max() < 2 * found.certificate.se_change < 0.03
