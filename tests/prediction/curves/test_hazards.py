"""Baselines and hazard ratios, against the parameters' own formulas and against coxph."""

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from tests.support import pbc_fit

LIMITS = ["ci_low", "ci_high"]


@pytest.fixture
def subjects(pbc):
    return pbc.groupby("id").first()


@pytest.mark.parametrize("baseline", ["weibull", "spline", "piecewise", "gompertz"])
def test_the_baseline_is_the_prediction_for_someone_with_those_values(subjects, baseline):
    fit = jm.survival(
        "Surv(years, status == 2) ~ ns(age, 2) + trt + strata(sex)", subjects, baseline=baseline
    )
    new = pd.DataFrame({"age": 50, "trt": 0, "sex": ["f", "m"]})
    expected = fit.predict_hazard(new, 0, [0.5, 4, 9], interval="parameters")
    found = fit.baseline_hazard([0.5, 4, 9], at={"age": 50})
    columns = found.columns.drop(["event", "stratum"])
    np.testing.assert_allclose(found[columns], expected[columns], rtol=1e-4)


def test_a_cox_baseline_against_coxph(subjects):
    fit = jm.survival("Surv(years, status == 2) ~ age", subjects, baseline="cox")
    (row,) = fit.baseline_hazard(6, at={"age": 50}).itertuples()
    # survival 3.8: survfit(coxph(..., ties = "breslow"), data.frame(age = 50)) at 6, cumhaz and std.chaz.
    hazard, error = 0.36676480330, 0.03954543022
    assert row.cumulative_hazard == pytest.approx(hazard, rel=1e-4)
    assert np.log(row.cumulative_high / hazard) * hazard / 1.959964 == pytest.approx(error, rel=0.02)
    with pytest.raises(jm.FormulaError, match="no hazard between"):
        fit.plot_baseline(cumulative=False)


def test_a_ratio_over_a_markers_value_is_that_function_of_the_parameters():
    fit = pbc_fit(event="Surv(years, status == 2) ~ sex * value(bili) + I(value(bili) ** 2)")
    found = fit.hazard_ratios("bili", [2], reference=0.5)
    curve = "1.5 * `value(bili)` + 3.75 * `I(value(bili) ** 2)`"
    expected = fit.estimate([curve, f"{curve} + 1.5 * `sex[T.m]:value(bili)`"], exponentiate=True)
    assert found.sex.tolist() == ["f", "m"]
    np.testing.assert_allclose(found[["hazard_ratio", *LIMITS]], expected[["estimate", *LIMITS]], rtol=1e-6)
    values = fit.hazard_ratios("bili").value
    assert [values.min(), values.max()] == pytest.approx(
        np.log(jm.datasets.load("pbc").bili).quantile([0.025, 0.975])
    )


def test_a_ratio_that_changes_with_time_is_given_over_time(subjects, tmp_path):
    fit = jm.survival(
        "Surv(years, status == 2) ~ sex + sex:t + age", subjects, time="t", baseline="exponential"
    )
    found = fit.hazard_ratios("sex")
    trend = fit.params.filter(like=":t").to_numpy() @ [-1, 1]
    assert found.time.nunique() > 50
    np.testing.assert_allclose(np.log(found.hazard_ratio), fit.params["event: sex[T.m]"] + trend * found.time)
    fit.save(tmp_path / "model.json")
    saved = jm.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(saved.hazard_ratios("sex"), found)
    pd.testing.assert_frame_equal(saved.baseline_hazard(), fit.baseline_hazard())
    assert saved.hazard_ratios("age", 60, reference=50).hazard_ratio[0] == pytest.approx(
        np.exp(10 * fit.params["event: age"])
    )
    with pytest.raises(jm.DataError, match="does not hold the values of `age`"):
        saved.hazard_ratios("age")


def test_a_mistake_is_named(subjects):
    fit = jm.survival("Surv(years, status == 2) ~ age + strata(sex)", subjects)
    with pytest.raises(
        jm.FormulaError, match=r"`sex` is not a covariate or link of a hazard, outside `strata\(\)`"
    ):
        fit.hazard_ratios("sex")
    with pytest.raises(jm.FormulaError, match="one value for each"):
        fit.baseline_hazard(at={"age": [40, 50]})
