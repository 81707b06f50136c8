"""Sums over the standardised rows of a linear model with several grouping factors."""

from typing import NamedTuple

from jointmix.arrays import Array
from jointmix.likelihood.kernels.compiling import kernel


class RowSums(NamedTuple):
    """D is the derivative of C in an element of the loadings; such elements come first."""

    #: By contribution, and then by element.
    values: Array
    scores: Array
    #: A column for each element of the loadings: D u by row, and Dᵀ V⁻¹ r by effect.
    direct: Array
    pulls: Array


@kernel
def add_rows(
    elements: Array,
    design: Array,
    index: Array,
    contributions: Array,
    residuals: Array,
    effects: Array,
    solved: Array,
    sums: RowSums,
) -> None:
    """From the mode u, the residuals there, and H⁻¹ times each row of C. The sums start at zero."""
    for row in range(len(contributions)):
        contribution, slope = contributions[row], -residuals[row]
        sums.values[contribution] -= slope * slope / 2
        for element in range(len(elements)):
            value = design[elements[element].column, row]
            place = elements[element].place - 1
            if place < 0:
                sums.scores[contribution, element] += value * slope
                continue
            effect = index[row, place]
            sums.scores[contribution, element] += value * (slope * effects[effect] - solved[row, place])
            if element < sums.direct.shape[1]:
                sums.direct[row, element] = value * effects[effect]
                sums.pulls[effect, element] += value * slope
