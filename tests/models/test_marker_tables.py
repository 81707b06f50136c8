"""One table a marker gives what the same values in one table give."""

import pickle
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st

import jointmix as jm
from tests import simulated

LONG = simulated.cohort(80, 3, markers=2, visits=5, level=-2.8)
LONG = LONG.assign(
    y1=LONG.y1.mask(LONG.id % 7 == 0),
    y2=LONG.y2.mask((LONG.id % 7 == 1) | (LONG.index % 4 == 0)),
    arm=np.where(LONG.x == 1, "new", "old"),
    dose=LONG["count"] / 2,
).dropna(subset=["y1", "y2"], how="all")
REPEATED = ["exit", "status", "arm"]
EVENTS = LONG.drop_duplicates("id")[["id", *REPEATED]]
EVENT = "Surv(exit, status == 1) ~ arm"
TERMS = "time + arm"
WHEN = {"landmark": 3, "horizon": 3}


def model(columns=("result", "result"), terms=TERMS, **changes):
    markers = {name: f"{column} ~ {terms} + (1 | id)" for name, column in zip("ab", columns, strict=True)}
    return {"markers": markers, "event": EVENT, "time": "time", "baseline": "weibull"} | changes


def split(long=LONG, first=REPEATED, second=REPEATED):
    return {
        name: long.loc[long[column].notna(), ["id", "time", *others]].assign(result=long[column].dropna())
        for name, column, others in (("a", "y1", first), ("b", "y2", second))
    }


def fit_apart(data, **changes):
    return jm.joint(data=data, **model(**changes))


def fit_long(data=LONG, **changes):
    return jm.joint(data=data, **model(("y1", "y2"), **changes))


def assert_equal(one, other):
    assert (one.nobs, one.n_subjects) == (other.nobs, other.n_subjects)
    assert one.llf == pytest.approx(other.llf, abs=1e-8)
    pd.testing.assert_series_equal(one.params, other.params, rtol=1e-7)


def changed(name, **columns):
    tables = split()
    return tables | {name: tables[name].assign(**columns)}


@pytest.fixture(scope="module")
def fit():
    return fit_apart(split())


@pytest.fixture(scope="module")
def long_fit():
    return fit_long()


KINDS = st.sampled_from([pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 1000), st.tuples(KINDS, KINDS), st.booleans(), st.booleans(), st.booleans())
def test_splitting_a_table_by_marker_never_changes_the_fit(seed, kinds, with_events, text_ids, carried):
    rng = np.random.default_rng(seed)
    again = LONG.sample(10, random_state=seed)
    long = pd.concat([LONG, again.assign(y1=again.y1 + 0.3)], ignore_index=True)
    long = long.assign(y1=long.y1.mask((rng.random(len(long)) < 0.3) & long.y2.notna()))
    first, second = (
        ["dose", *(one for one in REPEATED if not with_events or rng.random() < 0.5)] for _ in "ab"
    )
    tables = split(long, first, second)
    if text_ids:
        tables["b"] = tables["b"].astype({"id": str})
    tables = {
        name: kind(table.sample(frac=1, random_state=seed))
        for kind, (name, table) in zip(kinds, reversed(tables.items()), strict=True)
    }
    options = {"event_data": EVENTS if with_events else None}
    if carried:
        options |= {"terms": f"{TERMS} + carry(dose)", "event": f"{EVENT} + carry(dose)"}
    assert_equal(fit_apart(tables, **options), fit_long(long, **options))


def test_a_covariate_in_one_table_serves_all_and_event_data_fills_in(long_fit):
    assert_equal(fit_apart(split(first=["arm"], second=[]), event_data=EVENTS), long_fit)


def test_a_marker_carries_a_column_of_another_table():
    long = LONG[LONG.id % 7 > 0]
    terms = "time + carry(dose)"
    apart = fit_apart(split(long, [*REPEATED, "dose"], []), terms=terms)
    assert_equal(apart, fit_long(long, terms=terms))
    assert fit_apart(apart.simulate(), terms=terms).n_subjects == apart.n_subjects


def test_two_values_at_one_time_serve_only_their_own_rows():
    long = LONG[LONG.id % 7 > 0]
    long = pd.concat([long, long.head(3).assign(dose=9.0)], ignore_index=True)
    options = {"terms": "time + carry(dose)", "association": False}
    both = [*REPEATED, "dose"]
    assert_equal(fit_apart(split(long, both, both), **options), fit_long(long, **options))
    with pytest.raises(jm.DataError, match="different values at one time for id 1"):
        fit_apart(split(long, both, []), **options)


def test_weights_and_clusters_may_be_in_one_table():
    long = LONG[LONG.id % 7 > 0].assign(w=lambda table: 1 + table.id % 3, site=lambda table: table.id % 40)
    options = {"weights": "w", "weight_type": "sampling", "cluster": "site"}
    apart = fit_apart(split(long, [*REPEATED, "w", "site"], []), **options)
    pd.testing.assert_series_equal(apart.bse, fit_long(long, **options).bse)


def test_start_stop_rows():
    middle = EVENTS.exit / 2
    spells = pd.concat(
        [EVENTS.assign(start=0.0, exit=middle, status=0, z=0), EVENTS.assign(start=middle, z=EVENTS.id % 2)]
    )
    options = {"event": "Surv(start, exit, status == 1) ~ z", "event_data": spells}
    tables = split(first=[], second=["arm"])
    apart = fit_apart(tables, **options)
    together = fit_long(**options)
    assert_equal(apart, together)
    pd.testing.assert_frame_equal(
        apart.predict_risk(tables, **WHEN, event_data=spells),
        together.predict_risk(LONG, **WHEN, event_data=spells),
    )


def test_each_table_has_its_own_columns_on_the_left():
    long = LONG.assign(y1=LONG["count"], n1=LONG["count"].max() + 1, y2=LONG.flag, n2=1)
    tables = {
        name: table.assign(n=long[n])
        for (name, table), n in zip(split(long).items(), ("n1", "n2"), strict=True)
    }
    options = {"family": "binomial", "terms": "time"}
    apart = fit_apart(tables, columns=["cbind(result, n - result)"] * 2, **options)
    together = model(["cbind(y1, n1 - y1)", "cbind(y2, n2 - y2)"], **options)
    assert_equal(apart, jm.joint(data=long, **together))
    assert set(apart.simulate()["b"].n.dropna()) == {1}


@pytest.mark.parametrize(
    ("left", "values"),
    [("result", [False, True]), ("result", ["no", "yes"]), ("I(result == 'up')", ["no", "up"])],
)
def test_a_name_may_hold_numbers_in_one_table_and_not_in_another(left, values):
    tables = changed("b", result=lambda table: np.array(values)[LONG.flag[table.index]])
    apart = fit_apart(tables, columns=["result", left], family={"b": "binomial"})
    long = LONG.assign(y2=LONG.flag.where(LONG.y2.notna()))
    together = fit_long(long, family={"b": "binomial"})
    assert_equal(apart, together)
    pd.testing.assert_frame_equal(
        apart.predict_survival({"a": tables["a"].head(8)}, **WHEN),
        together.predict_survival(long.dropna(subset="y1").head(8).assign(y2=np.nan), **WHEN),
    )


def test_an_order_of_levels_that_one_table_states_holds():
    tables = changed("b", arm=lambda table: pd.Categorical(table.arm, ["old", "new"]))
    assert "a: arm[T.new]" in fit_apart(tables).params


def test_one_id_that_is_no_number_makes_all_text(long_fit):
    tables = changed("b", id=lambda table: table.id.astype(str).replace("7", "x7"))
    assert fit_apart(tables).llf == pytest.approx(long_fit.llf)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": split()["a"]}, "no table for the marker `b`"),
        ({}, "no table for the marker `a`, `b`"),
        (split() | {"c": LONG}, "`c` is no marker"),
        (split() | {"b": [1]}, "`data['b']` must be a pandas"),
        (split() | {"b": dd.from_pandas(LONG, 2)}, "`data['b']` is a Dask DataFrame"),
        (split() | {"b": LONG}, "no column `result` in `data['b']`"),
        (split() | {"b": split()["b"].drop(columns="id")}, "no column `id` in `data['b']`"),
        (split() | {"b": split()["b"].drop(columns="time")}, "no column `time` in `data['b']`"),
        (
            changed("b", exit=lambda t: t.exit + (t.id == 3)),
            "`exit` differs between `data['a']` and `data['b']` for id 3.",
        ),
        (changed("b", arm=lambda t: t.arm.mask(t.id == 3, "other")), "`arm` differs between `data['a']` and"),
        (changed("b", arm=lambda t: t.arm.str.upper()), "differ only in case"),
        (changed("b", exit=lambda t: t.exit + t.time * (t.id == 4)), "changes within id 4 in `data['b']`"),
        (changed("b", arm=1), "`arm` holds numbers in `data['b']` and labels in `data['a']`"),
        (
            changed("b", id=lambda t: t.id.map("{:03}".format)),
            "(such as '002') and a number in `data['a']` (such as 2)",
        ),
        (changed("b", id=lambda t: t.id.map("P{}".format)), "Give both the same type and spelling"),
        (changed("b", time=lambda t: t.time * 12), "`time` in `data['b']` is later than the exit"),
        (
            changed("b", result=lambda t: t.result.astype(str).mask(t.index == 9, "<1")),
            "row 9 in `data['b']`",
        ),
    ],
)
def test_a_mistake_is_named(data, message):
    with pytest.raises(jm.DataError, match=re.escape(message)):
        fit_apart(data)


def test_a_value_column_that_tables_share_is_no_covariate():
    with pytest.raises(jm.DataError, match="`result` holds the values of `a` and `b`"):
        fit_apart(split(), event=f"{EVENT} + carry(result)")


def test_a_glmm_takes_one_table():
    with pytest.raises(jm.DataError, match="Only a joint model's visits"):
        jm.glmm("result ~ time + (1 | id)", split())


def test_rows_are_found_in_their_own_tables():
    a, b = (table.reset_index(drop=True) for table in split().values())
    b = b.set_axis([f"r{row}" for row in b.index])
    a.loc[2, "result"] = np.nan
    b.loc["r3", "id"] = 999
    b.loc["r4", "time"] = 99
    with pytest.warns(jm.DataWarning, match=re.escape("the id in `data['b']` is not")):
        fit = fit_apart({"a": a, "b": b}, event_data=EVENTS, after_event="drop")
    assert dict(zip(fit.dropped.row, fit.dropped.reason, strict=True)) == {
        2: "`result` is missing in `data['a']`",
        "r3": "the id in `data['b']` is not in `event_data`",
        "r4": "the visit is after the exit in `data['b']`",
    }
    for name, rows in fit.residuals().groupby("marker"):
        np.testing.assert_array_equal(rows.observed, {"a": a, "b": b}[name].result.loc[rows.index])


def test_predictions_and_their_scores(fit, long_fit):
    for method in ("predict_survival", "predict_marker", "evaluate"):
        pd.testing.assert_frame_equal(
            getattr(fit, method)(split(), **WHEN), getattr(long_fit, method)(LONG, **WHEN)
        )
    pd.testing.assert_frame_equal(
        jm.cross_validate(data=split(), **model(), **WHEN, folds=2),
        jm.cross_validate(data=LONG, **model(("y1", "y2")), **WHEN, folds=2),
    )
    assert fit.plot_prediction({"b": split()["b"].query("id == 3")}, 3, 3).axes
    with pytest.raises(jm.FormulaError, match="no one order"):
        fit.predict_risk(split(), np.ones(fit.n_subjects), horizon=1)


def test_refits_copies_and_reports(fit, long_fit, tmp_path):
    fit.save(tmp_path / "fit.json", include_subjects=True)
    for copy in (jm.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(copy.residuals(), fit.residuals(), atol=1e-6)
        assert list(copy.simulate()) == ["a", "b"]
    for kind in ("subject", "parametric"):
        assert repr(fit.bootstrap(3, kind)) == repr(long_fit.bootstrap(3, kind))
    fit.report(tmp_path / "fit.html", show_ids=True)


@pytest.mark.parametrize("stated", [False, True])
@pytest.mark.parametrize("events", [None, EVENTS])
def test_a_simulated_study_is_fitted_by_the_same_call(fit, long_fit, events, stated):
    if stated:
        planned = {name: table.drop(columns=["result", "status"]) for name, table in split().items()}
        apart = jm.simulate(data=planned, event_data=events, params=fit.params, **model())
        long = jm.simulate(data=LONG, event_data=events, params=fit.params, **model(("y1", "y2")))
    else:
        apart = fit_apart(split(), event_data=events).simulate()
        long = fit_long(event_data=events).simulate()
    if events is not None:
        (apart, events), (long, _) = apart, long
    again = fit_apart(apart, event_data=events)
    assert again.n_subjects == fit.n_subjects
    # A planned table has every marker at every row.
    if not stated:
        assert_equal(again, fit_long(long, event_data=events))


def test_a_cluster_takes_tables_in_memory(fit):
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        there = fit_apart(split(), client=client)
        assert_equal(there, fit)
        assert pickle.loads(pickle.dumps(there)).residuals().index.equals(fit.residuals().index)
        with pytest.raises(jm.DataError, match="`event_data` is a Dask DataFrame"):
            fit_apart(split(), event_data=dd.from_pandas(EVENTS, 2), client=client)


def test_a_plain_table_is_not_read_as_every_marker(fit, long_fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    for one in (fit, jm.load(tmp_path / "fit.json")):
        for method in (one.predict_survival, one.predict_marker, one.evaluate):
            with pytest.raises(jm.DataError, match=r"own `result`.*data=\{'a': \.\.\., 'b': \.\.\.\}"):
                method(split()["a"], **WHEN)
    distinct = jm.joint(data={"a": LONG, "b": LONG}, **model(("y1", "y2")))
    pd.testing.assert_frame_equal(
        distinct.predict_risk(LONG, **WHEN), long_fit.predict_risk(LONG, **WHEN), rtol=1e-4
    )


def test_markers_keep_their_names_in_words(fit):
    for name in "ab":
        assert f"{name} (result) was modelled" in fit.methods()
        assert f"{name}: result ~" in fit.summary()
