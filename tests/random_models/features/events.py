"""Features of a joint model's events: causes, links, baselines and follow-up."""

from dataclasses import replace
from functools import partial

import numpy as np

from tests.random_models import hazards, terms
from tests.random_models.families import BETA_BINOMIAL, BINARY, BOUNDED, ORDINAL
from tests.random_models.features.table import JOINT, Stage, feature
from tests.random_models.plan import Bracket, Cause

joint_feature = partial(feature, only=JOINT)

#: The log of a typical hazard, at which about two thirds of the subjects have an event.
_LEVEL = -2.0
_STRATA = {"low": -0.3, "high": 0.3}
_SLOPES = ("random slope", "uncorrelated slope")
#: A few visits of these say too little of a slope to determine a link to it.
_COARSE = (
    *BINARY,
    *ORDINAL,
    *BETA_BINOMIAL,
    *BOUNDED,
    "negative_binomial",
    "negative_binomial_1",
    "own geometric",
)


def add_cause(plan, name, rng):
    links = [hazards.value(marker, rng.uniform(-0.3, 0.6)) for marker in plan.responses]
    arm = terms.linear("arm", rng.uniform(-0.5, 0.5), optional=False)
    plan.causes.append(Cause(name, len(plan.causes) + 1, [arm, *links]))


@joint_feature("event", 1, stage=Stage.CORE)
def _event(plan, rng):
    add_cause(plan, "death", rng)


@joint_feature("competing cause", 0.2, stage=Stage.CORE)
def _competing(plan, rng):
    add_cause(plan, "transplant", rng)
    plan.n_subjects *= 1.5


@joint_feature("strata", 0.15)
def _strata(plan, rng):
    plan.constants["stratum"] = lambda rng, n, _: np.array(list(_STRATA))[rng.permutation(n) % len(_STRATA)]
    plan.causes[0].terms.append(terms.Term("strata(stratum)", {}, optional=False))
    plan.causes[0].baselines = dict.fromkeys(_STRATA)
    plan.n_subjects *= 1.5


def set_baselines(kind, make, plan, rng):
    plan.options["baseline"] = kind
    for cause in plan.causes:
        level = _LEVEL - np.log(len(plan.causes)) - cause.typical_level
        cause.baselines = {
            stratum: make(level + _STRATA.get(stratum, 0.0), plan.clock)
            for stratum in cause.baselines or [None]
        }


baseline = partial(joint_feature, stage=Stage.BASELINE, group="baseline")
_LEARNED = ("brute", "basis")

baseline("exponential", 0.04)(partial(set_baselines, "exponential", hazards.exponential))
baseline("gompertz", 0.04)(partial(set_baselines, "gompertz", hazards.gompertz))
baseline("spline", 0.08, forgoes=_LEARNED)(partial(set_baselines, "spline", hazards.flat_spline))
baseline("bspline", 0.03, forgoes=_LEARNED)(partial(set_baselines, "bspline", hazards.flat_pieces))
baseline("piecewise", 0.03, forgoes=_LEARNED)(partial(set_baselines, "piecewise", hazards.flat_pieces))
baseline("cox", 0.03, forgoes=_LEARNED, bars=("interval censoring", "delayed entry"))(
    partial(set_baselines, "cox", hazards.flat_pieces)
)


@baseline("weibull", 0.08)
def _weibull(plan, rng):
    set_baselines("weibull", partial(hazards.weibull, shape=rng.choice([0.6, 1.0, 1.4, 2.5])), plan, rng)


# So few are ill before the first knot that none of them may die there.
@baseline("stated knots", 0.03, may=r"FitWarning: The data do not determine `baseline: ill -> dead: \(0, ")
def _stated_knots(plan, rng):
    set_baselines("piecewise", hazards.steps, plan, rng)
    plan.options["knots"] = [knot * plan.clock for knot in hazards.KNOTS]


def _replace_link(plan, term):
    """In the first cause, for the first marker."""
    own = plan.causes[0].terms
    own[[one.text for one in own].index(f"value({plan.first.name})")] = term._replace(optional=False)


@joint_feature("default links", 0.15, group="link")
def _default_links(plan, rng):
    plan.default_links = True


@joint_feature("lagged link", 0.07, group="link", forgoes=("brute",))
def _lagged(plan, rng):
    marker = plan.first
    lag = plan.clock

    def column(at):
        return at.value(marker, np.maximum(at.time - lag, 0))

    link = terms.computed(f"value({marker.name}, lag={lag:g})", 0.5 / marker.unit, column)
    _replace_link(plan, link._replace(level=0.5 * marker.family.level))


@joint_feature("slope link", 0.1, group="link", needs=_SLOPES, bars=_COARSE)
def _slope(plan, rng):
    marker = plan.first
    slope = terms.computed(f"slope({marker.name})", 2 * plan.clock / marker.unit, lambda at: at.slope(marker))
    plan.causes[0].terms.append(slope)


@joint_feature(
    "area link",
    0.07,
    group="link",
    bars=("changing covariate", "between and within", *BOUNDED),
    forgoes=("brute",),
)
def _area(plan, rng):
    marker = plan.first
    coefficient = 0.08 / plan.clock / marker.unit
    _replace_link(plan, terms.computed(f"area({marker.name})", coefficient, lambda at: at.area(marker)))


@joint_feature(
    "window link",
    0.05,
    group="link",
    bars=("changing covariate", "between and within", *BOUNDED),
    forgoes=("brute",),
)
def _window(plan, rng):
    marker = plan.first
    window = 2 * plan.clock

    def column(at):
        since = np.maximum(at.time - window, 0)
        return (at.area(marker) - replace(at, time=since).area(marker)) / (at.time - since)

    link = terms.computed(f"average({marker.name}, window={window:g})", 0.5 / marker.unit, column)
    _replace_link(plan, link._replace(level=0.5 * marker.family.level))


@joint_feature("curved link", 0.06, group="link", bars=("cox", *_COARSE))
def _curved(plan, rng):
    marker = plan.first
    plan.constants["usual"] = lambda rng, n, _: np.full(n, marker.family.level * marker.unit)
    plan.constants["unit"] = lambda rng, n, _: np.full(n, marker.unit)

    def column(at):
        return np.tanh((at.value(marker, at.time) - at["usual"]) / at["unit"])

    plan.n_subjects *= 1.5
    _replace_link(plan, terms.computed(f"tanh((value({marker.name}) - usual) / unit)", 0.8, column))


@joint_feature("ranef link", 0.05, group="link", bars=("slope",))
@joint_feature("ranef links", 0.05, group="link", stage=Stage.LAST, needs=_SLOPES, bars=_COARSE)
def _ranef(plan, rng):
    marker = plan.first
    plan.n_subjects *= marker.family.appetite**0.5
    sds = marker.brackets[0].sds
    names = {f"ranef({marker.name})[{name}]": name for name in sds}
    truth = {label: 0.3 / sds[name] / marker.unit for label, name in names.items()}

    def columns(at):
        return {label: at.effects[marker.name, "id", name] for label, name in names.items()}

    _replace_link(plan, terms.Term(f"ranef({marker.name})", truth, columns))


@joint_feature("link by arm", 0.07, group="link")
def _link_by_arm(plan, rng):
    marker = plan.first

    def column(at):
        return at["arm"] * at.value(marker, at.time)

    plan.causes[0].terms.append(terms.computed(f"arm:value({marker.name})", 0.2 / marker.unit, column))


@joint_feature(
    "link that changes with time",
    0.06,
    group="link",
    needs=("spline", "bspline", "piecewise"),
    bars=_COARSE,
)
def _changing_link(plan, rng):
    """The terms in time alone are left to the baseline."""
    link = f"value({plan.first.name})"
    plan.causes[0].terms.append(terms.Term(f"{link} * ns(time, 2)", {f"{link}:ns(time, 2)*": 0.0}))


@joint_feature("unlinked marker", 0.04, group="link", needs=("second marker",))
def _unlinked(plan, rng):
    _replace_link(plan, terms.Term(f"- value({plan.first.name})", {}))


@joint_feature("carried covariate in the hazard", 0.1, forgoes=("brute",))
def _carried(plan, rng):
    plan.changing["fever"] = lambda rng, shape, _: rng.integers(0, 2, shape)
    plan.causes[0].terms.append(terms.linear("fever", 0.4, "carry(fever)"))


@joint_feature("offset in the hazard", 0.05)
def _offset(plan, rng):
    plan.constants["risk"] = lambda rng, n, _: rng.normal(0, 0.3, n)
    plan.causes[0].terms.append(terms.offset("risk", lambda at: at["risk"]))


@joint_feature("delayed entry", 0.15, group="entry")
def _delayed_entry(plan, rng):
    plan.latest_entry = 3.0
    plan.n_subjects *= 1.2


@joint_feature("conditional entry", 0.05, group="entry")
def _conditional_entry(plan, rng):
    plan.latest_entry = 3.0
    plan.options["delayed_entry"] = "conditional"


@joint_feature("interval censoring", 0.15, group="follow-up", forgoes=("brute",))
def _interval_censoring(plan, rng):
    plan.inspected = rng.choice([0.1, 0.5, 1.0])


@joint_feature("start/stop rows", 0.12, group="follow-up", forgoes=("brute",))
def _start_stop(plan, rng):
    plan.start_stop = True
    plan.gap = rng.choice([0.0, 1.0])
    plan.causes[0].terms.append(terms.linear("switched", -0.4))


@joint_feature(
    "centres",
    0.06,
    stage=Stage.LAST,
    bars=("weights", "clusters", "second marker", "frailty"),
    forgoes=("brute",),
)
def _centres(plan, rng):
    """Each is large enough to be saved without its subjects."""
    plan.constants["centre"] = lambda rng, n, _: np.arange(n) % max(n // 15, 3) + 1
    plan.first.brackets.append(Bracket("centre", {"Intercept": 0.5}))


@joint_feature("two tables", 0.25)
def _two_tables(plan, rng):
    plan.two_tables = True


# Those containers have no row labels, by which the accounts match each table to `data`.
@joint_feature("one table a marker", 0.1, bars=("polars", "pyarrow"))
def _marker_tables(plan, rng):
    plan.marker_tables = True
