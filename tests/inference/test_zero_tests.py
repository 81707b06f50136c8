"""Tests, intervals and comparisons of a model for zeros, with few groups."""

import numpy as np
import pytest

import jointmix as jm
from benchmarks.response_levels import KINDS, TERMS

NAMES = ["Intercept", "arm", "x"]
ZERO_NAMES = [f"zero: {name}" for name in NAMES]
SEPARATE = {"covariance": "separate", "tolerance": 1e-4}


def by_name(fit):
    return fit.tidy().set_index(fit.params.index)


def drawn(name, seed=3):
    table = KINDS[name].draw(np.random.default_rng(seed), 8)[0]
    return table.assign(none=table.y == 0, half=np.arange(len(table)) % 2)


@pytest.mark.parametrize("name", ["hurdle-poisson", "hurdle-gamma", "hurdle-lognormal"])
@pytest.mark.parametrize(
    ("terms", "options"), [(TERMS, {}), ("arm + x + (1 | g/half)", {}), ("arm + x", {"cluster": "g"})]
)
def test_a_separate_hurdle_is_tested_as_a_logistic_model(name, terms, options):
    table = drawn(name)
    whole = by_name(KINDS[name].fit(table, terms, terms, **SEPARATE, **options))
    alone = by_name(jm.glmm(f"none ~ {terms}", table, "binomial", tolerance=1e-4, **options))
    for column in ("std_error", "p_value"):
        np.testing.assert_allclose(whole.loc[ZERO_NAMES, column], alone.loc[NAMES, column], rtol=0.02)
    assert whole.df["zero: arm"] == pytest.approx(alone.df["arm"], rel=0.02)


@pytest.mark.parametrize("dispersion", [None, "~ arm", "~ (1 | g)"])
def test_its_amounts_are_tested_as_if_the_zeros_were_not_there(dispersion):
    table, options = drawn("hurdle-gamma"), SEPARATE | {"dispersion": dispersion}
    whole = by_name(KINDS["hurdle-gamma"].fit(table, **options))
    amounts = by_name(jm.glmm(f"y ~ {TERMS}", table[~table.none], "gamma", **options))
    zeros = by_name(jm.glmm(f"none ~ {TERMS}", table, "binomial"))
    columns = ["df", "ci_low", "ci_high"]
    np.testing.assert_allclose(whole.loc[amounts.index, columns], amounts[columns], rtol=0.02, atol=2e-3)
    own = [*ZERO_NAMES, "sd(zero: Intercept)"]
    np.testing.assert_allclose(whole.loc[own, columns], zeros[columns], rtol=0.02, atol=2e-3)


def test_a_likelihood_ratio_for_the_zeros_is_that_of_the_logistic_model():
    table, terms = drawn("hurdle-gamma"), ("x + (1 | g)", TERMS)
    whole = jm.compare(*(KINDS["hurdle-gamma"].fit(table, zero_terms=one, **SEPARATE) for one in terms))
    alone = jm.compare(*(jm.glmm(f"none ~ {one}", table, "binomial") for one in terms))
    assert "from F" in whole.note.iloc[1]
    assert whole.p_value.iloc[1] == pytest.approx(alone.p_value.iloc[1], rel=0.02)


@pytest.mark.parametrize("options", [{}, {"covariance": "separate"}])
def test_inflation_of_counts_that_are_never_zero_is_tested_as_a_hurdle(options):
    table = drawn("hurdle-poisson")
    table["y"] = np.where(table.none, 0, np.random.default_rng(0).poisson(30 + 3 * table.g))
    inflated, hurdle = (
        by_name(KINDS[f"{one}-poisson"].fit(table, **options)) for one in ("inflated", "hurdle")
    )
    assert inflated.df["zero: arm"] < 10
    np.testing.assert_allclose(inflated.df, hurdle.df, rtol=0.02)
