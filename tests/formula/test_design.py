import formulaic
import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from jointmix.data.columns import Labels
from jointmix.data.table import Table
from jointmix.formula.design import Design, learn
from jointmix.formula.parse import parse

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RNG.random(40),
        "z": RNG.random(40),
        "a": list("pqrp" * 10),
        "b": list("uuvvu" * 8),
        "k": RNG.integers(0, 3, 40),
    }
)


class Rows(Table):
    __getitem__ = Table.column

    def is_text(self, name):
        return isinstance(self.column(name), Labels)

    def is_logical(self, name):
        return self.series(name).dtype == bool


def build(text, data=DATA, new=None, dtype=float):
    formula, states = parse(f"~ {text}", "formula"), {}
    for factor in formula.factors():
        factor.check_functions()
    learn(formula.factors(), Rows(data), states)
    design, columns = Design(formula.terms, states), new or Rows(data)
    return pd.DataFrame(
        design.matrix(columns, len(columns[next(iter(formula.variables))]), str, dtype), columns=design.names
    )


@pytest.mark.parametrize(
    "text",
    [
        "a * b",
        "a:b",
        "0 + a:b",
        "a + b - 1",
        "x:a",
        "a / b",
        "(a + b + x) ** 2",
        "C(k) * x + I(x ** 2) + I(x > 0.5)",
        "bs(x, df=5) + poly(z, 2) + scale(x)",
        "np.log(x):a",
    ],
)
def test_columns_and_names_are_those_of_formulaic(text):
    pd.testing.assert_frame_equal(build(text), pd.DataFrame(formulaic.model_matrix(text, DATA)).astype(float))


def test_natural_splines_are_those_of_r():
    # R 4.5: splines::ns(c(0, 1, 2, 4, 7, 11), df = 3)[c(2, 5), ]
    expected = [[-0.1196921870, 0.3337588212, -0.20315754334], [0.4658718926, 0.3534500406, 0.07678196284]]
    np.testing.assert_allclose(
        build("0 + ns(x, 3)", pd.DataFrame({"x": [0, 1, 2, 4, 7, 11]})).iloc[[1, 4]], expected, atol=1e-9
    )


def test_a_frozen_design_is_linear_past_a_natural_spline_and_ignores_other_rows():
    text = "ns(x, 3) + poly(x, 2) + scale(x)"
    np.testing.assert_allclose(build(text, new={"x": DATA.x.to_numpy()[[7]]}), build(text).iloc[[7]])
    np.testing.assert_allclose(
        np.diff(build("ns(x, 3)", new={"x": np.array([2.0, 3, 4])}), 2, axis=0), 0, atol=1e-12
    )


@pytest.mark.parametrize(
    "text",
    [
        "ns(x, 4)",
        "bs(x, df=5)",
        "poly(x, 3)",
        "log(x + 1) + sqrt(x) + I((x - 2)^3)",
        "abs(x - 0.5) + pmax(x, 0.3) + scale(exp(x))",
    ],
)
def test_the_complex_step_gives_the_slope(text):
    x = np.array([0.1, 0.45, 0.8, 1.7])
    expected = (build(text, new={"x": x + 1e-6}) - build(text, new={"x": x - 1e-6})) / 2e-6
    np.testing.assert_allclose(
        build(text, new={"x": x - 1e-40j}, dtype=complex).to_numpy().imag / -1e-40, expected, atol=1e-6
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I(x^2 * 3)", DATA.x**2 * 3),
        ("I(-x^2)", -(DATA.x**2)),
        ("I(x > 0.5 & a == 'p' | !(z < 0.9))", (DATA.x > 0.5) & (DATA.a == "p") | (DATA.z >= 0.9)),
        ("I(a %in% c('p', 'q'))", DATA.a != "r"),
        ("ifelse(k != 1, x, 0)", DATA.x * (DATA.k != 1)),
        ("log(`my x` + a.b + class)", np.log(3 * DATA.x)),
        ("C(b, ref='v')", DATA.b == "u"),
    ],
)
def test_expressions(text, expected):
    data = DATA.assign(**dict.fromkeys(["my x", "a.b", "class"], DATA.x))
    np.testing.assert_allclose(build(text, data).iloc[:, 1], expected * 1.0)


@pytest.mark.parametrize(
    "text",
    [
        "I(__import__('os').getcwd())",
        "eval('1')",
        "I(x.__class__())",
        "I(x[0])",
        "I([y for y in x])",
        "{x}",
        "np.load(x)",
        "log(*x)",
        "I(9^9^9^9 * x)",
    ],
)
def test_nothing_else_runs(text):
    with pytest.raises((jm.FormulaError, jm.DataError)):
        build(text)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("x +* z", "Cannot read"),
        ("(x", "brackets"),
        ("x | a", "in brackets"),
        ("x > 2", r"I\(\.\.\.\)"),
        ("lgo(x)", "Did you mean `log`"),
        ("log(ns(x, 2))", "several columns"),
        ("ns(x, knots=[5])", "between"),
        ("ns(x, 3, nope=1)", "arguments"),
        ("log(a)", "text"),
        ("I(a == 's')", "not among"),
        ("x:(1 | a)", "interaction"),
        ("x + (z - 1)", "outside the brackets"),
        ("(0 + a)", "outside the brackets"),
        ("x - offset(z)", "cannot be subtracted"),
        (" * ".join(f"v{k}" for k in range(30)), "too many"),
    ],
)
def test_mistakes_are_named(text, named):
    with pytest.raises((jm.FormulaError, jm.DataError), match=named):
        build(text)


def test_bars():
    formula = parse("y ~ x + (x || a/b) + (0 + z | factor(k)) + offset(log(z))", "formula")
    assert [(term.group, len(term.terms), term.correlated) for term in formula.random] == [
        (("a",), 2, False),
        (("a", "b"), 2, False),
        (("k",), 1, True),
    ]
    assert [offset.label for offset in formula.offsets] == ["log(z)"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("scale(x, center=2, scale=3)", (DATA.x - 2) / 3),
        ("scale(x, 1)", (DATA.x - 1) / np.sqrt(((DATA.x - 1) ** 2).sum() / 39)),
        ("scale(x, center=FALSE)", DATA.x / np.sqrt((DATA.x**2).sum() / 39)),
        ("scale(x, scale=FALSE)", DATA.x - DATA.x.mean()),
    ],
)
def test_scale_takes_the_arguments_of_r(text, expected):
    np.testing.assert_allclose(build(text).iloc[:, 1], expected)


@pytest.mark.parametrize("test", ["dose == 0.1", "dose <= 0.1", "dose %in% c(0.1, 7)", "!(0.1 < dose)"])
def test_a_number_in_single_precision_equals_what_was_typed(test):
    assert list(build(f"I({test})", pd.DataFrame({"dose": np.float32([0.1, 0.2])})).iloc[:, 1]) == [1, 0]


def test_a_share_lies_between_false_and_true():
    design = build("0 + on", DATA.assign(on=DATA.k > 0), {"on": np.array([0, 0.25, 1])})
    assert design.to_dict("list") == {"on[False]": [1, 0.75, 0], "on[True]": [0, 0.25, 1]}
