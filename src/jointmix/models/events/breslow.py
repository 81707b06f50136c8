"""The nodes of a hazard whose baselines are jumps."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from jointmix.arrays import Array, Indices, expand
from jointmix.data.records import time_keys
from jointmix.likelihood.jumps import MOST_NODES, JumpTimes, Weighting, weights_of
from jointmix.likelihood.kernels.interpolation import Pieces
from jointmix.models.events.baselines.cox import Cox, slack
from jointmix.models.events.timeline import Intervals, Nodes, legendre_table

# Of the running sums, as many as interpolation may cancel.
_DIGITS = 7


class Breslow:
    """The jumps of all of a hazard's strata, in turn. Each baseline comes with its code and its slots."""

    def __init__(self, strata: Sequence[tuple[int, Cox, Indices]]) -> None:
        keys, middles, reaches, slots = [], [], [], []
        for code, baseline, indices in strata:
            edges = np.array([baseline.lower, *baseline.knots, baseline.upper])
            stretch = baseline.stretches()
            keys.append(time_keys(np.full(len(stretch), code), np.array(baseline.times)))
            middles.append((edges[stretch + 1] + edges[stretch]) / 2)
            reaches.append(np.maximum(np.diff(edges)[stretch] / 2, np.finfo(float).tiny))
            slots.append(indices[stretch])
        self._keys, self._middles, self._reaches = map(np.concatenate, (keys, middles, reaches))
        self.times = JumpTimes((self._keys.imag - self._middles) / self._reaches, np.concatenate(slots))
        self._slack = slack(strata[0][1].lower, strata[0][1].last)
        self.jumps = np.concatenate([baseline.jumps for _, baseline, _ in strata])

    @cached_property
    def _running_sums(self) -> Array:
        return self.times.running_sums(self.jumps[:, None])

    def _after(self, strata: Indices, time: Array) -> Indices:
        return np.searchsorted(self._keys, time_keys(strata, time + self._slack), "right")

    def nodes(self, pieces: Intervals, strata: Indices, counts: Indices) -> tuple[Nodes, Pieces]:
        """For pieces within a stretch, each with up to this many nodes; and what gives their weights.

        A piece with no more jumps than that has its jumps as its nodes.
        """
        low, high = self._after(strata, pieces.start), self._after(strata, pieces.stop)
        counts = np.minimum(np.minimum(counts, MOST_NODES), high - low)
        some = np.flatnonzero(counts < high - low)
        shares = (self.times.place[high[some] - 1] - self.times.place[low[some]]) / 4
        # On a short piece, high powers would be lost in rounding; and it has no need of them.
        counts[some] = np.minimum(counts[some], 1 + _DIGITS // -np.log10(np.maximum(shares, 1e-300)))
        piece, position = expand(counts)
        exact = (counts == high - low)[piece]
        first = low[piece] + position * exact
        end = np.where(exact, first + 1, high[piece])
        points, _, starts = legendre_table(MOST_NODES)
        earliest = self._keys.imag[first]
        time = earliest + (self._keys.imag[end - 1] - earliest) * points[starts[counts[piece]] + position]
        places = (time - self._middles[first]) / self._reaches[first]
        # Each jump that is a node is a piece of its own.
        fresh = np.flatnonzero(exact | (position == 0))
        found = Pieces(first[fresh], end[fresh], np.append(fresh, len(time)), places, np.arange(len(time)))
        weights = weights_of(found, self._running_sums, len(time))[:, 0]
        return Nodes(pieces.owner[piece], pieces.subject[piece], time, weights), found

    def weighting(self, pieces: Pieces, order: Indices, strata: Indices, time: Array) -> Weighting:
        """For the nodes and then these events, put in this order."""
        rows = np.empty_like(order)
        rows[order] = np.arange(len(order))
        of_nodes, of_events = np.split(rows, [len(pieces.rows)])
        edges = np.unique(np.append(pieces.first, pieces.end))
        first, end = np.searchsorted(edges, [pieces.first, pieces.end])
        own = pieces._replace(first=first, end=end, rows=of_nodes)
        return Weighting(own, edges, of_events, self._after(strata, time) - 1)
