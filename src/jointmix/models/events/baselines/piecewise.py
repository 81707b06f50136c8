"""A hazard that is constant between its knots."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from jointmix.arrays import Array
from jointmix.formula.splines import quantile_knots
from jointmix.models.events.baselines.baseline import Baseline, EventTimes

# It gains a piece at each of these numbers of events.
_EVENTS = (10, 25, 50, 100, 200, 400)
# As a share of the usual censoring interval. Under one, so that rounding decides nothing on a regular grid.
_NARROWEST = 0.9


def knots_among_events(seen: EventTimes, thresholds: Sequence[int]) -> Sequence[float]:
    """One for each threshold that the number of events reaches."""
    count = int(np.searchsorted(thresholds, len(seen.events), "right"))
    # A piece that starts at the last event would hold none.
    return quantile_knots(seen.events, count, seen.origin, float(seen.events.max()))


def _resolved(knots: Sequence[float], seen: EventTimes) -> list[float]:
    """Without those that would end a piece too narrow for the inspections to tell from its neighbours."""
    kept = [seen.origin]
    for knot in knots:
        if knot - kept[-1] >= _NARROWEST * seen.blur:
            kept.append(knot)
    return kept[1:]


class Piecewise(Baseline):
    kind = "piecewise"
    words = "piecewise constant"
    has_knots = True
    stepped = True

    @classmethod
    def shaped_on(cls, seen: EventTimes, knots: Sequence[float] | None) -> Baseline:
        inner = _resolved(knots_among_events(seen, _EVENTS), seen) if knots is None else knots
        return cls(inner, seen.origin, seen.last, seen.last)

    def basis(self, time: Array) -> Array:
        return np.asarray(np.eye(len(self.knots) + 1)[np.searchsorted(self.knots, time)])

    @property
    def names(self) -> list[str]:
        ends = [f"{knot:.6g}" for knot in (self.lower, *self.knots, np.inf)]
        return [f"({start}, {stop}]" for start, stop in pairwise(ends)]

    @property
    def constant(self) -> Array:
        return np.ones(len(self.names))
