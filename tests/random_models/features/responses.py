"""Features of a GLMM or of a marker: families, fixed terms, random effects and weights."""

from functools import partial

import numpy as np

from tests.random_models import terms
from tests.random_models.families import BINARY, BOUNDED, FAMILIES, ORDINAL, RARER
from tests.random_models.features.table import GLMM, JOINT, Stage, feature
from tests.random_models.plan import Bracket, Response

_CLUSTERS = 40
_ITEMS = 10


def add_response(plan, family):
    name = f"y{len(plan.responses) + 1}"
    plan.responses.append(
        Response(name, f"{name}: " if plan.joint else "", FAMILIES[family], FAMILIES[family].unit)
    )
    if "trials" in FAMILIES[family].left_side:
        # Small effects take many trials to see.
        least, most = (20, 80) if family in BOUNDED else (1, 10)
        plan.changing.setdefault("trials", lambda rng, shape, _: rng.integers(least, most, shape))


def _family(name, plan, rng):
    add_response(plan, name)
    plan.n_subjects *= plan.first.family.appetite ** (0.5 if plan.joint else 1)


for _name in FAMILIES:
    _chance = 0.2 if _name == "gaussian" else 0.008 if _name in RARER else 0.03
    feature(_name, _chance, stage=Stage.RESPONSES, group="family")(partial(_family, _name))


@feature("time in other units", 0.25, stage=Stage.UNITS)
def _time_units(plan, rng):
    plan.clock = float(rng.choice([1e-3, 12, 365, 1e4]))


@feature("response in other units", 0.25, stage=Stage.UNITS, needs=("gaussian", "student_t"))
def _response_units(plan, rng):
    plan.first.unit = 10.0 ** rng.choice([-6, -2, 3, 6])


@feature("core", 1, stage=Stage.CORE)
def _core(plan, rng):
    """Every response has a trend, an effect of `arm` and a random intercept."""
    plan.constants["arm"] = lambda rng, n, _: rng.permutation(n) % 2
    for response in plan.responses:
        if response.family.intercept is not None:
            response.add(terms.intercept(response.family.intercept))
        response.add(terms.linear("time", 0.06 / plan.clock, optional=False))
        response.add(terms.linear("arm", rng.uniform(-0.5, 0.5), optional=False))
        response.brackets.append(Bracket("id", {"Intercept": rng.uniform(0.6, 1.0)}))
    if not plan.joint and plan.first.family is FAMILIES["gaussian"]:
        plan.options["reml"] = False


@feature("REML", 0.4, only=GLMM, needs=("gaussian",), forgoes=("brute",))
def _reml(plan, rng):
    plan.options["reml"] = True


@feature("offset", 0.12, bars=("response in other units", *BOUNDED))
def _offset(plan, rng):
    plan.constants["exposure"] = lambda rng, n, _: rng.uniform(0.5, 2, n)
    plan.first.add(terms.offset("log(exposure)", lambda rows: np.log(rows["exposure"])))


@feature("factor", 0.25)
def _factor(plan, rng):
    plan.constants["site"] = lambda rng, n, _: np.array(["east", "north", "west"])[rng.permutation(n) % 3]
    plan.first.add(terms.factor("site", {"north": 0.4, "west": -0.3}))


@feature("interaction", 0.15)
def _interaction(plan, rng):
    plan.first.add(terms.computed("time:arm", -0.05 / plan.clock, lambda rows: rows["time"] * rows["arm"]))


@feature("covariate far from zero", 0.15, bars=ORDINAL)
def _far_covariate(plan, rng):
    unit = 10.0 ** rng.choice([-5, 0, 6])
    centre = 200
    plan.constants["year"] = lambda rng, n, _: (centre + rng.standard_normal(n)) * unit
    level = plan.first.terms[0].truth["Intercept"]
    plan.first.terms[0] = terms.intercept(level - 0.2 * centre * plan.first.unit)
    plan.first.add(terms.linear("year", 0.2 / unit))


@feature("changing covariate", 0.2)
def _changing_covariate(plan, rng):
    plan.changing["dose"] = lambda rng, shape, _: rng.standard_normal(shape)
    plan.first.add(terms.linear("dose", 0.3, plan.at_visits("dose")))


@feature("stated spline", 0.12, group="curve")
def _stated_spline(plan, rng):
    function, coefficients = [("ns", (0.5, -0.4)), ("bs", (0.3, -0.2, 0.6, 0.4))][rng.integers(2)]
    curve = terms.spline(function, "time", 0.4 * plan.span, plan.span, coefficients)
    trend = [term.text for term in plan.first.terms].index("time")
    plan.first.terms[trend] = curve.times(plan.first.unit)._replace(optional=False)


@feature("learned basis", 0.12, forgoes=("brute", "basis"))
def _learned_basis(plan, rng):
    plan.constants["height"] = lambda rng, n, _: rng.uniform(150, 190, n)
    plan.first.add(terms.without_effect(rng.choice(["ns(height, 2)", "poly(height, 2)", "scale(height)"])))


@feature("square of time", 0.08, group="curve")
def _square(plan, rng):
    plan.first.add(terms.computed("I(time ** 2)", -0.006 / plan.clock**2, lambda rows: rows["time"] ** 2))


@feature("first visit differs", 0.05, bars=("entry", "lagged link"))
def _first_visit(plan, rng):
    plan.first.add(terms.computed("I(time == 0)", 0.4, lambda rows: rows["time"] == 0))


@feature("random slope", 0.25, group="slope")
def _random_slope(plan, rng):
    plan.first.brackets[0].sds["time"] = 0.15 / plan.clock


@feature("uncorrelated slope", 0.1, group="slope")
def _uncorrelated_slope(plan, rng):
    _random_slope(plan, rng)
    plan.first.brackets[0].correlated = False


@feature("nested factors", 0.12, only=GLMM, group="levels", bars=("weights", "clusters"), forgoes=("brute",))
def _nested(plan, rng):
    plan.constants["centre"] = lambda rng, n, _: np.arange(n) // 3 + 1
    plan.first.brackets.append(Bracket("centre", {"Intercept": 0.5}))
    if rng.random() < 0.5:
        plan.first.brackets[0].written = "centre:id"


@feature(
    "crossed factors",
    0.12,
    only=GLMM,
    group="levels",
    bars=("weights", "clusters"),
    may="FitWarning: These grouping factors cannot be integrated exactly",
    forgoes=("brute",),
)
def _crossed(plan, rng):
    plan.changing["item"] = lambda rng, shape, _: rng.integers(1, _ITEMS + 1, shape)
    plan.first.brackets.append(Bracket("item", {"Intercept": 0.5}))


def _weights(kind, draw, plan, rng):
    plan.constants["weight"] = lambda rng, n, _: draw(rng, n)
    plan.options |= {"weights": "weight", "weight_type": kind}
    plan.n_subjects *= 1.3


feature("frequency weights", 0.07, group="weights", forgoes=("simulate",))(
    partial(_weights, "frequency", lambda rng, n: rng.choice(3, n, p=[0.05, 0.5, 0.45]))
)
feature("sampling weights", 0.07, group="weights")(
    partial(_weights, "sampling", lambda rng, n: rng.integers(2000, 4000, n))
)


@feature("clusters", 0.1)
def _clusters(plan, rng):
    plan.constants["practice"] = lambda rng, n, _: np.arange(n) % _CLUSTERS
    plan.options["cluster"] = "practice"
    plan.n_subjects = max(plan.n_subjects, _CLUSTERS)


@feature(
    "between and within",
    0.08,
    group="odd effects",
    needs=("gaussian", "gamma", "poisson"),
    # At one of the maxima the intercepts have no variance, so a link to them is not determined.
    bars=("zeros", "ranef link", "ranef links"),
    # There the residuals are mostly the intake's noise, which has no series.
    may="FitWarning: The data do not determine `residual: (y1: )?range`:",
    forgoes=("truth",),
)
def _between_and_within(plan, rng):
    """Only a subject's usual intake matters, so the likelihood has a maximum for each explanation."""
    response = plan.first
    spread = rng.uniform(0.1, 0.3)
    plan.constants["usual"] = lambda rng, n, _: rng.standard_normal(n)
    plan.changing["intake"] = lambda rng, shape, constants: rng.normal(
        constants["usual"][:, None], spread, shape
    )
    response.add(terms.linear("intake", 0.0, plan.at_visits("intake")))
    precise = {"sd": 0.1, "shape": 100.0}
    response.extras = {name: precise[name] for name in response.family.extras}

    def distort(rng, constants, effects):
        key = (response.name, "id", "Intercept")
        effects[key] = 0.1 * effects[key] + 1.5 * response.unit * constants["usual"]

    plan.distortions.append(distort)


@feature(
    "odd subject",
    0.05,
    group="odd effects",
    needs=("random slope",),
    bars=(*BINARY, *BOUNDED, "beta"),
    forgoes=("truth",),
)
def _odd_subject(plan, rng):
    def distort(rng, constants, effects):
        effects[plan.first.name, "id", "time"][0] = -plan.first.unit / plan.clock

    plan.distortions.append(distort)


@feature(
    "odd subject at small doses",
    0.05,
    only=GLMM,
    group="odd effects",
    needs=("gaussian",),
    bars=("slope", "levels"),
    forgoes=("truth",),
)
def _odd_at_small_doses(plan, rng):
    """The others deny any slope variance, so one subject's steep line is either noise or a large variance."""
    response = plan.first
    sizes = [0, 1, 3, 10, 30, 60]
    plan.changing["load"] = lambda rng, shape, _: (
        np.resize(sizes, (shape[0], 1)) * rng.uniform(0.5, 1.5, shape)
    )
    response.add(terms.linear("load", 0.0))
    response.brackets[0].sds["load"] = 0.0

    def distort(rng, constants, effects):
        odd = 2
        slope = rng.uniform(1.5, 4) * response.unit
        effects[response.name, "id", "load"][odd] = slope
        effects[response.name, "id", "Intercept"][odd] -= slope * sizes[odd]

    plan.distortions.append(distort)


def _further_marker(families, plan, rng):
    add_response(plan, rng.choice(families))
    plan.n_subjects *= plan.responses[-1].family.appetite ** 0.5


# A bounded link could warn, which only a feature of the first response can allow.
feature("second marker", 0.25, only=JOINT, stage=Stage.RESPONSES)(
    partial(_further_marker, [name for name in FAMILIES if name not in BOUNDED])
)
feature("third marker", 0.04, only=JOINT, stage=Stage.RESPONSES, needs=("second marker",))(
    partial(_further_marker, ["gaussian"])
)


@feature("independent markers", 0.06, only=JOINT, needs=("second marker",))
def _independent_markers(plan, rng):
    plan.options["covariance"] = "by_marker"
