"""Predicted states and events, against closed forms, the Aalen-Johansen curve and simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

import jointmix as jm
from tests.histories import MARKER, MOVES, RECURRENT, illness_study, recurrent_study

TIMES = [1.0, 2.5, 6.0]
WELL = pd.DataFrame({"id": [0], "x": 1, "start": 0.0, "stop": 0.0, "during": "well", "after": "well"})


def by_time(table, kind, column):
    return table.pivot(index="time", columns=kind, values=column)


@pytest.mark.parametrize("clock", ["forward", "reset"])
def test_constant_hazards_give_the_matrix_exponential(clock):
    fit = jm.survival(
        MOVES, illness_study(200, recovery=0.6)[1], "id", state="during", clock=clock, baseline="exponential"
    )
    states = ["well", "ill", "dead"]
    rates = pd.DataFrame(0.0, states, states)
    for move in MOVES:
        rates.loc[*move.split(" -> ")] = np.exp(
            fit.params[f"baseline: {move}: Intercept"] + fit.params[f"{move}: x"]
        )
    generator = rates.to_numpy() - np.diag(rates.sum(axis=1))
    found = fit.predict_states(WELL, 0, TIMES)
    wanted = [linalg.expm(generator * time)[0] for time in TIMES]
    np.testing.assert_allclose(by_time(found, "state", "probability")[states], wanted, atol=3e-4)
    assert ((found.ci_low < found.probability) & (found.probability < found.ci_high)).all()
    np.testing.assert_allclose(
        fit.predict_survival(WELL, 0, TIMES).survival, 1 - np.array(wanted)[:, 2], atol=3e-4
    )
    risks = by_time(fit.predict_risk(WELL, 0, TIMES), "event", "risk")
    leaving = rates.loc["well"].sum()
    np.testing.assert_allclose(
        risks["well -> ill"], rates.ill.well / leaving * -np.expm1(-leaving * np.array(TIMES)), atol=1e-6
    )
    np.testing.assert_allclose(risks["dead"], np.array(wanted)[:, 2], atol=3e-4)


def test_with_no_covariates_states_follow_the_aalen_johansen_curve():
    _, rows = illness_study(2500, recovery=0.3)
    fit = jm.survival(
        {move: text.replace("~ x", "~ 1") for move, text in MOVES.items()}, rows, "id", state="during"
    )
    found = by_time(fit.predict_states(WELL, 0, TIMES, interval=None), "state", "probability")
    occupied = {"well": 1.0, "ill": 0.0, "dead": 0.0}
    curve = {}
    ends = {state: (np.sort(own.start), np.sort(own.stop)) for state, own in rows.groupby("during")}
    for row in rows[rows.after != rows.during].sort_values("stop").itertuples():
        starts, stops = ends[row.during]
        flow = occupied[row.during] / (np.searchsorted(starts, row.stop) - np.searchsorted(stops, row.stop))
        occupied[row.during] -= flow
        occupied[row.after] += flow
        curve[row.stop] = dict(occupied)
    np.testing.assert_allclose(found, pd.DataFrame(curve).T.asof(TIMES)[found.columns], atol=0.012)


def test_states_add_to_one_and_agree_with_simulation_from_the_fit():
    visits, rows = illness_study(300, link=0.6, recovery=0.4, shape=0.7)
    model = {
        "markers": MARKER,
        "event": MOVES,
        "time": "time",
        "state": "during",
        "clock": "reset",
        "baseline": "weibull",
    }
    fit = jm.joint(data=visits, event_data=rows, **model)
    n = 12_000
    plan = WELL.loc[[0] * n].assign(id=range(n), stop=6.5)
    _, drawn = jm.simulate(
        data=plan[["id", "x"]].assign(time=0.0), event_data=plan, params=fit.params, **model
    )
    unseen = pd.DataFrame({"id": [0], "x": 1, "time": 0.0, "y": np.nan})
    found = by_time(fit.predict_states(unseen, 0, TIMES, event_data=WELL), "state", "probability")
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-9)
    counts = by_time(fit.predict_events(unseen, 0, TIMES, event_data=WELL), "event", "expected")
    for time in TIMES:
        shares = drawn[(drawn.start <= time) & (time < drawn.stop)].during.value_counts() / n
        np.testing.assert_allclose(found.loc[time, ["well", "ill"]], shares[["well", "ill"]], atol=0.015)
        onsets = ((drawn.during == "well") & (drawn.after == "ill") & (drawn.stop <= time)).sum() / n
        assert counts["well -> ill"][time] == pytest.approx(onsets, abs=0.02)


@pytest.mark.parametrize("shape", [0.6, 1.8])
def test_recurrences_follow_the_history_so_far(shape):
    _, rows = recurrent_study(250, shape=shape)
    fit = jm.survival(
        RECURRENT,
        rows,
        "id",
        recurrent="admission",
        clock={"admission": "reset"},
        baseline={"admission": "weibull", "death": "exponential"},
    )
    params = fit.params
    history = pd.DataFrame(
        {"id": 7, "x": 0, "start": [0, 0.5, 1.2], "stop": [0.5, 1.2, 9], "admitted": 1, "died": 0}
    )
    grid = np.linspace(-6, 6, 241)
    frailty = fit.random_sd.iloc[0] * grid
    power = params["baseline: admission: shape"]
    rate = np.exp(params["baseline: admission: Intercept"] + frailty)
    dying = np.exp(
        params["baseline: death: Intercept"] + params["death: ranef(admission)[Intercept]"] * frailty
    )
    so_far = 2 * np.log(rate) - rate * (0.5**power + 0.7**power + 0.8**power) - 2 * dying
    weights = special.softmax(so_far + stats.norm.logpdf(grid))

    rng = np.random.default_rng(0)
    drawn = rng.choice(len(grid), 100_000, p=weights)
    waits = rng.exponential(size=(60, len(drawn))) / rate[drawn]
    waits[0] += 0.8**power
    admissions = np.cumsum(waits ** (1 / power), axis=0) - 0.8
    seen = admissions < np.minimum(rng.exponential(1 / dying[drawn]), 3)
    events = fit.predict_events(history, 2, horizon=3).set_index("event")
    assert events.expected["admission"] == pytest.approx(seen.sum(axis=0).mean(), rel=0.012)
    assert events.expected["death"] == pytest.approx(weights @ -np.expm1(-3 * dying), abs=1e-4)
    assert events.ci_low["admission"] < events.expected["admission"] < events.ci_high["admission"]
    risks = fit.predict_risk(history, 2, horizon=3).set_index("event").risk
    assert risks["admission"] == pytest.approx(seen[0].mean(), abs=0.005)
    assert risks["death"] == pytest.approx(events.expected["death"])


def test_an_event_at_the_landmark_has_happened():
    fit = jm.survival(MOVES, illness_study(200, recovery=0.3)[1], "id", state="during")
    for after in ("ill", "dead"):
        found = fit.predict_states(WELL.assign(stop=2.0, after=after), horizon=[0, 1])
        assert found.landmark.eq(2).all()
        assert by_time(found, "state", "probability")[after][2] == 1
    assert by_time(found, "state", "probability").dead[3] == 1


def test_competing_risks_are_states_too():
    _, rows = illness_study(200)
    first = rows[rows.start == 0]
    fit = jm.survival({name: f"Surv(stop, after == '{name}') ~ x" for name in ("ill", "dead")}, first, "id")
    states = by_time(fit.predict_states(first[:1], 0, TIMES), "state", "probability")
    risks = by_time(fit.predict_risk(first[:1], 0, TIMES), "event", "risk")
    np.testing.assert_allclose(states[risks.columns], risks, atol=2e-4)


def test_a_prediction_needs_the_history():
    visits, rows = recurrent_study(80)
    fit = jm.joint(MARKER, RECURRENT, visits, "time", event_data=rows, recurrent="admission")
    with pytest.raises(jm.DataError, match="needs `event_data`"):
        fit.predict_events(visits, 1, horizon=1)
    with pytest.raises(jm.FormulaError, match="`predict_hazard` is not offered"):
        fit.predict_hazard(visits, 1, horizon=1, event_data=rows)
    assert fit.plot_prediction(visits[visits.id == 1], 1, 2, event_data=rows[rows.id == 1]).axes


def test_a_prediction_does_not_depend_on_the_other_times():
    _, rows = illness_study(400, shape=0.5)
    moves = dict(list(MOVES.items())[:3])
    fit = jm.survival(moves, rows, "id", state="during", clock="reset", baseline="weibull")
    alone, among = (fit.predict_states(WELL, 0, times).query("time == 0.5") for times in ([0.5], [0.5, 30]))
    columns = ["probability", "ci_low", "ci_high"]
    np.testing.assert_allclose(alone[columns], among[columns], atol=3e-4)
    np.testing.assert_allclose(
        fit.predict_states(WELL, 0, [0.5], interval="parameters")[columns], alone[columns], atol=1e-9
    )
