"""Series whose correlation fades with the distance, in time linear in their length.

Given the row before it, such a row is independent of all earlier ones. So the matrix A that whitens the
residuals has two entries a row, and so have its derivatives. With M_a = A_a A⁻¹, G_a is -(M_a + M_aᵀ).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, run_starts
from jointmix.likelihood.correlations import Serial
from jointmix.likelihood.kernels.patterns import add_rows


class _Band(NamedTuple):
    """By row, along the last axis: the entry on the diagonal, and that for the row before."""

    own: Array
    earlier: Array


class Chains(NamedTuple):
    """Each row that follows another, in the order of its series."""

    later: Indices
    #: By row: the one before it, and the distance. The first of a series has itself, and zero.
    before: Indices
    distances: Array

    @classmethod
    def of(cls, serial: Serial) -> "Chains":
        order = np.lexsort([serial.positions, serial.series])
        places = np.flatnonzero(~run_starts(serial.series[order]))
        before = np.arange(len(order))
        before[order[places]] = order[places - 1]
        return cls(order[places], before, serial.positions - serial.positions[before])

    def times(self, band: _Band, columns: Array, transposed: bool = False) -> Array:
        columns = np.ascontiguousarray(columns)
        out = band.own[:, None] * columns
        earlier = self.before[self.later]
        sources, targets = (self.later, earlier) if transposed else (earlier, self.later)
        add_rows(sources, targets, band.earlier[self.later], columns, out)
        return np.asarray(out)


def _dots(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("jk,jk->j", left, right))


class ChainsAt:
    """A `SeriesAt`."""

    def __init__(self, serial: Serial, covariates: Array, chains: Chains, values: Array) -> None:
        self.values = values
        self._chains = chains
        self._covariates = covariates.T
        follows = chains.distances > 0
        self._correlations, self._slopes, self._bends = (
            one * follows for one in serial.correlation.curve(values, chains.distances)
        )
        left = 1 - self._correlations**2
        # Rows that are perfectly correlated have no likelihood.
        self.innovation_sds: Array = np.sqrt(np.where(left > 0, left, np.nan))
        self._whitening = _Band(1 / self.innovation_sds, -self._correlations / self.innovation_sds)

    @cached_property
    def _in_correlation(self) -> tuple[_Band, _Band]:
        """The first two derivatives of A in the correlation's parameter."""
        correlations, own = self._correlations, self._whitening.own
        cubed = own * own * own
        once = -cubed * self._slopes
        twice = -cubed * (self._bends + 3 * correlations * (own * self._slopes) ** 2)
        return (
            _Band(-correlations * once, once),
            _Band(-correlations * twice - self._slopes * once, twice),
        )

    def _in_log_sd(self, band: _Band) -> _Band:
        covariates = self._covariates
        return _Band(-band.own * covariates, -band.earlier * covariates[:, self._chains.before])

    @cached_property
    def _changes(self) -> _Band:
        """A_a for each parameter."""
        parts = zip(self._in_log_sd(self._whitening), self._in_correlation[0], strict=True)
        return _Band(*map(np.vstack, parts))

    def whiten(self, columns: Array) -> Array:
        return self._chains.times(self._whitening, columns)

    def colour(self, columns: Array) -> Array:
        later, before, _ = self._chains
        out = np.multiply(self.innovation_sds[:, None], columns, order="C")
        add_rows(before[later], later, self._correlations[later], out, out)
        return np.asarray(out)

    def log_root_slopes(self) -> tuple[Indices, Array]:
        later = self._chains.later
        return later, -(self._in_correlation[0].own * self.innovation_sds)[later, None]

    def changed(self, columns: Array, directions: Array | None = None) -> Array:
        chains = self._chains
        changes = self._changes if directions is None else _Band(*(directions @ one for one in self._changes))
        bands = list(map(_Band, *changes))
        out = np.empty((len(columns), len(bands), columns.shape[1]))
        for place, band in enumerate(bands):
            out[:, place] = chains.times(band, columns, transposed=True)
        # A⁻ᵀ, from the last row of each series to its first.
        backwards = chains.later[::-1].copy()
        flat = out.reshape(len(out), len(bands) * columns.shape[1])
        add_rows(backwards, chains.before[backwards], self._correlations[backwards], flat, flat)
        flat *= -self.innovation_sds[:, None]
        coloured = self.colour(columns)
        for place, band in enumerate(bands):
            out[:, place] -= chains.times(band, coloured)
        return out

    def products(self, columns: Array, weights: Array) -> Array:
        coloured, before = self.colour(columns), self._chains.before
        half = np.empty((len(self._changes.own), columns.shape[1], columns.shape[1]))
        for product, own, earlier in zip(half, *self._changes, strict=True):
            # The SD of one visit touches few rows.
            rows = np.flatnonzero((own != 0) | (earlier != 0))
            moved = own[rows, None] * coloured[rows] + earlier[rows, None] * coloured[before[rows]]
            product[:] = (columns[rows].T * -weights[rows]) @ moved
        return np.asarray(half + half.transpose(0, 2, 1))

    def _bent(self, weights: _Band) -> Array:
        """For each pair of parameters, the weighted sum of the entries of A_ab."""
        of_log_sd = self._in_log_sd(weights)
        across = of_log_sd.own @ self._changes.own.T + of_log_sd.earlier @ self._changes.earlier.T
        twice = self._in_correlation[1]
        last = np.append(across[:, -1], twice.own @ weights.own + twice.earlier @ weights.earlier)
        return np.vstack([across, last])

    def curvature(self, left: Array, right: Array, share: float, less: Array | None = None) -> Array:
        """2 G_a G_b - G_ab is M_ab + M_abᵀ + 2 M_aᵀ M_b, once both are made symmetric."""
        before, sds = self._chains.before, self.innovation_sds
        own, earlier = self._changes
        less = np.zeros(len(left)) if less is None else less
        one, other = self.colour(left), self.colour(right)
        found = self._bent(
            _Band(
                _dots(left, other) + _dots(right, one) - 2 * less * sds,
                _dots(left, other[before]) + _dots(right, one[before]),
            )
        )
        # The trace of G_a G_b is twice those of M_a M_b and M_aᵀ M_b.
        excess = share - 2
        identity = (1 + excess) * less
        squares = _dots(one, other) - identity
        across = _dots(one, other[before]) + _dots(one[before], other) - 2 * self._correlations * identity
        found += 2 * (own * (squares - excess * less * sds**2) + earlier * across) @ own.T
        found += 2 * (earlier * squares[before]) @ earlier.T
        if excess:
            found += excess * np.tensordot(self.changed(left), self.changed(right), ([0, 2], [0, 2]))
        return np.asarray((found + found.T) / 2)
