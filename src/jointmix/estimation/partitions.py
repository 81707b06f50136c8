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
# How many small classes are tried in place of each class that is given up.
_FRINGES = 4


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


def _fringe(features: Array, rng: np.random.Generator) -> Indices:
    """From one to many subjects who lie furthest in one direction, which is more often that of an odd one."""
    oddness = np.square(features).sum(axis=1) ** 2 + _ROUNDING
    along = features @ features[rng.choice(len(features), p=oddness / oddness.sum())]
    count = int(np.exp(rng.random() * np.log(1 + _WIDEST_FRINGE * len(features))))
    return np.argsort(-along)[:count]


def rearrangements(features: Array, probabilities: Array, rng: np.random.Generator) -> Iterator[Indices]:
    """Each class in turn is given up, and made again from half of another class or from a fringe."""
    count = probabilities.shape[1]
    for given_up in range(count):
        merged = np.where(np.arange(count) == given_up, -1.0, probabilities).argmax(axis=1)
        sizes = np.maximum(np.bincount(merged, minlength=count), 1)[:, None]
        within = whitened(features - (group_sums(features, merged, count) / sizes)[merged])
        leavers = [_fringe(within, rng) for _ in range(_FRINGES)]
        for inside in (one for one in members_of(merged, count) if len(one) > 1):
            leavers.append(inside[random_partition(within[inside], 2, rng) == 1])
        for own in leavers:
            codes = merged.copy()
            codes[own] = given_up
            yield codes
