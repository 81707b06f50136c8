"""Log hazards that are cubic splines of time."""

from collections.abc import Sequence

import numpy as np

from jointmix.arrays import Array
from jointmix.formula.splines import natural_basis, quantile_knots, spline_basis
from jointmix.models.events.baselines.baseline import Baseline, EventTimes, with_constant
from jointmix.models.events.baselines.parametric import Exponential
from jointmix.models.events.baselines.piecewise import knots_among_events

_OUTER_QUANTILES = (0.05, 0.95)
# Each spline gains a parameter at each of these numbers of events.
_NATURAL_EVENTS = (10, 40, 100, 300)
_BSPLINE_EVENTS = (60, 120, 250)
# A cubic cannot be controlled over an empty stretch this many times as long as the events' range.
_FAR_FROM_ORIGIN = 20.0


class NaturalSpline(Baseline):
    kind = "spline"
    words = "natural cubic spline"
    has_knots = True
    plannable = False
    # Over a shorter time, rounding makes its columns collinear.
    near_origin = 1e-6

    @classmethod
    def shaped_on(cls, seen: EventTimes, knots: Sequence[float] | None) -> Baseline:
        events = seen.events
        lower, upper = (float(bound) for bound in np.quantile(events, _OUTER_QUANTILES))
        if knots is not None:
            first = lower if lower < min(knots, default=upper) else seen.origin
            final = upper if upper > max(knots, default=lower) else seen.last
            return cls(knots, first, final, seen.last)
        count = min(int(np.searchsorted(_NATURAL_EVENTS, len(events), "right")), len(np.unique(events)) - 1)
        if count == 0 or lower == upper:
            return Exponential()
        return cls(quantile_knots(events, count - 1, lower, upper), lower, upper, seen.last)

    def basis(self, time: Array) -> Array:
        held = np.minimum(time, self.last)
        return with_constant(natural_basis(held, list(self.knots), self.lower, self.upper))

    @property
    def names(self) -> list[str]:
        return ["Intercept", *(f"spline[{k + 1}]" for k in range(len(self.knots) + 1))]

    @property
    def cuts(self) -> list[float]:
        return [*self.knots, self.lower, self.upper, self.last]

    @property
    def shown_knots(self) -> list[float]:
        return sorted({self.lower, *self.knots, self.upper})


class BSpline(Baseline):
    """Before `lower` it goes on as a straight line."""

    kind = "bspline"
    words = "cubic B-spline"
    has_knots = True

    @classmethod
    def shaped_on(cls, seen: EventTimes, knots: Sequence[float] | None) -> Baseline:
        inner = knots_among_events(seen, _BSPLINE_EVENTS) if knots is None else knots
        first = float(seen.events.min())
        far = 0 < _FAR_FROM_ORIGIN * np.ptp(seen.events) < first - seen.origin
        lower = first if far and first < min(inner, default=seen.last) else seen.origin
        return cls(inner, lower, seen.last, seen.last)

    def basis(self, time: Array) -> Array:
        knots = list(self.knots)
        basis = spline_basis(np.clip(time, self.lower, self.last), knots, self.lower, self.last)
        # Only the first two cubic B-splines have a slope at the boundary.
        line = 3 * np.minimum(time - self.lower, 0) / ([*knots, self.last][0] - self.lower)
        basis[:, 0] -= line
        basis[:, 1] += line
        return basis

    @property
    def names(self) -> list[str]:
        return [f"bspline[{k + 1}]" for k in range(len(self.knots) + 4)]

    @property
    def constant(self) -> Array:
        return np.ones(len(self.names))

    @property
    def cuts(self) -> list[float]:
        return [*self.knots, self.lower, self.last]
