"""Weights, clusters, strata, changing covariates, pooling, folds and planning, with event histories."""

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from tests.estimation.test_parallel_histories import MODELS, each_model, fit_of, local, tables_of
from tests.histories import MOVES, illness_study
from tests.support import assert_same


def with_term(name, term):
    return {event: f"{formula} + {term}" for event, formula in MODELS[name]["event"].items()}


def copied(table, which):
    return pd.concat([table, table[which].assign(id=lambda d: d.id + 1000)], ignore_index=True)


@each_model
def test_a_frequency_weight_is_a_copy_of_the_history(name):
    tables = tables_of(name, lambda table: table.assign(w=1 + (table.id % 3 == 0)))
    weighted = fit_of(name, tables, weights="w", weight_type="frequency")
    assert_same(weighted, fit_of(name, tables_of(name, lambda table: copied(table, table.id % 3 == 0))))


@each_model
def test_copies_in_one_cluster_add_no_information(name):
    tables = tables_of(name, lambda table: table.assign(family=table.id, w=3.0))
    once = fit_of(name, tables, cluster="family")
    twice = fit_of(name, {key: copied(one, one.id > 0) for key, one in tables.items()}, cluster="family")
    assert_same(once, twice, llf_shift=once.llf, within=0.02)
    sampled = fit_of(name, tables, weights="w", weight_type="sampling", cluster="family")
    np.testing.assert_allclose(sampled.bse, once.bse, rtol=0.01)
    assert not np.allclose(once.bse, local(name).bse, rtol=0.01)


@each_model
def test_exponential_strata_are_a_covariate(name):
    tables = tables_of(name, lambda table: table.assign(site=table.id % 2))
    apart, shifted = (
        fit_of(name, tables, event=with_term(name, term), baseline="exponential")
        for term in ("strata(site)", "site")
    )
    assert apart.llf == pytest.approx(shifted.llf, abs=0.01)
    slopes = apart.params.index[apart.params.index.str.endswith(": x")]
    np.testing.assert_allclose(apart.params[slopes], shifted.params[slopes], atol=2e-3)


def test_strata_on_a_reset_clock_are_fits_of_their_own():
    rows = tables_of("states")["data"]
    plain = {move: formula.replace("~ x", "~ 1") for move, formula in MOVES.items()}
    stratified = {move: formula.replace("~ x", "~ strata(x)") for move, formula in MOVES.items()}
    whole = fit_of("states", {"data": rows}, event=stratified, clock="reset")
    parts = [fit_of("states", {"data": own}, event=plain, clock="reset") for _, own in rows.groupby("x")]
    assert whole.llf == pytest.approx(sum(part.llf for part in parts), abs=0.01)


@each_model
def test_a_covariate_that_changes_between_rows_is_a_step_in_time(name):
    tables = tables_of(name)
    key = list(tables)[-1]
    rows = tables[key]
    across = (rows.start < 2) & (rows.stop > 2)
    uneventful = {"after": rows.during} if "states" in name else {"admitted": 0, "died": 0}
    split = pd.concat(
        [rows.assign(stop=2.0, **uneventful)[across], rows.assign(start=rows.start.mask(across, 2.0))]
    )
    # A row cannot say what its covariates were before entry.
    options = {"time": "time", "delayed_entry": "conditional"}
    stepped = fit_of(name, tables, event=with_term(name, "I(1 * (time > 2))"), **options)
    changing = tables | {key: split.assign(later=1 * (split.start >= 2))}
    assert_same(fit_of(name, changing, event=with_term(name, "later"), **options), stepped)


@each_model
def test_pooling_follows_rubin_s_rules(name):
    fits = [
        fit_of(name, tables_of(name, lambda table, k=k: table.assign(x=table.x.mask(table.id % 20 == k, 1))))
        for k in range(3)
    ]
    pooled = jm.pool(fits)
    slopes = pooled.params.index[pooled.params.index.str.endswith(": x")]
    values, errors = (np.array([getattr(fit, key)[slopes] for fit in fits]) for key in ("params", "bse"))
    np.testing.assert_allclose(pooled.params[slopes], values.mean(axis=0))
    variance = (errors**2).mean(axis=0) + 4 / 3 * values.var(axis=0, ddof=1)
    np.testing.assert_allclose(pooled.bse[slopes] ** 2, variance)
    assert next(iter(MODELS[name]["event"])) in pooled.summary()
    with pytest.raises(jm.FormulaError, match="They differ in `clock`"):
        jm.pool([local(name), fit_of(name, tables_of(name), clock="forward")])


@pytest.mark.parametrize("name", ["joint recurrent", "joint states"])
def test_folds_score_the_same_subjects_about_as_the_whole_fit_does(name):
    tables, window = tables_of(name), {"landmark": 2, "horizon": 2}
    crossed = jm.cross_validate(**tables, **MODELS[name], **window, folds=3, baseline="weibull", threads=1)
    apparent = local(name).evaluate(**tables, **window, threads=1)
    counts = apparent.columns[apparent.columns.str.startswith("n_")]
    assert len(counts)
    np.testing.assert_array_equal(crossed[counts], apparent[counts])
    np.testing.assert_allclose(crossed.brier, apparent.brier, atol=0.02)
    assert (crossed.brier != apparent.brier).all()


def plan_of(name, n):
    rows = pd.DataFrame({"id": range(n), "x": np.arange(n) % 2, "start": 0.0, "stop": 6.0, "during": "well"})
    visits = rows[["id", "x"]].merge(pd.DataFrame({"time": np.arange(6.0)}), how="cross")
    return {"data": visits, "event_data": rows} if "joint" in name else {"data": rows}


@each_model
def test_a_planned_study_gives_back_its_parameters(name):
    params, plan = local(name).params, plan_of(name, 1500)
    drawn = jm.simulate(**plan, **MODELS[name], baseline="weibull", params=params)
    fit = fit_of(name, dict(zip(plan, drawn if "joint" in name else [drawn], strict=True)))
    assert fit.n_subjects == 1500
    assert (np.abs(fit.params - params) < 3.5 * fit.bse).all()


def test_planned_moves_are_as_frequent_as_in_a_study_drawn_without_the_package():
    n, rates = 4000, dict(zip(MOVES, (0.2, 0.05, 0.25, 0.3), strict=True))
    rows = illness_study(n, recovery=0.3)[1]
    params = {f"baseline: {move}: Intercept": np.log(rate) for move, rate in rates.items()}
    params |= {f"{move}: x": 0.4 * (move != "ill -> well") for move in MOVES}
    plan = plan_of("states", n)["data"].assign(stop=np.random.default_rng(1).uniform(4, 10, n))
    drawn = jm.simulate(data=plan, **MODELS["states"], baseline="exponential", params=params)
    for move in MOVES:
        before, after = move.split(" -> ")
        found, expected = (((one.during == before) & (one.after == after)).sum() for one in (drawn, rows))
        assert abs(found - expected) < 3.5 * np.sqrt(found + expected)
