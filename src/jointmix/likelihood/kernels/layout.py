"""The arrays that kernels read, and the steps that they share.

A *unit* is one integral. Its rows come from several *sets*, each with one family. With
ω = (1, z), a row's predictor is `design[columns, row] @ coefficients[columns] @ ω`. An *entry* is
an element of `coefficients` that is not always zero; derivatives are taken with respect to entries.
A unit's *frame* gives ω = frame @ (1, x), where x is standard normal before the other rows are seen.
"""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.likelihood.kernels.algebra import combine
from jointmix.likelihood.kernels.compiling import inline, kernel
from jointmix.likelihood.kernels.lanes import Pointer, call_family, pointer, store

#: Places in a row of `Layout.given`. The two auxiliary predictors follow the main one.
RESPONSE, SIZE, PREDICTOR = 0, 1, 2
GIVEN_WIDTH = 5

# A set's columns are its random ones, then the fixed ones of each predictor, bounded by `fixed`.
SET = np.dtype(
    [
        ("kernel", np.intp),
        ("first_row", np.intp),
        ("end_row", np.intp),
        ("first_column", np.intp),
        ("fixed", np.intp, (4,)),
        ("n_predictors", np.intp),
        ("first_entry", np.intp),
        ("end_entry", np.intp),
    ]
)


class Layout(NamedTuple):
    design: Array  # (a set's columns, rows)
    given: Array  # (rows, GIVEN_WIDTH): what a family needs to know of a row
    spans: Array  # (units, sets, 2): each unit's first and end row in each set
    sets: Array  # of SET, the Gaussian ones first
    n_gaussian: int
    entries: Array  # (entries, 3): column, place in ω, predictor


@inline
def channel_of(predictor: int) -> int:
    """Where a family writes the derivative in this predictor. Its second derivatives follow it."""
    return (predictor + 1) * (predictor + 2) // 2


@inline
def write(cells: Pointer, stride: int, node: int, channels: tuple[Pointer, ...]) -> None:
    """Store a row's log density and derivatives at eight nodes."""
    for channel in range(len(channels)):
        store(cells, channel * stride, node, channels[channel])


@kernel
def fill_given(layout: Layout, coefficients: Array, observed: Array) -> None:
    """From each row's response, size and offset in `observed`, and the fixed part of its predictors."""
    for rows in layout.sets:
        for row in range(rows.first_row, rows.end_row):
            layout.given[row, RESPONSE], layout.given[row, SIZE] = (
                observed[RESPONSE, row],
                observed[SIZE, row],
            )
            for predictor in range(rows.n_predictors):
                value = observed[PREDICTOR, row] if predictor == 0 else 0.0
                for column in range(rows.fixed[predictor], rows.fixed[predictor + 1]):
                    value += layout.design[column - rows.first_column, row] * coefficients[column, 0]
                layout.given[row, PREDICTOR + predictor] = value


@inline
def fill_loadings(
    layout: Layout, unit: int, gaussian: bool, coefficients: Array, frame: Array, loadings: Array
) -> int:
    """The predictors of a unit's Gaussian or other rows, as loadings on (1, x). Returns their number."""
    at, width = 0, loadings.shape[1]
    for index in range(
        0 if gaussian else layout.n_gaussian, layout.n_gaussian if gaussian else len(layout.sets)
    ):
        rows = layout.sets[index]
        first = layout.spans[unit, index, 0]
        count = layout.spans[unit, index, 1] - first
        for k in range(width):
            for j in range(count):
                loadings[at + j, k] = layout.given[first + j, PREDICTOR] if k == 0 else 0.0
            for column in range(rows.first_column, rows.fixed[0]):
                coefficient = 0.0
                for m in range(1, len(frame)):
                    coefficient += coefficients[column, m] * frame[m, k]
                for j in range(count):
                    loadings[at + j, k] += coefficient * layout.design[column - rows.first_column, first + j]
        at += count
    return at


@inline
def fill_cells(layout: Layout, unit: int, loadings: Array, points: Array, cells: Array, count: int) -> None:
    """cells[channel, row, node]: the log density and derivatives of each non-Gaussian row at `points`."""
    predictors = cells[0]
    combine(predictors, loadings, points, count)
    at, stride = 0, cells.strides[0] // 8
    for index in range(layout.n_gaussian, len(layout.sets)):
        family = layout.sets[index].kernel
        for row in range(layout.spans[unit, index, 0], layout.spans[unit, index, 1]):
            call_family(family, pointer(layout.given, row), pointer(predictors, at), stride, count)
            at += 1


@kernel
def evaluate_rows(family: int, given: Array, cells: Array) -> None:
    """Run a family on rows that belong to no integral; cells[0] holds their predictors on entry."""
    predictors = cells[0]
    for row in range(len(given)):
        call_family(
            family, pointer(given, row), pointer(predictors, row), cells.strides[0] // 8, cells.shape[2]
        )
