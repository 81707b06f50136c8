"""Latent classes."""

import numpy as np

from tests.random_models import terms
from tests.random_models.features.hard import HARD
from tests.random_models.features.table import Stage, feature

_SECOND_SHARE = 0.3
# In units of the response. The classes are so far apart that their order is never in doubt.
_APART = 4.0


def _without_the_classes(tables, _):
    for table in (tables.data, tables.event_data):
        if table is not None and "latent" in table:
            del table["latent"]


@feature(
    "latent classes",
    0.04,
    stage=Stage.LAST,
    needs=("gaussian", "lognormal", "student_t"),
    bars=(
        HARD,
        "levels",
        "recurrent event",
        "illness and death",
        "centres",
        "cox",
        "REML",
        "Kenward-Roger",
        "censoring",
        "between and within",
    ),
    may="FitWarning: Class 2 holds only",
    forgoes=("brute",),
)
def _classes(plan, rng):
    plan.constants["latent"] = lambda rng, n, _: 1 + (rng.random(n) < _SECOND_SHARE)
    plan.first.add(terms.factor("latent", {2: _APART})._replace(optional=False))
    plan.options |= {"classes": 2} | ({} if plan.first.brackets else {"id": "id"})
    plan.other_truths["membership: class 2: Intercept"] = np.log(_SECOND_SHARE / (1 - _SECOND_SHARE))
    plan.damages.insert(0, _without_the_classes)
