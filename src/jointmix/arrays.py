"""Array helpers for rows that come in groups."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
#: Whole numbers that point into another array, and truth values that pick from one.
Indices: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

# Sorted rows of this many numbers are quicker to add whole than a column at a time.
_WIDE = 16


def bounds_of(counts: Array) -> Array:
    """Where each of consecutive groups of these sizes starts, and where the last ends."""
    bounds = np.zeros(len(counts) + 1, dtype=np.int64)
    np.cumsum(counts, out=bounds[1:])
    return bounds


def group_bounds(group: Array, n_groups: int) -> Array:
    """The bounds of groups 0, 1, ... among rows sorted by group."""
    return bounds_of(np.bincount(group, minlength=n_groups))


def expand(counts: Array) -> tuple[Array, Array]:
    """One item for each count: the group that it belongs to and its position there."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - bounds_of(counts)[owner]


def members_of(group: Array, n_groups: int) -> list[Array]:
    """The rows of each group, which need not be sorted."""
    return np.split(np.argsort(group, kind="stable"), group_bounds(group, n_groups)[1:-1])


def run_starts(*columns: Array) -> Array:
    """Which rows differ from the one before in some column."""
    starts = np.zeros(len(columns[0]), dtype=bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def group_sums(values: Array, group: Array, n_groups: int) -> Array:
    """Sums over the first axis by group; the rows need not be sorted."""
    if values.ndim == 1:
        return np.bincount(group, values, n_groups).astype(float, copy=False)
    if values.flags.c_contiguous and values[:1].size >= _WIDE and (group[1:] >= group[:-1]).all():
        return interval_sums(values, group_bounds(group, n_groups))
    columns = values.reshape(len(values), int(np.prod(values.shape[1:]))).T
    sums = np.empty((len(columns), n_groups))
    for total, column in zip(sums, columns, strict=True):
        total[:] = np.bincount(group, column, n_groups)
    return sums.T.reshape(n_groups, *values.shape[1:])


def log_sums(log_values: Array, bounds: Array) -> tuple[Array, Array]:
    """The log of the sum in each non-empty group, and each value's share of its sum."""
    counts = np.diff(bounds)
    peaks = np.maximum.reduceat(log_values, bounds[:-1])
    scaled = np.exp(log_values - np.repeat(peaks, counts))
    totals = np.add.reduceat(scaled, bounds[:-1])
    return peaks + np.log(totals), scaled / np.repeat(totals, counts)


def interval_sums(values: Array, bounds: Array) -> Array:
    """Sums over the first axis between consecutive bounds, which cover all rows; a group may be empty."""
    sums = np.zeros((len(bounds) - 1, *values.shape[1:]))
    filled = np.flatnonzero(np.diff(bounds))
    sums[filled] = np.add.reduceat(values, bounds[filled])
    return sums


def added(parts: Iterable[Sequence[Any]]) -> list[Any]:
    """Tuples added place by place, in their order."""
    return [sum(column) for column in zip(*parts, strict=True)]
