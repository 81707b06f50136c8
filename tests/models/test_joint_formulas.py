"""What a joint model's formulas mean: which markers are linked, single visits, and terms in time."""

import re

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from jointmix.models.parsing.joint import JointArguments
from tests import brute, simulated
from tests.models.test_joint_likelihood import subject_terms
from tests.support import cohort_fit

SURV = "Surv(exit, status) ~ "
TWO = {"a": "y1 ~ time + (1 | id)", "b 2": "y2 ~ time + (1 | id)"}
DATA = simulated.cohort(150, 2, visits=6).assign(drug=lambda d: np.where(d.x, "new", "control"))


def linked(event, **options):
    causes = JointArguments(markers=TWO, event=event, time="time", **options).parsed().causes
    return [sorted({link.marker for link in cause.links.values()}) for cause in causes]


def causes(first, second):
    return {"one": f"Surv(exit, status == 1) ~ {first}", "two": f"Surv(exit, status == 2) ~ {second}"}


def event_terms(fit):
    return list(fit.tidy().query("part == 'event'").term)


@pytest.mark.parametrize("link", ["value(a)", "slope(a)", "x:value(a)", "ranef(a)", "value(a, lag=1)"])
def test_a_forgotten_marker_is_refused_with_both_ways_out(link):
    with pytest.raises(jm.FormulaError, match="none mentions `b 2`") as refusal:
        linked(SURV + link)
    with_it, without_it = re.findall(r"Surv\(.*", str(refusal.value))
    assert linked(with_it) == [["a", "b 2"]]
    assert linked(without_it) == [["a"]]


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (SURV + "x", [["a", "b 2"]]),
        (SURV + "x - value(a)", [["b 2"]]),
        (SURV + "-value(a) - value('b 2')", [[]]),
        (causes("value(a)", "slope(`b 2`)"), [["a"], ["b 2"]]),
        (causes("x", "value(a) - value(`b 2`)"), [["a", "b 2"], ["a"]]),
    ],
)
def test_the_markers_that_each_cause_links(event, expected):
    assert linked(event) == expected


def test_causes_and_planned_studies_forget_no_marker():
    with pytest.raises(jm.FormulaError, match=r"status == 2\) ~ value\(a\) - value"):
        linked(causes("x", "value(a)"))
    with pytest.raises(jm.FormulaError, match="none mentions"):
        jm.simulate(markers=TWO, event=SURV + "value(a)", time="time", data=DATA, params={})
    with pytest.raises(jm.FormulaError, match="no marker called `c`"):
        linked(SURV + "x - value(c)")
    assert linked(SURV + "value(a)", association=False) == [[]]


def test_subtracting_the_only_marker_is_the_model_without_association():
    expected = cohort_fit(DATA, association=False).llf
    assert cohort_fit(DATA, event=SURV + "x - value(y1)").llf == pytest.approx(expected)


@pytest.fixture(scope="module")
def shifted():
    """Values are higher at the visits at 0 and 2, and some events are at exactly 2."""
    data = simulated.cohort(80, 7, visits=5, level=-3)
    data = data.assign(time=data.time.round(), exit=np.ceil(data.exit))
    return data.assign(y1=data.y1 + 3 * data.time.isin([0, 2]))


def test_single_visits_shift_the_marker_and_never_the_hazard(shifted):
    assert ((shifted.exit == 2) & (shifted.status == 1)).any()
    fit = cohort_fit(
        shifted,
        markers="y1 ~ time + x + I(time %in% c(0, 2)) + (time | id)",
        event=SURV + "value(y1, lag=1.5) + slope(y1) + area(y1)",
    )
    shift = fit.params["y1: I(time in c(0, 2))"]

    def log_hazard(params, rows, b, t):
        return (
            brute.weibull(params, t)
            + params["event: value(y1, lag=1.5)"] * brute.line(params, rows, b, np.maximum(t - 1.5, 0))
            + params["event: slope(y1)"] * (params["y1: time"] + b[:, 1:])
            + params["event: area(y1)"] * t * brute.line(params, rows, b, t / 2)
        )

    def log_marker(params, rows, b):
        return brute.line_density(params, rows.assign(y1=rows.y1 - shift * rows.time.isin([0, 2])), b)

    terms = subject_terms(shifted, dict(fit.params), log_hazard, lambda rows: [1.5], log_marker)
    assert fit.llf == pytest.approx(terms.sum(), abs=2e-3)
    patient = shifted[shifted.id == shifted.id.iloc[0]]
    means = fit.predict_marker(patient, 1, [2, 2 + 1e-9], interval=None)["mean"]
    assert means[0] - means[1] == pytest.approx(shift)
    hazards = fit.predict_hazard(patient, 1, [2, 2 + 1e-9], interval=None).hazard
    assert hazards[0] == pytest.approx(hazards[1])
    study = fit.simulate(1)
    assert study.y1[study.time == 0].mean() == pytest.approx(shifted.y1[shifted.time == 0].mean(), abs=0.5)


def test_every_spelling_of_a_single_visit_is_one_model(shifted):
    spellings = [
        "I(time == 2)",
        "I(time != 2)",
        "I(!time %in% 2)",
        "C(2 == time)",
        "ifelse(time / 2 - 1 == 0, 1, 0)",
    ]
    llfs = [cohort_fit(shifted, markers=f"y1 ~ time + {term} + (1 | id)").llf for term in spellings]
    np.testing.assert_allclose(llfs, llfs[0], atol=1e-4)


@pytest.mark.parametrize("term", ["I(pmin(time, 2) == 2)", "I(time * x == 0)", "I(floor(time) == 0)"])
def test_an_equality_that_may_last_is_refused(term):
    with pytest.raises(jm.FormulaError, match="between visits"):
        JointArguments(markers=f"y1 ~ {term} + (1 | id)", event=SURV + "1", time="time").parsed()


def test_an_event_formula_has_no_single_moments():
    with pytest.raises(jm.FormulaError, match="single moments"):
        JointArguments(markers=simulated.MARKER, event=SURV + "x:I(time == 0)", time="time").parsed()


@pytest.mark.parametrize(
    ("baseline", "clock"),
    [
        ("spline", "time"),
        ("piecewise", "log(time + 1)"),
        ("bspline", "I(time > 4)"),
        ("weibull", "log(time)"),
        ("weibull", "log2(time / 12)"),
        ("gompertz", "scale(time)"),
    ],
)
def test_the_baseline_keeps_its_terms_and_a_factor_its_reference(baseline, clock):
    star, colon = (
        cohort_fit(DATA, event=SURV + right, baseline=baseline)
        for right in (f"drug * {clock}", f"drug + drug:{clock}")
    )
    assert event_terms(star) == ["drug[T.new]", f"drug[T.new]:{clock}", "value(y1)"]
    pd.testing.assert_series_equal(star.params, colon.params)
    assert f"{clock}: left to the baseline" in star.summary()


def test_a_link_that_changes_with_time():
    star, colon = (
        cohort_fit(DATA, event=SURV + right, baseline="spline")
        for right in ("value(y1) * ns(time, 2)", "value(y1) + value(y1):ns(time, 2)")
    )
    pd.testing.assert_series_equal(star.params, colon.params)
    assert "left to the baseline" not in colon.summary()


@pytest.mark.parametrize(("baseline", "clock"), [("weibull", "time"), ("gompertz", "log(time)")])
def test_a_term_that_a_parametric_baseline_lacks_is_fitted(baseline, clock):
    assert clock in event_terms(cohort_fit(DATA, event=SURV + f"x * {clock}", baseline=baseline))


def test_a_spline_that_is_only_a_constant_leaves_time_to_the_formula():
    few = DATA.assign(status=DATA.id.isin(DATA.id[DATA.status == 1].unique()[:9]))
    fit = cohort_fit(few, event=SURV + "time", baseline="spline")
    assert fit.llf == pytest.approx(cohort_fit(few, event=SURV + "1", baseline="gompertz").llf, abs=1e-3)
