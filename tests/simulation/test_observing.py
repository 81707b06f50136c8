"""Simulated events are recorded as the real ones were."""

import numpy as np
import pandas as pd
import pytest

from tests import simulated
from tests.support import cohort_fit, start_stop

EVENT = "Surv(left, right, type='interval') ~ x"
DATA = simulated.cohort(300, 1, visits=6, level=-3.0)


def recorded(design):
    time, ended = DATA.exit, DATA.status == 1
    look = np.random.default_rng(0).uniform(0.2, 2, 301)[DATA.id]
    exact = (time, time.where(ended))
    grid = (np.floor(time / 2.5) * 2.5, (np.ceil(time / 2.5) * 2.5).where(ended))
    early = ended & (time < look)
    left, right = {
        "one interval": (time.mask(DATA.id == DATA.id[ended & (time > 6)].iloc[0], 1.0), exact[1]),
        "inspected": grid,
        "half inspected": np.where(DATA.id % 2, grid, exact),
        "late start": np.where(early, (0 * look, look), exact),
        "current status": (np.where(early, 0, look), np.where(early, look, np.nan)),
    }[design]
    return DATA.assign(left=left, right=right).query("time <= left")


def mix(data):
    """The shares of exact, left-, interval- and right-censored records."""
    subjects = data.drop_duplicates("id")
    vague, first = subjects.left < subjects.right, subjects.left == 0
    return np.mean(
        [subjects.left == subjects.right, vague & first, vague & ~first, subjects.right.isna()], axis=1
    )


@pytest.mark.parametrize(
    "design", ["one interval", "inspected", "half inspected", "late start", "current status"]
)
def test_the_mix_of_records_is_kept(design):
    data = recorded(design)
    fit = cohort_fit(data, event=EVENT)
    found = np.mean([mix(fit.simulate(seed)) for seed in range(10)], axis=0)
    np.testing.assert_allclose(found, mix(data), atol=0.04)
    assert (found[mix(data) == 0] < 0.005).all()


@pytest.mark.parametrize("design", ["one interval", "half inspected"])
def test_the_parametric_bootstrap_agrees_with_the_information(design):
    fit, names = (
        cohort_fit(recorded(design), event=EVENT),
        ["event: x", "event: value(y1)", "baseline: shape"],
    )
    spread = fit.bootstrap(80, kind="parametric").replicates[names].std()
    np.testing.assert_allclose(spread, fit.bse[names], rtol=0.25)


def test_a_shared_schedule_is_kept():
    looks = np.array([0, 0.5, 1, 2, 5, 10])
    after = np.searchsorted(looks, DATA.exit)
    ended = DATA.status == 1
    data = DATA.assign(
        left=np.where(ended, looks[after - 1], 10), right=np.where(ended, looks[after], np.nan)
    )
    study = cohort_fit(data, event=EVENT).simulate(0)
    assert set(study.left) | set(study.right.dropna()) == set(looks)


def test_intervals_stay_within_their_start_stop_row():
    rows = start_stop(DATA)
    rows = rows.assign(
        left=rows.stop.mask(rows.ended == 1, (rows.start + rows.stop) / 2),
        right=rows.stop.where(rows.ended == 1),
    )
    event = "Surv(left, right, type='interval', entry=start) ~ switched"
    visits, events = cohort_fit(DATA, event=event, event_data=rows).simulate(0)
    assert (events.start <= events.left).all()
    assert cohort_fit(visits, event=event, event_data=events).n_subjects == 300


def test_a_schedule_borrowed_from_another_entry_repeats_no_visit():
    """Under `car1`, two visits that only rounding tells apart would have no joint density."""
    entry = np.random.default_rng(0).uniform(0, 3, 301)[DATA.id]
    data = recorded("inspected").assign(
        time=lambda d: 2.5 * d.groupby("id").cumcount(), entry=pd.Series(entry, DATA.index)
    )
    data = data.query("time <= left").eval("time = time + entry\nleft = left + entry\nright = right + entry")
    event = "Surv(left, right, type='interval', entry=entry) ~ x"
    fit = cohort_fit(data, markers="y1 ~ time + (1 | id)", event=event, baseline="exponential")
    gaps = fit.simulate(1).sort_values("time").groupby("id").time.diff()
    assert gaps.min() == pytest.approx(2.5)
