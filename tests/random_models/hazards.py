"""Baselines, links and log hazards, written from their formulas."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from tests.random_models import terms
from tests.random_models.plan import SPAN, Plan
from tests.random_models.terms import Term

_AREA_NODES = 6
_SLOPE_STEP = 1e-5
KNOTS = (2.0, 5.0)


@dataclass
class Moment:
    """Some subjects at some times. It gives terms their columns, and links their markers.

    Times have the shape (subjects, 1, times), and effects (subjects, draws, 1).
    """

    plan: Plan
    params: dict
    effects: dict
    columns_at: Callable
    time: np.ndarray

    def __getitem__(self, name):
        return self.columns_at(self.time)[name]

    def value(self, marker, time):
        return marker.predictor(self.params, self.columns_at(time), self.effects)

    def dispersion(self, marker):
        return marker.log_dispersion(self.params, self.columns_at(self.time), self.effects)

    def zero(self, marker):
        return marker.zero_logit(self.params, self.columns_at(self.time), self.effects)

    def slope(self, marker):
        rows = self.columns_at(self.time)
        step = _SLOPE_STEP * self.plan.clock
        later, earlier = (
            marker.predictor(self.params, rows | {"time": self.time + shift}, self.effects)
            for shift in (step, -step)
        )
        return (later - earlier) / (2 * step)

    def area(self, marker):
        nodes = zip(*special.roots_sh_legendre(_AREA_NODES), strict=True)
        return self.time * sum(weight * self.value(marker, node * self.time) for node, weight in nodes)

    def log_hazard(self, cause):
        total = terms.predictor(cause.terms, self.params, f"{cause.name}: ", self)
        for stratum, baseline in cause.baselines.items():
            own = terms.predictor([baseline], self.params, self.plan.baseline_prefix(cause, stratum), self)
            total = total + (own if stratum is None else np.where(self["stratum"] == stratum, own, 0.0))
        return total


def value(marker, coefficient):
    text = f"value({marker.name})"
    link = terms.computed(text, coefficient / marker.unit, lambda at: at.value(marker, at.time), False)
    return link._replace(level=coefficient * marker.family.level)


# Each baseline is function(level, clock): `level` is the log of its mean on a clock with a unit of one.


def exponential(level, clock):
    return terms.intercept(level - np.log(clock))


def gompertz(level, clock, growth=0.1):
    truth = {"Intercept": level - growth * SPAN / 2 - np.log(clock), "time": growth / clock}
    return Term("", truth, lambda at: {"Intercept": 1.0, "time": at.time})


def weibull(level, clock, shape):
    truth = {"Intercept": level + np.log(SPAN) - shape * np.log(SPAN * clock), "shape": shape}
    return Term(
        "",
        truth,
        lambda at: {"Intercept": 1.0},
        curve=lambda own, at: np.log(own("shape")) + (own("shape") - 1) * np.log(at.time),
    )


def steps(level, clock):
    ends = [0.0, *(knot * clock for knot in KNOTS), np.inf]
    pieces = {f"({ends[k]:g}, {ends[k + 1]:g}]": ends[k : k + 2] for k in range(len(ends) - 1)}
    truth = {name: level - np.log(clock) + 0.4 * (place - 1) for place, name in enumerate(pieces)}
    return Term(
        "",
        truth,
        lambda at: {name: (low < at.time) & (at.time <= high) for name, (low, high) in pieces.items()},
    )


def flat_spline(level, clock):
    """The knots are learned from the events, so only a constant can be stated beforehand."""
    constant = exponential(level, clock)
    return constant._replace(truth=constant.truth | {"spline*": 0.0})


def flat_pieces(level, clock):
    """Likewise, for a basis that adds up to one."""
    return Term("", {"*": level - np.log(clock)}, curve=lambda own, at: level - np.log(clock))
