"""Ways to share subjects among classes, from which a search for the maximum of a mixture starts.

A subject's *features* are their scores for what differs between classes, at the fit where nothing does.
"""

from collections.abc import Iterator

import numpy as np

from jointmix.arrays import Array, Indices, group_sums, members_of

_ROUNDING = 1e-6
_MOST_SHIFTS = 10
# The largest share of some subjects that is split off to start a small class.
_WIDEST_FRINGE = 0.25
# Small classes start from so many of the oddest subjects, and from so many fringes for each other class.
_ODDEST, _FRINGES = 6, 7


def whitened(features: Array) -> Array:
    """With a mean of zero and a covariance of I, in as many dimensions as they span."""
    axes, sizes, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    return np.asarray(axes[:, sizes > _ROUNDING * sizes.max(initial=0)] * np.sqrt(len(features)))


def _nearest(features: Array, centres: Array) -> Indices:
    return np.asarray((features @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1))


def random_partition(features: Array, count: int, rng: np.random.Generator) -> Indices:
    """Around some subjects, in a randomly stretched metric, and then a random number of k-means steps."""
    stretched = features @ rng.standard_normal((features.shape[1],) * 2) if rng.random() < 0.5 else features
    centres = stretched[rng.choice(len(features), count, replace=len(features) < count)]
    codes = _nearest(stretched, centres)
    for _ in range(rng.integers(_MOST_SHIFTS)):
        sizes = np.bincount(codes, minlength=count)[:, None]
        centres = np.where(sizes, group_sums(stretched, codes, count) / np.maximum(sizes, 1), centres)
        codes = _nearest(stretched, centres)
    return codes


class Vacancy:
    """The subjects in their most probable classes but one, which is given up to be made again."""

    def __init__(self, features: Array, probabilities: Array, given_up: int) -> None:
        self._count, self._given_up = probabilities.shape[1], given_up
        self._codes = np.where(np.arange(self._count) == given_up, -1.0, probabilities).argmax(axis=1)
        sizes = np.maximum(np.bincount(self._codes, minlength=self._count), 1)[:, None]
        means = group_sums(features, self._codes, self._count) / sizes
        self._within = whitened(features - means[self._codes])

    def _filled_by(self, subjects: Indices) -> Indices:
        codes = self._codes.copy()
        codes[subjects] = self._given_up
        return np.asarray(codes)

    def from_halves(self, rng: np.random.Generator) -> Iterator[Indices]:
        """By splitting each of the other classes."""
        for inside in (one for one in members_of(self._codes, self._count) if len(one) > 1):
            yield self._filled_by(inside[random_partition(self._within[inside], 2, rng) == 1])

    def from_fringes(self, rng: np.random.Generator, effort: int) -> Iterator[Indices]:
        """From the one, few or many subjects who lie furthest in the direction of an odd one."""
        within = self._within
        oddness = np.square(within).sum(axis=1) ** 2 + _ROUNDING
        oddest = np.argsort(-oddness)[:_ODDEST]
        others = rng.choice(len(within), effort * _FRINGES * (self._count - 1), p=oddness / oddness.sum())
        counts = np.exp(rng.random(len(others)) * np.log(1 + _WIDEST_FRINGE * len(within))).astype(int)
        yield self._filled_by(oddest[:1])
        for subject, count in zip(others, counts, strict=True):
            yield self._filled_by(np.argsort(-within @ within[subject])[: 1 + count])
        yield from map(self._filled_by, oddest[1:, None])
