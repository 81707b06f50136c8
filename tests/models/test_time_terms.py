import pytest

import jointmix as jm

PBC = jm.datasets.load("pbc")


@pytest.mark.parametrize(
    ("clock", "baseline"), [("I(year > 3)", "spline"), ("log(year)", "spline"), ("year", "piecewise")]
)
def test_an_effect_that_changes_with_time_does_not_depend_on_the_covariates_zero(clock, baseline, tmp_path):
    event = f"Surv(years, status == 2) ~ age * {clock}"
    raw, centred = (
        jm.joint("log(bili) ~ year + (1 | id)", event, data, "year", baseline=baseline)
        for data in (PBC, PBC.eval("age = age - 50"))
    )
    name = f"event: age:{clock}"
    assert raw.params[name] == pytest.approx(centred.params[name], abs=0.02 * raw.bse[name])
    assert f"baseline: {clock}" in raw.params
    raw.save(tmp_path / "fit.json")
    assert jm.load(tmp_path / "fit.json").params.equals(raw.params)


def test_cross_validation_survives_a_level_with_one_event():
    event = "Surv(years, status == 2) ~ I(id == 1 | id == 2 | id == 5)"
    scores = jm.cross_validate("log(bili) ~ year + (1 | id)", event, PBC, "year", landmark=1, horizon=4)
    assert 0.7 < scores.auc.iloc[0] < 0.95


def test_simulated_visits_keep_to_the_schedule():
    data = PBC.assign(year=PBC.groupby("id").cumcount() ** 2 / 4).query("year < years")
    fit = jm.joint("log(bili) ~ year + (1 | id)", "Surv(years, status == 2) ~ age", data, "year")
    study = fit.simulate(1)
    assert set(study.year) <= set(data.year)
    assert (study.groupby("id").size() > data.groupby("id").size()).any()
