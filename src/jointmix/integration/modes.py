"""Newton's method for the modes of several functions at once, with a line search and a cap on the step."""

from typing import NamedTuple, Protocol

import numpy as np

from jointmix.arrays import Array, Indices, Mask

_MOST_STEPS = 200
# Heights that differ by this share are equal.
_ROUNDING = 1e-12
# A step that gains nothing at any length is cut by this factor, until it is negligible.
_RETREAT = 4.0
_NEGLIGIBLE = 1e-12


class Search(NamedTuple):
    #: The multiples of each step that are tried together. The first is the whole step.
    lengths: Array
    #: How far a height may fall through noise alone.
    slack: float
    #: The most that a step may move any coordinate.
    longest_step: float = np.inf


class NewtonSteps(NamedTuple):
    steps: Array  # (functions, dimension)
    #: Whether they are all short enough to be the last.
    final: bool


class Surfaces(Protocol):
    """Some functions to maximise."""

    def heights(self, trials: Array) -> Array:
        """From points (functions, dimension, lengths) to values (functions, lengths)."""

    def steps_from(self, moved: Mask, chosen: Indices) -> NewtonSteps:
        """For the functions that have `moved`, each to this one of its latest trials."""


def _best_trials(heights: Array) -> Indices:
    """The whole step wins unless another is better by more than rounding."""
    highest = heights.max(axis=1)
    return np.where(heights[:, 0] >= highest - _ROUNDING * np.abs(highest), 0, heights.argmax(axis=1))


def find_modes(surfaces: Surfaces, search: Search, guesses: Array) -> Array:
    """The first step is from the origin to `guesses`, (functions, dimension)."""
    points = np.zeros(guesses.shape)
    steps = guesses.astype(float)
    reached = np.full(len(points), -np.inf)
    each = np.arange(len(points))
    for _ in range(_MOST_STEPS):
        trials = points[:, :, None] + steps[:, :, None] * search.lengths
        heights = surfaces.heights(trials)
        heights = np.where(np.isfinite(heights), heights, -np.inf)
        chosen = _best_trials(heights)
        best = heights[each, chosen]
        stuck = (search.lengths[chosen] == 0) & np.isfinite(reached)
        moved = np.isfinite(best) & (best >= reached - search.slack - _ROUNDING * np.abs(best)) & ~stuck
        points[moved] = trials[moved, :, chosen[moved]]
        reached[moved] = best[moved]
        steps[~moved] /= _RETREAT
        final = True
        if moved.any():
            steps[moved], final = surfaces.steps_from(moved, chosen[moved])
        if final and (np.abs(steps[~moved]) < _NEGLIGIBLE).all():
            return points + steps
        steps /= np.maximum(np.abs(steps).max(axis=1, keepdims=True) / search.longest_step, 1.0)
    return points
