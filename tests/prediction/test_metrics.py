import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jointmix as jm
from tests import simulated
from tests.support import cohort_fit, pbc_fit, with_gaps

PBC = jm.datasets.load("pbc").drop_duplicates("id")
BY_AGE = special.expit(-2 + 0.04 * (PBC.age - 50))
RISK = special.expit(special.logit(BY_AGE) + np.log(PBC.bili))


def test_against_risk_regression():
    # riskRegression 2026.3.11: Score(..., times = 7) on those with years > 2.
    full, age = (
        jm.evaluate_risks(risk, PBC.years, PBC.status == 2, landmark=2, horizon=5) for risk in (RISK, BY_AGE)
    )
    np.testing.assert_allclose(full[["auc", "brier"]], [[0.8584497580, 0.1531232138]], rtol=1e-8)
    np.testing.assert_allclose(full[["auc_se", "brier_se"]], [[0.03091714725, 0.01564813748]], rtol=2e-3)
    np.testing.assert_allclose(
        age.difference(full).iloc[0][["difference", "std_error"]].astype(float),
        [-0.2283608247, 0.04640339104],
        rtol=2e-3,
    )
    competing = jm.evaluate_risks(RISK, PBC.years, PBC.status, landmark=2, horizon=5, cause=2)
    np.testing.assert_allclose(competing[["auc", "brier"]], [[0.8434030506, 0.149397591]], rtol=1e-8)


def test_standard_errors_against_the_jackknife():
    def measures(rows):
        table = jm.evaluate_risks(
            RISK[rows], PBC.years[rows], PBC.status[rows], landmark=2, horizon=5, cause=2
        )
        return table.iloc[0]

    names, alive = ["auc", "brier", "observed_expected"], PBC.index[PBC.years > 2]
    left_out = np.array([measures(alive.drop(row))[names] for row in alive], dtype=float)
    np.testing.assert_allclose(
        measures(alive)[[f"{name}_se" for name in names]].astype(float),
        left_out.std(axis=0) * (len(alive) - 1) ** 0.5,
        rtol=0.03,
    )


def test_ties_with_the_landmark_and_the_horizon():
    time, status, risk = [1, 3, 3, 4, 2], [1, 1, 0, 1, 1], [0.9, 0.6, 0.7, 0.1, 0.8]
    row = jm.evaluate_risks(risk, time, status, landmark=1, horizon=2).iloc[0]
    assert (row.n_at_risk, row.n_events, row.auc) == (4, 2, 0.75)
    assert row.brier == pytest.approx(np.mean(np.square([0.4, 0.7, 0.1, 0.2])))


def test_a_window_that_nobody_reaches_has_no_measures():
    with pytest.warns(jm.DataWarning, match="followed that long"):
        table = jm.evaluate_risks(RISK, PBC.years, PBC.status == 2, landmark=2, horizon=50)
    assert table[["auc", "brier"]].isna().all(axis=None)


def test_risks_are_calibrated_in_new_data_with_two_causes():
    events = {name: f"Surv(entry, exit, status == {code}) ~ x" for code, name in ((1, "a"), (2, "b"))}
    one, other = (simulated.cohort(3000, seed, other_cause=0.04, latest_entry=3) for seed in (1, 2))
    table = cohort_fit(one, event=events).evaluate(other, 3, 4, confidence=0.999)
    np.testing.assert_allclose(table.observed_expected, 1, atol=0.15)
    bins = table.calibration
    assert bins.predicted.between(bins.observed_low, bins.observed_high).all()
    assert table.auc[0] > 0.7
    assert table.auc[1] < 0.62


def test_evaluate_uses_the_predictions_of_those_at_risk(plain, pbc):
    table, alive = plain.evaluate(pbc, [2, 5], 3), pbc[pbc.years > 5]
    risks, subjects = plain.predict_risk(alive, 5, horizon=3), alive.drop_duplicates("id")
    theirs = jm.evaluate_risks(
        risks.risk.to_numpy(), subjects.years, subjects.status == 2, landmark=5, horizon=3, ids=subjects.id
    )
    assert table.auc[1] == pytest.approx(theirs.auc[0])
    assert plain.evaluate(pbc, 5, 3).difference(theirs).difference.abs().max() < 1e-9
    roc = table.roc.query("landmark == 5")
    assert np.trapezoid(roc.sensitivity, 1 - roc.specificity) == pytest.approx(table.auc[1])


def test_cross_validation_predicts_each_subject_from_the_other_folds():
    data = simulated.cohort(200, 1)
    found = jm.cross_validate(
        simulated.MARKER,
        simulated.EVENT,
        data,
        "time",
        landmark=2,
        horizon=4,
        folds=4,
        seed=3,
        baseline="weibull",
    ).risks
    held_out = (np.random.default_rng(3).permutation(200) % 4 == 1)[data.id - 1]
    expected = cohort_fit(data[~held_out]).predict_risk(data[held_out & (data.exit > 2)], 2, horizon=4)
    assert len(found) == data[data.exit > 2].id.nunique()
    np.testing.assert_allclose(found.set_index("id").risk[expected.id], expected.risk, atol=1e-3)


def test_series_are_matched_by_their_index(pbc):
    first, window = pbc.drop_duplicates("id").set_index("id"), {"landmark": 0, "horizon": 5}
    risk, died = first.bili / first.bili.max(), first.status == 2
    expected = jm.evaluate_risks(risk, first.years, died, **window).auc[0]
    assert jm.evaluate_risks(risk.sort_values(), first.years, died, **window).auc[0] == pytest.approx(
        expected
    )
    with pytest.raises(jm.DataError, match="indexes"):
        jm.evaluate_risks(risk.sort_values(), first.years, died.to_numpy(), **window)


def test_a_group_with_no_events_has_the_exact_binomial_limit():
    risk = np.linspace(0.01, 0.6, 90)
    scores = jm.evaluate_risks(risk, np.where(risk > 0.45, 1, 9), np.ones(90), landmark=0, horizon=5)
    lowest = scores.calibration.iloc[0]
    assert [lowest.n, lowest.observed, lowest.observed_low] == [30, 0, 0]
    assert lowest.observed_high == pytest.approx(stats.binomtest(0, 30).proportion_ci().high)
    assert scores.auc[0] == 1
    assert np.isnan(scores.auc_low[0])


def test_copies_within_a_cluster_add_no_precision(plain, pbc):
    copies = pd.concat([pbc.assign(family=pbc.id, id=pbc.id + 1000 * copy) for copy in range(3)])
    once, thrice = plain.evaluate(pbc, 2, 3), pbc_fit(copies, cluster="family").evaluate(copies, 2, 3)
    errors = ["auc_se", "brier_se", "observed_expected_se"]
    np.testing.assert_allclose(thrice[errors], once[errors], rtol=0.01)


def test_windows_between_inspections_are_calibrated():
    data = simulated.cohort(3000, 2)
    fit = cohort_fit(data, event="Surv(left, right, type='interval') ~ x")
    np.testing.assert_allclose(fit.evaluate(data, [2, 2.6], [0.5, 1.5]).observed_expected, 1, atol=0.15)


def test_new_data_may_lack_a_status_label_but_not_misspell_one(pbc, tmp_path):
    data = pbc.assign(ending=np.array(["alive", "transplant", "dead"])[pbc.status])
    pbc_fit(data, event="Surv(years, ending in ['dead', 'transplant']) ~ value(bili)").save(
        tmp_path / "m.json"
    )
    fit, coded = jm.load(tmp_path / "m.json"), pbc_fit(event="Surv(years, status > 0) ~ value(bili)")
    new, when = data[data.status != 1], {"landmark": 2, "horizon": 3}
    assert fit.evaluate(new, **when).brier[0] == pytest.approx(coded.evaluate(new, **when).brier[0])
    with pytest.raises(jm.DataError, match="'dead' is not among the labels"):
        fit.evaluate(data.replace("dead", "died"), **when)


def test_a_gap_is_not_time_at_risk():
    model = with_gaps(4000)
    spells = model["event_data"]
    scores = cohort_fit(**model).evaluate(model["data"], [0.5, 2, 4.5], 2, event_data=spells)
    assert list(scores.n_at_risk) == [
        ((spells.start <= at) & (spells.stop > at)).sum() for at in scores.landmark
    ]
    assert (abs(scores.observed_expected - 1) < 2.5 * scores.observed_expected_se).all()
