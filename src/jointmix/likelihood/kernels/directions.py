"""Find the directions of z that the non-Gaussian rows see."""

import math

from jointmix.arrays import Array
from jointmix.likelihood.kernels.compiling import inline, kernel
from jointmix.likelihood.kernels.layout import Layout, fill_loadings, n_rows_with, rows_of

# A squared length below this share of the longest is rounding.
_ROUNDING = 1e-20


@inline
def _reflect(matrix: Array, n_rows: int, mirror: Array, start: int) -> None:
    """Reflect each row, from column `start` on, in the plane normal to `mirror` (of squared length 2)."""
    for j in range(n_rows):
        along = 0.0
        for k in range(start, len(mirror)):
            along += matrix[j, k] * mirror[k]
        for k in range(start, len(mirror)):
            matrix[j, k] -= along * mirror[k]


@inline
def _remove_units(layout: Layout, unit: int, loadings: Array) -> None:
    """A main predictor may be in the units of its response, which must not decide what is strong."""
    at = 0
    for index in range(layout.n_gaussian, len(layout.sets)):
        count = rows_of(layout, unit, index)[1]
        if layout.sets[index].unit != 1.0:
            for k in range(len(loadings)):
                for j in range(at, at + count):
                    loadings[k, j] /= layout.sets[index].unit
        at += count


@inline
def _longest(loadings: Array, start: int, first: int, end: int) -> tuple[int, float]:
    """Which of these rows has the most left from direction `start` on, and the square of that."""
    pivot, longest = 0, 0.0
    for j in range(first, end):
        squares = 0.0
        for k in range(start, len(loadings)):
            squares += loadings[k, j] * loadings[k, j]
        if squares > longest:
            pivot, longest = j, squares
    return pivot, longest


@kernel
def rotate_frames(
    layout: Layout, frames: Array, n_outer: int, strengths: Array, loadings: Array, mirror: Array
) -> None:
    """Rotate each frame so that its leading directions are those with the largest loadings.

    This is Householder's QR with pivoting. `strengths[unit, k]` is the largest standard deviation
    that direction k gives a row's predictor; where it is zero, no row sees the remaining directions.
    The first `n_outer` are taken from the loadings of the auxiliary predictors, as far as those go.
    """
    width = len(mirror)
    for unit in range(len(frames)):
        frame = frames[unit]
        n_rows = fill_loadings(layout, unit, frame, loadings)
        _remove_units(layout, unit, loadings)
        for start in range(1, 1 + strengths.shape[1]):
            pivot, longest = _longest(loadings, start, 0, n_rows)
            if start <= n_outer:
                own_pivot, own = _longest(loadings, start, n_rows_with(layout, unit, 0), n_rows)
                if own > _ROUNDING * longest:
                    pivot, longest = own_pivot, own
            length = math.sqrt(longest)
            strengths[unit, start - 1] = length
            if length < 1e-100:
                continue
            lead = math.copysign(length, loadings[start, pivot])
            scale = 1.0 / math.sqrt(lead * (lead + loadings[start, pivot]))
            for k in range(start, width):
                mirror[k] = scale * (loadings[k, pivot] + (lead if k == start else 0.0))
            _reflect(loadings.T, n_rows, mirror, start)
            _reflect(frame, len(frame), mirror, start)
            # A fixed sign keeps the nodes of a sampling rule continuous in the parameters.
            if lead > 0:
                for m in range(len(frame)):
                    frame[m, start] = -frame[m, start]
