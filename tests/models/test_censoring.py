"""`censored()`: limits, a laboratory's marks, and what follows the fit."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import jointmix as jm
from tests.support import assert_same, pbc_fit

RIGHT = " ~ x + (1 | id)"
PLAIN = "censored(log(y), lower=log(50), upper=log(1000))"


@cache
def _loads():
    rng = np.random.default_rng(2)
    id = np.repeat(np.arange(60), 5)
    x = rng.normal(size=len(id))
    y = np.exp(5 + 0.5 * x + rng.normal(size=60)[id] + rng.normal(size=len(id))).round(1)
    cells = np.select([y <= 50, y >= 1000], ["<50", ">1000"], y.astype(str))
    return pd.DataFrame(
        {"id": id, "x": x, "y": y, "cells": cells, "ward": id // 6, "item": np.arange(300) % 7}
    )


def loads():
    return _loads().copy()


@cache
def plain_fit():
    return jm.glmm(PLAIN + RIGHT, loads())


def test_pbc_with_a_quarter_of_bilirubin_below_the_limit():
    """The log-likelihood is that of an even grid with a step of 0.04 SDs, at these estimates."""
    fit = pbc_fit(
        markers="censored(log(bili), lower=log(0.75)) ~ year + (year | id)",
        event="Surv(years, status == 2) ~ age + value(bili)",
    )
    assert fit.llf == pytest.approx(-1907.3601, abs=0.01)
    np.testing.assert_allclose(
        (fit.params[:4] - [0.39933, 0.18587, 0.06274, 1.33751]) / fit.bse[:4], 0, atol=0.02
    )
    assert "479 values at or below a limit" in fit.summary()


def test_with_no_random_term_it_is_tobit_regression():
    data = loads()
    y = np.log(data.y)

    def loss(p):
        normal = stats.norm(p[0] + p[1] * data.x, np.exp(p[2]))
        tails = [normal.logcdf(np.log(50)), normal.logsf(np.log(1000))]
        return -np.select([data.y <= 50, data.y >= 1000], tails, normal.logpdf(y)).sum()

    best = optimize.minimize(loss, [5, 0, 0])
    assert jm.glmm(f"{PLAIN} ~ x", data).llf == pytest.approx(-best.fun, abs=1e-4)


@pytest.mark.parametrize(
    "left",
    [
        "censored(log(cells))",
        "censored(log(cells), lower=log(50))",
        "censored(log(y), log(50), log(1000))",
        "censored(log(zeroed), lower=log(low), upper=log(high))",
        "censored(log(single / 0.7), lower=log(50), upper=log(1000))",
    ],
)
def test_every_way_of_writing_the_limits_gives_one_fit(left):
    data = loads()
    # A blank limit is no limit, and single precision puts 50 × 0.7 a little above itself.
    data = data.assign(
        zeroed=data.y.where(data.y > 50, 0),
        low=np.where(data.y <= 50, 50, np.nan),
        high=1000,
        single=np.nextafter((data.y.clip(50, 1000) * 0.7).astype(np.float32), np.float32(300)),
    )
    assert_same(jm.glmm(left + RIGHT, data), plain_fit())


def test_a_falling_transformation_turns_the_marks_over():
    fit = jm.glmm("censored(-log(cells))" + RIGHT, loads())
    assert fit.llf == pytest.approx(plain_fit().llf, abs=1e-3)
    again = fit.simulate().cells
    assert set(again[again.str.contains("<|>")]) == {"<50", ">1000"}


def test_lognormal_differs_by_the_jacobian_of_the_exact_values():
    data = loads()
    exact = data.y[data.y.between(50, 1000, inclusive="neither")]
    assert_same(plain_fit(), jm.glmm("censored(cells)" + RIGHT, data, "lognormal"), -np.log(exact).sum())


def test_limits_that_nothing_reaches_change_nothing():
    data = loads()
    with pytest.warns(jm.DataWarning, match=rf"lower limit \(-9\).*from {np.log(data.y.min()):.6g} to"):
        fit = jm.glmm("censored(log(y), lower=-9)" + RIGHT, data)
    expected = jm.glmm("log(y)" + RIGHT, data, reml=False)
    assert fit.llf == pytest.approx(expected.llf, abs=1e-6)


@pytest.mark.parametrize("more", ["(1 | ward)", "(1 | item)"])
def test_nested_and_crossed_factors(more):
    fit = jm.glmm(f"{PLAIN}{RIGHT} + {more}", loads(), integration="laplace")
    assert fit.llf > jm.glmm(PLAIN + RIGHT, loads(), integration="laplace").llf - 1e-4
    exact = jm.glmm(f"{PLAIN}{RIGHT} + {more}", loads())
    assert exact.llf == pytest.approx(fit.llf, abs=0.3)
    assert not exact.check_model().flagged.any()


@pytest.mark.parametrize(
    ("delimiter", "write", "options"),
    [
        (",", lambda text: text.replace("<", "< ").replace(">", "≥"), {}),
        (";", lambda text: text.replace(".", ","), {}),
        ("\t", lambda text: text.replace("1000", "1,000"), {}),
    ],
)
def test_an_export_as_it_is_saved(tmp_path, delimiter, write, options):
    data = loads()
    data.assign(cells=data.cells.map(write)).to_csv(tmp_path / "lab.csv", sep=delimiter, index=False)
    assert_same(
        jm.glmm("censored(log(cells))" + RIGHT, jm.read(tmp_path / "lab.csv", **options)), plain_fit()
    )


@pytest.mark.parametrize(("delimiter", "grouper", "decimal"), [(",", ",", "."), (";", ".", ",")])
def test_thousands_are_not_taken_for_decimals(tmp_path, delimiter, grouper, decimal):
    data = loads().assign(y=lambda d: (d.y * 100).round().clip(5000, 100_000))
    signs = np.select([data.y == 5000, data.y == 100_000], ["<", ">"], "")
    cells = [f"{sign}{y:,.0f}".replace(",", grouper) for sign, y in zip(signs, data.y, strict=True)]
    data.assign(cells=cells, x=data.id % 2).to_csv(tmp_path / "lab.csv", sep=delimiter, index=False)
    with pytest.raises(jm.DataError, match=r"`cells`.*decimal mark"):
        jm.glmm("censored(log(cells))" + RIGHT, jm.read(tmp_path / "lab.csv"))
    read = jm.read(tmp_path / "lab.csv", decimal=decimal)
    expected = jm.glmm("censored(log(y), log(5000), log(100000))" + RIGHT, read)
    assert_same(jm.glmm("censored(log(cells))" + RIGHT, read), expected)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 2**31))
def test_the_values_beyond_a_limit_do_not_matter(seed):
    data = loads()
    factor = np.exp(np.random.default_rng(seed).exponential(size=len(data)))
    data["y"] = np.select([data.y <= 50, data.y >= 1000], [data.y / factor, data.y * factor], data.y)
    assert jm.glmm(PLAIN + RIGHT, data).llf == pytest.approx(plain_fit().llf, abs=1e-9)


def test_residuals_say_which_rows_are_censored():
    table, data = plain_fit().residuals(), loads()
    assert (
        table.censored.tolist() == np.select([data.y <= 50, data.y >= 1000], ["below", "above"], "").tolist()
    )
    assert table.residual.isna().tolist() == (table.censored != "").tolist()
    assert plain_fit().residuals("quantile").residual.notna().all()


def test_simulated_values_are_censored_as_often():
    shares = [
        (fit.simulate(seed)[name].astype(str).str.startswith(("<50", "49.999", "50.0"))).mean()
        for fit, name in ((plain_fit(), "y"), (jm.glmm("censored(log(cells))" + RIGHT, loads()), "cells"))
        for seed in range(10)
    ]
    np.testing.assert_allclose(np.reshape(shares, (2, -1)).mean(axis=1), (loads().y <= 50).mean(), atol=0.04)


def test_a_marker_with_marks_and_limits_by_row_goes_through_everything(tmp_path):
    data = jm.datasets.load("pbc").query("id <= 100")
    data = data.assign(
        top=np.where(data.year < 2, 10, np.nan), bili=data.bili.astype(str).where(data.bili > 0.6, "<0.65")
    )
    marker = "censored(log(bili), upper=log(top)) ~ year + (1 | id)"
    fit = pbc_fit(data, markers=marker)
    again = fit.simulate()
    assert 0.05 < (again.bili == "<0.65").mean() < 0.3
    assert pbc_fit(again, markers=marker).converged
    fit.save(tmp_path / "fit.json", include_subjects=True)
    loaded = jm.load(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(loaded.residuals(), fit.residuals())
    patient = pd.DataFrame({"id": 1, "year": [0, 1], "age": 50, "trt": data.trt.iloc[0], "top": np.nan})
    below, at = (
        loaded.predict_risk(patient.assign(bili=value), horizon=[5]).risk.item() for value in ("<0.65", 0.65)
    )
    assert below < 0.9 * at


def test_censored_and_exact_values_cannot_be_compared():
    data = loads().assign(y=lambda d: d.y.clip(50, 1000))
    with pytest.raises(jm.DataError, match=r"different data.* and 0 of them are censored"):
        jm.compare(plain_fit(), jm.glmm("log(y)" + RIGHT, data, reml=False))
    table = jm.compare(jm.glmm(f"{PLAIN} ~ (1 | id)", data), plain_fit())
    assert table.p_value.iloc[1] < 1e-6


@pytest.mark.parametrize(
    ("left", "options", "message"),
    [
        ("censored(y, lower=60, upper=50)", {}, "lower limit of `y` .60. is not below the upper .50."),
        ("censored(log(y), lower=50)", {}, r"Every value of `log\(y\)` is at or beyond a limit"),
        ("censored(worded)", {}, "`worded` has 'undetectable' in row"),
        ("censored(log(y - 60), lower=0)", {}, r"`log\(y - 60\)` is infinite or undefined"),
        ("censored(y, lower=log(x))", {}, r"limit `log\(x\)` of `y` is undefined"),
        ("censored(y, left=50)", {}, "lower=..., upper=..."),
        ("log(censored(y, lower=50))", {}, "whole left side"),
        ("censored(y, lower=50)", {"family": "poisson"}, "continuous family.*`y` is poisson"),
        ("censored(y, lower=50)", {"family": "gamma", "hurdle": "~ 1"}, "`y` has `hurdle`"),
        ("censored(y, lower=50)", {"reml": True}, "REML is not defined with a censored"),
        ("censored(I(y - 60), lower=0)", {"family": "gamma"}, "positive numbers.*y - 60"),
        ("cells", {}, "`cells` is mostly numbers.*censored"),
    ],
)
def test_mistakes_are_named(left, options, message):
    data = loads().assign(worded=lambda d: d.cells.replace("<50", "undetectable"))
    with pytest.raises((jm.DataError, jm.FormulaError), match=message):
        jm.glmm(left + RIGHT, data, **options)


@pytest.mark.parametrize(
    "limits", ["y <= 50", "I(code == 1)", "flag", "code", "1 - flag", "lower=code == 1, upper=code == 2"]
)
def test_a_flag_is_not_taken_for_a_limit(limits):
    data = loads().assign(flag=lambda d: d.y <= 50, code=lambda d: (d.y <= 50) + 2 * (d.y >= 1000))
    with pytest.raises(jm.DataError, match="is a flag, but `lower` takes the limit itself"):
        jm.glmm(f"censored(log(y), {limits})" + RIGHT, data)


@pytest.mark.parametrize("limit", ["I(code)", "log10(least)"])
def test_limits_may_be_zero_and_one(limit):
    data = loads().assign(code=lambda d: d.id % 2, least=lambda d: 10 ** (d.id % 2))
    fit = jm.glmm(f"censored(log10(y / 20), {limit})" + RIGHT, data)
    assert f"{(data.y / 20 <= data.least).sum()} values at or below" in fit.summary()


def test_it_needs_a_limit_or_a_mark():
    with pytest.raises(jm.DataError, match="no limit, and no cell of `y` has a mark"):
        jm.glmm("censored(log(y))" + RIGHT, loads())


@pytest.mark.parametrize(
    ("left", "family", "named"),
    [
        ("censored(log(y), log(50), 1000)", "gaussian", r"upper limit \(1000\)"),
        ("censored(y, log(2), 1000)", "lognormal", r"lower limit \(0.693"),
    ],
)
def test_one_limit_on_the_wrong_scale_is_noticed(left, family, named):
    with pytest.warns(jm.DataWarning, match=named):
        jm.glmm(left + RIGHT, loads(), family)


@pytest.mark.parametrize("upper", ["log(1e6)", "13.8"])
def test_one_limit_may_go_unreached(upper):
    assert jm.glmm(f"censored(log(y), log(50), {upper})" + RIGHT, loads()).converged


@pytest.mark.parametrize(("sign", "power"), [("<", 1), (">", -1)])
def test_an_unmarked_row_is_simulated_with_the_commonest_limit(sign, power, tmp_path):
    data = loads()
    usual, rare = (f"{sign}{limit**power:g}" for limit in (50, 400))
    cells = (data.y**power).astype(str).mask(data.y <= 50, usual)
    old_assay = data.index[data.y < 400][:3]
    cells[old_assay] = rare
    jm.glmm("censored(log(cells))" + RIGHT, data.assign(cells=cells)).save(tmp_path / "fit.json", True)
    fit = jm.load(tmp_path / "fit.json")
    again = pd.concat([fit.simulate(seed).cells for seed in range(10)])
    assert set(again.index[again == rare]) <= set(old_assay)
    assert (again == usual).mean() == pytest.approx((cells == usual).mean(), abs=0.04)


@pytest.mark.parametrize("space", ["\u00a0", "\u202f", "  "])
def test_any_space_may_follow_a_mark(space, tmp_path):
    data = loads().assign(cells=lambda d: d.cells.str.replace("<", "<" + space))
    data.to_csv(tmp_path / "lab.csv", index=False)
    for table in (data, jm.read(tmp_path / "lab.csv")):
        assert_same(jm.glmm("censored(log(cells))" + RIGHT, table), plain_fit())


@pytest.mark.parametrize(("cell", "digits"), [(">750,000", 0), ("<0,05", 1), ("<５０", 1), ("5..2", 1)])
def test_the_cell_that_cannot_be_read_is_quoted(cell, digits):
    data = loads().assign(cells=lambda d: d.y.map(f"{{:.{digits}f}}".format).mask(d.index == 7, cell))
    with pytest.raises(jm.DataError, match=f"`cells` has '{cell}' in row 7"):
        jm.glmm("censored(log(cells))" + RIGHT, data)


def test_a_lognormal_response_has_its_residuals_on_a_log_axis():
    assert jm.glmm("y" + RIGHT, loads(), "lognormal").plot_residuals().axes[0].get_xscale() == "log"
