"""Roughly remove a second grouping factor, whose effects would pass for noise within the first's groups."""

import numpy as np

from jointmix.arrays import Array
from jointmix.likelihood.kernels.groups import fill_means

_SWEEPS = 2
# In rows. With less left of a scaled fixed column, its coefficient's standard error is over a large step.
_LEAST_LEFT = 1.0


def _means(columns: Array, codes: Array) -> Array:
    """Each row's group mean, in each of the columns."""
    counts = np.bincount(codes)
    means = np.empty(columns.shape)
    fill_means(columns, codes.astype(np.uint64), counts, np.empty(len(counts)), means)
    return means


def is_within(inner: Array, outer: Array) -> bool:
    parents = np.zeros(inner.max() + 1, dtype=outer.dtype)
    parents[inner] = outer
    return bool((parents[inner] == outer).all())


def _decorrelate(columns: Array, outer: Array, inner: Array) -> None:
    """Take off the share of the inner means that leaves rows independent, by an analysis of variance."""
    response = columns[-1:]
    inner_means = _means(columns, inner)
    n_outer, n_inner = (np.count_nonzero(np.bincount(codes)) for codes in (outer, inner))
    within = np.square(response - inner_means[-1]).sum() / max(len(inner) - n_inner, 1)
    between = np.square(inner_means[-1] - _means(response, outer)).sum() / (n_inner - n_outer)
    if 0 < within < between:
        columns -= (1 - np.sqrt(within / between)) * inner_means


def _clear_remnants(fixed: Array) -> None:
    """Sweeps leave a trace of the other factor's covariates, which noise would give wild coefficients."""
    sizes, axes = np.linalg.eigh(fixed @ fixed.T)
    lost = axes[:, sizes < _LEAST_LEFT]
    if lost.size:
        fixed -= lost @ (lost.T @ fixed)


def set_aside(columns: Array, n_effects: int, own: Array, other: Array) -> None:
    """In place, on the columns of a sketch. `own` and `other` are codes, and `own` is not within `other`."""
    if is_within(other, own):
        _decorrelate(columns, own, other)
        return
    rest = columns[n_effects:]
    for _ in range(_SWEEPS):
        rest -= _means(rest - _means(rest, own), other)
    _clear_remnants(rest[:-1])
