"""R's other ways to write a model, and tests of undefined values. The expected values are those of R 4.4."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jointmix as jm
from jointmix.errors import spelled
from jointmix.formula.parse import parse
from jointmix.formula.rewording import with_constants
from jointmix.formula.tokens import join, tokenize
from tests import simulated
from tests.formula.test_design import DATA, build

GROUPS = simulated.groups(30).assign(y=lambda d: d.eta + np.sin(np.arange(len(d))))
SIGNED = pd.DataFrame({"z": [-1.0, 1, 9]})


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("splines::ns(x, d=3L)", "ns(x, 3)"),
        ("ns(x=x, k=0.5, B=c(0, 1), intercept=FALSE)", "ns(x, knots=[0.5], bounds=[0, 1])"),
        ("bs(x, deg=2, Boundary=c(0, 1))", "bs(x, degree=2, bounds=[0, 1])"),
        ("stats::poly(x, deg=2)", "poly(x, 2)"),
        ("log(x, b=2)", "log2(x)"),
        ("ordered(k)", "C(k)"),
        ("factor(a, c('r', 'q', 'p'), ordered=TRUE)", "C(a, levels=['r', 'q', 'p'])"),
        ("0 + dummy(a)", "0 + as.numeric(a == 'q') + as.numeric(a == 'r')"),
        ("dummy(a, 'p'):x", "as.numeric(a == 'p'):x"),
        ("dummy(k, c('2', '0'))", "as.numeric(k == 2) + as.numeric(k == 0)"),
    ],
)
def test_a_spelling_gives_our_design(theirs, ours):
    np.testing.assert_allclose(build(theirs), build(ours))


@pytest.mark.parametrize(("theirs", "ours"), [("1 | g", "(1 | g)"), ("diag(x | g)", "(x || g)")])
def test_a_spelling_gives_our_random_term(theirs, ours):
    assert parse(f"y ~ {theirs}", "formula").random == parse(f"y ~ {ours}", "formula").random


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("bs(x, d=4)", "`df=` or `degree=`"),
        ("ns(x, 3, intercept=TRUE)", "drop `intercept`"),
        ("factor(k, labels=c('a', 'b', 'c'))", "cannot take `labels=`"),
        ("x + 1 | a", r"`x \+ \(1 \| a\)`"),
        ("I(x %in% z)", "`x == z`"),
        ("I(x %in% c(1, z))", r"`x == 1 \| x == z`"),
        ("I(k == c(1, 2))", "%in%"),
        ("x + d$z", "Name the column alone"),
    ],
)
def test_our_way_is_named(text, named):
    with pytest.raises((jm.FormulaError, jm.DataError), match=named):
        build(text)


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        ("~ sin(2 * pi * t)", ["t"], "~ sin(2 * base::pi * t)"),
        ("~ sin(2 * pi * t)", ["t", "pi"], "~ sin(2 * pi * t)"),
        ("~ poly(t, 2, raw=T) + I(a == F)", ["t"], "~ poly(t, 2, raw = TRUE) + I(a == FALSE)"),
        ("Surv(s, T, F) ~ log(pi)", [], "Surv(s, T, F) ~ log(pi)"),
        ("~ T + I(T * x)", ["t"], "~ T + I(T * x)"),
    ],
)
def test_a_constant_gives_way_to_a_column(text, columns, expected):
    assert with_constants(text, columns) == expected


def test_pi_stays_a_constant_in_a_saved_model(tmp_path):
    fit = jm.glmm("y ~ sin(pi * x) + (1 | g)", GROUPS)
    by_hand = jm.glmm("y ~ s + (1 | g)", GROUPS.assign(s=np.sin(np.pi * GROUPS.x)))
    assert fit.params["sin(pi * x)"] == pytest.approx(by_hand.params["s"])
    fit.save(tmp_path / "fit.json")
    predicted = jm.load(tmp_path / "fit.json").predict(GROUPS.assign(pi=0), "zero")
    np.testing.assert_allclose(predicted, fit.predict(GROUPS, "zero"))


def test_a_cluster_term_is_the_cluster_argument():
    data = simulated.cohort(60).assign(site=lambda d: d.id % 20)
    marker = "y1 ~ time + (1 | id)"
    event = "Surv(exit, status) ~ "
    term = jm.joint(marker, event + "cluster(site) + x", data, "time", baseline="exponential")
    argument = jm.joint(marker, event + "x", data, "time", baseline="exponential", cluster="site")
    pd.testing.assert_series_equal(term.bse, argument.bse)
    term = jm.glmm(f"{marker} + cluster(id)", data)
    pd.testing.assert_series_equal(term.bse, jm.glmm(marker, data, cluster="id").bse)
    with pytest.raises(jm.FormulaError, match="Keep one"):
        jm.glmm(f"{marker} + cluster(id)", data, cluster="site")


def test_ordered_numbers_are_an_ordinal_response():
    data = GROUPS.assign(y=pd.qcut(GROUPS.y, 3, labels=False))
    fits = [jm.glmm(f"{left} ~ x + (1 | g)", data, "ordinal") for left in ("ordered(y)", "y")]
    pd.testing.assert_series_equal(fits[0].params, fits[1].params)


@pytest.mark.parametrize(
    "text",
    [
        "I(log(z) > 1)",
        "I(log(z) != 0)",
        "I(!(log(z) > 1))",
        "I(log(z) > 1 & z < 0)",
        "I(log(z) > 1 | z > 0)",
        "ifelse(log(z) > 1, 1, 0)",
        "factor(log(z) > 1)",
        "factor(sqrt(z))",
    ],
)
def test_what_is_na_in_r_is_refused(text):
    with pytest.raises(jm.DataError, match="undefined"):
        build(text, SIGNED)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I(log(z) > 1 & z > 0)", [0, 0, 1]),
        ("I(log(z) > 1 | z < 0)", [1, 0, 1]),
        ("ifelse(z > 0, log(z), 0)", [0, 0, np.log(9)]),
        ("I(log(z) %in% 0)", [0, 1, 0]),
    ],
)
def test_an_undefined_value_that_decides_nothing_is_harmless(text, expected):
    np.testing.assert_allclose(build(text, SIGNED).iloc[:, 1], expected)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.text("aT1_. (),'\"\\é\u093f-%", min_size=1, max_size=6))
def test_any_name_or_label_can_be_pasted(name):
    text = f"I({spelled(name)} == {name!r})"
    assert tokenize(join(tokenize(text))) == tokenize(text)
    column = np.where(DATA.k == 0, name, "other label")
    assert list(build(text, pd.DataFrame({name: column})).iloc[:, 1]) == list(DATA.k == 0)
