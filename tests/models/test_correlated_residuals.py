"""Correlated residuals against dense matrices."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jointmix as jm
from tests.serial_data import (
    STRUCTURES,
    dense_covariance,
    dense_llf,
    design_of,
    residual_of,
    second_differences,
    trial,
)

FORMULA = "y ~ arm * time"
CASES = [
    *((structure, "", None) for structure in STRUCTURES),
    ("ar1", " + (1 | id)", None),
    ("car1", " + (1 | id)", "~ arm"),
    ("toep", "", "~ arm"),
    ("ar1h", " + (1 | centre) + (1 | id)", None),
    ("us", " + (1 | centre)", None),
]


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize(("structure", "random", "dispersion"), CASES)
def test_the_fit_is_the_maximum_of_the_dense_likelihood(structure, random, dispersion, reml):
    table = trial(50, seed=3, seen=0.85)
    table = (
        table
        if "centre" in random
        else table.assign(y=table.y - table.groupby("centre").y.transform("mean") / 2)
    )
    fit = jm.glmm(FORMULA + random, table, residual=residual_of(structure), dispersion=dispersion, reml=reml)
    variances = fit.params.iloc[4:]
    if random == " + (1 | centre)":
        variances = variances.rename({"sd(Intercept)": "sd(centre: Intercept)"})

    def dense(values):
        cov = dense_covariance(structure, dict(zip(variances.index, values, strict=True)), table)
        return dense_llf(cov, design_of(table), table.y, reml)

    at = variances.to_numpy()
    llf, coefficients, cov = dense(at)
    assert fit.llf == pytest.approx(llf, abs=1e-7)
    np.testing.assert_allclose(fit.params.iloc[:4], coefficients, atol=2e-4)
    errors = fit.bse.iloc[4:].to_numpy()
    slopes = [(dense(at + step)[0] - dense(at - step)[0]) / 2e-3 for step in 1e-3 * np.diag(errors)]
    np.testing.assert_allclose(slopes, 0, atol=2e-3)
    if len(at) <= 7:
        hessian = second_differences(lambda values: dense(values)[0], at)
        np.testing.assert_allclose(errors, np.sqrt(np.linalg.inv(-hessian).diagonal()), rtol=5e-3)
    if reml:
        np.testing.assert_allclose(fit.bse.iloc[:4], np.sqrt(cov.diagonal()), rtol=1e-4)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.sampled_from(STRUCTURES), st.integers(0, 100), st.floats(1e-3, 1e3))
def test_neither_the_order_of_rows_nor_the_units_matter(structure, seed, unit):
    table = trial(seed=seed)
    fit = jm.glmm(FORMULA, table, residual=residual_of(structure), reml=False)
    changed = table.assign(y=table.y * unit, id=-table.id).sort_values("y")
    other = jm.glmm(FORMULA, changed, residual=residual_of(structure), reml=False)
    assert other.llf + len(table) * np.log(unit) == pytest.approx(fit.llf, abs=1e-5)


def test_frequency_weights_repeat_subjects():
    table = trial().assign(copies=lambda rows: 1 + rows.id % 3)
    repeated = pd.concat(
        [
            table[table.copies > copy].assign(id=lambda rows, copy=copy: rows.id + 100 * copy)
            for copy in range(3)
        ]
    )
    options = {"residual": "us(visit | id)", "df": "kenward-roger"}
    weighted = jm.glmm(FORMULA, table, weights="copies", weight_type="frequency", **options)
    pd.testing.assert_frame_equal(
        weighted.tidy(), jm.glmm(FORMULA, repeated, **options).tidy(), rtol=1e-3, atol=1e-4
    )


def test_the_covariance_table_is_the_models():
    table = trial()
    one = pd.DataFrame({"id": 0, "centre": 0, "visit": range(4), "time": [0, 0.5, 2, 7], "arm": 1})
    for structure, dispersion in [("us", None), ("toeph", None), ("ar1", "~ arm"), ("car1", None)]:
        fit = jm.glmm(FORMULA, table, residual=residual_of(structure), dispersion=dispersion)
        at = {"time": one.time} if structure == "car1" else {"arm": 1} if dispersion else None
        wanted = dense_covariance(structure, fit.params, one)
        np.testing.assert_allclose(fit.residual_covariance(at), wanted)
        sds = np.sqrt(wanted.diagonal())
        np.testing.assert_allclose(fit.residual_covariance(at, correlation=True), wanted / np.outer(sds, sds))
    with pytest.raises(jm.FormulaError, match="depends on `time`"):
        fit.residual_covariance()


def test_normalised_residuals_are_whitened_in_the_order_of_visits():
    table = trial().sort_values(["id", "visit"])
    fit = jm.glmm(FORMULA, table.sample(frac=1, random_state=1), residual="us(visit | id)")
    root = np.linalg.cholesky(dense_covariance("us", fit.params, table))
    wanted = np.linalg.solve(root, table.y - design_of(table) @ fit.params.iloc[:4])
    np.testing.assert_allclose(fit.residuals("normalised").residual[table.index], wanted, atol=1e-8)


@pytest.mark.parametrize("family", ["gaussian", "lognormal"])
def test_a_simulation_has_the_stated_correlation(family):
    design = pd.DataFrame({"id": np.arange(30_000) // 3, "visit": np.arange(30_000) % 3})
    params = {"Intercept": 1.0, "dispersion: sd": 0.5, "residual: cor": -0.6}
    drawn = jm.simulate("y ~ 1", data=design, params=params, family=family, residual="ar1(visit | id)")
    values = (np.log if family == "lognormal" else np.asarray)(drawn.y.to_numpy()).reshape(-1, 3)
    lags = np.abs(np.subtract.outer(range(3), range(3)))
    np.testing.assert_allclose(np.cov(values.T), 0.25 * (-0.6) ** lags, atol=0.012)
    with pytest.raises(jm.FormulaError, match="impossible together"):
        jm.simulate("y ~ 1", data=design, params=params, family=family, residual="cs(visit | id)")


def test_the_check_sees_serial_correlation_and_its_remedy_removes_it():
    table = trial(250, 7)
    checks = jm.glmm(FORMULA + " + (1 | id)", table).check_model().set_index("check")
    first = checks.loc["serial correlation at lag 1"]
    assert first.flagged
    assert first.correlation > 0.1
    assert first.remedy == 'residual="car1(time | id)"'
    right = jm.glmm(
        FORMULA + " + (1 | id)", table, residual="car1(time | id)", dispersion="~ visit"
    ).check_model()
    assert not right[right.check.str.startswith("serial")].flagged.any()


def test_structures_are_compared_only_if_they_are_nested():
    table = trial(80)
    fits = {name: jm.glmm(FORMULA, table, residual=residual_of(name)) for name in ("cs", "ar1", "toep", "us")}
    fits |= {"independent": jm.glmm(FORMULA, table), "intercept": jm.glmm(FORMULA + " + (1 | id)", table)}
    for small, large, df in [
        ("independent", "ar1", 1),
        ("ar1", "toep", 2),
        ("cs", "us", 8),
        ("intercept", "us", 8),
    ]:
        test = jm.compare(fits[small], fits[large]).iloc[1]
        assert test.df == df
        assert test.statistic == pytest.approx(2 * (fits[large].llf - fits[small].llf))
    assert (
        "not nested"
        in jm.compare(fits["cs"], jm.glmm(FORMULA, table, residual="ar1h(visit | id)")).note.iloc[1]
    )
    assert jm.compare(jm.glmm(FORMULA + " + (visit | id)", table), fits["us"]).df.iloc[1] == 6
    assert "not nested" in jm.compare(fits["ar1"], jm.glmm(FORMULA + " + (time | id)", table)).note.iloc[1]


@pytest.mark.parametrize(
    ("random", "residual", "remedy"),
    [
        ("(0 + C(visit) | id)", None, "pass residual="),
        ("(1 | id)", "cs(visit | id)", "Drop one"),
        ("(1 | id)", "us(visit | id)", "Drop one"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_all_of_an_unidentified_set_is_named_and_has_no_error(random, residual, remedy, seed):
    with pytest.warns(jm.FitWarning, match=remedy) as caught:
        fit = jm.glmm(f"{FORMULA} + {random}", trial(100, seed=seed), residual=residual)
    assert fit.bse.iloc[4:].isna().all()
    assert all(f"`{name}`" in str(caught[0].message) for name in fit.params.index[4:])
    assert fit.bse.iloc[:4].notna().all()


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda rows: pd.concat([rows, rows[:1]]), {}, "two rows of `y` at one `visit`.*Keep one row"),
        (lambda rows: rows[rows.visit != 3 * (rows.id % 2)], {}, r"both visits of \(0, 3\).*`ar1h`"),
        (
            None,
            {"formula": "y ~ arm + us(visit | id)", "residual": None},
            r'pass residual="us\(visit \| id\)"',
        ),
        (None, {"residual": "corAR1(visit | id)"}, r"Write `ar1\(visit \| id\)`"),
        (None, {"residual": "us(time | id)"}, "use `car1`"),
        (None, {"family": "student_t"}, "not offered with the student_t family"),
        (None, {"formula": "y ~ arm + (1 | visit)"}, "`visit` changes within `id`"),
        (
            lambda rows: rows.assign(visit=rows.visit.map(dict(enumerate("bdac")))),
            {"residual": "ar1(visit | id)"},
            "order of the visits",
        ),
    ],
)
def test_a_mistake_gets_its_cause_and_remedy(change, arguments, message):
    table = change(trial()) if change else trial()
    with pytest.raises((jm.DataError, jm.FormulaError), match=message):
        jm.glmm(**{"formula": "y ~ arm", "data": table, "residual": "us(visit | id)"} | arguments)


def test_the_visits_order_is_not_that_of_a_reference_level():
    table = trial(60)
    wanted = jm.glmm(FORMULA, table, residual="ar1(visit | id)").llf
    weeks = pd.Categorical(
        table.visit.map(lambda visit: f"Week {4 * visit}"), ["Week 12", "Week 0", "Week 4", "Week 8"]
    )
    assert jm.glmm(FORMULA, table.assign(visit=weeks), residual="ar1(visit | id)").llf == pytest.approx(
        wanted
    )
    assert jm.glmm(FORMULA, table, residual="ar1(relevel(factor(visit), ref=2) | id)").llf == pytest.approx(
        wanted
    )


@pytest.mark.parametrize("structure", ["ar1", "ar1h"])
def test_a_listed_visit_that_nobody_has_counts_in_the_lags(structure):
    table = trial(60).query("visit != 2")
    fit = jm.glmm(FORMULA, table, residual=f"{structure}(C(visit, levels=[0, 1, 2, 3]) | id)")
    assert fit.llf == pytest.approx(
        dense_llf(dense_covariance(structure, fit.params, table), design_of(table), table.y, True)[0]
    )
    assert list(fit.residual_covariance().index) == [0, 1, 3]


def test_each_arm_and_visit_may_have_an_sd():
    table = trial(60)
    options = {"residual": "us(visit | id)", "dispersion": "~ arm * visit"}
    labelled = jm.glmm(FORMULA, table.assign(visit="v" + table.visit.astype(str)), **options)
    assert labelled.llf == pytest.approx(
        jm.glmm(FORMULA, table, **options | {"dispersion": "~ arm * C(visit)"}).llf
    )
    with pytest.raises(jm.FormulaError, match=r"write `C\(visit\)`"):
        jm.glmm(FORMULA, table, **options)


def test_visits_with_no_schedule_or_no_variance_are_refused():
    table = trial(seen=1.0)
    with pytest.raises(jm.DataError, match=r"skips most of them.*`car1`"):
        jm.glmm(FORMULA, table, residual="ar1(time | id)")
    change = table.y - table.id.map(table[table.visit == 0].set_index("id").y)
    with pytest.raises(jm.DataError, match="exactly where `visit` is 0"):
        jm.glmm("y ~ C(visit)", table.assign(y=change), residual="us(visit | id)")


@pytest.mark.parametrize("n", [30, 32, 200])
def test_robust_degrees_of_freedom_count_the_clusters_of_both_arms(n):
    fit = jm.glmm("y ~ arm", trial(n, seen=1.0), residual="cs(visit | id)", cluster="id")
    assert fit.tidy().df[1] == pytest.approx(n - 2, rel=0.05)


def test_levels_may_be_listed_as_in_r():
    table = trial().assign(label=lambda rows: rows.visit.map(dict(enumerate("bdac"))))
    fit = jm.glmm(FORMULA, table, residual="ar1(factor(label, c('b', 'd', 'a', 'c')) | id)")
    assert fit.llf == pytest.approx(jm.glmm(FORMULA, table, residual="ar1(visit | id)").llf)
