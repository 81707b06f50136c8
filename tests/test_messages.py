"""A remedy runs when pasted, a suggestion is never another model, and too large a size is refused."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from jointmix.likelihood import units
from jointmix.models.events import hazard
from jointmix.models.parsing.family_names import read_family
from tests import simulated

COHORT = simulated.cohort(80)
GROUPS = simulated.groups(40)
MARKER, EVENT = "y1 ~ time + (1 | id)", "Surv(exit, status) ~ x"
ERRORS = (jm.FormulaError, jm.DataError)


def joint(event=EVENT, data=COHORT, markers=MARKER, time="time", baseline="exponential", **options):
    return jm.joint(markers, event, data, time, baseline=baseline, **options)


def message_of(function, *arguments, **options):
    with pytest.raises(ERRORS) as caught:
        function(*arguments, **options)
    return str(caught.value)


def remedy(message, start):
    """The last piece of code in a message that starts so. It may hold names in backticks."""
    return re.findall(rf"`({re.escape(start)}(?:`[^`]+`|[^`])*?)`(?=[ .,]|$)", message)[-1]


@pytest.mark.parametrize(
    ("written", "link", "name", "expected_link"),
    [
        ("nbinom2", None, "negative_binomial", "log"),
        ("nbinom1", None, "negative_binomial_1", "log"),
        ("betabinomial(link = 'probit')", None, "beta_binomial", "probit"),
        ("Gamma", None, "gamma", "inverse"),
        ("Gamma", "log", "gamma", "log"),
        ("Gamma(link = 'log')", None, "gamma", "log"),
        ("binomial(probit)", None, "binomial", "probit"),
        ("glmmTMB::beta_family()", None, "beta", "logit"),
    ],
)
def test_families_have_their_names_in_r(written, link, name, expected_link):
    family = read_family(written, link)
    assert (family.name, family.link) == (name, expected_link)


@pytest.mark.parametrize(
    "options",
    [
        *({"family": name} for name in ("nbinom12", "quasipoisson", "truncated_poisson")),
        *({"family": name} for name in ("inverse.gaussian", "multinomial", "zip")),
        *({"family": "binomial", "link": link} for link in ("loglog", "cauchit", "robit")),
        *({"formula": f"y ~ {name}(x) + (1 | g)"} for name in ("lag", "tan", "cosh", "s", "sign", "log3")),
        {"formula": "y ~ x:cluster(g) + (1 | g)"},
    ],
    ids=str,
)
def test_another_model_is_never_suggested(options):
    assert "Did you mean" not in message_of(jm.glmm, **{"formula": "y ~ (1 | g)", "data": GROUPS} | options)


@pytest.mark.parametrize(("typed", "meant"), [("poison", "poisson"), ("guassian", "gaussian")])
def test_a_slip_is_corrected(typed, meant):
    assert f"Did you mean `{meant}`" in message_of(read_family, typed)


@pytest.mark.parametrize(("family", "start"), [("binomial", "I("), ("ordinal", "C(")])
def test_the_remedy_for_a_response_runs(family, start):
    labels = np.array(["a", "b", 'it\'s "c"'])[np.digitize(GROUPS.eta + np.sin(GROUPS.index), [-1, 0.5])]
    data = GROUPS.assign(**{"my (y)": labels})
    left = remedy(message_of(jm.glmm, "`my (y)` ~ x + (1 | g)", data, family), start)
    assert jm.glmm(f"{left} ~ x + (1 | g)", data, family).converged


@pytest.mark.parametrize("codes", [("alive", "dead"), (5, 1234567)])
def test_the_remedy_for_a_status_runs(codes):
    data = COHORT.assign(**{"how it ended": np.array(codes)[COHORT.status]})
    status = re.findall(
        r"as `(.*)`\.|as in `(.*)`\.", message_of(joint, "Surv(exit, `how it ended`) ~ x", data)
    )
    assert joint(f"Surv(exit, {''.join(status[0])}) ~ x", data).llf == pytest.approx(joint().llf)


def test_the_remedy_for_a_link_runs():
    markers = {"my marker": MARKER}
    link = remedy(message_of(joint, f"{EVENT} + value()", markers=markers), "value(")
    assert joint(f"{EVENT} + {link}", markers=markers).converged


def test_wide_intervals_are_not_taken_for_another_clock():
    event = "Surv(left, right, type='interval') ~ x"
    with warnings.catch_warnings():
        warnings.simplefilter("error", jm.DataWarning)
        warnings.simplefilter("ignore", jm.FitWarning)
        joint(event, COHORT.assign(right=COHORT.right + 200))
    with pytest.warns(jm.DataWarning, match="different units"):
        joint(event, COHORT.assign(left=12 * COHORT.left, right=12 * COHORT.right))


def test_many_strata_need_only_their_own_knots(monkeypatch):
    data = simulated.cohort(300, level=-2.0, visits=4)
    data["site"] = (data.id + (data.time > 2)) % 12
    event = f"{EVENT} + strata(carry(site))"
    own = joint(event, data, baseline="piecewise")
    everyones = property(
        lambda self: hazard.Cuts.union([hazard.Cuts.of(one.cuts) for one in self.baselines.values() if one])
    )
    monkeypatch.setattr(hazard.Hazard, "baseline_cuts", everyones)
    assert own.llf == pytest.approx(joint(event, data, baseline="piecewise").llf, abs=1e-4)


MANY = simulated.groups(25_000, 4).assign(k=np.arange(100_000), a=lambda d: d.k % 40, b=lambda d: d.k % 41)


@pytest.mark.parametrize(
    ("formula", "options", "named"),
    [
        ("y ~ C(k) + (1 | g)", {}, "limit is 1,000"),
        ("y ~ C(k % 1001) + (1 | g)", {}, "limit is 1,000"),
        ("y ~ C(k) * C(g) * C(a) + (1 | g)", {}, "limit is 1,000"),
        ("y ~ 1 + (C(b) | g)", {}, "limit is 40"),
        ("y ~ ns(x, 101) + (1 | g)", {}, "to 100"),
        ("y ~ poly(x, 101) + (1 | g)", {}, "to 100"),
        ("y ~ ns(k, knots=1:101) + (1 | g)", {}, "limit is 100"),
        ("I(k % 101) ~ (1 | g)", {"family": "ordinal"}, "2 to 100"),
    ],
)
def test_too_large_a_glmm_is_refused(formula, options, named):
    assert named in message_of(jm.glmm, formula, MANY, **options)


@pytest.mark.parametrize(
    ("effects", "options", "named"),
    [
        ("1", {"nodes": 301}, "300 a dimension"),
        ("t + x", {"nodes": 126}, "2,000,000 in all"),
        ("t + x", {"nodes": 1_000_001, "integration": "qmc"}, "nodes=1000000"),
    ],
)
def test_too_large_a_rule_is_refused(effects, options, named):
    assert named in message_of(jm.glmm, f"y ~ ({effects} | g)", GROUPS, "binomial", **options)


def test_too_large_a_baseline_is_refused():
    data = simulated.cohort(402, level=-2.0)
    assert "limit is 200" in message_of(joint, f"{EVENT} + strata(id % 201)", data)
    assert "at most 200" in message_of(joint, baseline="spline", knots=np.linspace(1, 9, 201))
    options = {"baseline": "piecewise", "knots": np.linspace(1, 9, 100)}
    assert "limit is 1,000" in message_of(joint, f"{EVENT} + strata(id % 10)", data, **options)


def test_crossed_effects_that_would_not_fit_in_memory_are_refused():
    rng = np.random.default_rng(0)
    a, b = rng.integers(150_000, size=(2, 1_000_000))
    data = pd.DataFrame({"a": a, "b": b, "y": rng.normal(size=len(a))})
    assert re.search(r"would need 1,\d\d\d GB", message_of(jm.glmm, "y ~ (1 | a) + (1 | b)", data))


def test_too_large_a_grid_is_refused():
    fit, new = joint(), simulated.cohort(1_001).query("time == 0")
    assert "limit is 10,000." in message_of(fit.predict_risk, new[:1], 0, np.linspace(1, 9, 10_001))
    assert "limit is 10,000,000" in message_of(fit.predict_risk, new, 0, np.linspace(1, 9, 10_000))
    means = jm.glmm("y ~ x + (1 | g)", GROUPS).marginal_means
    assert "limit is 2,000" in message_of(means, {"x": np.arange(2_001)})


def test_a_few_subjects_at_a_time_give_the_same_fit(monkeypatch):
    whole = joint(markers=simulated.MARKER)
    monkeypatch.setattr(units, "_MOMENTS_AT_ONCE", 500)
    parts = joint(markers=simulated.MARKER)
    pd.testing.assert_frame_equal(parts.tidy(), whole.tidy(), rtol=1e-8)
    pd.testing.assert_frame_equal(parts.ranef(), whole.ranef(), rtol=1e-8)


@pytest.mark.parametrize(
    ("left", "options", "named"),
    [
        ("y", {"family": "poisson", "hurdle": True}, "hurdle='~ 1'"),
        ("y", {"family": "poisson", "zero_inflation": True}, "zero_inflation='~ 1'"),
        ("log(y)", {"hurdle": "~ 1"}, "write `y` with family='lognormal'"),
        ("y", {"family": lambda y, eta: -eta}, "jointmix.Family("),
    ],
)
def test_a_habit_from_elsewhere_gets_our_spelling(left, options, named):
    assert named in message_of(jm.glmm, f"{left} ~ x + (1 | g)", GROUPS, **options)
