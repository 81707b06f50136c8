"""Every subject and row is either used or listed with a true reason, and `Surv()` reads R's codings."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jointmix as jm
from tests import simulated
from tests.support import assert_same, cohort_fit

DATA = simulated.cohort(120, 5, visits=5)
SUBJECTS = DATA.drop_duplicates("id")
EARLY = DATA.id % 6 == 0
LATE = DATA.assign(time=DATA.time.mask(EARLY, DATA.exit + 1 + DATA.time))
#: The same subjects, with one blank row in place of their late visits.
BLANK = pd.concat([DATA[~EARLY], DATA[EARLY].drop_duplicates("id").assign(y1=np.nan)])


@pytest.mark.parametrize("kind", ["number", "text", "logical", "two tables"])
def test_subjects_whose_visits_all_follow_the_exit_are_kept(kind):
    def coded(data):
        return data.assign(x={"text": np.where(data.x, "b", "a"), "logical": data.x == 1}.get(kind, data.x))

    options = {"event_data": SUBJECTS[["id", "exit", "status"]]} if kind == "two tables" else {}
    fit = cohort_fit(coded(LATE), after_event="drop", **options)
    assert_same(fit, cohort_fit(coded(BLANK)), within=1e-6)
    assert fit.n_subjects == 120
    assert list(fit.dropped.row) == list(DATA.index[EARLY])
    assert set(fit.dropped.reason) == {"the visit is after the exit"}


def test_they_count_in_validation_and_simulation():
    fit, grid = cohort_fit(LATE, after_event="drop"), {"landmark": 0, "horizon": 5}
    pd.testing.assert_frame_equal(
        pd.DataFrame(fit.evaluate(LATE, **grid)), pd.DataFrame(fit.evaluate(BLANK, **grid))
    )
    folds = jm.cross_validate(simulated.MARKER, simulated.EVENT, LATE, "time", after_event="drop", **grid)
    assert folds.n_at_risk.iloc[0] == 120
    assert cohort_fit(fit.simulate(1)).n_subjects == 120


def test_a_constant_that_changes_after_the_exit_keeps_its_earlier_value():
    later = SUBJECTS.assign(time=SUBJECTS.exit + 1, x=1 - SUBJECTS.x)
    assert_same(cohort_fit(DATA), cohort_fit(pd.concat([later, DATA]), after_event="drop"), within=1e-6)


def test_nothing_is_carried_back_from_after_the_exit():
    data = LATE.assign(flag=LATE.flag.mask(LATE.id == 1))
    with pytest.warns(jm.DataWarning):
        fit = cohort_fit(data, event="Surv(exit, status) ~ carry(flag)", after_event="drop")
    reasons = fit.dropped[fit.dropped.what == "subject"].set_index("id").reason
    assert reasons.pop(1) == "`flag` is missing"
    assert reasons.to_dict() == dict.fromkeys(
        DATA.id[EARLY], "`flag` has no value at a known time of follow-up"
    )


def test_only_rows_with_a_marker_value_are_errors_after_the_exit():
    planned = SUBJECTS.assign(time=15.0, y1=np.nan)
    fit = cohort_fit(pd.concat([DATA, planned]))
    assert_same(cohort_fit(DATA), fit, within=1e-6)
    assert len(fit.dropped) == len(planned)
    with pytest.raises(jm.DataError, match=r"for id 7\. "):
        cohort_fit(pd.concat([DATA, planned.assign(y1=np.where(planned.id == 7, 1.0, np.nan))]))


@settings(max_examples=15)
@given(st.integers(0, 10_000))
def test_every_row_is_used_or_listed_with_a_true_reason(seed):
    rng = np.random.default_rng(seed)
    data = LATE.assign(
        **{name: LATE[name].mask(rng.random(len(LATE)) < 0.1) for name in ("id", "time", "x", "y1")}
    )
    with warnings.catch_warnings(action="ignore"):
        fit = cohort_fit(data, after_event="drop")
    rows, subjects = (fit.dropped[fit.dropped.what == what] for what in ("row", "subject"))
    assert fit.n_subjects + len(subjects) == data.id.nunique()
    assert fit.nobs == (~data.index.isin(rows.row) & ~data.id.isin(subjects.id)).sum()
    assert data.x[data.id.isin(subjects.id)].isna().all()
    for row, reason in zip(rows.row, rows.reason, strict=True):
        named = re.match(r"`(\w+)` is missing", reason)
        assert np.isnan(data.loc[row, named[1]]) if named else data.time[row] > data.exit[row]


def test_a_status_of_one_and_two_is_read_as_in_r(tmp_path):
    data = DATA.assign(status=DATA.status + 1)
    fit = cohort_fit(data, event="Surv(exit, status) ~ x")
    assert_same(cohort_fit(DATA), fit, within=1e-6)
    assert "2 was read as the event" in fit.methods()
    assert set(fit.simulate(0).status) == {1, 2}
    fit.save(tmp_path / "model.json")
    with pytest.warns(jm.DataWarning, match="no events"):
        censored = jm.load(tmp_path / "model.json").evaluate(data[data.status == 1], landmark=0, horizon=5)
    assert censored.n_events.iloc[0] == 0


def r_coded():
    """Left and right ends, and the same records in R's codes, where `time2` counts only for code 3."""
    code = np.where(DATA.status == 0, 0, 1 + DATA.id % 3)
    left = np.select([code <= 1, code == 2], [DATA.exit, np.nan], DATA.left)
    right = np.select([code == 0, code == 1], [np.nan, DATA.exit], DATA.right)
    times = {"t1": np.where(code == 2, right, left), "t2": np.where(code == 3, right, 1.0)}
    return DATA.assign(code=code, left=left, right=right, **times)


@pytest.mark.parametrize(
    "call",
    [
        "t1, t2, code, type='interval'",
        "time=t1, time2=t2, event=code, type='interval'",
        "low, high, type='interval2'",
        "left, right, event=code > 0, type='interval'",
    ],
)
def test_interval_codes_are_read_as_in_r(call):
    data = r_coded().assign(low=lambda d: d.left.fillna(-np.inf), high=lambda d: d.right.fillna(np.inf))
    fit = cohort_fit(data, event=f"Surv({call}) ~ x")
    assert_same(cohort_fit(data, event="Surv(left, right, type='interval') ~ x"), fit, within=1e-6)


def test_interval_codes_are_simulated():
    events = ("Surv(t1, t2, code, type='interval') ~ x", "Surv(left, right, type='interval') ~ x")
    studies = [cohort_fit(r_coded(), event=event).simulate(3) for event in events]
    assert set(studies[0].code) == {0, 1, 2, 3}
    assert_same(*(cohort_fit(study, event=event) for study, event in zip(studies, events, strict=True)))


@pytest.mark.parametrize(
    "call", ["t1, t2, code", "t1, t2, type='interval', status=code", "left, right, status, type='interval'"]
)
def test_the_advice_for_doubtful_codes_gives_the_intended_fit(call):
    with pytest.raises(jm.DataError) as caught:
        cohort_fit(r_coded(), event=f"Surv({call}) ~ x")
    advice = re.search(r"`(Surv\(.*?\))`", str(caught.value))[1]
    intended = cohort_fit(r_coded(), event="Surv(left, right, type='interval') ~ x")
    assert_same(intended, cohort_fit(r_coded(), event=f"{advice} ~ x"), within=1e-6)
