import numpy as np
import pandas as pd
import pytest
from scipy import special

import jointmix as jm
from tests import brute, simulated
from tests.support import arguments_of, assert_same, cohort_fit, fit_of, pbc_fit, start_stop

CAUSES = {name: f"Surv(exit, status == {code}) ~ x" for code, name in ((1, "a"), (2, "b"))}
DATA = simulated.cohort(200, 3, other_cause=0.06)
ONE = DATA[DATA.id == DATA.query("exit > 6").id.iloc[0]][["id", "time", "x", "y1"]]


@pytest.fixture(scope="module")
def competing():
    return cohort_fit(DATA, event=CAUSES)


def by_grid(params, landmark=3.0, until=8.0):
    """Survival, the first cause's risk and hazard, the marker's mean; survival and weight at each effect."""
    b, log_mass = brute.grid(brute.covariance(params, ["Intercept", "time"]), step=0.07, reach=5)
    hazards = [
        lambda t, name=name: (
            brute.weibull(params, t, f"{name}: ")
            + params[f"{name}: x"] * ONE.x.iloc[0]
            + params[f"{name}: value(y1)"] * brute.line(params, ONE, b, t)
        )
        for name in CAUSES
    ]
    weights = special.softmax(
        brute.line_density(params, ONE[ONE.time <= landmark], b)
        + brute.log_survival(hazards, 0, landmark)
        + log_mass
    )
    own, (times, widths) = (
        np.exp(brute.log_survival(hazards, landmark, until)),
        brute.time_nodes(landmark, until, count=14),
    )
    density = np.exp(
        hazards[0](times) + np.column_stack([brute.log_survival(hazards, landmark, t) for t in times])
    )
    hazard = weights @ (own * np.exp(hazards[0](np.array([until]))[:, 0])) / (weights @ own)
    return (
        np.array(
            [
                weights @ own,
                weights @ density @ widths,
                hazard,
                weights @ brute.line(params, ONE, b, until)[:, 0],
            ]
        ),
        own,
        weights,
    )


def predictions(fit, **options):
    tables = (
        getattr(fit, f"predict_{name}")(ONE, 3, [8], **options).iloc[0]
        for name in ("survival", "risk", "hazard", "marker")
    )
    return pd.DataFrame(
        [
            [row[name], row.get("ci_low"), row.get("ci_high")]
            for row, name in zip(tables, ("survival", "risk", "hazard", "mean"), strict=True)
        ]
    )


def test_values_and_intervals_against_brute_force(competing):
    found, params = predictions(competing, interval="parameters"), dict(competing.params)
    expected = by_grid(params)[0]
    np.testing.assert_allclose(found[0], expected, atol=2e-5)

    def scaled(values):
        return np.array(
            [np.log(-np.log(values[0])), np.log(-np.log1p(-values[1])), np.log(values[2]), values[3]]
        )

    slopes = (
        brute.slopes(lambda moved: scaled(by_grid(moved)[0]), params, competing.bse)
        / competing.bse.to_numpy()[:, None]
    )
    errors = np.sqrt(np.diag(slopes.T @ competing.cov_params().to_numpy() @ slopes))
    np.testing.assert_allclose(np.abs(scaled(found[2]) - scaled(found[1])) / 2 / 1.96, errors, rtol=5e-3)


def test_the_subjects_own_uncertainty_widens_the_interval(competing):
    _, own, weights = by_grid(dict(competing.params))
    low, high = np.quantile(own, [0.025, 0.975], weights=weights, method="inverted_cdf")
    row = competing.predict_survival(ONE, 3, [8], interval="subject").iloc[0]
    assert low - 0.1 < row.ci_low < low + 0.02
    assert high - 0.02 < row.ci_high < high + 0.1
    narrow, wide = (
        competing.predict_marker(ONE, 3, [8], interval=kind).iloc[0] for kind in ("parameters", "subject")
    )
    assert wide.ci_low < narrow.ci_low < narrow["mean"] < narrow.ci_high < wide.ci_high


def test_risks_survival_and_hazards_agree(competing):
    when = {"newdata": DATA.head(60), "landmark": 2, "times": [2, 4, 9]}
    survival = competing.predict_survival(**when).set_index(["id", "time"]).survival
    np.testing.assert_allclose(
        competing.predict_risk(**when).groupby(["id", "time"]).risk.sum(), 1 - survival, atol=1e-12
    )
    hazards = competing.predict_hazard(**when)
    np.testing.assert_allclose(
        hazards.groupby(["id", "time"]).cumulative_hazard.sum(), -np.log(survival), atol=1e-12
    )
    close = competing.predict_hazard(ONE, 2, [4.99, 5, 5.01]).query("event == 'a'")
    assert np.ptp(close.cumulative_hazard) / 0.02 == pytest.approx(close.hazard.iloc[1], rel=2e-3)


def test_a_subjects_prediction_depends_on_nothing_else(plain, pbc):
    expected = plain.predict_survival(pbc[(pbc.id == 2) & (pbc.year <= 5)], 5, [6, 8, 10])
    # By dense trapezoid integration. At the posterior mode the last would be 0.531.
    np.testing.assert_allclose(expected.survival, [0.93008, 0.73970, 0.50968], atol=1e-4)
    later = pbc.assign(bili=pbc.bili.mask(pbc.year > 5, -1)).sample(frac=1, random_state=0)
    found = plain.predict_survival(later[["id", "year", "bili", "age", "trt"]], 5, horizon=[5, 1, 3])
    pd.testing.assert_frame_equal(found[found.id == 2].reset_index(drop=True), expected, atol=1e-6)


def test_each_way_to_give_a_landmark(plain, pbc):
    data = pd.concat([pbc[pbc.id == 7], pbc[pbc.id == 2]])
    last = data.groupby("id").year.max()
    expected = plain.predict_survival(data, horizon=2)
    assert list(expected.time) == list(last + 2)
    for landmark in (last, dict(last), "last", [last[7], last[2]]):
        pd.testing.assert_frame_equal(
            plain.predict_survival(data.assign(last=data.id.map(last)), landmark, horizon=2), expected
        )


def test_extrapolation_is_marked_and_a_spline_is_held():
    fit = fit_of("unrelated")
    table = fit.predict_hazard(ONE, 3, [9, 10, 15, 40])
    assert list(table.extrapolated) == [False, False, True, True]
    np.testing.assert_allclose(table.hazard[2:], table.hazard[1])


def test_a_covariate_is_held_unless_a_path_is_given():
    fit, data = (
        fit_of("everything"),
        arguments_of("everything")["data"].query("id == 1 and time < 1").assign(start=0.0),
    )
    rows = pd.DataFrame({"id": 1, "start": [0, 4], "switched": [0, 1]})
    held, path = (
        fit.predict_hazard(data, 2, [3, 4.001], event_data=given).query("event == 'first'").hazard.to_numpy()
        for given in (rows.head(1), rows)
    )
    np.testing.assert_allclose(path / held, [1, np.exp(fit.params["first: switched"])], rtol=0.01)
    np.testing.assert_allclose(fit.predict_hazard(data.assign(switched=0), 2, [3, 4.001]).hazard[:2], held)


@pytest.mark.parametrize(
    ("edit", "options", "named"),
    [
        (lambda d: d.drop(columns="x"), {}, "no column `x` in `newdata`"),
        (lambda d: d.drop(columns="count"), {}, "no column `count`"),
        (lambda d: d.assign(x=5), {}, "stratum 5"),
        (lambda d: d.assign(x=np.nan), {}, "`x` is missing for id 1"),
        (lambda d: d.head(0), {}, "no rows"),
        (lambda d: d, {"times": [1]}, "horizon"),
        (lambda d: d, {"horizon": 2}, "either"),
        (lambda d: d, {"landmark": -1}, "origin"),
    ],
)
def test_mistakes_are_named(edit, options, named):
    with pytest.raises((jm.DataError, jm.FormulaError), match=named):
        fit_of("count").predict_survival(edit(DATA.head(20)), **({"landmark": 2, "times": [5]} | options))


def test_an_unseen_label_in_a_comparison_is_named(pbc):
    fit = pbc_fit(pbc, event="Surv(years, status == 2) ~ I(sex == 'm')")
    with pytest.raises(jm.DataError, match="'M' was not in the data"):
        fit.predict_survival(pbc[pbc.id == 2].assign(sex="M"), 5, [8])


def test_an_id_named_like_a_result_column_is_kept(pbc):
    data = pbc.rename(columns={"id": "event"})
    fit = pbc_fit(data, markers="log(bili) ~ year + (1 | event)")
    assert fit.predict_risk(data[data.event == 2], 5, [8])[["id", "event"]].values.tolist() == [[2, "event"]]
    assert fit.residuals("martingale").id.nunique() == 312


def test_numbers_match_the_same_ids_as_text(plain, pbc):
    patient = pbc[pbc.id == 102]
    events = patient[["id", "age", "trt"]].head(1).astype({"id": str})
    joined = plain.predict_survival(patient, 2, [4], event_data=events)
    assert joined.survival[0] == pytest.approx(plain.predict_survival(patient, 2, [4]).survival[0])


def test_first_visits_as_event_data_neither_hide_nor_leak_carried_values(pbc):
    model = {
        "markers": "log(bili) ~ year + carry(edema) + (year | id)",
        "event": "Surv(years, status == 2) ~ carry(albumin) + value(bili)",
    }
    first = pbc.drop_duplicates("id")
    fit = pbc_fit(event_data=first, **model)
    assert_same(fit, pbc_fit(**model))
    whole, known = (
        fit.predict_risk(visits, 2, horizon=5, event_data=first) for visits in (pbc, pbc[pbc.year <= 2])
    )
    pd.testing.assert_frame_equal(whole, known)


@pytest.mark.parametrize("part", ["markers", "event"])
@pytest.mark.parametrize("visited", [True, False])
def test_a_combination_that_was_never_seen_is_refused(part, visited, tmp_path):
    data = simulated.cohort(200, 2).assign(arm=lambda d: d.id % 2, old=lambda d: d.id % 3 == 0)
    seen = data[~((data.arm == 1) & data.old)]
    formula = {"markers": simulated.MARKER, "event": simulated.EVENT}[part]
    with pytest.warns(jm.FitWarning, match="cannot identify"):
        cohort_fit(seen, **{part: f"{formula} + arm * old"}).save(tmp_path / "model.json")
    fit, additive = jm.load(tmp_path / "model.json"), cohort_fit(seen, **{part: f"{formula} + arm + old"})
    data, when = data.assign(y1=data.y1 if visited else np.nan), {"landmark": 1, "horizon": 2}
    alike = data[data.id.isin([0, 1, 2])]
    np.testing.assert_allclose(
        fit.predict_risk(alike, **when).risk, additive.predict_risk(alike, **when).risk, rtol=1e-6
    )
    with pytest.raises(jm.DataError, match="id 3 needs a term that the data could not identify"):
        fit.predict_risk(data[data.id.isin([2, 3])], **when)


def test_a_series_of_landmarks_is_a_column_unless_its_index_is_the_id(plain, pbc):
    data = pbc[pbc.id < 9].assign(half=lambda d: d.years / 2)
    assert list(plain.predict_survival(data, data.half, horizon=1).landmark) == list(
        data.groupby("id").half.max()
    )
    with pytest.raises(jm.FormulaError, match="rows or ids"):
        plain.predict_survival(data, pd.Series(np.arange(20.0)), horizon=1)
    visits, events = (data.drop_duplicates("id").iloc[::step].reset_index(drop=True) for step in (1, -1))
    with pytest.raises(jm.FormulaError, match="rows or ids"):
        plain.predict_survival(visits, events.half, horizon=1, event_data=events)


def test_a_carried_value_from_after_the_landmark_is_not_used():
    fit = cohort_fit(DATA, event="Surv(exit, status == 1) ~ carry(flag)")
    late = DATA.assign(flag=DATA.flag.where((DATA.time > 2) | (DATA.id % 4 > 0)))
    with pytest.raises(jm.DataError, match="`flag` has no value up to the landmark"):
        fit.predict_risk(late[late.groupby("id").flag.transform("count") > 0], 2, horizon=3)
    with pytest.warns(jm.DataWarning, match="`flag`"):
        scores = fit.evaluate(late, landmark=2, horizon=3)
    assert scores.equals(fit.evaluate(DATA[DATA.id % 4 > 0], landmark=2, horizon=3))


def test_start_stop_rows_of_a_new_subject():
    """Surviving a gap says nothing of the random effects."""
    spells = start_stop(DATA).assign(ended=lambda d: d.ended == 1)
    fit = cohort_fit(DATA[list(ONE)], event="Surv(start, stop, ended) ~ x", event_data=spells)

    def risk(*rows):
        given = pd.DataFrame(rows, columns=["start", "stop"]).assign(id=ONE.id.iloc[0])
        return fit.predict_risk(ONE.head(1), 4, horizon=2, event_data=given).risk[0]

    assert risk((0, 1), (5, 9)) == pytest.approx(risk((0, 1), (4 - 1e-7, 9)), rel=1e-5)
    assert risk((0, 1), (5, 9)) > 1.01 * risk((0, 9))
    with pytest.raises(jm.DataError, match="overlap"):
        risk((0, 9), (0, 9))


def test_a_wild_value_is_named():
    with pytest.raises(jm.DataError, match="overflows"):
        fit_of("weibull").predict_risk(ONE.assign(y1=99999), 2, horizon=3)


@pytest.mark.parametrize(
    "model",
    [
        {"markers": "y1 ~ time + x * I(time > 4) + (time | id)", "event": "Surv(exit, status == 1) ~ x"},
        {"event": "Surv(exit, status == 1) ~ value(y1) + value(y1):as.numeric(time > 4):x"},
    ],
)
def test_a_future_that_was_never_seen_is_refused(model):
    """Nobody with x = 1 is followed past time 4."""
    cut = (DATA.x == 1) & (DATA.exit > 4)
    short = DATA.assign(exit=DATA.exit.mask(cut, 4.0), status=DATA.status.mask(cut, 0))
    with pytest.warns(jm.FitWarning, match="cannot identify"):
        fit = cohort_fit(short[short.time <= short.exit], **model)
    risks = [fit.predict_risk(ONE.assign(x=x), 2, times=end).risk[0] for x, end in ((0, 6), (1, 3.5))]
    assert all(0 < risk < 1 for risk in risks)
    with pytest.raises(jm.DataError, match="could not identify"):
        fit.predict_risk(ONE.assign(x=1), 2, times=6)


def test_a_visit_in_single_precision_is_at_its_landmark():
    visits, fit = ONE.head(2).assign(time=[0, 0.1]), fit_of("weibull")
    risks = (fit.predict_risk(visits.astype({"time": kind}), 0.1, horizon=2).risk[0] for kind in ("f4", "f8"))
    assert next(risks) == pytest.approx(next(risks))


def test_the_hazard_at_the_origin_is_the_same_when_asked_for_alone(pbc):
    fit, patients = pbc_fit(baseline="spline"), pbc[pbc.id < 6]
    alone, with_later = (fit.predict_hazard(patients, 0, times) for times in ([0], [0, 5]))
    np.testing.assert_allclose(alone.hazard, with_later.hazard[::2], rtol=1e-5)
