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
        for entry in range(len(entries)):
            value = design[entries[entry].column, row]
            place = entries[entry].place - 1
            if place < 0:
                sums.scores[term, entry] += value * slope
                continue
            effect = index[row, place]
            sums.scores[term, entry] += value * (slope * effects[effect] - solved[row, place])
            if entry < sums.direct.shape[1]:
                sums.direct[row, entry] = value * effects[effect]
                sums.pulls[effect, entry] += value * slope
