"""Which models are nested, what is then on a boundary, and p-values where no formula holds."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jointmix as jm
from jointmix.estimation.fitting import Fitter
from jointmix.inference.comparison import _nested
from jointmix.inference.nesting import working_within
from tests import simulated
from tests.support import cohort_fit, grouped

DATA = grouped().assign(
    f=lambda d: np.array(["a", "b", "c"])[d.index % 3],
    subject=lambda d: "s" + (d.g * 7 % 90).astype(str),
    cell=lambda d: d.g * 3 + d.index % 3,
    year=lambda d: 2000 + 5 * d.t,
    z=np.sin(np.arange(540.0) ** 2),
)
COHORT = simulated.cohort(120, 2, markers=2, visits=5)


def quietly(function, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jm.FitWarning)
        return function(*arguments, **options)


@cache
def linear(right):
    return quietly(jm.glmm, f"normal ~ {right}", DATA, reml=False)


def without_data(fit):
    return type(fit)(fit._estimates, None, fit._fingerprint)


def assert_tested(row, df, n_boundary):
    assert row.df == df
    if row.note.startswith(f"p-value from F({df}, "):
        assert n_boundary == 0
        left = float(row.note.partition(", ")[2].rstrip(")").replace(",", ""))
        chi_square = stats.chi2.sf(row.statistic, df)
        assert np.log(row.p_value) == pytest.approx(np.log(chi_square), rel=20 / left)
        return
    tails = [
        stats.chi2.sf(row.statistic, k) if k else row.statistic == 0 for k in (df - (n_boundary > 0), df)
    ]
    assert row.p_value == pytest.approx(np.mean(tails))
    assert (
        row.note
        == ["", "boundary corrected", f"conservative: {n_boundary} parameters on a boundary"][
            min(n_boundary, 2)
        ]
    )


@pytest.mark.parametrize(
    ("small", "large", "df", "n_boundary"),
    [
        ("f + (1 | g/f)", "f + (0 + f | g)", 4, 0),
        ("f + (1 | g/f)", "f + (f | g)", 4, 0),
        ("f + (1 | g)", "f + (0 + f | g)", 5, 2),
        ("f + (1 | g:f)", "f + (0 + f || g)", 2, 0),
        ("t + (t || g)", "t + (t | g)", 1, 0),
        ("year + (year || g)", "year + (year | g)", 1, 0),
        ("t + (t | g)", "t + (ns(t, 2) | g)", 3, 1),
        ("t + (1 | g)", "t + (t || g) + (1 | item)", 2, 2),
        ("t + (1 | g)", "C(t) + (1 | g)", 4, 0),
        ("year + I(year^2) + (1 | g)", "poly(year, 3) + (1 | g)", 1, 0),
        ("scale(x) + f + (1 | g)", "0 + f + f:x + (1 | g)", 2, 0),
    ],
)
@pytest.mark.parametrize("kept", [lambda fit: fit, without_data], ids=["data", "saved"])
def test_nesting_does_not_depend_on_names(small, large, df, n_boundary, kept):
    assert_tested(jm.compare(kept(linear(small)), kept(linear(large))).iloc[1], df, n_boundary)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("t + (1 | g)", "t + (0 + f || g)"),
        ("t + (1 | g)", "t + (0 + t + x | g)"),
        ("t + (1 | top)", "t + (t | g)"),
        ("x + (1 | g)", "t + z + (1 | g)"),
        ("ns(x, 2) + (1 | g)", "ns(x, 3) + (1 | g)"),
        ("I(x > 1) + (1 | g)", "x + I(x > 2) + (1 | g)"),
    ],
)
def test_models_that_are_not_nested_get_no_p_value(small, large):
    row = jm.compare(linear(small), linear(large)).iloc[1]
    assert row.note.startswith("not nested")
    saved = jm.compare(without_data(linear(small)), linear(large)).iloc[1]
    assert "the data are not at hand" in saved.note
    assert np.isnan([row.p_value, saved.p_value]).all()


def test_the_data_show_what_names_hide():
    assert_tested(jm.compare(linear("year + (1 | subject)"), linear("t + (t | g)")).iloc[1], 2, 1)
    assert_tested(jm.compare(linear("f + (1 | g) + (1 | cell)"), linear("f + (0 + f | g)")).iloc[1], 4, 0)
    assert "no more parameters" in jm.compare(linear("t + (t | g)"), linear("year + (year | g)")).note.iloc[1]
    other = jm.glmm("normal ~ x + t + (1 | g)", DATA.assign(x=DATA.z), reml=False)
    assert jm.compare(linear("x + (1 | g)"), other).note.iloc[1].startswith("not nested")


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(1e-3, 1e3), st.floats(-100, 100))
def test_order_and_units_change_no_test(seed, unit, origin):
    data = DATA.assign(u=(DATA.t + origin) * unit).sample(frac=1, random_state=seed).reset_index(drop=True)
    row = jm.compare(linear("x + (1 | g)"), jm.glmm("normal ~ x + u + (u | g)", data, reml=False)).iloc[1]
    assert_tested(row, 3, 1)
    expected = 2 * (linear("x + t + (t | g)").llf - linear("x + (1 | g)").llf)
    assert row.statistic == pytest.approx(expected, abs=1e-3)


def test_reml_fits_with_fixed_terms_in_other_units_are_compared_by_ml():
    small = jm.glmm("normal ~ x + (1 | g)", DATA, reml=True)
    row = jm.compare(small, jm.glmm("normal ~ x + (t | g)", DATA.assign(x=DATA.x / 10), reml=True)).iloc[1]
    assert "refitted by ML" in row.note
    assert row.statistic == pytest.approx(2 * (linear("x + (t | g)").llf - linear("x + (1 | g)").llf))


@pytest.mark.parametrize(
    ("family", "zero", "df"),
    [("negative_binomial", None, 1), ("poisson", "~ 1", 1), ("negative_binomial", "~ 1", 2)],
)
def test_limits_of_a_family_are_boundaries(family, zero, df):
    formula = "inflated ~ t + (1 | g)"
    fits = jm.glmm(formula, DATA, "poisson"), jm.glmm(formula, DATA, family, zero_inflation=zero)
    assert_tested(jm.compare(*fits).iloc[1], df, df)


def zero_inflation_pair(response, data=DATA[DATA.g < 30]):
    formula = f"{response} ~ t + x + (1 | g)"
    shuffled = data.sample(frac=1, random_state=0).assign(g=lambda d: -d.g)
    large = quietly(jm.glmm, formula, shuffled, "poisson", zero_inflation="~ x + z")
    return jm.glmm(formula, data, "poisson"), large


def test_zero_inflation_with_covariates_is_simulated():
    small, large = zero_inflation_pair("inflated")
    row = jm.compare(small, large, replicates=19).iloc[1]
    assert (row.p_value, row.df) == (1 / 20, 3)
    assert "not identified under model 1; from 19 simulated" in row.note
    assert jm.compare(*zero_inflation_pair("poisson")).p_value.iloc[1] > 0.05
    for table, reason in (
        (jm.compare(without_data(small), large), "needs the data"),
        (jm.compare(small, large, replicates=0), "pass replicates=199"),
    ):
        assert table.p_value.isna().all()
        assert reason in table.note.iloc[1]
    with pytest.raises(jm.FormulaError, match="replicates"):
        jm.compare(small, large, replicates=-1)


def test_a_simulated_p_value_matches_the_exact_one_for_few_groups():
    """In a balanced design, the test of a group-level term is the t test on the groups' means."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(6), 4)
    data = pd.DataFrame(
        {"g": g, "arm": g % 2, "y": 3 * rng.normal(size=6)[g] + rng.normal(size=24) + 3 * (g % 2)}
    )
    means = data.groupby("g").y.mean()
    exact = stats.ttest_ind(means[::2], means[1::2]).pvalue
    fits = [jm.glmm(f"y ~ {terms} + (1 | g)", data) for terms in ("1", "arm")]
    assert jm.compare(*fits).p_value.iloc[1] == pytest.approx(exact, rel=1e-3)
    found = jm.compare(*fits, replicates=199).p_value.iloc[1]
    assert 0.55 * exact < found < exact + 2 * np.sqrt(exact * (1 - exact) / 199)


@cache
def joint(effects, links):
    event = f"Surv(exit, status) ~ {links}"
    markers = f"y1 ~ time + ({effects} | id)"
    return quietly(cohort_fit, COHORT, markers=markers, event=event, association="y1" in links)


@pytest.mark.parametrize("kept", [lambda fit: fit, without_data], ids=["data", "saved"])
def test_a_link_to_an_effect_that_the_null_lacks_gets_no_p_value(kept):
    def row(small, large):
        return jm.compare(kept(joint(*small)), kept(joint(*large))).iloc[1]

    for small, large in (("ranef(y1)", "ranef(y1)"), ("value(y1)", "value(y1) + slope(y1)")):
        found = row(("1", small), ("time", large))
        assert np.isnan(found.p_value)
        assert "the links to y1 are not identified" in found.note
    assert_tested(row(("1", "value(y1)"), ("time", "value(y1)")), 2, 1)
    assert_tested(row(("time", "value(y1)"), ("time", "value(y1) + slope(y1)")), 1, 0)
    assert_tested(row(("1", "x"), ("1", "strata(x) + value(y1)")), 2, 0)
    assert np.isnan(row(("1", "strata(x)"), ("time", "x + value(y1)")).p_value)


@pytest.mark.parametrize("kept", [lambda fit: fit, without_data], ids=["data", "saved"])
def test_correlations_between_markers_are_on_no_boundary(kept):
    markers, options = (
        ["y1 ~ time + (time | id)", "round(y2) ~ time + (1 | id)"],
        {"event": "Surv(exit, status) ~ x"},
    )
    small = cohort_fit(COHORT, markers=markers, covariance="by_marker", **options)
    large = cohort_fit(COHORT.sample(frac=1, random_state=0), markers=markers[::-1], **options)
    assert_tested(jm.compare(kept(small), kept(large)).iloc[1], 2, 0)


PAIRS = {
    "random": lambda: (linear("year + offset(x) + (1 | g/f)"), linear("t + x + (0 + f | g)")),
    "ordinal": lambda: [jm.glmm(f"grade ~ {t} + (1 | g)", DATA, "ordinal") for t in ("year", "t + x")],
    "family": lambda: [
        jm.glmm("counts ~ t + (1 | g)", DATA, name) for name in ("poisson", "negative_binomial")
    ],
    "joint": lambda: (joint("1", "x + value(y1)"), joint("time", "strata(x) + value(y1)")),
}


def stopped_low(fit, llf):
    estimates = replace(fit._estimates, llf=llf, working=np.zeros(len(fit._estimates.working)))
    return type(fit)(estimates, replace(fit._kept, estimates=estimates))


@pytest.mark.parametrize("kind", ["random", "ordinal", "joint"])
def test_the_larger_model_has_the_same_likelihood_at_the_embedded_estimates(kind):
    small, large = PAIRS[kind]()
    embedding = _nested(small._compared("small"), large._compared("large")).embedding
    working = working_within(embedding, small._estimates, large._estimates.model)
    found = Fitter(large._kept.objective, large._kept.request).reference(working)[0]
    assert found.value == pytest.approx(small.llf, abs=0.3)


@pytest.mark.parametrize("kind", PAIRS)
def test_a_fit_at_a_lower_maximum_is_refitted(kind):
    small, large = PAIRS[kind]()
    low = stopped_low(large, small.llf - 5)
    with pytest.warns(jm.FitWarning, match="not at its best maximum"):
        row = jm.compare(small, low).iloc[1]
    assert row.llf == pytest.approx(large.llf, abs=0.01)
    assert row.statistic == pytest.approx(2 * (large.llf - small.llf), abs=0.02)
    assert "refitted" in row.note


def test_a_saved_fit_at_a_lower_maximum_is_not_called_not_nested():
    small, large = PAIRS["family"]()
    with pytest.warns(jm.FitWarning, match="not at its best maximum"):
        row = jm.compare(small, without_data(stopped_low(large, small.llf - 5))).iloc[1]
    assert "stopped at a lower maximum" in row.note
    assert np.isnan(row.p_value)


def test_laplace_errors_of_crossed_models_cancel(tmp_path):
    terms = ("t + (1 | g)", "t + (1 | g) + (1 | item)", "t + z + (1 | g) + (1 | item)")
    single = jm.glmm(f"y ~ {terms[0]}", DATA, "binomial")
    small, large = (jm.glmm(f"y ~ {right}", DATA, "binomial", integration="laplace") for right in terms[1:])
    row = jm.compare(small, large).iloc[1]
    assert row.statistic + 4 * small.integration.llf_error > stats.chi2.isf(0.05, 1)
    assert_tested(row, 1, 0)
    large.save(tmp_path / "fit.json")
    assert jm.compare(small, jm.load(tmp_path / "fit.json")).p_value.iloc[1] == row.p_value
    laplace = jm.glmm(f"y ~ {terms[0]}", DATA, "binomial", integration="laplace")
    row = jm.compare(single, small).iloc[1]
    assert row.statistic == pytest.approx(2 * (small.llf - laplace.llf), abs=1e-3)
    assert row.p_value > 0.05
