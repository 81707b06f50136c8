"""A refit is a whole fit to the new data, in the first fit's columns."""

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from tests import histories, simulated
from tests.support import GLMM_KINDS, arguments_of, assert_same, cohort_fit, fit_of


@pytest.mark.parametrize("kind", [*GLMM_KINDS[:6], "spline", "everything", "interval", "links"])
def test_to_the_same_data_it_is_the_same_fit(kind):
    tables = {name: table for name, table in arguments_of(kind).items() if name.endswith("data")}
    pd.testing.assert_frame_equal(fit_of(kind).refit(**tables).tidy(), fit_of(kind).tidy())


@pytest.mark.parametrize("baseline", ["spline", "cox"])
def test_to_other_data_it_is_their_own_fit_even_from_a_saved_model(baseline, tmp_path):
    cohort_fit(simulated.cohort(150, 1), baseline=baseline).save(tmp_path / "model.json")
    other = simulated.cohort(200, 2)
    assert_same(jm.load(tmp_path / "model.json").refit(other), cohort_fit(other, baseline=baseline))


def test_recurrent_events_are_refitted_to_a_simulation():
    options = {"id": "id", "recurrent": "admission", "baseline": "weibull"}
    fit = jm.survival(histories.RECURRENT, histories.recurrent_study(80)[1], **options)
    rows = fit.simulate(1)
    assert_same(fit.refit(rows), jm.survival(histories.RECURRENT, rows, **options))
    with pytest.raises(jm.FormulaError, match="takes one table"):
        fit.refit(rows, event_data=rows)


def test_centres_and_levels_stay_those_of_the_first_fit():
    data = jm.datasets.load("sleepstudy").assign(shift=lambda table: np.array(["a", "b"])[table.index % 2])
    fit = jm.glmm("Reaction ~ scale(Days) + shift + (1 | Subject)", data)
    early = data[data.Days < 6]
    by_hand = early.assign(Days=(early.Days - data.Days.mean()) / data.Days.std())
    np.testing.assert_allclose(
        fit.refit(early).params, jm.glmm("Reaction ~ Days + shift + (1 | Subject)", by_hand).params, rtol=1e-6
    )
    with pytest.raises(jm.DataError, match="night"):
        fit.refit(data.replace({"shift": {"b": "night"}}))


def test_data_without_the_reference_level_are_refused_and_without_another_are_not():
    data = jm.datasets.load("sleepstudy").assign(shift=lambda table: np.array(list("abc"))[table.index % 3])
    fit = jm.glmm("Reaction ~ shift + (1 | Subject)", data)
    with pytest.warns(jm.FitWarning), pytest.raises(jm.DataError, match=r"`Intercept`.*reference level"):
        fit.refit(data[data["shift"] != "a"])
    rest = data[data["shift"] != "b"]
    with pytest.warns(jm.FitWarning, match=r"shift\[T.b\]"):
        found = fit.refit(rest).params.dropna()
    np.testing.assert_allclose(found, jm.glmm("Reaction ~ shift + (1 | Subject)", rest).params, rtol=1e-5)
