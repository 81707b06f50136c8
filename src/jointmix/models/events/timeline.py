"""Integrals over time: cut into pieces on which the integrand is smooth, each with Gauss-Legendre nodes."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, bounds_of, expand
from jointmix.data.records import time_keys

_GROWTH = 1.4
_SHARED_GRID = 257
_OWN_GRID = 9
_ROOT_STEPS = 120


class Intervals(NamedTuple):
    """Each belongs to an `owner`, which has a `subject`."""

    owner: Array
    subject: Array
    start: Array
    stop: Array

    def where(self, kept: Array) -> "Intervals":
        return Intervals(*(part[kept] for part in self))


class Cuts(NamedTuple):
    """Sorted times that hold for everyone, and sorted keys of subject and time."""

    shared: Array
    own: Array

    @classmethod
    def of(cls, shared: Sequence[float] | Array = (), own: Sequence[Array] = ()) -> "Cuts":
        return cls(
            np.unique(np.asarray(shared, dtype=float)),
            np.unique(np.concatenate([np.empty(0, complex), *own])),
        )

    @classmethod
    def union(cls, parts: Iterable["Cuts"]) -> "Cuts":
        shared, own = zip(*parts, strict=True)
        return cls.of(np.concatenate(shared), own)

    def delayed(self, lag: float) -> "Cuts":
        return Cuts(self.shared + lag, self.own + 1j * lag)

    def split(self, intervals: Intervals) -> Intervals:
        if len(self.shared):
            intervals = _split(intervals, self.shared, self.shared, intervals.start, intervals.stop)
        if len(self.own):
            ends = (time_keys(intervals.subject, end) for end in (intervals.start, intervals.stop))
            intervals = _split(intervals, self.own, self.own.imag, *ends)
        return intervals


def _split(intervals: Intervals, keys: Array, times: Array, starts: Array, stops: Array) -> Intervals:
    first = np.searchsorted(keys, starts, "right")
    inside = np.maximum(np.searchsorted(keys, stops, "left") - first, 0)
    parent, position = expand(inside + 1)
    pieces = intervals.where(parent)
    cut = first[parent] + position
    start = np.where(position > 0, times[cut - 1], pieces.start)
    return pieces._replace(
        start=start,
        stop=np.where(position < inside[parent], times[np.minimum(cut, len(times) - 1)], pieces.stop),
    )


def sign_changes(
    function: Callable[[Array, Array], Array], subject: Array, start: float, stop: Array
) -> tuple[Array, Array]:
    """The subjects and times, in (`start`, `stop`], at which function(subject, time) changes sign."""
    shares = np.linspace(1e-12, 1, _SHARED_GRID if len(subject) == 1 else _OWN_GRID)
    grid = start + (stop - start)[:, None] * shares
    values = function(np.repeat(subject, len(shares)), grid.reshape(-1)).reshape(grid.shape)
    row, column = np.nonzero((values[:, :-1] > 0) != (values[:, 1:] > 0))
    low = grid[row, column]
    high = grid[row, column + 1]
    at_low = values[row, column]
    at_high = values[row, column + 1]
    small = 1e-13 * np.abs(at_high - at_low)
    root = low
    for step in range(_ROOT_STEPS if len(row) else 0):
        # The secant solves a straight line at once; halving in turn bounds the work for anything else.
        root = (
            (low + high) / 2
            if step % 2
            else low + (high - low) * np.nan_to_num(at_low / (at_low - at_high), nan=0.5)
        )
        value = function(subject[row], root)
        if (np.abs(value) <= small + 1e-15 * np.abs(root)).all():
            break
        above = (value > 0) == (at_low > 0)
        low, at_low = np.where(above, root, low), np.where(above, value, at_low)
        high, at_high = np.where(above, high, root), np.where(above, at_high, value)
    return subject[row], root


@cache
def legendre_table(most: int) -> tuple[Array, Array, Array]:
    """The rules of 1 to `most` nodes on (0, 1), end to end, and where the rule of n nodes starts."""
    rules = [np.polynomial.legendre.leggauss(count) for count in range(1, most + 1)]
    nodes, weights = (np.concatenate(parts) for parts in zip(*rules, strict=True))
    return (nodes + 1) / 2, weights / 2, bounds_of(np.arange(most + 1))


class Nodes(NamedTuple):
    owner: Array
    subject: Array
    time: Array
    weight: Array


class Clock(NamedTuple):
    """Nodes are laid in s, where t = zero + s^power. A power above one tames a singularity at `zero`."""

    level: int
    power: float = 1.0
    zero: float = 0.0

    def points_to_interpolate(self, pieces: Intervals, lengths: Array) -> Array:
        """Interpolation needs more of them than quadrature does, and gains less from each."""
        shares = np.minimum((pieces.stop - pieces.start) / lengths, 1)
        return np.asarray(np.round(2 + 4 * np.sqrt(shares)).astype(np.int64) + 2 * self.level)

    def nodes(self, pieces: Intervals, lengths: Array, crowding: int = 1) -> Nodes:
        """A piece gets more nodes the larger its share of its entry in `lengths`, and more at each level."""
        start, stop = pieces.start, pieces.stop
        counts = 2 + 4 * np.sqrt(np.minimum((stop - start) / lengths, 1))
        if self.power != 1:
            start, stop = ((end - self.zero) ** (1 / self.power) for end in (start, stop))
            counts += (1 - start / stop) * np.sqrt(3 * self.power)
        counts = np.ceil(np.round(counts) * _GROWTH**self.level).astype(np.int64)
        points, weights, starts = legendre_table(-(-int(counts.max(initial=1)) // 16) * 16)
        points, weights = points**crowding, weights * crowding * points ** (crowding - 1)
        piece, position = expand(counts)
        at = starts[counts][piece] + position
        width = (stop - start)[piece]
        time = start[piece] + width * points[at]
        weight = width * weights[at]
        if self.power != 1:
            elapsed = time**self.power
            time, weight = self.zero + elapsed, weight * self.power * elapsed / time
        return Nodes(pieces.owner[piece], pieces.subject[piece], time, weight)
