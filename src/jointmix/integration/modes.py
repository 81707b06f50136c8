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
    #: Which are short enough to be the last.
    final: Mask


class Surfaces(Protocol):
    """Some functions to maximise."""

    def heights(self, functions: Indices, trials: Array) -> Array:
        """For some of them: from points (functions, dimension, lengths) to values (functions, lengths)."""

    def steps_from(self, gained: Mask, chosen: Indices) -> NewtonSteps:
        """For those of the latest functions that `gained`, each from its `chosen` trial."""


def find_modes(surfaces: Surfaces, search: Search, guesses: Array) -> Array:
    """The first step is from the origin to `guesses`, (functions, dimension)."""
    points = np.zeros(guesses.shape)
    steps = guesses.astype(float)
    reached = np.full(len(points), -np.inf)
    going = np.arange(len(points))
    for _ in range(_MOST_STEPS):
        trials = points[going, :, None] + steps[going, :, None] * search.lengths
        heights = surfaces.heights(going, trials)
        heights[~np.isfinite(heights)] = -np.inf
        highest = heights.max(axis=1)
        rounding = _ROUNDING * np.abs(highest)
        # The whole step wins unless another is better by more than rounding.
        chosen = np.where(heights[:, 0] >= highest - rounding, 0, heights.argmax(axis=1))
        stuck = (search.lengths[chosen] == 0) & (reached[going] > -np.inf)
        gained = (highest > -np.inf) & (highest >= reached[going] - search.slack - rounding) & ~stuck
        done = np.empty(len(going), dtype=bool)
        if gained.any():
            moved = going[gained]
            points[moved] = trials[gained, :, chosen[gained]]
            reached[moved] = highest[gained]
            steps[moved], done[gained] = surfaces.steps_from(gained, chosen[gained])
        if not gained.all():
            failed = going[~gained]
            steps[failed] /= _RETREAT
            done[~gained] = np.abs(steps[failed]).max(axis=1) < _NEGLIGIBLE
        going = going[~done]
        if not len(going):
            break
        steps /= np.maximum(np.abs(steps).max(axis=1, keepdims=True) / search.longest_step, 1.0)
    # A step that is neither final nor tried could lead anywhere.
    steps[going] = 0.0
    return np.asarray(points + steps)
