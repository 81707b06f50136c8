"""Profiles, the bootstrap, folds and pooling, with correlated residuals."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import jointmix as jm
from jointmix.inference.refits import Resampling
from tests.estimation.test_parallel_residuals import MEAN, MODELS, fit_of, local, visits
from tests.serial_data import dense_covariance, dense_llf, design_of, residual_of, trial


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize(("structure", "name"), [("ar1", "cor"), ("cs", "cor"), ("car1", "range")])
def test_a_profile_s_limits_are_those_of_the_dense_likelihood(structure, name, reml):
    table = trial(25)
    fit = jm.glmm(MEAN, table, residual=residual_of(structure), reml=reml)
    name = f"residual: {name}"

    def deviance(log_sd, limit):
        cov = dense_covariance(structure, {name: limit, "dispersion: sd": np.exp(log_sd)}, table)
        return 2 * (fit.llf - dense_llf(cov, design_of(table), table.y, reml)[0])

    for limit in fit.profile(name).loc[0, ["ci_low", "ci_high"]]:
        least = optimize.minimize_scalar(deviance, bounds=(-1, 2), args=(limit,)).fun
        assert least == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.02)


@pytest.mark.parametrize("name", ["us", "marker"])
def test_profiles_of_many_subjects_are_near_the_wald_intervals(name):
    fit = local(name)
    table = fit.profile([one for one in fit.params.index if one.startswith("residual") or "arm:" in one])
    width = table.wald_high - table.wald_low
    assert ((table.ci_low - table.wald_low).abs() < 0.2 * width).all()
    assert ((table.ci_high - table.wald_high).abs() < 0.2 * width).all()


@pytest.mark.parametrize("name", ["us", "toeph", "ar1", "nested car1", "marker"])
def test_a_subject_drawn_twice_is_two_series(name):
    fit, data = local(name), visits()
    replicate = fit.bootstrap(2, seed=3).replicates.iloc[0]
    (counts,) = Resampling.of(fit._kept).draw((3, 0))
    times = counts[data.centre if name == "nested car1" else data.id]
    copies = [
        data[times > copy].assign(id=data.id + 1000 * copy, centre=data.centre + 1000 * copy)
        for copy in range(int(times.max()))
    ]
    refit = fit_of(name, pd.concat(copies, ignore_index=True))
    np.testing.assert_allclose(
        (replicate - refit.params) / refit.bse, 0, atol=0.03 if name == "marker" else 0.01
    )


@pytest.mark.parametrize("kind", ["subject", "parametric"])
@pytest.mark.parametrize("name", ["us", "ar1", "marker"])
def test_replicates_spread_as_the_standard_errors_say(name, kind):
    fit = local(name)
    found = fit.bootstrap(60, kind)
    assert found.n_failed == 0
    replicates = found.replicates.filter(regex="^(residual|(y: )?arm)")
    errors = fit.bse[replicates.columns]
    assert ((replicates.median() - fit.params[errors.index]).abs() < 0.6 * errors).all()
    assert (replicates.std() / errors).between(0.65, 1.5).all()


@pytest.fixture(scope="module")
def linked():
    """A model and data in which the marker predicts the event."""
    model = MODELS["marker"] | {"markers": "y ~ time + (1 | id)", "event": "Surv(exit, status) ~ value(y)"}
    plan = pd.DataFrame([(i, t / 2, 5.0, 0) for i in range(150) for t in range(10)])
    truth = {
        "y: Intercept": 0,
        "y: time": 0.1,
        "dispersion: y: sd": 1,
        "residual: y: range": 1,
        "sd(Intercept)": 1,
        "baseline: Intercept": -2,
        "event: value(y)": 1,
    }
    plan.columns = ["id", "time", "exit", "status"]
    return model, jm.simulate(data=plan, params=truth, seed=1, **model)


def scores_of(risks, data):
    subjects = data[data.exit > 1.5].groupby("id").first()
    return jm.evaluate_risks(risks, subjects.exit, subjects.status, landmark=1.5, horizon=2)


def risks_of(fit, data):
    known = data[(data.exit > 1.5) & (data.time <= 1.5)]
    return fit.predict_risk(known, 1.5, horizon=2, interval=None).set_index("id").risk


def test_evaluate_scores_the_risks_that_are_predicted(linked):
    model, data = linked
    fit = jm.joint(data=data, **model)
    expected = scores_of(risks_of(fit, data), data)
    np.testing.assert_allclose(
        fit.evaluate(data, 1.5, 2)[["auc", "brier"]], expected[["auc", "brier"]], atol=1e-4
    )


def test_cross_validation_scores_the_risks_of_fits_to_the_other_folds(linked):
    model, data = linked
    fold = np.random.default_rng(0).permutation(data.id.nunique())[data.id] % 2
    risks = [risks_of(jm.joint(data=data[fold != k], **model), data[fold == k]) for k in range(2)]
    found = jm.cross_validate(data=data, landmark=1.5, horizon=2, folds=2, **model)
    np.testing.assert_allclose(found.brier, scores_of(pd.concat(risks), data).brier, atol=1e-3)


def test_the_first_of_two_stages_is_the_marker_s_own_model(linked):
    model, data = linked
    staged = jm.joint(data=data, method="two-stage", **model)
    alone = jm.glmm(model["markers"], data, residual=model["residual"], reml=False)
    found = staged.params.rename(lambda name: name.replace("y: ", ""))[alone.params.index]
    np.testing.assert_allclose((found - alone.params) / alone.bse, 0, atol=0.02)


@pytest.fixture(scope="module")
def imputed():
    rng, data = np.random.default_rng(0), visits()
    return [data.assign(y=data.y + (data.index % 5 == 0) * rng.normal(size=len(data))) for _ in range(3)]


def test_pooling_follows_rubin_s_rules_with_correlations_on_fisher_s_scale(imputed):
    fits = [fit_of("us", data) for data in imputed]
    pooled = jm.pool(fits)
    values, errors = (pd.DataFrame([getattr(fit, field) for fit in fits]) for field in ("params", "bse"))
    total = (errors**2).mean() + (1 + 1 / len(fits)) * values.var()
    assert pooled.bse["arm:time"] == pytest.approx(np.sqrt(total["arm:time"]))
    name = "residual: cor(0, 2)"
    assert pooled.params[name] == pytest.approx(np.tanh(np.arctanh(values[name]).mean()))
    assert pooled.anova().p_value["arm:time"] == pytest.approx(pooled.pvalues["arm:time"], rel=1e-3)
    assert "us(visit | id)" in str(pooled.summary())


def test_structures_whose_parameters_share_a_name_are_not_pooled(imputed):
    fits = [jm.glmm(MEAN, imputed[0], residual=residual_of(structure)) for structure in ("cs", "ar1")]
    with pytest.raises(jm.FormulaError, match="They differ in `residual`"):
        jm.pool(fits)
