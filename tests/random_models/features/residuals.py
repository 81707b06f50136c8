"""Features of correlated residuals, and Kenward and Roger's method."""

from functools import partial

import numpy as np
import pandas as pd

from tests.random_models.features.hard import hard
from tests.random_models.features.table import GLMM, JOINT, Stage, feature
from tests.random_models.plan import Bracket
from tests.random_models.series import Residual

_NORMAL = ("gaussian", "lognormal")
#: Each of these holds a random intercept, or nearly does.
_WITHOUT_INTERCEPT = ("us", "cs", "csh", "toep", "toeph")
STRUCTURES = (*_WITHOUT_INTERCEPT, "ar1", "ar1h", "car1")
_REFUSED = ("censoring", "zeros", "random dispersion", "crossed factors")
#: These leave no series, or overwrite the responses.
_NO_SERIES = ("one group", "one row a group", "link to an effect of no variance")
_NEED_EFFECTS = ("slope", "odd effects", "zero variance", "huge variance", "almost no noise")
#: They are unevenly spaced, and in another order as text.
_WEEKS = (0, 1, 2, 6, 10, 12)


def _drop_subjects_effects(plan):
    plan.first.brackets = [one for one in plan.first.brackets if one.group != "id"]


def _car1(plan, rng):
    return Residual("car1", [], rng.uniform(1.0, 2.0) * plan.clock)


def _structure(name, plan, rng):
    if name == "car1":
        others = [one for one in plan.responses[1:] if one.family.options["family"] in _NORMAL]
        for response in (plan.first, *others[: rng.integers(2)]):
            response.residual = _car1(plan, rng)
    else:
        plan.n_visits = min(plan.n_visits, 4) if name == "us" else plan.n_visits
        label = [int, "Week {}".format][rng.integers(2)]
        visits = [label(week) for week in _WEEKS[-plan.n_visits :]]
        plan.changing["visit"] = lambda rng, shape, _: np.tile(visits, (shape[0], 1))
        negative = -0.1 if name.startswith("cs") else -0.4
        plan.first.residual = Residual(
            name, visits, float(rng.choice([0.3, 0.5, *[negative] * (name != "us")]))
        )
    if name in _WITHOUT_INTERCEPT:
        _drop_subjects_effects(plan)
    # Events cut the series short.
    plan.n_subjects *= 2.5 if plan.joint else 1.5


# These follow the hard features, which may change the visits.
for _name in STRUCTURES:
    feature(
        _name,
        0.04 if _name == "car1" else 0.01,
        only=None if _name == "car1" else GLMM,
        stage=Stage.LAST,
        group="residual",
        needs=_NORMAL,
        bars=(*_REFUSED, *_NO_SERIES, *(_NEED_EFFECTS if _name in _WITHOUT_INTERCEPT else ())),
    )(partial(_structure, _name))


@feature(
    "series in place of effects",
    0.01,
    only=GLMM,
    stage=Stage.LAST,
    needs=("ar1", "ar1h", "car1"),
    bars=_NEED_EFFECTS,
)
def _no_effects(plan, rng):
    _drop_subjects_effects(plan)


@feature("car1 in the last marker", 0.01, only=JOINT, stage=Stage.LAST, needs=("third marker",))
def _last_marker(plan, rng):
    plan.responses[-1].residual = _car1(plan, rng)


@feature(
    "Kenward-Roger", 0.06, only=GLMM, needs=("REML",), bars=("clusters", "few clusters", "sampling weights")
)
def _kenward_roger(plan, rng):
    plan.options["df"] = "kenward-roger"


@hard(
    "two rows at one visit",
    chance=0.004,
    needs=STRUCTURES,
    bars=("weights", "late"),
    must="DataError: `id` .* has two rows of",
)
def _repeated_visits(plan, rng):
    def repeat(tables, rng):
        tables.data = pd.concat([tables.data, tables.data.head(40)], ignore_index=True)

    plan.damages.append(repeat)


@hard(
    "series that a factor splits",
    chance=0.004,
    only=GLMM,
    needs=STRUCTURES,
    must="DataError: `rater` changes within `id`",
)
def _split_series(plan, rng):
    plan.changing["rater"] = lambda rng, shape, _: rng.integers(1, 9, shape)
    plan.first.brackets.append(Bracket("rater", {"Intercept": 0.5}))
