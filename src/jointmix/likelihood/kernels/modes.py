"""Move each unit's frame to the mode and curvature of its integrand."""

import math
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.likelihood.kernels.algebra import log_diagonal, newton_step
from jointmix.likelihood.kernels.compiling import inline, kernel
from jointmix.likelihood.kernels.lanes import WIDTH, if_less, lane, load, pointer, spread, store
from jointmix.likelihood.kernels.layout import Layout, fill_cells, fill_loadings, n_pooled

# The eight lanes try eight step lengths at once, which is a line search at no extra cost.
STEP_LENGTHS = np.array([[1.0, 0.0, 0.5, 0.2, 0.05, 0.01, 2.0, 5.0]])
_STILL = 1
_MOST_STEPS = 100


class ModeScratch(NamedTuple):
    lengths: Array  # STEP_LENGTHS
    loadings: Array  # (1 + rank, rows)
    cells: Array  # (channels, rows, WIDTH)
    points: Array  # (1 + rank, WIDTH)
    precision: Array
    gradient: Array
    step: Array


@inline
def _best_lane(scratch: ModeScratch, n_rows: int) -> int:
    heights, log_densities = spread(0.0), scratch.cells[0]
    for k in range(1, len(scratch.points)):
        point = load(scratch.points, k, 0)
        heights -= 0.5 * point * point
    for j in range(n_rows):
        heights += load(log_densities, j, 0)
    # The full step wins unless another is better by more than rounding.
    best, height = 0, lane(heights, 0)
    height = -math.inf if math.isnan(height) else height + 1e-13 * (1.0 + abs(height))
    for other in range(1, WIDTH):
        if lane(heights, other) > height:
            best, height = other, lane(heights, other)
    return best


@inline
def _fill_curvature(scratch: ModeScratch, n_rows: int, pooled: int, best: int, sign: float) -> None:
    """`sign` multiplies the bends of the rows that bend upwards."""
    loadings, slopes, bends = scratch.loadings, scratch.cells[1], scratch.cells[2]
    for i in range(len(scratch.step)):
        own, slope = pointer(loadings, 1 + i, 0), -load(scratch.points, 1 + i, 0)
        for j in range(n_rows):
            slope += own[j] * load(slopes, j, 0)
        scratch.gradient[i] = lane(slope, best)
        for k in range(i + 1):
            other, bend = pointer(loadings, 1 + k, 0), spread(1.0 * (i == k))
            for j in range(n_rows):
                bend -= own[j] * other[j] * load(bends, j, 0) * if_less(0.0, load(bends, j, 0), sign, 1.0)
            if pooled and sign > 0:
                one, two = spread(0.0), spread(0.0)
                for j in range(n_rows - pooled, n_rows):
                    one += own[j] * load(slopes, j, 0)
                    two += other[j] * load(slopes, j, 0)
                bend += load(scratch.cells[0], n_rows, 0) * one * two
            scratch.precision[i, k] = lane(bend, best)


@kernel
def adapt_frames(
    layout: Layout,
    coefficients: Array,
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
        n_rows = fill_loadings(layout, unit, False, coefficients, frame, scratch.loadings)
        for k in range(rank):
            step[k] = mode[k] if abs(mode[k]) < 1e3 else 0.0
            mode[k] = 0.0
        for count in range(_MOST_STEPS):
            for k in range(rank):
                store(points, 1 + k, 0, mode[k] + step[k] * load(scratch.lengths, 0, 0))
            fill_cells(layout, unit, scratch.loadings, n_rows, points, scratch.cells, WIDTH)
            best = _best_lane(scratch, n_rows)
            for k in range(rank):
                mode[k] = points[1 + k, best]
            # Where the integrand is not log-concave, turn over the rows that bend the wrong way.
            # From far out in a heavy tail, that step goes straight to the row's peak.
            # It also serves near an inflection, where even the shortest share of Newton's step overshoots.
            decrement, stuck = math.nan, count > 0 and best == _STILL
            for sign in (1.0, -1.0):
                _fill_curvature(scratch, n_rows, n_pooled(layout, unit), best, sign)
                decrement = newton_step(scratch.precision, scratch.gradient, root, step)
                if decrement >= 0.0 and not (stuck and decrement >= 1.0):
                    break
            if not decrement > tolerance * tolerance:
                break
            # A step of thousands of prior standard deviations would leave every lane in the far tail.
            longest = 0.0
            for k in range(rank):
                longest = max(longest, abs(step[k]))
            if longest > 4.0:
                for k in range(rank):
                    step[k] *= 4.0 / longest
        # Far from the mode a rule could be wrong by any amount, and the optimiser would believe it.
        log_scales[unit] += log_diagonal(root) if decrement < 1.0 else math.nan
        for m in range(1, len(frame)):
            for k in range(rank):
                frame[m, 0] += frame[m, 1 + k] * (mode[k] + step[k])
            for k in range(rank - 1, -1, -1):
                scaled = 0.0
                for i in range(k + 1):
                    scaled += frame[m, 1 + i] * root[i, k]
                frame[m, 1 + k] = scaled
        for k in range(rank):
            mode[k] += step[k]
