"""Quantiles, from a distribution function."""

from collections.abc import Callable

import numpy as np

from jointmix.arrays import Array
from jointmix.likelihood.families.family import Predictors

# Beyond this, floats skip whole numbers.
LARGEST_COUNT = 2.0**52
#: Maps values, and the rows that they belong to, to the probability of a response no greater.
Cdf = Callable[[Array, Array], Array]


def whole_quantiles(cdf: Cdf, probabilities: Array, top: Array) -> Array:
    """The least whole numbers, up to `top`, that reach the probabilities: by doubling, then halving."""
    short = np.full(len(top), -1.0)
    enough = top.copy()
    while len(rows := np.flatnonzero(enough - short > 1)):
        trial = np.minimum(2 * short[rows] + 2, (short[rows] + enough[rows]) // 2)
        reached = cdf(trial, rows) >= probabilities[rows]
        enough[rows[reached]] = trial[reached]
        short[rows[~reached]] = trial[~reached]
    return enough


def roots(rising: Cdf, guess: Array, spread: Array) -> Array:
    """For each row, where a function of (values, rows) is zero."""
    from scipy.optimize import elementwise

    def at(distance: Array, rows: Array) -> Array:
        rows = rows.astype(int)
        return rising(guess[rows] + spread[rows] * distance, rows)

    rows = np.arange(len(guess))
    bracket = elementwise.bracket_root(at, -1.0, 1.0, args=(rows,)).bracket
    return np.asarray(
        guess + spread * elementwise.find_root(at, bracket, args=(rows,), tolerances={"xatol": 1e-7}).x
    )


def flattened(at: Predictors) -> tuple[Predictors, tuple[int, ...]]:
    """With a row for each cell, and the shape that they had."""
    main, size, *others = np.broadcast_arrays(at.main, at.size, *at.auxiliary)
    return Predictors(main.ravel(), size.ravel(), tuple(one.ravel() for one in others)), main.shape


def whole_draws(cdf: Callable[[Array, Predictors], Array], rng: np.random.Generator, at: Predictors) -> Array:
    """From a family of counts."""
    flat, shape = flattened(at)
    top = np.full(len(flat.main), LARGEST_COUNT)
    return whole_quantiles(lambda y, rows: cdf(y, flat.take(rows)), rng.random(len(top)), top).reshape(shape)
