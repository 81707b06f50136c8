"""The calibration slope and the integrated Brier score."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import jointmix as jm
from jointmix.prediction.calibration_slope import calibration_slope
from jointmix.prediction.integrated_brier import PATH_SHARES, integrated_brier
from jointmix.prediction.metrics import Scored, Window
from tests import simulated
from tests.support import cohort_fit

PBC = jm.datasets.load("pbc").drop_duplicates("id").assign(x=lambda table: np.log(table.bili))
RISK = special.expit(-2 + 0.04 * (PBC.age - 50) + PBC.x)
WINDOW = {"landmark": 2, "horizon": 5}
CAUSES = {"transplant": "Surv(years, status == 1) ~ x", "death": "Surv(years, status == 2) ~ x + age"}


def scored_of(risk, time, status, **fields):
    ones = np.ones(len(risk))
    return Scored("", 0, 1, ones, risk, time, status, ones, ones, ones > 0, 0 * ones)._replace(**fields)


@pytest.mark.parametrize(
    ("status", "expected"), [(2 * (PBC.status == 2), 1.625356307), (PBC.status, 1.509400054)]
)
def test_the_slope_against_r(status, expected):
    # glm() with weights from prodlim's reverse Kaplan-Meier, the cloglog link, and dmu/deta as variance.
    table = jm.evaluate_risks(RISK, PBC.years, status, cause=2, **WINDOW)
    assert table.calibration_slope[0] == pytest.approx(expected, rel=1e-8)


def test_the_error_of_the_slope_against_the_jackknife():
    risk, time, status = (column[PBC.years > 2].to_numpy() for column in (RISK, PBC.years, PBC.status))
    scored = scored_of(risk, time, np.choose(status, [0, 2, 1]), landmark=2, horizon=5)
    rows = np.arange(len(risk))
    left_out = [calibration_slope(Window(scored.take(rows != row), False)).value for row in rows]
    found = jm.evaluate_risks(risk, time, status, cause=2, **WINDOW).calibration_slope_se[0]
    # In samples of this size a jackknife exceeds a sandwich by the rows' leverage.
    assert found == pytest.approx(np.std(left_out) * (len(rows) - 1) ** 0.5, rel=0.05)


@pytest.mark.parametrize(
    "risk", [0 * RISK + 0.2, 0 * RISK, 1 - PBC.years / 20], ids=["equal", "zero", "perfect"]
)
def test_risks_that_determine_no_slope(risk):
    table = jm.evaluate_risks(risk, PBC.years, PBC.status == 2, **WINDOW)
    assert table.filter(like="calibration_slope").isna().all(axis=None)
    assert table.brier.notna().all()


def test_risks_of_zero_and_one_have_a_slope():
    table = jm.evaluate_risks(1.0 * (PBC.bili > 2), PBC.years, PBC.status == 2, **WINDOW)
    assert 0 < table.calibration_slope_low[0] < table.calibration_slope_high[0] < 1


def test_a_shift_between_folds_leaves_the_slope_alone():
    rng = np.random.default_rng(0)
    hazard, fold = np.exp(rng.normal(-1, 0.7, 300)), np.arange(300) % 3
    time = rng.exponential(1 / hazard)
    plain, shifted = (
        calibration_slope(Window(scored_of(-np.expm1(-own), time, np.ones(300), fold=fold), False)).value
        for own in (hazard, hazard / 2**fold)
    )
    assert shifted == pytest.approx(plain)


@given(st.integers(0, 10_000), st.booleans())
def test_the_integral_is_the_mean_of_the_scores_on_the_way(seed, tied):
    rng = np.random.default_rng(seed)
    risk, weights, status = rng.random(50), rng.uniform(0.5, 2, 50), rng.integers(0, 3, 50)
    time = np.append(rng.exponential(size=49), 2)
    time = np.ceil(time * 16) / 16 if tied else time
    scored = scored_of(risk, time, status, weights=weights)
    found = integrated_brier(Window(scored, True), np.outer(risk, PATH_SHARES))
    shares = (np.arange(40) + 0.5) / 40
    briers = [Window(scored._replace(risk=risk * share, horizon=share), True).brier() for share in shares]
    assert found.value == pytest.approx(np.mean([one.value for one in briers]))
    np.testing.assert_allclose(
        found.influence, np.mean([one.influence for one in briers], axis=0), atol=1e-12
    )


def test_the_integral_against_risk_regression():
    # riskRegression 2026.3.11: the mean of Score()'s Brier scores at 1,000 times, from predict_risk at each.
    fit = jm.survival(CAUSES, PBC, "id", baseline="weibull")
    table = fit.evaluate(PBC, **WINDOW, integrated=True)
    death = table.iloc[1]
    assert death.integrated_brier == pytest.approx(0.08795954, abs=0.05 * death.integrated_brier_se)
    assert death.null_integrated_brier == pytest.approx(0.13203034, abs=0.05 * death.null_integrated_brier_se)
    plain = fit.evaluate(PBC, **WINDOW)
    pd.testing.assert_frame_equal(pd.DataFrame(table[plain.columns]), pd.DataFrame(plain), rtol=1e-3)
    assert list(table.difference(table).measure[:3]) == ["auc", "brier", "integrated_brier"]
    assert set(table.difference(plain).measure) == {"auc", "brier"}


def test_a_frequency_weight_is_a_copy():
    data = PBC.assign(w=1 + PBC.id % 2)
    copies = pd.concat([PBC, PBC[data.w == 2].eval("id = -id")])
    fit = jm.survival(CAUSES, data, "id", baseline="weibull", weights="w", weight_type="frequency")
    weighted, copied = (
        fit.evaluate(one, **WINDOW, integrated=True).filter(regex="slope|integrated").iloc[1]
        for one in (data, copies)
    )
    assert weighted.notna().all()
    np.testing.assert_allclose(weighted, copied, rtol=1e-6)


def test_a_landmark_that_nobody_reaches_has_no_measures(plain, pbc):
    with pytest.warns(jm.DataWarning, match="no events"):
        table = plain.evaluate(pbc, [2, 30], [1, 50], integrated=True).filter(regex="slope|integrated")
    assert table.iloc[0].notna().all()
    assert table.iloc[1:].isna().all(axis=None)


def test_late_entry_and_inspections_do_not_bias_them():
    data = simulated.cohort(2000, 1, latest_entry=3)
    exact, inspected = (
        cohort_fit(data, event=f"Surv({outcome}) ~ x").evaluate(data, 3, 4, integrated=True).iloc[0]
        for outcome in ("entry, exit, status", "left, right, type='interval', entry=entry")
    )
    assert exact.calibration_slope_low < 1 < exact.calibration_slope_high
    for name in ("calibration_slope", "integrated_brier", "null_integrated_brier"):
        assert inspected[name] == pytest.approx(exact[name], abs=exact[f"{name}_se"] / 2)


def test_folds_have_both(pbc):
    model = ("log(bili) ~ year + (1 | id)", "Surv(years, status == 2) ~ age", pbc, "year")
    row = jm.cross_validate(*model, **WINDOW, baseline="weibull", integrated=True).iloc[0]
    assert row.integrated_brier_high < row.null_integrated_brier
    assert 0 < row.calibration_slope_low < row.calibration_slope < row.calibration_slope_high
