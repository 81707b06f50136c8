"""A name in another letter case gives what the exact name gives."""

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from tests import simulated

DATA = simulated.cohort(60, 1, visits=4)[["id", "time", "exit", "status", "x", "y1"]].assign(seen=2.0)
UPPER = DATA.rename(columns=str.upper)
MODEL = {"markers": "y1 ~ time * x + (1 | id)", "event": "Surv(exit, status == 1) ~ x", "baseline": "weibull"}


@pytest.fixture(scope="module")
def fit():
    return jm.joint(**MODEL, time="time", data=DATA, threads=1)


def test_the_clock(fit):
    assert jm.joint(**MODEL, time="TIME", data=UPPER, threads=1).llf == pytest.approx(fit.llf)


def test_a_saved_models_new_data_and_landmarks(fit, tmp_path):
    fit.save(tmp_path / "model.json")
    saved = jm.load(tmp_path / "model.json")
    expected = fit.predict_survival(DATA.query("id < 4"), landmark=2, horizon=1)
    new = UPPER.query("ID < 4")
    for landmark in ("seen", "Seen", new.groupby("ID").SEEN.first()):
        pd.testing.assert_frame_equal(saved.predict_survival(new, landmark=landmark, horizon=1), expected)


def test_a_planned_study(fit):
    expected = jm.simulate(**MODEL, time="time", data=DATA, params=fit.params)
    pd.testing.assert_frame_equal(jm.simulate(**MODEL, time="TIME", data=UPPER, params=fit.params), expected)


@pytest.mark.parametrize(
    "table",
    [
        lambda fit, time, x: fit.marginal_means({time: [0, 2]}, by=x),
        lambda fit, time, x: fit.contrasts(x, by={time: [0, 2]}),
        lambda fit, time, x: fit.slopes(time, by={x: [0, 1], time: 1}),
    ],
)
def test_grids(fit, table):
    np.testing.assert_array_equal(*(table(fit, *names).std_error for names in (("time", "x"), ("TIME", "X"))))


def test_a_covariate_in_two_cases_is_named_twice(fit):
    with pytest.raises(jm.FormulaError, match="named twice"):
        fit.marginal_means({"x": [0, 1], "time": 0}, by="X")
