"""Baselines that change by many powers of e within the follow-up, as when events are bunched far from entry.

Nearly all of such a hazard's integral lies in a sliver at one end, which evenly laid nodes would miss. And
a constant hazard is no place to start a fit from.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from jointmix.arrays import Array
from jointmix.models.events.baselines import Baseline
from jointmix.models.events.hazard import Hazard
from jointmix.models.events.timeline import Intervals

# A piece is steep if the slope at its higher end, kept up throughout, would change the log hazard by this.
_STEEP = 8.0
# It is cut where the log hazard is this far below that end. Past the last, the hazard is lost in rounding.
_FALLS = np.array([2.0, 5.0, 10.0, 18.0, 36.0])
# Slopes are taken over this share of a piece.
_NUDGE = 1e-6
# Events are bunched if their mean time at risk is this many of their standard deviations.
_BUNCHED = 4.0
# The range of starts, as a rise of the log hazard within one standard deviation of the event times.
_GENTLEST_START = 1e-6
_STEEPEST_START = 5.0
_PROJECTION_POINTS = 400


class Curve(NamedTuple):
    """A baseline's log hazard."""

    baseline: Baseline
    coefficients: Array

    def __call__(self, time: Array) -> Array:
        return np.asarray(self.baseline.basis(time) @ self.coefficients)

    def changes(self, start: Array, stop: Array) -> Array:
        """How far it would rise to each stop, and fall from each start, at the slopes there: (2, pieces)."""
        nudge = _NUDGE * (stop - start)
        times = np.array([stop, stop - nudge, start + nudge, start + 2 * nudge])
        at_stop, before, at_start, after = self(times.ravel()).reshape(times.shape)
        # The clock's power looks after a power of time that falls from zero.
        falling = (at_start - after) * (not self.baseline.in_log_time)
        return np.asarray(np.array([at_stop - before, falling]) / _NUDGE)


class Steepness(NamedTuple):
    """The steep baselines of one hazard; usually there are none."""

    curves: Sequence[Curve]

    def split(self, pieces: Intervals, lengths: Array) -> tuple[Intervals, Array]:
        """The pieces cut finer, with `lengths` such that each part of a steep one gets a whole rule."""
        if not (self.curves and len(lengths)):
            return pieces, lengths
        changes = np.max([curve.changes(pieces.start, pieces.stop) for curve in self.curves], axis=0)
        rise, fall = np.where(changes > _FALLS[0], changes, np.nan)[..., None]
        # NaN sorts last, and marks a cut that is not needed.
        shares = np.hstack([1 - _FALLS / rise, _FALLS / fall])
        shares[(shares <= 0) | (shares >= 1)] = np.nan
        cuts = pieces.start[:, None] + (pieces.stop - pieces.start)[:, None] * shares
        edges = np.sort(np.column_stack([pieces.start, cuts, pieces.stop]), axis=1)
        parent, position = np.nonzero(edges[:, 1:] > edges[:, :-1])
        parts = pieces.where(parent)._replace(start=edges[parent, position], stop=edges[parent, position + 1])
        was_cut = np.isfinite(shares).any(axis=1)[parent]
        return parts, np.where(was_cut, parts.stop - parts.start, lengths[parent])


def hazard_steepness(hazard: Hazard, natural: Array, origin: float, last: float) -> Steepness:
    curves = []
    origin, last = (0.0, last - origin) if hazard.spec.reset else (origin, last)
    for baseline, indices in hazard.fitted_baselines():
        if not baseline.stepped:
            curve = Curve(baseline, natural[indices])
            edges = np.unique(np.clip([origin, *baseline.cuts, last], origin, last))
            if curve.changes(edges[:-1], edges[1:]).max(initial=0) > _STEEP:
                curves.append(curve)
    return Steepness(curves)


class FollowUp(NamedTuple):
    """By subject or episode, for one cause."""

    entry: Array
    exit: Array
    ended: Array
    weights: Array

    def where(self, kept: Array) -> "FollowUp":
        return FollowUp(*(part[kept] for part in self))

    @property
    def bunched(self) -> bool:
        times = self.exit[self.ended]
        return len(times) > 1 and 0 < _BUNCHED * times.std() < (times - self.entry[self.ended]).mean()


def rough_baseline(baseline: Baseline, seen: FollowUp) -> Array:
    """Coefficients for the best hazard exp(level + rate · u), where u is time or its log."""
    events = float(seen.weights @ seen.ended)
    if baseline.stepped or not seen.bunched:
        exposure = float(seen.weights @ (seen.exit - seen.entry))
        return baseline.constant * (np.log(events / exposure) if events and exposure else 0.0)
    with np.errstate(divide="ignore"):
        start, stop = (np.log(time) if baseline.in_log_time else time for time in (seen.entry, seen.exit))
    centre = float(np.average(stop[seen.ended], weights=seen.weights[seen.ended]))
    spread = float(stop[seen.ended].std())
    at_risk = stop > start
    start = start[at_risk]
    stop = stop[at_risk]
    weights = seen.weights[at_risk]

    def log_exposure(log_rate: float) -> float:
        """The log integral of exp(rate · (u - centre)). The likelihood is highest where it is least."""
        rate = np.exp(log_rate)
        shares = -np.expm1(rate * (start - stop))
        return float(special.logsumexp(rate * (stop - centre), b=weights * shares) - log_rate)

    bounds = np.log(np.array([_GENTLEST_START, _STEEPEST_START]) / spread)
    best = optimize.minimize_scalar(log_exposure, bounds=bounds, method="bounded", options={"xatol": 0.01})
    rate = np.exp(best.x)
    level = np.log(events) - best.fun
    times = np.quantile(np.append(seen.entry, seen.exit), np.linspace(0, 1, _PROJECTION_POINTS))
    times = np.append(times, np.linspace(times[0], times[-1], _PROJECTION_POINTS))
    return baseline.line(level - rate * centre, rate, times)
