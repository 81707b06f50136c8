import numpy as np
import pytest
from scipy import stats

import jointmix as jm
from tests import simulated
from tests.support import arguments_of, cohort_fit, fit_of, grouped, pbc_fit

SLEEP = jm.datasets.load("sleepstudy")


def sleep(formula="Reaction ~ Days + (Days | Subject)", data=SLEEP, **options):
    return jm.glmm(formula, data, **options)


def test_the_statsmodels_names_agree(plain):
    table = plain.tidy()
    assert list(table.columns) == [
        "part",
        "term",
        "estimate",
        "std_error",
        "ci_low",
        "ci_high",
        "p_value",
        "statistic",
        "df",
    ]
    np.testing.assert_allclose(np.diag(plain.cov_params()), plain.bse**2)
    np.testing.assert_allclose(plain.conf_int(), table[["ci_low", "ci_high"]])
    assert plain.conf_int(0.1).loc["event: age", 1] == pytest.approx(
        plain.params["event: age"] + stats.norm.ppf(0.95) * plain.bse["event: age"]
    )
    assert (plain.aic, plain.bic) == pytest.approx((22 - 2 * plain.llf, 11 * np.log(312) - 2 * plain.llf))
    assert (plain.nobs, plain.n_subjects, plain.converged) == (1945, 312, True)
    assert sleep().bic == pytest.approx(6 * np.log(180) - 2 * sleep().llf)


def test_profile_intervals_against_lme4():
    # lme4 2.0: confint(lmer(Reaction ~ Days + (Days | Subject), REML = FALSE)).
    expected = [
        [237.68070, 265.12951],
        [7.358653, 13.575919],
        [22.898266, 28.857997],
        [14.381466, 37.715952],
        [3.801165, 8.753385],
        [-0.481501, 0.684986],
    ]
    np.testing.assert_allclose(sleep(reml=False).profile()[["ci_low", "ci_high"]], expected, rtol=5e-4)


def test_a_profile_reaches_a_boundary():
    data = simulated.groups(30, 4, seed=3, sds=(0.2, 0))
    data["y"] = data.eta + np.random.default_rng(2).normal(size=len(data))
    row = jm.glmm("y ~ t + x + (1 | g)", data).profile("sd(Intercept)").iloc[0]
    assert row.ci_low == 0
    assert row.estimate < row.ci_high < 1


def test_a_profile_limit_is_where_the_likelihood_has_fallen(plain, pbc):
    low = plain.profile("age").ci_low[0]
    fixed = pbc_fit(pbc.assign(known=low * pbc.age), event="Surv(years, status == 2) ~ trt + offset(known)")
    assert 2 * (plain.llf - fixed.llf) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.005)


def test_likelihood_ratio_tests(plain):
    table = jm.compare(plain, pbc_fit(association=False))
    assert list(table.index) == ["model 2", "model 1"]
    assert (table.df.iloc[1], table.note.iloc[1]) == (1, "")
    assert table.p_value.iloc[1] == pytest.approx(stats.chi2.sf(2 * np.ptp(table.llf), 1))
    row = jm.compare(
        intercept=sleep("Reaction ~ Days + (1 | Subject)", reml=True), slope=sleep(reml=True)
    ).loc["slope"]
    assert row.p_value == pytest.approx(stats.chi2.sf(row.statistic, [1, 2]).mean())
    assert row.note == "boundary corrected"


@pytest.mark.parametrize(
    ("pair", "named"),
    [
        (lambda: (sleep(), sleep(data=SLEEP.iloc[1:])), "different data"),
        (lambda: (sleep(), sleep("log(Reaction) ~ Days + (1 | Subject)")), "different data"),
        (lambda: (pbc_fit(), pbc_fit(event="Surv(years, status > 0) ~ trt")), "different data"),
        (lambda: (pbc_fit(), pbc_fit(method="two-stage")), "two-stage"),
        (lambda: (sleep(), sleep(cluster="Subject")), "clusters"),
    ],
)
def test_compare_refuses(pair, named):
    with pytest.raises((jm.DataError, jm.FormulaError), match=named):
        jm.compare(*pair())


def test_compare_gives_no_verdict_that_the_integration_could_overturn():
    data = jm.datasets.load("toenail")
    fits = [
        jm.glmm(f"outcome ~ treatment {sign} time + (1 | patientID)", data, "binomial", integration="laplace")
        for sign in "+*"
    ]
    with pytest.warns(jm.FitWarning, match="integration errors"):
        assert jm.compare(*fits).p_value.isna().all()


def test_wald_tests(plain):
    assert plain.wald("trt").p_value == pytest.approx(plain.pvalues["event: trt"])
    fit = jm.glmm(
        "cbind(incidence, size - incidence) ~ C(period) + (1 | herd)", jm.datasets.load("cbpp"), "binomial"
    )
    values = fit.params.iloc[1:4]
    assert list(fit.wald("C(period)")[:2]) == pytest.approx(
        [values @ np.linalg.solve(fit.cov_params().iloc[1:4, 1:4], values), 3]
    )
    for term, named in (("Intercept", "several parts"), ("agee", "no term"), ("sd(year)", "compare")):
        with pytest.raises(jm.FormulaError, match=named):
            plain.wald(term)


def test_a_bootstrap_replicate_is_the_fit_to_its_resample():
    data = simulated.cohort(150, 2)
    replicate = cohort_fit(data).bootstrap(2, seed=5).replicates.iloc[1]
    counts = np.bincount(np.random.default_rng((5, 1)).integers(150, size=150), minlength=150)
    refit = cohort_fit(data.assign(w=counts[data.id - 1]), weights="w", weight_type="frequency")
    assert ((replicate - refit.params) / refit.bse).abs().max() < 0.02


@pytest.mark.parametrize(
    ("kind", "how"),
    [("weibull", "subject"), ("weibull", "parametric"), ("gamma", "subject"), ("crossed", "parametric")],
)
def test_bootstrap_errors_match_the_sandwich_or_the_information(kind, how):
    fit = fit_of(kind)
    if how == "subject":
        fit = (
            jm.glmm(**arguments_of(kind), cluster="g")
            if kind == "gamma"
            else jm.joint(**arguments_of(kind), cluster="id")
        )
    result, tested = fit.bootstrap(150, how), fit.tidy().p_value.notna()
    assert result.n_failed == 0
    np.testing.assert_allclose(result.table.std_error[tested], fit.tidy().std_error[tested], rtol=0.3)
    assert ((result.table.ci_low < result.table.estimate) & (result.table.estimate < result.table.ci_high))[
        tested
    ].all()


def test_the_bootstrap_is_seeded_and_counts_failures():
    data = grouped().assign(rare=lambda d: d.g.isin([3, 40]))
    one, other = (jm.glmm("y ~ rare + (1 | g)", data, "binomial", threads=count) for count in (1, 2))
    with pytest.warns(jm.FitWarning, match="of 40 bootstrap refits"):
        results = [fit.bootstrap(40) for fit in (one, other)]
    assert results[0].replicates.equals(results[1].replicates)
    assert 0 < results[0].n_failed == 40 - len(results[0].replicates)


def test_two_stage_is_the_survival_fit_at_predicted_effects():
    data = simulated.cohort(150, 2)
    fit, first = cohort_fit(data, method="two-stage"), jm.glmm(simulated.MARKER, data, reml=False)
    level, trend = (
        first.params[name] + first.ranef()[name].loc[data.id].to_numpy() for name in ("Intercept", "time")
    )
    known = data.assign(level=level + first.params["x"] * data.x, trend=trend)
    second = cohort_fit(known, event="Surv(exit, status) ~ x + I(level + trend * time)", association=False)
    assert fit.params["event: value(y1)"] == pytest.approx(
        second.params["event: I(level + trend * time)"], abs=1e-4
    )
    assert fit.bse["event: value(y1)"] == pytest.approx(
        second.bse["event: I(level + trend * time)"], rel=2e-3
    )
    assert not hasattr(fit, "llf")
    assert not hasattr(fit, "aic")
    assert "not maximum likelihood" in fit.summary()
    assert "ignore the uncertainty of the first stage" in " ".join(fit.summary().split())


def test_each_model_is_tested_against_one_that_it_contains():
    data = jm.datasets.load("sleepstudy")
    terms = {"line": "(1 | Subject)", "curve": "I(Days^2) + (1 | Subject)", "slope": "(Days | Subject)"}
    table = jm.compare(**{name: jm.glmm(f"Reaction ~ Days + {rest}", data) for name, rest in terms.items()})
    assert table.against.tolist() == ["", "line", "line"]
    assert table.statistic["slope"] == pytest.approx(42.139, abs=1e-3)


NOISY = grouped().assign(a=np.sin(np.arange(540.0) ** 2), b=np.cos(np.arange(540.0) ** 2))


@pytest.mark.parametrize(
    ("small", "large", "nested"),
    [
        (("y ~ t + (1 | g)", "binomial", "cloglog"), ("y ~ t + x + (1 | g)", "binomial", "logit"), False),
        (
            ("poisson ~ t + (1 | g)", "poisson", None),
            ("poisson ~ t + a + offset(x / 3) + (1 | g)", "poisson", None),
            False,
        ),
        (
            ("poisson ~ offset(x) + (1 | g)", "poisson", None),
            ("poisson ~ x + (1 | g)", "poisson", None),
            True,
        ),
        (
            ("heavy ~ t + (t | g)", "gaussian", None),
            ("heavy ~ t + x + a + (t || g)", "gaussian", None),
            False,
        ),
        (("heavy ~ t + (t || g)", "gaussian", None), ("heavy ~ t + (t | g)", "student_t", None), True),
        (("positive ~ t + (1 | g)", "gaussian", None), ("positive ~ t + a + (1 | g)", "gamma", None), False),
    ],
)
def test_only_nested_models_get_a_p_value(small, large, nested):
    table = jm.compare(
        *(jm.glmm(formula, NOISY, family, link=link) for formula, family, link in (small, large))
    )
    assert table.llf.diff().iloc[1] > 0
    assert np.isfinite(table.p_value.iloc[1]) == nested
    assert ("not nested" in table.note.iloc[1]) != nested


def test_baselines_are_nested_only_if_their_knots_are():
    few, other, more = (pbc_fit(baseline="piecewise", knots=knots) for knots in ([9], [1, 2], [2, 9]))
    assert "not nested" in jm.compare(few, other).note.iloc[1]
    assert jm.compare(few, more).iloc[1][["df", "note"]].tolist() == [1, ""]
    assert jm.compare(pbc_fit(baseline="exponential"), few).iloc[1][["df", "note"]].tolist() == [1, ""]


def test_likelihoods_of_different_outcomes_are_not_compared():
    with pytest.raises(jm.FormulaError, match="a probability and the other a density"):
        jm.compare(*(jm.glmm("poisson ~ t + (1 | g)", NOISY, family) for family in ("poisson", "gaussian")))
    causes = {name: f"Surv(years, status == {code}) ~ age" for code, name in ((1, "a"), (2, "b"))}
    with pytest.raises(jm.DataError, match="different data"):
        jm.compare(pbc_fit(event="Surv(years, status > 0) ~ age"), pbc_fit(event=causes))


@pytest.mark.parametrize(("formula", "reml"), [("y ~ x + (1 | g)", True), ("y ~ x + (1 | g/half)", False)])
def test_a_bootstrap_leaves_a_zero_variance(formula, reml):
    data = simulated.groups(30, 4).assign(half=lambda d: d.t > 0)
    noise = np.random.default_rng(1).normal(size=(30, 4))
    data["y"] = (noise - 0.1 * noise.mean(axis=1, keepdims=True)).ravel()
    fit = jm.glmm(formula, data, reml=reml)
    assert fit.singular
    names, fresh = [name for name in fit.params.index if name.startswith("sd(")], []
    for index in range(25):
        drawn = np.random.default_rng((0, index)).integers(30, size=30)
        rows = data.set_index("g").loc[drawn].assign(g=np.repeat(np.arange(30), 4))
        fresh.append(jm.glmm(formula, rows, reml=reml).params[names])
    assert np.max(fresh) > 0.2
    np.testing.assert_allclose(fit.bootstrap(25).replicates[names], fresh, atol=0.02)


def test_a_model_with_a_link_is_not_nested_in_one_without():
    data = simulated.cohort(150, 2)
    table = jm.compare(
        cohort_fit(data, markers="y1 ~ time + x + (1 | id)"), cohort_fit(data, association=False)
    )
    assert table.p_value.isna().all()
    assert table.note.iloc[1].startswith("not nested")
