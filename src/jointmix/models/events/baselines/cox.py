"""Cox's unspecified baseline: a jump at each event time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jointmix.arrays import Array, Indices, expand
from jointmix.models.events.baselines.baseline import Baseline, EventTimes
from jointmix.models.events.baselines.piecewise import Piecewise, knots_among_events
from jointmix.models.quantities import Quantity

_EVENTS = (6, 12, 25, 50, 100, 200, 400)
# Where events recur, the stretches are this over the effective number of subjects, within the two limits.
_FINENESS, _MOST_STRETCHES, _LEAST_EVENTS = 2400, 48, 10
_ROUNDING = 1e-12
# Of a piece between two cuts, as a share of the follow-up.
_WIDEST = 0.2


def slack(origin: float, last: float) -> float:
    """Times this close are tied. Differences of times, as on a reset clock, are equal only up to rounding."""
    return _ROUNDING * max(abs(origin), abs(last))


def _thresholds(seen: EventTimes) -> Sequence[int]:
    """Finer if a few subjects have most of the events, for the risk sets then change fast as they leave."""
    if seen.per_subject == 1:
        return _EVENTS
    total = len(seen.events)
    stretches = min(int(_FINENESS * seen.per_subject / total), _MOST_STRETCHES, total // _LEAST_EVENTS)
    return max(_EVENTS, range(stretches - 1), key=lambda own: np.searchsorted(own, total, "right"))


@dataclass(frozen=True)
class Cox(Piecewise):
    """Its parameters multiply the jumps between two knots, and are not reported.

    They are the directions in which the random effects leave the jumps in doubt together. With a `trend`,
    one more follows time. It takes up what all subjects' hazards share, which then need not be interpolated.
    """

    kind = "cox"
    words = "unspecified, with Breslow's jumps"
    has_knots = False
    plannable = False
    has_jumps = True

    times: Sequence[float] = ()
    jumps: Sequence[float] = ()
    #: How many events each jump rests on, in effect.
    counts: Sequence[float] = ()
    trend: bool = False

    @classmethod
    def shaped_on(cls, seen: EventTimes, knots: Sequence[float] | None) -> Baseline:
        events = np.sort(seen.events)
        firsts = np.flatnonzero(np.diff(events, prepend=-np.inf) > slack(seen.origin, seen.last))
        times, counts = events[firsts], np.diff(firsts, append=len(events))
        # Every stretch ends at a jump, and so holds one.
        places = np.unique(
            np.searchsorted(times, knots_among_events(seen, _thresholds(seen)[: seen.room - 2]))
        )
        inner = times[places[places < len(times) - 1]].tolist()
        # They start as a hazard of one would.
        stretch = np.searchsorted(inner, times)
        widths = np.diff([seen.origin, *inner, times[-1]])
        jumps = (
            counts
            * (np.where(widths > 0, widths, widths.max() or 1.0) / np.bincount(stretch, counts))[stretch]
        )
        return cls(
            inner,
            seen.origin,
            float(times[-1]),
            seen.last,
            times.tolist(),
            jumps.tolist(),
            counts.tolist(),
            not seen.steady,
        )

    @property
    def names(self) -> list[str]:
        return [f"stretch {place + 1}" for place in range(len(self.knots) + 1)] + ["trend"] * self.trend

    def basis(self, time: Array) -> Array:
        steps = super().basis(time - slack(self.lower, self.last))
        return (
            np.column_stack([steps, (time - self.lower) / (self.last - self.lower)]) if self.trend else steps
        )

    @property
    def constant(self) -> Array:
        return np.append(np.ones(len(self.knots) + 1), np.zeros(int(self.trend)))

    @property
    def cuts(self) -> list[float]:
        """The last few events may take up most of the time, which is too long to interpolate over."""
        edges = np.array([self.lower, *self.knots, self.upper])
        parts = 1 + (self.trend * np.diff(edges) // (_WIDEST * (self.last - self.lower))).astype(int)
        stretch, position = expand(parts)
        return list(edges[stretch + 1] - np.diff(edges)[stretch] * (1 - (position + 1) / parts[stretch]))

    @property
    def shown_knots(self) -> list[float]:
        return []

    def quantities(self, part: str, prefix: str, indices: Indices, natural: Array) -> Iterator[Quantity]:
        return iter(())

    def stretches(self) -> Indices:
        """By jump."""
        return np.searchsorted(self.knots, self.times)

    def cumulative(self, coefficients: Array, time: Array) -> Array:
        sums = np.cumsum(np.array(self.jumps) * np.exp(self.basis(np.array(self.times)) @ coefficients))
        return np.asarray(np.append(0, sums)[np.searchsorted(self.times, time, "right")])

    def roughness(self, start: Array, stop: Array) -> Array:
        """The variance of the log of its rise between these times, beyond that of whole stretches."""
        jumps, counts, stretches = np.array(self.jumps), np.array(self.counts), self.stretches()
        low, high = (np.searchsorted(self.times, end, "right") for end in (start, stop))

        def within(values: Array) -> Array:
            sums = np.append(0, np.cumsum(values))
            return np.asarray(sums[high] - sums[low])

        variance = within(jumps**2 / np.maximum(counts, 1e-300))
        for own in stretches == np.arange(len(self.knots) + 1)[:, None]:
            variance -= within(jumps * own) ** 2 / max(counts @ own, 1e-300)
        return np.asarray(np.maximum(variance, 0) / np.maximum(within(jumps) ** 2, 1e-300))
