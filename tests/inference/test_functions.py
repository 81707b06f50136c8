import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from jointmix.report.summary import ratio_text
from tests.inference.designs import study

DATA = study()
COLUMNS = ["estimate", "std_error", "ci_low", "ci_high", "p_value", "statistic", "df"]


@pytest.fixture(scope="module")
def linear():
    return jm.glmm("y ~ a + x + (1 | g)", DATA)


def test_a_difference_is_the_coefficient_under_another_reference(linear):
    expected = jm.glmm("y ~ C(a, ref='q') + x + (1 | g)", DATA).tidy(0.9).loc[2, COLUMNS].tolist()
    text = "`a[T.r]` - `a[T.q]`"
    named = pd.Series({"a[T.r]": 1, "a[T.q]": -1})
    for wanted in (text, [text], {"r - q": text}, [0, -1, 1, 0, 0, 0], named):
        assert linear.estimate(wanted, 0.9).iloc[0].tolist() == pytest.approx(expected, rel=1e-4)
    assert list(linear.estimate({"r - q": text, "slope": "x"}).index) == ["r - q", "slope"]


def test_a_ratio_has_the_delta_methods_error(linear):
    names = ["x", "sd(Intercept)"]
    slope, sd = linear.params[names]
    gradient = np.array([2 * slope / sd, -(slope**2) / sd**2])
    found = linear.estimate("(-`x`) ^ 2 / exp(log(`sd(Intercept)`))").iloc[0]
    assert found.estimate == pytest.approx(slope**2 / sd)
    assert found.std_error**2 == pytest.approx(gradient @ linear.cov_params().loc[names, names] @ gradient)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("`z` + 1", "no term `z`"),
        ("a", "several coefficients"),
        ("1 + 2", "no parameter"),
        ("", "backticks"),
        ("a[T.q] + x", "backticks"),
        ("x > 0", "not a smooth"),
        ("ns(x, 2)", "not a smooth"),
        ("print(x)", "cannot be used"),
        ("log(x, 1, 2)", "do not suit"),
        ({"one": 1}, "as text"),
    ],
)
def test_a_bad_expression_is_named(linear, text, message):
    with pytest.raises(jm.FormulaError, match=message):
        linear.estimate(text)


def test_what_is_undefined_is_missing_and_named(linear):
    with pytest.warns(jm.FitWarning, match=r"log\(-x\)"):
        table = linear.estimate(["log(-x)", "x"])
    assert table.iloc[0].isna().all()
    assert table.iloc[1].notna().all()


def test_a_sum_of_infinite_estimates_may_be_finite():
    data = DATA.assign(event=DATA.event * (DATA.a != "p"))
    with pytest.warns(jm.FitWarning):
        fit = jm.glmm("event ~ a + (1 | g)", data, "binomial")
    with pytest.warns(jm.FitWarning, match="'infinite'"):
        table = fit.estimate({"infinite": "`a[T.q]`", "finite": "Intercept + `a[T.q]`"})
    without = jm.glmm("event ~ a + (1 | g)", data[data.a != "p"], "binomial")
    assert np.isnan(table.estimate["infinite"])
    assert table.std_error["finite"] == pytest.approx(without.bse["Intercept"], rel=0.01)


def test_only_logarithms_are_exponentiated(plain):
    logs, ratios = plain.tidy(), plain.tidy(exponentiate=True)
    event, limits = logs.part == "event", ["estimate", "ci_low", "ci_high"]
    assert set(ratios.scale[event]) == {"hazard ratio"}
    np.testing.assert_allclose(ratios.loc[event, limits], np.exp(logs.loc[event, limits]))
    pd.testing.assert_frame_equal(ratios.loc[~event, logs.columns], logs[~event])
    pd.testing.assert_series_equal(ratios.p_value, logs.p_value)
    found = plain.estimate("`event: age`", exponentiate=True).iloc[0]
    assert found.tolist() == pytest.approx(ratios.set_index("term").loc["age", COLUMNS].tolist())


def test_an_intercept_is_no_ratio():
    fit = jm.glmm("inflated ~ 0 + a + x + (1 | g)", DATA, "poisson", zero_inflation="~ flag")
    assert list(fit.tidy(exponentiate=True).scale) == [
        *["conditional rate"] * 3,
        "conditional rate ratio",
        "odds",
        "odds ratio",
        "",
    ]


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((19.04, 6.237, 58.13), "19.0 (6.24 to 58.1)"),
        ((0.9608, 0.671, 1.376), "0.96 (0.67 to 1.38)"),
        ((1.0661, 1.0479, 1.0846), "1.066 (1.048 to 1.085)"),
        ((0.0312, 0.00417, 0.234), "0.031 (0.0042 to 0.23)"),
        ((9.999, 0.5, 2345.6), "10.0 (0.50 to 2346)"),
        ((3e8, 0.0, np.inf), "3e+08 (0 to inf)"),
    ],
)
def test_ratios_are_printed_as_a_journal_would(numbers, text):
    assert ratio_text(*numbers) == text


def test_the_summary_has_t_where_the_degrees_of_freedom_are_finite(linear):
    assert ["df", "t", "p"] in [line.split()[-3:] for line in linear.summary().splitlines()]
    assert " df " not in jm.glmm("y ~ x + (1 | g)", DATA, df="normal").summary()
