"""The nodes of a hazard whose baselines are jumps."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from jointmix.arrays import Array, Indices, expand
from jointmix.data.records import time_keys
from jointmix.likelihood.jumps import MOST_NODES, JumpTimes, Weighting, lagrange_coefficients
from jointmix.models.events.baselines.cox import Cox
from jointmix.models.events.timeline import Intervals, Nodes

# Of the running sums, as many as interpolation may cancel.
_DIGITS = 7


class Breslow:
    """The jumps of all of a hazard's strata, in turn. Each baseline comes with its code and its slots."""

    def __init__(self, strata: Sequence[tuple[int, Cox, Indices]]) -> None:
        keys, middles, reaches, slots = [], [], [], []
        for code, baseline, indices in strata:
            edges = np.array([baseline.lower, *baseline.cuts])
            stretch = baseline.stretches()
            keys.append(time_keys(np.full(len(stretch), code), np.array(baseline.times)))
            middles.append((edges[stretch + 1] + edges[stretch]) / 2)
            reaches.append(np.maximum(np.diff(edges)[stretch] / 2, np.finfo(float).tiny))
            slots.append(indices[stretch])
        self._keys, self._middles, self._reaches = map(np.concatenate, (keys, middles, reaches))
        self.times = JumpTimes((self._keys.imag - self._middles) / self._reaches, np.concatenate(slots))
        self.jumps = np.concatenate([baseline.jumps for _, baseline, _ in strata])

    @cached_property
    def _running_sums(self) -> Array:
        return self.times.running_sums(self.jumps)

    def _after(self, strata: Indices, time: Array) -> Indices:
        return np.searchsorted(self._keys, time_keys(strata, time), "right")

    def nodes(self, pieces: Intervals, strata: Indices, counts: Indices) -> tuple[Nodes, sparse.coo_array]:
        """For pieces within a stretch, each with up to this many nodes; and their weights, from running sums.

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
        time = self._keys.imag[first]
        stride = len(self.jumps) + 1
        rows, cells, values = (
            [np.flatnonzero(exact)],
            [np.zeros(exact.sum(), dtype=int)],
            [np.ones(exact.sum())],
        )
        for count in np.unique(counts[piece[~exact]]):
            own = np.flatnonzero(~exact & (counts[piece] == count)).reshape(-1, count)
            earliest, latest = time[own], self._keys.imag[end[own] - 1]
            time[own] = earliest + (latest - earliest) * (np.polynomial.legendre.leggauss(count)[0] + 1) / 2
            coefficients = lagrange_coefficients(
                (time[own] - self._middles[first[own]]) / self._reaches[first[own]]
            )
            rows.append(np.repeat(own.ravel(), count))
            cells.append(np.tile(stride * np.arange(count), own.size))
            values.append(coefficients.ravel())
        row, cell, value = map(np.concatenate, (rows, cells, values))
        entries = np.append(value, -value), (np.tile(row, 2), np.append(cell + end[row], cell + first[row]))
        matrix = sparse.coo_array(entries, (len(piece), MOST_NODES * stride))
        return Nodes(pieces.owner[piece], pieces.subject[piece], time, matrix @ self._running_sums), matrix

    def weighting(self, matrix: sparse.coo_array, order: Indices, strata: Indices, time: Array) -> Weighting:
        """For the nodes and then these events, put in this order."""
        places = np.argsort(order)
        used = np.zeros(matrix.shape[1], dtype=bool)
        used[matrix.col] = True
        cells = np.flatnonzero(used)
        column = (np.cumsum(used) - 1)[matrix.col]
        compact = sparse.coo_array((matrix.data, (places[matrix.row], column)), (len(order), len(cells)))
        return Weighting(compact, cells, places[matrix.shape[0] :], self._after(strata, time) - 1)
