"""A level above the subject: its blocks, and what a fit knows of its centres."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices, bounds_of
from jointmix.data.columns import Labels
from jointmix.data.table import without_case_or_spacing
from jointmix.formula.functions import level_codes
from jointmix.likelihood.block import Contributions, Mixture
from jointmix.likelihood.centres import CentreBlock
from jointmix.likelihood.flat import FlatBlock
from jointmix.likelihood.parameters import ONE, ZERO
from jointmix.likelihood.row_sets import LOG_SD, Addend, RowSet

# A centre's data add at least this much to the precision of its standardised effects.
_LEAST_GAIN = 1e-8


def centre_block(
    row_sets: Sequence[RowSet],
    leaves: Contributions,
    mixture: Mixture | None,
    centres: Indices,
    outer: Indices,
    n_effects: int,
    generic: Array,
) -> CentreBlock:
    """`centres` is by subject, and rises. `outer` has the places of their effects.

    Where some leaves are survival to entry, each centre that has any is divided by the integral of those.
    """
    order = np.append(outer, np.delete(np.arange(n_effects), outer))
    reordered = [rows.with_effects(order) for rows in row_sets]
    inner = FlatBlock(reordered, n_effects, leaves, generic, mixture, len(outer), indexed=True)
    count = centres[-1] + 1
    roots, parents = np.unique(centres[leaves.subject] + count * (leaves.sign < 0), return_inverse=True)
    # A centre's last subject stands for it, so that sums by subject have their full length.
    last = np.searchsorted(centres, roots % count, "right") - 1
    contributions = Contributions(last, np.where(roots < count, 1.0, -1.0), np.zeros(len(roots)))
    return CentreBlock(inner, parents, contributions, order)


def _spelling(label: Any) -> str:
    whole = isinstance(label, float) and label.is_integer()
    return without_case_or_spacing(int(label) if whole else label)


class KnownCentres(NamedTuple):
    """The posterior of each centre's standardised effects, taken as normal."""

    labels: list[Any]
    #: (centres, effects, natural parameters): the mean is this times those, of which the first is one.
    means: Array
    cov: Array
    n_subjects: Indices

    def with_at_least(self, n_subjects: int) -> "KnownCentres":
        kept = np.flatnonzero(self.n_subjects >= n_subjects)
        labels = [self.labels[place] for place in kept]
        return KnownCentres(labels, self.means[kept], self.cov[kept], self.n_subjects[kept])

    def places_of(self, centres: Labels | None, n_subjects: int) -> Indices:
        """By subject; -1 for a new centre."""
        if centres is None:
            return np.full(n_subjects, -1)
        places = np.asarray(level_codes(centres, np.fromiter(self.labels, dtype=object)))
        # One new label that is text makes a file's whole column text.
        known = {_spelling(label): place for place, label in enumerate(self.labels)}
        alike = np.array([*(known.get(_spelling(label), -1) for label in centres.levels.tolist()), -1])
        return np.where(places < 0, alike[centres.codes], places)

    def rows(self, places: Indices, unit_subjects: Indices, outer: Indices, n_effects: int) -> RowSet:
        """For subjects in these centres: made-up Gaussian rows that turn the prior into that posterior."""
        variances, axes = np.linalg.eigh(self.cov[places[places >= 0]])
        gains = np.maximum(1 / variances - 1, _LEAST_GAIN)[:, :, None]
        directions = axes.transpose(0, 2, 1)
        loadings = (np.sqrt(gains) * directions).reshape(-1, len(outer))
        targets = ((1 + gains) / np.sqrt(gains) * directions) @ self.means[places[places >= 0]]
        on_z = np.full((len(outer), n_effects), ZERO)
        on_z[np.arange(len(outer)), outer] = ONE
        n_natural = self.means.shape[2]
        zeros = np.zeros(len(loadings))
        addends = [
            Addend(loadings, on_z),
            Addend(-targets.reshape(-1, n_natural), np.arange(n_natural)),
            Addend(zeros[:, None], np.array([ONE]), LOG_SD),
        ]
        bounds = bounds_of(len(outer) * (places >= 0))
        return RowSet(
            None, zeros, zeros + 1, addends, np.column_stack([bounds[:-1], bounds[1:]])[unit_subjects], 2
        )
