"""Checks, shares of variance and simulations of models whose dispersion varies."""

import ast

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import jointmix as jm
from jointmix.diagnostics.spread import BY_GROUP, WITH_MEAN, outlyingness, pair_products
from tests import simulated
from tests.support import arguments_of, fit_of, grouped


def study(seed, by_group=0.0, with_x=0.0):
    rng, g = np.random.default_rng(seed), np.arange(900) // 6
    x, (level, spread) = rng.normal(size=900), rng.normal(size=(2, 150))
    noise = rng.normal(size=900) * np.exp(by_group * spread[g] + with_x * x)
    return pd.DataFrame({"g": g, "x": x, "y": 2 * x + level[g] + noise})


def pasted(remedy):
    name, _, value = remedy.partition("=")
    return {name: ast.literal_eval(value)}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=12))
def test_every_pair_in_a_group_counts_once(groups):
    group = np.array(groups)
    scores = np.random.default_rng(0).normal(size=(len(group), 1))
    pairs = np.tril(np.equal.outer(group, group), -1) / np.sqrt(np.bincount(group))[group, None]
    np.testing.assert_allclose(pair_products(scores, group), scores * (pairs @ scores), atol=1e-12)


def test_scores_have_a_mean_of_zero_for_any_distribution():
    edges = np.array([0, 0.3, 0.35, 0.9, 1])
    assert np.diff(edges) @ outlyingness(edges[:-1], edges[1:]) == pytest.approx(0, abs=1e-15)


@pytest.mark.parametrize(("check", "fault"), [(BY_GROUP, {"by_group": 0.5}), (WITH_MEAN, {"with_x": 0.4})])
def test_uneven_spread_is_flagged_and_its_remedy_cures_it(check, fault):
    data = study(0, **fault)
    row = jm.glmm("y ~ x + (1 | g)", data).check_model().set_index("check").loc[check]
    assert row.flagged
    assert not jm.glmm("y ~ x + (1 | g)", data, **pasted(row.remedy)).check_model().flagged.any()


def test_a_remedy_spells_awkward_names():
    data = study(0, with_x=0.4).rename(columns={"x": "the dose", "g": "the id"})
    table = jm.glmm("y ~ `the dose` + (1 | `the id`)", data).check_model().set_index("check")
    assert pasted(table.remedy[WITH_MEAN]) == {"dispersion": "~ 1 + `the dose` + (1 | `the id`)"}


def test_a_marker_s_remedy_names_it():
    arguments = arguments_of("variability") | {"event": simulated.EVENT, "dispersion": None}
    data = simulated.cohort(300, 1, sds=(1, 0), noise=0)
    data["y1"] += np.random.default_rng(0).normal(size=len(data)) * (0.2 + data.id % 2)
    row = jm.joint(**arguments | {"data": data}).check_model().set_index("check").loc[BY_GROUP]
    assert pasted(row.remedy) == {"dispersion": {"y1": "~ 1 + (1 | id)"}}


def test_even_spread_gives_even_p_values():
    tables = pd.concat(jm.glmm("y ~ x + (1 | g)", study(seed)).check_model() for seed in range(30))
    p_values = tables.p_value[tables.check.isin([BY_GROUP, WITH_MEAN])]
    assert (p_values < 0.01).sum() <= 2
    assert 0.3 < (p_values < 0.5).mean() < 0.7


def test_the_residual_variance_is_averaged_over_rows_and_groups():
    fit, data = fit_of("location_scale"), grouped()
    p = fit.params
    log_sd = p["dispersion: Intercept"] + p["dispersion: x"] * data.x
    residual = np.exp(2 * log_sd + 2 * p["sd(dispersion: Intercept)"] ** 2).mean()
    between, fixed = p["sd(Intercept)"] ** 2, (p["t"] * data.t + p["x"] * data.x).var(ddof=0)
    assert fit.icc().estimate.tolist() == pytest.approx([between / (between + residual)], rel=1e-8)
    shares = np.array([fixed, fixed + between]) / (fixed + between + residual)
    assert fit.r_squared().tolist() == pytest.approx(shares, rel=1e-8)


def test_other_families_average_it_on_the_link_s_scale():
    data = grouped().assign(w=lambda d: 1 + d.g % 3)
    options = {"dispersion": "~ t", "weights": "w", "weight_type": "frequency"}
    for response, family in (("counts", "negative_binomial"), ("share", "beta")):
        fit = jm.glmm(f"{response} ~ t + x + (1 | g)", data, family, **options)
        p, mean = fit.params, np.average(data[response], weights=data.w)
        own = np.exp(p["dispersion: Intercept"] + p["dispersion: t"] * data.t)
        if family == "beta":
            by_row = special.polygamma(1, mean * own) + special.polygamma(1, (1 - mean) * own)
        else:
            by_row = np.log1p(1 / mean + 1 / own)
        between = p["sd(Intercept)"] ** 2
        share = between / (between + np.average(by_row, weights=data.w))
        assert fit.icc().estimate.item() == pytest.approx(share, rel=1e-8)


def test_a_factor_of_the_dispersion_alone_has_no_share():
    fit = jm.glmm("uneven ~ t", grouped(), dispersion="~ (1 | g)")
    assert fit.r_squared().marginal == fit.r_squared().conditional
    with pytest.raises(jm.FormulaError, match="no random term in its mean"):
        fit.icc()


def test_stated_dispersions_are_simulated():
    plan = pd.DataFrame({"g": np.arange(60_000) // 200, "x": np.arange(60_000) % 2})
    params = {
        "Intercept": 1,
        "dispersion: Intercept": -1,
        "dispersion: x": 0.5,
        "sd(Intercept)": 2,
        "sd(dispersion: Intercept)": 0.4,
        "cor(Intercept, dispersion: Intercept)": -0.6,
    }
    drawn = jm.simulate("y ~ (1 | g)", dispersion="~ x + (1 | g)", data=plan, params=params)
    log_sds = np.log(drawn.groupby(["g", "x"]).y.std()).unstack()
    assert log_sds.mean().tolist() == pytest.approx([-1, -0.5], abs=0.07)
    assert log_sds[0].std() == pytest.approx(0.4, abs=0.05)
    assert log_sds[0].corr(drawn.groupby("g").y.mean()) == pytest.approx(-0.6, abs=0.11)


def test_a_stated_link_to_the_dispersion_drives_the_events():
    plan = pd.DataFrame({"id": np.arange(80_000) // 20, "t": 0.0, "exit": 1.0, "died": 0})
    params = {
        "y: Intercept": 0,
        "dispersion: y: Intercept": 0.5,
        "sd(Intercept)": 1,
        "sd(dispersion: Intercept)": 0.6,
        "baseline: Intercept": -1.5,
        "event: dispersion(y)": 1.5,
    }
    drawn = jm.simulate(
        markers="y ~ (1 | id)",
        event="Surv(exit, died) ~ dispersion(y)",
        dispersion="~ (1 | id)",
        time="t",
        baseline="exponential",
        data=plan,
        params=params,
    ).groupby("id")
    log_sd = 0.5 + 0.6 * special.ndtri((np.arange(1000) + 0.5) / 1000)
    risk = -np.expm1(-np.exp(-1.5 + 1.5 * log_sd))
    died = drawn.died.first() == 1
    assert died.mean() == pytest.approx(risk.mean(), abs=0.025)
    # The log of an SD from 20 values is low by 1 / 38.
    assert np.log(drawn.y.std()[died]).mean() + 1 / 38 == pytest.approx(
        np.average(log_sd, weights=risk), abs=0.045
    )
