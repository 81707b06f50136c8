"""Roughly remove a second grouping factor, whose effects would pass for noise within the first's groups."""

import numpy as np

from jointmix.arrays import Array, group_sums

_SWEEPS = 2


def _means(columns: Array, codes: Array) -> Array:
    """Each row's group mean, in each of the columns."""
    counts = np.maximum(np.bincount(codes), 1)
    return np.take(group_sums(columns.T, codes, len(counts)).T / counts, codes, axis=-1)


def _is_within(inner: Array, outer: Array) -> bool:
    parents = np.zeros(inner.max() + 1, dtype=outer.dtype)
    parents[inner] = outer
    return bool((parents[inner] == outer).all())


def _decorrelate(columns: Array, outer: Array, inner: Array) -> None:
    """Take off the share of the inner means that leaves rows independent, by an analysis of variance."""
    response, inner_means = columns[-1], _means(columns[-1], inner)
    n_outer, n_inner = (np.count_nonzero(np.bincount(codes)) for codes in (outer, inner))
    within = np.square(response - inner_means).sum() / max(len(response) - n_inner, 1)
    between = np.square(inner_means - _means(response, outer)).sum() / (n_inner - n_outer)
    if 0 < within < between:
        columns -= (1 - np.sqrt(within / between)) * _means(columns, inner)


def set_aside(columns: Array, n_effects: int, own: Array, other: Array) -> None:
    """In place, on the columns of a sketch. `own` and `other` are the factors' codes."""
    if _is_within(own, other):
        return
    if _is_within(other, own):
        _decorrelate(columns, own, other)
        return
    rest = columns[n_effects:]
    for _ in range(_SWEEPS):
        rest -= _means(rest - _means(rest, own), other)
