"""Features of a censored response: fixed limits, those of each row, or marks in its cells."""

from functools import partial

import numpy as np

from tests.random_models.families import CONTINUOUS
from tests.random_models.features.table import feature
from tests.random_models.plan import Limits

#: Where the limits lie, in units of the predictor above its intercept. About a quarter of the rows pass each.
_SHIFTS = {"lower": -0.3, "upper": 1.2}

censoring = partial(feature, group="censoring", needs=CONTINUOUS, bars=("zeros", "REML"))


def _sides(rng):
    return [["lower"], ["upper"], ["lower", "upper"]][rng.integers(3)]


def _limit(response, side, shift=0.0):
    """The mean falls as the predictor of an inverse link rises."""
    direction = np.sign(response.typical(1) - response.typical(0))
    return float(f"{response.typical(direction * (_SHIFTS[side] + shift)):.3g}")


def _censor(plan, limits, marked=False):
    plan.first.limits = Limits(limits.get("lower"), limits.get("upper"), marked)
    plan.n_subjects *= 1.5


@censoring("fixed limits", 0.05)
def _fixed(plan, rng):
    _censor(plan, {side: _limit(plan.first, side) for side in _sides(rng)})


@censoring("limits by row", 0.04)
def _by_row(plan, rng, marked=False):
    """Two assays, and some rows with no limit."""
    sides = _sides(rng)
    for side in sides:
        choices = [_limit(plan.first, side), _limit(plan.first, side, 0.3), np.nan]
        plan.changing[side] = lambda rng, shape, _, choices=choices: rng.choice(choices, shape)
    _censor(plan, {side: side for side in sides}, marked)


def _mark(tables):
    data = tables.data
    cells = data.y1.map(repr, na_action="ignore")
    for side, sign in (("lower", "<"), ("upper", ">")):
        if side in data:
            cells = cells.mask(data.y1 == data.pop(side), sign + cells)
    data["y1"] = cells


@censoring("marked cells", 0.04, bars=("zeros", "REML", "decimal columns"))
def _marked(plan, rng):
    _by_row(plan, rng, marked=True)
    plan.disguises.append(_mark)
