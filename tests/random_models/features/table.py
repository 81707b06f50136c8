"""The table of features, and the choice of some for a seed."""

import zlib
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

GLMM, JOINT = "glmm", "joint"
# A case has exactly one feature of each of these groups that suits its model, and at most one of any other.
_REQUIRED = ("family", "baseline")


class Stage(IntEnum):
    """Features are applied in this order. Up to `LAST`, each is function(plan, rng)."""

    RESPONSES = 1
    UNITS = 2
    CORE = 3
    MODEL = 4
    BASELINE = 5
    LAST = 6
    #: These are function(tables, rng).
    DAMAGE = 7
    DISGUISE = 8


class Feature(NamedTuple):
    name: str
    apply: Callable
    #: About the share of cases that draw it, before conflicts. One means every case.
    chance: float
    #: GLMM or JOINT, if not both.
    only: str | None = None
    stage: Stage = Stage.MODEL
    group: str | None = None
    #: It needs one of these features.
    needs: tuple = ()
    #: Features and groups that it cannot go with.
    bars: tuple = ()
    #: Patterns of `Category: message`. The fit must end in one like `must`, and may in any like `may`.
    must: str | None = None
    may: str | None = None
    #: What no longer holds, of: `truth` (the estimates are near it), `brute` (brute force covers the model),
    #: `simulate` (a simulated study can be fitted again) and `basis` (its parameters then mean the same).
    forgoes: tuple = ()

    def conflicts(self, other):
        if self.group is not None and self.group == other.group:
            return True
        return bool({self.name, self.group} & set(other.bars) or {other.name, other.group} & set(self.bars))


FEATURES = {}


def feature(name, chance, **fields):
    def enter(apply):
        assert name not in FEATURES, name
        FEATURES[name] = Feature(name, apply, chance, **fields)
        return apply

    return enter


def stream(seed, name):
    """Each purpose has its own numbers, so that a new feature changes only the cases that get it."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def _joined(chosen, one, ranked):
    """`chosen` with this feature and what it needs; None if they cannot go together."""
    if one in chosen:
        return chosen
    if any(one.conflicts(other) for other in chosen):
        return None
    if not one.needs or any(other.name in one.needs for other in chosen):
        return [*chosen, one]
    attempts = (_joined([*chosen, one], other, ranked) for other in ranked if other.name in one.needs)
    return next(filter(None, attempts), None)


def choose(seed, model, wanted=(), alone=False):
    """The `wanted` features and, unless `alone`, others by chance, in the order of their stages."""
    suitable = [one for one in FEATURES.values() if one.only in (None, model)]
    waits = {one.name: stream(seed, f"wait for {one.name}").exponential() / one.chance for one in suitable}
    ranked = sorted(suitable, key=lambda one: waits[one.name])
    chosen = [one for one in suitable if one.chance == 1]
    # Those that need others come last, so that a wanted feature can meet the need.
    for name in sorted(wanted, key=lambda name: bool(FEATURES[name].needs)):
        chosen = _joined(chosen, FEATURES[name], ranked)
        assert chosen, f"{name} cannot go with the rest of {wanted}"
    for one in ranked:
        if waits[one.name] < 1 and not alone:
            chosen = _joined(chosen, one, ranked) or chosen
    for one in ranked:
        if one.group in _REQUIRED:
            chosen = _joined(chosen, one, ranked) or chosen
    return sorted((one for one in suitable if one in chosen), key=lambda one: one.stage)
