"""A few subjects who stand for many.

A curve that is averaged over a large study needs only one subject from each cell of those who are alike.
"""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, bounds_of, group_sums, run_starts
from jointmix.data.records import Records
from jointmix.models.chunks import Study
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.covariates import Covariates

_ALIKE = 1e-9
_LEAST_WEIGHT = 1e-12


class StandIns(NamedTuple):
    #: For each subject.
    cell: Indices
    #: For each cell, in the order of the subjects: who stands for it, and its weight.
    chosen: Indices
    weights: Array

    @classmethod
    def of(cls, features: Array, weights: Array, most: int) -> "StandIns":
        """At most so many. Those with equal `features` are alike."""
        positive = np.maximum(weights, _LEAST_WEIGHT)
        cell = _cells(features, positive, most)
        # Drawn in proportion to their weights, they are fair in whatever the features leave out.
        order = np.lexsort((np.random.default_rng(0).exponential(size=len(cell)) / positive, cell))
        drawn = order[run_starts(cell[order])]
        cell = np.argsort(np.argsort(drawn))[cell]
        return cls(cell, np.sort(drawn), np.bincount(cell, weights))

    @property
    def shares(self) -> Array:
        return np.asarray(self.weights / self.weights.sum())


def _cells(features: Array, weights: Array, most: int) -> Indices:
    """Each is cut at its mean, across its widest feature."""
    cell = np.zeros(len(weights), dtype=np.int64)
    deviations = np.array(features, order="F")
    while True:
        count = cell.max() + 1
        means = group_sums(deviations * weights[:, None], cell, count) / np.bincount(cell, weights)[:, None]
        deviations -= means.T[:, cell].T
        widest = group_sums(np.square(deviations) * weights[:, None], cell, count).argmax(axis=1)
        halves = 2 * cell + (deviations[np.arange(len(cell)), widest[cell]] > _ALIKE)
        used = np.bincount(halves) > 0
        if not count < used.sum() <= most:
            return cell
        cell = (np.cumsum(used) - 1)[halves]


def _joined(cohorts: Sequence[Cohort]) -> Cohort:
    return replace(
        cohorts[0],
        ids=np.concatenate([one.ids for one in cohorts]),
        weights=np.concatenate([one.weights for one in cohorts]),
        clusters=None,
        responses=tuple(map(Records.joined, zip(*(one.responses for one in cohorts), strict=True))),
        episodes=Records.joined([one.episodes for one in cohorts]),
        marker_covariates=Covariates.joined([one.marker_covariates for one in cohorts]),
        event_covariates=Covariates.joined([one.event_covariates for one in cohorts]),
    )


def chunk_bounds(study: Study) -> Indices:
    """Of each chunk's subjects, among all."""
    return bounds_of(np.array([len(one) for one in study.run(attrgetter("weights"))]))


def fetched(study: Study, subjects: Indices) -> Cohort:
    """These subjects, who are numbered through the chunks and in order, without their centres."""
    bounds = chunk_bounds(study)
    own = np.split(subjects, np.searchsorted(subjects, bounds[1:-1]))
    places = study.pool.put([some - first for some, first in zip(own, bounds, strict=False)])
    return _joined(study.pool.run(Cohort.take, study.chunks, places))
