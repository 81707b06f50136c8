"""Move each unit's frame to the mode and curvature of its integrand.

This is the search of `integration/modes.py`, compiled for units that take a microsecond a step.
"""

import math
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.likelihood.kernels.algebra import log_diagonal, newton_step
from jointmix.likelihood.kernels.compiling import inline, kernel
from jointmix.likelihood.kernels.lanes import WIDTH, if_less, lane, load, pointer, spread, store
from jointmix.likelihood.kernels.layout import (
    LOG_DENSITY,
    SLOPE,
    Layout,
    channel_of,
    fill_cells,
    fill_loadings,
    n_pooled,
    n_rows_with,
)

# The eight lanes try eight step lengths at once, which is a line search at no extra cost.
STEP_LENGTHS = np.array([[1.0, 0.0, 0.5, 0.2, 0.05, 0.01, 2.0, 5.0]])
_STILL = STEP_LENGTHS[0].tolist().index(0.0)
#: In prior standard deviations. A step of thousands would leave every lane in the far tail.
LONGEST_STEP = 4.0
_MOST_STEPS = 100
# Times this, the longest of the lanes is shorter than the shortest was.
_SHRINKAGE = 1e-3
# A guess further out than this is left over from a failure.
_FARTHEST_GUESS = 1e3
_ROUNDING = 1e-13
# The squared length of a Newton step, in posterior standard deviations, beyond which the mode is far.
_FAR = 1.0
# What multiplies the bends of the rows that bend upwards.
_AS_THEY_ARE, _TURNED_OVER = 1.0, -1.0


class ModeScratch(NamedTuple):
    lengths: Array  # STEP_LENGTHS
    loadings: Array  # (1 + rank, rows for each random predictor)
    cells: Array  # (channels, rows, WIDTH)
    points: Array  # (1 + rank, WIDTH)
    precision: Array  # (rank, rank)
    gradient: Array  # (rank,)
    step: Array  # (rank,)


@inline
def _best_lane(scratch: ModeScratch, n_rows: int) -> int:
    heights, log_densities = spread(0.0), scratch.cells[LOG_DENSITY]
    for k in range(1, len(scratch.points)):
        point = load(scratch.points, k, 0)
        heights -= 0.5 * point * point
    for j in range(n_rows):
        heights += load(log_densities, j, 0)
    # The full step wins unless another is better by more than rounding.
    best, height = 0, lane(heights, 0)
    height = -math.inf if math.isnan(height) else height + _ROUNDING * (1.0 + abs(height))
    for other in range(1, WIDTH):
        if lane(heights, other) > height:
            best, height = other, lane(heights, other)
    return best


@inline
def _add_bends(
    scratch: ModeScratch, channel: int, one: int, other: int, n_rows: int, best: int, sign: float
) -> None:
    """Between the predictors whose loadings start at `one` and at `other`.

    `sign` multiplies the bends of the rows that bend upwards.
    """
    bends = scratch.cells[channel]
    for i in range(len(scratch.step)):
        left = pointer(scratch.loadings, 1 + i, one)
        for k in range(i + 1):
            right = pointer(scratch.loadings, 1 + k, other)
            bend = spread(0.0)
            for j in range(n_rows):
                own = load(bends, j, 0)
                bend += left[j] * right[j] * own * if_less(0.0, own, sign, 1.0)
            scratch.precision[i, k] -= lane(bend, best)


@inline
def _slope_along(
    scratch: ModeScratch, direction: int, channel: int, at: int, first: int, end: int, best: int
) -> float:
    """Of some rows, through the predictor whose loadings start `at`."""
    loadings = pointer(scratch.loadings, 1 + direction, at)
    slope = spread(0.0)
    for j in range(first, end):
        slope += loadings[j] * load(scratch.cells[channel], j, 0)
    return float(lane(slope, best))


@inline
def _add_pooled_bends(scratch: ModeScratch, first: int, end: int, best: int) -> None:
    for i in range(len(scratch.step)):
        own = scratch.cells[LOG_DENSITY, end, best] * _slope_along(scratch, i, SLOPE, 0, first, end, best)
        for k in range(i + 1):
            scratch.precision[i, k] += own * _slope_along(scratch, k, SLOPE, 0, first, end, best)


@inline
def _fill_derivatives(layout: Layout, unit: int, scratch: ModeScratch, best: int, sign: float) -> None:
    """The gradient and the precision. With rows turned over, only as much as is surely positive."""
    for i in range(len(scratch.step)):
        scratch.gradient[i] = -scratch.points[1 + i, best]
        for k in range(i + 1):
            scratch.precision[i, k] = i == k
    at = 0
    for predictor in range(layout.n_random):
        n_rows = n_rows_with(layout, unit, predictor)
        channel = channel_of(predictor)
        for i in range(len(scratch.step)):
            scratch.gradient[i] += _slope_along(scratch, i, channel, at, 0, n_rows, best)
        _add_bends(scratch, channel + 1 + predictor, at, at, n_rows, best, sign)
        earlier_at = 0
        for earlier in range(predictor if sign == _AS_THEY_ARE else 0):
            _add_bends(scratch, channel + 1 + earlier, at, earlier_at, n_rows, best, sign)
            _add_bends(scratch, channel + 1 + earlier, earlier_at, at, n_rows, best, sign)
            earlier_at += n_rows_with(layout, unit, earlier)
        at += n_rows
    if n_pooled(layout, unit) and sign == _AS_THEY_ARE:
        end = n_rows_with(layout, unit, 0)
        _add_pooled_bends(scratch, end - n_pooled(layout, unit), end, best)


@inline
def _cap(step: Array) -> None:
    longest = 0.0
    for k in range(len(step)):
        longest = max(longest, abs(step[k]))
    if longest > LONGEST_STEP:
        for k in range(len(step)):
            step[k] *= LONGEST_STEP / longest


@inline
def _move_frame(frame: Array, mode: Array, root: Array) -> None:
    """To coordinates x in which the old ones are mode + root @ x. `root` is upper triangular."""
    for m in range(1, len(frame)):
        for k in range(len(mode)):
            frame[m, 0] += frame[m, 1 + k] * mode[k]
        for k in range(len(mode) - 1, -1, -1):
            scaled = 0.0
            for i in range(k + 1):
                scaled += frame[m, 1 + i] * root[i, k]
            frame[m, 1 + k] = scaled


@kernel
def adapt_frames(
    layout: Layout,
    frames: Array,
    priors: Array,
    log_scales: Array,
    tolerance: float,
    scratch: ModeScratch,
) -> None:
    """Newton's method for each unit, from 0 or the guess in priors[unit, :, 0].

    Afterwards the old coordinates are priors[unit] @ (1, x), and `frames` and `log_scales` allow for that.
    """
    rank, step, points, decrement = len(scratch.step), scratch.step, scratch.points, 0.0
    store(points, 0, 0, 1.0)
    for unit in range(len(frames)):
        frame, mode, root = frames[unit], priors[unit, :, 0], priors[unit, :, 1:]
        fill_loadings(layout, unit, frame, scratch.loadings)
        n_rows = n_rows_with(layout, unit, 0)
        for k in range(rank):
            step[k] = mode[k] if abs(mode[k]) < _FARTHEST_GUESS else 0.0
            mode[k] = 0.0
        share = 1.0
        for count in range(_MOST_STEPS):
            for k in range(rank):
                store(points, 1 + k, 0, mode[k] + step[k] * load(scratch.lengths, 0, 0))
            fill_cells(layout, unit, scratch.loadings, points, scratch.cells, WIDTH)
            best = _best_lane(scratch, n_rows)
            for k in range(rank):
                mode[k] = points[1 + k, best]
            # Where the integrand is not log-concave, turn over the rows that bend the wrong way.
            # From far out in a heavy tail, that step goes straight to the row's peak.
            # It also serves near an inflection, where even the shortest share of Newton's step overshoots.
            decrement, stuck = math.nan, count > 0 and best == _STILL
            for sign in (_AS_THEY_ARE, _TURNED_OVER):
                _fill_derivatives(layout, unit, scratch, best, sign)
                decrement = newton_step(scratch.precision, scratch.gradient, root, step)
                if decrement >= 0.0 and not (stuck and decrement >= _FAR):
                    break
            if not decrement > tolerance * tolerance:
                break
            _cap(step)
            # Short of a wall, such as the end of a link's range, the curvature gives no hint of it.
            for k in range(rank):
                step[k] *= share if stuck else 1.0
            share = share * _SHRINKAGE if stuck else 1.0
        # Far from the mode a rule could be wrong by any amount, and the optimiser would believe it.
        log_scales[unit] += log_diagonal(root) if decrement < _FAR else math.nan
        for k in range(rank):
            mode[k] += step[k]
        _move_frame(frame, mode, root)
