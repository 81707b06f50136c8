"""Sums over the standardised rows of a linear model with several grouping factors."""

from typing import NamedTuple

from jointmix.arrays import Array
from jointmix.likelihood.kernels.compiling import kernel


class RowSums(NamedTuple):
    """D is the derivative of C in an entry of the loadings; such entries come first."""

    #: By term, and then by entry.
    values: Array
    scores: Array
    #: A column for each entry of the loadings: D u by row, and Dᵀ V⁻¹ r by effect.
    direct: Array
    pulls: Array


@kernel
def add_rows(
    entries: Array,
    design: Array,
    index: Array,
    terms: Array,
    residuals: Array,
    effects: Array,
    solved: Array,
    sums: RowSums,
) -> None:
    """From the mode u, the residuals there, and H⁻¹ times each row of C. The sums start at zero."""
    for row in range(len(terms)):
        term, slope = terms[row], -residuals[row]
        sums.values[term] -= slope * slope / 2
        for entry in range(sums.direct.shape[1]):
            value, place = design[entries[entry, 0], row], entries[entry, 1] - 1
            effect = index[row, place]
            sums.direct[row, entry] = value * effects[effect]
            sums.pulls[effect, entry] += value * slope
            sums.scores[term, entry] += value * (slope * effects[effect] - solved[row, place])
        for entry in range(sums.direct.shape[1], len(entries)):
            sums.scores[term, entry] += design[entries[entry, 0], row] * slope
