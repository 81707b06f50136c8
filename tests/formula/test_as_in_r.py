"""Operators, knots and powers. The expected numbers are those of R 4.4."""

import itertools

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jointmix as jm
from jointmix.formula.functions import LEARNED
from jointmix.formula.parse import parse
from tests.formula.test_design import build

VISITS = pd.DataFrame({"x": [0.0] * 6 + [2] * 2 + [6] * 5 + [12] + [18] * 4})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 * x %% 3", [2, 4, 2, 4, 2]),
        ("12 / x %% 3", [12, 6, 12, 6, 12]),
        ("2 * x %/% 3", [0, 0, 2, 2, 4]),
        ("x %/% 2 %% 2", [0, 1, 0, 0, 1]),
        ("-x %% 3", [2, 1, 2, 1, 2]),
        ("x %% 2^2", [1, 2, 0, 1, 3]),
        ("x %% -3 * 2", [-4, -2, -4, -2, -4]),
        ("x + 1 %in% c(1, 5)", [2, 3, 5, 6, 8]),
        ("2 * x %in% c(2, 4)", [0, 2, 2, 0, 0]),
        ("!x %in% 1:2", [0, 0, 1, 1, 1]),
        ("x %in% -1:2", [1, 1, 0, 0, 0]),
        ("x %in% c(1, 4:6)", [1, 0, 1, 1, 0]),
        ("x %in% 1:2 + 3", [4, 4, 3, 3, 3]),
        ("x %in% 4", [0, 0, 1, 0, 0]),
        ("x * !x - 2", [0, 2, 0, 0, 0]),
        ("x %in% 1:2 == FALSE", [0, 0, 1, 1, 1]),
        ("-x^2 %% 5", [4, 1, 4, 0, 1]),
        ("x %in% seq(1, 7, by=3)", [1, 0, 1, 0, 1]),
    ],
)
def test_operators_bind_as_in_r(text, expected):
    assert list(build(f"I({text})", pd.DataFrame({"x": [1, 2, 4, 5, 7]})).iloc[:, 1]) == expected


def test_pythons_operators_bind_as_in_python():
    assert list(build("I(2 * x % 3) + I(2 * x // 3)", pd.DataFrame({"x": [2]})).iloc[0]) == [1, 1, 1]


@pytest.mark.parametrize(
    ("text", "named"),
    [("I(x:z)", r"write `\*`"), ("I(x %in% 1:1e9)", "range must"), ("a + b %in% a", "write `a:b`")],
)
def test_what_has_no_meaning_here_is_named(text, named):
    with pytest.raises((jm.FormulaError, jm.DataError), match=named):
        build(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ns(x, 4)", [0.13913043, 0.56582406, 0.2471183, 0.0479272]),
        ("ns(x, 7)", [0.0, 0.0, 0.07022774, 0.41066743, 0.41088426, 0.07509699, 0.03312358]),
        ("bs(x, df=6)", [0.0, 0.0, 0.13913043, 0.54086957, 0.312, 0.008]),
        ("ns(x, knots=c(6, 6))", [0.42095986, 0.36641362, 0.12929319]),
    ],
)
def test_tied_knots_are_placed_as_in_r(text, expected):
    np.testing.assert_allclose(build(f"0 + {text}", VISITS).iloc[13], expected, atol=1e-8)


def test_knots_that_all_fall_on_a_boundary_move_to_the_distinct_values():
    assert LEARNED["ns"].learn(np.array([0.0] * 20 + [1, 2, 3]), 3)["knots"] == [1, 2]


def labels(text):
    return [":".join(factor.label for factor in term) or "1" for term in parse(f"~ {text}", "formula").terms]


SUMS = st.lists(st.sampled_from(["a", "b", "c", "d", "b:a", "c:d"]), min_size=1, max_size=4).map(" + ".join)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(SUMS, st.integers(1, 5))
def test_a_power_has_the_terms_and_order_of_all_its_products(base, power):
    text = f"({base})**{power}"
    assert labels(text) == list(map(str, formulaic.Formula(text)))


def test_designs_below_the_limit_are_expanded():
    names = [f"a_covariate_with_a_long_name_{k}" for k in range(999)]
    assert labels(" + ".join(names)) == ["1", *names]
    products = {":".join(some) for size in range(1, 10) for some in itertools.combinations("abcdefghi", size)}
    assert set(labels(f"({' + '.join('abcdefghi')})^9")) == {"1", *products}


@pytest.mark.parametrize(
    "text",
    [
        "x^1000000000",
        "(x + z)^1000000000",
        "x^" + "9" * 400,
        f"({' + '.join(f'v{k}' for k in range(500))})^2",
        f"({' + '.join(f'v{k}' for k in range(40))})^40",
    ],
    ids=["one", "two", "digits", "wide", "deep"],
)
def test_an_enormous_expansion_is_refused(text):
    with pytest.raises(jm.FormulaError, match="too many terms"):
        labels(text)
