"""Series with any correlation, through the dense factor of its matrix.

Series with the same positions and the same design for their SDs share a *pattern*, and so that factor.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array, Indices, bounds_of, group_sums, run_starts
from jointmix.likelihood.correlations import Cells, Serial
from jointmix.likelihood.kernels.patterns import add_pair_products, add_traces, multiply_series

_CELLS_AT_ONCE = 2_000_000


class _Batch(NamedTuple):
    """Some series of one length."""

    rows: Indices  # (series, length)
    patterns: Indices  # (series,)
    examples: Indices  # (patterns, length): the rows of one series of each

    def totals(self, left: Array, right: Array) -> Array:
        """By pattern, the sum over its series of left @ right.T, from their rows of these."""
        products = left[self.rows] @ right[self.rows].transpose(0, 2, 1)
        return np.asarray(np.add.reduceat(products, np.flatnonzero(run_starts(self.patterns))))

    def multiply(self, matrices: Array, columns: Array, out: Array) -> None:
        multiply_series(np.ascontiguousarray(matrices), self.patterns, self.rows, columns, out)


def batches_of(serial: Serial, log_sd_design: Array, n_parameters: int) -> Iterator[_Batch]:
    of_sd = pd.util.hash_array(log_sd_design.ravel() + 0.0).reshape(log_sd_design.shape)
    multipliers = np.random.default_rng(0).integers(2**63, size=of_sd.shape[1], dtype=np.uint64) * 2 + 1
    row_keys = of_sd @ multipliers
    for rows in serial.by_length():
        positions = serial.positions[rows]
        keys = row_keys[rows] + pd.util.hash_array(positions.ravel() + 0.0).reshape(rows.shape)
        whole = np.ascontiguousarray(keys).view(f"V{keys.itemsize * keys.shape[1]}")[:, 0]
        _, examples, patterns = np.unique(whole, return_index=True, return_inverse=True)
        order = np.argsort(patterns, kind="stable")
        bounds = bounds_of(np.bincount(patterns))
        step = max(_CELLS_AT_ONCE // (max(n_parameters, 1) * rows.shape[1] ** 2), 1)
        for first in range(0, len(examples), step):
            some = order[bounds[first] : bounds[min(first + step, len(examples))]]
            yield _Batch(rows[some], patterns[some] - first, rows[examples[first : first + step]])


class _Factor(NamedTuple):
    """Of a batch's patterns."""

    batch: _Batch
    cells: Cells
    whitening: Array

    @property
    def inverse(self) -> Array:
        return np.asarray(self.whitening.transpose(0, 2, 1) @ self.whitening)


def _whitening(correlations: Array) -> Array:
    try:
        return np.tril(np.linalg.inv(np.linalg.cholesky(correlations)))
    except np.linalg.LinAlgError:
        # No correlation matrix has these parameters, so they have no likelihood.
        return np.full(correlations.shape, np.nan)


class PatternsAt:
    """A `SeriesAt`."""

    def __init__(self, serial: Serial, covariates: Array, batches: list[_Batch], values: Array) -> None:
        self.values = values
        self._covariates = covariates
        self._n_log_sd = covariates.shape[1]
        self._n_parameters = self._n_log_sd + len(values)
        self._factors = []
        for batch in batches:
            cells = serial.correlation.cells(serial.positions[batch.examples], values)
            self._factors.append(_Factor(batch, cells, _whitening(cells.values)))

    def _times(self, matrices: list[Array], columns: Array) -> Array:
        out = np.zeros((len(columns), 1, columns.shape[1]))
        columns = np.ascontiguousarray(columns)
        for factor, own in zip(self._factors, matrices, strict=True):
            factor.batch.multiply(own[:, None], columns, out)
        return out[:, 0]

    def whiten(self, columns: Array) -> Array:
        return self._times([factor.whitening for factor in self._factors], columns)

    def colour(self, columns: Array) -> Array:
        return self._times([np.tril(np.linalg.inv(factor.whitening)) for factor in self._factors], columns)

    def _unwhitened(self, columns: Array) -> Array:
        return self._times([factor.whitening.transpose(0, 2, 1) for factor in self._factors], columns)

    @property
    def innovation_sds(self) -> Array:
        found = np.empty(len(self._covariates))
        for batch, _, whitening in self._factors:
            found[batch.rows] = 1 / whitening.diagonal(axis1=1, axis2=2)[batch.patterns]
        return found

    def _pair_covariates(self, factor: _Factor) -> Array:
        """(patterns, parameters of the log SD, length, length): the sum of two rows' covariates."""
        own = self._covariates[factor.batch.examples].transpose(0, 2, 1)
        return np.asarray(own[..., :, None] + own[..., None, :])

    def _changes(self, factor: _Factor) -> Array:
        """D, for each pattern and parameter."""
        which, values, slopes, _ = factor.cells
        found = np.zeros((len(values), self._n_parameters, *values.shape[1:]))
        found[:, : self._n_log_sd] = values[:, None] * self._pair_covariates(factor)
        np.put_along_axis(found, self._n_log_sd + which[:, None], slopes[:, None], axis=1)
        return found

    def _by_parameter(self, factor: _Factor, by_cell: Array) -> Array:
        """(patterns, parameters of the correlation): sums over the cells that each has."""
        places = factor.cells.which + len(self.values) * np.arange(len(by_cell))[:, None, None]
        sums = np.bincount(places.ravel(), by_cell.ravel(), len(by_cell) * len(self.values))
        return sums.reshape(len(by_cell), -1)

    def log_root_slopes(self) -> tuple[Indices, Array]:
        rows = [np.zeros(0, dtype=int)]
        slopes = [np.zeros((0, len(self.values)))]
        for factor in self._factors:
            rows.append(factor.batch.rows[:, 0])
            slopes.append(
                self._by_parameter(factor, factor.inverse * factor.cells.slopes / 2)[factor.batch.patterns]
            )
        return np.concatenate(rows), np.concatenate(slopes)

    def changed(self, columns: Array, directions: Array | None = None) -> Array:
        count = self._n_parameters if directions is None else len(directions)
        out = np.zeros((len(columns), count, columns.shape[1]))
        unwhitened = self._unwhitened(columns)
        for factor in self._factors:
            changes = self._changes(factor)
            if directions is not None:
                flat = changes.reshape(*changes.shape[:2], -1)
                changes = (directions @ flat).reshape(len(changes), count, *changes.shape[2:])
            factor.batch.multiply(changes, unwhitened, out)
        return self.whiten(out.reshape(len(columns), count * columns.shape[1])).reshape(out.shape)

    def products(self, columns: Array, weights: Array) -> Array:
        half = np.zeros((self._n_parameters, columns.shape[1], columns.shape[1]))
        of_log_sd, of_correlation = np.split(half, [self._n_log_sd])
        unwhitened = self._unwhitened(columns)
        for batch, cells, _ in self._factors:
            add_pair_products(
                cells.which, cells.slopes, batch.patterns, batch.rows, weights, unwhitened, of_correlation
            )
        correlated = self._times([factor.cells.values for factor in self._factors], unwhitened)
        for product, covariate in zip(of_log_sd, self._covariates.T, strict=True):
            rows = np.flatnonzero(covariate)
            product[:] = (unwhitened[rows].T * (covariate * weights)[rows]) @ correlated[rows]
        return np.asarray(half + half.transpose(0, 2, 1))

    def _traces(self, factor: _Factor, matrices: Array) -> Array:
        """(matrices, parameters): the trace of each times D, summed over the patterns."""
        which, values, slopes, _ = factor.cells
        of_correlation = np.zeros((matrices.shape[1], len(self.values)))
        add_traces(which, slopes, matrices, of_correlation)
        by_row = np.einsum("pjk,pbjk->bpj", values, matrices) + np.einsum("pkj,pbkj->bpj", values, matrices)
        of_log_sd = np.tensordot(by_row, self._covariates[factor.batch.examples], 2)
        return np.hstack([of_log_sd, of_correlation])

    def curvature(self, left: Array, right: Array, share: float, less: Array | None = None) -> Array:
        found = np.zeros((self._n_parameters,) * 2)
        n_log_sd = self._n_log_sd
        for factor in self._factors:
            batch, cells, whitening = factor
            moments = batch.totals(left, right)
            if less is not None:
                counts = group_sums(less[batch.rows[:, 0]], batch.patterns, len(moments))
                moments -= counts[:, None, None] * np.eye(moments.shape[1])
            unwhitened = whitening.transpose(0, 2, 1) @ moments @ whitening
            changes = self._changes(factor)
            stacked = len(changes), -1, changes.shape[-1]
            half = (changes.reshape(stacked) @ (share * unwhitened)).reshape(changes.shape)
            products = (half.swapaxes(2, 3).reshape(stacked) @ factor.inverse).reshape(changes.shape)
            found += self._traces(factor, products)

            across = self._traces(factor, unwhitened[:, None] * self._pair_covariates(factor))
            found[:n_log_sd] -= across
            found[n_log_sd:, :n_log_sd] -= across[:, n_log_sd:].T
            found[n_log_sd:, n_log_sd:] -= np.diag(
                self._by_parameter(factor, unwhitened * cells.bends).sum(axis=0)
            )
        return np.asarray((found + found.T) / 2)
