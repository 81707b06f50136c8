"""A joint model takes each column from one table, and from the other only for a subject who needs it."""

import numpy as np
import pandas as pd
import pytest

from tests import simulated
from tests.support import cohort_fit

DATA = simulated.cohort(60, 1, visits=4)[["id", "time", "exit", "status", "x", "y1"]]
MODEL = {"markers": "y1 ~ time + x + (1 | id)", "event": "Surv(exit, status == 1) ~ 1"}
EVENTS = DATA.drop_duplicates("id")[["id", "exit", "status", "x"]]


def test_a_copy_that_nobody_needs_is_not_read():
    dated = EVENTS.assign(x=pd.Timestamp("2020-01-01"))
    fit = cohort_fit(DATA.assign(exit=pd.Timestamp("2020-01-01")), event_data=dated, **MODEL)
    assert fit.llf == pytest.approx(cohort_fit(DATA, **MODEL).llf)


def test_a_subject_with_no_visits_takes_the_copy():
    fit = cohort_fit(DATA[DATA.id != 3], event_data=EVENTS, **MODEL)
    unmeasured = cohort_fit(DATA.assign(y1=np.where(DATA.id == 3, np.nan, DATA.y1)), **MODEL)
    assert fit.n_subjects == 60
    assert fit.llf == pytest.approx(unmeasured.llf)
