import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jointmix as jm
from tests.inference.designs import study

DATA = study()
HOLED = DATA[(DATA.a != "p") | (DATA.b != "u")]
PBC = jm.datasets.load("pbc")
quiet_fit = pytest.mark.filterwarnings("ignore:The data (cannot identify|do not determine)")


def fit_of(formula, data=DATA, family="gaussian", **options):
    return jm.glmm(f"{formula} + (1 | g)", data, family, **options)


def joint(terms, marker="year", data=PBC, **options):
    markers = {"m": f"log(bili) ~ {marker} + (1 | id)"}
    return jm.joint(markers, f"Surv(years, status == 2) ~ {terms}", data, "year", **options)


def assert_same_tests(one, other, rtol=1e-3):
    for kind in (2, 3):
        np.testing.assert_allclose(one.anova(kind), other.anova(kind), rtol=rtol, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "f_values", "df_den"),
    [
        (3, [0.812875, 0.323139, 0.0384406, 0.457982, 0.0885599, 0.614313, 1.371234], [25.45, 212.8]),
        (2, [1.361485, 0.938039, 0.648922, 0.942494, 0.474526, 0.683033, 1.371234], [20.16, 214.4]),
    ],
)
def test_an_unbalanced_design_agrees_with_lmertest(kind, f_values, df_den):
    table = fit_of("y ~ a * b * flag").anova(kind)
    assert list(table.index) == ["a", "b", "flag", "a:b", "a:flag", "b:flag", "a:b:flag"]
    assert list(table.df_num) == [2, 2, 1, 4, 2, 2, 4]
    np.testing.assert_allclose(table.f_value, f_values, rtol=1e-4)
    np.testing.assert_allclose(table.df_den[:2], df_den, rtol=0.005)
    np.testing.assert_allclose(table.p_value, stats.f.sf(table.f_value, table.df_num, table.df_den))


@pytest.mark.parametrize(
    ("kind", "chi_squares"), [(3, [2.648, 14.929, 14.787, 12.172]), (2, [2.5565, 14.108, 14.787, 12.172])]
)
def test_counts_agree_with_cars_anova_of_glmer(kind, chi_squares):
    table = fit_of("count ~ a * b + x", family="poisson").anova(kind)
    np.testing.assert_allclose(table.f_value * table.df_num, chi_squares, rtol=0.002)


def test_extra_zeros_agree_with_cars_anova_of_glmmtmb():
    """Its Laplace approximation accounts for the difference."""
    table = fit_of("inflated ~ a", family="poisson", zero_inflation="~ b * flag").anova()
    assert list(table.index) == ["a", "zero: b", "zero: flag", "zero: b:flag"]
    np.testing.assert_allclose((table.f_value * table.df_num)[1:], [1.7663, 0.2691, 1.3085], rtol=0.02)


@given(st.sampled_from("pqr"), st.sampled_from("uvw"), st.sampled_from(["", "0 +"]), st.booleans())
def test_no_coding_changes_a_test(a, b, intercept, negated):
    flag = "I(!flag)" if negated else "C(flag)"
    recoded = fit_of(f"y ~ {intercept} C(a, ref='{a}') * (C(b, ref='{b}') + {flag} + poly(x, 2))")
    assert_same_tests(recoded, fit_of("y ~ a * (b + flag + poly(x, 2))"))


def test_no_coding_changes_an_ordinal_test():
    one, other = (fit_of(f"grade ~ {a} * b", family="ordinal") for a in ("a", "0 + C(a, ref='r')"))
    assert_same_tests(one, other)


def test_a_covariate_may_be_called_intercept():
    data = DATA.assign(Intercept=DATA.x)
    assert_same_tests(*(fit_of(f"grade ~ {name}", data, "ordinal") for name in ("Intercept", "x")))


def test_nested_levels_are_averaged_equally():
    """The values are car's, with sum-to-zero contrasts."""
    table = fit_of("y ~ a / b").anova()
    np.testing.assert_allclose(table.f_value * table.df_num, [2.0870, 5.0294], rtol=1e-4)
    assert fit_of("y ~ 0 + a:b").anova().df_num.tolist() == [8]


@quiet_fit
@pytest.mark.parametrize("data", [DATA, HOLED], ids=["equal", "unequal"])
@pytest.mark.parametrize("terms", ["a / {}", "(a / {}) * flag", "x + a / {} / flag"])
def test_nested_levels_may_have_their_own_labels(data, terms):
    assert_same_tests(*(fit_of("y ~ " + terms.format(b), data) for b in ("b", "own_b")))


@quiet_fit
def test_unequal_nesting_compares_the_means_of_the_cells():
    cells = fit_of("y ~ 0 + own_b", HOLED)
    means = pd.DataFrame([{name: float(name[6] == a) for name in cells.params.index[:8]} for a in "pqr"])
    expected = cells.wald(means.div(means.sum(axis=1), axis=0).diff()[1:])
    assert fit_of("y ~ a / own_b", HOLED).wald("a").tolist() == pytest.approx(expected.tolist(), rel=1e-4)


@quiet_fit
@pytest.mark.parametrize("a", ["a", "C(a, ref='q')", "0 + a"])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_an_empty_cell_leaves_only_type_2(a, unit):
    """The values are lmerTest's."""
    fit = fit_of(f"y ~ {a} * b + x", HOLED.assign(x=HOLED.x * unit, y=HOLED.y / unit))
    with pytest.warns(jm.FitWarning, match="`b` has no test.*empty cells"):
        table = fit.anova()
    np.testing.assert_allclose(table.f_value, [np.nan, np.nan, 1.99366, 0.169716], rtol=1e-4)
    assert table.df_num.iloc[3] == 3
    np.testing.assert_allclose(fit.anova(2).f_value, [0.932846, 1.901387, 1.99366, 0.169716], rtol=1e-4)
    with pytest.warns(jm.FitWarning, match="empty cells"):
        assert fit.wald("b").isna().all()


@quiet_fit
def test_an_empty_cell_across_a_nested_factor_is_still_empty():
    fit = fit_of("y ~ (a / own_b) * flag", DATA[(DATA.own_b != "qv") | DATA.flag])
    with pytest.warns(jm.FitWarning, match="empty cells"):
        assert fit.anova().p_value[["a", "flag", "a:flag"]].isna().all()


@quiet_fit
def test_an_empty_cell_among_the_extra_zeros():
    data = DATA[(DATA.b != "u") | DATA.flag]
    fit = fit_of("inflated ~ x", data, "poisson", zero_inflation="~ b * flag")
    with pytest.warns(jm.FitWarning, match="`zero: b` has no test"):
        table = fit.anova()
    assert table.p_value.isna().tolist() == [False, True, True, False]
    assert table.p_value.iloc[3] == pytest.approx(fit.pvalues["zero: b[T.v]:flag"])


@quiet_fit
@pytest.mark.parametrize("kind", [2, 3])
def test_terms_that_repeat_each_other_have_no_test(kind):
    with pytest.warns(jm.FitWarning, match="cannot tell it from other terms"):
        table = fit_of("y ~ x + b + I(2 * x)").anova(kind)
    assert table.p_value.isna().tolist() == [True, False, True]


@quiet_fit
@pytest.mark.parametrize("a", ["a", "C(a, ref='q')"])
def test_an_infinite_estimate_has_no_test(a):
    fit = fit_of(f"event ~ {a} + x", DATA.assign(event=DATA.event * (DATA.a != "p")), "binomial")
    with pytest.warns(jm.FitWarning, match="infinite"):
        assert fit.anova().p_value.isna().tolist() == [True, False]


def test_type_2_does_not_depend_on_where_a_covariate_is_zero():
    one, other = (fit_of("y ~ a * x", DATA.assign(x=DATA.x + shift)).anova(2) for shift in (0, 2000))
    np.testing.assert_allclose(one, other, rtol=1e-4)


def test_a_joint_fit_and_its_saved_copy(tmp_path):
    fit = joint("age + value(m) * sex", "year * sex")
    table = fit.anova()
    assert list(table.index) == [
        *("m: year", "m: sex", "m: year:sex"),
        *("event: age", "event: value(m)", "event: sex", "event: value(m):sex"),
    ]
    average = fit.estimate("`event: value(m)` + `event: value(m):sex[T.m]` / 2").iloc[0]
    assert table.f_value["event: value(m)"] == pytest.approx(average.statistic**2)
    assert_same_tests(fit, joint("age + value(m) * I(sex == 'f')", "year * C(sex, ref='m')"), rtol=0.01)
    fit.save(tmp_path / "fit.json")
    assert_same_tests(fit, jm.load(tmp_path / "fit.json"), rtol=1e-9)
    with pytest.raises(jm.FormulaError, match="several parts"):
        fit.wald("sex")


@quiet_fit
def test_what_the_baseline_holds_is_not_tested():
    with pytest.warns(jm.FitWarning, match="`event: sex` has no test"):
        table = joint("strata(sex) + sex + value(m) * ns(year, 2)").anova()
    assert table.df_num.dropna().to_dict() == {
        "m: year": 1,
        "event: value(m)": 1,
        "event: value(m):ns(year, 2)": 2,
    }


def test_a_model_with_no_terms_has_an_empty_table():
    assert fit_of("y ~ 1").anova().shape == (0, 4)
    with pytest.raises(jm.FormulaError, match="2 or 3"):
        fit_of("y ~ 1").anova(1)


def test_wald_tests_a_term_as_anova_does_and_coefficients_as_they_are():
    fit = fit_of("y ~ a * b")
    row = fit.anova().loc["a"]
    assert fit.wald("a")[row.index].tolist() == pytest.approx(row.tolist())
    assert fit.wald("b : a").p_value == pytest.approx(fit.anova().p_value["a:b"])
    names = ["a[T.q]", "a[T.r]"]
    values, named = fit.params[names], fit.wald(names)
    assert named.statistic == pytest.approx(
        values @ np.linalg.solve(fit.cov_params().loc[names, names], values)
    )
    assert fit.wald(["a", "a:b", "a[T.q]"]).df == 6
    rows = np.eye(len(fit.params))[1:3]
    for matrix in (rows, [*rows.tolist(), rows.sum(axis=0).tolist()], pd.DataFrame(np.eye(2), columns=names)):
        assert fit.wald(matrix).tolist() == pytest.approx(named.tolist())
    assert fit.wald(rows[0]).p_value == pytest.approx(fit.pvalues["a[T.q]"])


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ([[1, 0]], "each of the 4 `params`"),
        ([], "each of the 4 `params`"),
        (None, "each of the 4 `params`"),
        ([[1, 0], [1]], "matrix of numbers"),
        (["x", 1], "matrix of numbers"),
        ([0, 0, 0, 0], "nothing to test"),
        ([0, np.nan, 0, 0], "missing or infinite"),
        ([0, 0, 0, 1], "compare"),
        (pd.DataFrame({"z": [1]}), "no term `z`"),
    ],
)
def test_a_bad_matrix_is_named(wanted, message):
    with pytest.raises(jm.FormulaError, match=message):
        fit_of("y ~ x").wald(wanted)
