import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jointmix as jm
from tests import simulated
from tests.support import arguments_of, cohort_fit, fit_of, grouped

LIMITS = ["ci_low", "ci_high"]
KINDS = ("parameters", "subject", "observation")


@pytest.mark.parametrize("method", ["survival", "risk", "hazard", "marker"])
def test_the_default_adds_the_subjects_own_effects(plain, pbc, method):
    predict = getattr(plain, f"predict_{method}")
    when = {"newdata": pbc[pbc.id < 30], "landmark": 1, "horizon": [1, 4]}
    default, narrow = predict(**when), predict(**when, interval="parameters")
    pd.testing.assert_frame_equal(default, predict(**when, interval="subject"))
    assert (default.ci_low < narrow.ci_low).all()
    assert (default.ci_high >= narrow.ci_high).mean() > 0.9


@pytest.mark.parametrize("method", ["survival", "risk", "hazard"])
def test_effects_that_the_hazard_ignores_add_nothing(method):
    predict = getattr(fit_of("unrelated"), f"predict_{method}")
    when = {"newdata": arguments_of("unrelated")["data"].head(30), "landmark": 2, "horizon": [0, 1, 4]}
    pd.testing.assert_frame_equal(predict(**when), predict(**when, interval="parameters"), rtol=1e-4)


def test_with_no_history_the_limits_are_lognormal():
    """The cumulative hazard is t · exp(a + α b), and b has its prior."""
    data = simulated.cohort(3000, 1, sds=(1.0, 0.0))
    fit = cohort_fit(
        data, markers="y1 ~ 1 + (1 | id)", event="Surv(exit, status) ~ 1", baseline="exponential"
    )
    row = fit.predict_hazard(data.head(1).assign(y1=np.nan), 0, [0, 2])
    sd = fit.params["event: value(y1)"] * fit.tidy().query("term.str.contains('sd\\\\(')").estimate.iloc[0]
    expected = row.hazard[0] * np.exp(-(sd**2) / 2 + 1.96 * sd * np.array([-1, 1]))
    np.testing.assert_allclose(row.loc[0, LIMITS].astype(float), expected, rtol=0.04)
    np.testing.assert_allclose(row[["cumulative_low", "cumulative_high"]].iloc[1], 2 * expected, rtol=0.04)


@pytest.mark.parametrize("marker", ["y1", "count"])
def test_next_values_are_covered(marker):
    one, other = (simulated.cohort(1500, seed) for seed in (1, 2))
    family = {"y1": "gaussian", "count": "poisson"}[marker]
    terms = {"y1": "(time | id)", "count": "(1 | id)"}[marker]
    fit = cohort_fit(
        one, markers=f"{marker} ~ time + x + {terms}", event="Surv(exit, status) ~ x", family=family
    )
    later = other[other.time.between(2.5, 3.5)].set_index("id")
    known = other[other.id.isin(later.index) & (other.time < 2.5)]
    found = fit.predict_marker(known, 2.5, [3], interval="observation", confidence=0.8).set_index("id")
    assert later[marker].between(found.ci_low, found.ci_high).mean() > 0.77
    assert later[marker].between(found.ci_low, found.ci_high, inclusive="neither").mean() < 0.83


@pytest.mark.parametrize(
    ("kind", "response"),
    [
        ("gaussian", "normal"),
        ("probit", "successes"),
        ("negative_binomial", "counts"),
        ("inflated_poisson", "inflated"),
        ("gamma", "positive"),
        ("beta", "share"),
        ("ordinal", "grade"),
        ("student_t", "heavy"),
    ],
)
def test_a_new_groups_response_has_the_quantiles_of_simulated_ones(kind, response):
    fit = fit_of(kind)
    low, high = (
        fit.predict(grouped(), "marginal", interval="observation", confidence=0.8)[LIMITS].to_numpy().T
    )
    values = np.array([fit.simulate(seed)[response] for seed in range(30)]) / (8 if kind == "probit" else 1)
    # For whole numbers, a limit's own probability makes up the tail.
    assert max((values < low).mean(), (values > high).mean()) < 0.115
    assert min((values <= low).mean(), (values >= high).mean()) > 0.08


def test_a_gaussian_observation_adds_the_residual_variance():
    fit = jm.glmm("Reaction ~ Days + (Days | Subject)", jm.datasets.load("sleepstudy"), df="normal")
    fixed, own, new = (
        np.ptp(fit.predict(interval=kind)[LIMITS], axis=1) / 2 / stats.norm.ppf(0.975) for kind in KINDS
    )
    assert (fixed < own).all()
    np.testing.assert_allclose(new**2 - own**2, fit.tidy().query("part == 'dispersion'").estimate.item() ** 2)


def test_a_counted_marker_keeps_its_last_number_of_trials():
    data = simulated.cohort(150, 2).assign(trials=lambda d: d["count"] + 3 + d.id % 2)
    fit = cohort_fit(
        data,
        markers="cbind(count, trials - count) ~ time + (1 | id)",
        event="Surv(exit, status) ~ x",
        family="binomial",
    )
    found = fit.predict_marker(data, horizon=1, interval="observation")
    successes = found[LIMITS].to_numpy() * data.groupby("id").trials.last().to_numpy()[:, None]
    np.testing.assert_allclose(successes, successes.round(), atol=1e-9)
    assert found.ci_high.between(0.2, 0.9).mean() > 0.8


def test_events_have_no_next_measurement(plain, pbc):
    with pytest.raises(jm.FormulaError, match="Only a marker"):
        plain.predict_risk(pbc, 2, [4], interval="observation")


@pytest.mark.parametrize(
    ("kind", "of_risk", "labels"),
    [
        ("parameters", "parameters", ["parameters only"] * 2),
        ("subject", "subject", ["own"] * 2),
        ("observation", "subject", ["new measurement", "own"]),
    ],
)
def test_a_plot_draws_and_names_the_band_that_was_asked_for(plain, pbc, kind, of_risk, labels):
    patient = pbc[pbc.id == 2]
    axes = plain.plot_prediction(patient, 5, 5, interval=kind).axes
    tables = (
        plain.predict_marker(patient, 5, [5], interval=kind),
        plain.predict_risk(patient, 5, [10], interval=of_risk),
    )
    for ax, table, label in zip(axes, tables, labels, strict=True):
        (band,) = ax.collections
        time, limit = band.get_paths()[0].vertices.T
        assert band.get_label().endswith(label)
        np.testing.assert_allclose(np.unique(limit[time == time.max()]), table[LIMITS].iloc[0], atol=1e-4)
