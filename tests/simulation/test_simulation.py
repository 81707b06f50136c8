import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jointmix as jm
from tests import simulated
from tests.support import GLMM_KINDS, JOINT_KINDS, arguments_of, cohort_fit, fit_of, grouped, pbc_fit

PARAMS = simulated.TRUTH | {"baseline: Intercept": -3.6, "baseline: shape": 1.3, "dispersion: y1: sd": 0.5}
PARAMS |= {"sd(Intercept)": 1.0, "sd(time)": 0.25, "cor(Intercept, time)": 0.3}
MODEL = {"markers": simulated.MARKER, "event": simulated.EVENT, "time": "time", "baseline": "weibull"}


def plan(n):
    subjects = np.repeat(np.arange(n), 10)
    return pd.DataFrame(
        {"id": subjects, "time": np.tile(np.arange(10.0), n), "x": subjects % 2, "exit": 10.0}
    )


@pytest.mark.filterwarnings("ignore::jointmix.FitWarning")
@pytest.mark.parametrize("kind", GLMM_KINDS + JOINT_KINDS)
def test_every_model_can_be_fitted_again_to_its_own_simulation(kind):
    fit, drawn = fit_of(kind), fit_of(kind).simulate(seed=1)
    tables = (
        dict(zip(("data", "event_data"), drawn, strict=True)) if isinstance(drawn, tuple) else {"data": drawn}
    )
    again = (jm.glmm if kind in GLMM_KINDS else jm.joint)(**(arguments_of(kind) | tables))
    tested = fit.pvalues.dropna().index.difference([name for name in fit.params.index if "ns(" in name])
    assert again.llf != fit.llf
    assert (
        (again.params[tested] - fit.params[tested]) / np.fmax(fit.bse[tested], again.bse[tested])
    ).abs().max() < 4


def test_stated_parameters_match_an_independent_simulation():
    ours, theirs = jm.simulate(data=plan(20_000), params=PARAMS, **MODEL), simulated.cohort(20_000, 1)
    early = [table.drop_duplicates("id").query("status == 1 and exit < 2").exit for table in (ours, theirs)]
    assert stats.ks_2samp(*early).pvalue > 0.01
    assert len(early[0]) == pytest.approx(len(early[1]), rel=0.07)
    fit = cohort_fit(ours)
    assert ((fit.params - pd.Series(PARAMS)) / fit.bse).abs().max() < 3.5
    assert ours.equals(jm.simulate(data=plan(20_000), params=PARAMS, **MODEL))


def test_entrants_are_survivors():
    data = plan(4000).assign(entry=lambda d: 4.0 * (d.id % 4 > 0)).query("time >= entry")
    model = MODEL | {"event": "Surv(entry, exit, status == 'dead') ~ x + value(y1)"}
    params = PARAMS | {"baseline: Intercept": -2.8}
    fit = jm.joint(data=jm.simulate(data=data, params=params, **model), **model)
    assert ((fit.params - pd.Series(params)) / fit.bse).abs().max() < 3.5


def test_a_stated_ordinal_glmm():
    params = {"time": 0.1, "threshold: low|mid": -0.5, "threshold: mid|high": 1.0, "sd(Intercept)": 1.2}
    data = jm.simulate("y ~ time + (1 | id)", data=plan(1000), params=params, family="ordinal")
    fit = jm.glmm("y ~ time + (1 | id)", data, "ordinal")
    assert ((fit.params - pd.Series(params)) / fit.bse).abs().max() < 3.5


def test_a_transformed_marker_comes_back_in_its_own_units(plain, pbc):
    drawn = plain.simulate()
    assert set(drawn.status) == {0, 2}
    assert np.log(drawn.bili[drawn.year == 0]).mean() == pytest.approx(
        np.log(pbc.bili[pbc.year == 0]).mean(), abs=0.25
    )


@pytest.mark.parametrize(
    ("params", "changes", "named"),
    [
        ({}, {}, "needs a number for `y1: Intercept`"),
        (PARAMS | {"event: xx": 1}, {}, "no parameter `event: xx`"),
        (PARAMS | {"cor(Intercept, time)": 2}, {}, "impossible"),
        (PARAMS, {"baseline": "spline"}, "does not depend on the data"),
        (PARAMS, {"colour": 1}, "colour"),
    ],
)
def test_mistakes_are_named(params, changes, named):
    with pytest.raises(jm.FormulaError, match=named):
        jm.simulate(data=plan(10), params=params, **(MODEL | changes))


def test_arithmetic_on_a_left_side_is_undone(pbc):
    model = {
        "markers": "I(10 - 2 * albumin) ~ year + (1 | id)",
        "event": "Surv(futime / 365.25, status == 2) ~ age",
    }
    drawn = pbc_fit(pbc, **model).simulate()
    assert drawn.albumin.mean() == pytest.approx(pbc.albumin.mean(), abs=0.1)
    assert drawn.futime.median() == pytest.approx(pbc.futime.median(), rel=0.2)
    assert pbc_fit(drawn, **model).integration.ok


def test_frequency_weights_are_refused(pbc):
    with pytest.raises(jm.FormulaError, match="stands for several"):
        pbc_fit(pbc.assign(w=1 + pbc.id % 2), weights="w", weight_type="frequency").simulate()


@pytest.mark.parametrize(
    "status", ["status > 0", "ending != 'alive'", "ending in ['dead', 'killed']", "status + x > x"]
)
def test_a_simulated_status_suits_its_formula(status):
    data = simulated.cohort(150, 2).assign(
        ending=lambda d: np.where(d.status, np.where(d.x, "dead", "killed"), "alive")
    )
    expected, event = cohort_fit(cohort_fit(data).simulate(1)), f"Surv(exit, {status}) ~ x"
    drawn = cohort_fit(data, event=event).simulate(1)
    # An expression of several columns cannot be undone, and names a column of its own.
    event = "Surv(exit, `status + x > x`) ~ x" if "+" in status else event
    assert cohort_fit(drawn, event=event).llf == pytest.approx(expected.llf)


def test_planned_successes_and_failures_add_up_to_the_trials():
    plan, params = (
        pd.DataFrame({"g": np.arange(40) // 4, "s": 15, "f": 5}),
        {"Intercept": 0, "sd(Intercept)": 1},
    )
    model = {"formula": "cbind(s, f) ~ (1 | g)", "params": params, "family": "binomial"}
    drawn = jm.simulate(data=plan, **model)
    assert (drawn.s + drawn.f == 20).all()
    with pytest.raises(jm.FormulaError, match="how many trials"):
        jm.simulate(data=plan.drop(columns="s"), **model)


@pytest.mark.parametrize("response", ["I(y - z)", "I(z - y)", "log(y / z)"])
def test_a_response_that_is_made_with_a_covariate(response):
    plan = pd.DataFrame({"g": np.arange(400) // 4, "z": np.linspace(1, 3, 400)})
    params, formula = (
        {"Intercept": 1, "z": 2, "sd(Intercept)": 0.1, "dispersion: sd": 0.1},
        f"{response} ~ z + (1 | g)",
    )
    drawn = jm.simulate(formula, data=plan, params=params)
    assert drawn.z.equals(plan.z)
    assert jm.glmm(formula, jm.glmm(formula, drawn).simulate()).params["z"] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    "marker", ["I(y1 - x) ~ time + x + (time | id)", "I(y1 - time) ~ time + x + (time | id)"]
)
def test_a_marker_that_is_made_with_a_covariate(marker):
    data = simulated.cohort(150, 2)
    plain, made = (
        cohort_fit(cohort_fit(data, markers=one).simulate(1), markers=one)
        for one in (simulated.MARKER, marker)
    )
    assert made.params["dispersion: y1: sd"] == pytest.approx(plain.params["dispersion: y1: sd"], rel=0.05)


def test_two_markers_that_count_out_of_the_same_trials():
    data, rng = simulated.cohort(100, 2), np.random.default_rng(0)
    data["n"], chance = 5 + data.id % 4, stats.logistic.cdf(data.y1 - 1)
    data = data.assign(a=rng.binomial(data.n, chance), b=rng.binomial(data.n, chance))
    markers = [f"cbind({name}, n - {name}) ~ time + (1 | id)" for name in "ab"]
    fit = jm.joint(markers, "Surv(exit, status) ~ x", data, "time", family="binomial", baseline="weibull")
    study = fit.simulate(1).dropna(subset="n")
    assert (study.n == 5 + study.id % 4).all()
    assert study.a.mean() == pytest.approx(data.a.mean(), rel=0.25)


def test_a_compared_response_and_falling_thresholds():
    drawn, plain = (
        jm.glmm(f"{left} ~ t + (1 | g)", grouped(), "binomial").simulate() for left in ("I(y > 0.5)", "y")
    )
    assert list(drawn.y > 0.5) == list(plain.y == 1)
    with pytest.raises(jm.FormulaError, match="must rise"):
        jm.simulate(
            "o ~ (1 | g)", data=drawn, family="ordinal", params={"threshold: a|b": 1, "threshold: b|c": -1}
        )


def test_what_a_simulated_joint_table_holds():
    data = simulated.cohort(150, 2).assign(ending=lambda d: np.where(d.status, "dead", "alive"))
    data = data.assign(old=(data.id % 2 == 0).astype("boolean").where(data.time == 0), start=data.id / 100)
    for status, labels in {
        "ending != 'alive'": ["event", "alive"],
        "ifelse(ending == 'dead', 1, 0)": ["dead", "censored"],
    }.items():
        fit = cohort_fit(
            data, markers="I(y1 - start) ~ time + (1 | id)", event=f"Surv(exit, {status}) ~ value(y1):old"
        )
        drawn = fit.simulate()
        assert list(drawn.ending.cat.categories) == labels
        assert drawn.ending.notna().all()
        assert drawn.old.dtype.kind == "b"
        assert "I(y1 - start)" in drawn
