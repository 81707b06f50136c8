"""Recurrent events, states and frailties: the likelihood against grids, and what is refused."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jointmix as jm
from tests.histories import ILLNESS, MARKER, MOVES, RECURRENT, illness_study, recurrent_study

GRID = np.linspace(-7, 7, 141)
LOG_WEIGHTS = stats.norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])


def weibull_terms(params, name, start, stop, happened, shift):
    """By row and node: the log hazard at an event, less the hazard's integral."""
    level, shape = (params[f"baseline: {name}: {term}"] for term in ("Intercept", "shape"))
    start, stop, happened = (np.asarray(part, dtype=float)[:, None] for part in (start, stop, happened))
    log_hazard = level + shift + np.log(shape) + (shape - 1) * np.log(np.maximum(stop, 1e-300))
    return happened * log_hazard - np.exp(level + shift) * (stop**shape - start**shape)


@pytest.mark.parametrize("clock", ["forward", "reset"])
@pytest.mark.parametrize(("late", "stay"), [(False, 0.0), (True, 0.2)])
def test_a_shared_frailty_has_the_grids_likelihood(clock, late, stay):
    _, rows = recurrent_study(120, late=late, stay=stay)
    shuffled = rows.sample(frac=1, random_state=0)
    fit = jm.survival(
        RECURRENT,
        shuffled,
        "id",
        recurrent="admission",
        clock={"admission": clock},
        baseline="weibull",
        tolerance=1e-3,
    )
    params = fit.params
    frailty = fit.random_sd.iloc[0] * GRID
    total = 0.0
    for _, own in rows.groupby("id"):
        x, zero = own.x.iloc[0], own.start * (clock == "reset")
        on_death = params["death: x"] * x + params["death: ranef(admission)[Intercept]"] * frailty
        admissions = weibull_terms(
            params,
            "admission",
            own.start - zero,
            own.stop - zero,
            own.admitted,
            params["admission: x"] * x + frailty,
        )
        deaths = weibull_terms(params, "death", own.start, own.stop, own.died, on_death)
        entering = weibull_terms(params, "death", [0], own.start[:1], [0], on_death)[0] + LOG_WEIGHTS
        total += special.logsumexp((admissions + deaths).sum(axis=0) + entering) - special.logsumexp(entering)
    assert fit.llf == pytest.approx(total, abs=2e-3)


def test_rows_that_are_split_leave_a_reset_clock_running():
    _, rows = recurrent_study(80)
    middle = (rows.start + rows.stop) / 2
    split = pd.concat([rows.assign(stop=middle, admitted=0, died=0), rows.assign(start=middle)])
    whole, parts = (
        jm.survival(RECURRENT, one, "id", recurrent="admission", clock="reset") for one in (rows, split)
    )
    assert parts.llf == pytest.approx(whole.llf, abs=0.01)
    assert (np.abs(parts.params - whole.params) < 0.01 * whole.bse).all()


@pytest.mark.parametrize("clock", ["forward", "reset"])
def test_with_no_frailty_each_move_is_a_model_of_its_own(clock):
    _, rows = illness_study(200, recovery=0.3)
    fit = jm.survival(MOVES, rows, "id", state="during", clock=clock, baseline="weibull", tolerance=1e-4)
    total = 0.0
    for move, formula in MOVES.items():
        own = rows[rows.during == move.split()[0]]
        zero = own.start * (clock == "reset")
        shift = fit.params[f"{move}: x"] * own.x.to_numpy()[:, None]
        total += weibull_terms(
            fit.params, move, own.start - zero, own.stop - zero, own.after == move.split()[-1], shift
        ).sum()
        alone = jm.survival(
            formula, own.assign(start=own.start - zero, stop=own.stop - zero), baseline="weibull", origin=0
        )
        assert (fit.params[f"{move}: x"], fit.bse[f"{move}: x"]) == pytest.approx(
            (alone.params["event: x"], alone.bse["event: x"]), abs=1e-3
        )
    assert fit.llf == pytest.approx(total, abs=1e-3)


def test_a_covariate_may_be_blank_in_the_states_that_do_not_use_it():
    _, rows = illness_study(150)
    events = ILLNESS | {"ill -> dead": ILLNESS["ill -> dead"] + " + onset"}
    filled = jm.survival(events, rows.assign(onset=rows.start), "id", state="during")
    blank = jm.survival(
        events, rows.assign(onset=rows.start.where(rows.during == "ill")), "id", state="during"
    )
    assert blank.n_subjects == 150
    pd.testing.assert_series_equal(blank.params, filled.params)


def test_a_frailty_is_tested_at_its_boundary():
    _, rows = recurrent_study(150)
    options = {"id": "id", "recurrent": "admission"}
    plain = {
        name: f"Surv(start, stop, {status}) ~ x"
        for name, status in [("admission", "admitted"), ("death", "died")]
    }
    none, own, shared = (
        jm.survival(one, rows, **options)
        for one in (plain, plain | {"admission": RECURRENT["admission"]}, RECURRENT)
    )
    table = jm.compare(none, own, shared)
    assert table.note.tolist()[1:] == ["boundary corrected", ""]
    assert table.df.tolist()[1:] == [1, 1]
    assert "not identified" in jm.compare(none, shared).note.iloc[1]
    assert (
        "not nested" in jm.compare(own, jm.survival(RECURRENT, rows, clock="reset", **options)).note.iloc[1]
    )


def _fits():
    visits, rows = recurrent_study(150, link=0.5, stay=0.1)
    recurrent = {"recurrent": "admission", "clock": {"admission": "reset"}}
    yield jm.survival, {"event": RECURRENT, "data": rows, "id": "id", **recurrent}
    yield (
        jm.joint,
        {
            "markers": MARKER,
            "event": RECURRENT,
            "data": visits,
            "time": "time",
            "event_data": rows,
            **recurrent,
        },
    )
    visits, rows = illness_study(200, link=0.5, recovery=0.3)
    yield jm.survival, {"event": MOVES, "data": rows, "id": "id", "state": "during", "clock": "reset"}
    yield (
        jm.joint,
        {
            "markers": MARKER,
            "event": MOVES,
            "data": visits,
            "time": "time",
            "event_data": rows,
            "state": "during",
        },
    )
    yield jm.survival, {"event": "Surv(stop, after == 'ill') ~ x", "data": rows[rows.start == 0]}


@pytest.mark.parametrize("case", range(5))
def test_every_method_works(case, tmp_path):
    function, arguments = list(_fits())[case]
    fit = function(**arguments)
    assert not fit.check_model().flagged.any()
    martingale = fit.residuals("martingale")
    np.testing.assert_allclose(martingale.groupby("event").residual.sum(), 0, atol=0.02)
    assert fit.residuals("cox-snell").observed.sum() == martingale.observed.sum()
    assert fit.anova().p_value.notna().all()
    assert fit.bootstrap(3).n_failed == 0
    assert fit.profile(fit.params.index[fit.params.index.str.endswith(": x")][0]).notna().all(axis=None)
    assert fit.check_integration().llf.notna().all()
    fit.report(tmp_path / "fit.html")
    fit.save(tmp_path / "fit.json", include_subjects=True)
    loaded = jm.load(tmp_path / "fit.json")
    assert (loaded.summary(), loaded.methods()) == (fit.summary(), fit.methods())
    tables = {name: arguments[name] for name in ("data", "event_data") if name in arguments}
    scores = loaded.evaluate(**tables, landmark=1, horizon=2)
    assert scores.brier.between(0, 0.3).all()
    new = fit.simulate()
    new = dict(zip(tables, new if len(tables) == 2 else [new], strict=True))
    refit = function(**arguments | new)
    tested = fit.pvalues.dropna().index
    assert (np.abs(refit.params[tested] - fit.params[tested]) < 4 * refit.bse[tested]).all()


def _changed(rows, row, **values):
    rows = rows.copy()
    rows.loc[row, list(values)] = list(values.values())
    return rows


def test_a_wrong_path_names_the_ids_or_the_move():
    _, rows = illness_study(60, recovery=0.3)
    ill = rows.index[(rows.after == "ill") & (rows.during == "well")][0]
    dead = rows[rows.after == "dead"].head(1)
    whose = rows.id[ill]
    cases = [
        (ILLNESS, rows, "The move `ill -> well` is made by id"),
        (MOVES, _changed(rows, ill, after="well"), f"changes with no event for id {whose}"),
        (
            MOVES,
            pd.concat([rows, dead.assign(start=20, stop=21)]),
            f"row after the event .* id {dead.id.iloc[0]}",
        ),
        (
            {name: MOVES[name] for name in MOVES if name != "well -> dead"},
            rows,
            "The move `well -> dead` is made by id",
        ),
        (
            MOVES | {"well -> gone": "Surv(start, stop, x > 5) ~ 1"},
            rows,
            "No subject has the event `well -> gone`",
        ),
        (MOVES, _changed(rows, ill, during="wel"), f"`wel` for id {whose}.*well, ill, dead"),
    ]
    for events, table, message in cases:
        with pytest.raises(jm.DataError, match=message):
            jm.survival(events, table, "id", state="during")
    with pytest.raises(
        jm.DataError, match=r"row after the event `admission` for id 0.*recurrent='admission'"
    ):
        jm.survival(RECURRENT, recurrent_study(30, seed=1)[1], "id")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"recurrent": "admision"}, "Did you mean `admission`"),
        ({"recurrent": None, "clock": "reset"}, "needs `recurrent` or `state`"),
        ({"state": "during"}, "named after its move"),
        ({"event": MOVES, "recurrent": None}, "Give `state`"),
        ({"event": {"admission": "Surv(start, stop, admitted) ~ (x | id)"}}, "only random term"),
        ({"event": {"admission": "Surv(start, stop, admitted) ~ (1 | x) + (1 | z)"}}, "at most one level"),
        ({"event": {"admission": "Surv(start, stop, admitted) ~ ranef(admission)"}}, "must be another event"),
        ({"event": {"admission": "Surv(stop, admitted) ~ x"}}, "need start/stop rows"),
        ({"event": {"admission": "Surv(start, stop, admitted) ~ x"}, "id": None}, "need `id`"),
    ],
)
def test_a_wrong_model_is_refused(arguments, message):
    with pytest.raises(jm.FormulaError, match=message):
        jm.survival(
            **{"event": RECURRENT, "data": pd.DataFrame(), "id": "id", "recurrent": "admission"} | arguments
        )


def test_late_entry_in_a_later_state_needs_a_choice():
    visits, rows = illness_study(100, link=0.5)
    late = rows[(rows.id % 5 > 0) | (rows.during == "ill")]
    model = {
        "markers": MARKER,
        "event": ILLNESS,
        "data": visits[visits.id.isin(late.id)],
        "time": "time",
        "event_data": late,
        "state": "during",
    }
    with pytest.raises(jm.DataError, match="delayed_entry='conditional'"):
        jm.joint(**model)
    assert jm.joint(**model, delayed_entry="conditional").converged


def test_a_simulated_stay_follows_each_new_event():
    _, rows = recurrent_study(100, stay=0.4)
    new = jm.survival(RECURRENT, rows, "id", recurrent="admission", clock={"admission": "reset"}).simulate()
    gaps = (new.groupby("id").start.shift(-1) - new.stop).dropna()
    np.testing.assert_allclose(gaps, 0.4 * new.admitted[gaps.index], atol=1e-9)
