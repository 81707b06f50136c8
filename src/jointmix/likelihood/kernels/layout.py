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
from jointmix.likelihood.kernels.lanes import (
    WIDTH,
    Pointer,
    call_family,
    load,
    load_first,
    pointer,
    spread,
    store,
)
from jointmix.likelihood.kernels.special import exp, expm1, log

#: Places in what is given of a row. The two auxiliary predictors follow the main one.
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
    given: Array  # (GIVEN_WIDTH, rows): what a family needs to know of a row
    spans: Array  # (units, sets, 2): each unit's first and end row in each set
    sets: Array  # of SET, the Gaussian ones first
    n_gaussian: int
    pooled: bool  # whether the last set is an interval in which an event is known to lie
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


@inline
def rows_of(layout: Layout, unit: int, index: int) -> tuple[int, int]:
    """The first of a unit's rows in one set, and their number."""
    return layout.spans[unit, index, 0], layout.spans[unit, index, 1] - layout.spans[unit, index, 0]


@inline
def fill_loadings(
    layout: Layout, unit: int, gaussian: bool, coefficients: Array, frame: Array, loadings: Array
) -> int:
    """The predictors of a unit's Gaussian or other rows as loadings on (1, x), a row a column.

    Returns the number of rows. `loadings` needs room for WIDTH more.
    """
    at = 0
    for index in range(
        0 if gaussian else layout.n_gaussian, layout.n_gaussian if gaussian else len(layout.sets)
    ):
        first_column, end_column = layout.sets[index].first_column, layout.sets[index].fixed[0]
        first, count = rows_of(layout, unit, index)
        fixed = pointer(layout.given, PREDICTOR, first)
        for k in range(len(loadings)):
            for j in range(0, count, WIDTH):
                store(loadings, k, at + j, load_first(fixed, j, count if k == 0 else 0))
            for column in range(first_column, end_column):
                coefficient, design = 0.0, pointer(layout.design, column - first_column, first)
                for m in range(1, len(frame)):
                    coefficient += coefficients[column, m] * frame[m, k]
                for j in range(0, count, WIDTH):
                    store(
                        loadings,
                        k,
                        at + j,
                        load(loadings, k, at + j) + coefficient * load_first(design, j, count),
                    )
        at += count
    return at


@inline
def _run_family(
    family: int, given: Array, first: int, cells: Array, at: int, n_rows: int, count: int
) -> None:
    sizes = given.shape[1], cells.strides[1] // 8, cells.strides[0] // 8, n_rows, count
    call_family(family, pointer(given, 0, first), pointer(cells[0], at, 0), sizes)


@inline
def n_pooled(layout: Layout, unit: int) -> int:
    return rows_of(layout, unit, len(layout.sets) - 1)[1] if layout.pooled else 0


@inline
def _pool(cells: Array, first: int, end: int, count: int) -> None:
    """Turn hazard rows that add up to -H into log(1 - exp(-H)).

    The rows' derivatives then miss only -exp(H) times the square of their score;
    exp(H) is left in the row after them.
    """
    values, slopes, bends = cells[0], cells[1], cells[2]
    for node in range(0, count, WIDTH):
        total = spread(1e-300)
        for j in range(first, end):
            total -= load(values, j, node)
        none, some = exp(-total), -expm1(-total)
        for j in range(first, end):
            slope = load(values, j, node) * (-none / some)
            store(values, j, node, 0.0)
            store(slopes, j, node, slope)
            store(bends, j, node, slope)
        store(values, first, node, log(some))
        store(values, end, node, exp(total))


@inline
def fill_cells(
    layout: Layout, unit: int, loadings: Array, n_rows: int, points: Array, cells: Array, count: int
) -> None:
    """cells[channel, row, node]: the log density and derivatives of each non-Gaussian row at `points`."""
    combine(cells[0], loadings.T[:n_rows], points, count)
    at = 0
    for index in range(layout.n_gaussian, len(layout.sets)):
        first, own = rows_of(layout, unit, index)
        _run_family(layout.sets[index].kernel, layout.given, first, cells, at, own, count)
        at += own
    if n_pooled(layout, unit):
        _pool(cells, n_rows - n_pooled(layout, unit), n_rows, count)


@kernel
def evaluate_rows(family: int, given: Array, cells: Array) -> None:
    """Run a family on rows that belong to no integral; cells[0] holds their predictors on entry."""
    _run_family(family, given, 0, cells, 0, cells.shape[1], cells.shape[2])
