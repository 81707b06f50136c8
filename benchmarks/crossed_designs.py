"""Seeded small designs of two crossed factors, where Laplace's method is at its worst."""

import numpy as np
import pandas as pd
from scipy import special

FORMULA = "y ~ x + (1 | a) + (1 | b)"
NAMES = ["Intercept", "x", "sd(a: Intercept)", "sd(b: Intercept)"]


def crossed_data(rng, family, n_a, n_b, rows_a_level, parameters):
    """Each level of `a` has so many rows, which are dealt evenly and at random to the levels of `b`."""
    intercept, slope, sd_a, sd_b = parameters
    a = np.repeat(np.arange(n_a), rows_a_level)
    b = rng.permutation(np.arange(len(a)) % n_b)
    x = rng.standard_normal(len(a))
    eta = intercept + slope * x + sd_a * rng.standard_normal(n_a)[a] + sd_b * rng.standard_normal(n_b)[b]
    y = rng.binomial(1, special.expit(eta)) if family == "binomial" else rng.poisson(np.exp(eta))
    return pd.DataFrame({"y": y, "x": x, "a": a, "b": b})


def small_design(seed):
    """The data and their family. Two in three are binary, with 2 to 6 rows a level and SDs up to 2.5."""
    rng = np.random.default_rng([21, seed])
    family = "poisson" if seed % 3 == 2 else "binomial"
    n_b = int(rng.integers(15, 31))
    rows_a, rows_b = np.sort(rng.integers(2, 7, 2))
    if family == "binomial":
        parameters = rng.uniform(-1, 1), 0.7, *rng.uniform(0.3, 2.5, 2)
    else:
        parameters = rng.uniform(-2, -0.5), 0.4, *rng.uniform(0.3, 1.3, 2)
    return crossed_data(rng, family, n_b * rows_b // rows_a, n_b, rows_a, parameters), family


def neighbourly(n_a, n_b, n_rows, shape="line", seed=0):
    """A Gaussian response. Each level meets some dozens of neighbours, along a line or on a map."""
    rng = np.random.default_rng(seed)
    a = rng.integers(n_a, size=n_rows)
    homes = a * n_b // n_a
    if shape == "map":
        side = int(n_b**0.5)
        b = np.clip(homes + rng.integers(-3, 4, n_rows) + side * rng.integers(-3, 4, n_rows), 0, n_b - 1)
    else:
        b = (homes + rng.integers(-25, 26, n_rows)) % n_b
    x = rng.standard_normal(n_rows)
    y = (
        0.5 * x
        + rng.standard_normal(n_a)[a]
        + 0.7 * rng.standard_normal(n_b)[b]
        + rng.standard_normal(n_rows)
    )
    return pd.DataFrame({"y": y, "x": x, "a": rng.permutation(n_a)[a], "b": rng.permutation(n_b)[b]})
