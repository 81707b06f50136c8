"""A response in ordered categories: its thresholds, which take the place of an intercept, and its scores."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.likelihood.families.family import Predictors, Thresholds
from jointmix.likelihood.parameters import Group, Slots
from jointmix.likelihood.row_sets import Addend
from jointmix.models.quantities import Quantity, linear


class Ordered:
    def __init__(self, labels: Sequence[Any], thresholds: Thresholds, slots: Slots) -> None:
        self.labels = labels
        self._thresholds = thresholds
        self.link = thresholds.link_of_above
        #: The thresholds' places among the natural parameters.
        self.indices = slots.take(len(labels) - 1)

    @cached_property
    def scores(self) -> Array:
        """The categories' own values, or if they are labels, 1, 2, ..."""
        values = np.array([getattr(label, "code", label) for label in self.labels])
        rising = values.dtype.kind in "biuf" and (np.diff(values.astype(float)) > 0).all()
        return values.astype(float) if rising else np.arange(1.0, len(values) + 1)

    def above(self, category: int, at: Predictors) -> Array:
        """The chance of a higher category."""
        return self._thresholds.above(at.auxiliary[category] - at.main)

    def mean_score(self, at: Predictors) -> Array:
        scores = self.scores
        return np.asarray(scores[0] + sum(rise * self.above(k, at) for k, rise in enumerate(np.diff(scores))))

    def score_variance(self, at: Predictors) -> Array:
        scores = self.scores
        shares = -np.diff([self.above(k, at) for k in range(len(self.indices))], axis=0, prepend=1, append=0)
        return np.asarray((shares * (scores[:, None] - scores @ shares) ** 2).sum(axis=0))

    def addends(self, values: Array) -> list[Addend]:
        """The thresholds below and above each row's category, as its two auxiliary predictors."""
        cuts = np.arange(len(self.indices))
        below = Addend((values[:, None] == cuts + 1).astype(float), self.indices, 1)
        return [below, Addend((values[:, None] == cuts).astype(float), self.indices, 2)]

    def taking_intercept(self, mean: Group, counts: Indices) -> Group:
        """The mean's working parameters. The thresholds move with the centring of its other columns."""
        forward = mean.matrix
        n_cuts = len(self.indices)
        cuts = self._thresholds.placing(np.cumsum(counts)[:-1] / counts.sum())
        matrix = np.block(
            [
                [forward[1:, 1:], np.zeros((len(forward) - 1, n_cuts))],
                [np.tile(-forward[0, 1:], (n_cuts, 1)), np.eye(n_cuts)],
            ]
        )
        start = np.append(mean.start[1:], cuts - mean.start[0])
        return Group(np.append(mean.indices[1:], self.indices), start, matrix)

    def working_for(self, coefficients: Array) -> Array:
        """Those working parameters, from the ones that the mean would have with an intercept."""
        return np.append(coefficients[1:], np.full(len(self.indices), -coefficients[0]))

    def quantities(self, prefix: str, natural: Array) -> Iterator[Quantity]:
        names = [f"{prefix}{low}|{high}" for low, high in pairwise(self.labels)]
        return linear("threshold", names, self.indices, natural, "linear")
