"""The arrays that kernels read, and the steps that they share.

A *unit* is one integral. Its rows come from several *sets*, each with one family. With ω = (1, z), each of a
row's predictors is `design[columns, row] @ coefficients[columns] @ ω`, over that predictor's columns. An
*element* is an element of `coefficients` that is not always zero; derivatives are taken in the elements.
A unit's *frame* gives ω = frame @ (1, x), where x is standard normal before the other rows are seen.
"""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.likelihood.kernels.algebra import combine
from jointmix.likelihood.kernels.compiling import inline, kernel
from jointmix.likelihood.kernels.families import PREDICTOR
from jointmix.likelihood.kernels.lanes import (
    WIDTH,
    call_family,
    load,
    load_first,
    pointer,
    spread,
    store,
)
from jointmix.likelihood.kernels.special import exp, expm1, log

SET = np.dtype(
    [
        ("kernel", np.intp),  # the address of its family's loop over rows
        ("first_row", np.intp),
        ("end_row", np.intp),
        ("first_column", np.intp),
        ("end_column", np.intp),
        ("first_element", np.intp),
        ("end_element", np.intp),
        ("n_predictors", np.intp),
        ("n_given", np.intp),  # with the constants that follow the predictors
        ("n_random", np.intp),  # the predictors after this many are the same at every node
        ("unit", np.float64),  # a large change in the main predictor
    ]
)
#: A predictor's columns: those that load on z, then the fixed ones.
COLUMNS = np.dtype([("first", np.intp), ("first_fixed", np.intp), ("end", np.intp)])
#: `place` is in ω, so it is zero for a fixed part.
ELEMENT = np.dtype([("column", np.intp), ("place", np.intp), ("predictor", np.intp)])
#: The first channels of a row's cells: its log density, and two derivatives in the main predictor.
LOG_DENSITY, SLOPE, BEND = 0, 1, 2


class Layout(NamedTuple):
    """The rows of some units, at given parameters."""

    design: Array  # (a set's columns, rows)
    coefficients: Array  # (the columns of all sets, 1 + effects)
    given: Array  # (PREDICTOR + predictors, rows)
    spans: Indices  # (units, sets, 2): each unit's first and end row in each set
    sets: Array  # of SET: the Gaussian ones, then the others by falling `n_random`
    columns: Array  # (sets, predictors) of COLUMNS
    elements: Array  # of ELEMENT, by column
    n_gaussian: int
    n_random: int  # the most of any set
    pooled: bool  # whether the last set is an interval in which an event is known to lie


@inline
def channel_of(predictor: int) -> int:
    """Where a family writes the derivative in this predictor. Its second derivatives follow it."""
    return (predictor + 1) * (predictor + 2) // 2


@inline
def rows_of(layout: Layout, unit: int, index: int) -> tuple[int, int]:
    """The first of a unit's rows in one set, and their number."""
    first = layout.spans[unit, index, 0]
    return first, layout.spans[unit, index, 1] - first


@inline
def n_rows_with(layout: Layout, unit: int, predictor: int) -> int:
    """How many of a unit's non-Gaussian rows have this predictor at the nodes. They are its first ones."""
    count = 0
    for index in range(layout.n_gaussian, len(layout.sets)):
        if layout.sets[index].n_random > predictor:
            count += rows_of(layout, unit, index)[1]
    return count


@inline
def _fill_set_loadings(
    layout: Layout, unit: int, index: int, predictor: int, frame: Array, loadings: Array, at: int
) -> int:
    columns = layout.columns[index, predictor]
    first, count = rows_of(layout, unit, index)
    fixed = pointer(layout.given, PREDICTOR + predictor, first)
    for k in range(len(loadings)):
        for j in range(0, count, WIDTH):
            store(loadings, k, at + j, load_first(fixed, j, count if k == 0 else 0))
        for column in range(columns.first, columns.first_fixed):
            design = pointer(layout.design, column - layout.sets[index].first_column, first)
            coefficient = 0.0
            for m in range(1, len(frame)):
                coefficient += layout.coefficients[column, m] * frame[m, k]
            for j in range(0, count, WIDTH):
                total = load(loadings, k, at + j) + coefficient * load_first(design, j, count)
                store(loadings, k, at + j, total)
    return count


@inline
def fill_gaussian_loadings(layout: Layout, unit: int, frame: Array, loadings: Array) -> int:
    """The predictors of a unit's Gaussian rows as loadings on (1, x), a row a column.

    Returns their number. `loadings` needs room for WIDTH more.
    """
    at = 0
    for index in range(layout.n_gaussian):
        at += _fill_set_loadings(layout, unit, index, 0, frame, loadings, at)
    return at


@inline
def fill_loadings(layout: Layout, unit: int, frame: Array, loadings: Array) -> int:
    """The same for the other rows: all their main predictors, then each further random one in turn."""
    at = 0
    for predictor in range(layout.n_random):
        for index in range(layout.n_gaussian, len(layout.sets)):
            if layout.sets[index].n_random > predictor:
                at += _fill_set_loadings(layout, unit, index, predictor, frame, loadings, at)
    return at


@inline
def _run_family(
    layout: Layout, index: int, first: int, cells: Array, at: int, n_rows: int, count: int
) -> None:
    rows = layout.sets[index]
    strides = layout.given.shape[1], cells.strides[1] // 8, cells.strides[0] // 8
    sizes = (*strides, n_rows, count, rows.n_random, rows.n_given)
    call_family(rows.kernel, pointer(layout.given, 0, first), pointer(cells[0], at, 0), sizes)


@inline
def n_pooled(layout: Layout, unit: int) -> int:
    return rows_of(layout, unit, len(layout.sets) - 1)[1] if layout.pooled else 0


@inline
def _pool(cells: Array, first: int, end: int, count: int) -> None:
    """Turn hazard rows that add up to -H into log(1 - exp(-H)).

    The rows' derivatives then miss only -exp(H) times the square of their score;
    exp(H) is left in the row after them.
    """
    values, slopes, bends = cells[LOG_DENSITY], cells[SLOPE], cells[BEND]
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
def fill_cells(layout: Layout, unit: int, loadings: Array, points: Array, cells: Array, count: int) -> None:
    """cells[channel, row, node]: the log density and derivatives of each non-Gaussian row at `points`."""
    at = 0
    for predictor in range(layout.n_random):
        n_rows = n_rows_with(layout, unit, predictor)
        combine(cells[predictor], loadings.T[at : at + n_rows], points, count)
        at += n_rows
    at = 0
    for index in range(layout.n_gaussian, len(layout.sets)):
        first, n_rows = rows_of(layout, unit, index)
        _run_family(layout, index, first, cells, at, n_rows, count)
        at += n_rows
    if n_pooled(layout, unit):
        _pool(cells, at - n_pooled(layout, unit), at, count)


@kernel
def evaluate_rows(family: int, given: Array, cells: Array, n_random: int) -> None:
    """Run a family on rows that belong to no integral. The first `n_random` cells hold their predictors."""
    strides = given.shape[1], cells.strides[1] // 8, cells.strides[0] // 8
    sizes = (*strides, cells.shape[1], cells.shape[2], n_random, len(given) - PREDICTOR)
    call_family(family, pointer(given, 0, 0), pointer(cells[0], 0, 0), sizes)
