import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jointmix as jm
from jointmix.prediction.metrics import Scored, Window

PBC = jm.datasets.load("pbc").drop_duplicates("id")
RISK = PBC.bili.rank() / 312
DIED = PBC.status == 2


def scores(status, horizon=10, **options):
    return jm.evaluate_risks(RISK, PBC.years, status, landmark=0, horizon=horizon, **options)


def test_no_predictors_score_a_half_in_every_view(pbc):
    model = ("log(bili) ~ year + (1 | id)", "Surv(years, status == 2) ~ 1", pbc, "year")
    table = jm.cross_validate(*model, association=False, baseline="weibull", landmark=2, horizon=3, folds=10)
    assert table.auc[0] == pytest.approx(0.5)
    np.testing.assert_allclose(table.roc.sensitivity, 1 - table.roc.specificity)
    assert len(table.calibration) == 1
    constant = jm.evaluate_risks(0 * RISK + 0.2, PBC.years, DIED, landmark=2, horizon=3, ids=PBC.id)
    assert table.difference(constant).difference[0] == pytest.approx(0)


@given(st.integers(0, 1000), st.integers(1, 6))
def test_the_auc_counts_pairs_within_folds(seed, folds):
    rng, ones = np.random.default_rng(seed), np.ones(80)
    risk, time = rng.integers(0, 9, 80) / 10, rng.exponential(size=80)
    fold = rng.integers(0, folds, 80)
    window = Window(Scored("", 0, 1, ones, risk, time, ones, ones, ones, ones > 0, fold), sampled=False)
    pairs = (time <= 1)[:, None] & (time > 1) & (fold[:, None] == fold)
    expected = (1 + np.sign(risk[:, None] - risk)[pairs].mean()) / 2
    roc = window.roc()
    assert window.auc().value == pytest.approx(expected)
    assert np.trapezoid(roc["sensitivity"], 1 - roc["specificity"]) == pytest.approx(expected)


def test_few_at_the_horizon_give_no_interval():
    with pytest.warns(jm.DataWarning, match="shorter horizon"):
        late = scores(DIED, 14)
    assert late.n_controls[0] == (PBC.years >= 14).sum()
    assert late[["auc", "brier"]].notna().all(axis=None)
    assert late.filter(regex="(auc|brier)_").isna().all(axis=None)
    assert late.difference(late)[["std_error", "ci_low", "p_value"]].isna().all(axis=None)
    assert scores(DIED).notna().all(axis=None)


def test_few_cases_give_no_interval_for_the_auc():
    early = scores(DIED, 0.3).iloc[0]
    assert 0 < early.n_events < 10
    assert np.isnan(early.auc_low)
    assert early.brier_low < early.brier < early.brier_high


LABELS = PBC.status.map({0: "alive", 1: "transplant", 2: "dead"})


@pytest.mark.parametrize(
    ("status", "options"),
    [
        (DIED + 1, {"cause": 2, "censored": 1}),
        (~DIED * 1, {"cause": 0, "censored": 1}),
        (DIED * 2, {"cause": 2}),
        (DIED.astype("boolean"), {}),
        (PBC.status, {"cause": 2, "censored": [0, 1]}),
        (LABELS, {"cause": "dead", "censored": ["alive", "transplant"]}),
        (LABELS.astype("category"), {"cause": "dead", "censored": ("alive", "transplant")}),
    ],
)
def test_any_stated_coding_is_read(status, options):
    pd.testing.assert_frame_equal(scores(status, **options), scores(DIED))


@pytest.mark.parametrize(
    ("status", "options", "named"),
    [
        (DIED + 1, {}, "cause=2, censored=1"),
        (DIED + 1, {"cause": 2}, "no 0"),
        (PBC.status + 1, {}, "no 0"),
        (DIED * 2 - 1, {}, "no 0"),
        (PBC.status - 1, {}, "codes are 0"),
        (DIED * 2, {}, "not `cause=1`"),
        (PBC.status, {"cause": "2"}, "not `cause='2'`"),
        (DIED, {"cause": 0}, "also the status of the censored"),
        (LABELS, {"cause": "dead"}, "`censored`"),
        (LABELS, {"cause": "dead", "censored": "Alive"}, "not `censored='Alive'`"),
        (LABELS, {"cause": "dead", "censored": ["alive", "Transplant"]}, "not `censored='Transplant'`"),
        (PBC.status.mask(PBC.id == 3), {}, "missing"),
    ],
)
def test_a_doubtful_coding_is_refused(status, options, named):
    with pytest.raises(jm.DataError, match=named):
        scores(status, **options)


def test_two_causes_with_nobody_censored():
    table = scores(DIED + 1, cause=2, censored=[])
    assert table.brier[0] == pytest.approx((((DIED & (PBC.years <= 10)) - RISK) ** 2).mean())


@pytest.fixture(scope="module")
def inspected():
    """Exact times, the same seen every three units, and a fit to those."""
    rng, who = np.random.default_rng(1), np.repeat(np.arange(4000), 2)
    effect = rng.normal(size=4000)
    time = rng.exponential(4 * np.exp(-1.2 * effect))[who]
    exact = pd.DataFrame({"id": who, "t": 0.0, "y": effect[who] + 0.3 * rng.normal(size=8000)})
    exact = exact.assign(left=np.minimum(time, 6), right=np.where(time < 6, time, np.nan))
    coarse = exact.assign(left=exact.left // 3 * 3, right=exact.right // 3 * 3 + 3)
    model = ("y ~ 1 + (1 | id)", "Surv(left, right, type='interval') ~ 1", coarse, "t")
    return exact, coarse, jm.joint(*model, baseline="exponential")


def test_inspections_do_not_bias_the_scores(inspected):
    exact, coarse, fit = inspected
    truth, found = (fit.evaluate(data, [0, 1], [1, 3.5]) for data in (exact, coarse))
    np.testing.assert_allclose(found[["auc", "brier"]], truth[["auc", "brier"]], atol=0.015)
    np.testing.assert_allclose(found.observed_expected, truth.observed_expected, atol=0.06)
    np.testing.assert_allclose(found.n_at_risk, truth.n_at_risk, rtol=0.02)
    np.testing.assert_allclose(found.risks.query("landmark == 0").groupby(["horizon", "id"]).share.sum(), 1)
    np.testing.assert_allclose(found.difference(found).difference, 0)


def test_inspections_do_not_bias_the_observed_curve(inspected):
    exact, _, fit = inspected
    curve = fit.marginal_survival().query("time < 6")
    truth = (exact.left.to_numpy() > curve.time.to_numpy()[:, None]).mean(axis=1)
    np.testing.assert_allclose(curve.kaplan_meier, truth, atol=0.02)
