"""A Cox baseline, against the partial likelihood and against a likelihood with every jump as a parameter."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import jointmix as jm
from tests import simulated
from tests.histories import ILLNESS, MARKER, RECURRENT, illness_study, recurrent_study
from tests.serial_data import second_differences


def breslow(rows, coefficients, design, weights=1.0):
    """The full likelihood at Breslow's jumps, by row. `design` gives the rows' covariates at a time."""
    weights = np.ones(len(rows)) * weights
    total = np.zeros(len(rows))
    for (stratum, time), ended in rows[rows.admitted == 1].groupby(["stratum", "stop"]):
        risks = (
            np.exp(design(time) @ coefficients)
            * ((rows.start < time) & (time <= rows.stop) & (rows.stratum == stratum)).to_numpy()
        )
        happened = rows.index.isin(ended.index)
        jump = weights[happened].sum() / (weights @ risks)
        total[happened] += np.log(jump * risks[happened])
        total -= jump * risks
    return total


@pytest.mark.parametrize("strata", [1, 3])
@pytest.mark.parametrize("changing", [False, True])
def test_with_no_effects_it_is_the_partial_likelihood_with_breslows_ties(strata, changing):
    _, rows = recurrent_study(60, late=True, stay=0.3)
    rows = rows.assign(
        start=np.floor(rows.start * 20) / 20,
        stop=np.ceil(rows.stop * 20) / 20,
        stratum=rows.id % strata,
        age=50 + rows.id % 7 + rows.groupby("id").cumcount(),
    )
    formula = "Surv(start, stop, admitted) ~ x + age + strata(stratum)" + " + x:sqrt(t)" * changing
    options = {"id": "id", "recurrent": "event", "baseline": "cox", "time": "t", "tolerance": 1e-4}
    fit = jm.survival(formula, rows, **options)

    def by_row(coefficients):
        return breslow(
            rows,
            coefficients,
            lambda time: np.column_stack([rows.x, rows.age, *[rows.x * np.sqrt(time)] * changing]),
        )

    at = fit.params.to_numpy()
    assert len(at) == 2 + changing
    assert fit.llf == pytest.approx(by_row(at).sum(), abs=1e-4)
    scores = np.column_stack(
        [(by_row(at + step) - by_row(at - step)) / 2e-5 for step in 1e-5 * np.eye(len(at))]
    )
    np.testing.assert_allclose(scores.sum(axis=0) * fit.bse, 0, atol=1e-3)
    if not changing:
        cov = np.linalg.inv(-second_differences(lambda values: by_row(values).sum(), at))
        np.testing.assert_allclose(fit.cov_params(), cov, rtol=1e-3)
        by_subject = pd.DataFrame(scores).groupby(rows.id).sum().to_numpy()
        robust = jm.survival(formula, rows, cluster="id", df="normal", **options)
        np.testing.assert_allclose(
            robust.cov_params(), cov @ by_subject.T @ by_subject @ cov * 60 / 59, rtol=2e-3
        )


@pytest.mark.parametrize(("count", "seed", "link"), [(50, 2, 0.0), (25, 5, 1.3)])
def test_a_frailtys_errors_allow_for_the_jumps(count, seed, link):
    _, rows = recurrent_study(count, seed, link)
    fit = jm.survival(
        {"admission": RECURRENT["admission"]}, rows, "id", recurrent="admission", baseline="cox"
    )
    times, counts = np.unique(rows.stop[rows.admitted == 1], return_counts=True)
    by_id = rows.groupby("id")
    at_risk = times <= by_id.stop.max().to_numpy()[:, None]
    events, x = by_id.admitted.sum().to_numpy()[:, None], by_id.x.first().to_numpy()[:, None]
    grid = np.linspace(-6, 6, 241)

    def profile(values):
        log_risks = values[0] * x + values[1] * grid

        def falling(log_jumps):
            terms = (
                events * log_risks
                - (at_risk @ np.exp(log_jumps))[:, None] * np.exp(log_risks)
                + stats.norm.logpdf(grid)
                + np.log(0.05)
            )
            expected = (
                (special.softmax(terms, axis=1) * np.exp(log_risks)).sum(axis=1) @ at_risk * np.exp(log_jumps)
            )
            return -special.logsumexp(terms, axis=1).sum() - counts @ log_jumps, expected - counts

        start = np.log(counts / at_risk.sum(axis=0))
        return -optimize.minimize(
            falling, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-15, "gtol": 1e-8}
        ).fun

    at = fit.params.to_numpy()
    assert fit.llf == pytest.approx(profile(at), abs=2e-3)
    errors = np.sqrt(np.linalg.inv(-second_differences(profile, at, 0.01)).diagonal())
    np.testing.assert_allclose(fit.bse, errors, rtol=0.002)


def test_a_survival_curve_is_breslows_with_its_error():
    _, rows = illness_study(300)
    rows = rows[rows.start == 0].assign(ended=lambda own: own.after != "well")
    fit = jm.survival("Surv(stop, ended) ~ x", rows, baseline="cox")
    times = np.array([0.1, 1.0, 4.0])
    events = rows.stop[rows.ended].to_numpy()
    risks = (rows.stop.to_numpy() >= events[:, None]) * np.exp(fit.params.iloc[0] * rows.x.to_numpy())
    jumps = (events <= times[:, None]) / risks.sum(axis=1)
    hazard = jumps.sum(axis=1)
    slopes = jumps @ (risks @ rows.x / risks.sum(axis=1))
    error = np.sqrt(np.square(jumps).sum(axis=1) + (slopes * fit.bse.iloc[0]) ** 2)
    found = fit.predict_survival(rows[rows.x == 0][:1], 0, times)
    np.testing.assert_allclose(found.survival, np.exp(-hazard), rtol=1e-4)
    np.testing.assert_allclose(found.ci_low, np.exp(-hazard * np.exp(1.96 * error / hazard)), rtol=3e-3)


def test_a_frailty_may_be_the_only_parameter():
    _, rows = recurrent_study(100)
    options = {"id": "id", "recurrent": "event", "baseline": "cox"}
    assert (
        0.3 < jm.survival("Surv(start, stop, admitted) ~ (1 | id)", rows, **options).random_sd.iloc[0] < 1.2
    )
    with pytest.raises(jm.FormulaError, match="has no parameter"):
        jm.survival("Surv(start, stop, admitted) ~ 1", rows, **options)


def _models():
    visits, rows = recurrent_study(150, link=0.5)
    yield {
        "event": RECURRENT,
        "data": visits,
        "event_data": rows,
        "recurrent": "admission",
        "clock": {"admission": "reset"},
    }
    visits, rows = illness_study(250, link=0.5)
    yield {"event": ILLNESS, "data": visits, "event_data": rows, "state": "during"}
    first = rows[rows.start == 0]
    model = {"data": visits[visits.time < visits.id.map(first.set_index("id").stop)], "event_data": first}
    yield model | {"event": "Surv(stop, after != 'well') ~ x"}
    yield model | {"event": {name: f"Surv(stop, after == '{name}') ~ x" for name in ("ill", "dead")}}


@pytest.mark.parametrize("case", range(4))
def test_every_method_works_and_is_near_a_splines(case, tmp_path):
    model = {"markers": MARKER, "time": "time"} | list(_models())[case]
    fit, smooth = jm.joint(**model, baseline="cox"), jm.joint(**model)
    assert (np.abs(fit.params - smooth.params[fit.params.index]) < 0.6 * fit.bse).all()
    assert not fit.check_model().flagged.any()
    np.testing.assert_allclose(fit.residuals("martingale").groupby("event").residual.sum(), 0, atol=0.05)
    assert fit.check_integration().llf.iloc[-1] == pytest.approx(fit.llf, abs=0.1)
    assert fit.bootstrap(3).n_failed == 0
    name = next(name for name in fit.params.index if "value(y)" in name)
    np.testing.assert_allclose(
        fit.profile(name)[["ci_low", "ci_high"]].iloc[0], fit.conf_int().loc[name], atol=0.3 * fit.bse[name]
    )
    fit.report(tmp_path / "fit.html")
    fit.save(tmp_path / "fit.json")
    data, rows = (model[table][model[table].id < 4] for table in ("data", "event_data"))
    mine, theirs, loaded = (
        one.predict_risk(data, 0.5, [2, 4], event_data=rows)
        for one in (fit, smooth, jm.load(tmp_path / "fit.json"))
    )
    pd.testing.assert_frame_equal(loaded, mine)
    np.testing.assert_allclose(
        mine[["risk", "ci_low", "ci_high"]], theirs[["risk", "ci_low", "ci_high"]], atol=0.09
    )
    data, rows = fit.simulate()
    refit = jm.joint(**model | {"data": data, "event_data": rows}, baseline="cox")
    assert abs(refit.params[name] - fit.params[name]) < 4 * refit.bse[name]
    scores = jm.cross_validate(**model, baseline="cox", landmark=1, horizon=2, folds=2)
    assert scores.brier.between(0, 0.3).all()
    assert jm.compare(jm.joint(**model, baseline="cox", association=False), fit).p_value.iloc[1] < 0.001
    with pytest.raises(jm.FormulaError, match="differ in their Cox baselines"):
        jm.compare(fit, smooth)


def test_what_it_cannot_do_is_refused_by_name():
    _, rows = recurrent_study(40, late=True)
    with pytest.raises(jm.FormulaError, match="Interval censoring is not offered under a Cox"):
        jm.survival("Surv(start, stop, type='interval') ~ x", rows, baseline="cox")
    with pytest.raises(jm.DataError, match="delayed_entry='conditional'"):
        jm.survival(RECURRENT, rows, "id", recurrent="admission", baseline="cox")


@pytest.mark.parametrize(("seed", "clock"), [(2, "reset"), (17, "forward"), (23, "forward")])
def test_bunched_jumps_and_large_effects_converge(seed, clock):
    visits, rows = recurrent_study(80, seed=seed, link=1.3, shape=0.6)
    options = {"event_data": rows, "recurrent": "admission", "clock": {"admission": clock}}
    fit = jm.joint(MARKER, RECURRENT, visits, "time", baseline="cox", **options)
    assert fit.converged
    assert fit.integration.ok


def test_errors_do_not_depend_on_the_stretches_when_one_subject_has_many_events(monkeypatch):
    visits, rows = recurrent_study(80, seed=23, link=1.3, shape=0.6)
    options = {"event_data": rows, "recurrent": "admission", "baseline": "cox"}
    fit = jm.joint(MARKER, RECURRENT, visits, "time", **options)
    monkeypatch.setattr("jointmix.models.events.baselines.cox._MOST_STRETCHES", 20)
    np.testing.assert_allclose(
        jm.joint(MARKER, RECURRENT, visits, "time", **options).bse, fit.bse, rtol=0.002
    )


def test_many_strata_share_the_limit_on_stretches():
    _, rows = recurrent_study(1200, link=1.0)
    formula = "Surv(start, stop, admitted) ~ x + strata(centre)"
    rows = rows.assign(centre=rows.id // 2 % 200)
    assert jm.survival(formula, rows, "id", recurrent="event", baseline="cox").converged


@pytest.fixture(scope="module")
def trial():
    """Whole days, with a long tail, and a score that is far from zero."""
    rng = np.random.default_rng(3)
    score = rng.integers(2, 10, 140) * 10.0
    days = np.ceil(120 * np.exp(0.03 * (score - 60)) * rng.exponential(size=140))
    return pd.DataFrame(
        {"days": days, "died": rng.random(140) < 0.9, "score": score, "site": np.arange(140) % 20}
    )


def _cox(terms, data):
    return jm.survival(f"Surv(days, died) ~ {terms}", data, time="t", baseline="cox")


def test_a_step_at_an_event_time_is_on_the_side_that_it_says(trial):
    day = np.sort(trial.days[trial.died])[50]
    at, before = (_cox(f"score + score:I({test})", trial) for test in (f"t >= {day}", f"t > {day - 0.5}"))
    np.testing.assert_allclose(at.params, before.params, rtol=1e-6)


@pytest.mark.parametrize("of_time", ["t", "ns(t, 3)"])
def test_an_effect_that_changes_with_time_does_not_depend_on_the_covariates_zero(trial, of_time):
    raw, centred = (_cox(f"score + score:{of_time}", trial.assign(score=trial.score - by)) for by in (0, 60))
    assert raw.integration.ok
    assert (np.abs(raw.params - centred.params) < 0.01 * raw.bse).all()


def test_a_markers_common_trend_is_left_to_the_baseline():
    data = simulated.cohort(150)
    flat, steep = (
        jm.joint(
            simulated.MARKER,
            simulated.EVENT,
            data.assign(y1=data.y1 + by * data.time),
            "time",
            baseline="cox",
        )
        for by in (0, 20)
    )
    assert steep.llf == pytest.approx(flat.llf, abs=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_a_level_with_no_events_leaves_the_other_estimates(seed):
    data = simulated.cohort(150, seed)
    data = data.assign(rare=(data.id % 8 == 0) * 1, status=data.status.mask(data.id % 8 == 0, 0))

    def fit(term):
        return jm.joint(simulated.MARKER, f"{simulated.EVENT} + {term}", data, "time", baseline="cox")

    with pytest.warns(jm.FitWarning, match="do not determine `[^`]*rare`:"):
        free = fit("rare")
    held = fit("offset(-30 * rare)")
    assert free.converged
    assert free.integration.ok
    assert (np.abs(free.params[held.params.index] - held.params) < 0.01 * held.bse).all()
    np.testing.assert_allclose(free.bse[held.bse.index], held.bse, rtol=0.01)


def test_small_strata_can_be_resampled_and_reported_but_a_new_one_is_refused(trial, tmp_path):
    fit = _cox("score + strata(site)", trial)
    assert fit.bootstrap(10).n_failed == 0
    assert fit.methods().count("Breslow") == 1
    fit.report(tmp_path / "fit.html")
    with pytest.raises(jm.DataError, match="stratum 99 was not in the data"):
        fit.predict_survival(trial[:1].assign(site=99), 0, [50])


def test_tied_waits_stay_tied_in_any_unit():
    _, rows = recurrent_study(100)
    rows = rows.assign(start=np.floor(rows.start * 20), stop=np.floor(rows.stop * 20)).query("stop > start")
    options = {"id": "id", "recurrent": "event", "clock": "reset", "baseline": "cox"}
    days, years = (
        jm.survival(
            "Surv(start, stop, admitted) ~ x",
            rows.assign(start=rows.start / unit, stop=rows.stop / unit),
            **options,
        )
        for unit in (1, 365.25)
    )
    assert years.llf == pytest.approx(days.llf, abs=1e-8)


def _log_errors(table, column, transform):
    return np.log(transform(table.ci_high) / transform(table[column])).abs().to_numpy() / stats.norm.isf(
        0.025
    )


def test_competing_risks_have_the_values_and_errors_of_their_jumps():
    rng = np.random.default_rng(0)
    first, second = rng.exponential(10, (2, 80))
    data = pd.DataFrame(
        {"t": np.minimum(first, second), "cause": 1 + (second < first), "x": rng.normal(size=80)}
    )
    fit = jm.survival({f"{k}": f"Surv(t, cause == {k}) ~ x" for k in (1, 2)}, data, baseline="cox")
    data = data.sort_values("t")
    risks = np.exp(np.outer(data.x, fit.params))[::-1].cumsum(axis=0)[::-1]
    jumps = (data.cause.to_numpy()[:, None] == [1, 2]) / risks
    falls = -np.diff(np.exp(-jumps.sum(axis=1).cumsum()), prepend=1)
    new, times = data[:1].assign(x=0.0), [1.0, 4.0, 9.0, 15.0]
    expected = [falls[(data.cause == 1) & (data.t <= time)].sum() for time in times]
    np.testing.assert_allclose(fit.predict_risk(new, 0, times).risk[:4], expected, atol=1e-3)
    within = jumps[data.t.between(3, 3.8)]
    found = _log_errors(fit.predict_survival(new, 3, [3.8]), "survival", np.log)
    assert found == pytest.approx(np.linalg.norm(within) / within.sum(), rel=0.1)


def test_a_curves_error_is_robust_if_the_fits_are(trial):
    """Copies of a subject, in one cluster, tell nothing new."""
    once = _cox("score", trial)
    copies = jm.survival(
        "Surv(days, died) ~ score",
        pd.concat([trial.reset_index()] * 4, ignore_index=True),
        baseline="cox",
        cluster="index",
        df="normal",
    )
    errors = [
        _log_errors(one.predict_survival(trial[:1], 0, [100, 200]), "survival", np.log)
        for one in (once, copies)
    ]
    np.testing.assert_allclose(*errors, rtol=0.15)


def test_fits_with_other_strata_are_not_compared(trial):
    with pytest.raises(jm.FormulaError, match="differ in their Cox baselines"):
        jm.compare(_cox("score + strata(site > 9)", trial), _cox("score + strata(site > 1)", trial))


def test_a_frailty_of_single_events_is_found_at_zero_too():
    rng = np.random.default_rng(265)
    x = rng.normal(size=100)
    time = rng.exponential(size=100) / np.exp(x)
    data = pd.DataFrame({"id": range(100), "x": x, "t": np.minimum(time, 2), "e": time < 2})
    plain, frail = (
        jm.survival(f"Surv(t, e) ~ x{more}", data, "id", baseline="cox") for more in ("", " + (1 | id)")
    )
    assert frail.llf == pytest.approx(plain.llf, abs=1e-4)
