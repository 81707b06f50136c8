"""The curves from the data against R's, and the fitted ones against those in large studies."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jointmix as jm
from jointmix.prediction.curves.stand_ins import StandIns
from tests import histories, simulated
from tests.support import cohort_fit, start_stop


def test_cumulative_incidence_against_survfit(pbc):
    subjects = pbc.groupby("id").first()
    events = {"transplant": "Surv(years, status == 1) ~ sex", "death": "Surv(years, status == 2) ~ sex"}
    table = jm.survival(events, subjects).marginal_survival("sex", kind="risk", times=6)
    # survival 3.8: summary(survfit(Surv(years, factor(status)) ~ sex), times = 6), pstate and std.err.
    risks, errors = (
        np.array([0.06282096939, 0.29342121418, 0.08518518519, 0.50000000000]),
        np.array([0.01476273610, 0.02764933624, 0.04707331481, 0.08333333333]),
    )
    assert table.aalen_johansen.tolist() == pytest.approx(risks)
    reach = np.log(np.log1p(-table.ci_high) / np.log1p(-risks))
    assert (reach * (1 - risks) * -np.log1p(-risks) / 1.959964).tolist() == pytest.approx(errors, rel=1e-5)


def test_with_no_censoring_the_curves_are_plain_shares():
    rows = histories.illness_study(200, recovery=0.3)[1]
    fit = jm.survival(histories.MOVES, rows, id="id", state="during", baseline="exponential")
    states = fit.marginal_survival(kind="states", times=3.5).set_index("state").aalen_johansen
    living = rows[(rows.start <= 3.5) & (rows.stop > 3.5)].during.value_counts() / 200
    assert states.to_dict() == pytest.approx({**living, "dead": 1 - living.sum()})
    rows = histories.recurrent_study(100)[1]
    fit = jm.survival(histories.RECURRENT, rows, id="id", recurrent="admission", baseline="weibull")
    counts = fit.marginal_survival(kind="events", times=2.5).aalen_johansen
    assert counts.tolist() == pytest.approx(rows[rows.stop <= 2.5][["admitted", "died"]].sum() / 100)


def test_a_right_model_follows_each_groups_incidence_despite_late_entry():
    data = simulated.cohort(12_000, 1, latest_entry=4, other_cause=0.05, visits=3)
    events = {
        name: f"Surv(entry, exit, status == {code}) ~ x + value(y1)" for code, name in enumerate("ab", 1)
    }
    table = cohort_fit(data, event=events).marginal_survival("x", kind="risk", start=1)
    assert (table.fitted - table.aalen_johansen).abs().max() < 0.025


def test_the_fitted_curve_follows_a_covariate_that_changes_at_any_time():
    rng, ids = np.random.default_rng(0), np.arange(20_000)
    switch, budget = rng.uniform(0, 5, len(ids)), rng.exponential(size=len(ids))
    time = np.where(budget < 0.05 * switch, budget / 0.05, switch + budget - 0.05 * switch)
    before = pd.DataFrame(
        {"id": ids, "start": 0.0, "stop": np.minimum(time, switch), "died": time < switch, "on": 0}
    )
    after = pd.DataFrame({"id": ids, "start": switch, "stop": np.minimum(time, 6), "died": time < 6, "on": 1})
    rows = pd.concat([before, after[time > switch]])
    fit = jm.survival("Surv(start, stop, died) ~ on", rows, id="id", baseline="exponential")
    table = fit.marginal_survival()
    assert (table.fitted - table.kaplan_meier).abs().max() < 0.008
    with pytest.raises(jm.FormulaError, match="`on` changes during follow-up"):
        fit.marginal_survival("on")


def test_a_group_has_no_curve_after_its_last_exit(pbc):
    subjects = pbc.groupby("id").first()
    fit = jm.survival("Surv(years, status == 2) ~ sex", subjects)
    assert fit.marginal_survival("sex").groupby("sex").time.max().equals(subjects.groupby("sex").years.max())
    assert fit.marginal_survival("sex", times=14.2).fitted.isna().tolist() == [False, True]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 400), st.integers(1, 60), st.integers(1, 50), st.integers(0, 9))
def test_stand_ins_keep_the_weight_and_are_exact_for_few_patterns(n, n_patterns, most, seed):
    rng = np.random.default_rng(seed)
    features, weights = rng.normal(size=(n_patterns, 3))[rng.integers(n_patterns, size=n)], rng.random(n)
    found = StandIns.of(features, weights, most)
    assert found.cell[found.chosen].tolist() == list(range(len(found.chosen)))
    assert len(found.chosen) <= most
    assert found.weights.sum() == pytest.approx(weights.sum())
    if n_patterns <= most:
        np.testing.assert_array_equal(features[found.chosen][found.cell], features)


def test_start_stop_rows_are_not_taken_for_subjects():
    rows = start_stop(simulated.cohort(60, 1))
    for options in ({}, {"cluster": "id"}):
        table = rows if options else rows.sort_values(["id", "start"], ignore_index=True)
        with pytest.raises(jm.DataError, match=r"60 rows start where .* as `id`"):
            jm.survival("Surv(start, stop, ended) ~ switched", table, **options)


def test_under_sampling_weights_the_curve_is_weighted_and_has_no_band(pbc):
    subjects = pbc.groupby("id").first().assign(weight=lambda table: 1 + table.trt)
    sampled, counted = (
        jm.survival(
            "Surv(years, status == 2) ~ age", subjects, weights="weight", weight_type=kind
        ).marginal_survival()
        for kind in ("sampling", "frequency")
    )
    np.testing.assert_allclose(sampled.kaplan_meier, counted.kaplan_meier)
    assert sampled.ci_low.isna().all()
    assert counted.ci_low.notna().all()
