"""The same study in another form gives the same fit; a mistake gets a message that names it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jointmix as jm
from tests import simulated
from tests.support import assert_same, cohort_fit, fit_of, pbc_fit, start_stop

DATA = simulated.cohort(120, 5, visits=5)
ROWS = "Surv(start, stop, ended) ~ x + value(y1)"


@given(
    st.integers(0, 100),
    st.sampled_from([str, float, lambda id_: 2**60 - id_, lambda id_: f"Zoë-{id_}"]),
    st.booleans(),
)
def test_row_order_and_id_type_change_nothing(seed, convert, categorical):
    data = DATA.sample(frac=1, random_state=seed).assign(id=lambda d: d.id.map(convert))
    data = data.astype({"id": "category"}) if categorical else data
    before = data.copy()
    assert_same(cohort_fit(DATA), cohort_fit(data), within=1e-4)
    pd.testing.assert_frame_equal(data, before)


@given(
    *[st.floats(-5, 5).map(lambda power: 10**power)] * 3,
    st.floats(-1e4, 1e4),
    st.sampled_from(["weibull", "spline", "gompertz"]),
)
def test_units_change_nothing(days, grams, inches, shift, baseline):
    data = DATA.assign(
        time=DATA.time * days,
        exit=DATA.exit * days,
        y1=(DATA.y1 + shift) * grams,
        x=(DATA.x + shift) * inches,
    )
    one, other = cohort_fit(DATA, baseline=baseline), cohort_fit(data, baseline=baseline)
    assert other.llf + len(DATA) * np.log(grams) + DATA.groupby("id").status.first().sum() * np.log(
        days
    ) == pytest.approx(one.llf, abs=2e-3)
    for name, scale in {"event: value(y1)": grams, "event: x": inches, "y1: time": days / grams}.items():
        assert other.params[name] * scale == pytest.approx(one.params[name], abs=0.005 * one.bse[name])
        assert other.bse[name] * scale == pytest.approx(one.bse[name], rel=0.005)


@settings(max_examples=12)
@given(st.integers(0, 1000), st.floats(0.3, 2), st.sampled_from([2, 4]), st.sampled_from([0.01, 0.2]))
def test_the_true_error_is_at_most_twice_the_reported_one(seed, association, visits, tolerance):
    data = simulated.cohort(150, seed, association=association, visits=visits, noise=1.0, sds=(1.0, 0.4))
    fit, exact = (cohort_fit(data, tolerance=one) for one in (tolerance, 1e-5))
    assert abs(fit.llf - exact.llf) <= 2 * fit.integration.llf_error + 1e-5
    assert ((fit.params - exact.params) / exact.bse).abs().max() <= 2 * fit.integration.max_shift + 2e-3


def test_polars_arrow_and_two_tables(plain, pbc):
    assert_same(plain, pbc_fit(pl.from_pandas(pbc)))
    assert_same(plain, pbc_fit(pl.from_pandas(pbc).to_arrow()))
    assert_same(
        plain,
        pbc_fit(
            pbc[["id", "year", "bili"]], event_data=pbc.drop_duplicates("id").iloc[::-1].drop(columns="bili")
        ),
    )


def test_level_order_is_the_users_in_every_back_end(pbc):
    data = pbc.assign(sex=pd.Categorical(pbc.sex, ["m", "f"]))
    enum = pl.from_pandas(pbc).with_columns(pl.col("sex").cast(pl.Enum(["m", "f"])))
    for table in (data, enum, enum.to_arrow()):
        assert "event: sex[T.f]" in pbc_fit(table, event="Surv(years, status == 2) ~ sex").params


def test_values_given_on_the_first_row_only(plain, pbc):
    assert_same(
        plain,
        pbc_fit(
            pbc.assign(**{name: pbc[name].mask(pbc.id.duplicated()) for name in ("age", "years", "status")})
        ),
    )


def test_everything_left_out_is_listed(pbc):
    data = pbc.assign(
        bili=pbc.bili.mask(pbc.index == 4), age=pbc.age.mask(pbc.id == 9), year=pbc.year.mask(pbc.index == 12)
    )
    with pytest.warns(jm.DataWarning) as caught:
        fit = pbc_fit(data, event_data=data.drop_duplicates("id").query("id != 20"))
    assert len(caught) == 3
    assert {warning.filename for warning in caught} == {pbc_fit.__code__.co_filename}
    assert fit.n_subjects == 310
    assert fit.nobs == len(pbc) - 2 - pbc.id.isin([9, 20]).sum()
    assert set(fit.dropped.row.dropna()) == {4, 12, *pbc.index[pbc.id == 20]}
    assert list(fit.dropped[fit.dropped.what == "subject"].id) == [9]


def test_edge_visits_are_allowed():
    subjects = DATA.drop_duplicates("id")
    at_exit = subjects.head(10).assign(time=lambda d: d.exit * (1 + 1e-14))
    data = pd.concat([DATA[(DATA.id > 20) | ((DATA.id > 10) & (DATA.time == 0))], at_exit, DATA.tail(5)])
    fit = cohort_fit(data[data.id != 1], event_data=subjects)
    assert (fit.n_subjects, fit.nobs, len(fit.dropped)) == (120, len(data) - 1, 0)
    assert fit.ranef("markers").loc[1, "sd(time)"] == pytest.approx(fit.random_sd["time"])


def test_an_event_at_time_zero():
    data = DATA[(DATA.id != 3) | (DATA.time == 0)].assign(
        exit=lambda d: d.exit.mask(d.id == 3, 0), status=lambda d: d.status.mask(d.id == 3, 1)
    )
    almost = data.assign(exit=data.exit + 1e-9)
    assert_same(cohort_fit(data, baseline="spline"), cohort_fit(almost, baseline="spline"))
    with pytest.raises(jm.DataError, match=r"Weibull.*id 3\."):
        cohort_fit(data)


def test_a_variance_of_zero():
    data = simulated.cohort(200, 1, sds=(1.0, 0.0))
    fit, smaller = (
        cohort_fit(data, markers="y1 ~ time + x + (time || id)"),
        cohort_fit(data, markers="y1 ~ time + x + (1 | id)"),
    )
    assert fit.singular
    assert not smaller.singular
    assert fit.llf == pytest.approx(smaller.llf, abs=1e-4)
    np.testing.assert_allclose(fit.bse[smaller.bse.index], smaller.bse, rtol=1e-3)
    assert "singular" in fit.summary()


def test_covariance_patterns():
    cov = fit_of("uncorrelated").cov_re.to_numpy()
    factor = fit_of("uncorrelated")._estimates.model.effects.factor(fit_of("uncorrelated")._estimates.natural)
    np.testing.assert_allclose(factor @ factor.T, cov, atol=1e-12)
    assert (cov == 0).sum() == 4
    data, markers = simulated.cohort(100, 1, markers=2), [simulated.MARKER, "y2 ~ time + (1 | id)"]
    event = f"{simulated.EVENT} - value(y2)"
    apart = cohort_fit(data, markers=markers, event=event, covariance="by_marker")
    assert apart.llf == pytest.approx(
        cohort_fit(data).llf + jm.glmm(markers[1], data, reml=False).llf, abs=1e-3
    )


def test_a_subject_may_lack_a_marker():
    data = simulated.cohort(100, 1, markers=2)
    fit = cohort_fit(
        data.assign(y2=data.y2.mask(data.id % 3 == 0)),
        markers={"a": simulated.MARKER, "b": "y2 ~ time + (1 | id)"},
        event="Surv(exit, status) ~ x",
    )
    assert (fit.n_subjects, fit.nobs) == (100, 2 * len(data) - (data.id % 3 == 0).sum())


def test_a_link_that_cannot_be_identified_is_named():
    with pytest.warns(jm.FitWarning, match=r"slope\(y1\)"):
        fit = cohort_fit(
            DATA, markers="y1 ~ time + (1 | id)", event="Surv(exit, status) ~ value(y1) + slope(y1)"
        )
    assert np.isnan(fit.params["event: slope(y1)"])


def test_a_level_with_no_events_is_named():
    with pytest.warns(jm.FitWarning, match="safe"):
        cohort_fit(
            DATA.assign(safe=(DATA.status == 0) & (DATA.id % 4 == 0)), event="Surv(exit, status) ~ safe"
        )


def test_a_stratum_with_no_events_has_no_hazard():
    data = DATA.assign(safe=(DATA.status == 0) & (DATA.id % 4 == 0))
    with pytest.warns(jm.FitWarning, match="stratum True"):
        fit = cohort_fit(data, event="Surv(exit, status) ~ strata(safe)")
    assert (fit.predict_survival(data[data.safe], 1, [5]).survival == 1).all()


def test_a_rare_cause_gets_a_simpler_baseline():
    fit = pbc_fit(
        event={
            name: f"Surv(years, status == {code}) ~ age" for code, name in ((1, "transplant"), (2, "death"))
        },
        baseline="spline",
    )
    assert fit.params.index.str.startswith("baseline: transplant").sum() == 2
    assert fit.params["transplant: value(bili)"] == pytest.approx(1.1, abs=0.15)
    assert (fit.bse < 3).all()


def test_age_as_the_clock():
    data = simulated.cohort(300, 2, latest_entry=5)
    aged = data.assign(**{name: data[name] + 55 for name in ("time", "entry", "exit")})
    one, other = (
        cohort_fit(table, event="Surv(entry, exit, status) ~ x", baseline="spline") for table in (data, aged)
    )
    assert other.llf == pytest.approx(one.llf, abs=2e-3)
    assert other.bse["event: value(y1)"] == pytest.approx(one.bse["event: value(y1)"], rel=2e-3)
    assert cohort_fit(aged, event="Surv(entry, exit, status) ~ x").integration.ok


def test_split_rows_strata_and_weights_are_identities():
    assert_same(cohort_fit(DATA), cohort_fit(DATA, event=ROWS, event_data=start_stop(DATA)))
    strata, covariate = (
        cohort_fit(DATA, event=f"Surv(exit, status) ~ {term}", baseline="exponential")
        for term in ("strata(x)", "x")
    )
    assert strata.llf == pytest.approx(covariate.llf, abs=1e-4)
    data, options = (
        DATA.assign(w=DATA.id % 3),
        {"markers": "y1 ~ ns(time, 2) + (time | id)", "baseline": "spline"},
    )
    repeated = pd.concat([data[data.w > 0], data[data.w == 2].assign(id=lambda d: -d.id)])
    weighted = cohort_fit(data, weights="w", weight_type="frequency", **options)
    copied = cohort_fit(repeated, **options)
    assert_same(weighted, copied)
    assert weighted.bic == pytest.approx(copied.bic, abs=0.01)


def test_sampling_weights_of_one_are_clusters_of_one():
    assert_same(
        cohort_fit(DATA.assign(w=7.5), weights="w", weight_type="sampling"), cohort_fit(DATA, cluster="id")
    )


def change(column, value, subject=7):
    return lambda d: d.assign(**{column: d[column].mask(d.id == subject, value)})


@pytest.mark.parametrize(
    ("edit", "options", "named"),
    [
        (change("exit", -1), {}, r"`exit` is negative for id 7"),
        (change("exit", np.nan), {}, r"`exit` is missing or infinite for id 7"),
        (change("exit", np.inf), {}, r"`exit` is missing or infinite for id 7"),
        (change("status", np.nan), {}, r"status == 1` is missing for id 7"),
        (change("status", 2), {"event": "Surv(exit, status) ~ x"}, "status == 2"),
        (change("y1", np.inf), {}, r"`y1` is infinite or undefined for id 7"),
        (change("time", np.inf), {}, "`time` is infinite"),
        (change("time", 99), {}, "id 7.*after_event"),
        (lambda d: d.assign(x=np.where(d.id == 7, np.inf, d.x)), {}, "`x` is infinite or undefined for id 7"),
        (lambda d: d.assign(status=0), {}, "No subject has the event"),
        (lambda d: d.assign(y1=2.0), {}, "`y1` has the same value"),
        (lambda d: d.assign(y1=1 + d.time), {}, "reproduce `y1` exactly"),
        (lambda d: d.assign(y1=np.nan), {}, "`y1` has no usable value"),
        (lambda d: d.head(0), {}, "no usable rows"),
        (lambda d: d.assign(y1=d.y1.astype(str).mask(d.index == 9, "<0.1")), {}, "'<0.1' in row 9"),
        (lambda d: d.assign(x=np.where(d.id == 7, "Yes", np.where(d.x, "yes", "no"))), {}, "case or spacing"),
        (
            lambda d: d.assign(status=np.where(d.id == 7, "Dead", np.where(d.status, "dead", "alive"))),
            {"event": "Surv(exit, status == 'dead') ~ x"},
            "case or spacing",
        ),
        (lambda d: d.assign(time=pd.Timestamp("2020-01-01") + pd.to_timedelta(d.time, "D")), {}, "dates"),
        (lambda d: d.to_dict(), {}, "pandas, polars or pyarrow"),
        (lambda d: "nowhere.csv", {}, "nowhere.csv. It does not exist"),
        (lambda d: d.set_index("id"), {}, "It is an index"),
        (None, {"markers": "y1 ~ tiem + (1 | id)"}, "Did you mean `time`"),
        (None, {"markers": "y1 ~ time + count + (1 | id)"}, r"carry\(count\)"),
        (None, {"markers": "y1 ~ C(time) + (1 | id)"}, "between visits"),
        (None, {"markers": "y1 ~ time"}, "no random term"),
        (None, {"markers": "y1 ~ time + (1 | x/id)"}, "a grouping factor is one column"),
        (None, {"markers": ["y1 ~ (1 | id)", "exp(y1) ~ (1 | id)"]}, "`y1` is taken"),
        (None, {"event": "Surv(exit, status) ~ y1"}, r"value\(y1\)"),
        (None, {"event": "Surv(exit, status) ~ value(y2)"}, "no marker called `y2`"),
        (None, {"event": "Surv(exit, status) ~ I(value(y1) > 2)"}, "cannot be applied to a link"),
        (None, {"event": "Surv(exit, status) ~ area(y1, window=0)"}, "a number above zero"),
        (None, {"event": "exit ~ x"}, "Surv"),
        (None, {"event": "Surv(exit, status) ~ x:log(exit)"}, "`exit` is the outcome.*clock `time`"),
        (
            lambda d: pd.concat([d, d.head(1).assign(flag=5)]),
            {"event": "Surv(exit, status) ~ carry(flag)"},
            "different values at one time",
        ),
        (
            None,
            {"event_data": DATA.drop_duplicates("id").assign(x=lambda d: d.x * 10)},
            "`x` differs between",
        ),
        (lambda d: d.astype({"status": "category"}), {"event": "Surv(exit, status) ~ x"}, "`status == 1`"),
        (None, {"event": {"a": "Surv(exit, status) ~ 1", "b": "Surv(exit, status) ~ 1"}}, "Two causes"),
        (None, {"knots": [2]}, "no knots"),
        (None, {"baseline": "spline", "knots": [20]}, "inside the follow-up"),
        (None, {"baseline": "weibul"}, "Did you mean `weibull`"),
        (None, {"family": {"y9": "gaussian"}}, "y9"),
        (None, {"tolerance": 0}, "tolerance"),
        (lambda d: d.assign(w=0.5), {"weights": "w"}, "weight_type"),
        (lambda d: d.assign(w=2000), {"weights": "w"}, "weight_type='sampling'.*weight_type='frequency'"),
        (None, {"event_data": DATA}, "more than one row"),
        (
            None,
            {"event_data": DATA.drop_duplicates("id").assign(id=lambda d: d.id.map("{:03}".format))},
            "same type",
        ),
        (None, {"event": ROWS, "event_data": start_stop(DATA).assign(start=0)}, "overlap for id 1, 2"),
        (None, {"event": ROWS, "event_data": start_stop(DATA).assign(ended=1)}, "row after the event"),
    ],
)
def test_mistakes_are_named(edit, options, named):
    with pytest.raises((jm.DataError, jm.FormulaError), match=named):
        cohort_fit(edit(DATA) if edit else DATA, **options)


def test_clocks_in_different_units_are_noticed():
    with pytest.warns(jm.DataWarning, match="different units"):
        cohort_fit(DATA.assign(exit=12 * DATA.exit))
