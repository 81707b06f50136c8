"""Features of a dispersion: its formula, a random intercept of its own, and its link to the hazard."""

from functools import partial

import numpy as np

from tests.random_models import terms
from tests.random_models.families import BETA_BINOMIAL, FAMILIES
from tests.random_models.features.table import JOINT, feature
from tests.random_models.plan import Bracket

WITH_DISPERSION = tuple(name for name, family in FAMILIES.items() if family.dispersion)
#: These name the one dispersion in their warning, or overwrite the responses that show it.
_NEED_ONE_DISPERSION = ("counts that are not overdispersed", "tails that are not heavy", "one row a group")
#: A random dispersion has no REML, and would give a lognormal no mean.
_NEED_FIXED_DISPERSION = ("REML", "link to an effect of no variance", "lognormal")
_OVERDISPERSED = ("negative_binomial", "negative_binomial_1", *BETA_BINOMIAL)

dispersion_feature = partial(feature, needs=WITH_DISPERSION)


def _some_responses(plan, rng):
    """The first, and about half of the others that have a dispersion."""
    others = [one for one in plan.responses[1:] if one.family.dispersion and rng.random() < 0.5]
    return [plan.first, *others]


def _power(response):
    """A scale is a standard deviation, and the other dispersions go as a variance or its inverse."""
    return 1 if response.family.in_units else -2


@dispersion_feature("dispersion formula", 0.1, bars=_NEED_ONE_DISPERSION)
def _formula(plan, rng):
    plan.constants["device"] = lambda rng, n, _: np.array(["new", "old"])[rng.permutation(n) % 2]
    plan.constants["care"] = lambda rng, n, _: rng.uniform(0.7, 1.4, n)
    for response in _some_responses(plan, rng):
        choices = [
            terms.linear("arm", 0.25),
            terms.linear("time", -0.03 / plan.clock),
            terms.factor("device", {"old": 0.2}),
            terms.offset("log(care)", lambda rows: np.log(rows["care"])),
        ]
        chosen = rng.choice(len(choices), rng.integers(1, 3), replace=False)
        response.dispersion_terms = [choices[place].times(_power(response)) for place in chosen]
    plan.n_subjects *= 1.5


@dispersion_feature("random dispersion", 0.05, bars=(*_NEED_ONE_DISPERSION, *_NEED_FIXED_DISPERSION))
def _random_intercept(plan, rng):
    plan.first.dispersion_brackets = [Bracket("id", {"Intercept": 0.4 * abs(_power(plan.first))})]
    plan.n_visits = 10
    plan.n_subjects *= 1.5


@feature("separate covariances", 0.03, needs=("random dispersion",), bars=("independent markers",))
def _separate(plan, rng):
    plan.options["covariance"] = "separate"


@feature(
    "dispersion link",
    0.04,
    only=JOINT,
    needs=("random dispersion",),
    # A few counts say too little of their dispersion, and the last two move it far from its usual level.
    bars=("default links", *_OVERDISPERSED, "between and within", "almost no noise"),
)
def _link(plan, rng):
    marker = plan.first
    cause = plan.causes[0]
    coefficient = 0.6 / _power(marker)
    link = terms.computed(f"dispersion({marker.name})", coefficient, lambda at: at.dispersion(marker))
    cause.terms.append(link._replace(level=coefficient * marker.dispersion_intercept))
